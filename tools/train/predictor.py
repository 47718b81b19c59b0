"""`steadyhand train predictor`."""

import math
from pathlib import Path

import click

from ...configs.files import write_atomically
from ..options import (
    PATH,
    columns_option,
    json_option,
    marker_option,
    print_json,
    rate_option,
    track_argument,
    unit_option,
)
from ..progress import show_progress
from .checks import check_output, require_torch

_ARM_HORIZON_S = 0.28
"""The paper's latency of 200 ms, plus the 80 ms for which the arm samples a forecast until its crossfade ends."""


@click.command(epilog="Example: steadyhand train predictor heart.csv --method tcn --output heart.onnx")
@track_argument
@rate_option
@unit_option
@marker_option
@columns_option
@click.option("--output", type=PATH, required=True, help="The ONNX file to write.")
@click.option("--method", "--model", type=click.Choice(["lstm", "tcn", "transformer"]), default="tcn")
@click.option(
    "--steps",
    type=click.IntRange(1, 20),
    help="Steps ahead, each about 40 ms or a sample. By default, enough for the arm: 280 ms.",
)
@click.option(
    "--test-percent", type=click.IntRange(0, 90), default=20, help="The end of the track, kept out to test the result."
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@json_option
def command(
    path: Path,
    rate_hz: float | None,
    unit: str | None,
    marker: str | None,
    columns: str | None,
    output: Path,
    method: str,
    steps: int | None,
    test_percent: int,
    seed: int,
    as_json: bool,
) -> None:
    """Fit an LSTM, a TCN or a transformer to TRACK, a track file or a recording, and write it as ONNX."""
    from ..tracks import load_track

    track = load_track(path, rate_hz, unit, output, marker=marker, columns=columns)
    check_output(output)
    require_torch()
    from .predictor_fit import fit_predictor
    from .predictor_scoring import compute_errors_mm, count_steps, forecast_by_model

    steps = steps or count_steps(_ARM_HORIZON_S, track.rate_hz)
    training_sample_count = max(2, len(track.time_s) * (100 - test_percent) // 100)
    with show_progress(f"Training {method}") as report_progress:
        model = fit_predictor(
            track.take_first(training_sample_count), method, steps=steps, seed=seed, report_progress=report_progress
        )
    write_atomically(output, model.to_bytes())

    horizon_s = steps / model.metadata["rate_hz"]
    test_errors_mm = compute_errors_mm(
        track, forecast_by_model(model, track, horizon_s), horizon_s, training_sample_count
    )
    if as_json:
        run_info = {
            "output": output,
            "method": method,
            "horizon_s": horizon_s,
            "training_samples": training_sample_count,
        }
        print_json(run_info | {"rms_error_mm": test_errors_mm[0], "hold_rms_error_mm": test_errors_mm[1]})
        return
    click.echo(f"Wrote {output}, trained on the first {training_sample_count} of {len(track.time_s)} samples.")
    if math.isfinite(test_errors_mm[0]):
        click.echo(
            f"On the rest, {horizon_s * 1e3:g} ms ahead: {test_errors_mm[0]:.3f} mm RMS; "
            f"holding, {test_errors_mm[1]:.3f} mm."
        )
