"""`predict` forecasts in batches on several threads, and must score exactly what a live predictor would."""

import numpy as np
import pytest

from steadyhand.models.prediction.registry import make_predictor
from steadyhand.models.prediction.scoring import forecast_track
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.track import Track
from steadyhand.tools.predict.forecast import forecast_by_method


@pytest.mark.parametrize(("rate_hz", "loss_fraction"), [(25, 0.0), (60, 0.05)])
def test_batched_forecast_equals_live_forecast(rate_hz, loss_fraction):
    rng = np.random.default_rng(0)
    position_m = generate_track(18, 2).position_m
    steps_s = rng.uniform(0.8, 1.2, len(position_m)) / rate_hz
    steps_s[rng.random(len(steps_s)) < loss_fraction] *= 3
    steps_s[100] = 1e-12  # two samples with the same stamp
    steps_s[400] = 2.0
    track = Track(np.cumsum(steps_s) - steps_s[0], position_m)
    expected_m = forecast_track(make_predictor("adaptive", track.rate_hz), track, 0.2)
    np.testing.assert_array_equal(forecast_by_method("adaptive", track, 0.2), expected_m)
