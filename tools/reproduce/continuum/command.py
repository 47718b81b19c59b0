"""`steadyhand reproduce continuum`."""

from pathlib import Path

import click
from click.core import ParameterSource

from ....configs.files import check_writable
from ...options import PATH, endpoint_option, json_option


@click.command(epilog="Example: steadyhand reproduce continuum --quick")
@click.option("--output", type=PATH, show_default="continuum-paper, or continuum-quick", help="The output directory.")
@click.option("--quick", is_flag=True, help="Run 4 % of the training and 3 s of the circle, as a smoke test.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="The seed for samples and initial weights.")
@click.option("--live", is_flag=True, help="Instead, MOVE a running daemon's enabled robot round the circle.")
@click.option("--robot", "robot_name", help="With --live, the continuum robot to move, if the rig has several.")
@endpoint_option
@json_option
def command(
    output: Path | None, quick: bool, seed: int, live: bool, robot_name: str | None, endpoint: str | None, as_json: bool
) -> None:
    """Train the paper's four cases and run each on its circle against the SDRE. This takes a minute or two."""
    if not live and click.get_current_context().get_parameter_source("endpoint") == ParameterSource.COMMANDLINE:
        raise click.UsageError("--endpoint requires --live.")
    if robot_name and not live:
        raise click.UsageError("--robot requires --live.")
    output_directory = output or Path("continuum-quick" if quick else "continuum-paper")
    check_writable(output_directory / "table-4.csv")
    from . import results

    if live:
        return results.reproduce_live(endpoint, robot_name, quick, output_directory, as_json)
    return results.reproduce_simulated(seed, quick, output_directory, as_json)
