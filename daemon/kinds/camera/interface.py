"""The points that a camera tracks."""

import math

from ....configs.markers import find_markers
from ....configs.rig import Rig
from ...api.messages import PoseReply
from ...ipc.errors import StateError
from ...loop.spec import RecordQuery
from ..interface import DeviceInterface


def _make_pose_reply(stamp_ns: int, position_m: list[float], is_valid: int) -> PoseReply:
    if not is_valid:
        raise StateError("the marker was not detected in this frame")
    return PoseReply(stamp_ns / 1e9, position_m, [[math.nan] * 3] * 3)


def _make_tip_reply(stamp_ns: int, position_m: list[float], detection_ns: int) -> PoseReply:
    return _make_pose_reply(stamp_ns, position_m, detection_ns == stamp_ns)


_QUERIES = {
    "tissue": RecordQuery(("servo.exposure_ns", "servo.tissue_m", "servo.tissue_valid"), _make_pose_reply),
    "tool": RecordQuery(("servo.exposure_ns", "servo.tool_m", "servo.tool_valid"), _make_pose_reply),
    "tip": RecordQuery(("servo.exposure_ns", "tip_marker.position_m", "tip_marker.exposure_ns"), _make_tip_reply),
}


def describe_interface(rig: Rig) -> DeviceInterface:
    return DeviceInterface(marker_queries={name: _QUERIES[name] for name in find_markers(rig)})
