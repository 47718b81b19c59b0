"""A guarded forecast's RMS error over a track is at most 1.02 times that of holding the last position."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from steadyhand.models.prediction.curve import LEADS_S, sample_curve
from steadyhand.models.prediction.guard import GuardedPredictor
from steadyhand.models.prediction.registry import make_predictor
from steadyhand.models.tracks.generator import generate_track

MAX_ERROR_RATIO = 1.02
EXAMPLE_SPEC = f"{Path(__file__).parents[3]}/examples/predictor.py:ConstantVelocity"
EVENT_SHAPES = {
    "steps": lambda phase: phase > 0,
    "shifts": lambda phase: phase**2 * (3 - 2 * phase),
    "ramps": lambda phase: phase,
    "relaxations": lambda phase: 1 - np.exp(-5 * phase),
    "bursts": lambda phase: np.sin(4 * np.pi * phase),
}
MOTION_KINDS = [*EVENT_SHAPES, "spikes", "drift", "random walk", "random velocity", "noise", "rhythm changes", "arrest"]


def generate_motion(kind, rate_hz, sample_count, seed):
    """Return positions in metres, with measurement noise of a random size."""
    rng = np.random.default_rng(seed)
    time_s = np.arange(sample_count) / rate_hz
    event_indices = rng.integers(sample_count, size=rng.integers(1, 5))
    position_m = rng.normal(0.3, rng.choice([1e-6, 2e-5, 1e-4]), (sample_count, 3))
    for event_index in event_indices:
        amplitude_m = rng.normal(size=3) * 10 ** rng.uniform(-3.3, -2)
        phase = np.clip((time_s - time_s[event_index]) / 10 ** rng.uniform(-1, 0.5), 0, 1)
        if kind in EVENT_SHAPES:
            position_m += np.outer(EVENT_SHAPES[kind](phase), amplitude_m)
        elif kind == "spikes":
            position_m[event_index] += amplitude_m
    if kind == "drift":
        position_m += np.outer(time_s, rng.normal(0, 3e-4, 3))
    elif kind in ("random walk", "random velocity"):
        correlation = np.exp(-1 / (rate_hz * rng.uniform(0.03, 0.3))) if kind == "random velocity" else 0
        position_m += 1e-4 * lfilter([1], [1, -correlation], rng.standard_t(3, position_m.shape), axis=0).cumsum(axis=0)
    elif kind in ("rhythm changes", "arrest"):
        changes = [(time_s[index], rng.uniform(0.6, 2.5)) for index in event_indices[1:]]
        beats = generate_track(time_s[-1], seed, rate_hz=rate_hz, variation=rng.uniform(0, 0.2), rhythm_changes=changes)
        last_index = event_indices[0] if kind == "arrest" else sample_count
        position_m += beats.position_m[np.minimum(np.arange(sample_count), last_index)]
    return position_m


def compute_max_error_ratio(predictor, rate_hz, position_m):
    """Return the largest ratio to holding's error, over leads of whole frames up to the first at or after 0.4 s."""
    curves_m = [predictor.update(round(index * 1e9 / rate_hz), row).copy() for index, row in enumerate(position_m)]
    ratios = []
    for frame_count in np.unique(np.ceil(np.array([0.01, 0.04, 0.1, 0.2, 0.3, 0.4]) * rate_hz - 1e-6).astype(int)):
        forecast_m = [sample_curve(curve_m, frame_count / rate_hz) for curve_m in curves_m[:-frame_count]]
        actual_m = position_m[frame_count:]
        ratios.append(np.linalg.norm(forecast_m - actual_m) / np.linalg.norm(position_m[:-frame_count] - actual_m))
    return max(ratios)


@pytest.mark.parametrize("kind", MOTION_KINDS)
def test_error_is_bounded_by_hold_error(kind):
    """NumPy draws the cases, since those of Hypothesis depend on which modules are loaded."""
    rng = np.random.default_rng(MOTION_KINDS.index(kind))
    for spec in ["adaptive", "kalman", EXAMPLE_SPEC] * 3:
        rate_hz = float(rng.choice([5, 7.5, 10, 25, 30, 60, 100]))
        position_m = generate_motion(kind, rate_hz, rng.integers(50, 300), int(rng.integers(2**32)))
        assert compute_max_error_ratio(make_predictor(spec, rate_hz), rate_hz, position_m) <= MAX_ERROR_RATIO


KALMAN_EXCEPTION = pytest.mark.xfail(reason="1.09 times holding's error; see docs/prediction.md", strict=True)


@pytest.mark.parametrize("spec", ["adaptive", pytest.param("kalman", marks=KALMAN_EXCEPTION)])
def test_error_is_bounded_on_short_track_of_ramps(spec):
    position_m = generate_motion("ramps", 60.0, 296, 0)
    assert compute_max_error_ratio(make_predictor(spec, 60.0), 60.0, position_m) <= MAX_ERROR_RATIO


@pytest.mark.parametrize("seed", range(6))
def test_adaptive_error_is_bounded_on_rest_and_shift_at_5_hz(seed):
    position_m = generate_motion("ramps", 5.0, 250, seed)
    assert compute_max_error_ratio(make_predictor("adaptive", 5.0), 5.0, position_m) <= MAX_ERROR_RATIO


def test_error_is_bounded_when_accurately_forecast_ramp_ends():
    position_m = generate_motion("ramps", 10.0, 75, 177332)
    assert compute_max_error_ratio(make_predictor(EXAMPLE_SPEC, 10.0), 10.0, position_m) <= MAX_ERROR_RATIO


class ShortLeadOracle:
    """Forecasts a circle exactly up to 0.36 s ahead, and in the opposite direction at longer leads."""

    def reset(self):
        pass

    def update(self, stamp_ns, position_m):
        displacements_m = compute_circle_m(stamp_ns / 1e9 + LEADS_S) - position_m
        return position_m + np.where(LEADS_S[:, None] < 0.37, displacements_m, -displacements_m)


def compute_circle_m(time_s):
    return 1e-3 * np.stack([np.cos(3 * time_s), np.sin(3 * time_s), 0 * time_s], axis=-1)


def test_weights_fall_smoothly_to_zero_at_leads_with_wrong_forecasts():
    guard = GuardedPredictor(ShortLeadOracle())
    for index in range(100):
        position_m = compute_circle_m(np.array(index * 0.04))
        curve_m = guard.update(index * 40_000_000, position_m)
    true_m = compute_circle_m(99 * 0.04 + LEADS_S)
    weights = np.linalg.norm(curve_m - position_m, axis=1)[1:] / np.linalg.norm(true_m - position_m, axis=1)[1:]
    np.testing.assert_allclose(curve_m[:8], true_m[:8], atol=1e-9)
    np.testing.assert_allclose(weights[9:], 0, atol=1e-9)
    assert np.abs(np.diff(weights, 2)).max() < 0.26
