"""`steadyhand calibrate shape`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from ...configs.continuum import Continuum
from ...configs.errors import InputError
from ...configs.files import check_writable
from ...configs.rig import load_rig
from ...configs.shape_calibration import ShapeCalibration
from ...hal.mounting import fix_base_at_start_pose
from ...hal.shape_rig import build_uncalibrated_shape, compute_encoder_map, compute_passages, count_tendons
from ...models.continuum.shape_fit import fit_shape, predict_log
from ...models.continuum.shape_layout import ShapeLog
from ...models.kernel import Array
from ..options import PATH, device_option, json_option, print_json, set_option
from ..progress import show_progress
from .shape_files import read_log


@click.command(epilog="Example: steadyhand calibrate shape rig.toml train.csv --test test.csv --output shape.toml")
@click.argument("rig_name", metavar="RIG")
@click.argument("log_path", metavar="FILE", type=PATH)
@click.option("--test", "test_path", type=PATH, help="Another log, which is scored and never fitted.")
@click.option("--output", type=PATH, help="The calibration file.")
@click.option("--columns", default="", help="Names or numbers, with commas: each motor's displacement, then X,Y,Z.")
@click.option("--unit", help="m, cm, mm or um, if the header has no unit.  [default: mm]")
@device_option
@set_option
@json_option
def command(
    rig_name: str,
    log_path: Path,
    test_path: Path | None,
    output: Path | None,
    columns: str,
    unit: str | None,
    device_name: str | None,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Fit a continuum robot's shape model, hysteresis included, to FILE: a log of tendon displacements and tips."""
    rig = load_rig(rig_name, settings)
    config = rig.select_device(Continuum, device_name, "--device")
    if config is None:
        raise InputError(f"{rig_name} has no continuum robot")
    if output:
        check_writable(output)
        if any(path and output.resolve() == path.resolve() for path in (Path(rig_name), log_path, test_path)):
            raise InputError(f"--output would overwrite the input {output}")
    names = [name.strip() for name in columns.split(",")] if columns else []
    log, motor_names, notes = read_log(log_path, config.motor_count, names, unit)
    test_log = None
    if test_path:
        test_file = read_log(test_path, config.motor_count, names, unit)
        test_log = test_file.reorder_motors(motor_names)
        notes += test_file.notes
    if test_log and np.array_equal(test_log.tips_m, log.tips_m, equal_nan=True):
        raise InputError(f"--test {test_path} has the same tips as {log_path}; give a separate log, or omit --test")

    if config.mounted_on:
        notes.append(f"the logs are taken to be from {config.mounted_on}.start_rad, with that arm at rest")
    segments = config.resolve_segments()
    shape = build_uncalibrated_shape(fix_base_at_start_pose(rig, config), [0.0] * len(segments))
    passages = compute_passages(segments)
    angles_rad = np.concatenate([segment.tendons.angles_rad for segment in segments])
    try:
        with show_progress("Fitting") as report_progress:
            fit = fit_shape(log, shape, passages, compute_encoder_map(segments), angles_rad, report_progress)
    except InputError as error:
        raise InputError(f"{log_path}: {error}") from None

    result: dict[str, Any] = {
        "motor_columns": motor_names,
        "effects": fit.effects,
        "held_out_mean_error_mm": 1e3 * fit.held_out_mean_error_m,
    }
    for name, path, scored_log in (("train", log_path, log), ("test", test_path, test_log)):
        if path and scored_log:
            result |= _score_log(name, path, scored_log, predict_log(shape, passages, fit, scored_log.displacements_m))
    if not np.array_equal(fit.log_from_base, np.eye(3, 4)):
        notes.append(
            "the tips are not in the robot's base frame, so the first tendon is taken to be at the rig's angle"
        )
    if output:
        parameters = {key: np.asarray(values).tolist() for key, values in fit.parameters.items()}
        summary = {"tendon_counts": count_tendons(segments), "held_out_m": fit.held_out_mean_error_m}
        ShapeCalibration.model_validate(parameters | summary).save(output)
    result |= {"tendon_angles_rad": fit.parameters["tendon_angles_rad"], "lengths_m": fit.parameters["lengths_m"]}
    if as_json:
        print_json(result | {"log_from_base": fit.log_from_base, "notes": notes, "output": output})
        return
    _print_result(result, notes)
    saved_message = f"Wrote {output}. Name it as shape_calibration in [{config.name}]."
    click.echo(saved_message if output else "Nothing was saved: give --output.")


def _score_log(name: str, path: Path, log: ShapeLog, predicted_m: Array) -> dict[str, float]:
    errors_mm = 1e3 * np.linalg.norm(predicted_m - log.tips_m, axis=1)[log.has_tip]
    if failed_count := np.isnan(errors_mm).sum():
        raise InputError(
            f"{path}: the model has no equilibrium for {failed_count} row(s); check the displacements' unit"
        )
    return {
        f"{name}_row_count": len(errors_mm),
        f"{name}_mean_error_mm": errors_mm.mean(),
        f"{name}_max_error_mm": errors_mm.max(),
    }


def _print_result(result: dict[str, Any], notes: list[str]) -> None:
    for note in notes:
        click.echo(f"Note: {note}", err=True)
    if any(result["motor_columns"]):
        click.echo(f"Motors, from the base outward: {', '.join(result['motor_columns'])}")
    click.echo(f"Tendon angles: {', '.join(f'{angle:.0f}°' for angle in np.degrees(result['tendon_angles_rad']))}")
    click.echo(f"Segment lengths: {', '.join(f'{1e3 * length:.1f}' for length in result['lengths_m'])} mm")
    click.echo(f"Effects that cross-validation supports: {', '.join(result['effects']) or 'none'}")
    click.echo(f"Mean tip error by cross-validation: {result['held_out_mean_error_mm']:.2f} mm")
    for name, label in (("train", "fitted"), ("test", "test")):
        if f"{name}_row_count" in result:
            click.echo(
                f"Mean tip error on the {result[f'{name}_row_count']:,} {label} rows: "
                f"{result[f'{name}_mean_error_mm']:.2f} mm (maximum {result[f'{name}_max_error_mm']:.2f} mm)"
            )
