"""`steadyhand predict`."""

import math
from pathlib import Path

import click

from ...configs.errors import InputError
from ...configs.files import check_writable, write_atomically
from ...configs.predictors import PREDICTORS
from ..options import (
    PATH,
    POSITIVE,
    columns_option,
    json_option,
    marker_option,
    print_json,
    rate_option,
    track_argument,
    unit_option,
)


@click.command(epilog="Example: steadyhand predict heart.csv --method kalman --horizon 0.2")
@track_argument
@rate_option
@unit_option
@marker_option
@columns_option
@click.option("--horizon", "horizon_s", type=POSITIVE, default=0.2, help="Seconds ahead.")
@click.option(
    "--method",
    default="adaptive",
    help=f"{', '.join(PREDICTORS)}, FILE.onnx or FILE.py:Class; or lstm, tcn or transformer, "
    "trained on the first 600 samples.",
)
@click.option("--output", type=PATH, help="Write CSV t,x,y,z in s and mm: each sample's forecast, or empty cells.")
@json_option
def command(
    path: Path,
    rate_hz: float | None,
    unit: str | None,
    marker: str | None,
    columns: str | None,
    horizon_s: float,
    method: str,
    output: Path | None,
    as_json: bool,
) -> None:
    """Forecast each sample of TRACK, a track file or a recording, from those at least a horizon older.

    The score is the 3-D RMS error from sample 601 on, or over the whole of a shorter track.
    """
    from ..tracks import load_track
    from ..train.predictor_scoring import compute_errors_mm
    from .forecast import forecast_by_method, format_csv, get_first_scored_index

    track = load_track(path, rate_hz, unit, output, marker=marker, columns=columns)
    if output:
        check_writable(output)
    forecast_m = forecast_by_method(method, track, horizon_s)
    first_index = get_first_scored_index(track)
    error_mm, hold_mm = compute_errors_mm(track, forecast_m, horizon_s, first_index)
    if math.isnan(error_mm):
        raise InputError(f"{path}: it lasts {track.duration_s:g} s, too short to score {horizon_s:g} s ahead")
    if output:
        write_atomically(output, format_csv(track, forecast_m))

    sample_count = len(forecast_m)
    if as_json:
        run_info = {"method": method, "horizon_s": horizon_s, "rate_hz": track.rate_hz, "samples": sample_count}
        scores = {"rms_error_mm": error_mm, "hold_rms_error_mm": hold_mm, "first_scored_sample": first_index + 1}
        print_json(scores | run_info | {"notes": track.notes})
    else:
        click.echo(f"{path}: {sample_count} samples at {track.rate_hz:.4g} Hz, scored from sample {first_index + 1} on")
        click.echo(
            f"{horizon_s * 1e3:g} ms ahead, 3-D RMS error: {error_mm:.3f} mm ({method}), {hold_mm:.3f} mm (hold)"
        )
