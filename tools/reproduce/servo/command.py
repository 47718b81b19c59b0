"""`steadyhand reproduce servo`."""

from pathlib import Path
from typing import Any

import click

from ...options import (
    PATH,
    columns_option,
    endpoint_option,
    json_option,
    marker_option,
    rate_option,
    set_option,
    unit_option,
)

_METHODS = ("kalman", "lstm", "tcn", "adaptive")


@click.command(epilog="Example: steadyhand reproduce servo invivo.csv phantom.csv")
@click.argument("paths", metavar="[TRACK]...", nargs=-1, type=PATH)
@click.option("--track", "more_paths", multiple=True, type=PATH, hidden=True)  # as `demo` and `simulate` spell it
@rate_option
@unit_option
@marker_option
@columns_option
@click.option("--output", type=PATH, default="servo-paper", help="The directory for the table, figures and networks.")
@click.option(
    "--method", "methods", multiple=True, default=_METHODS, help="A name, an ONNX file or a class. `hold` always runs."
)
@click.option("--seeds", type=click.IntRange(1, 100), default=3, help="Repeats, each with its own noise and weights.")
@click.option("--quick", is_flag=True, help="One seed and a tenth of the training, to try things out.")
@click.option("--live", is_flag=True, help="Move the arms of a running, enabled daemon, and score from its camera.")
@click.option("--rig", "rig_name", default="sim-teleop", help="What to simulate, without --live.")
@set_option
@endpoint_option
@json_option
def command(paths: tuple[Path, ...], more_paths: tuple[Path, ...], **options: Any) -> None:
    """Follow each track with each predictor, trained on its first 600 samples and tested on the rest.

    Without a track, a generated heartbeat is used. Each track takes a few minutes; the seeds run in parallel.
    """
    from .session import reproduce_servo_paper

    reproduce_servo_paper(paths + more_paths, **options)
