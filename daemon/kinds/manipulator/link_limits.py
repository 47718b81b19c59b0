"""The limits on an arm's whole body: the table, and the clearance from the bodies of other arms.

Each arm publishes the joint angles that it may yet pass through, from its encoders' to where it would stop. Its peers
keep clear of its capsules all along that path, and it keeps clear of theirs, so two arms that both move cannot meet.
"""

import math
from typing import Annotated, TypedDict

from ....configs.device_tables import MAX_DEVICE_COUNT
from ....models.arm.capsules import Segment, compute_segment_distance, load_segment
from ....models.arm.kinematics import Chain
from ....models.arm.tracking import Tracking, find_past_command
from ....models.geometry import Vector, add, distance, dot, scale, store_components, subtract, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64, RecordArray
from ...ipc.subscriptions import TopicState
from ...ipc.tool_topics import OBSTACLE_COUNT
from ...ipc.topics import PATH_POSE_COUNT, BodyTopic
from .bodies import MAX_CAPSULE_COUNT, Body, BodyPart, place_capsules
from .keep_out import KeepOutSpheres, may_touch_peer
from .violations import Violation

MAX_OBSTACLE_COUNT = 256
_MAX_STEP_M = 0.01
"""A longer move is checked in several steps, so that it cannot pass through an obstacle."""
_MAX_STEP_COUNT = 32
_PUBLICATION_TICKS = 3
"""The path extends beyond the stopping point by this much travel, for a peer that decides at the same time."""
_EPSILON_M = 1e-9


class Obstacle(TypedDict):
    """One capsule of a peer, at each distinct pose of that peer's path."""

    part: Int64
    peer_index: Int64
    pose_count: Int64
    radius_m: Float64
    margin_m: Float64
    centre_m: Annotated[Float64, 3]  # with `extent_m`, a ball that holds the axis at every pose
    extent_m: Float64
    ends_m: Annotated[Float64, PATH_POSE_COUNT, 6]
    half_steps_m: Annotated[Float64, PATH_POSE_COUNT]  # half of the travel to the further of the adjacent poses


class LinkLimits(TypedDict):
    body: Body
    link_clearances_m: Annotated[Float64, MAX_DEVICE_COUNT]  # from each peer
    placed_m: Annotated[Float64, 3, MAX_CAPSULE_COUNT, 6]  # scratch: the capsules at the ends of a step, and of a move
    step_rad: Annotated[Float64, "joint_count"]
    gaps_m: Annotated[Float64, OBSTACLE_COUNT]  # scratch for `update_tool_limits`
    obstacle_count: Int64
    obstacles: Annotated[RecordArray[Obstacle], MAX_OBSTACLE_COUNT]


class PeerBody(TypedDict):
    peer_index: Int64
    first_obstacle: Int64
    has_reported: Int64  # since this arm's `start`
    chain: Chain
    body: Body
    path_rad: Annotated[Float64, PATH_POSE_COUNT, "joint_count"]  # the last valid one
    placed_m: Annotated[Float64, MAX_CAPSULE_COUNT, 6]


@kernel(_nrt=False)
def write_pending_path(
    message: BodyTopic, tracking: Tracking, position_rad: Array, velocity_rad_s: Array, stop_rad: Array
) -> None:
    """Write the path after its first pose: the commands that may be in flight, and the stopping point."""
    path_rad = message["path_rad"]
    interval_count = PATH_POSE_COUNT - 2
    for pose_index in range(1, interval_count):
        age_ns = tracking["max_delay_ns"] * (interval_count - pose_index) // interval_count
        command_rad = tracking["sent_rad"][find_past_command(tracking, age_ns)]
        for joint in range(len(position_rad)):
            path_rad[pose_index, joint] = command_rad[joint]
    for joint in range(len(position_rad)):
        path_rad[-2, joint] = position_rad[joint]
        path_rad[-1, joint] = (
            stop_rad[joint] + _PUBLICATION_TICKS * velocity_rad_s[joint] * tracking["period_ns"] * 1e-9
        )


@kernel(_nrt=False)
def update_obstacles(obstacles: RecordArray[Obstacle], peer: PeerBody, message: BodyTopic, topic_state: int) -> None:
    """Call for a stale message too, since a peer that has stopped publishing is still there."""
    body = peer["body"]
    path_rad = peer["path_rad"]
    if message["stamp_ns"] and topic_state != TopicState.INVALID.value:
        peer["has_reported"] = True
        if not message["has_path"]:  # it is from a recording that predates the path
            _clear_obstacles(obstacles, peer)
            return
        for pose_index in range(PATH_POSE_COUNT):
            for joint in range(path_rad.shape[1]):
                path_rad[pose_index, joint] = message["path_rad"][pose_index, joint]
    if not peer["has_reported"]:
        _store_reach(obstacles, peer)
        return
    pose_count = 0
    for pose_index in range(PATH_POSE_COUNT):
        is_distinct = pose_index == 0
        for joint in range(path_rad.shape[1]):
            is_distinct = is_distinct or path_rad[pose_index, joint] != path_rad[pose_index - 1, joint]
        if is_distinct:
            place_capsules(body, peer["chain"], path_rad[pose_index][:], peer["placed_m"][:])
            for index in range(body["count"]):
                _store_pose(
                    obstacles[peer["first_obstacle"] + index], pose_count, load_segment(peer["placed_m"][index])
                )
            pose_count += 1
    for index in range(body["count"]):
        obstacle = obstacles[peer["first_obstacle"] + index]
        obstacle["part"] = body["parts"][index]
        obstacle["peer_index"] = peer["peer_index"]
        obstacle["radius_m"] = body["radii_m"][index]
        obstacle["margin_m"] = _get_margin_m(body, index)


@kernel(_nrt=False)
def _clear_obstacles(obstacles: RecordArray[Obstacle], peer: PeerBody) -> None:
    for index in range(peer["body"]["count"]):
        obstacles[peer["first_obstacle"] + index]["pose_count"] = 0


@kernel(_nrt=False)
def _store_reach(obstacles: RecordArray[Obstacle], peer: PeerBody) -> None:
    """The peer's other obstacles are still empty."""
    obstacle = obstacles[peer["first_obstacle"]]
    centre_m = to_vector(peer["chain"]["base_m"])
    _store_pose(obstacle, 0, (centre_m, centre_m))
    obstacle["part"] = BodyPart.REACH.value
    obstacle["peer_index"] = peer["peer_index"]
    obstacle["radius_m"] = peer["body"]["reach_m"]


@kernel(_nrt=False)
def _store_pose(obstacle: Obstacle, pose_index: int, segment: Segment) -> None:
    obstacle["pose_count"] = pose_index + 1
    store_components(obstacle["ends_m"][pose_index], segment[0] + segment[1])
    half_steps_m = obstacle["half_steps_m"]
    if pose_index == 0:
        centre_m, obstacle["extent_m"] = _compute_bounding_ball(segment)
        store_components(obstacle["centre_m"], centre_m)
        half_steps_m[0] = 0.0
    else:
        step_m = _compute_travel_m(load_segment(obstacle["ends_m"][pose_index - 1]), segment)
        half_steps_m[pose_index] = step_m / 2
        half_steps_m[pose_index - 1] = max(half_steps_m[pose_index - 1], step_m / 2)
        obstacle["extent_m"] += step_m


@kernel(_nrt=False)
def find_link_violation(
    limits: LinkLimits, keep_out: KeepOutSpheres, lifts_clearance: bool, chain: Chain, from_rad: Array, to_rad: Array
) -> int:
    """Return the `Violation` of the limit that a straight move in joint space penetrates further."""
    body = limits["body"]
    start_m = limits["placed_m"][0]
    end_m = limits["placed_m"][1]
    final_m = limits["placed_m"][2]
    place_capsules(body, chain, from_rad, start_m[:])
    place_capsules(body, chain, to_rad, final_m[:])
    travel_m = 0.0
    for index in range(body["count"]):
        travel_m = max(travel_m, _compute_travel_m(load_segment(start_m[index]), load_segment(final_m[index])))
        for end_index in range(2):
            column = 2 + 3 * end_index
            if final_m[index, column] < min(
                body["min_heights_m"][index, end_index], start_m[index, column] - _EPSILON_M
            ):
                return Violation.TABLE.value
    step_count = math.ceil(min(travel_m / _MAX_STEP_M, _MAX_STEP_COUNT)) if limits["obstacle_count"] else 0
    for step in range(1, step_count + 1):
        if step < step_count:
            for joint in range(len(from_rad)):
                limits["step_rad"][joint] = from_rad[joint] + (to_rad[joint] - from_rad[joint]) * step / step_count
            place_capsules(body, chain, limits["step_rad"][:], end_m[:])
        else:
            end_m = final_m
        violation = _check_step(limits, keep_out, lifts_clearance, start_m, end_m)
        if violation:
            return violation
        start_m, end_m = end_m, start_m
    return Violation.NONE.value


@kernel(_nrt=False)
def _check_step(
    limits: LinkLimits, keep_out: KeepOutSpheres, lifts_clearance: bool, start_m: Array, end_m: Array
) -> int:
    body = limits["body"]
    for index in range(body["count"]):
        start = load_segment(start_m[index])
        end = load_segment(end_m[index])
        centre_m, extent_m = _compute_bounding_ball(end)
        for obstacle_index in range(limits["obstacle_count"]):
            obstacle = limits["obstacles"][obstacle_index]
            min_distance_m = compute_min_distance_m(limits, keep_out, lifts_clearance, index, obstacle)
            offset_m = subtract(to_vector(obstacle["centre_m"]), centre_m)
            is_near = dot(offset_m, offset_m) < (extent_m + obstacle["extent_m"] + min_distance_m) ** 2
            if min_distance_m and is_near and _approaches_obstacle(start, end, obstacle, min_distance_m):
                return _get_violation(obstacle["part"])
    return Violation.NONE.value


@kernel(_nrt=False)
def _get_violation(part: int) -> int:
    if part == BodyPart.REACH.value:
        return Violation.UNKNOWN_PEER.value
    return Violation.CLEARANCE.value if part == BodyPart.TIP.value else Violation.LINK_CLEARANCE.value


@kernel(_nrt=False)
def _approaches_obstacle(start: Segment, end: Segment, obstacle: Obstacle, min_distance_m: float) -> bool:
    for pose_index in range(obstacle["pose_count"]):
        segment = load_segment(obstacle["ends_m"][pose_index])
        distance_m = compute_segment_distance(end, segment)
        # A point that is this far from both ends of a straight step is `min_distance_m` from all of it.
        is_near = distance_m**2 < min_distance_m**2 + obstacle["half_steps_m"][pose_index] ** 2
        if is_near and distance_m < compute_segment_distance(start, segment) - _EPSILON_M:
            return True
    return False


@kernel(_nrt=False)
def compute_min_distance_m(
    limits: LinkLimits, keep_out: KeepOutSpheres, lifts_clearance: bool, index: int, obstacle: Obstacle
) -> float:
    """Return the least allowed distance between the axes of the body's capsule `index` and `obstacle`, or 0 for any."""
    body = limits["body"]
    part = body["parts"][index]
    other_part = obstacle["part"]
    peer_index = obstacle["peer_index"]
    touching_m = body["radii_m"][index] + obstacle["radius_m"]
    margin_m = _get_margin_m(body, index) + obstacle["margin_m"]
    link_distance_m = touching_m + limits["link_clearances_m"][peer_index]
    has_tip = BodyPart.TIP.value in (part, other_part)
    if BodyPart.LINK.value in (part, other_part) or other_part == BodyPart.REACH.value:
        return 0.0 if has_tip else link_distance_m + margin_m
    clearance_m = keep_out["peer_clearances_m"][peer_index]
    if not clearance_m or may_touch_peer(keep_out, peer_index, lifts_clearance):
        return 0.0
    if has_tip and BodyPart.ROD.value not in (part, other_part):
        return 0.0  # the keep-out spheres and the tool's capsule cover it
    if BodyPart.TOOL.value in (part, other_part):
        clearance_m = min(clearance_m, link_distance_m)
    return max(touching_m, clearance_m) + margin_m


@kernel(_nrt=False)
def _get_margin_m(body: Body, index: int) -> float:
    return body["rod_margin_m"] if body["parts"][index] == BodyPart.ROD.value else 0.0


@kernel(_nrt=False)
def _compute_bounding_ball(segment: Segment) -> tuple[Vector, float]:
    return scale(add(segment[0], segment[1], 1.0), 0.5), distance(segment[0], segment[1]) / 2


@kernel(_nrt=False)
def _compute_travel_m(start: Segment, end: Segment) -> float:
    """Return the largest displacement of any point of a segment."""
    return max(distance(start[0], end[0]), distance(start[1], end[1]))
