"""Distinguishes a single-frame depth outlier from real motion.

A heart can move further in one frame than most outliers, so the innovation detects only the largest. However, the
diameter computed from a marker's angular size and stereo range is constant in real motion, and changes in an outlier.
"""

import math
from typing import TypedDict

from ..kernel import kernel
from ..record_fields import Float64, Int64


class OutlierState(TypedDict):
    frame_count: Int64
    rejection_count: Int64
    diameter_m: Float64
    mean_range_error_m: Float64
    mean_innovation_m: Float64


_THRESHOLD_FACTOR = 6.0  # times the mean absolute deviation, which an undetected outlier inflates less than a variance
_MIN_RANGE_THRESHOLD_M = 0.0005
_MIN_INNOVATION_THRESHOLD_M = 0.004
_PRIOR_FRAMES = 5
_WINDOW_FRAMES = 50


@kernel
def is_outlier(state: OutlierState, innovation_m: float, diameter_m: float, range_m: float, strict: bool) -> bool:
    """`innovation_m` is the distance from the predicted position, or NaN after a gap. `frame_count` = 0 resets `state`.

    Unless `strict`, accept a large innovation in its second frame, and a size change (from lighting) in its third.
    """
    if not state["frame_count"]:
        state["diameter_m"] = diameter_m
        state["rejection_count"] = 0
        # priors: a clean image of a fast heart
        state["mean_range_error_m"] = 0.0004
        state["mean_innovation_m"] = 0.002
    range_error_m = (
        abs(diameter_m / state["diameter_m"] - 1) * range_m
    )  # the error in range that would explain the size
    range_threshold_m = max(_MIN_RANGE_THRESHOLD_M, _THRESHOLD_FACTOR * state["mean_range_error_m"])
    innovation_threshold_m = max(_MIN_INNOVATION_THRESHOLD_M, _THRESHOLD_FACTOR * state["mean_innovation_m"])
    max_rejection_count = 2 if range_error_m > range_threshold_m else 1 if innovation_m > innovation_threshold_m else 0
    if max_rejection_count and (strict or state["rejection_count"] < max_rejection_count):
        state["rejection_count"] += 1
        return True
    state["rejection_count"] = 0
    state["frame_count"] += 1
    smoothing_factor = 1 / min(state["frame_count"] + _PRIOR_FRAMES, _WINDOW_FRAMES)
    state["mean_range_error_m"] += smoothing_factor * (
        min(range_error_m, range_threshold_m) - state["mean_range_error_m"]
    )
    if not math.isnan(innovation_m):
        state["mean_innovation_m"] += smoothing_factor * (
            min(innovation_m, innovation_threshold_m) - state["mean_innovation_m"]
        )
    state["diameter_m"] += (diameter_m - state["diameter_m"]) * (1.0 if max_rejection_count else 0.3)
    return False
