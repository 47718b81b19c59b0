from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyhand.configs.errors import InputError
from steadyhand.configs.predictors import PREDICTORS
from steadyhand.models.prediction.curve import KNOT_COUNT, LEADS_S
from steadyhand.models.prediction.guard import GuardedPredictor
from steadyhand.models.prediction.registry import is_plugin_spec, make_predictor
from steadyhand.models.prediction.scoring import compute_rms_error_m, forecast_track
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track
from steadyhand.models.tracks.track import Track

EXAMPLE_SPEC = f"{Path(__file__).parents[3]}/examples/predictor.py:ConstantVelocity"


def add_camera_noise(track):
    """Return `track` with a camera's offset from the origin and its measurement noise."""
    noise_m = np.random.default_rng(0).normal([0.4, 0, 0.2], 3e-5, track.position_m.shape)
    return replace(track, position_m=track.position_m + noise_m)


def compute_error_ratio_to_hold(predictor, track, start_s, horizon_s=0.2):
    predictor = make_predictor(predictor, track.rate_hz) if isinstance(predictor, str) else GuardedPredictor(predictor)
    first = np.searchsorted(track.time_s, start_s)
    forecast_m, hold_forecast_m = (
        forecast_track(candidate, track, horizon_s) for candidate in (predictor, make_predictor("hold", 25))
    )
    return compute_rms_error_m(track, forecast_m, first) / compute_rms_error_m(track, hold_forecast_m, first)


@pytest.mark.parametrize(("rate_hz", "max_ratio"), [(10, 0.2), (25, 0.1), (30, 0.1), (120, 0.1)])
def test_adaptive_learns_at_any_camera_rate(rate_hz, max_ratio):
    assert (
        compute_error_ratio_to_hold("adaptive", add_camera_noise(generate_track(20, 1, rate_hz=rate_hz)), 15)
        < max_ratio
    )


@pytest.mark.parametrize("horizon_s", [0.07, 0.33, 0.55])
def test_adaptive_forecasts_any_horizon(horizon_s):
    assert compute_error_ratio_to_hold("adaptive", add_camera_noise(generate_track(20, 1)), 15, horizon_s) < 0.2


@pytest.mark.parametrize(("name", "max_ratio"), [("adaptive", 0.15), ("kalman", 0.5)])
def test_error_stays_low_with_jitter_and_dropped_frames(name, max_ratio):
    dense_track = add_camera_noise(generate_track(24, 2, rate_hz=1000))
    rng = np.random.default_rng(0)
    frames = (np.arange(1, 600) * 40 + rng.integers(-5, 6, 599))[rng.random(599) > 0.05]
    frames = frames[(frames < 8000) | (frames > 10_000)]
    assert (
        compute_error_ratio_to_hold(name, Track(dense_track.time_s[frames], dense_track.position_m[frames]), 18)
        < max_ratio
    )


@pytest.mark.slow
def test_adaptive_outperforms_hold_within_seconds_of_motion_onset():
    moving_m = generate_track(8, 3).position_m
    position_m = np.vstack([np.repeat(moving_m[:1], 1100, axis=0), moving_m])
    track = add_camera_noise(Track(np.arange(len(position_m)) / 25, position_m))
    assert compute_error_ratio_to_hold("adaptive", track.take_first(1175), 44) < 1.05
    assert compute_error_ratio_to_hold("adaptive", track, 48) < 0.4


@pytest.mark.parametrize(
    "event", [{"rhythm_changes": [(15, 2.0)]}, {"rhythm_changes": [(15, 0.7)]}, {"skipped_beats_s": [15]}]
)
def test_error_after_arrhythmia_is_below_hold(event):
    assert compute_error_ratio_to_hold("adaptive", add_camera_noise(generate_track(20.5, 5, **event)), 15.5) < 1


def test_error_on_pure_noise_matches_hold():
    assert (
        compute_error_ratio_to_hold("adaptive", add_camera_noise(Track(np.arange(400) / 25, np.zeros((400, 3)))), 2)
        < 1.02
    )


@pytest.mark.parametrize("name", PREDICTORS)
def test_forecasts_are_causal_and_reset_clears_state(name):
    predictor = make_predictor(name, 25)
    track = add_camera_noise(generate_track(6, 1))
    first = forecast_track(predictor, track, 0.2)
    track.position_m[100:] += 0.01
    second = forecast_track(predictor, track, 0.2)
    np.testing.assert_array_equal(first[:105], second[:105])
    assert np.isnan(first[:5]).all()
    assert (first[105] != second[105]).all()


@pytest.mark.parametrize("name", PREDICTORS)
@settings(max_examples=25)
@given(
    st.sampled_from([1.0, 25.0, 1000.0]),
    st.lists(
        st.tuples(st.sampled_from([-1, 0, 1, 10**6, 4 * 10**7, 3 * 10**8, 10**13]), st.floats(-1, 1)), max_size=80
    ),
)
def test_built_in_predictors_accept_arbitrary_stamps_and_positions(name, rate_hz, samples):
    predictor = make_predictor(name, rate_hz)
    stamp_ns = 0
    for step_ns, x_m in samples:
        stamp_ns += step_ns
        assert np.abs(predictor.update(stamp_ns, np.array([x_m, 0, 0]))).max() <= 5
    assert predictor.failure_count == 0


class OraclePredictor:
    """Returns the true future displacements of `track`, passed through `corrupt`."""

    def __init__(self, track, corrupt):
        self.position_m = np.pad(track.position_m, [(0, KNOT_COUNT), (0, 0)], "edge")
        self.corrupt = corrupt

    def reset(self):
        pass

    def update(self, stamp_ns, position_m):
        frame = round(stamp_ns / 4e7)
        return position_m + self.corrupt(frame, self.position_m[frame : frame + KNOT_COUNT] - position_m)


@pytest.mark.parametrize(
    "corrupt_forecast",
    [
        lambda displacement_m: -displacement_m,
        lambda displacement_m: 3 * displacement_m,
        lambda displacement_m: displacement_m * np.nan,
        lambda displacement_m: displacement_m[:3],
        lambda displacement_m: 1 // 0,
    ],
)
def test_forecast_weight_drops_during_failure_and_recovers(corrupt_forecast):
    track = generate_track(16, 1)
    predictor = OraclePredictor(
        track, lambda frame, displacement_m: corrupt_forecast(displacement_m) if 100 <= frame < 250 else displacement_m
    )
    assert compute_error_ratio_to_hold(predictor, track.take_first(100), 1) < 1e-6
    assert compute_error_ratio_to_hold(predictor, track.take_first(250), 5) == pytest.approx(1, abs=0.01)
    assert compute_error_ratio_to_hold(predictor, track, 14) < 1e-6


@pytest.mark.parametrize("outlier_m", [1.0, 1e300])
def test_outlier_forecast_is_clamped_to_recent_motion_range(outlier_m):
    track = generate_track(8, 1)
    guard = GuardedPredictor(
        OraclePredictor(track, lambda frame, displacement_m: displacement_m + outlier_m * (frame == 100))
    )
    error_m = np.linalg.norm(forecast_track(guard, track, 0.2) - track.position_m, axis=1)[5:]
    assert error_m.max() < 3 * np.linalg.norm(np.ptp(track.position_m, axis=0))


def test_example_plugin_outperforms_hold_on_breathing():
    assert is_plugin_spec(EXAMPLE_SPEC)
    assert not is_plugin_spec("trial 10:30.onnx")
    assert compute_error_ratio_to_hold(EXAMPLE_SPEC, generate_track(20, 1, heart_m=0), 5) < 0.4


def test_predictor_class_loads_from_module():
    curve = make_predictor("steadyhand.models.prediction.predictor:Hold", 25).update(0, np.ones(3))
    np.testing.assert_array_equal(curve, np.ones((len(LEADS_S), 3)))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("adaptiv", "give .*adaptive, "),
        ("tcn", "train predictor"),
        ("absent.onnx", "No such file"),
        ("absent.py:Mine", "no such Python file"),
        ("absent_module:Mine", "ModuleNotFoundError"),
        ("fractions:Fraction", "no attribute 'reset'"),
    ],
)
def test_invalid_spec_is_rejected_with_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        make_predictor(spec, 25)


def compute_recording_error_mm(path):
    track = read_track(path)
    return 1e3 * compute_rms_error_m(track, forecast_track(make_predictor("adaptive", track.rate_hz), track, 0.2), 600)


@pytest.mark.parametrize(("name", "max_error_mm"), [("invivo", 0.38), ("phantom", 0.055)])
def test_accuracy_on_heart_recordings(data_directory, name, max_error_mm):
    assert compute_recording_error_mm(data_directory / "heart" / f"{name}.csv") < max_error_mm


def test_accuracy_on_shortest_breathing_recording(data_directory):
    errors_mm = [compute_recording_error_mm(path) for path in (data_directory / "breathing").glob("201205111057-*.csv")]
    assert np.sqrt(np.mean(np.square(errors_mm))) < 0.54
