"""Forecasts a whole track by any method, and formats the forecast as CSV."""

import click
import numpy as np

from ...configs.errors import InputError
from ...models.kernel import Array
from ...models.prediction.adaptive import Adaptive
from ...models.prediction.curve import HORIZON_S
from ...models.prediction.guard import GuardedPredictor
from ...models.prediction.registry import NETWORKS, make_predictor
from ...models.prediction.scoring import BatchedAdaptive, forecast_track
from ...models.tracks.track import TRAINING_SAMPLE_COUNT, Track
from ..progress import show_progress
from ..train.checks import require_torch
from ..train.predictor_scoring import count_steps, forecast_by_model


def forecast_by_method(method: str, track: Track, horizon_s: float) -> Array:
    if horizon_s > HORIZON_S:
        raise InputError(f"--horizon is in seconds, and at most {HORIZON_S:g}, not {horizon_s:g}")
    if method in NETWORKS:
        return _train_and_forecast(method, track, horizon_s)
    predictor = make_predictor(method, track.rate_hz)
    if type(predictor.predictor) is Adaptive:  # a plug-in's subclass may override `update`
        predictor = GuardedPredictor(BatchedAdaptive(predictor.predictor, track))
    with show_progress("Forecasting") as report_progress:
        forecast_m = forecast_track(predictor, track, horizon_s, report_progress)
    if predictor.failure_count:
        click.echo(f"Warning: {method} failed on {predictor.failure_count} samples, which were held instead.", err=True)
    return forecast_m


def get_first_scored_index(track: Track) -> int:
    return TRAINING_SAMPLE_COUNT if len(track.time_s) > TRAINING_SAMPLE_COUNT else 0


def format_csv(track: Track, forecast_m: Array) -> bytes:
    lines = ["t,x,y,z"]
    for time_s, (x, y, z) in zip((track.start_s + track.time_s).tolist(), (1e3 * forecast_m).tolist(), strict=True):
        lines.append(f"{time_s:.6f}," + (",," if np.isnan(x) else f"{x:.6f},{y:.6f},{z:.6f}"))
    return "\n".join([*lines, ""]).encode()


def _train_and_forecast(method: str, track: Track, horizon_s: float) -> Array:
    if (
        len(track.time_s) <= TRAINING_SAMPLE_COUNT
        or track.duration_s < track.time_s[TRAINING_SAMPLE_COUNT - 1] + horizon_s
    ):
        raise InputError(
            f"{track.name}: {method} trains on the first {TRAINING_SAMPLE_COUNT} samples, so it needs more"
        )
    require_torch()
    from ..train.predictor_fit import fit_predictor

    step_count = count_steps(horizon_s, track.rate_hz)
    training_track = track.take_first(TRAINING_SAMPLE_COUNT)
    with show_progress(f"Training {method}") as report_progress:
        model = fit_predictor(training_track, method, steps=step_count, report_progress=report_progress)
    forecast_m = forecast_by_model(model, track, horizon_s)
    forecast_m[track.time_s < training_track.duration_s + horizon_s - 1e-6] = (
        np.nan
    )  # the weights came from later samples
    return forecast_m
