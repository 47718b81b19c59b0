"""An EC63, a seven-joint Panda and a tissue under a lab's own names, through a client on the virtual clock."""

import contextlib

import numpy as np
import pytest
from helpers.urdf_arms import PANDA, UR5E
from scipy.spatial.transform import Rotation

from steadyhand.configs.rig import Rig
from steadyhand.configs.schema import validate_table
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab

EXACT = {"length_error_m": 0, "zero_error_rad": 0}
TABLES = {
    "left": {"kind": "arm", "marker_m": [0, 0, 0.14], "sim": EXACT},
    "right": {
        "kind": "arm",
        "model": str(PANDA),
        "base_position_m": [0.42, 0.6, -0.15],
        "base_rpy_rad": [0, 0, -np.pi / 2],
        "marker_m": [0, 0, 0.14],
        "clearance_m": 0.03,
        "sim": EXACT,
    },
    "phantom": {"kind": "tissue", "sim": EXACT},
}
CAMERA = {"camera": {"arm": "left"}, "left": {"kind": "arm"}}


@pytest.fixture
def make_client():
    with contextlib.ExitStack() as stack:

        def make(tables):
            client = stack.enter_context(VirtualLab(validate_table(Rig, tables, "rig"))).client()
            client.enable()
            return client

        yield make


def read_true_joints(client, name):
    return client.newest(f"truth/{name}")["joints"].copy()


def compute_circle_m(phase_rad, radius_m):
    return radius_m * np.array([np.sin(phase_rad), 1 - np.cos(phase_rad), np.sin(2 * phase_rad) / 2])


@pytest.mark.parametrize("path", [UR5E, PANDA], ids=["ur5e", "panda"])
def test_model_alone_gives_a_usable_arm(make_client, path):
    client = make_client({"arm": {"model": str(path)}} if path == UR5E else TABLES)
    name = "arm" if path == UR5E else "right"
    config = client.rig()[name]
    client[name].move_jp(config["park_rad"]).wait()
    assert read_true_joints(client, name) == pytest.approx(config["park_rad"], abs=2e-4)
    client[name].move_jp(config["start_rad"]).wait()
    start_m = client.newest(f"truth/{name}")["marker_m"].copy()
    client[name].move_cr([0.1, 0.1, -0.1]).wait()
    assert client.newest(f"truth/{name}")["marker_m"] - start_m == pytest.approx([0.1, 0.1, -0.1], abs=5e-4)
    with pytest.raises(Refused, match=f"takes {len(config['start_rad'])} joint angles"):
        client[name].move_jp([0] * 5)


def test_running_arm_does_not_read_its_urdf_again(make_client, tmp_path):
    path = UR5E.copy_into(tmp_path)
    client = make_client({"arm": {"model": str(path)}})
    client.disable()
    client.sleep(0.1)
    path.unlink()
    client.enable()
    client.arm.move_cr([0, 0, 0.01]).wait()
    attitude = Rotation.from_quat(client.newest("truth/arm")["attitude"].copy())
    assert attitude.as_matrix() == pytest.approx(client.arm.measured_cp().rotation, abs=0.005)


def test_seventh_joint_does_not_drift_over_moves_or_streams(make_client):
    client = make_client(TABLES)
    robot = client["right"]
    robot.move_jr([0.3, 0, -0.3, 0, 0, 0, 0]).wait()  # Cartesian goals keep this posture, not the start pose's
    start_rad = read_true_joints(client, "right")
    home_m = robot.setpoint_cp().position
    for _ in range(3):
        for phase_rad in np.linspace(0, 2 * np.pi, 5)[1:]:
            robot.move_cp(home_m + compute_circle_m(phase_rad, 0.1)).wait()
    assert read_true_joints(client, "right") == pytest.approx(start_rad, abs=1e-4)
    watch = client.watch("truth/right")
    for phase_rad in np.linspace(0, 6 * np.pi, 600):
        robot.servo_cp(home_m + compute_circle_m(phase_rad, 0.08))
        client.sleep(0.016)
    client.sleep(0.5)
    assert np.ptp(watch.read()["joints"], axis=0).max() > 0.3
    assert read_true_joints(client, "right") == pytest.approx(start_rad, abs=1e-4)


def test_stream_after_interrupted_move_starts_without_self_motion(make_client):
    client = make_client(TABLES)
    robot = client["right"]
    robot.move_cr([0.2, 0.15, 0.2, 0, 0.8, 0.5], duration_s=4)
    client.sleep(2)
    client.stop()
    client.sleep(0.5)
    client.enable()
    robot.move_cr([0, 0, 0]).wait()
    stopped_rad = read_true_joints(client, "right")
    robot.servo_cp(robot.setpoint_cp().position)
    client.sleep(0.5)
    assert read_true_joints(client, "right") == pytest.approx(stopped_rad, abs=1e-4)


def test_stylus_steers_its_own_arm_without_drift(make_client):
    stylus = {"kind": "stylus", "arm": "right", "scale": 1, "sim": {"tremor_m": 0}}
    client = make_client(TABLES | {"touch": stylus})
    client["touch"].hand([0, 0, 0])
    client.sleep(0.1)
    with pytest.raises(Refused, match="steers this arm"):
        client["left"].follow(compensate=False)
    client["right"].follow(compensate=False)
    start_rad = read_true_joints(client, "right")
    watches = {name: client.watch(f"truth/{name}") for name in ("left", "right")}
    client["touch"].hand([0, 0, 0], buttons=1)
    client.sleep(0.1)
    for phase_rad in np.linspace(0, 4 * np.pi, 400):
        client["touch"].hand(compute_circle_m(phase_rad, 0.03), buttons=1)
        client.sleep(0.02)
    client.sleep(1)
    assert not np.ptp(watches["left"].read()["joints"], axis=0).any()
    assert np.ptp(watches["right"].read()["marker_m"], axis=0).max() > 0.055
    assert read_true_joints(client, "right") == pytest.approx(start_rad, abs=1e-4)


def test_arm_without_the_tool_marker_follows(make_client):
    client = make_client(TABLES | CAMERA)
    client.sleep(0.5)
    goal = client["right"].follow()
    names = ("right", "phantom")
    start_m = [client.newest(f"truth/{name}")["marker_m"].copy() for name in names]
    client["phantom"].move_cr([0, 0.01, 0.005], duration_s=1).wait()
    client.sleep(1.5)
    goal.wait(0)
    tool_m, tissue_m = np.array([client.newest(f"truth/{name}")["marker_m"] for name in names]) - start_m
    assert tool_m == pytest.approx(tissue_m, abs=3e-4)
    assert not any(client.status().loops["right"].detail["registration_m"])


@pytest.mark.parametrize(
    ("name", "other_name", "moving_count"),
    [("left", "right", 1), ("right", "left", 2), ("right", "phantom", 1), ("phantom", "right", 1)],
)
def test_every_pair_keeps_the_larger_clearance(make_client, name, other_name, moving_count):
    client = make_client(TABLES)
    client["right"].move_cr([0, 0, 0, -1.1, 0, 0]).wait()  # side by side, the wrists would meet before the tips
    client["right"].move_cp([0.47, 0.08, 0.2]).wait()
    goals = {name: client[other_name].setpoint_cp().position, other_name: client[name].setpoint_cp().position}
    watches = [client.watch(f"truth/{robot_name}") for robot_name in goals]
    for _ in range(60):
        for robot_name in list(goals)[:moving_count]:
            client[robot_name].servo_cp(goals[robot_name])
        client.sleep(0.02)
    own, other = (watch.read() for watch in watches)
    other_m = np.transpose([np.interp(own["stamp_ns"], other["stamp_ns"], axis) for axis in other["marker_m"].T])
    assert 0.0295 < np.linalg.norm(own["marker_m"] - other_m, axis=1).min() < 0.035
    assert "clearance" in client.status().loops[name].detail["blocked_by"]


def test_camera_clearance_does_not_depend_on_the_controller(make_teleop_lab):
    """The tissue's marker is 50 mm from its point, so only the camera shows where it is."""
    lab = make_teleop_lab("tissue.tool_m=[0, 0, 0]", "arm.marker_m=[0, 0, 0.14]", "servo.tool_ball_m=0", "no stylus")
    client = lab.client()
    client.enable()
    client.sleep(0.6)
    marker_m = client.newest("truth/tissue")["marker_m"].copy()
    watch = client.watch("truth/arm")
    for _ in range(60):
        lab.runners["arm"].step._compensation["crossfade"]["curves_m"] = 9.0
        client.arm.servo_cp(marker_m)
        client.sleep(0.02)
    assert 0.018 < np.linalg.norm(watch.read()["marker_m"] - marker_m, axis=1).min() < 0.024
