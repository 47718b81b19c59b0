"""`steadyhand bench`. A benchmark is a module of this package whose `run()` returns its results, the main one first."""

import importlib
import os
import pkgutil
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from ..options import POSITIVE, json_option, print_json
from ..progress import show_progress
from .measure import BenchmarkResult

_HELPER_MODULES = {
    "boards",
    "bridge_peers",
    "command",
    "loop_peers",
    "measure",
    "mujoco_rod",
    "numpy_riccati",
    "process_usage",
    "scaling_inputs",
    "tissue_video",
    "workload",
}
BENCHMARK_NAMES = sorted(
    {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - _HELPER_MODULES
)
_BENCHMARK_OPTIONS = {"duration_s": ("--duration", ["soak"]), "command_names": ("--only", ["cli", "scaling"])}
"""For each parameter of `run`, its option and the benchmarks that have it."""


@click.command(epilog="Example: steadyhand bench sdre network")
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARK_NAMES))
@click.option("--duration", "duration_s", type=POSITIVE, help="How long soak runs, in seconds.  [default: 1800]")
@click.option(
    "--only", "command_names", metavar="COMMAND", multiple=True, help="Time this command in cli or scaling. Repeatable."
)
@json_option
def command(names: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Time Steadyhand beside a peer, in one run. With no name, run all but soak. Use an idle machine."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as in the daemon: a thread pool would spin during the timing
    selected_names = names or [name for name in BENCHMARK_NAMES if name != "soak"]
    options = {key: value for key, value in options.items() if value}
    for key in options:
        option, benchmark_names = _BENCHMARK_OPTIONS[key]
        if not set(selected_names) <= set(benchmark_names):
            raise click.UsageError(f"{option} applies only to bench {' and '.join(benchmark_names)}")
    rows: list[BenchmarkResult] = []
    with show_progress("Benchmarks") as report_progress:
        for index, name in enumerate(selected_names):
            report_progress(index / len(selected_names), name)
            try:
                rows += importlib.import_module(f".{name}", __package__).run(**options)
            except ModuleNotFoundError as error:
                message = f"bench {name} needs the package {error.name} for its peer: install the extras train and dev"
                if names:
                    raise click.ClickException(message) from None
                click.echo(f"Skipped: {message}", err=True)
    if as_json:
        return print_json(rows)
    table = Table("Benchmark", "Ours", "Peer", "Ratio (range)", "Against", box=None)
    for row in rows:
        low, high = row.ratio_range
        table.add_row(
            row.name,
            f"{row.ours:,.2f} {row.unit}",
            f"{row.peer:,.2f} {row.unit}",
            f"{row.ratio:,.1f} ({low:,.1f} to {high:,.1f})",
            f"{row.peer_name}. {row.note}" if row.note else row.peer_name,
        )
    return Console(markup=False, highlight=False).print(table)
