"""Jams and stalls of both arms, checked against the simulated plant's ground truth."""

import numpy as np
import pytest

from steadyhand.daemon.api.errors import Refused

BOTH_ARMS = pytest.mark.parametrize("name", ["arm", "tissue"])


def start_activity(client, name, activity):
    """Returns a function to call every 20 ms."""
    robot = client.robot(name)
    if activity == "stream":
        target_m = robot.setpoint_cp().position + np.array([0, 0.2, 0])
        return lambda: client.status().robots[name].fault or robot.servo_cp(target_m)
    if activity == "move":
        robot.move_jr([0.35, 0, 0, 0, 0, 0])
    else:
        if activity == "follow":
            client.sleep(0.3)
            client.arm.follow("hold")
        time_s = np.arange(75) / 25
        client.tissue.play(np.column_stack([time_s, np.outer(1 - np.cos(3 * time_s), [0, 0.008, 0])]))
    return lambda: None


def compute_peak_speeds(truth):
    """Returns the largest joint speed in rad/s and marker speed in m/s between two samples."""
    interval_s = np.diff(truth["stamp_ns"]) * 1e-9
    joint_rad = np.abs(np.diff(truth["joints"], axis=0)).max(axis=1)
    marker_m = np.linalg.norm(np.diff(truth["marker_m"], axis=0), axis=1)
    return (joint_rad / interval_s).max(), (marker_m / interval_s).max()


@pytest.mark.parametrize(
    ("name", "activity", "jam_s", "max_lead_m"),
    [
        ("arm", "move", 0.0, 0.006),
        ("arm", "move", 0.6, 0.013),  # 8 mm of it is 40 ms of latency
        ("arm", "stream", 0.0, 0.022),
        ("arm", "stream", 0.3, 0.015),
        ("arm", "follow", 0.8, 0.004),
        ("tissue", "move", 0.0, 0.003),
        ("tissue", "move", 0.6, 0.005),
        ("tissue", "stream", 0.3, 0.006),
        ("tissue", "play", 0.4, 0.003),
    ],
)
def test_jam_faults_early_and_arm_stays_when_it_clears(make_teleop_lab, name, activity, jam_s, max_lead_m):
    virtual_lab = make_teleop_lab("no stylus", *["no camera"] * (activity != "follow"))
    client = virtual_lab.client()
    client.enable()
    update = start_activity(client, name, activity)
    records = client.watch(name)
    for step in range(round(jam_s / 0.02) + 30):
        if step == round(jam_s / 0.02):
            virtual_lab.driver(name).fail("jammed")
        update()
        client.sleep(0.02)
        if client.status().robots[name].fault:
            break
    assert "not following" in client.status().robots[name].fault.cause
    poses = records.read()["poses"]
    assert np.linalg.norm(poses["setpoint_m"] - poses["measured_m"], axis=1).max() < max_lead_m

    client.sleep(client.rig()[name]["sim"]["delay_s"] + 0.01)
    truth = client.watch(f"truth/{name}")
    client.sleep(0.01)
    virtual_lab.driver(name).fail(None)
    client.sleep(0.2)
    client.robot(name).enable()
    client.sleep(0.3)
    assert client.status().robots[name].state == "ENABLED"
    assert np.ptp(truth.read()["marker_m"], axis=0).max() < 1e-4


@BOTH_ARMS
def test_simulated_arm_moves_at_motor_speed_when_jam_clears(make_teleop_lab, name):
    virtual_lab = make_teleop_lab("no camera", f"{name}.max_tracking_error_m=1", f"{name}.max_tracking_error_rad=1")
    client = virtual_lab.client()
    client.enable()
    virtual_lab.driver(name).fail("jammed")
    client.robot(name).move_jr([0.05, 0, 0, 0, 0, 0])
    client.sleep(0.6)
    client.disable()
    truth = client.watch(f"truth/{name}")
    client.sleep(0.05)
    virtual_lab.driver(name).fail(None)
    client.sleep(0.05)
    assert compute_peak_speeds(truth.read())[0] == pytest.approx(4)


@BOTH_ARMS
@pytest.mark.parametrize("method_name", ["disable", "stop"])
def test_jam_that_begins_while_braking_causes_no_jump(make_teleop_lab, name, method_name):
    virtual_lab = make_teleop_lab("no camera", f"{name}.max_acceleration_rad_s2=3")
    client = virtual_lab.client()
    client.enable()
    client.robot(name).move_jr([0.4, 0, 0, 0, 0, 0])
    client.sleep(0.7)
    getattr(client, method_name)()
    virtual_lab.driver(name).fail("jammed")
    truth = client.watch(f"truth/{name}")
    client.sleep(0.4)
    virtual_lab.driver(name).fail(None)
    client.sleep(0.1)
    assert np.ptp(truth.read()["marker_m"], axis=0).max() < 1e-4


@BOTH_ARMS
@pytest.mark.parametrize(("distance_m", "cause"), [(0.015, "not following"), (0.001, "goal_tolerance_m = 0.0005")])
def test_wait_raises_if_encoders_did_not_arrive(make_teleop_lab, name, distance_m, cause):
    virtual_lab = make_teleop_lab("no camera")
    client = virtual_lab.client()
    client.enable()
    virtual_lab.driver(name).fail("jammed")
    with pytest.raises(Refused, match=cause):
        client.robot(name).move_cr([0, distance_m, 0]).wait()


@pytest.mark.parametrize("setting", ["lag_s=0.06", "lag_s=0.3", "moving_average_window_s=0.5"])
def test_smoothing_causes_no_fault_and_jam_in_motion_is_detected(make_teleop_lab, setting):
    virtual_lab = make_teleop_lab("no camera", "no stylus", "no tissue", f"arm.sim.{setting}")
    client = virtual_lab.client()
    client.enable()
    client.sleep(1.5)
    home_m = client.arm.setpoint_cp().position
    for _ in range(20):
        client.arm.servo_cp(home_m + np.array([0, 0.15, 0]))
        client.sleep(0.1)
    assert client.arm.move_cp(home_m + np.array([0, 0.14, 0])).wait()
    client.arm.move_cp(home_m, duration_s=4)
    client.sleep(2)
    virtual_lab.driver("arm").fail("jammed")
    client.sleep(0.6 if setting == "lag_s=0.3" else 0.1)
    assert "not following" in client.status().robots["arm"].fault.cause


@pytest.mark.parametrize("delay_s", [0.002, 0.5])
def test_long_or_short_delay_causes_no_fault(make_teleop_lab, delay_s):
    client = make_teleop_lab("no camera", f"arm.sim.delay_s={delay_s}").client()
    client.enable()
    assert client.arm.move_cr([0, 0.1, 0]).wait()


@BOTH_ARMS
@pytest.mark.parametrize("stall_s", [0.002, 0.007, 0.011, 0.03, 0.075])
def test_stalls_leave_true_speed_within_limits(make_teleop_lab, name, stall_s):
    virtual_lab = make_teleop_lab("no camera", "no stylus")
    client = virtual_lab.client()
    client.enable()
    robot = client.robot(name)
    home_m = robot.setpoint_cp().position
    truth = client.watch(f"truth/{name}")
    for _ in range(12):
        robot.servo_cp(home_m + np.array([0, 0.15, 0]))
        virtual_lab.stall_loop(name, stall_s)
        client.sleep(stall_s + 0.021)
    goal = robot.move_cp(home_m)
    while not goal.wait(0.021):
        virtual_lab.stall_loop(name, stall_s)
        client.sleep(stall_s)
    samples = truth.read()
    joint_rad_s, marker_m_s = compute_peak_speeds(samples)
    assert joint_rad_s < 1.05 * client.rig()[name]["max_speed_rad_s"]
    assert 0.05 < marker_m_s < 1.06 * 0.25
    assert samples["marker_m"][-1] == pytest.approx(samples["marker_m"][0], abs=1e-4)


def test_late_tick_before_stall_causes_no_fault(make_teleop_lab):
    virtual_lab = make_teleop_lab("no camera", "no stylus", "no tissue")
    client = virtual_lab.client()
    client.enable()
    client.arm.servo_cp(client.arm.setpoint_cp().position + np.array([0, 0.2, 0]))
    client.sleep(0.12)
    until_tick_s = virtual_lab.runners["arm"].deadline_ns * 1e-9 - client.now()
    virtual_lab.stall_loop("arm", until_tick_s + 0.0075)
    client.sleep(until_tick_s + 0.0085)
    virtual_lab.stall_loop("arm", 0.07)
    client.sleep(0.3)
    assert client.status().state == "ENABLED"


def test_enabling_again_does_not_restart_jam_detection(make_teleop_lab):
    virtual_lab = make_teleop_lab("no camera", "no stylus", "no tissue")
    client = virtual_lab.client()
    client.enable()
    client.sleep(0.2)
    virtual_lab.driver("arm").fail("jammed")
    target_m = client.arm.setpoint_cp().position + np.array([0, 0.2, 0])
    records = client.watch("arm")
    for _ in range(20):
        client.arm.servo_cp(target_m)
        client.sleep(0.024)
        client.disable()
        client.enable()
    poses = records.read()["poses"]
    assert np.linalg.norm(poses["setpoint_m"] - poses["measured_m"], axis=1).max() < 0.015
