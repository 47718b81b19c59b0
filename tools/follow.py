"""`steadyhand follow`."""

import contextlib
import math

import click

from ..configs.errors import InputError
from ..daemon.api.client import Client
from ..daemon.api.identity import describe_process
from ..daemon.api.robots import FollowingHandle
from .options import POSITIVE, endpoint_option, json_option, print_json


@click.command(epilog="\b\nExamples:\n  steadyhand follow continuum\n  steadyhand follow arm --predictor kalman")
@click.argument("robot")
@click.option("--predictor", help="A built-in name or an ONNX file. By default, the rig's.")
@click.option("--stylus-only", is_flag=True, help="Follow the stylus without compensating for the tissue's motion.")
@click.option("--keep-learned", is_flag=True, help="Do not reset the predictor.")
@click.option("--duration", type=POSITIVE, help="Seconds to follow. By default, until Ctrl-C.")
@endpoint_option
@json_option
def command(
    robot: str,
    predictor: str | None,
    stylus_only: bool,
    keep_learned: bool,
    duration: float | None,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Move ROBOT with the tissue and the stylus. A continuum robot on an arm engages that arm too."""
    with Client(endpoint, name=describe_process("steadyhand follow")) as client:
        if not isinstance(handle := client[robot], FollowingHandle):
            raise InputError(f"{robot} cannot follow: only an arm or a continuum robot can")
        goal = handle.follow(predictor, compensate=not stylus_only, keep_learned=keep_learned)
        click.echo(f"{robot} is following. Ctrl-C stops it.", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            goal.wait(duration or math.inf)
        goal.cancel()
        print_json(client.status()) if as_json else click.echo(f"{robot} has stopped following")
