"""The commands that operate a running daemon."""

import time
import warnings
from typing import Any

import click

from ..daemon.api.client import Client
from ..daemon.api.errors import NoDaemon, UnknownDevice
from ..daemon.api.identity import describe_process
from ..daemon.api.messages import LoopStatus, Status
from .options import POSITIVE, endpoint_option, json_option, print_json

_MIN_NAME_WIDTH = 10
_COLOURS = {"ENABLED": "green", "PAUSED": "yellow", "FAULT": "red", "DISABLED": None}


def format_status(status: Status) -> str:
    lines = [f"{status.rig}: {_format_state(status.state) if status.ready else 'starting'}", ""]
    name_width = max(_MIN_NAME_WIDTH, *map(len, status.loops))
    robot_labels = {name: _label_loop(name, status.loops[name]) for name in status.robots}
    label_width = max(_MIN_NAME_WIDTH, *map(len, robot_labels.values()))
    for name, robot in status.robots.items():
        mode = "calibration mode" if robot.calibrating else None
        owner = robot.owner and f"commanded by {robot.owner}"
        pause_reason = None if (robot.shortfall or "").endswith(robot.pause_reason or "") else robot.pause_reason
        summary = ", ".join(filter(None, (mode, robot.activity, owner, robot.shortfall, pause_reason)))
        lines.append(f"  {robot_labels[name]:<{label_width}} {_format_state(robot.state)}  {summary}".rstrip())
        if robot.fault:
            lines += [f"  {'':<{label_width}} {text}" for text in (robot.fault.cause, robot.fault.remedy) if text]
    lines += ["", *format_loop_table(status.loops), ""]
    details = {name: loop.detail for name, loop in status.loops.items()} | {"recording": status.recording}
    lines += [f"  {name:<{name_width}} {text}" for name, detail in details.items() if (text := _format_details(detail))]
    denied = {
        f"{key} {text}" for loop in status.loops.values() for key, text in loop.realtime.items() if "denied" in text
    }
    return "\n".join([*lines, *(f"  {'real time':<{name_width}} {text}" for text in sorted(denied))])


def _label_loop(name: str, loop: LoopStatus) -> str:
    return name if name == loop.kind else f"{name} ({loop.kind})"


def format_loop_table(loops: dict[str, LoopStatus]) -> list[str]:
    labels = [_label_loop(name, loop) for name, loop in loops.items()]
    width = max([_MIN_NAME_WIDTH, *map(len, labels)])
    lines = [
        f"  {'loop':<{width}} {'Hz':>5} {'ticks':>10} {'missed':>7} {'late p99':>11} {'work p99':>11}   CPU  driver"
    ]
    for label, loop in zip(labels, loops.values(), strict=True):
        driver = f"{loop.driver} (emulated)" if loop.emulated else loop.driver
        lines.append(
            f"  {label:<{width}} {loop.rate_hz:>5g} {loop.ticks:>10,} {loop.missed:>7,}"
            f" {loop.lateness_us.p99:>8,.1f} µs {loop.compute_us.p99:>8,.1f} µs {loop.cpu_share:>5.0%}  {driver}"
        )
    return lines


def _format_state(state: str) -> str:
    return click.style(state, fg=_COLOURS[state], bold=True)


def _format_details(detail: dict[str, Any]) -> str:
    """Vectors are shown only if there is nothing else, as for a sensor."""
    vectors = {
        key: " ".join(f"{component:.4f}" for component in value)
        for key, value in detail.items()
        if isinstance(value, list) and value and all(isinstance(component, float) for component in value)
    }
    scalars = {
        key: value for key, value in detail.items() if value not in (None, "") and not isinstance(value, list | dict)
    }
    return ", ".join(
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in (scalars or vectors).items()
    )


@click.command(epilog="Example: steadyhand status --watch")
@endpoint_option
@json_option
@click.option("--watch", is_flag=True, help="Keep the display up to date until Ctrl-C.")
def status(endpoint: str | None, as_json: bool, watch: bool) -> None:
    """Show each robot's state and each loop's timing. Exits 0 once start-up has finished, in any state."""
    if watch and as_json:
        raise click.UsageError("--json prints one document; for a stream, subscribe to the status socket.")
    with Client(endpoint) as client:
        while watch:
            try:
                text = format_status(client.status())
            except NoDaemon as error:
                text = click.style(f"Contact lost: {error}", fg="red")
            except KeyboardInterrupt:
                return
            click.clear()
            click.echo(text)
            time.sleep(0.25)
        daemon_status = client.status()
    print_json(daemon_status) if as_json else click.echo(format_status(daemon_status))
    if not daemon_status.ready:
        raise SystemExit(1)


def _print_states(client: Client, as_json: bool) -> None:
    daemon_status = client.status()
    if as_json:
        print_json(daemon_status)
    else:
        click.echo(", ".join(f"{name} {_format_state(robot.state)}" for name, robot in daemon_status.robots.items()))


def _make_state_command(name: str, help_text: str) -> click.Command:
    @click.command(
        name,
        help=f"{help_text} ROBOT is a name in the rig. With none, all of them.",
        epilog=f"Example: steadyhand {name} continuum",
    )
    @click.argument("robot", required=False)
    @endpoint_option
    @json_option
    def command(robot: str | None, endpoint: str | None, as_json: bool, **options: bool) -> None:
        with Client(endpoint, name=describe_process(f"steadyhand {name}")) as client, warnings.catch_warnings():
            warnings.showwarning = lambda message, *location, **details: click.echo(f"Warning: {message}", err=True)
            getattr(client.robot(robot) if robot else client, name)(**options)
            _print_states(client, as_json)

    return command


enable = click.option(
    "--calibrating", is_flag=True, help="Confirm that the bench is clear for slow, bounded moves with no calibration."
)(_make_state_command("enable", "Power a robot and hold it where it is."))
pause = _make_state_command("pause", "Bring a robot to rest, cancel its motion and keep it powered.")
resume = _make_state_command("resume", "Let a paused robot take commands again. Nothing moves until one is given.")
disable = _make_state_command(
    "disable", "Put a robot in its safe state. The Gluon keeps holding, since it would otherwise fall."
)
stop = _make_state_command(
    "stop", "Brake a robot now, whoever commands it. This does not replace a hardware emergency stop."
)


def _get_named_pose(client: Client, robot_name: str, pose_name: str) -> tuple[float, ...]:
    if robot_name not in (robots := client.status().robots):
        raise UnknownDevice(f"this rig has no robot {robot_name!r}; it has {', '.join(robots)}")
    table = client.rig()[robot_name]
    if not table.get(key := f"{pose_name}_rad"):
        raise click.UsageError(f"--pose {pose_name} needs {robot_name}.{key}, which the rig lacks. Give GOAL instead.")
    return tuple(table[key])


@click.command(
    context_settings={"ignore_unknown_options": True},  # so that -0.5 is a number
    epilog="\b\nExamples:\n  steadyhand move continuum 0.5 0.35\n  steadyhand move arm --tip --by 0 0 0.01",
)
@click.argument("robot")
@click.argument("goal", type=float, nargs=-1)
@click.option("--pose", type=click.Choice(["start", "park"]), help="Instead of GOAL, an arm's pose from the rig.")
@click.option("--tip", is_flag=True, help="GOAL is the tip's x, y, z in metres, not joint angles in radians.")
@click.option("--by", is_flag=True, help="GOAL is a change from where the robot is.")
@click.option("--duration", type=POSITIVE, help="The minimum duration, in seconds.")
@endpoint_option
@json_option
def move(
    robot: str,
    goal: tuple[float, ...],
    pose: str | None,
    tip: bool,
    by: bool,
    duration: float | None,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Move ROBOT to GOAL and wait until it is there. Ctrl-C stops it."""
    if bool(goal) == bool(pose) or (pose and (tip or by)):
        raise click.UsageError("Give either GOAL or, for an arm, --pose alone.")
    with Client(endpoint, name=describe_process("steadyhand move")) as client:
        handle = client.robot(robot)
        if pose:
            goal = _get_named_pose(client, robot, pose)
        getattr(handle, f"move_{'c' if tip else 'j'}{'r' if by else 'p'}")(goal, duration).wait()
        if as_json:
            return print_json(client.status())
        position = (handle.measured_cp() if tip else handle.measured_js()).position
        return click.echo(f"{robot} is at {', '.join(f'{value:.4f}' for value in position)} {'m' if tip else 'rad'}")
