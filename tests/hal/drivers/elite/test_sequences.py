"""The look-ahead, and the sequences with which the driver powers the Elite and reopens its stream."""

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

START = "transparent_transmission_init"
CLEAR = "tt_clear_servo_joint_buf"


def record_requests(wires):
    """Return a list that collects the time in s and the method of each request."""
    requests = []
    deliver = wires.send_to_emulator

    def record_request(peer, data):
        if data:
            requests.append((wires.now_ns() * 1e-9, json.loads(data)["method"]))
        deliver(peer, data)

    wires.send_to_emulator = record_request
    return requests


def get_request_times_s(requests, method):
    return [time_s for time_s, name in requests if name == method]


def move_until_stream_is_cleared(lab):
    lab.api_client.enable()
    lab.robot.move_jr([0.01] * 6).wait()
    requests = record_requests(lab.wires)
    while not get_request_times_s(requests, CLEAR):
        lab.run(0.004)
    return requests


@pytest.mark.parametrize(
    ("settings", "latency_s", "vibrates"),
    [({}, 0.22, False), ({"lookahead_s": 0.4}, 0.42, False), ({"lookahead_s": 0.1}, 0.12, True)],
    ids=str,
)
def test_lookahead_sets_latency_and_default_does_not_vibrate(make_memory_wires, settings, latency_s, vibrates):
    bench = make_memory_wires("elite", **settings)
    waypoints = record_waypoints(bench.emulator)
    start_ns = stream_motion(bench.make_driver(), bench, compute_cardiac_motion, 4.2)
    time_s = (np.array(waypoints)[:, 0] - start_ns) * 1e-9
    displacement_rad = np.array(waypoints)[:, 1:] - bench.rig.arm.start_rad
    latencies_s = estimate_latencies_s(time_s, displacement_rad, compute_cardiac_motion, 1)
    assert latencies_s[-1] == pytest.approx(latency_s, abs=0.005)
    intended_rad_s2 = compute_peak_acceleration(time_s, compute_cardiac_motion(time_s))
    assert (compute_peak_acceleration(time_s, displacement_rad) > 1.15 * intended_rad_s2) == vibrates


@pytest.mark.parametrize("lookahead_s", [0.2, 0.4])
def test_stopping_distance_is_queued_travel_plus_braking(make_emulated_lab, lookahead_s):
    lab = make_emulated_lab("elite", lookahead_s=lookahead_s)
    lab.api_client.enable()
    target_m = lab.robot.setpoint_cp().position + np.array([0, 0.35, 0])
    for _ in range(8):
        lab.robot.servo_cp(target_m)
        lab.run(0.1)
    start_m = lab.api_client.newest("truth/arm")["marker_m"].copy()
    lab.api_client.stop()
    lab.run(lookahead_s + 0.2)
    distance_m = np.linalg.norm(lab.api_client.newest("truth/arm")["marker_m"] - start_m)
    assert 0.25 * lookahead_s < distance_m < 0.25 * lookahead_s + 0.025
    assert np.ptp(lab.run_and_sample_joints(0.1), axis=0).max() < 1e-6
    assert lab.get_robot_status().state == "PAUSED"


def test_calibration_from_shorter_lookahead_is_not_used_as_latency(make_emulated_lab, tmp_path):
    (path := tmp_path / "old.toml").write_text(
        'format = 1\nkind = "latency"\ndevice = "EC63 at 127.0.0.1"\nlatency_s = 0.06'
    )
    lab = make_emulated_lab("elite", _calibration=str(path))
    lab.api_client.enable()
    lab.run(0.05)
    assert lab.api_client.newest("arm")["latency_s"] == pytest.approx(0.208)


@pytest.mark.parametrize(
    ("emulator_options", "min_wait_s", "is_retried"),
    [
        ({"clear_s": 0.3}, 0.3, False),
        ({"clear_s": 0.7}, 0.5, True),
        ({"clear_s": 0.3, "runs_while_clearing": False, "refusal": "error"}, 0.0, True),
    ],
    ids=str,
)
def test_stream_reopens_after_clear_completes(make_emulated_lab, emulator_options, min_wait_s, is_retried):
    lab = make_emulated_lab("elite", emulator=emulator_options)
    requests = move_until_stream_is_cleared(lab)
    assert lab.robot.move_jr([0.02] * 6).wait()
    starts_s = get_request_times_s(requests, START)
    assert min_wait_s <= starts_s[0] - get_request_times_s(requests, CLEAR)[0] < min_wait_s + 0.05
    assert (len(starts_s) > 1) == is_retried
    assert lab.run_and_sample_joints(0.05)[-1] == pytest.approx(np.add(lab.wires.rig.arm.start_rad, 0.03), abs=2e-4)


def test_start_that_is_always_refused_faults_with_controller_message(make_emulated_lab):
    lab = make_emulated_lab("elite", emulator={"clear_s": 5, "refusal": "error"})
    move_until_stream_is_cleared(lab)
    with pytest.raises(Refused, match=f"refused {START}: Precondition not met"):
        lab.robot.move_jr([0.02] * 6).wait()


def test_jammed_setpoint_is_reset_once_clear_completes(make_emulated_lab):
    lab = make_emulated_lab("elite", emulator__clear_s=0.3)
    lab.api_client.enable()
    lab.inject_failure("jammed")
    with pytest.raises(Refused, match="not following"):
        lab.robot.move_jr([0.35, 0, 0, 0, 0, 0]).wait()
    lab.run(0.5)
    assert lab.emulator.plant.destination_rad == pytest.approx(lab.wires.rig.arm.start_rad, abs=5e-4)


def test_power_up_pauses_after_synchronising_and_repeats_servo_request(make_memory_wires):
    bench = make_memory_wires("elite", emulator__synchronise_s=0.7)
    requests = record_requests(bench)
    (driver := bench.make_driver()).open()
    driver.enable()
    servo_times_s = get_request_times_s(requests, "set_servo_status")
    assert servo_times_s[0] - get_request_times_s(requests, "syncMotorStatus")[-1] >= 0.2
    assert len(servo_times_s) == 4


def test_failed_synchronisation_reports_controller_message_and_brakes(make_memory_wires):
    (driver := make_memory_wires("elite", emulator__brakes_released=False).make_driver()).open()
    with pytest.raises(Fault, match="refused syncMotorStatus: Brakes not released") as raised:
        driver.enable()
    assert "Release the brakes on the pendant" in raised.value.remedy
