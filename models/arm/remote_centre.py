"""The kinematics of a shaft that pivots about a port, the remote centre of motion.

The shaft is a line that is fixed in the flange's frame. It is the z axis of the shaft's frame.
"""

import math
from typing import Annotated, NamedTuple, TypedDict

from ..geometry import (
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    compose_rotations,
    cross,
    dot,
    norm,
    rotate_vector,
    scale,
    subtract,
    to_quaternion,
    to_vector,
)
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64
from .kinematics import Chain, compute_forward_kinematics

_MIN_LEVER_M = 1e-5
"""With the tip this near the port, every attitude has the shaft through it."""
_PROJECTION_TOLERANCE_M = 1e-9
_MAX_PROJECTION_ITERATIONS = 8


class RemoteCentre(TypedDict):
    position_m: Annotated[Float64, 3]
    direction: Annotated[Float64, 3]  # a unit vector, into the body
    flange_from_shaft: Annotated[Float64, 4]
    shaft_from_tip_m: Annotated[Float64, 3]  # to the nearest point of the shaft's axis, in the flange's frame
    aims_shaft: Int64  # the shaft has been in the port since the current Cartesian goal began


class ShaftPose(NamedTuple):
    x_m: float
    """With `y_m`, from the port to the shaft's axis, in the shaft's frame."""
    y_m: float
    insertion_m: float
    """From the port to the tip, along the shaft."""
    depth_m: float
    """From the port to the tip, along the port's direction."""
    tilt_cosine: float


@kernel(_nrt=False)
def compute_shaft_pose(remote_centre: RemoteCentre, tip_m: Vector, attitude: Quaternion) -> ShaftPose:
    world_from_shaft = compose_rotations(attitude, to_quaternion(remote_centre["flange_from_shaft"]))
    from_port_m = subtract(tip_m, to_vector(remote_centre["position_m"]))
    point_m = add(from_port_m, rotate_vector(attitude, to_vector(remote_centre["shaft_from_tip_m"])), 1.0)
    axis = rotate_vector(world_from_shaft, (0.0, 0.0, 1.0))
    direction = to_vector(remote_centre["direction"])
    return ShaftPose(
        dot(point_m, rotate_vector(world_from_shaft, (1.0, 0.0, 0.0))),
        dot(point_m, rotate_vector(world_from_shaft, (0.0, 1.0, 0.0))),
        dot(point_m, axis),
        dot(from_port_m, direction),
        dot(axis, direction),
    )


@kernel(_nrt=False)
def locate_shaft(remote_centre: RemoteCentre, chain: Chain, joints_rad: Array) -> ShaftPose:
    tip_m, attitude = compute_forward_kinematics(chain, joints_rad)
    return compute_shaft_pose(remote_centre, tip_m, attitude)


@kernel(_nrt=False)
def align_shaft(remote_centre: RemoteCentre, tip_m: Vector, attitude: Quaternion) -> Quaternion:
    """Return `attitude` after the smallest rotation about `tip_m` that puts the shaft's axis through the port."""
    to_port_m = subtract(to_vector(remote_centre["position_m"]), tip_m)
    to_shaft_m = rotate_vector(attitude, to_vector(remote_centre["shaft_from_tip_m"]))
    squared_lever_m2 = dot(to_port_m, to_port_m) - dot(to_shaft_m, to_shaft_m)
    if squared_lever_m2 < _MIN_LEVER_M**2:
        return attitude
    axis = rotate_vector(attitude, rotate_vector(to_quaternion(remote_centre["flange_from_shaft"]), (0.0, 0.0, 1.0)))
    lever_m = math.copysign(math.sqrt(squared_lever_m2), dot(to_port_m, to_vector(remote_centre["direction"])))
    to_pivot_m = add(to_shaft_m, axis, lever_m)
    normal_m2 = cross(to_pivot_m, to_port_m)
    if norm(normal_m2) == 0.0:
        return attitude
    angle_rad = math.atan2(norm(normal_m2), dot(to_pivot_m, to_port_m))
    return apply_rotation_vector(attitude, scale(normal_m2, angle_rad / norm(normal_m2)))


@kernel(_nrt=False)
def aim_shaft(remote_centre: RemoteCentre, tip_m: Vector, attitude: Quaternion) -> Quaternion:
    """Return the attitude for a Cartesian goal: `attitude` itself, unless the shaft is in a port."""
    return align_shaft(remote_centre, tip_m, attitude) if remote_centre["aims_shaft"] else attitude


@kernel(_nrt=False)
def project_joints(remote_centre: RemoteCentre, chain: Chain, joints_rad: Array, x_m: float, y_m: float) -> None:
    """Change `joints_rad` as little as possible, by Newton's method, until `ShaftPose` has `x_m` and `y_m`."""
    for _ in range(_MAX_PROJECTION_ITERATIONS):
        tip_m, attitude = compute_forward_kinematics(chain, joints_rad)
        shaft = compute_shaft_pose(remote_centre, tip_m, attitude)
        x_error_m = x_m - shaft.x_m
        y_error_m = y_m - shaft.y_m
        if not math.hypot(x_error_m, y_error_m) > _PROJECTION_TOLERANCE_M:
            return
        world_from_shaft = compose_rotations(attitude, to_quaternion(remote_centre["flange_from_shaft"]))
        x_axis = rotate_vector(world_from_shaft, (1.0, 0.0, 0.0))
        y_axis = rotate_vector(world_from_shaft, (0.0, 1.0, 0.0))
        xx = 0.0
        xy = 0.0
        yy = 0.0
        for joint in range(len(joints_rad)):
            column_m = _compute_jacobian_column(remote_centre, chain, joint)
            xx += dot(column_m, x_axis) ** 2
            xy += dot(column_m, x_axis) * dot(column_m, y_axis)
            yy += dot(column_m, y_axis) ** 2
        determinant = xx * yy - xy * xy + 1e-12
        multiplier = add(
            scale(x_axis, (yy * x_error_m - xy * y_error_m) / determinant),
            y_axis,
            (xx * y_error_m - xy * x_error_m) / determinant,
        )
        for joint in range(len(joints_rad)):
            joints_rad[joint] += dot(_compute_jacobian_column(remote_centre, chain, joint), multiplier)


@kernel(_nrt=False)
def _compute_jacobian_column(remote_centre: RemoteCentre, chain: Chain, joint: int) -> Vector:
    """Return the velocity of the tool's point at the port, for a unit velocity of `joint`."""
    lever_m = subtract(to_vector(remote_centre["position_m"]), to_vector(chain["origins_m"][joint]))
    return cross(to_vector(chain["axes"][joint]), lever_m)
