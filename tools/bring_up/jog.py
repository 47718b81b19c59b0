"""`steadyhand jog`: one joint or spool at a time, in calibration mode."""

import math
import sys
from collections.abc import Iterable, Iterator

import click
import numpy as np

from ...configs.errors import InputError
from ...daemon.api.client import Client
from ...daemon.api.errors import Refused
from ..options import endpoint_option
from .joints import SpoolEncoders, compute_joint_angles_rad

MAX_JOG_DEGREES = 45.0
_SETTLE_S = 0.3


def read_angles_rad(client: Client, robot: str) -> np.ndarray:
    """Return an arm's joint angles, or a continuum robot's spool angles from its encoder counts."""
    table = client.rig()[robot]
    encoders = None
    if table["kind"] == "continuum":
        motor_count = len(client.robot(robot).setpoint_js().effort)
        encoders = SpoolEncoders(motor_count, table["motors"]["counts_per_turn"])
    return compute_joint_angles_rad(client.newest(robot)["reading"], encoders)


def parse_step(words: Iterable[str], joint_count: int) -> np.ndarray:
    """Parse `words`, such as ["3", "-5"], to a vector of `joint_count` displacements in radians."""
    try:
        number_text, degrees_text = words
        number = int(number_text)
        degrees = float(degrees_text)
    except ValueError:
        raise InputError("give a joint or spool's number and then degrees, as in: 2 -5") from None
    if not 1 <= number <= joint_count:
        raise InputError(f"the number must be from 1 to {joint_count}, not {number}")
    if not abs(degrees) <= MAX_JOG_DEGREES:
        raise InputError(f"one jog is at most {MAX_JOG_DEGREES:g} degrees, not {degrees_text}")
    return np.eye(joint_count)[number - 1] * math.radians(degrees)


def jog_robot(client: Client, robot: str, change_rad: np.ndarray) -> str:
    """Move by `change_rad`, and return every encoder's change as text, which reveals a wrong order or direction."""
    before_rad = read_angles_rad(client, robot)
    client.robot(robot).move_jr(change_rad).wait()
    client.sleep(_SETTLE_S)
    after_rad = read_angles_rad(client, robot)
    return f"moved {_format_degrees(after_rad - before_rad, '+')}\n   at {_format_degrees(after_rad, '')} degrees"


def _format_degrees(values_rad: np.ndarray, sign: str) -> str:
    return "".join(f"{value:{sign}z9.2f}" for value in np.degrees(values_rad))


def _read_steps_from_stdin(joint_count: int) -> Iterator[np.ndarray]:
    click.echo(
        f"Type a number from 1 to {joint_count} and degrees, as in: 2 -5. An empty line ends, and Ctrl-C stops.",
        err=True,
    )
    while words := sys.stdin.readline().split():
        try:
            yield parse_step(words, joint_count)
        except InputError as error:
            click.echo(error, err=True)


@click.command(
    context_settings={"ignore_unknown_options": True},  # so that -5 is a number
    epilog="\b\nExamples:\n  steadyhand jog arm 6 -5\n  steadyhand jog continuum",
)
@click.argument("robot")
@click.argument("step", metavar="[NUMBER DEGREES]", nargs=-1)
@click.option("--yes", is_flag=True, help="Confirm that the bench is clear, without being asked.")
@endpoint_option
def command(robot: str, step: tuple[str, ...], yes: bool, endpoint: str | None) -> None:
    """Turn joint or spool NUMBER (from 1) of ROBOT slowly by DEGREES. With no step, take one from each typed line.

    It needs no calibration. A robot that was not in calibration mode is put there, and disabled afterwards.
    """
    with Client(endpoint) as client:
        robots = client.status().robots
        if (initial_status := robots.get(robot)) is None:
            raise InputError(f"this rig has no robot called {robot!r}; choose from {', '.join(robots)}")
        if initial_status.state in ("ENABLED", "PAUSED") and not initial_status.calibrating:
            raise InputError(
                f"{robot} is {initial_status.state} for normal work: run `steadyhand disable {robot}` first"
            )
        joint_count = len(read_angles_rad(client, robot))
        steps = [parse_step(step, joint_count)] if step else _read_steps_from_stdin(joint_count)
        if not (yes or initial_status.calibrating):
            click.confirm(f"{robot} will be powered and will move. Is the bench clear?", abort=True, err=True)
        try:
            client.robot(robot).enable(calibrating=True)
            for change_rad in steps:
                try:
                    click.echo(jog_robot(client, robot, change_rad))
                except Refused as error:
                    if step or client.status().robots[robot].state != "ENABLED":
                        raise
                    click.echo(error, err=True)
        finally:
            if (
                not initial_status.calibrating and client.status().robots[robot].state != "FAULT"
            ):  # disable would clear the cause
                client.robot(robot).disable()
