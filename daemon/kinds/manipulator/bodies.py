"""An arm's body as capsules: its links, its tool, and the backbone of a continuum robot that it carries."""

import math
from enum import IntEnum
from typing import Annotated, TypedDict

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arm_model import ArmModel
from ....configs.arms import ManipulatorConfig
from ....configs.continuum import Continuum
from ....configs.link_capsules import MAX_CAPSULES_PER_LINK
from ....models.arm.capsules import load_segment, load_vector
from ....models.arm.kinematics import Chain, allocate_arm_record, compute_forward_kinematics
from ....models.geometry import IDENTITY, ZERO, add, rotate_vector, store_components, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64
from ...ipc.subscriptions import TopicState
from ...ipc.tool_topics import BACKBONE_POINT_COUNT, BackboneTopic
from ...ipc.topics import MAX_JOINT_COUNT

MAX_CAPSULE_COUNT = MAX_CAPSULES_PER_LINK * (MAX_JOINT_COUNT + 1) + 1 + BACKBONE_POINT_COUNT
_FIRST_LINK_ABOVE_TABLE = 2  # the base and the first link stand on it
_TABLE_MARGIN_M = 0.001


class BodyPart(IntEnum):
    """What a capsule stands for. Kernels use a member's `value`."""

    NONE = 0
    LINK = 1
    TOOL = 2
    TIP = 3
    ROD = 4
    REACH = 5
    """Every position of an arm whose joint angles are unknown."""


class Body(TypedDict):
    count: Int64
    parts: Annotated[Int64, MAX_CAPSULE_COUNT]
    # Each capsule's frame: the world's for 0, that of `Chain.attitudes` from 1 on, and then the flange's.
    frames: Annotated[Int64, MAX_CAPSULE_COUNT]
    ends_m: Annotated[Float64, MAX_CAPSULE_COUNT, 6]
    radii_m: Annotated[Float64, MAX_CAPSULE_COUNT]
    min_heights_m: Annotated[Float64, MAX_CAPSULE_COUNT, 2]  # of each end, for the table
    reach_m: Float64  # no part is further than this from the first joint
    # A carried robot. Its capsules are the last, and follow the tool's.
    rod_index: Int64  # 0 without one
    rod_base_m: Annotated[Float64, 3]  # in the flange's frame, as is `backbone_m`
    rod_reach_m: Float64
    backbone_m: Annotated[Float64, BACKBONE_POINT_COUNT, 3]
    rod_margin_m: Float64  # the backbone stays within this distance of `backbone_m`


def build_body(config: ManipulatorConfig, arm_model: ArmModel, chain: Chain, robot: Continuum | None) -> Body:
    """`robot` is the one that the arm carries."""
    body = allocate_arm_record(Body, config.joint_count)
    world_from_base = Rotation.from_euler("xyz", config.base_rpy_rad)
    for link_index, start_m, end_m, radius_m in arm_model.capsules:
        ends_m = np.array([start_m, end_m])
        if link_index == 0:
            ends_m = world_from_base.apply(ends_m) + config.base_position_m
        _append_capsule(body, BodyPart.LINK, link_index, ends_m, radius_m)
    flange_frame = config.joint_count + 1
    tool_m = np.array(config.tool_m)
    _append_capsule(body, BodyPart.TIP, flange_frame, np.array([tool_m, tool_m]), 0.0)
    tool_fraction = 1 - config.tool_radius_m / max(math.hypot(*tool_m), config.tool_radius_m, 1e-9)
    tool_end_m = robot.base_position_m if robot else tool_fraction * tool_m  # so that the capsule ends at the tip
    _append_capsule(body, BodyPart.TOOL, flange_frame, np.array([ZERO, tool_end_m]), config.tool_radius_m)
    if robot:
        segments = robot.resolve_segments()
        travel_m = max(-robot.insertion.min_m, robot.insertion.max_m) if robot.insertion else 0.0
        radius_m = max(segment.disks.radius_m for segment in segments)
        body["rod_index"] = body["count"]
        body["rod_base_m"] = robot.base_position_m
        body["rod_reach_m"] = travel_m + sum(segment.backbone.length_m for segment in segments)
        for _ in range(BACKBONE_POINT_COUNT - 1):
            _append_capsule(body, BodyPart.ROD, flange_frame, np.array([tool_end_m, tool_end_m]), radius_m)
    body["reach_m"] = _compute_reach_m(body, chain)
    _set_min_heights(body, chain, config)
    return body


def _append_capsule(body: Body, part: BodyPart, frame: int, ends_m: Array, radius_m: float) -> None:
    index = body["count"]
    body["count"] += 1
    body["parts"][index] = part
    body["frames"][index] = frame
    body["ends_m"][index] = ends_m.ravel()
    body["radii_m"][index] = radius_m


def _compute_reach_m(body: Body, chain: Chain) -> float:
    count = body["count"]
    frames = body["frames"][:count]
    frame_distances_m = np.cumsum([0, 0, *np.linalg.norm(chain["link_offsets_m"], axis=1)])
    ends_m = body["ends_m"][:count].reshape(-1, 2, 3) - (frames == 0)[:, None, None] * chain["base_m"]
    extents_m = np.linalg.norm(ends_m, axis=2).max(axis=1) + body["radii_m"][:count]
    return (frame_distances_m[frames] + extents_m + body["rod_reach_m"] * (body["parts"][:count] == BodyPart.ROD)).max()


def _set_min_heights(body: Body, chain: Chain, config: ManipulatorConfig) -> None:
    """A capsule is larger than its link, so each end may be as low as it is in the rig's start and park poses."""
    min_heights_m = np.tile(config.table_m + body["radii_m"][:, None], 2)
    ends_m = np.zeros((MAX_CAPSULE_COUNT, 6))
    for joints_rad in (config.start_rad, config.park_rad):
        place_capsules(body, chain, np.array(joints_rad), ends_m)
        min_heights_m = np.minimum(min_heights_m, ends_m[:, 2::3] - _TABLE_MARGIN_M)
    is_checked = (body["parts"] == BodyPart.LINK) & (body["frames"] >= _FIRST_LINK_ABOVE_TABLE)
    body["min_heights_m"] = np.where(is_checked[:, None], min_heights_m, -np.inf)


@kernel(_nrt=False)
def place_capsules(body: Body, chain: Chain, joints_rad: Array, ends_m: Array) -> None:
    """Write the ends of each capsule in the world frame to a row of `ends_m`."""
    _, flange_attitude = compute_forward_kinematics(chain, joints_rad)
    for index in range(body["count"]):
        frame = body["frames"][index]
        origin_m = to_vector(chain["origins_m"][frame - 1]) if frame else ZERO
        attitude = flange_attitude if frame else IDENTITY
        if 0 < frame <= len(joints_rad):
            attitude = to_quaternion(chain["attitudes"][frame - 1])
        start_m, end_m = load_segment(body["ends_m"][index])
        start_m = add(origin_m, rotate_vector(attitude, start_m), 1.0)
        store_components(ends_m[index], start_m + add(origin_m, rotate_vector(attitude, end_m), 1.0))


@kernel(_nrt=False)
def update_backbone(body: Body, backbone: BackboneTopic, topic_state: int) -> None:
    """Without a current message, the robot may be anywhere within its reach of its base."""
    is_known = topic_state == TopicState.OK.value and backbone["stamp_ns"] != 0
    body["rod_margin_m"] = backbone["margin_m"] * 1.0 if is_known else body["rod_reach_m"]
    previous_m = ZERO
    for index in range(BACKBONE_POINT_COUNT):
        point_m = load_vector(backbone["points_m"][index], 0) if is_known else to_vector(body["rod_base_m"])
        store_components(body["backbone_m"][index], point_m)
        store_components(body["ends_m"][body["rod_index"] - 1 + index], previous_m + point_m)  # the first is the shaft
        previous_m = point_m
