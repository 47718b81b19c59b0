"""The simulated rod on a moving flange, against the analytic motion that the arm's truth samples."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.rig import load_rig
from steadyhand.hal.driver import Setup
from steadyhand.hal.mounting import compute_start_flange_pose
from steadyhand.hal.ring import Ring
from steadyhand.hal.sim.tendons import SimulatedContinuumRobot
from steadyhand.hal.truth import Truth
from steadyhand.models.record_fields import build_dtype

TRUTH = build_dtype(Truth, joint_count=6)
START_NS = 1_000_000_000
BASE_M = np.array([0.01, -0.02, 0.08])
BASE_RPY_RAD = [0.3, -0.2, 0.5]
GRAVITY_M_S2 = np.array([0, 0, -9.81])


class MountedRod:
    def __init__(self, *settings):
        self.rig = load_rig("sim-macro-micro", ["continuum.sim.tendon_friction=0", *settings])
        self.ring = Ring("truth/arm", TRUTH, 256)
        self.robot = SimulatedContinuumRobot(Setup(self.rig, "continuum", {"truth/arm": self.ring}))
        self.rod = self.robot.plant.state

    def publish_flange(self, stamp_ns, position_m, rotation):
        marker_m = position_m + rotation.apply(self.rig.arm.marker_m)
        self.ring.write(stamp_ns, np.array((stamp_ns, marker_m, np.zeros(6), rotation.as_quat()), TRUTH).tobytes())


def compute_flange_pose(time_s):
    phase = np.sin(2 * np.pi * 1.5 * time_s)
    rotation = Rotation.from_rotvec(phase * np.array([0.04, 0.02, 0])) * Rotation.from_euler("x", 2.8)
    return np.array([0.4, 0, 0.3]) + phase * np.array([0.006, -0.004, 0.003]), rotation


def compute_base_position(time_s):
    position_m, rotation = compute_flange_pose(time_s)
    return position_m + rotation.apply(BASE_M)


@pytest.mark.parametrize(("period_ms", "jitter_ns"), [(8, 0), (8, 900_000), (1, 0)])
def test_base_gets_true_pose_and_continuous_acceleration_without_lag(period_ms, jitter_ns):
    mounted = MountedRod(f"continuum.base_position_m={BASE_M.tolist()}", f"continuum.base_rpy_rad={BASE_RPY_RAD}")
    generator = np.random.default_rng(0)
    position_errors_m = []
    accelerations_m_s2 = []
    expected_m_s2 = []
    for tick in range(350):
        time_s = tick * 1e-3
        mounted.robot.advance_to(START_NS + tick * 1_000_000)
        if tick % period_ms == 0:  # after the rod's tick, as on the virtual clock
            sample_ns = tick * 1_000_000 + int(generator.integers(jitter_ns + 1))
            mounted.publish_flange(START_NS + sample_ns, *compute_flange_pose(sample_ns * 1e-9))
        if tick > 100:
            pose = mounted.rod["world_from_base"]
            position_errors_m.append(pose[:, 3] - compute_base_position(time_s))
            accelerations_m_s2.append(GRAVITY_M_S2 - pose[:, :3] @ mounted.rod["gravity_m_s2"])
            before, now, after = (compute_base_position(time_s + offset_s) for offset_s in (-1e-4, 0, 1e-4))
            expected_m_s2.append((before - 2 * now + after) / 1e-8)

    expected_rotation = compute_flange_pose(time_s)[1] * Rotation.from_euler("xyz", BASE_RPY_RAD)
    np.testing.assert_allclose(pose[:, :3], expected_rotation.as_matrix(), atol=5e-5)
    assert np.abs(position_errors_m).max() < 1e-5
    peak_m_s2 = np.abs(expected_m_s2).max()
    assert np.abs(np.subtract(accelerations_m_s2, expected_m_s2)).max() < 0.06 * peak_m_s2  # 8 ms of lag is 0.075
    assert np.abs(np.diff(accelerations_m_s2, axis=0)).max() < 0.03 * peak_m_s2


def test_angular_acceleration_bends_rod_as_beam_theory_predicts():
    """A point mass m on a light cantilever of length l, at angular acceleration a, deflects by m a l⁴ / 3EI."""
    mounted = MountedRod(
        "continuum.base_position_m=[0, 0, 0]",
        "servo.tool_ball_m=0",
        "continuum.disks.mass_kg=0",
        "continuum.tip_mass_kg=0",
        "continuum.backbone.density_kg_m3=10",
        "continuum.sim={tip_load_kg=0.01, damping_ratio=0.7, stiffness_factor=1}",
    )
    mounted.robot.plant.wound_m[:3] -= 0.01  # slack tendons
    angular_acceleration_rad_s2 = 2.0
    for tick in range(200):
        stamp_ns = START_NS + tick * 1_000_000
        if tick % 8 == 0:  # about the vertical, with the rod level
            yaw_rad = angular_acceleration_rad_s2 * (tick * 1e-3) ** 2 / 2
            mounted.publish_flange(stamp_ns, np.zeros(3), Rotation.from_euler("yz", [np.pi / 2, yaw_rad]))
        mounted.robot.advance_to(stamp_ns)

    rigidity_nm2 = 54e9 * np.pi / 4 * 0.0007**4
    expected_m = -0.01 * angular_acceleration_rad_s2 * 0.08**4 / (3 * rigidity_nm2)
    assert mounted.robot.plant.tip_m[1] == pytest.approx(expected_m, rel=0.05)


def test_base_rests_at_start_pose_without_samples_and_stops_when_they_end():
    mounted = MountedRod()
    mounted.robot.advance_to(START_NS)
    expected_m = compute_start_flange_pose(mounted.rig.arm) @ [0, 0, mounted.rig.continuum.base_position_m[2], 1]
    np.testing.assert_allclose(mounted.rod["world_from_base"][:, 3], expected_m[:3], atol=1e-12)

    for tick in range(1, 300):
        stamp_ns = START_NS + tick * 1_000_000
        if tick % 8 == 0 and tick < 150:
            mounted.publish_flange(stamp_ns, *compute_flange_pose(tick * 1e-3))
        mounted.robot.advance_to(stamp_ns)

    pose = mounted.rod["world_from_base"]
    np.testing.assert_allclose(pose[:, :3] @ mounted.rod["gravity_m_s2"], GRAVITY_M_S2, atol=1e-9)
    assert np.isfinite(mounted.robot.truth["tip_m"]).all()
