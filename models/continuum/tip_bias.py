"""A Kalman filter of the tip's bias: its measured position less the shape model's, in the base frame.

Loads, friction and a wrong stiffness make the bias a smooth function of the joints. So the state is the bias and its
slope in each joint, which predicts the bias through the measurement's latency and through its loss. The three axes
share one covariance.
"""

import math
from typing import Annotated, TypedDict

from ..geometry import Vector, norm, store_components, subtract
from ..kernel import Array, kernel
from ..record_fields import Bool, Float64, Int64
from .robot import MAX_LINK_COUNT

_STATE_COUNT = 1 + 2 * MAX_LINK_COUNT
_NOISE_M = 1e-4
_DRIFT_M2_S = 1e-4**2  # the bias's random walk in time
# As fractions of the robot's length.
_MAX_BIAS = 0.15  # beyond it, the measurement is of another object, or the base's pose is wrong
_SLOPE = 0.03  # the slope's initial deviation per rad, and its random walk over 1 rad of travel
_HYSTERESIS = 0.001  # the bias's random walk over 1 rad of travel
_MAX_PREDICTION_RAD = 0.3
_GATE_DEVIATIONS = 6.0
_MAX_REJECTION_COUNT = 3  # consecutive outliers, after which the bias is taken to have stepped


class TipBiasFilter(TypedDict):
    component_count: Int64  # of the links, as real numbers
    length_m: Float64
    has_estimate: Bool
    stamp_ns: Int64
    rejection_count: Int64
    components: Annotated[Float64, 2 * MAX_LINK_COUNT]  # at the last measurement
    state: Annotated[Float64, _STATE_COUNT, 3]
    covariance: Annotated[Float64, _STATE_COUNT, _STATE_COUNT]
    row: Annotated[Float64, _STATE_COUNT]


@kernel
def predict_bias(bias_filter: TipBiasFilter, components: Array) -> Vector:
    """Return the bias at `components`. It is zero before any measurement, and continuous between measurements."""
    if not bias_filter["has_estimate"]:
        return 0.0, 0.0, 0.0
    row = bias_filter["row"]
    _fill_transition(bias_filter, components)
    state = bias_filter["state"]
    x = 0.0
    y = 0.0
    z = 0.0
    for index in range(1 + bias_filter["component_count"]):
        x += row[index] * state[index, 0]
        y += row[index] * state[index, 1]
        z += row[index] * state[index, 2]
    return x, y, z


@kernel
def update_bias(bias_filter: TipBiasFilter, stamp_ns: int, components: Array, bias_m: Vector) -> None:
    """Add the measurement `bias_m`, which was taken at `components`, unless it is implausible or an outlier."""
    length_m = bias_filter["length_m"]
    if not norm(bias_m) < _MAX_BIAS * length_m:
        return
    size = 1 + bias_filter["component_count"]
    state = bias_filter["state"]
    covariance = bias_filter["covariance"]
    row = bias_filter["row"]
    if not bias_filter["has_estimate"]:
        state.fill(0.0)
        covariance.fill(0.0)
        for index in range(size):
            covariance[index, index] = ((_SLOPE if index else _MAX_BIAS) * length_m) ** 2
    else:
        store_components(state[0], predict_bias(bias_filter, components))
        _propagate_covariance(bias_filter, _fill_transition(bias_filter, components), stamp_ns)
    bias_filter["has_estimate"] = True
    bias_filter["stamp_ns"] = stamp_ns
    for index in range(size - 1):
        bias_filter["components"][index] = components[index]

    innovation = subtract(bias_m, (state[0, 0], state[0, 1], state[0, 2]))
    if norm(innovation) > _GATE_DEVIATIONS * math.sqrt(covariance[0, 0] + _NOISE_M**2):
        bias_filter["rejection_count"] += 1
        if bias_filter["rejection_count"] <= _MAX_REJECTION_COUNT:
            return
        covariance[0, 0] += norm(innovation) ** 2
    bias_filter["rejection_count"] = 0
    variance_m2 = covariance[0, 0] + _NOISE_M**2
    for index in range(size):
        row[index] = covariance[0, index]
    for index in range(size):
        for axis in range(3):
            state[index, axis] += row[index] / variance_m2 * innovation[axis]
        for other in range(size):
            covariance[index, other] -= row[index] * row[other] / variance_m2


@kernel
def _fill_transition(bias_filter: TipBiasFilter, components: Array) -> float:
    """Set `row` to the map from the state to the bias at `components`, and return the distance to there."""
    row = bias_filter["row"]
    squared_distance = 0.0
    for index in range(bias_filter["component_count"]):
        row[1 + index] = components[index] - bias_filter["components"][index]
        squared_distance += row[1 + index] ** 2
    distance_rad = math.sqrt(squared_distance)
    if distance_rad > _MAX_PREDICTION_RAD:
        for index in range(bias_filter["component_count"]):
            row[1 + index] *= _MAX_PREDICTION_RAD / distance_rad
    row[0] = 1.0
    return distance_rad


@kernel
def _propagate_covariance(bias_filter: TipBiasFilter, distance_rad: float, stamp_ns: int) -> None:
    size = 1 + bias_filter["component_count"]
    covariance = bias_filter["covariance"]
    row = bias_filter["row"]
    for column in range(size):
        for index in range(1, size):
            covariance[0, column] += row[index] * covariance[index, column]
    slope_m2 = (_SLOPE * bias_filter["length_m"]) ** 2
    for index in range(1, size):
        covariance[0, 0] += row[index] * covariance[0, index]
        covariance[index, 0] = covariance[0, index]
        # A slope that no motion reveals would otherwise grow uncertain without bound.
        covariance[index, index] += distance_rad * max(0.0, slope_m2 - 0.25 * covariance[index, index])
    covariance[0, 0] += (
        _DRIFT_M2_S * (stamp_ns - bias_filter["stamp_ns"]) * 1e-9
        + (_HYSTERESIS * bias_filter["length_m"]) ** 2 * distance_rad
        + slope_m2 * distance_rad**3
    )
