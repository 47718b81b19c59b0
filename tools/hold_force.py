"""The command that holds a force against the tissue."""

import math

import click

from ..daemon.api.client import Client
from ..daemon.api.identity import describe_process
from .options import POSITIVE, endpoint_option, json_option, print_json

_POLL_INTERVAL_S = 0.1


@click.command("hold-force", epilog="Example: steadyhand hold-force 1 --duration 10")
@click.argument("force_n", type=POSITIVE)
@click.option("--robot", default="arm", show_default=True, help="The arm's name in the rig.")
@click.option("--duration", type=POSITIVE, help="Seconds to hold the force. By default, until Ctrl-C.")
@endpoint_option
@json_option
def command(force_n: float, robot: str, duration: float | None, endpoint: str | None, as_json: bool) -> None:
    """Approach the tissue, hold FORCE_N newtons against it, and then withdraw. The rig needs [arm.contact]."""
    with Client(endpoint, name=describe_process("steadyhand hold-force")) as client:
        handle = client[robot]
        if not hasattr(handle, "hold_force"):
            raise click.UsageError(f"--robot must name an arm, and {robot} is not one.")
        goal = handle.hold_force(force_n)
        goal.wait()
        status = client.status()
        if not as_json:
            stiffness_n_m = status.loops[robot].detail["stiffness_n_m"]
            click.echo(f"{robot} holds {force_n:g} N" + (f" against {stiffness_n_m:.0f} N/m" if stiffness_n_m else ""))
        end_s = status.stamp_s + (duration or math.inf)
        while status.stamp_s < end_s:
            client.sleep(min(_POLL_INTERVAL_S, end_s - status.stamp_s))
            status = client.status()
            goal.wait(0)
        goal.cancel()
        while client.status().loops[robot].detail.get("contact", "inactive") != "inactive":
            client.sleep(_POLL_INTERVAL_S)
        print_json(status) if as_json else click.echo(f"{robot} has withdrawn")
