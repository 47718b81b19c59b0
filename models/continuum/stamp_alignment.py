"""Estimates the delay that the stamps of the tip's measurements omit, by comparing them with the encoders.

In motion, such a delay looks like a bias that is proportional to the velocity. Correcting it would close a loop through
the measurement's latency, which 20 ms makes unstable. The comparison itself is open-loop.
"""

import math
from typing import TypedDict

from ..arm.feedback import LATENCY, Feedback, make_delay_feedback, update_feedback
from ..arm.history import History, append_sample, interpolate_position
from ..geometry import Vector, distance
from ..kernel import kernel
from ..record_fields import Int64

HISTORY_INTERVAL_NS = 2_000_000
"""So that a history spans 2 s."""
_INITIAL_DEVIATION_S = 0.03
_JITTER_S = 0.002  # of each stamp, and of the tip's motion against the encoders'
_SPEED_SPAN_NS = 80_000_000
_MAX_TIMING_ERROR_M = 5e-5


class StampAlignment(TypedDict):
    history_ns: Int64
    feedback: Feedback
    history: History  # of the marker, by the encoders


def reset_alignment(alignment: StampAlignment) -> None:
    alignment["feedback"] = make_delay_feedback(0.0)
    alignment["feedback"]["covariance"][LATENCY, LATENCY] = _INITIAL_DEVIATION_S**2
    alignment["history"]["count"] = 0
    alignment["history_ns"] = 0


@kernel
def add_encoder_sample(alignment: StampAlignment, stamp_ns: int, marker_m: Vector) -> None:
    if stamp_ns - alignment["history_ns"] >= HISTORY_INTERVAL_NS:
        alignment["history_ns"] = stamp_ns
        append_sample(alignment["history"], stamp_ns, marker_m)


@kernel
def align_stamp(alignment: StampAlignment, stamp_ns: int, measured_m: Vector) -> int:
    """Return when the marker was at `measured_m`, or 0 if it moved too fast for how well that time is known."""
    feedback = alignment["feedback"]
    history = alignment["history"]
    update_feedback(feedback, stamp_ns, measured_m, history)
    aligned_ns = stamp_ns - int(feedback["estimate"][LATENCY] * 1e9)
    travel_m = distance(
        interpolate_position(history, aligned_ns), interpolate_position(history, aligned_ns - _SPEED_SPAN_NS)
    )
    deviation_s = math.sqrt(feedback["covariance"][LATENCY, LATENCY] + _JITTER_S**2)
    timing_error_m = travel_m / (_SPEED_SPAN_NS * 1e-9) * deviation_s
    return 0 if feedback["outlier_count"] or timing_error_m > _MAX_TIMING_ERROR_M else aligned_ns
