"""Forecasts a whole track with a trained network, and scores a forecast."""

from typing import TYPE_CHECKING

import numpy as np

from ...models.kernel import Array
from ...models.prediction.guard import GuardedPredictor
from ...models.prediction.history import compute_resampling_step_s
from ...models.prediction.predictor import Hold
from ...models.prediction.scoring import compute_rms_error_m, forecast_track
from ...models.tracks.track import Track

if TYPE_CHECKING:
    from ...models.network.model_file import ModelFile


def forecast_by_model(model: ModelFile, track: Track, horizon_s: float) -> Array:
    from ...models.prediction.trained import (
        OnnxPredictor,  # onnx is slow to import, and the other methods do not need it
    )

    return forecast_track(GuardedPredictor(OnnxPredictor(model, track.rate_hz)), track, horizon_s)


def count_steps(horizon_s: float, rate_hz: float) -> int:
    """Return the number of steps that a network for a track at `rate_hz` must forecast to cover `horizon_s`."""
    return int(np.ceil(horizon_s / compute_resampling_step_s(rate_hz) - 0.01)) or 1


def compute_errors_mm(track: Track, forecast_m: Array, horizon_s: float, first_index: int) -> tuple[float, float]:
    """Return the RMS errors, from `first_index` on, of `forecast_m` and of holding the last position."""
    held_m = forecast_track(Hold(track.rate_hz), track, horizon_s)
    return 1e3 * compute_rms_error_m(track, forecast_m, first_index), 1e3 * compute_rms_error_m(
        track, held_m, first_index
    )
