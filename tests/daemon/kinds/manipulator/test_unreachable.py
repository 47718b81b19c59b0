"""Unreachable Cartesian streams and tracks, and relative moves."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.arms import ArmConfig
from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.arm import build_kinematic_chain
from steadyhand.models.arm.kinematics import compute_forward_kinematics

BOTH_ARMS = pytest.mark.parametrize("name", ["arm", "tissue"])
STREAM_METHODS = pytest.mark.parametrize("verb", ["servo_cp", "interpolate_cp"])


@pytest.fixture
def enabled_client(make_teleop_lab):
    client = make_teleop_lab("no camera", "no stylus").client()
    client.enable()
    return client


def stream_setpoint(client, send, values, duration_s):
    for _ in range(round(duration_s / 0.05)):
        send(values)
        client.sleep(0.05)


@STREAM_METHODS
@pytest.mark.parametrize(
    ("name", "values"),
    [("arm", [0.65, 0.4, 0.6]), ("arm", [0.6, 0, 0.5, np.pi, 0, 0]), ("tissue", [0.35, 0.4, 0.6])],
)
def test_setpoint_beyond_reach_is_refused(enabled_client, verb, name, values):
    with pytest.raises(Refused, match=f"out of the {name}'s reach"):
        getattr(enabled_client.robot(name), verb)(values)


@STREAM_METHODS
@pytest.mark.parametrize(
    ("name", "position_m"),
    [
        ("arm", [0.6, 0.2, 0.4]),  # reachable only at another attitude
        ("arm", [0.1, 0.0, 0.3]),  # inside the cylinder that the wrist cannot enter
        ("tissue", [0.5, 0.3, 0.3]),
        ("tissue", [1.0, 0.0, 0.2]),  # on the other side of the base
    ],
)
def test_unreachable_setpoint_moves_nothing_and_status_reports_reason(enabled_client, verb, name, position_m):
    robot = enabled_client.robot(name)
    truth = enabled_client.watch(f"truth/{name}")
    stream_setpoint(enabled_client, getattr(robot, verb), position_m, 0.2)
    enabled_client.sleep(0.6)
    assert not np.ptp(truth.read()["joints"], axis=0).any()
    assert enabled_client.status().loops[name].detail["blocked_by"] in ("an unreachable pose", "a singularity")
    robot.move_cr([0, 0.002, 0]).wait()
    assert enabled_client.status().loops[name].detail["blocked_by"] is None


@STREAM_METHODS
def test_pose_at_the_wrist_singularity_moves_nothing(enabled_client, verb):
    start_rad = np.array(ArmConfig().start_rad)
    tip_m, attitude = compute_forward_kinematics(build_kinematic_chain(ArmConfig()), start_rad * [1, 1, 1, 1, 0, 1])
    stream_setpoint(
        enabled_client, getattr(enabled_client.arm, verb), [*tip_m, *Rotation.from_quat(attitude).as_rotvec()], 0.2
    )
    assert enabled_client.arm.measured_js().position == pytest.approx(start_rad, abs=1e-5)
    assert enabled_client.status().loops["arm"].detail["blocked_by"] in ("an unreachable pose", "a singularity")


@BOTH_ARMS
@STREAM_METHODS
def test_distant_position_is_reached_in_a_straight_line_without_turning(enabled_client, name, verb):
    robot = enabled_client.robot(name)
    robot.move_cr([0, -0.08, 0, 0.3, 0.3, 0]).wait()
    home = robot.setpoint_cp()
    records = enabled_client.watch(name)
    stream_setpoint(enabled_client, getattr(robot, verb), home.position + np.array([0, 0.16, 0]), 1.2)
    poses = records.read()["poses"]
    travel_m = poses["measured_m"] - home.position
    rotation = Rotation.from_quat(poses["measured_attitude"]) * Rotation.from_matrix(home.rotation).inv()
    assert travel_m[-1] == pytest.approx([0, 0.16, 0], abs=2e-5)
    assert np.abs(travel_m[:, [0, 2]]).max() < 0.002
    assert rotation.magnitude().max() < 0.004


def test_stream_that_leaves_the_reach_brakes_and_resumes_inside_it(make_teleop_lab):
    client = make_teleop_lab("no camera", "no tissue").client()
    client.enable()
    home = client.arm.setpoint_cp()
    records = client.watch("arm")
    for distance_m in [*np.arange(0, 0.24, 0.004), *np.arange(0.24, 0.1, -0.004), *[0.1] * 5]:
        client.arm.interpolate_cp(home.position + np.array([distance_m, 0, 0]))
        client.sleep(0.04)
    poses = records.read()["poses"]
    rotation = Rotation.from_quat(poses["measured_attitude"]) * Rotation.from_matrix(home.rotation).inv()
    assert poses["blocked"].any()
    assert rotation.magnitude().max() < 0.001
    assert poses["measured_m"][-1] - home.position == pytest.approx([0.1, 0, 0], abs=2e-5)


def test_track_that_becomes_unreachable_after_planning_aborts(make_teleop_lab):
    virtual_lab = make_teleop_lab("no camera", "no arm", "no stylus")
    client = virtual_lab.client()
    client.enable()
    home = client.tissue.setpoint_cp()
    goal = client.tissue.play(np.array([[0, 0, 0, 0], [0.5, 0, 0.01, 0], [1, 0, 0.02, 0]]))
    chain = virtual_lab.runners["tissue"].step._chain
    chain["lower_rad"][0], chain["upper_rad"][0] = client.tissue.setpoint_js().position[0] + np.array([-0.01, 0.01])
    with pytest.raises(Refused, match=r"unreachable|joint's limit"):
        goal.wait()
    assert client.tissue.measured_cp().rotation == pytest.approx(home.rotation, abs=1e-3)


@BOTH_ARMS
@pytest.mark.parametrize(
    ("method_name", "query", "step"),
    [("move_cr", "measured_cp", [0, 0.002, 0]), ("move_jr", "measured_js", [0.01, 0, 0, 0, 0, -0.02])],
)
def test_relative_moves_add_to_active_goal(enabled_client, name, method_name, query, step):
    robot = enabled_client.robot(name)
    start = getattr(robot, query)().position
    for _ in range(5):
        goal = getattr(robot, method_name)(step)
        enabled_client.sleep(0.19)
    goal.wait()
    assert getattr(robot, query)().position - start == pytest.approx(5 * np.array(step), abs=1e-4)


def test_relative_move_after_a_stop_adds_to_the_setpoint(enabled_client):
    enabled_client.arm.move_cr([0, 0.1, 0])
    enabled_client.sleep(0.3)
    enabled_client.stop()
    enabled_client.sleep(0.2)
    enabled_client.resume()
    start_m = enabled_client.arm.setpoint_cp().position
    enabled_client.arm.move_cr([0, 0.002, 0]).wait()
    assert enabled_client.arm.setpoint_cp().position - start_m == pytest.approx([0, 0.002, 0], abs=1e-6)
