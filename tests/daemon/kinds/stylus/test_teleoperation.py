"""Teleoperation, with a simulated hand on the virtual clock."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.models.arm.teleoperation import HandMapping, VirtualFixtures, reset_mapping, update_mapping
from steadyhand.models.geometry import IDENTITY
from steadyhand.models.record_fields import build_dtype


class SimulatedOperator:
    def __init__(self, teleop, *settings, compensate=False):
        camera = [] if compensate else ["no camera"]
        self.virtual_lab = teleop("stylus.sim.motion_m=0", "stylus.sim.tremor_m=0", *camera, *settings)
        self.client = self.virtual_lab.client()
        self.pose = np.zeros(6)
        self.client.enable()
        self.move_hand([0, 0, 0], 0.5, buttons=0)
        self.home = self.client.arm.setpoint_cp()
        self.client.arm.follow(compensate=compensate)
        self.client.sleep(0.02)

    def move_hand(self, change, duration_s=0.5, buttons=1):
        """Move the hand by `change` (x, y, z and an optional rotation vector), then hold it for 0.5 s."""
        step_count = round(duration_s / 0.01)
        for pose in np.linspace(self.pose, self.pose + np.pad(change, (0, 6 - len(change))), step_count):
            self.client.hand(pose[:3], pose[3:], buttons)
            self.client.sleep(0.01)
        self.pose = pose
        self.client.sleep(0.5)

    @property
    def tool_offset_m(self):
        return self.client.arm.setpoint_cp().position - self.home.position

    @property
    def force_n(self):
        return self.client.newest("stylus")["command"]["force_n"]


def test_tool_follows_scaled_hand_motion_and_holds_when_clutched(make_teleop_lab):
    operator = SimulatedOperator(make_teleop_lab)
    operator.move_hand([0.05, 0.02, 0])
    assert operator.tool_offset_m == pytest.approx([0.01, 0.004, 0], abs=3e-5)
    assert operator.force_n == pytest.approx([0, 0, 0], abs=1e-9)
    operator.move_hand([-0.05, 0, 0.03, 0.5, 0, 0], buttons=0)
    assert operator.tool_offset_m == pytest.approx([0.01, 0.004, 0], abs=3e-5)
    operator.move_hand([0.05, 0, 0])
    assert operator.tool_offset_m == pytest.approx([0.02, 0.004, 0], abs=5e-5)
    assert operator.client.arm.setpoint_cp().rotation == pytest.approx(operator.home.rotation, abs=1e-5)


def test_tool_rotates_about_tip_and_mapping_applies_yaw(make_teleop_lab):
    operator = SimulatedOperator(make_teleop_lab, f"stylus.yaw_rad={np.pi / 2}", "stylus.scale=0.5")
    operator.move_hand([0.02, 0, 0, 0.2, 0, 0], 1.0)
    rotation = Rotation.from_matrix(operator.client.arm.setpoint_cp().rotation @ operator.home.rotation.T)
    assert rotation.as_rotvec() == pytest.approx([0, 0.2, 0], abs=0.003)
    assert operator.tool_offset_m == pytest.approx([0, 0.01, 0], abs=5e-5)


def test_hand_is_ignored_unless_following_and_reengaging_is_continuous(make_teleop_lab):
    operator = SimulatedOperator(make_teleop_lab)
    client = operator.client
    operator.move_hand([0.05, 0, 0])
    client.stop()
    client.resume()
    watch = client.watch("arm")
    operator.move_hand([0, 0.06, 0, 0, 0.3, 0])
    client.arm.follow(compensate=False)
    client.sleep(0.5)
    assert np.ptp(watch.read()["command"]["position_rad"], axis=0).max() < 1e-4


@pytest.mark.parametrize(
    ("setting", "direction", "wall_m"),
    [
        ("arm.workspace_upper_m=[0.65, 0.02, 0.6]", [0, 1, 0], 0.01),
        ("arm.table_m=0.16", [0, 0, -1], 0.01),
        ("tissue.base_m=[0.777, 0, -0.02]", [1, 0, 0], 0.01),
    ],
    ids=["workspace", "table", "tissue"],
)
def test_virtual_fixture_stops_tool_with_clamped_steady_force(make_teleop_lab, setting, direction, wall_m):
    operator = SimulatedOperator(make_teleop_lab, setting, "tissue.table_m=-0.02")
    direction = np.array(direction)
    watch = operator.client.watch("stylus")
    operator.move_hand(0.052 * direction)
    spring_n = operator.force_n @ direction
    assert -0.35 < spring_n < -0.2  # 2 mm, shared between the wall and the hand's own spring
    operator.move_hand(0.008 * direction, 0.1)
    assert operator.tool_offset_m == pytest.approx(wall_m * direction, abs=5e-4)
    assert operator.force_n @ direction < -0.65
    forces = watch.read()["command"]["force_n"]
    assert np.linalg.norm(forces, axis=1).max() == pytest.approx(0.8)
    assert np.ptp(forces[-200:], axis=0).max() < 0.03
    operator.move_hand(-0.03 * direction)
    assert operator.force_n == pytest.approx([0, 0, 0], abs=1e-9)
    assert operator.tool_offset_m @ direction < wall_m - 0.004


def test_reach_limit_acts_as_virtual_fixture(make_teleop_lab):
    operator = SimulatedOperator(make_teleop_lab, "stylus.scale=1", "arm.workspace_upper_m=[1, 1, 1]", "no tissue")
    operator.move_hand([0.3, 0, 0], 5)
    watch = operator.client.watch("arm")
    operator.client.sleep(0.5)
    assert 0.1 < operator.tool_offset_m[0] < 0.2
    assert 0.1 <= operator.client.arm.setpoint_js().position[2] < 0.11  # the elbow stops short of straight
    assert operator.client.arm.setpoint_cp().rotation == pytest.approx(operator.home.rotation, abs=5e-4)
    assert operator.client.status().loops["arm"].detail["blocked_by"] == "an unreachable pose"
    assert operator.force_n[0] < -0.5
    assert np.abs(watch.read()["command"]["velocity_rad_s"]).max() < 0.02
    operator.move_hand([-0.1, 0, 0], 2)
    assert operator.tool_offset_m[0] < 0.1
    assert operator.client.arm.setpoint_cp().rotation == pytest.approx(operator.home.rotation, abs=1e-4)


def test_contact_with_keep_out_sphere_keeps_compensation_and_constant_force(make_teleop_lab):
    operator = SimulatedOperator(
        make_teleop_lab, "tissue.base_m=[0.777, 0, -0.02]", "tissue.table_m=-0.02", compensate=True
    )
    client = operator.client
    playback_goal = client.tissue.play(duration_s=5)
    operator.move_hand([0.053, 0, 0], 1)
    arm = client.watch("arm")
    stylus = client.watch("stylus")
    playback_goal.wait()
    ticks = arm.read()
    forces = stylus.read()["command"]["force_n"]
    assert np.ptp(ticks["poses"]["setpoint_m"], axis=0).max() > 0.002
    assert not ticks["poses"]["blocked"].any()
    assert forces[:, 0].max() < -0.2
    assert np.ptp(forces[-1000:], axis=0).max() < 0.05


@pytest.mark.parametrize("failure", ["silent", "unplugged", "garbage"])
def test_stylus_failure_faults_arm_and_zeroes_force(make_teleop_lab, failure):
    operator = SimulatedOperator(make_teleop_lab, "arm.workspace_upper_m=[0.65, 0.01, 0.6]")
    operator.move_hand([0, 0.005, 0])
    assert operator.force_n.any()
    operator.virtual_lab.driver("stylus").fail(failure)
    operator.client.sleep(0.3)
    assert operator.client.status().robots["arm"].state == "FAULT"
    assert not operator.force_n.any()


def make_unconstrained_mapping():
    mapping = np.zeros(1, build_dtype(HandMapping))[0]
    fixtures = np.zeros(1, build_dtype(VirtualFixtures))[0]
    mapping["world_from_stylus"] = IDENTITY
    mapping["hand_attitude"] = IDENTITY
    mapping["scale"] = 1.0
    mapping["speed_m_s"] = 10.0
    mapping["tremor_hz"] = 3.5
    mapping["stiffness_n_m"] = 400.0
    mapping["force_n"] = 3.3
    fixtures["lower_m"] = -1.0
    fixtures["upper_m"] = 1.0
    reset_mapping(mapping)
    return mapping, fixtures


@pytest.mark.parametrize(("frequency_hz", "min_gain", "max_gain"), [(0.5, 0.97, 1.0), (8, 0, 0.17), (12, 0, 0.08)])
def test_filter_passes_voluntary_motion_and_attenuates_tremor(frequency_hz, min_gain, max_gain):
    (mapping, fixtures) = make_unconstrained_mapping()
    filtered_m = []
    for hand in 1e-3 * np.sin(2 * np.pi * frequency_hz * np.arange(3000) / 1e3):
        update_mapping(mapping, fixtures, (hand, 0.0, 0.0), IDENTITY, True, 1e-3)
        filtered_m.append(mapping["offsets_m"][2, 0])
    assert min_gain < np.ptp(filtered_m[1000:]) / 2e-3 < max_gain


def test_stiffest_virtual_fixture_is_passive():
    mapping, fixtures = make_unconstrained_mapping()
    fixtures["upper_m"][0] = 0.0
    position = 0.0
    velocity = 0.1
    force = 0.0
    for _ in range(200):  # a bare 45 g stylus with light friction, whose force comes a tick late
        velocity += (force - 0.7 * velocity) / 0.045 * 1e-3
        force = update_mapping(mapping, fixtures, (position, 0.0, 0.0), IDENTITY, True, 1e-3)[0]
        position += velocity * 1e-3
        if position < 0:
            break
    assert -0.1 < velocity < 0
