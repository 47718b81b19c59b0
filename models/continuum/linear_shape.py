"""The shape model on every tick: solved again when the joints have moved, and extrapolated linearly in between."""

import math
from typing import Annotated, TypedDict

from ..geometry import Quaternion, Vector, add, compose_rotations, to_quaternion, to_vector
from ..kernel import Array, kernel
from ..record_fields import Bool, Float64
from .robot import MAX_LINK_COUNT, STAGE_M_PER_RAD
from .shape import Shape, update_jacobian, update_shape

# With these, the extrapolation errs by about 10⁻⁴ of the robot's length.
_MAX_EXTRAPOLATION_RAD = 0.004
_MAX_JACOBIAN_DISTANCE_RAD = 0.02

Components = Annotated[Float64, 2 * MAX_LINK_COUNT]
"""The links as real numbers: x and y of each."""


class LinearShape(TypedDict):
    """The pose and the Jacobian are those of the last solution that converged."""

    stage_centre_m: Float64
    has_jacobian: Bool
    components: Components
    next_components: Components  # an input
    jacobian_components: Components
    attempted_components: Components
    tip_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    jacobian: Annotated[Float64, 2 * MAX_LINK_COUNT, 6]  # the tip's linear and angular velocity, for each component
    joints: Components
    shape: Shape


@kernel
def reset_linear_shape(model: LinearShape) -> None:
    """Discard the warm start, so that the next solution does not depend on earlier ones."""
    shape = model["shape"]
    shape["has_history"] = False
    model["has_jacobian"] = False
    shape["joints"].fill(0.0)
    shape["terms"].fill(0.0)
    shape["terms_per_joint"].fill(0.0)
    model["attempted_components"].fill(math.inf)


@kernel
def set_components(model: LinearShape, link: int, bend: complex) -> None:
    model["next_components"][2 * link] = bend.real
    model["next_components"][2 * link + 1] = bend.imag


@kernel
def is_outdated(model: LinearShape) -> bool:
    """Return whether `next_components` are too far from the last solution to extrapolate."""
    return _compute_distance(model, model["next_components"], model["attempted_components"]) > _MAX_EXTRAPOLATION_RAD


@kernel
def extrapolate_pose(model: LinearShape, components: Array) -> tuple[Vector, Quaternion]:
    """Return the tip's position and attitude at `components`, which must be near those of `solve_shape`."""
    position_m = to_vector(model["tip_m"])
    half_rotation = (0.0, 0.0, 0.0)
    jacobian = model["jacobian"]
    for joint in range(model["shape"]["joint_count"]):
        change = components[joint] - model["components"][joint]
        position_m = add(position_m, (jacobian[joint, 0], jacobian[joint, 1], jacobian[joint, 2]), change)
        half_rotation = add(half_rotation, (jacobian[joint, 3], jacobian[joint, 4], jacobian[joint, 5]), 0.5 * change)
    x, y, z = half_rotation
    return position_m, compose_rotations(
        (x, y, z, 1.0 - 0.5 * (x * x + y * y + z * z)), to_quaternion(model["attitude"])
    )


@kernel
def _compute_distance(model: LinearShape, components: Array, other_components: Array) -> float:
    """Return the sum of the absolute differences, which bounds the change in the tip's direction."""
    distance_rad = 0.0
    for joint in range(model["shape"]["joint_count"]):
        distance_rad += abs(components[joint] - other_components[joint])
    return distance_rad


@kernel
def solve_shape(model: LinearShape, may_update_jacobian: bool) -> bool:
    """Solve the shape at `next_components`. Return whether the Jacobian was updated."""
    components = model["next_components"]
    shape = model["shape"]
    joint_count = shape["joint_count"]
    for joint in range(joint_count):
        model["attempted_components"][joint] = model["joints"][joint] = components[joint]
    if joint_count % 2:
        model["joints"][joint_count - 1] = model["stage_centre_m"] + STAGE_M_PER_RAD * components[joint_count - 1]
    if not update_shape(shape, model["joints"]):
        return False
    for joint in range(joint_count):
        model["components"][joint] = components[joint]
    for axis in range(3):
        model["tip_m"][axis] = shape["tip_m"][axis]
    for axis in range(4):
        model["attitude"][axis] = shape["attitude"][axis]
    is_near = _compute_distance(model, components, model["jacobian_components"]) <= _MAX_JACOBIAN_DISTANCE_RAD
    if model["has_jacobian"] and (is_near or not may_update_jacobian):
        return False
    update_jacobian(shape)
    model["has_jacobian"] = True
    for joint in range(joint_count):
        model["jacobian_components"][joint] = components[joint]
        for row in range(6):
            unit = 1.0 if joint < 2 * shape["segment_count"] else STAGE_M_PER_RAD
            model["jacobian"][joint, row] = unit * shape["jacobian"][row, joint]
    return True
