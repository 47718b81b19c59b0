"""The continuum loop's record."""

from typing import Annotated

import numpy as np

from ....configs.continuum import Continuum
from ....hal.tendons import TendonCommand, TendonReading
from ....models.continuum.tendons import compute_tendon_capacity
from ....models.record_fields import Float32, Float64, Int64, UInt8, build_dtype
from ...ipc.topics import PoseTopic, TipMarkerTopic
from ...loop.step import DEFAULT_VALUE_COUNT, Setpoint, TickHeader
from ...loop.trajectory import DEFAULT_AXIS_COUNT, TrajectorySegment


class ContinuumRecord(TickHeader):
    reading: TendonReading
    command: TendonCommand
    setpoint: Setpoint
    segment: TrajectorySegment
    path_origin_ns: Int64
    tip_marker: TipMarkerTopic
    # Each segment's bend q2·(cos q1, sin q1), and then the insertion, with m and N for rad and N·m.
    bend: Annotated[Float64, "joint_count"]
    rate: Annotated[Float64, "joint_count"]
    setpoint_bend: Annotated[Float64, "joint_count"]
    setpoint_rate: Annotated[Float64, "joint_count"]
    disturbance_nm: Annotated[Float64, "joint_count"]
    surplus_m: Float64  # tendon wound in that no bend explains, in the segment with the most; below zero, slack
    tip_expected_m: Annotated[Float64, 3]  # predicted from the encoders, in the world frame
    tip_error_m: Annotated[Float64, 3]  # `tip_marker` minus its predicted position; NaN before any detection
    mode: UInt8
    source: UInt8  # the `FeedbackSource` of this tick
    trouble: UInt8  # the `FallbackReason`, if that is not the requested source
    overran: UInt8  # a plug-in exceeded its time budget; an input in replay
    gain_fraction: Float32  # of the designed bandwidth, in use on this tick
    frozen_s: Float32  # how long the counts have been constant although the robot cannot have stopped
    goal_angles_rad: Annotated[
        Float64, "joint_count"
    ]  # the last requested q1 and q2, which define the plane of a zero bend
    tip_marker_state: UInt8  # a `TopicState`
    tip_pose: PoseTopic  # from a sensor on the tip, which replaces `tip_marker`
    tip_pose_state: UInt8
    # Poses of the tip in the base frame, with quaternions (x, y, z, w).
    tip_m: Annotated[Float64, 3]  # from the shape model, corrected by any measurement
    tip_attitude: Annotated[Float64, 4]
    setpoint_tip_m: Annotated[Float64, 3]  # the desired tip
    setpoint_tip_attitude: Annotated[Float64, 4]


def build_record_dtype(config: Continuum, fields: type[ContinuumRecord] = ContinuumRecord) -> np.dtype:
    capacity = compute_tendon_capacity(config.motor_count)
    joint_count = config.joint_count
    return build_dtype(
        fields,
        tendon_capacity=capacity,
        value_count=max(DEFAULT_VALUE_COUNT, capacity),
        joint_count=joint_count,
        axis_count=max(DEFAULT_AXIS_COUNT, joint_count),
    )
