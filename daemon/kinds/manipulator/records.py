"""The fields that the records of an arm's loop and a tissue's loop share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....configs.arms import ManipulatorConfig
from ....hal.records import get_field_view
from ....models.arm.records import ArmCommand, ArmReading
from ....models.kernel import Record
from ....models.record_fields import build_dtype
from ...ipc.tool_topics import BACKBONE_TOPIC
from ...ipc.topics import BODY_TOPIC, BodyTopic
from ...loop.step import DEFAULT_VALUE_COUNT, Setpoint, TickHeader
from ...loop.trajectory import DEFAULT_AXIS_COUNT
from .limits import Poses
from .peers import Peer, get_body_field


class ManipulatorRecord(TickHeader):
    reading: ArmReading
    command: ArmCommand
    setpoint: Setpoint
    poses: Poses
    arm_body: BodyTopic
    tissue_body: BodyTopic


def build_record_dtype(fields: type[ManipulatorRecord], config: ManipulatorConfig, peers: Sequence[Peer]) -> np.dtype:
    topics = {peer.field: BODY_TOPIC for peer in peers[1:]}
    topics |= {peer.backbone_field: BACKBONE_TOPIC for peer in peers if peer.backbone_field}
    peer_fields = (field for name, dtype in topics.items() for field in ((name, dtype), (f"{name}_state", np.uint8)))
    return build_dtype(
        fields,
        *peer_fields,
        joint_count=config.joint_count,
        value_count=DEFAULT_VALUE_COUNT,
        axis_count=DEFAULT_AXIS_COUNT,
    )


class TopicView(NamedTuple):
    message: Record
    state: memoryview
    """Its one item is the `TopicState`."""


class RecordViews(NamedTuple):
    """The parts of `record` that every tick passes to kernels. Indexing a record costs more than such a call."""

    record: ManipulatorRecord
    reading: ArmReading
    command: ArmCommand
    poses: Poses
    own_body: BodyTopic
    now_ns: memoryview
    backbone: TopicView | None
    """That of the robot which the arm carries."""
    peer_bodies: list[tuple[int, TopicView, TopicView | None]]
    """The index, the body and any backbone of each peer that the rig has."""


def make_record_views(record: ManipulatorRecord, config: ManipulatorConfig, peers: Sequence[Peer]) -> RecordViews:
    fields: Any = record  # the rig sets the names of the bodies

    def view_topic(field: str, state_field: str) -> TopicView:
        return TopicView(fields[field], get_field_view(record, state_field))

    def view_backbone(field: str | None) -> TopicView | None:
        return view_topic(field, f"{field}_state") if field and field in fields.dtype.names else None

    return RecordViews(
        record,
        record["reading"],
        record["command"],
        record["poses"],
        fields[get_body_field(config)],
        get_field_view(record, "now_ns"),
        view_backbone("backbone"),
        [
            (index, view_topic(peer.field, peer.state_field), view_backbone(peer.backbone_field))
            for index, peer in enumerate(peers)
            if peer.config
        ],
    )
