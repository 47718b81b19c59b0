"""The messages that loops publish. Positions are in the world frame, and a stamp of 0 means never."""

from typing import Annotated, TypedDict

from ...models.arm.teleoperation import VirtualFixtures
from ...models.prediction.curve import KNOT_COUNT
from ...models.record_fields import Float32, Float64, Int64, UInt8, build_dtype

MAX_JOINT_COUNT = 7
PATH_POSE_COUNT = 6


class ServoTopic(TypedDict):
    """`servo`: the camera's measurements, and the tissue's forecast."""

    exposure_ns: Int64  # of the latest frame; it repeats on a tick that brought no frame
    tissue_m: Annotated[Float64, 3]  # each marker as last measured, never filtered
    tool_m: Annotated[Float64, 3]
    tissue_valid: UInt8  # the marker was measured in this frame
    tool_valid: UInt8
    tissue_seen_ns: Int64  # the exposure of `tissue_m`, and so the time of the curve's first knot
    curve_m: Annotated[Float64, KNOT_COUNT, 3]  # the tissue's forecast, unchanged while the marker is not detected
    tissue_selected_ns: Int64  # changes when another point of the surface is selected; always 0 for a marker


class SurfaceTopic(TypedDict):
    """`surface`: the last measurement of the point that the camera tracks without a marker."""

    exposure_ns: Int64  # of that measurement
    valid: UInt8  # the point was measured in the latest frame
    position_m: Annotated[Float64, 3]
    normal: Annotated[Float64, 3]  # a unit vector, on the camera's side of the surface
    pixel: Annotated[Float64, 2]  # in the left image


class TipMarkerTopic(TypedDict):
    """`tip_marker`: the last measurement of a continuum robot's marker. It is small, since it is recorded at 1 kHz."""

    exposure_ns: Int64
    position_m: Annotated[Float64, 3]


class BodyTopic(TypedDict):
    """`arm_body` and `tissue_body`: what every other arm must keep clear of."""

    stamp_ns: Int64
    tip_m: Annotated[Float64, 3]  # by the encoders
    stop_m: Annotated[Float64, 3]  # where the tip would stop if it braked now
    margin_m: Float64  # how far that point can move before another arm reads the next message
    lifts_clearance: UInt8  # the arm is in contact mode, so the tissue that it follows may touch its tool
    has_path: UInt8  # 0 in earlier recordings
    # The joint angles that it may yet pass through: the encoders', the commands in flight, and where it would stop.
    path_rad: Annotated[Float32, PATH_POSE_COUNT, MAX_JOINT_COUNT]
    settled_ns: Int64  # by when it has finished that path, if it gets no further command


class FlangeTopic(TypedDict):
    """`flange`: the poses of the flange of an arm that carries a continuum robot. Attitudes are x, y, z, w."""

    stamp_ns: Int64  # of the encoders' reading
    measured_m: Annotated[Float64, 3]
    measured_attitude: Annotated[Float64, 4]
    due_ns: Int64  # of the tick that sent the setpoint
    setpoint_m: Annotated[Float64, 3]
    setpoint_attitude: Annotated[Float64, 4]


class GuideTopic(TypedDict):
    """`guide`: when the arm began to follow, or 0, and the bounds on the operator's offset."""

    engaged_ns: Int64
    walls: VirtualFixtures


class OperatorTopic(TypedDict):
    """`operator`: the motion commanded since `engaged_ns`, which keeps an old offset out of a new `follow`."""

    engaged_ns: Int64
    offset_m: Annotated[Float64, 3]
    turn: Annotated[Float64, 4]  # a quaternion


class PoseTopic(TypedDict):
    """`pose`: a sensor's last measured pose."""

    stamp_ns: Int64
    position_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]  # a quaternion x, y, z, w; zero if only a position is measured
    valid: UInt8  # the pose was measured in the sensor's latest sample, which is recent


class WrenchTopic(TypedDict):
    """`wrench`: a sensor's force and torque, in its own frame."""

    stamp_ns: Int64
    force_n: Annotated[Float64, 3]
    torque_nm: Annotated[Float64, 3]
    valid: UInt8  # the sensor's latest sample is recent and finite


SERVO_TOPIC = build_dtype(ServoTopic)
TIP_MARKER_TOPIC = build_dtype(TipMarkerTopic)
BODY_TOPIC = build_dtype(BodyTopic)
GUIDE_TOPIC = build_dtype(GuideTopic)
