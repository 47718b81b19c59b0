"""The estimators, on synthetic measurements with known parameters."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.arms import LatencyCalibration
from steadyhand.configs.errors import InputError
from steadyhand.models.arm.compensation import (
    add_tissue_measurement,
    add_tool_measurement,
    compute_displacement,
    engage_compensation,
    forecast_tissue,
    get_selected_feedback,
    make_compensation,
)
from steadyhand.models.arm.feedback import OFFSET, ROTATION, WEIGHTS, compute_offset
from steadyhand.models.arm.history import append_sample
from steadyhand.models.arm.latency import fit_latency
from steadyhand.models.prediction.curve import KNOT_COUNT
from steadyhand.tools.calibrate.latency import check_arm_ready, measure_latency

NOISE_M = np.array([1e-5, 4.5e-5, 1e-5])


def compute_excitation_m(time_s):
    return 1e-3 * np.sin(np.multiply.outer(time_s, [7.0, 5.3, 9.1])) * np.clip(time_s, 0, 1)[..., None]


def simulate_frames(
    duration_s, measure_tool, compute_command=compute_excitation_m, measure_tissue=lambda time_s: np.zeros(3)
):
    """Yields the time and the compensation on each frame. Following begins after a second."""
    compensation = make_compensation(0.04, 0.04, True, True, (0.0, 0.0, 0.0))
    generator = np.random.default_rng(0)
    for tick, point in enumerate(compute_command(np.arange(round(duration_s * 125)) / 125)):
        now_ns = tick * 8_000_000
        exposure_s = tick / 125 - 0.16
        append_sample(compensation["command_history"], now_ns, tuple(point))
        if tick % 5 == 0 and exposure_s > 0:
            tool = measure_tool(exposure_s) + generator.normal(0, NOISE_M)
            tissue = measure_tissue(exposure_s)
            add_tool_measurement(compensation, now_ns - 160_000_000, tuple(tool))
            add_tissue_measurement(
                compensation, now_ns, now_ns - 160_000_000, tuple(tissue), np.tile(tissue, (KNOT_COUNT, 1))
            )
            yield exposure_s, compensation
        if tick == 125:
            engage_compensation(compensation, now_ns)
        forecast_tissue(compensation, now_ns, 0.008)


def compute_latency_errors_s(duration_s, get_latency_s):
    frames = simulate_frames(duration_s, lambda time_s: compute_excitation_m(time_s - get_latency_s(time_s)))
    return np.array([compensation["latency_s"] - get_latency_s(time_s) for time_s, compensation in frames])


@pytest.mark.parametrize("latency_s", [0.0, 0.04, 0.2])
def test_constant_latency_is_estimated_within_1_ms(latency_s):
    assert np.abs(compute_latency_errors_s(25, lambda time_s: latency_s)[-125:]).max() < 0.001


def test_estimate_converges_after_latency_step():
    assert np.abs(compute_latency_errors_s(30, lambda time_s: 0.04 + 0.04 * (time_s > 20))[-150:]).max() < 0.004


def test_outliers_do_not_bias_estimates():
    def measure_tool(time_s):
        return compute_excitation_m(time_s - 0.04) + 0.005 * (round(time_s * 25) % 30 == 0)

    *_, (_, compensation) = simulate_frames(20, measure_tool)
    assert compensation["latency_s"] == pytest.approx(0.04, abs=0.001)
    assert np.abs(get_selected_feedback(compensation)["estimate"][OFFSET:ROTATION]).max() < 5e-5


def test_rotation_and_offset_are_estimated():
    rotation_rad = np.array([0.02, -0.01, 0.025])
    offset = np.array([0.003, -0.004, 0.001])
    *_, (_, compensation) = simulate_frames(
        20, lambda time_s: Rotation.from_rotvec(rotation_rad).apply(compute_excitation_m(time_s - 0.04)) + offset
    )
    assert get_selected_feedback(compensation)["estimate"][ROTATION:WEIGHTS] == pytest.approx(rotation_rad, abs=0.003)
    assert compute_offset(get_selected_feedback(compensation), (0.0, 0.0, 0.0)) == pytest.approx(offset, abs=3e-5)


@pytest.mark.parametrize("drift_duration_s", [10, 0.01], ids=["creep", "knock"])
def test_camera_drift_is_not_compensated_as_tissue_motion(drift_duration_s):
    def compute_drift_m(time_s):
        return np.array([0.001, 0, -0.0005]) * np.clip((time_s - 3) / drift_duration_s, 0, 1)

    *_, (time_s, compensation) = simulate_frames(
        drift_duration_s + 8, compute_drift_m, lambda time_s: np.zeros((len(time_s), 3)), compute_drift_m
    )
    assert np.linalg.norm(compute_displacement(compensation, 25 * 10**9, tuple(compute_drift_m(time_s)))) < 1e-4
    assert compensation["latency_s"] == 0.04


def test_anchor_averages_out_noise_at_engagement():
    def measure_tissue(time_s):
        return np.array([0, 1.5e-4, 0]) * (abs(time_s - 0.84) < 0.03 or abs(time_s - 1) < 0.03)

    *_, (_, compensation) = simulate_frames(
        5, lambda time_s: compute_excitation_m(time_s - 0.04), measure_tissue=measure_tissue
    )
    assert np.linalg.norm(compute_displacement(compensation, 5 * 10**9, (0.0, 0.0, 0.0))) < 2e-5


def test_latency_calibration_measures_simulated_delays_and_is_applied(make_teleop_lab, tmp_path):
    settings = "arm.sim.delay_s=0.093", "camera.sim.stamp_error_s=0.02", "no stylus"
    client = make_teleop_lab(*settings).client()
    home = client.arm.measured_cp().position
    device = check_arm_ready(client)
    result = measure_latency(client, 0.005, 9)
    assert (result["latency_ms"], result["total_ms"]) == pytest.approx((113, 253), abs=0.6)
    assert client.status().state == "DISABLED"
    assert client.arm.measured_cp().position == pytest.approx(home, abs=1e-5)
    LatencyCalibration(device=device, latency_s=0.113).save(tmp_path / "latency.toml")
    client.tune({"arm.calibration": tmp_path / "latency.toml"})
    client.enable()
    assert client.status().loops["arm"].detail["latency_s"] == 0.113


@pytest.mark.parametrize(
    ("setting", "cause"), [("no camera", "no .camera. table"), ("servo.tool_ball_m=0", "marker was not detected")]
)
def test_calibrate_latency_refuses_before_moving(make_teleop_lab, setting, cause):
    with pytest.raises(InputError, match=cause):
        check_arm_ready(make_teleop_lab(setting).client())


@pytest.mark.parametrize(
    ("frame_count", "measure_tool", "cause"),
    [
        (20, lambda time_s: compute_excitation_m(time_s - 0.04), "20 frames"),
        (200, lambda time_s: 0 * compute_excitation_m(time_s), "moved only"),
        (200, lambda time_s: compute_excitation_m(1.37 * time_s), "no delay"),
        (200, lambda time_s: compute_excitation_m(time_s - 0.04 - 0.003 * time_s), "not steady"),
    ],
)
def test_fit_rejects_data_that_does_not_determine_latency(frame_count, measure_tool, cause):
    command_s = np.arange(1250) / 125
    stamp_s = np.arange(frame_count) / 25
    with pytest.raises(InputError, match=cause):
        fit_latency(command_s, compute_excitation_m(command_s), stamp_s, measure_tool(stamp_s))
