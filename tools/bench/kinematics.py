"""Inverse kinematics of three arms: Steadyhand's kernel against the same damped least squares on Pinocchio."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.spatial.transform import Rotation

from ...configs.arm_model import ArmModel
from ...configs.arms import ArmConfig
from ...configs.errors import InputError
from ...configs.rig import BUILT_IN_RIGS
from ...hal.arm import build_arm_model, build_kinematic_chain
from ...models.arm.kinematics import (
    CHARACTERISTIC_LENGTH_M,
    DAMPING_PER_ERROR_M,
    MIN_DAMPING_M2,
    PROJECTION_DAMPING_M2,
    SELF_MOTION_TOLERANCE_RAD,
    TOLERANCE_M,
    compute_forward_kinematics,
    solve_inverse_kinematics,
)
from ...models.geometry import Quaternion, Vector
from ...models.kernel import Array
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic

_GOAL_COUNT = 50
_MAX_ITERATIONS = 50
_TICK_STEP_RAD = 0.002  # at the tool's usual speed
_URDF_DIRECTORY = BUILT_IN_RIGS["sim-lab"].parent / "arms"


def run() -> list[BenchmarkResult]:
    try:
        import pinocchio  # noqa: F401
    except ImportError:
        raise InputError("this benchmark's peer is Pinocchio: pip install pin") from None
    ec63 = ArmConfig()
    ur5e = ArmConfig(model=Path(_URDF_DIRECTORY, "ur5e.urdf"))
    panda = ArmConfig(model=Path(_URDF_DIRECTORY, "panda.urdf"))
    return [
        compare_back_to_back("kinematics", *_make_calls(ec63, _TICK_STEP_RAD)),
        compare_periodic("kinematics, at 125 Hz", *_make_calls(ec63, _TICK_STEP_RAD), 1 / 125, 40),
        compare_back_to_back("kinematics, a far goal", *_make_calls(ec63, 0.2)),
        compare_back_to_back("kinematics, a UR5e", *_make_calls(ur5e, _TICK_STEP_RAD)),
        compare_back_to_back("kinematics, a Panda", *_make_calls(panda, _TICK_STEP_RAD)),
        compare_periodic("kinematics, a Panda at 125 Hz", *_make_calls(panda, _TICK_STEP_RAD), 1 / 125, 40),
    ]


def _make_calls(config: ArmConfig, deviation_rad: float) -> tuple[Callable[[], object], Callable[[], object], str]:
    arm_model = build_arm_model(config)
    chain = build_kinematic_chain(config)
    start_rad = np.array(config.start_rad)
    solve_with_pinocchio = _make_pinocchio_solver(arm_model, config.tool_m, start_rad)

    def solve_with_kernel(goal: tuple[Vector, Quaternion]) -> Array:
        joints_rad = start_rad.copy()
        solve_inverse_kinematics(chain, joints_rad, *goal, _MAX_ITERATIONS)
        return joints_rad

    offsets_rad = np.random.default_rng(0).normal(0, deviation_rad, (_GOAL_COUNT, len(start_rad)))
    goals = [compute_forward_kinematics(chain, start_rad + offset) for offset in offsets_rad]
    matrices = [(np.array(tip_m), Rotation.from_quat(attitude).as_matrix()) for tip_m, attitude in goals]
    for goal, matrix in zip(goals, matrices, strict=True):
        if not np.allclose(solve_with_kernel(goal), solve_with_pinocchio(*matrix), rtol=0, atol=1e-6):
            raise RuntimeError("our inverse kinematics and Pinocchio's disagree")
    goal_cycle = itertools.cycle(goals)
    matrix_cycle = itertools.cycle(matrices)
    return (
        lambda: solve_with_kernel(next(goal_cycle)),
        lambda: solve_with_pinocchio(*next(matrix_cycle)),
        "Pinocchio with LAPACK, from Python",
    )


def build_pinocchio_model(arm_model: ArmModel, tool_m: tuple[float, float, float]) -> Any:
    """The last frame is the tool's tip."""
    import pinocchio as pin

    links = list(
        map(pin.SE3, Rotation.from_quat(arm_model.link_rotations).as_matrix(), arm_model.link_offsets_m, strict=True)
    )
    model = pin.Model()
    parent = 0
    link = links[0]
    for joint, zero_rad in enumerate(arm_model.zero_rad, 1):
        parent = model.addJoint(parent, pin.JointModelRZ(), link, f"joint {joint}")
        link = pin.SE3(pin.utils.rotate("z", zero_rad), np.zeros(3)) * links[joint]
    model.addFrame(pin.Frame("tip", parent, link * pin.SE3(np.eye(3), np.array(tool_m)), pin.FrameType.OP_FRAME))
    return model


def _make_pinocchio_solver(arm_model: ArmModel, tool_m: Vector, start_rad: Array) -> Callable[[Array, Array], Array]:
    import pinocchio as pin

    model = build_pinocchio_model(arm_model, tool_m)
    data = model.createData()
    tip = model.nframes - 1
    identity = np.eye(arm_model.joint_count)
    is_redundant = arm_model.joint_count > 6
    weights = np.repeat([1, CHARACTERISTIC_LENGTH_M], 3)[:, None]
    error = np.zeros(6)

    def solve_ik(goal_m: Array, goal_rotation: Array) -> Array:
        joints_rad = start_rad
        self_motion_rad = np.inf if is_redundant else 0.0
        for _ in range(_MAX_ITERATIONS):
            jacobian = pin.computeFrameJacobian(model, data, joints_rad, tip, pin.LOCAL_WORLD_ALIGNED)
            pose = data.oMf[tip]  # updated by computeFrameJacobian
            error[:3] = goal_m - pose.translation
            error[3:] = CHARACTERISTIC_LENGTH_M * pin.log3(goal_rotation @ pose.rotation.T)
            if (error_m := (error @ error) ** 0.5) <= TOLERANCE_M and self_motion_rad <= SELF_MOTION_TOLERANCE_RAD:
                break
            jacobian *= weights
            gram_matrix = jacobian.T @ jacobian
            damping_m2 = MIN_DAMPING_M2 + DAMPING_PER_ERROR_M * error_m
            step_rad = dposv(gram_matrix + damping_m2 * identity, error @ jacobian)[1]
            if is_redundant:
                offset_rad = start_rad - joints_rad
                gain = PROJECTION_DAMPING_M2 / (1 + offset_rad @ offset_rad)
                null_step_rad = dposv(gram_matrix + PROJECTION_DAMPING_M2 * identity, gain * offset_rad)[1]
                self_motion_rad = abs(null_step_rad).max()
                step_rad += null_step_rad
            joints_rad = (joints_rad + step_rad).clip(arm_model.lower_rad, arm_model.upper_rad)
        return joints_rad

    return solve_ik
