"""The continuum robot moves only as commanded, checked against the plant's true state."""

import cmath
import contextlib
import math

import numpy as np
import pytest
from campaign.clients import SchedulingLab
from helpers.continuum_harness import ContinuumHarness
from hypothesis import given
from hypothesis import strategies as st

from steadyhand import Refused
from steadyhand.configs.rig import load_rig
from steadyhand.models.continuum import kinematics

TIP_M_PER_RAD = 0.1  # the maximum: half of the backbone's length
MAX_DRIFT_RAD = 0.002 / TIP_M_PER_RAD
MAX_RELAX_SPEED_RAD_S = 0.025 / TIP_M_PER_RAD
MAX_SPEED_RAD_S = 2.2
LONG_DELAY_SETTINGS = ("continuum.sim.command_delay_s=0.005", "continuum.control.delay_s=0.005")


def compute_drift_rad(trace):
    return np.abs(trace.bend - trace.bend[0]).max()


@pytest.mark.parametrize("delay_ms", range(10))
def test_safe_state_detects_broken_tendon_after_aborted_enable(delay_ms):
    with SchedulingLab(load_rig("sim-geared"), 0) as virtual_lab:
        client = virtual_lab.client()
        client.enable()
        client.sleep(0.5)
        client.disable()
        client.sleep(1)
        virtual_lab.schedule(delay_ms / 1000, virtual_lab.client().disable)
        with contextlib.suppress(Refused):
            client.enable()
        client.sleep(0.1)
        driver = virtual_lab.driver("continuum")
        driver.fail("broken tendon")
        client.sleep(1)
        assert driver.robot.plant.wound_m[0] < 0.005
        assert driver.robot.plant.pull_n[0] == 0


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize("gap_s", [0.008, 0.02, 0.03, 0.06])
def test_repeated_stalls_do_not_move_held_pose(make_virtual_lab, rig, gap_s):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 0.5]).wait()
    harness.client.sleep(0.5)
    trace = harness.start_trace()
    for _ in range(50):
        harness.virtual_lab.stall_loop("continuum", gap_s)
        trace.collect_records(gap_s + 0.004)
    assert compute_drift_rad(trace.collect_records(1)) < MAX_DRIFT_RAD
    assert harness.fault_cause is None


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize("failure", ["silent", "unplugged", "raises"])
def test_fault_holds_the_pose(make_virtual_lab, rig, failure):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 1.0]).wait()
    harness.client.sleep(0.5)
    trace = harness.start_trace()
    if failure == "raises":
        harness.virtual_lab.runners["continuum"].step.compute_command = lambda record: 1 / 0
    else:
        harness.driver.fail(failure)
    assert compute_drift_rad(trace.collect_records(3)) < MAX_DRIFT_RAD
    assert harness.fault_cause


@pytest.mark.parametrize("failure", [None, "silent"])
@pytest.mark.parametrize(
    ("rig", "settings"),
    [("sim-continuum", ()), ("sim-continuum", ("continuum.sim.stiffness_factor=0.8",)), ("sim-geared", ())],
)
def test_disable_relaxes_to_the_pretension_within_the_tip_speed(make_virtual_lab, rig, settings, failure):
    harness = ContinuumHarness(make_virtual_lab, *settings, rig=rig)
    harness.robot.move_jp([0, 1.6]).wait()
    harness.client.sleep(0.5)
    harness.driver.fail(failure)
    trace = harness.start_trace().collect_records(0.1)
    harness.client.disable()
    trace.collect_records(40 if failure else 14)
    # Without encoders, nothing can brake geared motors after breakaway.
    assert trace.speed.max() < MAX_RELAX_SPEED_RAD_S * (2 if failure and rig == "sim-geared" else 1)
    assert np.ptp(trace.tension_n[-1]) < 1e-6


def test_enable_while_relaxing_holds_current_pose(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([0, 1.6]).wait()
    trace = harness.start_trace()
    harness.client.disable()
    harness.client.enable()
    assert compute_drift_rad(trace.collect_records(2)) < MAX_DRIFT_RAD


@pytest.mark.parametrize(
    ("settings", "tuned_settings"),
    [
        ((), {"continuum.tip_mass_kg": 0.01}),
        ((), {"continuum.tip_mass_kg": 0.1}),
        ((), {"continuum.tip_mass_kg": 0.005, "continuum.control.bandwidth_hz": 18}),
        (LONG_DELAY_SETTINGS, {"continuum.control.delay_s": 0, "continuum.control.bandwidth_hz": 40}),
    ],
)
@pytest.mark.parametrize("bend_rad", [0, 1])
def test_wrong_tune_does_not_move_a_paused_robot(make_virtual_lab, settings, tuned_settings, bend_rad):
    harness = ContinuumHarness(make_virtual_lab, *settings)
    harness.robot.move_jp([0, bend_rad]).wait()
    harness.client.pause()
    trace = harness.start_trace()
    with contextlib.suppress(Refused):
        harness.client.tune(tuned_settings)
    assert compute_drift_rad(trace.collect_records(2)) < MAX_DRIFT_RAD
    assert harness.client.status().state == "PAUSED"


def test_unstable_tune_is_reverted(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, *LONG_DELAY_SETTINGS)
    bandwidth_hz = harness.status_detail["bandwidth_hz"]
    harness.client.pause()
    with pytest.raises(Refused, match="reverted: the robot began to oscillate"):
        harness.client.tune({"continuum.control.delay_s": 0.001, "continuum.control.bandwidth_hz": 20})
    harness.client.sleep(0.1)
    assert harness.client.rig()["continuum"]["control"]["delay_s"] == 0.005
    assert (harness.status_detail["bandwidth_hz"], harness.status_detail["gain_fallback"]) == (bandwidth_hz, None)


def test_rig_with_unstable_gains_falls_back_to_low_gain(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, LONG_DELAY_SETTINGS[0], "continuum.control.bandwidth_hz=20")
    harness.robot.move_jp([0, 1]).wait()
    assert "oscillate" in harness.status_detail["gain_fallback"]
    assert harness.status_detail["bandwidth_hz"] < 12
    assert compute_drift_rad(harness.start_trace().collect_records(1)) < MAX_DRIFT_RAD


@pytest.mark.parametrize("dropout_s", [0.005, 0.02, 0.04])
def test_encoder_dropout_in_a_move_keeps_the_speed_limit(make_virtual_lab, dropout_s):
    harness = ContinuumHarness(make_virtual_lab)
    trace = harness.start_trace()
    goal = harness.robot.move_jp([0, 1.5])
    trace.collect_records(0.7)
    harness.driver.fail("silent")
    trace.collect_records(dropout_s)
    harness.driver.fail(None)
    assert trace.collect_records(2).speed.max() < MAX_SPEED_RAD_S
    assert goal.wait(0)


@pytest.mark.parametrize("tensions_n", [[2.1, 2.2, 0.9], [0.5, 8, 8], [8.5, 0.5, 0.5]])
def test_streamed_tensions_in_a_move_keep_the_limits(make_virtual_lab, tensions_n):
    harness = ContinuumHarness(make_virtual_lab, "continuum.sim.stiffness_factor=0.8")
    trace = harness.start_trace()
    harness.robot.move_jp([0, 1.5])
    trace.collect_records(0.7)
    for _ in range(200):
        harness.robot.servo_jf(tensions_n)
        trace.collect_records(0.02)
    assert trace.speed.max() < MAX_SPEED_RAD_S
    assert np.abs(trace.bend).max() < 1.1 * 1.6


def test_servo_jf_returns_applied_tensions(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    returned_n = []
    true_n = []
    for _ in range(50):
        returned_n.append(harness.robot.servo_jf([3.5, 0.5, 0.5]))
        true_n.append(harness.plant.pull_n.copy())
        harness.client.sleep(0.02)
    assert np.abs(np.subtract(returned_n, true_n)).max() < 0.01
    assert (returned_n[20][0] - returned_n[10][0]) / 0.2 == pytest.approx(
        harness.status_detail["tension_slew_n_s"], rel=0.01
    )


def test_relative_move_keeps_the_plane_of_a_straight_robot(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([math.pi / 2, 0]).wait()
    harness.robot.move_jr([0, 0.3]).wait()
    assert harness.plant.bend == pytest.approx(0.3j, abs=0.003)


def test_relative_moves_continue_through_straight_pose(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([1, 0.2]).wait()
    for count in range(1, 5):
        harness.robot.move_jr([0, -0.15]).wait()
        assert harness.plant.bend == pytest.approx(cmath.rect(0.2 - 0.15 * count, 1), abs=0.003)


def test_overlapping_relative_moves_accumulate(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    for _ in range(5):
        goal = harness.robot.move_jr([0, 0.05])
        harness.client.sleep(0.05)
    goal.wait()
    assert harness.plant.bend == pytest.approx(0.25, abs=0.003)


@given(st.complex_numbers(max_magnitude=2.8), st.floats(-10, 10), st.floats(-2.8, 2.8))
def test_nearest_angles_describe_the_bend(bend, reference_plane, reference_angle):
    plane, angle = kinematics.find_nearest_angles(bend, (reference_plane, reference_angle))
    assert abs(cmath.rect(angle, plane) - bend) <= kinematics.STRAIGHT_RAD
    assert abs(plane - reference_plane) <= math.pi + 1e-9


def test_bend_that_the_tension_limit_cannot_hold_is_refused(make_virtual_lab):
    settings = ("continuum.backbone.length_m=0.15", "continuum.limits.tension_n=16")
    harness = ContinuumHarness(make_virtual_lab, *settings, rig="sim-geared")
    for plane_rad in (0, 0.5, 1.05):
        with pytest.raises(Refused, match="cannot hold") as exception_info:
            harness.robot.move_jp([plane_rad, 1.6])
        reachable_rad = float(str(exception_info.value).rpartition(", ")[2].strip("]"))
        harness.robot.move_jp([plane_rad, reachable_rad]).wait()
        assert abs(harness.plant.bend) == pytest.approx(reachable_rad, abs=0.02)
        assert reachable_rad > 0.3


def test_noise_depends_on_seed(make_virtual_lab):
    def record_bends(seed):
        client = make_virtual_lab("sim-continuum", seed=seed).client()
        truth = client.watch("truth/continuum")
        client.enable()
        client.continuum.move_jp([0, 0.3])
        client.sleep(1.5)
        return truth.read()["joints"].tobytes()

    assert record_bends(1) == record_bends(1) != record_bends(2)


@pytest.mark.parametrize("seed", range(6))
def test_encoder_noise_does_not_trigger_oscillation_detector(make_virtual_lab, seed):
    client = make_virtual_lab("sim-continuum", "continuum.sim.noise_rad=0.001", seed=seed).client()
    client.enable()
    client.sleep(0.5)
    client.continuum.move_jp([0, 0.5]).wait()
    client.sleep(1)
    client.pause()
    client.tune({"continuum.control.bandwidth_hz": 10})
    assert client.status().loops["continuum"].detail["gain_fallback"] is None


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
def test_tune_does_not_move_a_robot_with_silent_encoders(make_virtual_lab, rig):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 1.5])
    harness.client.sleep(0.7)
    harness.driver.fail("silent")
    harness.client.sleep(2)
    trace = harness.start_trace()
    harness.client.tune({"continuum.control.controller": "sdre"})
    assert compute_drift_rad(trace.collect_records(2)) < MAX_DRIFT_RAD


def test_relaxing_does_not_wind_up_against_a_dead_motor(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([0, 1.2]).wait()
    harness.client.disable()
    harness.client.sleep(3)
    trace = harness.start_trace()
    harness.driver.fail("dead motor")
    trace.collect_records(1)
    harness.driver.fail(None)
    assert np.abs(trace.collect_records(4).bend).max() < 1.6


def test_relaxing_ends_with_noisy_encoders(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.sim.noise_rad=0.001")
    harness.robot.move_jp([0, 0.3]).wait()
    harness.client.disable()
    harness.client.sleep(5)
    assert harness.virtual_lab.runners["continuum"].device.is_settled


@pytest.mark.parametrize("start", [(math.pi / 2, 0), (0, -0.5)])
def test_relative_move_keeps_its_plane_and_sign_through_a_tune(make_virtual_lab, start):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp(start).wait()
    harness.client.pause()
    harness.client.tune({"continuum.control.bandwidth_hz": 10})
    harness.client.resume()
    harness.robot.move_jr([0, 0.3]).wait()
    assert harness.plant.bend == pytest.approx(cmath.rect(start[1] + 0.3, start[0]), abs=0.005)


def test_position_mode_restarts_without_discontinuity(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.motors.mode=position")
    harness.robot.move_jp([0, 1.5]).wait()
    harness.client.pause()
    trace = harness.start_trace()
    harness.client.tune({"continuum.control.bandwidth_hz": 10})
    assert compute_drift_rad(trace.collect_records(1)) < MAX_DRIFT_RAD


def test_device_that_is_slower_than_the_loop_still_reaches_its_goal(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.control.delay_s=0.01", enable=False)
    read = harness.driver.read
    discarded_reading = harness.virtual_lab.runners["continuum"].record["reading"].copy()
    harness.driver.read = lambda now_ns, reading: read(now_ns, discarded_reading if now_ns // 10**6 % 10 else reading)
    harness.client.enable()
    assert harness.robot.move_jp([0, 0.5]).wait(5)
    assert harness.plant.bend == pytest.approx(0.5, abs=0.02)
