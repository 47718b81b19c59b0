"""Corrects the camera's forecast with the surface that the force shows, which has no camera latency.

The innovation is that surface minus the camera's estimate for the same instant. Its weight is the least-squares gain
from past innovations to the forecast errors that followed. It is at most 1, so the loop is stable for any compliance
estimate below twice the true value.
"""

import math
from typing import TypedDict

from ..arm.history import History, append_sample, interpolate_position
from ..kernel import kernel
from ..record_fields import Float64

_WEIGHT_WINDOW_S = 6.0
_ERROR_WINDOW_S = 0.7
_INNOVATION_NOISE_M = 0.00003


class InnovationFilter(TypedDict):
    history: History  # of the forecast and the innovation, stamped with the time that was forecast
    covariance_m2: Float64
    variance_m2: Float64
    forecast_variance_m2: Float64  # of the camera's forecast, against its own later estimate


@kernel(_nrt=False)
def update_innovation(
    state: InnovationFilter,
    stamp_ns: int,
    estimate_m: float,
    innovation_m: float,
    forecast_ns: int,
    forecast_m: float,
    period_s: float,
) -> float:
    """Return the correction of `forecast_m`, which is for `forecast_ns`. The other values are for `stamp_ns`."""
    append_sample(state["history"], forecast_ns, (forecast_m, innovation_m, 0.0))
    past_forecast_m, past_innovation_m, _ = interpolate_position(state["history"], stamp_ns)
    error_m = estimate_m - past_forecast_m
    state["forecast_variance_m2"] -= (error_m**2 - state["forecast_variance_m2"]) * math.expm1(
        -period_s / _ERROR_WINDOW_S
    )
    fraction = period_s / _WEIGHT_WINDOW_S
    state["covariance_m2"] += fraction * (past_innovation_m * (error_m + innovation_m) - state["covariance_m2"])
    state["variance_m2"] += fraction * (past_innovation_m**2 - state["variance_m2"])
    weight = state["covariance_m2"] / (state["variance_m2"] + _INNOVATION_NOISE_M**2)
    return float(min(max(weight, 0.0), 1.0) * innovation_m)
