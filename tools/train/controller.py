"""`steadyhand train controller`."""

from pathlib import Path

import click

from ...configs.errors import InputError
from ...configs.files import write_atomically
from ..options import PATH, json_option, print_json, rig_argument, set_option
from ..progress import show_progress
from ..tables import print_table
from .checks import check_output, require_torch


@click.command(epilog="Example: steadyhand train controller bench.toml --output bench.onnx")
@rig_argument
@click.option("--output", type=PATH, required=True, help="The ONNX file to write.")
@click.option("--steps", type=click.IntRange(1, 10**6), default=12_000, help="Training steps for the students.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="For the samples and the first weights.")
@click.option("--robot", "robot_name", help="The continuum robot to train for, if the rig has several.")
@set_option
@json_option
def command(
    rig_name: str, output: Path, steps: int, seed: int, robot_name: str | None, settings: tuple[str, ...], as_json: bool
) -> None:
    """Distil the SDRE law for RIG's continuum robot. A network that fails validation is not written, and exits 1."""
    from ...configs.continuum import Continuum
    from ...configs.rig import load_rig
    from ...hal.mounting import fix_base_at_start_pose

    check_output(output)
    rig = load_rig(rig_name, settings)
    config = rig.select_device(Continuum, robot_name, "--robot")
    if config is None:
        raise InputError(f"{rig_name} has no [continuum] table")
    require_torch()
    from .students import train_controller

    with show_progress("Training") as report_progress:
        model, checks = train_controller(fix_base_at_start_pose(rig, config), steps, seed, report_progress)
    failed_checks = [check for check in checks if not check.passed]
    if not failed_checks:
        write_atomically(output, model.to_bytes())
    if as_json:
        print_json({"ok": not failed_checks, "output": None if failed_checks else output, **model.metadata})
    else:
        rows = [
            (check.name, f"{check.value:.2f}", f"{check.limit:.2f}", check.unit, "" if check.passed else "FAIL")
            for check in checks
        ]
        print_table(["Check, simulated"], ["Result", "Limit", "", ""], rows)
    if failed_checks:
        raise click.ClickException(
            f"{output} was not written, because the network failed {len(failed_checks)} of its checks, first: "
            f"{failed_checks[0].name}. Try more --steps or another --seed; meanwhile the SDRE can run this rig."
        )
    if not as_json:
        click.echo(f"Wrote {output}. To use it, name it as `model` under [{config.name}.control] in the rig.")
