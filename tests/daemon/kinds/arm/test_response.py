"""Estimating and inverting an arm's response. The plants are SciPy filters, and then the simulated arm."""

import contextlib
import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.teleop_rigs import load_teleop_rig
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from steadyhand.configs.arms import LatencyCalibration
from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused
from steadyhand.models.arm import compensation as model
from steadyhand.models.arm.history import append_sample
from steadyhand.models.arm.inverse import MAX_GAIN
from steadyhand.models.arm.response import PRIOR_FACTOR, compute_moments_s
from steadyhand.models.prediction.curve import LEADS_S
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track
from steadyhand.tools.calibrate import latency
from steadyhand.tools.experiment.run import simulate_experiments

PERIOD_S = 0.008
NOISE_M = np.array([1e-5, 4.5e-5, 1e-5])
TAP_COUNT = 150
LAG = ("arm.sim.lag_s=0.06", "camera.sim.latency_s=0.1", "arm.latency_s=0.1")
MOVING_AVERAGE = ("arm.sim.moving_average_window_s=0.2", "camera.sim.latency_s=0.06", "arm.latency_s=0.14")


def make_impulse_response(delay_tick_count, numerator=(1,), denominator=(1,)):
    return signal.lfilter(numerator, denominator, signal.unit_impulse(TAP_COUNT, delay_tick_count))


RESPONSES = {
    "delay": make_impulse_response(5),
    "lag": make_impulse_response(5, [0.12], [1, -0.88]),
    "long lag": make_impulse_response(1, [0.05], [1, -0.95]),
    "moving average": make_impulse_response(1, np.ones(25) / 25),
    "resonance": make_impulse_response(5, *signal.bilinear([400], [1, 16, 400], 1 / PERIOD_S)),
    "Bessel": make_impulse_response(2, *signal.bessel(4, 4, fs=1 / PERIOD_S)),
}


def compute_heartbeat_m(time_s):
    phases_rad = 2 * np.pi * 1.15 * np.multiply.outer(time_s, [1, 2, 3]) + [0, 1, 2]
    return (
        np.sin(phases_rad) @ [[2e-3, 0, 5e-4], [0, 1e-3, 5e-4], [3e-4, 0, 3e-4]] * np.clip(time_s - 1, 0, 1)[..., None]
    )


def follow_tissue(get_response, duration_s, compute_tissue_m=compute_heartbeat_m, holds=False):
    """Return the commands, the true errors and the compensation. The forecast is exact, but for noise, or holds."""
    compensation = model.make_compensation(0.04, 0.04, True, True, (0.0, 0.0, 0.0))
    generator = np.random.default_rng(0)
    time_s = np.arange(round(duration_s / PERIOD_S)) * PERIOD_S
    commands_m = np.zeros((TAP_COUNT + len(time_s), 3))
    tool_m = np.zeros((len(time_s), 3))
    for tick in range(10, len(time_s)):
        now_ns = tick * 8_000_000
        if tick % 5 == 0:
            exposure_ns = now_ns - 40_000_000
            curve_m = compute_tissue_m(exposure_ns * 1e-9 + LEADS_S * (not holds)) + generator.normal(0, NOISE_M)
            measured_m = tool_m[tick - 5] + generator.normal(0, NOISE_M)
            model.add_tool_measurement(compensation, exposure_ns, tuple(measured_m))
            model.add_tissue_measurement(compensation, now_ns, exposure_ns, tuple(curve_m[0]), curve_m)
        forecast_m = model.forecast_tissue(compensation, now_ns, PERIOD_S)
        if tick == 100:
            model.engage_compensation(compensation, now_ns)
        if tick >= 100:
            goal_m = model.apply_inverse(compensation, now_ns, forecast_m)
            commands_m[TAP_COUNT + tick] = model.compute_displacement(compensation, now_ns, goal_m)
        append_sample(compensation["command_history"], now_ns, tuple(commands_m[TAP_COUNT + tick]))
        tool_m[tick] = get_response(time_s[tick]) @ commands_m[TAP_COUNT + tick : tick : -1]
    return commands_m[TAP_COUNT:], tool_m - compute_tissue_m(time_s), compensation


def compute_rms_mm(vectors_m):
    return 1e3 * np.sqrt(np.mean(np.sum(vectors_m**2, axis=1)))


@pytest.mark.parametrize("name", RESPONSES)
def test_unknown_response_is_inverted(name):
    _, errors_m, compensation = follow_tissue(lambda time_s: RESPONSES[name], 18)
    assert compute_rms_mm(errors_m[-500:]) < 0.08
    assert compensation["weights"].any() == (name != "delay")


@pytest.mark.parametrize(("first", "second"), [("delay", "lag"), ("lag", "moving average"), ("lag", "delay")])
def test_estimate_follows_change_of_response(first, second):
    _, errors_m, _ = follow_tissue(lambda time_s: RESPONSES[first if time_s < 12 else second], 32)
    assert compute_rms_mm(errors_m[-400:]) < 0.1


@pytest.mark.parametrize("name", ["long lag", "moving average"])
def test_noise_at_rest_moves_tool_no_more_than_with_pure_delay(name):
    def compute_tissue_m(time_s):
        return compute_heartbeat_m(time_s) * np.clip(9 - time_s, 0, 1)[..., None]

    _, errors_m, compensation = follow_tissue(lambda time_s: RESPONSES[name], 15, compute_tissue_m)
    _, delay_errors_m, _ = follow_tissue(lambda time_s: RESPONSES["delay"], 15, compute_tissue_m)
    assert compensation["selection"]["uses_response"]
    assert np.linalg.norm(errors_m[-500:].std(axis=0)) < 1.1 * np.linalg.norm(delay_errors_m[-500:].std(axis=0))


def test_marker_that_stops_responding_does_not_amplify_command():
    commands_m, _, compensation = follow_tissue(lambda time_s: RESPONSES["lag"] * (time_s < 8), 20)
    tissue_mm = compute_rms_mm(compute_heartbeat_m(np.arange(3, 13, PERIOD_S)))
    assert not compensation["selection"]["uses_response"]
    assert compute_rms_mm(commands_m[1000:1250]) < 1.5 * tissue_mm
    assert np.linalg.norm(commands_m[-500:].std(axis=0)) * 1e3 < 1.1 * tissue_mm


def test_held_forecast_gets_no_correction():
    *_, compensation = follow_tissue(lambda time_s: RESPONSES["lag"], 8, holds=True)
    assert compensation["weights"].any() and not compensation["inverse"]["correction_m"].any()


@given(seed=st.integers(0, 2**32 - 1), scale=st.floats(0.01, 3), age_s=st.floats(0, 0.5))
def test_gain_and_correction_are_bounded_for_any_response(seed, scale, age_s):
    generator = np.random.default_rng(seed)
    weights = scale * PRIOR_FACTOR @ generator.normal(size=PRIOR_FACTOR.shape[1])
    compensation = model.make_compensation(0.1, 0.04, True, True, (0.0, 0.0, 0.0), weights)
    for frame in range(1, 6):
        now_ns = frame * 40_000_000 + round(age_s * 1e9)
        curve_m = generator.normal(0, 0.02, (len(LEADS_S), 3))
        model.add_tissue_measurement(compensation, now_ns, frame * 40_000_000, tuple(curve_m[0]), curve_m)
    taps = compensation["inverse"]["taps"]
    assert np.abs(np.fft.rfft(np.insert(taps, 15, 1 - taps.sum()), 1024)).max() < 1.06 * MAX_GAIN
    assert np.linalg.norm(model.apply_inverse(compensation, now_ns, (0.0, 0.0, 0.0))) <= model.MAX_CORRECTION_M + 1e-12


def test_moments_match_those_of_impulse_response():
    weights = np.zeros(16)
    weights[4:8] = 0.25, -0.75, 0.25, 0.25
    assert compute_moments_s(weights, 0.1) == pytest.approx((0.12, np.std([0.06, 0.1, 0.14, 0.18])))


def test_in_vivo_motion_is_followed_through_moving_average(data_directory):
    outcome = simulate_experiments(
        load_teleop_rig("no stylus", *MOVING_AVERAGE), read_track(data_directory / "heart/invivo.csv")
    )
    assert outcome.servo.convert_to_dict()["rms_error_mm"] < 0.42


@pytest.mark.slow
def test_inverse_beyond_acceleration_limit_still_reduces_error():
    track = generate_track(16, 7, heart_hz=2.0, heart_m=0.0035, breath_m=0, variation=0)
    inverted_mm, delayed_mm = (
        simulate_experiments(load_teleop_rig("no stylus", *LAG, *extra), track).servo.convert_to_dict()["rms_error_mm"]
        for extra in ((), ("arm.follow.track_latency=false",))
    )
    assert inverted_mm < 0.5 * delayed_mm


@pytest.mark.parametrize(
    ("settings", "latency_ms", "spread_ms", "gain_at_2_hz"),
    [(LAG, 100, 60, abs(1 / (1 + 0.24j * np.pi))), (MOVING_AVERAGE, 140, 200 / np.sqrt(12), np.sinc(0.4))],
    ids=["lag", "moving average"],
)
def test_calibration_measures_response_and_is_applied(
    make_teleop_lab, monkeypatch, tmp_path, settings, latency_ms, spread_ms, gain_at_2_hz
):
    lab = make_teleop_lab("no stylus", *settings[:2], "arm.follow.track_latency=false")
    client = lab.client()
    monkeypatch.setattr(latency, "Client", lambda endpoint: contextlib.nullcontext(client))
    path = tmp_path / "latency.toml"
    output = CliRunner().invoke(latency.command, ["--yes", "--json", "--moves", "9", "--output", str(path)]).stdout
    result = json.loads(output)
    assert (result["latency_ms"], result["spread_ms"]) == pytest.approx((latency_ms, spread_ms), abs=4)
    assert result["gain_by_hz"]["2"] == pytest.approx(gain_at_2_hz, abs=0.01)

    client.tune({"arm.calibration": path})
    client.enable()
    client.sleep(0.5)
    assert client.status().loops["arm"].detail["response_spread_s"] == pytest.approx(spread_ms / 1e3, abs=0.004)
    goal = client.arm.follow()
    client.tissue.play(duration_s=6)
    assert not goal.wait(3)
    lab.driver("arm").fail("jammed")
    with pytest.raises(Refused, match="not following"):
        goal.wait(3)


@pytest.mark.parametrize(("taps", "cause"), [([0.5] + [0] * 15, "must sum to 1"), ([1], "impulse_response")])
def test_invalid_impulse_response_is_refused(tmp_path, taps, cause):
    (path := tmp_path / "latency.toml").write_text(
        f'kind = "latency"\nformat = 1\nlatency_s = 0.1\nimpulse_response = {taps}'
    )
    with pytest.raises(InputError, match=cause):
        LatencyCalibration.load(path)
