"""`steadyhand ros` and the `ros` sensor driver, against a real rclpy node in a private network namespace."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers.bridge_motion import assert_motion_stops, read_true_joints
from waiting import wait_until

from steadyhand.configs.rig import load_rig
from steadyhand.hal.driver import Fault, Setup
from steadyhand.hal.drivers.ros.driver import RosSensor
from steadyhand.hal.records import allocate_record
from steadyhand.hal.sensor import READING
from steadyhand.tools.bench import bridge_peers

pytestmark = pytest.mark.processes
JOINT_STATE = "sensor_msgs/JointState"
POSE = "geometry_msgs/PoseStamped"
STRING = "std_msgs/String"
# The second pair of bytes of a participant's prefix identifies its machine.
OTHER_MACHINE_PROFILE = """<profiles xmlns="http://www.eprosima.com">
<participant profile_name="remote" is_default_profile="true">
<rtps><prefix>01.0f.00.00.00.00.00.00.00.00.00.01</prefix></rtps>
</participant></profiles>"""


@pytest.fixture(scope="module")
def ros_python(tmp_path_factory):
    try:
        with bridge_peers.isolate_ros(tmp_path_factory.mktemp("ros")) as path:
            yield path
    except bridge_peers.PeerUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def bridge(bridged_daemon, ros_python):
    options = f"--endpoint={bridged_daemon.endpoint}", f"--python={ros_python}", "--commands"
    with bridge_peers.run_bridge("ros", *options) as (process, _):
        yield process


@pytest.fixture
def start_node(start_peer, ros_python):
    return lambda *subscriptions: start_peer(ros_python, bridge_peers.ROS_PEER_PATH, *subscriptions)


def publish(node, topic, type_name, fields, rate_hz=0):
    node.send_line(json.dumps([topic, type_name, fields, rate_hz]))


def find_messages(node, topic):
    return [message for name, _, message in map(json.loads, node.read_lines()) if name == topic]


def wait_for_message(node, topic):
    return wait_until(lambda: find_messages(node, topic), 40)[-1]


def get_stamp_s(message):
    return message["header"]["stamp"]["sec"] + message["header"]["stamp"]["nanosec"] / 1e9


def test_every_tick_arrives_with_names_frames_and_unix_stamps(lab, bridge, start_node):
    lab["left-catheter"].move_jp([0.5, 0.4]).wait()
    node = start_node(
        f"/left_catheter/measured_js={JOINT_STATE}",
        f"/arm/measured_cp={POSE}",
        "/wrist/measured_cf=geometry_msgs/WrenchStamped",
    )
    state = wait_for_message(node, "/left_catheter/measured_js")
    assert state["name"] == ["left-catheter_segment_1_q1", "left-catheter_segment_1_q2"]
    assert state["position"] == pytest.approx([0.5, 0.4], abs=0.02)
    assert state["effort"] == []
    pose = wait_for_message(node, "/arm/measured_cp")
    assert pose["header"]["frame_id"] == "world"
    assert list(pose["pose"]["position"].values()) == pytest.approx(lab.arm.measured_cp().position, abs=1e-4)
    assert abs(lab.newest("truth/arm")["attitude"] @ list(pose["pose"]["orientation"].values())) == pytest.approx(1)
    assert wait_for_message(node, "/wrist/measured_cf")["wrench"]["force"] == {"x": 1, "y": -2, "z": 3}
    watch = lab.watch("left-catheter")
    time.sleep(0.3)
    expected_s = (np.unique(watch.read()["reading"]["stamp_ns"]) + (time.time_ns() - time.monotonic_ns())) / 1e9
    wait_until(lambda: get_stamp_s(wait_for_message(node, "/left_catheter/measured_js")) > expected_s[-1], 20)
    stamps_s = np.array([get_stamp_s(message) for message in find_messages(node, "/left_catheter/measured_js")])
    first_index = np.abs(stamps_s - expected_s[0]).argmin()
    assert stamps_s[first_index : first_index + len(expected_s)] == pytest.approx(expected_s, abs=2e-4, rel=0)


def has_package(ros_python, name):
    return not subprocess.run([ros_python, "-c", f"import {name}"], stderr=subprocess.DEVNULL).returncode


def test_transforms_arrive(lab, bridge, start_node, ros_python):
    if not has_package(ros_python, "tf2_msgs"):
        pytest.skip("ROS's Python has no tf2_msgs")
    node = start_node("/tf=tf2_msgs/TFMessage", "/tf_static=tf2_msgs/TFMessage")
    (base,) = wait_for_message(node, "/tf_static")["transforms"]
    assert base["child_frame_id"] == "left_catheter_base"
    assert base["transform"]["translation"] == {"x": 0.2, "y": -0.5, "z": 0.1}

    def list_frames():
        return {message["transforms"][0]["child_frame_id"] for message in find_messages(node, "/tf")}

    wait_until(lambda: list_frames() == {"left_catheter_tip", "arm_tip"}, 10)


def test_commands_change_state_move_and_are_refused(lab, bridge, start_node, ros_python):
    has_crtk = has_package(ros_python, "crtk_msgs")
    state_type, state_field = ("crtk_msgs/OperatingState", "state") if has_crtk else (STRING, "data")
    command_type, command_field = ("crtk_msgs/StringStamped", "string") if has_crtk else (STRING, "data")
    node = start_node(f"/left_catheter/operating_state={state_type}", f"/left_catheter/warning={STRING}")
    lab["left-catheter"].pause()
    wait_until(lambda: wait_for_message(node, "/left_catheter/operating_state")[state_field] == "PAUSED", 5)
    publish(node, "/left_catheter/move_jp", JOINT_STATE, {"position": [0.0, 0.2]})
    assert "is PAUSED" in wait_for_message(node, "/left_catheter/warning")["data"]
    publish(node, "/left_catheter/state_command", command_type, {command_field: "resume"})
    wait_until(lambda: wait_for_message(node, "/left_catheter/operating_state")[state_field] == "ENABLED", 5)
    names = ["left-catheter_segment_1_q2", "left-catheter_segment_1_q1"]
    publish(node, "/left_catheter/move_jp", JOINT_STATE, {"name": names, "position": [0.3, 0.0]})
    wait_until(lambda: np.abs(read_true_joints(lab, "left-catheter")[:2] - [0.3, 0]).max() < 0.01, 10)


def test_killed_publisher_on_another_machine_loses_its_robot(lab, bridge, start_peer, ros_python, tmp_path):
    profile_path = tmp_path / "profile.xml"
    profile_path.write_text(OTHER_MACHINE_PROFILE)
    node = start_peer("env", f"FASTDDS_DEFAULT_PROFILES_FILE={profile_path}", ros_python, bridge_peers.ROS_PEER_PATH)
    assert_motion_stops(
        lab,
        lambda goal_rad: publish(node, "/arm/interpolate_jp", JOINT_STATE, {"position": goal_rad}, 50),
        node.process.kill,
    )


@pytest.mark.parametrize("interruption", ["unpublish", "kill peer", "suspend streaming peer", "kill bridge"])
def test_motion_stops(lab, bridge, start_node, interruption):
    node = start_node()
    topic, rate_hz = ("/arm/interpolate_jp", 50) if "streaming" in interruption else ("/arm/move_jp", 0)
    interruptions = {
        "unpublish": node.process.stdin.close,
        "kill peer": node.process.kill,
        "suspend streaming peer": lambda: node.process.send_signal(signal.SIGSTOP),
        "kill bridge": bridge.kill,  # the bridge is shared, so this is its last use
    }
    assert_motion_stops(
        lab,
        lambda goal_rad: publish(node, topic, JOINT_STATE, {"position": goal_rad}, rate_hz),
        interruptions[interruption],
    )


def make_sensor(*settings):
    return RosSensor(Setup(load_rig("sim-continuum", ["sensor.driver=ros", *settings]), "sensor", {}))


def test_sensor_reads_pose_and_wrench_and_refuses_other_types(start_node, ros_python, request):
    node = start_node()
    publish(node, "/pose", POSE, {"pose.position.y": 0.25, "pose.orientation.x": 0.6, "pose.orientation.w": 0.8}, 100)
    publish(node, "/wrench", "geometry_msgs/WrenchStamped", {"wrench.force.z": 2.0, "wrench.torque.x": 0.1}, 100)

    def read_sensor(topic, quantity):
        sensor = make_sensor(
            f"sensor.ros.topic={topic}", f"sensor.ros.python={ros_python}", f'sensor.measures=["{quantity}"]'
        )
        request.addfinalizer(sensor.close)
        sensor.open()
        reading = allocate_record(READING)[0]
        wait_until(lambda: sensor.read(time.monotonic_ns(), reading) or reading["stamp_ns"], 5, 0.01)
        assert 0 <= time.monotonic_ns() - reading["stamp_ns"] < 1e9
        return reading

    reading = read_sensor("/pose", "pose")
    assert [*reading["position_m"], *reading["attitude"]] == [0, 0.25, 0, 0.6, 0, 0, 0.8]
    reading = read_sensor("/wrench", "force")
    assert [*reading["force_n"], *reading["torque_nm"]] == [0, 0, 2, 0.1, 0, 0]
    with pytest.raises(Fault, match="/pose has the type geometry_msgs/msg/PoseStamped"):
        read_sensor("/pose", "force")


def test_sensor_has_no_default_topic():
    with pytest.raises(Fault, match=r"does not set sensor\.ros\.topic"):
        make_sensor().open()


def test_python_without_rclpy_is_named():
    with pytest.raises(Fault, match="No module named 'rclpy'"):
        make_sensor("sensor.ros.topic=/pose", f"sensor.ros.python={sys.executable}").open()
