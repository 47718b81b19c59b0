"""The kernels that turn a streamed setpoint into the line that the loop's target follows."""

import cmath
from typing import TypedDict

from ....models.continuum.link_algebra import LinkVector
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.kernel import kernel
from ....models.record_fields import Bool, Float64, Int64
from ...loop.step import INTERPOLATE, JP
from .record import ContinuumRecord
from .state import ContinuumState

SERVO_EXPIRY_S = 0.1
INTERPOLATE_EXPIRY_S = 0.5


class StreamState(TypedDict):
    """Describes the last setpoint."""

    due_ns: Int64  # of the tick that accepted it
    interval_s: Float64  # since the one before it, up to the expiry time
    is_interpolated: Bool
    end: LinkVector


@kernel(_nrt=False)
def load_setpoint(record: ContinuumRecord, state: ContinuumState, stream: StreamState) -> int:
    """Renew the stream's expiry, and return the space of the record's `setpoint`. For joints, also set `end`."""
    setpoint = record["setpoint"]
    stream["is_interpolated"] = setpoint["level"] == INTERPOLATE
    expiry_s = INTERPOLATE_EXPIRY_S if stream["is_interpolated"] else SERVO_EXPIRY_S
    stream["interval_s"] = min(max((record["due_ns"] - stream["due_ns"]) * 1e-9, 1e-6), expiry_s)
    stream["due_ns"] = record["due_ns"]
    state["expires_ns"] = record["due_ns"] + round(expiry_s * 1e9)
    if setpoint["space"] == JP:
        angles = record["goal_angles_rad"]
        for joint in range(len(angles)):
            angles[joint] = setpoint["values"][joint]
        for link in range(state["link_count"]):
            if link < state["segment_count"]:
                stream["end"][link] = cmath.rect(angles[2 * link + 1], angles[2 * link])
            else:
                centre_m = state["controller"]["routing"]["stage_centre_m"]
                stream["end"][link] = (angles[2 * link] - centre_m) / STAGE_M_PER_RAD
    return int(setpoint["space"])


@kernel(_nrt=False)
def set_stream_line(state: ContinuumState, stream: StreamState, is_cartesian: bool) -> bool:
    """Set the line to `end`. Return whether the loop is already streaming in that space."""
    continues = state["mode"] == ContinuumMode.STREAMING and state["tip"]["is_cartesian"] == is_cartesian
    for link in range(state["link_count"]):
        # Interpolate a slow stream linearly, so that each setpoint is reached when the next is due.
        is_continuous = continues and stream["is_interpolated"]
        state["line_start"][link] = state["line_end"][link] if is_continuous else stream["end"][link]
        state["line_end"][link] = stream["end"][link]
    state["tip"]["is_cartesian"] = is_cartesian
    state["line_start_ns"] = stream["due_ns"]
    state["line_duration_s"] = stream["interval_s"]
    return bool(continues)
