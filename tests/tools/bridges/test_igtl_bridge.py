"""`steadyhand igtl`, against the C++ reference implementation."""

import contextlib
import socket
import time

import numpy as np
import pytest
from helpers.bridge_motion import assert_motion_stops, read_true_joints, read_true_tip_m
from scipy.spatial.transform import Rotation
from waiting import wait_until

from steadyhand.tools.bench.bridge_peers import run_bridge

pytestmark = pytest.mark.processes
PREFIX = "left-cath~1"


@pytest.fixture(scope="module")
def start_bridge(bridged_daemon, igtl_peer_path):
    return lambda *options: run_bridge("igtl", f"--endpoint={bridged_daemon.endpoint}", "--port=0", *options)


@pytest.fixture(scope="module")
def bridge(start_bridge):
    with start_bridge("--commands") as process_and_port:
        yield process_and_port


@pytest.fixture
def peer(bridge, start_peer, igtl_peer_path):
    return start_peer(igtl_peer_path, bridge[1])


def find_messages(peer, name):
    """Return the stamp, the arrival time and the values of each message called `name`, as words."""
    return [words[2:] for words in map(str.split, peer.read_lines()) if words[1] == name]


def read_next_values(peer, name):
    start_s = time.time_ns() / 1e9
    messages = wait_until(lambda: [words for words in find_messages(peer, name) if float(words[0]) > start_s], 10)
    return np.array(messages[-1][2:], dtype=float)


def send_command(peer, line):
    reply_count = len(find_messages(peer, "steadyhand_reply"))
    peer.send_line(line)
    return " ".join(wait_until(lambda: find_messages(peer, "steadyhand_reply")[reply_count:], 10, 0.01)[0][2:])


def wait_until_idle(lab, robot_name):
    wait_until(lambda: lab.status().robots[robot_name].activity is None, 10)
    assert lab.status().robots[robot_name].shortfall is None


def test_poses_shapes_and_forces_match_plant_in_world_millimetres(lab, peer):
    lab["left-catheter"].move_jp([0.5, 0.4]).wait()
    for robot_name, prefix in (("left-catheter", PREFIX), ("arm", "arm")):
        matrix = read_next_values(peer, f"{prefix}_pose").reshape(3, 4)
        truth = lab.newest(f"truth/{robot_name}")
        attitude_error = Rotation.from_matrix(matrix[:, :3]).inv() * Rotation.from_quat(truth["attitude"].copy())
        assert attitude_error.magnitude() < 0.02
        assert read_next_values(peer, f"{prefix}_shape")[-3:] == pytest.approx(matrix[:, 3], abs=1)
        assert read_next_values(peer, f"{prefix}_setpoint")[3::4] == pytest.approx(matrix[:, 3], abs=1)
        assert find_messages(peer, f"{prefix}_state")[-1][2] == "ENABLED"
    true_tip_mm = 1e3 * read_true_tip_m(lab, "left-catheter")
    assert read_next_values(peer, f"{PREFIX}_pose")[3::4] == pytest.approx(true_tip_mm, abs=1)
    assert read_next_values(peer, "arm_pose")[3::4] == pytest.approx(1e3 * lab.arm.measured_cp().position, abs=0.05)
    assert read_next_values(peer, f"{PREFIX}_shape")[:3] == pytest.approx([200, -500, 100], abs=1e-3)
    assert read_next_values(peer, "wrist_force")[:3] == pytest.approx([1, -2, 3])


def test_every_tick_arrives_with_its_unix_stamp(lab, peer):
    read_next_values(peer, f"{PREFIX}_pose")
    watch = lab.watch("left-catheter")
    time.sleep(0.3)
    expected_s = (np.unique(watch.read()["reading"]["stamp_ns"]) + time.time_ns() - time.monotonic_ns()) / 1e9
    read_next_values(peer, f"{PREFIX}_pose")
    stamps_s = np.array([float(words[0]) for words in find_messages(peer, f"{PREFIX}_pose")])
    first_index = np.abs(stamps_s - expected_s[0]).argmin()
    assert stamps_s[first_index : first_index + len(expected_s)] == pytest.approx(expected_s, abs=2e-4, rel=0)


def test_point_and_transform_move_robots_in_world_frame(lab, peer):
    lab["left-catheter"].move_jp([-1.0, 0.3]).wait()
    goal_mm = read_next_values(peer, f"{PREFIX}_setpoint")[3::4]
    lab["left-catheter"].move_jp([0.0, 0.1]).wait()
    lab["left-catheter"].stop()
    assert send_command(peer, f"STRING {PREFIX}_command 0 resume") == "left-catheter resume accepted"
    assert send_command(peer, f"POINT {PREFIX}_move 0 {' '.join(map(str, goal_mm))}").endswith("accepted")
    matrix = read_next_values(peer, "arm_pose").reshape(3, 4)
    matrix[:, :3] = Rotation.from_rotvec([0.02, 0, 0]).as_matrix() @ matrix[:, :3]
    matrix[2, 3] += 3
    assert send_command(peer, f"TRANSFORM arm_move 0 {' '.join(map(str, matrix.flat))}") == "arm move_cp accepted"
    wait_until_idle(lab, "left-catheter")
    wait_until_idle(lab, "arm")
    assert 1e3 * read_true_tip_m(lab, "left-catheter") == pytest.approx(goal_mm, abs=1)
    assert 1e3 * lab.arm.measured_cp().position == pytest.approx(matrix[:, 3], abs=0.5)
    assert Rotation.from_quat(lab.newest("truth/arm")["attitude"].copy()).as_matrix() == pytest.approx(
        matrix[:, :3], abs=0.003
    )


def test_invalid_commands_are_refused_with_their_cause(lab, peer, bridge):
    start_rad = read_true_joints(lab, "arm")
    with socket.create_connection(("127.0.0.1", int(bridge[1])), timeout=10) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n".ljust(100))
        with contextlib.suppress(ConnectionResetError):
            while connection.recv(2**16):  # until the bridge disconnects it
                pass
    for line, expected in {
        "STRING arm_command 0 service release": "is not a command",
        "STRING arm_command 0 move_jp 1 x": "could not convert",
        "STRING arm_command 0 move_jp 1": "takes 6 joint angles",
        "STRING arm_command 0 move_cr nan 0 0": "finite",
        "STRING wrist_command 0 enable": "no robot is called 'wrist'",
        "TRANSFORM arm_move 0 1 0 0 0 0 1 0 0 0 0 1 0": "identity",
        "TRANSFORM arm_move 0 2 0 0 400 0 2 0 0 0 0 2 200": "not rigid",
    }.items():
        assert expected in send_command(peer, line)
    assert read_true_joints(lab, "arm") == pytest.approx(start_rad, abs=1e-4)


def test_bridge_only_publishes_by_default(lab, start_bridge, start_peer, igtl_peer_path):
    with start_bridge("--rate=20") as (_, port):
        peer = start_peer(igtl_peer_path, port)
        assert "--commands" in send_command(peer, "STRING arm_command 0 disable")
        wait_until(lambda: len(find_messages(peer, f"{PREFIX}_pose")) > 4, 10)
    stamps_s = [float(words[0]) for words in find_messages(peer, f"{PREFIX}_pose")]
    assert np.diff(stamps_s).min() > 0.04
    assert lab.status().robots["arm"].state == "ENABLED"


@pytest.mark.parametrize("victim", ["peer", "bridge"])  # the bridge is shared, so it is killed last
def test_motion_stops_when_process_is_killed(lab, peer, bridge, victim):
    assert_motion_stops(
        lab,
        lambda goal_rad: peer.send_line(f"STRING arm_command 0 move_jp {' '.join(map(str, goal_rad))}"),
        peer.process.kill if victim == "peer" else bridge[0].kill,
    )
