"""Cartesian goals and the reported tip, against the true tip of the simulated rod."""

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness
from scipy.spatial.transform import Rotation

from .test_segments import collect_truth

BASE_M = (0.46, 0.12, 0.1)
EXACT_MODEL = ("continuum.sim.plant=rod", "continuum.sim.stiffness_factor=1", "continuum.sim.mass_factor=1")
WRONG_MODEL = ("continuum.sim.tip_load_kg=0.005", "continuum.sim.zero_counts=[40, 0, 0, 0, -30, 0, 0, 0, 20]")
SENSOR = ("tracker.kind=sensor", "tracker.attached_to=continuum")


def sample_path_m(time_s):
    """A figure of eight, which crosses the robot's axis."""
    phase = np.pi / 3 * time_s
    return np.column_stack([0.03 * np.cos(phase), 0.015 * np.sin(2 * phase), 0.19 + 0.005 * np.sin(phase)])


def play_path(harness, duration_s):
    time_s = np.arange(0, duration_s + 0.01, 0.04)
    harness.robot.move_cp(sample_path_m(time_s)[0]).wait()
    return harness.robot.play(np.column_stack([time_s, sample_path_m(time_s)]))


def compute_path_errors_m(harness, truth):
    path_s = (truth["stamp_ns"] - harness.client.newest("continuum")["path_origin_ns"]) * 1e-9
    return truth["tip_m"] - BASE_M - sample_path_m(np.maximum(path_s, 0))


def test_reported_tip_is_the_true_one_without_a_measurement(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, *EXACT_MODEL, "continuum.tip_mass_kg=0.005")
    harness.robot.move_jp([1, 1]).wait()
    harness.client.sleep(0.5)
    point_m = harness.robot.measured_cp().position
    assert np.linalg.norm(point_m - harness.plant.tip_m) < 3e-4
    harness.robot.move_jp([0, 0]).wait()
    harness.robot.move_cp(point_m).wait()
    assert np.linalg.norm(point_m - harness.plant.tip_m) < 5e-4


def test_reported_rotation_of_the_ideal_plant_is_that_of_an_arc(make_virtual_lab):
    robot = ContinuumHarness(make_virtual_lab).robot
    robot.move_jp([2, 1.2]).wait()
    plane, angle = robot.measured_js().position
    expected = Rotation.from_rotvec([-angle * np.sin(plane), angle * np.cos(plane), 0]).as_matrix()
    assert robot.measured_cp().rotation == pytest.approx(expected, abs=1e-4)


def test_camera_corrects_a_path_and_losing_it_causes_no_jump(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, *WRONG_MODEL, rig="sim-three-segment")
    goal = play_path(harness, 6)
    errors_m = compute_path_errors_m(harness, collect_truth(harness, 4))
    assert harness.status_detail["tip_error_mm"] > 0.5
    assert np.sqrt(np.mean(np.sum(errors_m**2, axis=1))) < 2e-4
    camera = harness.virtual_lab.driver("servo").wrapped_driver
    for failure in ("tip_hidden", None):
        camera.fail(failure)
        errors_m = compute_path_errors_m(harness, collect_truth(harness, 0.9))
        assert np.linalg.norm(np.diff(errors_m[::20], axis=0), axis=1).max() < 3e-4
        assert np.linalg.norm(errors_m, axis=1).max() < 1e-3
    assert goal.wait()


@pytest.mark.parametrize("tip_feedback", [True, False])
def test_sensor_corrects_moves_and_streams_unless_that_is_turned_off(make_virtual_lab, tip_feedback):
    setting = f"continuum.control.tip_feedback={str(tip_feedback).lower()}"
    harness = ContinuumHarness(
        make_virtual_lab, *WRONG_MODEL, *SENSOR, "camera.rate_hz=1", setting, rig="sim-three-segment"
    )
    point_m = np.array([0.04, 0.02, 0.19])
    harness.robot.move_cp(point_m).wait()
    assert (np.linalg.norm(harness.plant.tip_m - point_m) < 2e-4) == tip_feedback
    assert (np.linalg.norm(harness.robot.measured_cp().position - harness.plant.tip_m) < 2e-4) == tip_feedback
    assert harness.robot.setpoint_cp().position == pytest.approx(point_m, abs=5e-5)
    for _ in range(40):
        harness.robot.servo_cp(point_m - 0.005)
        harness.client.sleep(0.02)
    assert (np.linalg.norm(harness.plant.tip_m - point_m + 0.005) < 3e-4) == tip_feedback


def test_relative_move_after_a_joint_goal_starts_from_the_measured_tip(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, *WRONG_MODEL, *SENSOR, "camera.rate_hz=1", rig="sim-three-segment")
    harness.robot.move_jp([0, 0.5, 2, 0.5, 4, 0.5]).wait()
    harness.client.sleep(0.5)
    start_m = harness.plant.tip_m + BASE_M
    harness.robot.move_cr([0.002, 0, 0], duration_s=0.5)
    displacements_m = collect_truth(harness, 1.2)["tip_m"] - start_m
    assert displacements_m[-1] == pytest.approx([0.002, 0, 0], abs=2e-4)
    assert np.abs(displacements_m[:, 1:]).max() < 3e-4


def test_measurement_far_from_the_model_is_not_used(make_virtual_lab):
    settings = (*EXACT_MODEL, *SENSOR, "tracker.rate_hz=50")
    harness = ContinuumHarness(make_virtual_lab, *settings, enable=False)
    harness.virtual_lab.runners["continuum"].step._state["tip"]["world_from_base"][0, 3] += 0.1
    harness.client.enable()
    harness.robot.move_cp([0, 0, 0.2]).wait()
    harness.client.sleep(0.3)
    assert harness.status_detail["tip_error_mm"] == pytest.approx(100, abs=1)
    assert abs(harness.plant.bends[0]) < 0.003


def test_streamed_point_that_is_out_of_reach_is_reported_in_status(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "camera.rate_hz=1", rig="sim-three-segment")
    for point_m, is_limited in (([0, 0.02, 0.05], True), ([0, 0.02, 0.205], False)):
        for _ in range(15):
            harness.robot.servo_cp(point_m)
            harness.client.sleep(0.02)
        assert (harness.status_detail["stream_limit"] is not None) == is_limited
