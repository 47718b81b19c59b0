import numpy as np
import pinocchio as pin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from steadyhand.configs.arms import ArmConfig, TissueConfig
from steadyhand.hal.arm import build_kinematic_chain
from steadyhand.models import geometry
from steadyhand.models.arm.kinematics import (
    compute_forward_kinematics,
    compute_jacobian,
    compute_marker_position,
    make_chain,
    solve_inverse_kinematics,
)
from steadyhand.models.arm.robots import EC63, GLUON
from steadyhand.tools.bench.kinematics import build_pinocchio_model

joint_angles = arrays(float, 6, elements=st.floats(-np.pi, np.pi))
rotations = arrays(float, 3, elements=st.floats(-np.pi, np.pi)).map(Rotation.from_rotvec)
TOOL_M = (0.01, -0.02, 0.1)


@pytest.mark.parametrize(
    ("robot", "degrees", "flange_mm"),
    [
        (EC63, [0, 0, 0, 0, 0, 0], [526, 14, 42]),
        (EC63, [0, -90, 0, -90, 90, 0], [89, 103, 764]),
        (EC63, [10, -60, 45, -30, 70, 20], [373.874, 139.604, 311.651]),
        (GLUON, [0, 0, 0, 0, 0, 0], [0, -158.5, 576.5]),
        (GLUON, [0, 0, -90, 0, 0, 0], [252.5, -158.5, 324]),
        (GLUON, [10, 20, -30, 40, 50, 60], [-25.747, -150.251, 567.035]),
    ],
)
def test_flange_position_matches_vendor_geometry(robot, degrees, flange_mm):
    assert np.multiply(compute_forward_kinematics(make_chain(robot), np.radians(degrees))[0], 1e3) == pytest.approx(
        flange_mm, abs=1e-3
    )


@pytest.mark.parametrize("robot", [EC63, GLUON], ids=["ec63", "gluon"])
@given(joint_angles)
def test_pose_and_jacobian_agree_with_pinocchio(robot, joints):
    model = build_pinocchio_model(robot, TOOL_M)
    chain = make_chain(robot, (0.3, -0.1, 0.05), (0, 0, 0.7), TOOL_M)
    data = model.createData()
    base = pin.SE3(pin.utils.rotate("z", 0.7), np.array([0.3, -0.1, 0.05]))
    expected_jacobian = pin.computeFrameJacobian(model, data, joints, model.nframes - 1, pin.LOCAL_WORLD_ALIGNED)
    pose = base * data.oMf[model.nframes - 1]
    tip, attitude = compute_forward_kinematics(chain, joints)
    assert tip == pytest.approx(pose.translation, abs=1e-12)
    assert Rotation.from_quat(attitude).as_matrix() == pytest.approx(pose.rotation, abs=1e-12)
    assert compute_jacobian(chain, joints) == pytest.approx(
        np.kron(np.eye(2), base.rotation) @ expected_jacobian, abs=1e-12
    )
    assert compute_marker_position(chain, tip, attitude) == pytest.approx(pose.act(-np.array(TOOL_M)), abs=1e-12)


@given(rotations, rotations)
def test_quaternions_agree_with_scipy(start, end):
    a, b = (geometry.from_matrix(np.ascontiguousarray(rotation.as_matrix())) for rotation in (start, end))
    assert Rotation.from_quat(a).approx_equal(start, 1e-9)
    rotation_vector = geometry.compute_rotation_vector(a, b)
    assert np.linalg.norm(rotation_vector) == pytest.approx((end * start.inv()).magnitude(), abs=1e-9)
    assert Rotation.from_quat(geometry.apply_rotation_vector(a, rotation_vector)).approx_equal(end, 1e-9)


@pytest.mark.parametrize("config", [ArmConfig(), TissueConfig()], ids=["ec63", "gluon"])
@given(joint_angles)
def test_inverse_kinematics_finds_the_nearby_solution(config, change):
    chain = build_kinematic_chain(config)
    joints = np.array(config.start_rad)
    expected = joints + change / 6
    assert solve_inverse_kinematics(chain, joints, *compute_forward_kinematics(chain, expected), 100) < 1e-6
    assert joints == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("degrees", [[0, -80, 80, -90, 0, 0], [0, -45, 0, -90, 90, 0]], ids=["wrist", "elbow"])
@given(joint_angles)
def test_step_at_singularity_is_bounded_and_reduces_error(degrees, direction):
    chain = build_kinematic_chain(ArmConfig())
    start = np.radians(degrees)
    tip, attitude = compute_forward_kinematics(chain, start)
    goal = (
        geometry.add(tip, tuple(direction[:3]), 1e-4),
        geometry.apply_rotation_vector(attitude, tuple(direction[3:] * 1e-3)),
    )
    joints = start.copy()
    initial_error_m = solve_inverse_kinematics(chain, joints, *goal, 0)
    assert solve_inverse_kinematics(chain, joints, *goal, 1) <= initial_error_m
    assert np.abs(joints - start).max() < 0.04


def test_solver_converges_for_unreachable_goal():
    chain = build_kinematic_chain(ArmConfig())
    joints = np.array(ArmConfig().start_rad)
    goal = (0.7, 0.0, 0.18), compute_forward_kinematics(chain, joints)[1]
    solve_inverse_kinematics(chain, joints, *goal, 2000)
    settled = joints.copy()
    assert 0.05 < solve_inverse_kinematics(chain, joints, *goal, 1) < 0.2
    assert joints == pytest.approx(settled, abs=1e-7)


def test_saturated_joint_stays_at_limit_and_others_reduce_error():
    chain = build_kinematic_chain(ArmConfig())
    start = np.array(ArmConfig().start_rad)
    chain["upper_rad"][2] = start[2] + 0.05
    desired_rad = start + np.array([0.1, 0, 0.2, 0, 0, 0])
    goal = compute_forward_kinematics(chain, desired_rad)
    clipped = np.minimum(desired_rad, chain["upper_rad"])
    joints = start.copy()
    assert solve_inverse_kinematics(chain, joints, *goal, 200) < 0.8 * solve_inverse_kinematics(
        chain, clipped, *goal, 0
    )
    assert joints[2] == chain["upper_rad"][2]
