"""Moves, streams, calibration mode and faults of both arms, through a client on the virtual clock."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused

BOTH_ARMS = pytest.mark.parametrize("name", ["arm", "tissue"])


@pytest.fixture
def make_enabled_lab(make_teleop_lab):
    def make_lab(*settings, calibrating=False):
        lab = make_teleop_lab("no camera", *settings)
        client = lab.client()
        client.enable(calibrating=calibrating)
        return lab, client

    return make_lab


def compute_peak_derivatives(records, rate_hz):
    sent = records["command"]["position_rad"]
    return [np.abs(np.diff(sent, n, axis=0)).max() * rate_hz**n for n in (1, 2)]


def test_enabling_moves_nothing(make_teleop_lab):
    client = make_teleop_lab().client()
    watches = [client.watch(f"truth/{name}") for name in ("arm", "tissue")]
    client.enable()
    client.sleep(2)
    assert all(not np.ptp(watch.read()["joints"], axis=0).any() for watch in watches)


@BOTH_ARMS
def test_each_move_type_reaches_goal(make_enabled_lab, name):
    _, client = make_enabled_lab()
    robot = client.robot(name)
    config = client.rig()[name]
    home = robot.measured_cp()
    robot.move_cr([0, 0.02, 0.01, 0, 0.1, 0]).wait()
    assert robot.measured_cp().position - home.position == pytest.approx([0, 0.02, 0.01], abs=5e-5)
    rotation = Rotation.from_matrix(robot.measured_cp().rotation @ home.rotation.T)
    assert rotation.as_rotvec() == pytest.approx([0, 0.1, 0], abs=3e-4)
    robot.move_cp([*home.position, *Rotation.from_matrix(home.rotation).as_rotvec()]).wait()
    assert robot.measured_js().position == pytest.approx(config["start_rad"], abs=2e-4)
    robot.move_jp(config["park_rad"]).wait()
    start_s = client.now()
    robot.move_jr([0.01, 0, 0, 0, 0, 0], duration_s=1.5).wait()
    assert 1.5 <= client.now() - start_s < 1.6
    assert robot.setpoint_js().position - config["park_rad"] == pytest.approx([0.01, 0, 0, 0, 0, 0])
    robot.move_jp(config["start_rad"]).wait()


def test_preempting_move_blends_smoothly(make_enabled_lab):
    _, client = make_enabled_lab()
    start = client.arm.setpoint_js().position
    watch = client.watch("arm")
    client.arm.move_jr([0, 0, 0, 0, 0, 0.8])
    client.sleep(1.5)
    client.arm.move_jp(start).wait()
    speed, acceleration = compute_peak_derivatives(watch.read(), 125)
    assert speed < 0.55
    assert acceleration < 4


@pytest.mark.parametrize(
    ("method_name", "goal", "cause"),
    [
        ("move_jp", [0, 0, 0], "6 joint angles"),
        ("move_jr", [0, 0, 2, 0, 0, 0], "joint 3"),
        ("move_cp", [0.4, 0], "x, y, z"),
        ("move_cp", [400, 0, 180], "reach"),
        ("move_cr", [1e300, 0, 0], "SI units"),
        ("move_cp", [0.4, 0, 0.01], "workspace"),
        ("move_cp", [0.515, 0, 0.2], "clearance"),
        ("servo_jp", [0, 0, 3, 0, 0, 0], "joint 3"),
        ("servo_cp", [0.4, 0, 0.9], "workspace"),
        ("servo_jf", [1, 1, 1], "not forces"),
    ],
)
def test_invalid_goal_is_refused_with_cause_and_moves_nothing(make_enabled_lab, method_name, goal, cause):
    _, client = make_enabled_lab()
    start = client.arm.setpoint_js().position
    with pytest.raises(Refused, match=cause):
        getattr(client.arm, method_name)(goal)
    client.sleep(0.1)
    assert client.arm.setpoint_js().position == pytest.approx(start)
    assert client.status().state == "ENABLED"


@BOTH_ARMS
def test_interpolated_stream_has_constant_speed(make_enabled_lab, name):
    _, client = make_enabled_lab()
    robot = client.robot(name)
    home = robot.setpoint_cp()
    for step in range(1, 26):
        if step == 10:
            watch = client.watch(name)
        robot.interpolate_cp(home.position + np.array([0, 0.001 * step, 0]))
        client.sleep(0.04)
    speeds = np.diff(watch.read()["poses"]["setpoint_m"][:, 1]) * client.rig()[name]["rate_hz"]
    assert speeds == pytest.approx(0.025, rel=0.1)
    client.sleep(0.5)
    assert robot.setpoint_cp().position - home.position == pytest.approx([0, 0.025, 0], abs=1e-6)
    assert robot.setpoint_cp().rotation == pytest.approx(home.rotation, abs=1e-5)


def test_position_stream_keeps_current_attitude(make_enabled_lab):
    _, client = make_enabled_lab()
    rotated_rad = client.arm.setpoint_js().position + np.array([0, 0, 0, 0, 0, 0.3])
    for _ in range(10):
        client.arm.servo_jp(rotated_rad)
        client.sleep(0.1)
    client.arm.servo_cp(client.arm.setpoint_cp().position)
    client.sleep(0.5)
    assert client.arm.setpoint_js().position == pytest.approx(rotated_rad, abs=1e-5)


def test_stream_timeout_stops_arm_within_limits(make_enabled_lab):
    _, client = make_enabled_lab()
    start = client.arm.setpoint_js().position
    watch = client.watch("arm")
    client.arm.servo_jp(start + np.array([0, 0, 0, 0, 0, 3]))
    client.sleep(1)
    assert not client.arm.setpoint_js().velocity.any()
    assert 0.2 < client.arm.setpoint_js().position[5] - start[5] < 0.45
    assert compute_peak_derivatives(watch.read(), 125) == pytest.approx([1.5, 15])


@BOTH_ARMS
@pytest.mark.parametrize("method_name", ["stop", "disable"])
def test_stop_brakes_along_path_and_enable_holds_position(make_enabled_lab, name, method_name):
    _, client = make_enabled_lab()
    robot = client.robot(name)
    step = np.array([0.2, 0, 0, 0, 0.1, 0.8])
    config = client.rig()[name]
    watch = client.watch(name)
    robot.move_jr(step)
    client.sleep(1.5)
    getattr(client, method_name)()
    client.enable()
    client.sleep(0.3)
    records = watch.read()
    travel = robot.measured_js().position - config["start_rad"]
    assert travel == pytest.approx(step * travel[5] / step[5], abs=1e-4)
    assert 0.4 < travel[5] < 0.43
    assert compute_peak_derivatives(records, config["rate_hz"])[1] <= config["max_acceleration_rad_s2"] + 1e-6


def test_calibration_mode_limits_speed_and_travel(make_enabled_lab):
    _, client = make_enabled_lab(calibrating=True)
    with pytest.raises(Refused, match=r"at most 0\.8 rad"):
        client.arm.move_jr([0, 0, 0, 0, 0, 1])
    with pytest.raises(Refused, match="calibrating"):
        client.arm.follow(compensate=False)
    with pytest.raises(Refused, match="calibrating"):
        client.tissue.play(duration_s=1)
    watch = client.watch("arm")
    client.arm.move_cr([0, 0.04, 0]).wait()
    start = client.arm.setpoint_js().position
    for _ in range(40):
        client.arm.servo_jp(start + np.array([0, 0, 0, 0, 0, 3]))
        client.sleep(0.1)
    records = watch.read()
    assert client.arm.setpoint_js().position[5] - start[5] == pytest.approx(0.8)
    assert compute_peak_derivatives(records, 125)[0] <= 0.25 + 1e-9
    assert np.linalg.norm(np.diff(records["poses"]["setpoint_m"], axis=0), axis=1).max() * 125 <= 0.05


@pytest.mark.parametrize("moving_robots", [["arm"], ["tissue"], ["arm", "tissue"]])
def test_arms_keep_clearance(make_enabled_lab, moving_robots):
    _, client = make_enabled_lab("arm.marker_m=[0, 0, 0.14]", "arm.sim.length_error_m=0", "tissue.sim.length_error_m=0")
    goals = {"arm": client.tissue.setpoint_cp().position, "tissue": client.arm.setpoint_cp().position}
    watches = [client.watch(f"truth/{name}") for name in goals]
    for _ in range(100):
        for name in moving_robots:
            client.robot(name).servo_cp(goals[name])
        client.sleep(0.02)
    tool, tissue = (watch.read() for watch in watches)
    tissue_m = np.transpose([np.interp(tool["stamp_ns"], tissue["stamp_ns"], axis) for axis in tissue["marker_m"].T])
    assert 0.0195 < np.linalg.norm(tool["marker_m"] - tissue_m, axis=1).min() < 0.023
    assert "clearance" in client.status().loops[moving_robots[0]].detail["blocked_by"]


def test_move_aborts_when_path_becomes_blocked(make_enabled_lab):
    _, client = make_enabled_lab()
    slow_goal = client.arm.move_cp([0.48, 0, 0.2], duration_s=3)
    client.tissue.move_cp([0.48, 0, 0.2]).wait()
    with pytest.raises(Refused, match="clearance"):
        slow_goal.wait()


@BOTH_ARMS
@pytest.mark.parametrize(
    ("failure", "cause"),
    [("silent", "nothing new"), ("unplugged", "unplugged"), ("jammed", "not following"), ("garbage", "not finite")],
)
def test_device_failure_faults_and_recovery_moves_nothing(make_enabled_lab, name, failure, cause):
    virtual_lab, client = make_enabled_lab()
    client.robot(name).move_jr([0, 0, 0, 0, 0, 0.8])
    client.sleep(0.3)
    virtual_lab.driver(name).fail(failure)
    client.sleep(2.5)
    assert cause in client.status().robots[name].fault.cause
    watch = client.watch(f"truth/{name}")
    virtual_lab.driver(name).fail(None)
    client.sleep(0.1)
    client.enable()
    client.sleep(0.3)
    assert client.status().state == "ENABLED"
    assert np.ptp(watch.read()["joints"], axis=0).max() < 1e-4


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tissue.start_rad=[0, 2, 0, 0, 0, 0]", "tissue.start_rad: joint 2"),
        ("arm.workspace_upper_m=[0, 0, 0]", "must be below"),
        ("arm.calibration=missing.toml", "missing.toml"),
    ],
)
def test_invalid_rig_is_refused(make_teleop_lab, setting, cause):
    with pytest.raises(InputError, match=cause):
        make_teleop_lab(setting)
