"""Forward kinematics, the Jacobian and damped least-squares inverse kinematics of a serial arm.

Of the solutions of a seven-joint arm, the solver finds the one nearest to `posture_rad`. The joint angles are then a
function of the pose, so they return to their start after any closed path, which a plain pseudo-inverse's do not.
"""

import functools
import math
from typing import Annotated, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ...configs.arm_model import ArmModel
from ..geometry import (
    ZERO,
    Quaternion,
    Vector,
    add,
    compose_rotations,
    compute_rotation_vector,
    cross,
    dot,
    rotate_vector,
    scale,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ..kernel import Array, get_python_function, kernel
from ..record_fields import Float64, build_dtype

CHARACTERISTIC_LENGTH_M = 0.2
"""A radian of attitude error counts as this much position error."""
MIN_DAMPING_M2 = 1e-5
"""Bounds the joint step at a singularity, and is a hundredth of the smallest squared singular value elsewhere."""
DAMPING_PER_ERROR_M = 0.3
"""Over half an arm's reach, so that the solver converges instead of oscillating for an unreachable goal."""
TOLERANCE_M = 1e-7
REACH_TOLERANCE_M = 1e-5
"""A goal with a larger residual error is unreachable."""
SINGULAR_MARGIN_RAD = 0.1
"""The elbow's and wrist's margin from their singular angles. Crossing one would change the arm's configuration."""
_POSE_DIMENSION = 6
PROJECTION_DAMPING_M2 = 1e-10
"""Far below any squared singular value but the null space's, and far above rounding errors."""
_MAX_SELF_MOTION_STEP_RAD = 0.1
SELF_MOTION_TOLERANCE_RAD = 1e-6


class Chain(TypedDict):
    # As in `ArmModel`, but from the first joint on.
    link_offsets_m: Annotated[Float64, "joint_count", 3]
    link_rotations: Annotated[Float64, "joint_count", 4]
    zero_rad: Annotated[Float64, "joint_count"]
    singular_rad: Annotated[Float64, "joint_count"]
    lower_rad: Annotated[Float64, "joint_count"]
    upper_rad: Annotated[Float64, "joint_count"]
    # The first joint's frame, in the world frame.
    base_m: Annotated[Float64, 3]
    world_from_base: Annotated[Float64, 4]
    tool_m: Annotated[Float64, 3]  # in the flange's frame
    marker_from_tip_m: Annotated[Float64, 3]
    posture_rad: Annotated[Float64, "joint_count"]  # resolves the redundancy of a seventh joint
    # Written by `compute_forward_kinematics`: each joint's axis and origin, then the flange, in the world frame.
    axes: Annotated[Float64, "joint_count", 3]
    origins_m: Annotated[Float64, "frame_count", 3]
    attitudes: Annotated[Float64, "joint_count", 4]  # of each joint's frame, once rotated
    # Scratch for inverse kinematics. The last column of each system of equations is its right-hand side.
    initial_rad: Annotated[Float64, "joint_count"]
    bounds_rad: Annotated[Float64, "joint_count", 2]
    columns: Annotated[Float64, "joint_count", 2, 3]
    normal_equations: Annotated[Float64, "joint_count", "frame_count"]
    projection_equations: Annotated[Float64, "joint_count", "frame_count"]


@functools.cache
def _build_arm_dtype(fields: type, joint_count: int) -> np.dtype:
    return build_dtype(fields, joint_count=joint_count, frame_count=joint_count + 1)


def allocate_arm_record[Fields](fields: type[Fields], joint_count: int) -> Fields:
    """Return a record of zeros with `fields`, which may hold a `Chain`, sized for an arm of `joint_count` joints."""
    return np.zeros(1, _build_arm_dtype(cast(type, fields), joint_count))[0]


def make_chain(
    arm_model: ArmModel,
    base_m: Vector = ZERO,
    base_rpy_rad: Vector = ZERO,
    tool_m: Vector = ZERO,
    marker_m: Vector = ZERO,
) -> Chain:
    """Return the chain of an arm with that base pose. `tool_m` and `marker_m` are in the flange's frame."""
    world_from_base = Rotation.from_euler("xyz", base_rpy_rad)
    chain = allocate_arm_record(Chain, arm_model.joint_count)
    chain["link_offsets_m"] = arm_model.link_offsets_m[1:]
    chain["link_rotations"] = arm_model.link_rotations[1:]
    chain["zero_rad"] = arm_model.zero_rad
    chain["singular_rad"] = arm_model.singular_rad
    chain["lower_rad"] = arm_model.lower_rad
    chain["upper_rad"] = arm_model.upper_rad
    chain["base_m"] = base_m + world_from_base.apply(arm_model.link_offsets_m[0])
    chain["world_from_base"] = get_python_function(compose_rotations)(
        world_from_base.as_quat(), tuple(arm_model.link_rotations[0])
    )
    chain["tool_m"] = tool_m
    chain["marker_from_tip_m"] = np.subtract(marker_m, tool_m)
    return chain


@kernel(_nrt=False)
def compute_forward_kinematics(chain: Chain, joints_rad: Array) -> tuple[Vector, Quaternion]:
    """Return the tip's position and the flange's attitude in the world frame."""
    joint_count = len(chain["zero_rad"])
    position = to_vector(chain["base_m"])
    attitude = to_quaternion(chain["world_from_base"])
    for joint in range(joint_count):
        # The z axis, and a rotation about it, without the terms that are zero.
        x, y, z, w = attitude
        store_components(chain["axes"][joint], (2 * (y * w + z * x), 2 * (z * y - x * w), 1 - 2 * (x * x + y * y)))
        store_components(chain["origins_m"][joint], position)
        half_angle_rad = (joints_rad[joint] + chain["zero_rad"][joint]) / 2
        sine = math.sin(half_angle_rad)
        cosine = math.cos(half_angle_rad)
        attitude = (x * cosine + y * sine, y * cosine - x * sine, w * sine + z * cosine, w * cosine - z * sine)
        store_components(chain["attitudes"][joint], attitude)
        position = add(position, rotate_vector(attitude, to_vector(chain["link_offsets_m"][joint])), 1.0)
        attitude = compose_rotations(attitude, to_quaternion(chain["link_rotations"][joint]))
    store_components(chain["origins_m"][joint_count], position)
    return add(position, rotate_vector(attitude, to_vector(chain["tool_m"])), 1.0), attitude


@kernel
def compute_marker_position(chain: Chain, tip_m: Vector, attitude: Quaternion) -> Vector:
    return add(tip_m, rotate_vector(attitude, to_vector(chain["marker_from_tip_m"])), 1.0)


@kernel(_nrt=False)
def solve_inverse_kinematics(
    chain: Chain, joints_rad: Array, goal_m: Vector, goal_attitude: Quaternion, iterations: int
) -> float:
    """Move `joints_rad` toward the goal, within joint limits and the same configuration. Returns the error in m."""
    joint_count = len(chain["zero_rad"])
    bounds = chain["bounds_rad"]
    columns = chain["columns"]
    normal_equations = chain["normal_equations"]
    for joint in range(joint_count):
        angle = joints_rad[joint]
        lower = chain["lower_rad"][joint]
        upper = chain["upper_rad"][joint]
        singular_rad = chain["singular_rad"][joint]
        if not math.isnan(singular_rad):
            singular_rad += math.pi * math.floor((angle - singular_rad) / math.pi)
            lower = max(lower, singular_rad + SINGULAR_MARGIN_RAD)
            upper = min(upper, singular_rad + math.pi - SINGULAR_MARGIN_RAD)
        bounds[joint, 0] = min(lower, angle)
        bounds[joint, 1] = max(upper, angle)
    is_redundant = joint_count > _POSE_DIMENSION
    self_motion_rad = math.inf if is_redundant else 0.0
    while True:
        tip_m, attitude = compute_forward_kinematics(chain, joints_rad)
        position_error = subtract(goal_m, tip_m)
        rotation_error = scale(compute_rotation_vector(attitude, goal_attitude), CHARACTERISTIC_LENGTH_M)
        error_m = math.sqrt(dot(position_error, position_error) + dot(rotation_error, rotation_error))
        if iterations == 0 or not (error_m > TOLERANCE_M or self_motion_rad > SELF_MOTION_TOLERANCE_RAD):
            return error_m
        iterations -= 1
        for row in range(joint_count):
            axis = to_vector(chain["axes"][row])
            linear = cross(axis, subtract(tip_m, to_vector(chain["origins_m"][row])))
            angular = scale(axis, CHARACTERISTIC_LENGTH_M)
            gradient = dot(linear, position_error) + dot(angular, rotation_error)
            if joints_rad[row] == bounds[row, 1 if gradient > 0 else 0]:
                # saturated at its bound, so excluded from this step
                linear = ZERO
                angular = ZERO
                gradient = 0.0
            store_components(columns[row, 0], linear)
            store_components(columns[row, 1], angular)
            for other_row in range(row + 1):
                normal_equations[other_row, row] = dot(linear, to_vector(columns[other_row, 0])) + dot(
                    angular, to_vector(columns[other_row, 1])
                )
            normal_equations[row, joint_count] = gradient
        if is_redundant:
            _project_posture_error(chain, joints_rad)
        for row in range(joint_count):
            normal_equations[row, row] += MIN_DAMPING_M2 + DAMPING_PER_ERROR_M * error_m
        _solve_symmetric(normal_equations)
        for joint in range(joint_count):
            joints_rad[joint] = min(
                max(joints_rad[joint] + normal_equations[joint, joint_count], bounds[joint, 0]), bounds[joint, 1]
            )
        if is_redundant:
            self_motion_rad = _apply_self_motion(chain, joints_rad)


@kernel(_nrt=False)
def _project_posture_error(chain: Chain, joints_rad: Array) -> None:
    """Project `posture_rad - joints_rad` onto the Jacobian's null space, as λ (JᵀJ + λI)⁻¹ does for a small λ."""
    joint_count = len(chain["zero_rad"])
    system = chain["projection_equations"]
    for row in range(joint_count):
        for column in range(row, joint_count):
            system[row, column] = chain["normal_equations"][row, column]
        is_saturated = system[row, row] == 0
        error_rad = 0.0 if is_saturated else chain["posture_rad"][row] - joints_rad[row]
        system[row, row] += PROJECTION_DAMPING_M2
        system[row, joint_count] = PROJECTION_DAMPING_M2 * error_rad
    _solve_symmetric(system)


@kernel(_nrt=False)
def _apply_self_motion(chain: Chain, joints_rad: Array) -> float:
    """Move along the result of `_project_posture_error`, as far as the bounds allow. Returns the largest change."""
    joint_count = len(chain["zero_rad"])
    system = chain["projection_equations"]
    bounds = chain["bounds_rad"]
    squared_distance_rad2 = 0.0
    for joint in range(joint_count):
        squared_distance_rad2 += (chain["posture_rad"][joint] - joints_rad[joint]) ** 2
    gain = 1 / (1 + squared_distance_rad2)  # far from the posture, the self-motion's curvature makes 1 overshoot
    max_step_rad = 0.0
    for joint in range(joint_count):
        step_rad = system[joint, joint_count]
        allowed_rad = min(abs(bounds[joint, 1 if step_rad > 0 else 0] - joints_rad[joint]), _MAX_SELF_MOTION_STEP_RAD)
        if abs(step_rad) > SELF_MOTION_TOLERANCE_RAD:
            gain = min(gain, allowed_rad / abs(step_rad))
        max_step_rad = max(max_step_rad, abs(step_rad))
    for joint in range(joint_count):
        angle_rad = joints_rad[joint] + gain * system[joint, joint_count]
        joints_rad[joint] = min(max(angle_rad, bounds[joint, 0]), bounds[joint, 1])
    return gain * max_step_rad


@kernel(inline="always")  # so that the size is a constant
def _solve_symmetric(system: Array) -> None:
    """Eliminate over the upper triangle of a positive definite system. The last column becomes the solution."""
    joint_count = len(system)
    for pivot in range(joint_count):
        for row in range(pivot + 1, joint_count):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, joint_count + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(joint_count - 1, -1, -1):
        for column in range(row + 1, joint_count):
            system[row, joint_count] -= system[row, column] * system[column, joint_count]
        system[row, joint_count] /= system[row, row]


def compute_jacobian(chain: Chain, joints_rad: ArrayLike) -> Array:
    """Return the Jacobian. Its rows are the tip's linear and then angular velocity, in the world frame."""
    tip_m, _ = compute_forward_kinematics(chain, np.array(joints_rad, float))
    return np.vstack([np.cross(chain["axes"], tip_m - chain["origins_m"][:-1]).T, chain["axes"].T])
