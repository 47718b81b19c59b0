"""Request validation and queries for every arm. These run in the supervisor, so they call no kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arms import ManipulatorConfig
from ....configs.errors import InputError
from ....hal.arm import build_kinematic_chain
from ....models.arm.kinematics import Chain
from ....models.geometry import Quaternion, Vector, to_matrix
from ....models.kernel import Array
from ...api.messages import JointStateReply, PoseReply, StreamRequest
from ...loop.spec import RecordQuery
from .violations import OBSTACLES


def check_value_count(config: ManipulatorConfig, space: str, values: Sequence[float]) -> None:
    if space[0] == "j" and len(values) != config.joint_count:
        raise InputError(f"the {config.name} takes {config.joint_count} joint angles in rad, not {len(values)}")
    if space[0] == "c" and len(values) not in (3, 6):
        raise InputError(
            f"the {config.name} takes x, y, z in m and an optional rotation vector, not {len(values)} values"
        )


def check_joint_limits(config: ManipulatorConfig, chain: Chain, joints_rad: Array) -> None:
    """Raise `InputError` unless all of `joints_rad` is within limits, even for a joint that is now beyond its limit."""
    for joint, (angle, low, high) in enumerate(zip(joints_rad, chain["lower_rad"], chain["upper_rad"], strict=True), 1):
        if not low <= angle <= high:
            raise InputError(
                f"the {config.name}'s joint {joint} must be from {low:.3f} to {high:.3f} rad, not {angle:g}"
            )


def check_workspace(config: ManipulatorConfig, points_m: Array, subject: str) -> None:
    """Raise `InputError` if any of `points_m`, of shape (n, 3), is outside the workspace."""
    axis_bounds = zip("xyz", points_m.T, config.workspace_lower_m, config.workspace_upper_m, strict=True)
    for axis, values, low, high in axis_bounds:
        if values.min() < low or values.max() > high:
            extreme_m = values.min() if values.min() < low else values.max()
            raise InputError(
                f"{subject} reaches {axis} = {extreme_m:.4g} m, outside the "
                f"{config.name}'s workspace of {low:g} to {high:g} m"
            )


def _locate_wrist(pose: Sequence[float], tip_from_wrist_m: Vector) -> list[float]:
    """`pose` is the tip's position and a rotation vector. Uses Python floats, to keep each streamed pose fast."""
    angle_rad = math.hypot(*pose[3:])
    factor = math.sin(angle_rad / 2) / angle_rad if angle_rad else 0.0
    rotation = to_matrix((factor * pose[3], factor * pose[4], factor * pose[5], math.cos(angle_rad / 2)))
    return [pose[axis] - math.sumprod(rotation[axis], tip_from_wrist_m) for axis in range(3)]


def _compute_max_wrist_distance(chain: Chain) -> float:
    """Return an upper bound on the distance from the shoulder, on the first axis, to the last joint's origin."""
    offsets_m = chain["link_offsets_m"]
    rotations = Rotation.from_quat(chain["link_rotations"])
    last_link = len(offsets_m) - 2
    distance_m = math.hypot(*offsets_m[0, :2])
    # Over the parallel axes from the second joint on, offsets along them add up, at right angles to the others.
    axial_m = 0.0
    radial_m = 0.0
    axis_sign = 1.0
    for link in range(1, last_link + 1):
        next_axis = rotations[link].apply((0, 0, 1))
        axial_m += axis_sign * offsets_m[link, 2]
        radial_m += math.hypot(*offsets_m[link, :2])
        if math.hypot(*next_axis[:2]) > 1e-9:
            break
        axis_sign *= next_axis[2]
    if link < last_link:  # no rotation of the next joint changes the offset along its own axis
        axial_m += axis_sign * next_axis[2] * offsets_m[link + 1, 2]
        radial_m += math.hypot(*next_axis[:2]) * abs(offsets_m[link + 1, 2])
        distance_m += math.hypot(*offsets_m[link + 1, :2]) + np.linalg.norm(offsets_m[link + 2 : -1], axis=1).sum()
    return float(distance_m + math.hypot(axial_m, radial_m))


def make_reach_checker(config: ManipulatorConfig, chain: Chain) -> Callable[[Sequence[float]], None]:
    """The checker refuses a pose that no joint angles reach, by the wrist's distance from the shoulder.

    That is a necessary condition only. The loop solves the inverse kinematics of each pose that passes.
    """
    offsets_m = chain["link_offsets_m"]
    shoulder_m = (
        chain["base_m"] + Rotation.from_quat(chain["world_from_base"]).apply((0, 0, offsets_m[0, 2]))
    ).tolist()
    max_wrist_distance_m = _compute_max_wrist_distance(chain)
    flange_from_wrist_m = Rotation.from_quat(chain["link_rotations"][-1]).apply(offsets_m[-1], inverse=True)
    tip_from_wrist_m = (flange_from_wrist_m + config.tool_m).tolist()
    max_tip_distance_m = max_wrist_distance_m + math.hypot(*tip_from_wrist_m)

    def check_reach(values: Sequence[float]) -> None:
        if len(values) == 3:
            excess_m = math.dist(values, shoulder_m) - max_tip_distance_m
        else:
            wrist_m = _locate_wrist(values, tip_from_wrist_m)
            excess_m = math.dist(wrist_m, shoulder_m) - max_wrist_distance_m
        if excess_m > 0:
            raise InputError(
                f"the setpoint {list(values)} is at least {excess_m:.3g} m out of the {config.name}'s reach"
            )

    return check_reach


def make_stream_checker(config: ManipulatorConfig) -> Callable[[StreamRequest], None]:
    chain = build_kinematic_chain(config)
    check_reach = make_reach_checker(config, chain)

    def check_stream(request: StreamRequest) -> None:
        if request.space == "jf":
            raise InputError(f"the {config.name} takes positions, not forces")
        check_value_count(config, request.space, request.values)
        if request.space == "jp":
            check_joint_limits(config, chain, np.array(request.values))
        else:
            check_workspace(config, np.array([request.values[:3]]), "the setpoint")
            check_reach(request.values)

    return check_stream


def _make_joint_state(stamp_ns: int, position_rad: list[float], velocity_rad_s: list[float]) -> JointStateReply:
    return JointStateReply(stamp_ns * 1e-9, position_rad, velocity_rad_s)


def _make_pose(stamp_ns: int, position_m: list[float], attitude: Quaternion) -> PoseReply:
    if not math.hypot(*attitude) > 0:
        raise InputError("the robot has not reported a valid pose")
    return PoseReply(stamp_ns * 1e-9, position_m, to_matrix(attitude))


QUERIES = {
    "measured_js": RecordQuery(
        ("reading.stamp_ns", "reading.position_rad", "reading.velocity_rad_s"), _make_joint_state
    ),
    "setpoint_js": RecordQuery(("now_ns", "poses.setpoint_rad", "command.velocity_rad_s"), _make_joint_state),
    "measured_cp": RecordQuery(("reading.stamp_ns", "poses.measured_m", "poses.measured_attitude"), _make_pose),
    "setpoint_cp": RecordQuery(("now_ns", "poses.setpoint_m", "poses.setpoint_attitude"), _make_pose),
}


def _describe_record(joints_rad: list[float], tip_m: list[float], obstacle: int) -> dict[str, Any]:
    return {"joints_rad": joints_rad, "tip_m": tip_m, "blocked_by": OBSTACLES.get(obstacle)}


STATUS_QUERY = RecordQuery(("reading.position_rad", "poses.measured_m", "poses.blocked"), _describe_record)
