"""The bridges' conversions and command queue, on the virtual clock and without a peer."""

import queue
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.bridge_motion import read_true_tip_m
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.hal.drivers.igtl import codec
from steadyhand.tools.bridges.commander import Command, Commander
from steadyhand.tools.bridges.device import BridgedDevice
from steadyhand.tools.bridges.igtl_messages import IgtlMessages
from steadyhand.tools.bridges.ros_topics import build_device_topics
from steadyhand.tools.daemon_rig import fetch_rig


def convert_to_ns(stamp_s):
    return round(stamp_s * 1e9)


def build_topics(rig):
    devices = [BridgedDevice(rig, config) for config in rig.get_devices().values()]
    all_topics = build_device_topics(devices, convert_to_ns)
    for topics in all_topics:
        topics.set_subscribed_topics({"/tf", "/joint_states", *(entry[0] for entry in topics.list_publishers())})
    return {topics.device.name: topics for topics in all_topics}


def test_transforms_and_marker_reach_true_tip_and_force_control_invalidates_setpoint(make_virtual_lab):
    virtual_lab = make_virtual_lab(
        "sim-continuum", "continuum.base_rpy_rad=[0, 0, 2]", 'sensor.attached_to="continuum"'
    )
    lab = virtual_lab.client()
    topics = build_topics(fetch_rig(lab))

    def read_messages(name):
        watch = lab.watch(name)
        lab.sleep(0.02)
        return dict(topics[name].encode_records(watch.read()))

    lab.enable()
    lab.continuum.move_jp([0.5, 0.4]).wait()
    lab.sleep(0.5)
    messages = read_messages("continuum")
    ((_, world_frame, base_frame, base_m, base_attitude),) = topics["continuum"].list_static_transforms(1)
    ((_, parent_frame, _, tip_m, _),) = messages["/tf"]
    assert (world_frame, base_frame) == ("world", parent_frame)
    true_tip_m = read_true_tip_m(lab, "continuum")
    assert base_m + Rotation.from_quat(base_attitude).apply(tip_m) == pytest.approx(true_tip_m, abs=1e-3)
    assert read_messages("sensor")["/tf"][0][3] == pytest.approx(lab.newest("truth/continuum")["marker_m"], abs=1e-3)
    assert messages["/joint_states"][3] == pytest.approx([0.5, 0.4], abs=0.01)
    assert messages["/continuum/setpoint_cp"][0] > 0
    tensions_n = messages["/continuum/actuator/measured_js"][5]
    assert len(tensions_n) == 3

    lab.continuum.servo_jf(tensions_n)
    assert read_messages("continuum")["/continuum/setpoint_cp"][0] == 0
    virtual_lab.driver("sensor").fail("lost")
    messages = read_messages("sensor")
    assert messages.keys() == {"/sensor/measured_cp"}
    assert messages["/sensor/measured_cp"][0] == 0


def test_camera_target_is_sent_at_true_tissue_position(make_virtual_lab):
    lab = make_virtual_lab("sim-teleop").client()
    rig = fetch_rig(lab)
    camera = BridgedDevice(rig, rig.get_loops()["servo"])
    watch = lab.watch("servo")
    lab.sleep(0.4)
    data = b"".join(IgtlMessages([camera], convert_to_ns).encode_records(camera, watch.read()))
    *_, message = codec.MessageParser(lambda type_name, name: name == "camera_tissue").parse(data)
    assert codec.decode_transform(message)[0] == pytest.approx(lab.newest("truth/tissue")["marker_m"], abs=1e-3)


def test_joint_names_come_from_urdf_and_invalid_commands_are_refused():
    topics = build_topics(load_rig("sim-multi"))
    assert topics["panda"].device.joint_names == [f"panda_joint{number}" for number in range(1, 8)]
    assert topics["arm"].device.joint_names[5] == "arm_joint_6"
    pose = {"frame_id": "world", "values": [0.2, -0.5, 0.15, 0, 0, np.sin(0.1), np.cos(0.1)]}
    assert topics["right"].decode_command("move_cp", pose).values == pytest.approx([0, 0, 0.15])
    assert topics["panda"].decode_command("move_cp", pose).values == pytest.approx([0.2, -0.5, 0.15, 0, 0, 0.2])
    for name, fields, expected in (
        ("move_cp", pose | {"frame_id": "map"}, "transform the pose to 'right_base'"),
        ("move_cr", pose, "transform the pose"),
        ("move_cp", pose | {"values": [0, 0, 0, 1, 1, 1, 1]}, "unit quaternion"),
        ("move_jp", {"name": ["a", "b"], "position": [0, 0]}, "right_segment_1_q1"),
        ("state_command", {"text": "service"}, "none of enable"),
    ):
        with pytest.raises(InputError, match=expected):
            topics["right"].decode_command(name, fields)


def test_halting_verb_overtakes_slow_command_discards_queue_and_is_sent_last():
    calls = queue.Queue()
    may_finish = threading.Event()
    robot = SimpleNamespace(
        enable=lambda: (calls.put("enable"), may_finish.wait(10)),
        disable=lambda: calls.put("disable"),
        move_jp=lambda values: calls.put("move_jp"),
    )
    commander = Commander(SimpleNamespace(robot=lambda name: robot, close=lambda: None), lambda *result: None)
    commander.submit(Command("arm", "enable"))
    assert calls.get(timeout=10) == "enable"
    commander.submit(Command("arm", "move_jp", [0.0]))
    commander.submit(Command("arm", "disable"))
    assert calls.get_nowait() == "disable"
    may_finish.set()
    assert calls.get(timeout=10) == "disable"
    commander.close()
    assert calls.empty()
