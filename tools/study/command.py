"""`steadyhand study`."""

import os
from pathlib import Path

import click

from ..options import PATH, json_option
from .live.options import LiveOptions, add_live_options

_MAX_WORKER_COUNT = 1024


@click.command(epilog="Example: steadyhand study examples/studies/predictors.toml --output predictors")
@click.argument("path", metavar="FILE", type=PATH)
@click.option("--output", type=PATH, required=True, help="The directory for the results. A study in it is resumed.")
@click.option(
    "--jobs",
    "worker_count",
    type=click.IntRange(1, _MAX_WORKER_COUNT),
    help="How many trials run at once.  [default: the number of cores that this process may use]",
)
@add_live_options
@json_option
def command(path: Path, output: Path, worker_count: int | None, as_json: bool, live: LiveOptions | None) -> None:
    """Run every combination of a study's conditions with each seed on the virtual clock, and report the statistics."""
    from .plan import load_study
    from .simulation import simulate_study

    study = load_study(path)
    if live:
        from .live.run import run_live_study

        run_live_study(study, output, as_json, live)
    else:
        simulate_study(study, output, worker_count or os.process_cpu_count() or 1, as_json)
