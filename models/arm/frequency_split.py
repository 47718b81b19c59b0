"""The share of the tissue's motion that an arm takes while the robot that it carries takes the rest.

The slow part is the forecast after a second-order Butterworth low-pass filter. The forecast is read further ahead by
the filter's delay, so the slow part has no lag; that delay is what the latency leaves of the forecast's horizon. Of the
fast part, the arm takes the fraction that exceeds the carried robot's range, speed or acceleration.
"""

import math
from typing import Annotated, TypedDict

from ..geometry import Vector, add, dot, scale, store_components, subtract, to_vector
from ..kernel import kernel
from ..prediction.curve import HORIZON_S, KNOT_INTERVAL_S
from ..record_fields import Float64
from .compensation import Compensation, compute_displacement, differentiate_samples
from .crossfade import sample_crossfade
from .history import interpolate_position

_MIN_FILTER_DELAY_S = 0.25
_MAX_FILTER_DELAY_S = 0.4
_DEMAND_TIME_CONSTANT_S = 2.0
_FRACTION_TIME_CONSTANT_S = 0.5
_CREST_FACTOR = 3.0  # of a heartbeat's peak to its RMS, with a margin for the arm's own error
_DIFFERENCE_STEP_NS = round(KNOT_INTERVAL_S * 1e9)


class FrequencySplit(TypedDict):
    """Each pair of rows is across the shaft and then along it. The columns are travel, speed and acceleration."""

    capacity: Annotated[Float64, 2, 3]  # of the carried robot's tip, from the middle of its range
    mean_square_demand: Annotated[Float64, 2, 3]
    arm_fraction: Annotated[Float64, 2]  # of the fast part
    filter_delay_s: Float64
    slow_m: Annotated[Float64, 3]
    slow_m_s: Annotated[Float64, 3]


def reset_split(split: FrequencySplit, forecast_lead_s: float) -> None:
    """`forecast_lead_s` is the longest time from a curve's first knot until a command from it takes effect."""
    split["filter_delay_s"] = min(max(HORIZON_S - forecast_lead_s, _MIN_FILTER_DELAY_S), _MAX_FILTER_DELAY_S)
    split["slow_m"] = 0.0
    split["slow_m_s"] = 0.0
    split["mean_square_demand"] = 0.0
    split["arm_fraction"] = split["capacity"][:, 0] == 0


@kernel
def compute_arm_share(
    split: FrequencySplit, compensation: Compensation, command_m: Vector, axis: Vector, now_ns: int, period_s: float
) -> Vector:
    """Return the arm's part of `command_m`, which it would follow alone. `axis` is the shaft's. Call once per tick."""
    lead_s = compensation["latency_s"] + split["filter_delay_s"]
    input_m = compute_displacement(compensation, now_ns, sample_crossfade(compensation["crossfade"], now_ns, lead_s))
    # Backward Euler, which is stable at any rate.
    cutoff_rad_s = math.sqrt(2.0) / split["filter_delay_s"]
    phase = cutoff_rad_s * period_s
    slow_m = to_vector(split["slow_m"])
    slow_m_s = add(to_vector(split["slow_m_s"]), subtract(input_m, slow_m), cutoff_rad_s * phase)
    slow_m_s = scale(slow_m_s, 1.0 / (1.0 + math.sqrt(2.0) * phase + phase**2))
    slow_m = add(slow_m, slow_m_s, period_s)
    store_components(split["slow_m"], slow_m)
    store_components(split["slow_m_s"], slow_m_s)

    fast_m = subtract(command_m, slow_m)
    _update_fractions(split, compensation, fast_m, axis, period_s)
    lateral_fraction, axial_fraction = split["arm_fraction"]
    return add(add(slow_m, fast_m, lateral_fraction), axis, (axial_fraction - lateral_fraction) * dot(fast_m, axis))


@kernel
def _update_fractions(
    split: FrequencySplit, compensation: Compensation, fast_m: Vector, axis: Vector, period_s: float
) -> None:
    """The speed and the acceleration are the measured ones, since a predictor that is still learning has neither."""
    history = compensation["tissue_history"]
    stamp_ns = compensation["detection_ns"]
    velocity, acceleration = differentiate_samples(
        interpolate_position(history, stamp_ns - 2 * _DIFFERENCE_STEP_NS),
        interpolate_position(history, stamp_ns - _DIFFERENCE_STEP_NS),
        interpolate_position(history, stamp_ns),
        KNOT_INTERVAL_S,
    )
    demands = fast_m, velocity, acceleration
    for row in range(2):
        carried_fraction = 1.0
        for column in range(3):
            axial_square = dot(demands[column], axis) ** 2
            square = axial_square if row else max(0.0, dot(demands[column], demands[column]) - axial_square)
            mean_square = split["mean_square_demand"][row, column]
            mean_square += (square - mean_square) * period_s / _DEMAND_TIME_CONSTANT_S
            split["mean_square_demand"][row, column] = mean_square
            peak = _CREST_FACTOR * math.sqrt(mean_square) + 1e-12
            carried_fraction = min(carried_fraction, split["capacity"][row, column] / peak)
        change = 1.0 - carried_fraction - split["arm_fraction"][row]
        split["arm_fraction"][row] += change * period_s / _FRACTION_TIME_CONSTANT_S
