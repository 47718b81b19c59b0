"""Moves, paths and streams, through the client API."""

import cmath
import json
import math
import re

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness

from steadyhand.daemon.api.errors import Refused
from steadyhand.models.continuum.circle import sample_paper_circle
from steadyhand.models.continuum.setpoint_filter import FeedbackSource


@pytest.mark.parametrize(
    ("rig", "max_error_mrad", "source"),
    [("sim-continuum", 0.3, FeedbackSource.NETWORK), ("sim-geared", 1.5, FeedbackSource.SDRE)],
)
def test_paper_circle_tracking_error(make_virtual_lab, rig, max_error_mrad, source):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    time_s = np.arange(0, 16.01, 0.04)
    trace = harness.start_trace()
    goal = harness.robot.play(np.column_stack([time_s, math.pi / 8 * time_s, np.full_like(time_s, math.pi / 9)]))
    trace.collect_records(18)
    assert goal.wait(2)
    path_s = (trace.truth["stamp_ns"] - harness.client.newest("continuum")["path_origin_ns"]) * 1e-9
    errors = np.abs(trace.bend - sample_paper_circle(path_s))[(path_s > 2) & (path_s < 16)]
    assert np.sqrt(np.mean(errors**2)) * 1e3 < max_error_mrad
    assert (trace.records["source"] == source).all()


@pytest.mark.parametrize("settings", [(), ("continuum.base_rpy_rad=[0, 1.5708, 0]",)])
@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
def test_enable_and_tune_cause_no_motion(make_virtual_lab, rig, settings):
    harness = ContinuumHarness(make_virtual_lab, *settings, rig=rig, enable=False)
    trace = harness.start_trace()
    harness.client.enable()
    trace.collect_records(1)
    harness.client.pause()
    harness.client.tune({"continuum.control.bandwidth_hz": 4})
    trace.collect_records(1)
    assert harness.status_detail["bandwidth_hz"] == 4
    assert np.abs(trace.bend - trace.bend[0]).max() < 0.005


def test_move_through_straight_pose_is_linear_and_within_limits(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([0.4, 1.2]).wait()
    trace = harness.start_trace()
    goal = harness.robot.move_jp([0.4 + math.pi, 1.2])
    trace.collect_records(3)
    assert goal.wait(0)
    assert np.abs((trace.bend * cmath.rect(1, -0.4)).imag).max() < 0.002
    assert 1.5 < trace.speed.max() < 2.1
    assert np.abs(np.diff(trace.setpoint, 2)).max() * 1e6 < 10.01
    assert harness.robot.measured_js().position == pytest.approx([0.4 - math.pi, 1.2], abs=0.003)


def test_move_uses_shortest_path_and_requested_duration(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([3.0, 0.5]).wait()
    trace = harness.start_trace()
    start_s = harness.client.now()
    harness.robot.move_jp([-3.0, 0.5], duration_s=2).wait()
    assert 2 <= harness.client.now() - start_s < 2.2
    assert trace.collect_records(0.01).bend.real.max() < -0.48
    harness.robot.move_jr([3.0, 0.1]).wait()
    assert harness.plant.bend == pytest.approx(0.6, abs=0.003)


def test_unreachable_goal_error_names_nearest_reachable_goal(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    for move, goal in ((harness.robot.move_cp, [0.1, -0.05, 0.3]), (harness.robot.move_cp, [0, 0.2, -0.1])):
        with pytest.raises(Refused, match="nearest reachable") as exception_info:
            move(goal)
        nearest = json.loads(re.findall(r"\[.*?\]", str(exception_info.value))[-1])
        move(nearest).wait()
        assert harness.robot.measured_cp().position == pytest.approx(nearest, abs=0.0005)
    with pytest.raises(Refused, match=r"nearest reachable goal is q1, q2 = \[1.0000, 1.6\]"):
        harness.robot.move_jp([1, 2])


def test_invalid_requests_are_rejected_and_keep_active_goal(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    robot = harness.robot
    goal = robot.move_jp([1, 0.5], duration_s=2)
    for request, cause in (
        (lambda: robot.move_jp([1]), "takes 2 angles"),
        (lambda: robot.move_jp([0, 0.1], duration_s=1e300), "duration_s"),
        (lambda: robot.move_cp([0, 0, 0.2, 0, 0, 0]), "determines its attitude"),
        (lambda: robot.move_cp([900, 900, 900]), "cannot reach"),
        (lambda: robot.servo_cp([0, 0, 0]), "cannot reach"),
        (lambda: robot.servo_jp([0, 9]), "nearest reachable"),
        (lambda: robot.servo_jf([1, 1]), "takes 3 tensions"),
        (lambda: robot.servo_jf([1, -1, 1]), "from 0 to"),
        (lambda: robot.servo_jf([20, 1, 1]), "would bend the robot"),
        (lambda: robot.play(), "a file or an array"),
        (lambda: robot.play([[0, 0, 0], [1, 0, 1.7]]), "at 1 s: a bend of 1.7"),
        (lambda: robot.play([[0, 0, 0], [0.1, 0, 1]]), "5 times slower"),
        (lambda: robot.play([[0, 0, 0, 0.2], [1, 0, 0, 0.19]]), "at 1 s: the tip cannot reach"),
    ):
        with pytest.raises(Refused, match=cause):
            request()
    assert goal.wait()


def test_play_accepts_files_of_degrees_and_tip_positions(make_virtual_lab, tmp_path):
    harness = ContinuumHarness(make_virtual_lab)
    (tmp_path / "angles.csv").write_text("t,q1 (deg),q2 (deg)\n0,0,0\n1,90,20\n2,90,20\n3,90,20\n4,180,30\n")
    trace = harness.start_trace()
    goal = harness.robot.play(tmp_path / "angles.csv")
    trace.collect_records(4.5)
    assert goal.wait(1)
    assert np.abs(trace.setpoint[1300:2900] - 1j * math.radians(20)).max() < 1e-4  # no ringing in the dwell
    assert harness.plant.bend == pytest.approx(-math.radians(30), abs=0.003)

    (tmp_path / "tip.csv").write_text("t,x,y,z\n0,0,0,200\n2,0,91.94,168.29\n")
    harness.robot.play(tmp_path / "tip.csv").wait()
    assert harness.plant.bend == pytest.approx(1j, abs=0.003)


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
def test_stop_brakes_smoothly_and_disable_ramps_to_pretension(make_virtual_lab, rig):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 1.5])
    harness.client.sleep(0.9)
    trace = harness.start_trace()
    speed = abs(harness.plant.rate)
    harness.client.stop()
    trace.collect_records(1)
    assert speed > 0.2
    assert trace.speed.max() < 1.2 * speed
    assert np.diff(trace.setpoint.real).min() >= 0
    assert np.ptp(trace.bend.real[-200:]) < 0.003
    harness.client.disable()
    trace.collect_records(10)
    assert trace.speed.max() < 2.1
    assert np.ptp(trace.tension_n[-1]) < 1e-6


def test_geared_robot_brakes_when_disabled_during_move(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, rig="sim-geared")
    harness.robot.move_jp([0, 1.0])
    harness.client.sleep(0.6)
    trace = harness.start_trace()
    harness.client.disable()
    assert np.ptp(trace.collect_records(2).bend.real) < 0.15


@pytest.mark.parametrize(("method_name", "period_s"), [("servo_jp", 0.002), ("interpolate_jp", 0.1)])
def test_stream_is_tracked_and_stops_on_expiry(make_virtual_lab, method_name, period_s):
    harness = ContinuumHarness(make_virtual_lab)
    trace = harness.start_trace()
    for time_s in np.arange(0, 1, period_s):
        getattr(harness.robot, method_name)([1.0, 0.5 * time_s])
        harness.client.sleep(period_s)
    assert abs(harness.plant.bend) == pytest.approx(0.5, abs=0.05 + 0.5 * period_s)
    getattr(harness.robot, method_name)([1.0, -1.5])
    trace.collect_records(1.5)
    assert harness.status_detail["mode"] == "holding"
    assert (harness.plant.bend * cmath.rect(1, -1)).real > -0.7  # the stream ended long before that was reached
    assert np.abs(np.diff(trace.setpoint, 2)).max() * 1e6 < 10.01


def test_tension_stream_bends_robot_and_holds_on_expiry(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    trace = harness.start_trace()
    for _ in range(40):
        harness.robot.servo_jf([3.5, 0.5, 0.0])
        harness.client.sleep(0.02)
    assert harness.status_detail["controller"] == "tensions"
    assert harness.robot.measured_js().effort == pytest.approx([3.5, 0.5, 0.5])
    trace.collect_records(1)
    assert harness.status_detail["controller"] == "network"
    assert harness.plant.bend == pytest.approx(0.03 / 0.059, abs=0.06)
    assert np.abs(np.diff(trace.tension_n, axis=0)).max() < 0.3


def test_motors_in_position_mode(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.motors.mode=position", rig="sim-geared")
    harness.robot.move_jp([2, 0.8]).wait()
    assert harness.plant.bend == pytest.approx(cmath.rect(0.8, 2), abs=0.006)
    assert harness.status_detail["controller"] == "motor position"
    with pytest.raises(Refused, match="position mode"):
        harness.robot.servo_jf([5, 5, 5])
    harness.client.disable()
    assert harness.start_trace().collect_records(12).speed.max() < 0.25
    assert abs(harness.plant.bend) < 0.1


def test_move_completes_despite_missed_ticks(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    trace = harness.start_trace()
    goal = harness.robot.move_jp([0, 0.5], duration_s=4)
    for stall_s in (0.003, 0.01, 0.03, 0.06):
        trace.collect_records(0.8)
        harness.virtual_lab.stall_loop("continuum", stall_s)
    assert goal.wait()
    assert harness.status_detail["controller"] == "network"


def test_camera_measures_tip_error_from_encoder_offset(make_virtual_lab):
    errors_mm = []
    for offset_counts in (0, 40):  # a zero that is off by 40 counts on one spool is 2 mm at the tip
        harness = ContinuumHarness(
            make_virtual_lab, f"continuum.sim.zero_counts=[{offset_counts}, 0, 0]", "camera.rate_hz=10"
        )
        harness.robot.move_jp([0, 0.4]).wait()
        harness.client.sleep(0.6)
        assert harness.status_detail["error_mrad"] < 2
        errors_mm.append(harness.status_detail["tip_error_mm"])
    assert errors_mm[0] < 0.6
    assert errors_mm[1] == pytest.approx(2.2, abs=0.6)


def test_refused_array_is_named_with_its_unit(make_virtual_lab):
    with pytest.raises(Refused, match=r"the array \(in m\), at 0 s: the tip cannot reach"):
        ContinuumHarness(make_virtual_lab).robot.play([[0, 0, 0, 200], [1, 0, 10, 199]])
