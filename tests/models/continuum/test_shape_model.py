"""The static shape model and its inverse, against MuJoCo, beam theory and finite differences."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.hal.shape_rig import build_shape, compute_encoder_map
from steadyhand.models.continuum.shape import update_backbone, update_jacobian, update_shape
from steadyhand.models.continuum.shape_inverse import InverseStatus, compute_tension_fraction, solve_inverse
from steadyhand.tools.bench.mujoco_rod import MujocoRod
from tests.helpers.rods import HANGING, LEVEL, ROBOTS, THREE_SEGMENTS, TWO_SEGMENTS, draw_tensions, make_config

REDUNDANT = [TWO_SEGMENTS | LEVEL, THREE_SEGMENTS, THREE_SEGMENTS | HANGING | {"insertion": {}}]


def make_shape(table):
    config = make_config(table)
    return build_shape(config, [0.5] * len(config.resolve_segments()))


def draw_joints(shape, generator, max_rad=0.6):
    joints = generator.uniform(-max_rad, max_rad, shape["joint_count"])
    joints[2 * shape["segment_count"] :] *= 0.03
    return joints


def compute_tip(shape, joints):
    assert update_shape(shape, np.array(joints, float))
    return shape["tip_m"].copy()


@pytest.mark.parametrize("name", ROBOTS)
def test_pose_and_backbone_match_mujoco(name):
    config = make_config(ROBOTS[name])
    shape = make_shape(ROBOTS[name])
    oracle = MujocoRod(config)
    for seed in range(3):
        oracle.solve_equilibrium(draw_tensions(config, seed))
        tip_m = compute_tip(shape, compute_encoder_map(config.resolve_segments()) @ oracle.wound_m)
        assert math.dist(tip_m, oracle.tip_m) < 5e-4
        true_attitude = Rotation.from_matrix(oracle.data.site("tip").xmat.reshape(3, 3))
        assert (Rotation.from_quat(shape["attitude"]) * true_attitude.inv()).magnitude() < 0.01
        backbone_m = shape["backbone_m"][: update_backbone(shape)]
        assert backbone_m[-1] == pytest.approx(tip_m, abs=1e-9)
        if not config.segments:  # the midpoint lies between the two middle hinges
            middle = oracle.model.nbody // 2
            assert math.dist(backbone_m[4], oracle.data.xpos[middle : middle + 2].mean(axis=0)) < 5e-4


@pytest.mark.parametrize(
    "table", [{"tip_mass_kg": 0.005}, {"base_rpy_rad": [0, 1.57, 0]}, HANGING | {"segments": [{}] * 2}]
)
def test_large_planar_bend_matches_mujoco(table):
    """MuJoCo's pairs of hinges twist its rod in other planes, by an amount that falls with their spacing."""
    config = make_config(table)
    oracle = MujocoRod(config)
    tensions_n = np.full(config.tendon_count, 0.5)
    tensions_n[-3] = 7.0
    oracle.solve_equilibrium(tensions_n)
    bends = compute_encoder_map(config.resolve_segments()) @ oracle.wound_m
    shape = make_shape(table)
    assert bends.sum() > 1.3
    assert math.dist(compute_tip(shape, bends), oracle.tip_m) < 2.5e-4
    assert shape["moments_nm"][: len(bends)] == pytest.approx([0.065, 0] * (len(bends) // 2), abs=0.001)


@pytest.mark.parametrize("name", ["upright with tip mass", "level", "two level", "three upright", "three hanging"])
def test_large_spatial_bend_matches_mujoco_without_its_twist(name):
    config = make_config(ROBOTS[name])
    shape = make_shape(ROBOTS[name])
    oracle = MujocoRod(config, alternate_hinges=True)
    for seed in range(6):
        oracle.solve_equilibrium(draw_tensions(config, seed, 9.0))
        tip_m = compute_tip(shape, compute_encoder_map(config.resolve_segments()) @ oracle.wound_m)
        assert math.dist(tip_m, oracle.tip_m) < 5e-4


def test_small_sag_under_a_tip_mass_follows_beam_theory():
    massless = {"disks": {"mass_kg": 0, "count": 100}, "backbone": {"density_kg_m3": 10}}
    shape = make_shape(massless | {"base_rpy_rad": [0, math.pi / 2, 0], "tip_mass_kg": 0.002})
    flexural_rigidity = 54e9 * math.pi * 0.0007**4 / 4
    assert compute_tip(shape, [0, 0])[0] == pytest.approx(0.002 * 9.81 * 0.2**3 / 12 / flexural_rigidity, rel=2e-3)
    assert shape["moments_nm"][0] == pytest.approx(-0.002 * 9.81 * 0.2 / 2, rel=3e-3)


def test_heavy_hanging_rod_converges_and_bad_joints_do_not_persist():
    shape = make_shape(HANGING | {"tip_mass_kg": 0.6})
    expected_m = compute_tip(shape, [0.8, 0.3])
    for value in (math.nan, math.inf, 1e9):
        assert not update_shape(shape, np.array([value, 0.0]))
        assert compute_tip(shape, [0.8, 0.3]) == pytest.approx(expected_m, abs=1e-6)


@pytest.mark.parametrize("table", [LEVEL, *REDUNDANT])
def test_jacobian_predicts_a_small_move(table):
    shape = make_shape(table)
    generator = np.random.default_rng(0)
    for _ in range(10):
        joints = draw_joints(shape, generator)
        move = draw_joints(shape, generator, 1e-3)
        start_m = compute_tip(shape, joints - move)
        start_attitude = Rotation.from_quat(shape["attitude"])
        end_m = compute_tip(shape, joints + move)
        rotation_rad = (Rotation.from_quat(shape["attitude"]) * start_attitude.inv()).as_rotvec()
        tip_m = compute_tip(shape, joints)
        update_jacobian(shape)
        twist = shape["jacobian"][:, : len(joints)] @ (2 * move)
        assert twist[:3] == pytest.approx(end_m - start_m, abs=5e-7)
        assert twist[3:] == pytest.approx(rotation_rad, abs=5e-6)
        assert shape["tip_m"] == pytest.approx(tip_m, abs=1e-7)


@pytest.mark.parametrize("table", [{}, {"insertion": {}}, *REDUNDANT])
def test_inverse_reaches_random_targets_at_joints_that_do_not_depend_on_the_start(table):
    shape = make_shape(table)
    generator = np.random.default_rng(1)
    for _ in range(20):
        from_pose = draw_joints(shape, generator, 0.5)
        target_m = compute_tip(shape, from_pose)
        from_straight = np.zeros_like(from_pose)
        assert solve_inverse(shape, target_m, from_straight, 200) == InverseStatus.REACHED
        assert math.dist(compute_tip(shape, from_straight), target_m) < 2e-5
        solve_inverse(shape, target_m, from_pose, 200)
        assert from_pose == pytest.approx(from_straight, abs=0.01)


@pytest.mark.parametrize("table", REDUNDANT)
def test_two_iterations_per_tick_track_a_closed_path_without_drift(table):
    shape = make_shape(table)
    joints = np.zeros(shape["joint_count"])
    angles = np.linspace(0, math.tau, 1000)
    path_m = np.column_stack([0.08 + 0.01 * np.cos(angles), 0.02 * np.sin(angles), 0.17 + 0.003 * np.sin(2 * angles)])
    assert solve_inverse(shape, path_m[0], joints, 200) == InverseStatus.REACHED
    laps = []
    for _ in range(3):
        for target_m in path_m:
            solve_inverse(shape, target_m, joints, 2)
            assert math.dist(shape["tip_m"], target_m) < 5e-5
        laps.append(joints.copy())
    assert laps[2] == pytest.approx(laps[0], abs=1e-4)


@pytest.mark.parametrize("x_m", [0, 1e-5, 1e-4, 1e-3, 0.01])
@pytest.mark.parametrize("z_m", [0.2, 0.205, 0.2095])
def test_inverse_bends_the_straight_robot_for_a_target_near_its_axis(x_m, z_m):
    shape = make_shape(THREE_SEGMENTS)
    assert solve_inverse(shape, np.array([x_m, 0, z_m]), np.zeros(6), 200) == InverseStatus.REACHED


@pytest.mark.parametrize("table", [{}, *REDUNDANT])
@pytest.mark.parametrize("target_m", [(0.05, 0.0, 0.3), (0.0, 0.0, 0.5), (0.3, -0.3, 0.0), (1e6, 0.0, 0.0)])
def test_unreachable_target_gives_a_near_point_within_the_limits(table, target_m):
    shape = make_shape(table)
    joints = np.zeros(shape["joint_count"])
    assert solve_inverse(shape, np.array(target_m), joints, 200) == InverseStatus.UNREACHABLE
    assert np.hypot(*joints[: 2 * shape["segment_count"]].reshape(-1, 2).T).max() <= 1.6
    assert np.abs(joints[2 * shape["segment_count"] :]).sum() <= 0.03
    distance_m = math.dist(shape["tip_m"], target_m)
    generator = np.random.default_rng(2)
    samples_m = [math.dist(compute_tip(shape, draw_joints(shape, generator, 1)), target_m) for _ in range(100)]
    assert distance_m < min(samples_m) + 0.002


def test_shape_beyond_the_tension_limit_is_reported():
    shape = make_shape(HANGING | {"limits": {"tension_n": 5}})
    target_m = compute_tip(shape, [1.0, 0])
    assert compute_tension_fraction(shape) == pytest.approx(shape["moments_nm"][0] / (4.5 * 0.01), rel=0.06)
    assert solve_inverse(shape, target_m, np.zeros(2), 200) == InverseStatus.TENSION_LIMIT
    assert solve_inverse(shape, compute_tip(shape, [0.5, 0]), np.zeros(2), 200) == InverseStatus.REACHED
