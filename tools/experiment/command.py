"""`steadyhand demo` and `steadyhand simulate`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..options import (
    PATH,
    POSITIVE,
    columns_option,
    json_option,
    marker_option,
    rate_option,
    rig_argument,
    set_option,
    unit_option,
)


def _add_experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        rig_argument,
        click.option(
            "--track", "track_file", type=PATH, help="The tissue's motion. By default, a generated heartbeat."
        ),
        rate_option,
        unit_option,
        marker_option,
        columns_option,
        click.option("--duration", type=POSITIVE, help="Seconds to run. By default all of the track, or 30."),
        click.option("--seed", type=click.IntRange(0), default=0, help="For noise and for generated motion."),
        click.option("--output", type=PATH, help="A directory to leave the recording and its report in."),
        set_option,
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    epilog="\b\nExamples:\n  steadyhand demo --dashboard\n  steadyhand demo --track heart.csv --output first-run"
)
@_add_experiment_options
@click.option("--dashboard", is_flag=True, help="Watch in a browser, and keep the lab afterwards until Ctrl-C.")
def demo(dashboard: bool, **options: Any) -> None:
    """Start a daemon on a simulated lab in real time, drive it as a client, and score it against the plants' truth."""
    from .demo import run_demo
    from .job import ExperimentJob

    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        run_demo(ExperimentJob(Path(directory), **options), dashboard)


@click.command(epilog="Example: steadyhand simulate sim-teleop --track heart.csv --set servo.predictor=kalman")
@_add_experiment_options
def simulate(**options: Any) -> None:
    """Run the demo's experiments on the virtual clock. The same seed gives the same result."""
    from . import simulation
    from .job import ExperimentJob

    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        simulation.run_simulation(ExperimentJob(Path(directory), **options))
