import json

import numpy as np
import pytest
from helpers.elite_streaming import (
    compute_cardiac_motion,
    compute_peak_acceleration,
    estimate_latencies_s,
    record_waypoints,
    stream_motion,
)

from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.driver import Fault


def stream_and_record(bench, motion, duration_s, **options):
    points = record_waypoints(bench.emulator)
    start_ns = stream_motion(bench.make_driver(), bench, motion, duration_s, **options)
    points = np.array(points)
    return (points[:, 0] - start_ns) * 1e-9, points[:, 1:] - bench.rig.arm.start_rad


def is_smooth(time_s, displacement_rad, motion):
    return compute_peak_acceleration(time_s, displacement_rad) < 1.15 * compute_peak_acceleration(
        time_s, motion(time_s)
    )


SHORT_LOOKAHEAD = {"lookahead_s": 0.04, "emulator__smooth_lookahead_s": 0}


@pytest.mark.parametrize(("clock_error", "lookahead_s"), [(0.03, 0.04), (-0.03, 0.2)])
def test_latency_is_constant_with_controller_clock_error(make_memory_wires, clock_error, lookahead_s):
    """Uncorrected, 30 s would accumulate 0.9 s in the queue. tests/helpers/elite_streaming.py runs ten minutes."""
    bench = make_memory_wires(
        "elite",
        lookahead_s=lookahead_s,
        emulator={"clock_error": clock_error, "stamps_drift": False, "underrun": "alarm", "smooth_lookahead_s": 0},
    )
    time_s, displacement_rad = stream_and_record(bench, compute_cardiac_motion, 30)
    latencies_ms = np.rint(1e3 * estimate_latencies_s(time_s, displacement_rad, compute_cardiac_motion, 4))
    assert latencies_ms[1:] == pytest.approx(round(1e3 * lookahead_s) + 20, abs=3)
    assert is_smooth(time_s, displacement_rad, compute_cardiac_motion)


def compute_ramp_then_cardiac_motion(time_s):
    return np.maximum(time_s, 0)[..., None] * np.radians(0.05) + compute_cardiac_motion(time_s - 4)


@pytest.mark.parametrize(
    ("motion", "emulator_options"),
    [
        (compute_ramp_then_cardiac_motion, {"clock_error": 0.03, "underrun": "end", "refusal": "error"}),
        (compute_ramp_then_cardiac_motion, {"clock_error": -0.03, "underrun": "wait", "queue_points": 20}),
        (compute_cardiac_motion, {"clock_error": 0.03, "servo_lag_s": 0.08}),
        (compute_cardiac_motion, {"clock_error": -0.03, "start_s": 0.2}),
        (compute_cardiac_motion, {"clock_error": 0.03, "reports": "commanded", "reply_s": 0.006, "frame_bytes": 700}),
    ],
)
def test_queue_depth_is_controlled_for_each_emulator_option(make_memory_wires, motion, emulator_options):
    bench = make_memory_wires("elite", emulator=emulator_options, **SHORT_LOOKAHEAD)
    time_s, displacement_rad = stream_and_record(bench, motion, 8.1)
    assert estimate_latencies_s(time_s, displacement_rad, motion, 1)[-1] < 0.075 + emulator_options.get(
        "servo_lag_s", 0
    )
    assert bench.emulator.queue.underrun_count == 0 and is_smooth(time_s, displacement_rad, motion)


def test_queue_absorbs_missed_ticks(make_memory_wires):
    bench = make_memory_wires("elite", emulator__underrun="alarm")
    time_s, displacement_rad = stream_and_record(
        bench, compute_cardiac_motion, 5, skip=lambda tick: tick % 150 in (100, 101, 102)
    )
    assert is_smooth(time_s, displacement_rad, compute_cardiac_motion)


@pytest.mark.parametrize("speed", [0.8, 0.5, 0.05])
def test_pendant_speed_override_raises_fault(make_memory_wires, speed):
    bench = make_memory_wires("elite", emulator__stream_speed=speed, emulator__queue_points=5000)
    with pytest.raises(Fault, match=r"behind|no motion"):
        stream_and_record(bench, compute_cardiac_motion, 2.5)


@pytest.mark.parametrize(
    "emulator_options",
    [
        {"safeguard_shows": False, "runs_while_streaming": False, "joints": 8, "large_step": "clamp"},
        {"stop_ends_stream": True, "disconnect_ends_stream": True, "pipelining": True, "several_clients": True},
    ],
)
def test_queue_is_empty_when_safeguard_clears(make_emulated_lab, emulator_options):
    lab = make_emulated_lab("elite", emulator=emulator_options)
    lab.api_client.enable()
    lab.robot.move_jr([0.2] * 6)
    lab.run(0.4)
    lab.inject_failure("safeguard")
    stopped_rad = lab.run_and_sample_joints(1.2)[-1]
    assert lab.get_robot_status().state == "FAULT"
    lab.inject_failure(None)
    assert np.abs(lab.run_and_sample_joints(0.5) - stopped_rad).max() < 1e-3
    lab.api_client.enable()
    assert np.abs(lab.run_and_sample_joints(0.3) - stopped_rad).max() < 1e-3


def test_driver_only_queries_until_enabled_and_streams_only_while_moving(make_emulated_lab):
    lab = make_emulated_lab("elite")

    def drain_sent_methods():
        sent = [json.loads(line)["method"] for line in lab.wires.sent_packets]
        lab.wires.sent_packets.clear()
        return sent

    lab.run(0.2)
    assert drain_sent_methods() == ["getRobotSubtype"]
    lab.api_client.enable()
    lab.run(0.5)
    assert [name for name in drain_sent_methods() if not name.startswith("get")] == [
        "clearAlarm",
        "syncMotorStatus",
        "set_servo_status",
    ]
    lab.robot.move_jr([0.3] * 6)
    lab.run(0.5)
    points = record_waypoints(lab.emulator)
    lab.api_client.disable()
    lab.run(1.0)
    assert drain_sent_methods()[-1] == "tt_clear_servo_joint_buf" and lab.emulator.queue.underrun_count == 0
    points = np.array(points)
    assert (
        compute_peak_acceleration(points[:, 0] * 1e-9, points[:, 1:]) < 1.1 * lab.wires.rig.arm.max_acceleration_rad_s2
    )


def test_arm_moved_while_disabled_holds_new_position(make_emulated_lab):
    lab = make_emulated_lab("elite")
    lab.api_client.enable()
    lab.api_client.disable()
    lab.inject_failure("teach mode")
    lab.emulator.plant.add_waypoint(lab.clock.now_ns(), new_position_rad := np.add(lab.wires.rig.arm.start_rad, 0.1))
    lab.run(0.3)
    lab.inject_failure("teach mode")
    with pytest.raises(Refused, match="not in remote mode"):
        lab.api_client.enable()
    lab.inject_failure(None)
    lab.api_client.enable()
    lab.robot.move_jr([0.001] * 6).wait()
    assert lab.run_and_sample_joints(0.1)[-1] == pytest.approx(new_position_rad + 0.001, abs=1e-4)


@pytest.mark.parametrize(
    ("failure", "cause"), [("emergency stop", "emergency stop"), ("alarm", "does not clear"), (None, "calibrated")]
)
def test_enable_reports_required_operator_action(make_memory_wires, failure, cause):
    bench = make_memory_wires("elite", emulator__precise=bool(failure))
    bench.inject_failure(failure)
    (driver := bench.make_driver()).open()
    assert any(finding.level != "ok" and finding.fix for finding in driver.inspect())
    with pytest.raises(Fault, match=cause):
        driver.enable()
