"""The loop of an arm that carries a continuum robot."""

import dataclasses

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.camera import Camera
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ....hal.mounting import fix_base_at_start_pose
from ....models.arm.frequency_split import reset_split
from ....models.kernel import compile_entry_point
from ....models.record_fields import UInt8
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.centring_topic import CentringTopic
from ...ipc.loop_messages import Path
from ...ipc.subscriptions import Subscription
from ...ipc.tool_topics import BackboneTopic, ToolLimitsTopic
from ...ipc.topics import FlangeTopic
from ...loop.spec import LoopSpec
from . import step as arm_step
from .carrier_following import compute_shared_command, pack_shared_state
from .flange import store_flange_poses
from .records import ArmRecord


class CarrierRecord(ArmRecord):
    flange: FlangeTopic
    tool_limits: ToolLimitsTopic
    centring: CentringTopic
    centring_state: UInt8
    backbone: BackboneTopic
    backbone_state: UInt8


class CarrierStep(arm_step.ArmStep):
    FIELDS = CarrierRecord

    def __init__(self, rig: Rig, config: ArmConfig) -> None:
        self._tool_m = np.array(config.tool_m)
        robot = find_mounted_robot(rig, config)
        assert robot
        self._carried_name = robot.name
        camera = rig.select_device(Camera)
        self._frame_period_s = 1 / camera.rate_hz if camera else 0.0
        self._shared_state = pack_shared_state(config, robot, fix_base_at_start_pose(rig, robot))
        self._shared_engagement_ns = -1
        """The `engaged_ns` of the last `follow` that began with the carried robot's."""
        super().__init__(rig, config)
        self._compute_shared_command = compile_entry_point(
            compute_shared_command,
            self._shared_state,
            self._follow_state,
            self._compensation,
            self._chain,
            self._limiter_state,
            self._goal,
            self._warm_up_kernels(),
        )

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: CarrierRecord) -> None:  # type: ignore[override]
        last_engaged_ns = int(self._follow_state["engaged_ns"])
        super().accept_goal(goal, record)
        engaged_ns = int(self._follow_state["engaged_ns"])
        is_combined = isinstance(goal, FollowRequest) and goal.robot == self._carried_name
        has_centring = record["centring"]["engaged_ns"] and not record["centring_state"]
        if engaged_ns != last_engaged_ns and is_combined and has_centring:
            self._shared_engagement_ns = engaged_ns
            self._shared_state["centring"] = record["centring"]
            compensation = self._compensation
            camera_latency_s = (self._follow_state["detection_arrival_ns"] - compensation["detection_ns"]) * 1e-9
            lead_s = camera_latency_s + self._frame_period_s + compensation["latency_s"]
            reset_split(self._shared_state["split"], lead_s)

    def _compute_follow_command(self, record: ArmRecord) -> int:
        follow_state = self._follow_state
        if follow_state["engaged_ns"] != self._shared_engagement_ns:
            return super()._compute_follow_command(record)
        return self._compute_shared_command(
            self._shared_state, follow_state, self._compensation, self._chain, self._limiter_state, self._goal, record
        )

    def estimate_state(self, record: CarrierRecord) -> None:  # type: ignore[override]
        super().estimate_state(record)
        self._publish_flange(record)

    def limit_command(self, record: CarrierRecord) -> None:  # type: ignore[override]
        try:
            super().limit_command(record)
        finally:  # the topic is also published on a tick that faults
            self._publish_flange(record)

    def _publish_flange(self, record: CarrierRecord) -> None:
        views = self._get_views(record)
        store_flange_poses(record["flange"], views.poses, self._tool_m, views.reading["stamp_ns"], record["due_ns"])


def make_loop_spec(rig: Rig, config: ArmConfig) -> LoopSpec:
    spec = arm_step.make_loop_spec(rig, config, CarrierStep)
    return dataclasses.replace(
        spec,
        published_topics=(*spec.published_topics, "flange"),
        subscriptions=(*spec.subscriptions, Subscription("centring", find_mounted_robot(rig, config))),
    )
