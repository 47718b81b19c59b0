"""Inverse kinematics that either reaches a pose or changes nothing, and straight lines between poses."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from ..geometry import (
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    compute_rotation_vector,
    distance,
    norm,
    scale,
    subtract,
)
from ..kernel import Array, kernel
from .kinematics import Chain, compute_forward_kinematics, solve_inverse_kinematics

TipPose = tuple[Vector, Quaternion]
"""The tip's position in m and the flange's attitude, in the world frame."""


class IkResult(IntEnum):
    """Kernels return a member's `value`, because converting a member to a Python object takes a microsecond."""

    SOLVED = 0
    NO_SOLUTION = 1
    JOINT_JUMP = 2


SEGMENT_M = 0.02
SEGMENT_RAD = 0.1
"""Within this distance and this rotation, joint-space interpolation approximates a straight line of the tip."""
MAX_SEGMENT_JOINT_RAD = 0.5
"""Joint travel above this within one segment indicates a singularity."""
_MAX_ERROR_M = 1e-4
_MAX_ITERATIONS = 60


@kernel(_nrt=False)
def solve_nearby(chain: Chain, joints_rad: Array, pose: TipPose, iterations: int) -> int:
    """Move `joints_rad` to `pose` and return SOLVED, or leave them and return NO_SOLUTION or JOINT_JUMP.

    `iterations` is exceeded, up to `_MAX_ITERATIONS`, only if it leaves an error above `_MAX_ERROR_M`.
    """
    initial_rad = chain["initial_rad"]
    for joint in range(len(initial_rad)):
        initial_rad[joint] = joints_rad[joint]
    error_m = solve_inverse_kinematics(chain, joints_rad, pose[0], pose[1], iterations)
    if not math.isfinite(error_m):
        joints_rad[0] = math.nan  # for the limit stage, which faults on a goal that is not finite
        return IkResult.SOLVED.value
    if error_m > _MAX_ERROR_M:
        max_iterations: Any = np.int64(_MAX_ITERATIONS)  # a literal would recompile the solver
        error_m = solve_inverse_kinematics(chain, joints_rad, pose[0], pose[1], max_iterations)
    result = IkResult.SOLVED.value if error_m <= _MAX_ERROR_M else IkResult.NO_SOLUTION.value
    for joint in range(len(initial_rad)):
        if result == IkResult.SOLVED.value and abs(joints_rad[joint] - initial_rad[joint]) > MAX_SEGMENT_JOINT_RAD:
            result = IkResult.JOINT_JUMP.value
    if result != IkResult.SOLVED.value:
        for joint in range(len(initial_rad)):
            joints_rad[joint] = initial_rad[joint]
    return result


@kernel
def measure_in_segments(start: TipPose, end: TipPose) -> float:
    """Return the length from `start` to `end` in units of SEGMENT_M or SEGMENT_RAD, whichever is larger."""
    return max(distance(start[0], end[0]) / SEGMENT_M, norm(compute_rotation_vector(start[1], end[1])) / SEGMENT_RAD)


@kernel
def interpolate_pose(start: TipPose, end: TipPose, fraction: float) -> TipPose:
    rotation_rad = scale(compute_rotation_vector(start[1], end[1]), fraction)
    return add(start[0], subtract(end[0], start[0]), fraction), apply_rotation_vector(start[1], rotation_rad)


@kernel(_nrt=False)
def solve_along_line(chain: Chain, joints_rad: Array, end: TipPose, iterations: int) -> int:
    """Move `joints_rad` along the straight line to `end`, as far as the first segment that is not SOLVED."""
    start = compute_forward_kinematics(chain, joints_rad)
    segment_count = math.ceil(measure_in_segments(start, end))
    for index in range(1, segment_count):
        result = solve_nearby(chain, joints_rad, interpolate_pose(start, end, index / segment_count), iterations)
        if result != IkResult.SOLVED.value:
            return result
    return solve_nearby(chain, joints_rad, end, iterations)
