"""The part of a `LoopSpec` that arms and tissues share."""

from collections.abc import Callable
from typing import Any

from ....configs.arms import ManipulatorConfig
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ....hal.truth import Truth
from ....models.record_fields import build_dtype
from ...ipc.subscriptions import Subscription
from ...loop.spec import LoopSpec
from ...loop.step import Step
from .peers import get_body_field, list_peers
from .records import ManipulatorRecord, build_record_dtype
from .requests import QUERIES, make_stream_checker


def make_manipulator_spec(
    rig: Rig,
    config: ManipulatorConfig,
    fields: type[ManipulatorRecord],
    make_step: Callable[[], Step],
    published_topics: tuple[str, ...] = (),
    subscriptions: tuple[Subscription, ...] = (),
    **other_fields: Any,
) -> LoopSpec:
    """Adds the topics of the arm's own body, of its peers', and of the robots that they carry, to those given."""
    peers = list_peers(rig, config)
    peer_subscriptions = (
        Subscription(peer.field, peer.config, get_body_field(peer.config) if peer.config else None) for peer in peers
    )
    backbone_fields = [("backbone", config), *((peer.backbone_field, peer.config) for peer in peers)]
    backbone_subscriptions = (
        Subscription(field, robot, "backbone")
        for field, arm in backbone_fields
        if field and arm and (robot := find_mounted_robot(rig, arm))
    )
    if find_mounted_robot(rig, config):
        published_topics = (*published_topics, "tool_limits")
    return LoopSpec(
        build_record_dtype(fields, config, peers),
        make_step,
        stale_timeout_s=0.1 + 2 / config.rate_hz,
        published_topics=(get_body_field(config), *published_topics),
        subscriptions=(*subscriptions, *peer_subscriptions, *backbone_subscriptions),
        truth_dtype=build_dtype(Truth, joint_count=config.joint_count),
        queries=QUERIES,
        check_setpoint=make_stream_checker(config),
        calibration_keys=(f"{config.name}.calibration",),
        **other_fields,
    )
