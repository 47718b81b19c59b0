"""The regularised inverse of an arm's response, as an FIR filter on the tissue's measured past and forecast future.

With H the response about its mean delay and G the filter, the taps minimise the sum over frequency of

    S(f) (|H G - 1|² + acceleration_penalty · f⁴ |G|²) + regularisation · |G - 1|²

where S is the measured power of the tissue's motion relative to a camera's noise. So G is 1 for a pure delay, and near
1 wherever the tissue does not move or the arm does not respond. The filter has no feedback, so it cannot be unstable.

An inverse needs more acceleration than the motion itself, and a command that the limit stage clips is also delayed. So
the acceleration penalty is adapted until the limit stage's error is a small fraction of the filter's own.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ..cholesky import factorise_cholesky, solve_cholesky
from ..geometry import ZERO, add, distance, store_components, subtract, to_vector
from ..kernel import Array, kernel
from ..prediction.curve import HORIZON_S, KNOT_COUNT, KNOT_INTERVAL_S
from ..record_fields import Float64, Int64
from .history import History, interpolate_position
from .response import compute_frequency_response
from .spectrum import BIN_COUNT, FREQUENCIES_HZ, Spectrum, update_spectrum

MAX_GAIN = 7.0
"""The filter amplifies no frequency by more than this."""
_TARGET_DEVIATION = 0.85 * (MAX_GAIN - 1)  # of G from 1, above which the regularisation increases
_KNOT_INTERVAL_NS = round(KNOT_INTERVAL_S * 1e9)
_PAST_KNOT_COUNT = 15
_FUTURE_KNOT_COUNT = 6
_KNOT_OFFSETS = np.r_[-_PAST_KNOT_COUNT:0, 1 : _FUTURE_KNOT_COUNT + 1]
_OFFSET_COUNT = len(_KNOT_OFFSETS)
_NOISE_PER_BIN_M2 = 3e-5**2 / BIN_COUNT
_READING_SPAN_S = 2 * KNOT_INTERVAL_S  # a curve is read until the next one has faded in
_BEYOND_HORIZON_PENALTY = 1e6
_MIN_ACCELERATION_PENALTY = 1e-3
_MAX_LOG_PENALTY = math.log(1e5)
_ACCELERATION_WEIGHTS = (FREQUENCIES_HZ / 10) ** 4
_LIMITING_ERROR_RATIO = 0.35
_MAX_ALLOWED_ERROR_M = 0.00025
_MAX_LIMITING_ERROR_M = 0.001  # so that one long deviation is soon forgotten
_LIMITING_TIME_CONSTANT_S = 0.5
_PENALTY_RATE_PER_S = 0.7
_FULL_PENALTY_WEIGHT = 0.1  # the penalty fades out as the response's largest weight falls below this
_MIN_WEIGHT = 1e-6
_TRAVEL_KNOT = 3
_TRAVEL_TIME_CONSTANT_S = 1.0
_FULL_TRAVEL_RATIO = 0.7
# Each tap multiplies a difference from the central knot, so that the steady-state gain is exactly 1.
_FILTER_PHASORS = np.exp(2j * np.pi * np.outer(FREQUENCIES_HZ, _KNOT_OFFSETS * KNOT_INTERVAL_S)) - 1
_LAG_COSINES = np.cos(2 * np.pi * np.outer(FREQUENCIES_HZ, np.arange(_OFFSET_COUNT + 1) * KNOT_INTERVAL_S))


class InverseFilter(TypedDict):
    stamp_ns: Int64  # of the latest measurement, or 0
    spectrum: Spectrum
    # The mean distances that the forecast and the tissue cover in `_TRAVEL_KNOT` knot intervals.
    forecast_travel_m: Float64
    measured_travel_m: Float64
    log_regularisation: Float64
    log_penalty: Float64  # of the acceleration penalty divided by its minimum
    # Mean square errors: that which the limit stage causes, and that which the filter leaves by design.
    limiting_error_m2: Float64
    filter_error_m2: Float64
    taps: Annotated[Float64, _OFFSET_COUNT]
    correction_m: Annotated[Float64, KNOT_COUNT, 3]  # the filtered curve minus the curve
    # Scratch.
    frequency_response: Annotated[Float64, BIN_COUNT, 2]  # real and imaginary parts
    autocorrelation: Annotated[Float64, _OFFSET_COUNT + 1]
    normal_matrix: Annotated[Float64, _OFFSET_COUNT, _OFFSET_COUNT]
    past_m: Annotated[Float64, _PAST_KNOT_COUNT, 3]


@kernel(_nrt=False)
def update_inverse(
    inverse: InverseFilter,
    weights: Array,
    latency_s: float,
    measurements: History,
    stamp_ns: int,
    now_ns: int,
    curve_m: Array,
) -> None:
    """Set `correction_m` for the forecast `curve_m`, and the response that `weights` and `latency_s` describe.

    `stamp_ns` is the time of the curve's first knot, and of the latest of `measurements`.
    """
    _update_statistics(inverse, measurements, stamp_ns, curve_m)
    max_weight = 0.0
    for weight in weights:
        max_weight = max(max_weight, abs(weight))
    if max_weight < _MIN_WEIGHT:
        inverse["log_penalty"] = 0.0
        for knot in range(KNOT_COUNT):
            store_components(inverse["correction_m"][knot], ZERO)
        return
    for index in range(BIN_COUNT):
        response = compute_frequency_response(weights, latency_s, FREQUENCIES_HZ[index])
        inverse["frequency_response"][index, 0] = response.real
        inverse["frequency_response"][index, 1] = response.imag
    penalty = _MIN_ACCELERATION_PENALTY * math.exp(inverse["log_penalty"]) * min(1.0, max_weight / _FULL_PENALTY_WEIGHT)
    _solve_taps(inverse, penalty, (now_ns - stamp_ns) * 1e-9 + latency_s)
    _evaluate_taps(inverse)
    _filter_curve(inverse, measurements, curve_m)


@kernel(_nrt=False)
def adapt_acceleration_penalty(inverse: InverseFilter, limiting_error_m: float, period_s: float) -> None:
    """Call on each tick of following. `limiting_error_m` is the distance from the last goal to its setpoint."""
    error_m2 = min(limiting_error_m, _MAX_LIMITING_ERROR_M) ** 2
    inverse["limiting_error_m2"] -= (error_m2 - inverse["limiting_error_m2"]) * math.expm1(
        -period_s / _LIMITING_TIME_CONSTANT_S
    )
    allowed_m2 = min(_LIMITING_ERROR_RATIO**2 * inverse["filter_error_m2"], _MAX_ALLOWED_ERROR_M**2)
    ratio = inverse["limiting_error_m2"] / (allowed_m2 + _NOISE_PER_BIN_M2)
    step = _PENALTY_RATE_PER_S * period_s * math.log(min(max(ratio, 0.3), 20.0))
    inverse["log_penalty"] = min(max(inverse["log_penalty"] + step, 0.0), _MAX_LOG_PENALTY)


@kernel(_nrt=False)
def _get_frequency_response(inverse: InverseFilter, index: int) -> complex:
    return complex(inverse["frequency_response"][index, 0], inverse["frequency_response"][index, 1])


@kernel(_nrt=False)
def _update_statistics(inverse: InverseFilter, measurements: History, stamp_ns: int, curve_m: Array) -> None:
    previous_ns = inverse["stamp_ns"] or stamp_ns
    inverse["stamp_ns"] = stamp_ns
    elapsed_s = (stamp_ns - previous_ns) * 1e-9
    position_m = interpolate_position(measurements, stamp_ns)
    increment_m = subtract(position_m, interpolate_position(measurements, previous_ns))
    update_spectrum(inverse["spectrum"], elapsed_s, increment_m)
    fraction = -math.expm1(-elapsed_s / _TRAVEL_TIME_CONSTANT_S)
    forecast_m = distance(to_vector(curve_m[_TRAVEL_KNOT]), to_vector(curve_m[0]))
    measured_m = distance(position_m, interpolate_position(measurements, stamp_ns - _TRAVEL_KNOT * _KNOT_INTERVAL_NS))
    inverse["forecast_travel_m"] += fraction * (forecast_m - inverse["forecast_travel_m"])
    inverse["measured_travel_m"] += fraction * (measured_m - inverse["measured_travel_m"])


@kernel(_nrt=False)
def _solve_taps(inverse: InverseFilter, acceleration_penalty: float, lead_s: float) -> None:
    """The curve is read from `lead_s` after its first knot."""
    matrix = inverse["normal_matrix"]
    autocorrelation = inverse["autocorrelation"]
    taps = inverse["taps"]
    for lag in range(_OFFSET_COUNT + 1):
        autocorrelation[lag] = 0.0
    for row in range(_OFFSET_COUNT):
        taps[row] = 0.0
    regularisation = math.exp(inverse["log_regularisation"])
    for index in range(BIN_COUNT):
        response = _get_frequency_response(inverse, index)
        penalty = acceleration_penalty * _ACCELERATION_WEIGHTS[index]
        signal_to_noise = inverse["spectrum"]["power_m2"][index] / _NOISE_PER_BIN_M2
        power = signal_to_noise * (response.real**2 + response.imag**2 + penalty) + regularisation
        cross_power = signal_to_noise * (response * (1 - response.conjugate()) - penalty)
        for lag in range(_OFFSET_COUNT + 1):
            autocorrelation[lag] += power * _LAG_COSINES[index, lag]
        for row in range(_OFFSET_COUNT):
            taps[row] += (_FILTER_PHASORS[index, row] * cross_power).real
    for row in range(_OFFSET_COUNT):
        offset = _KNOT_OFFSETS[row]
        for column in range(row + 1):
            other_offset = _KNOT_OFFSETS[column]
            matrix[row, column] = (
                autocorrelation[offset - other_offset]
                - autocorrelation[abs(offset)]
                - autocorrelation[abs(other_offset)]
                + autocorrelation[0]
            )
        overrun_s = max(0.0, lead_s + offset * KNOT_INTERVAL_S + _READING_SPAN_S - HORIZON_S)
        matrix[row, row] += _BEYOND_HORIZON_PENALTY * (overrun_s / KNOT_INTERVAL_S) ** 2
    factorise_cholesky(matrix, _OFFSET_COUNT)
    solve_cholesky(matrix, taps, _OFFSET_COUNT)


@kernel(_nrt=False)
def _evaluate_taps(inverse: InverseFilter) -> None:
    """Set `filter_error_m2`, scale the taps to `MAX_GAIN`, and adapt the regularisation to make that unnecessary."""
    inverse["filter_error_m2"] = 0.0
    taps = inverse["taps"]
    max_deviation_squared = 1e-12
    for index in range(BIN_COUNT):
        deviation = 0.0j
        for row in range(_OFFSET_COUNT):
            deviation += taps[row] * _FILTER_PHASORS[index, row]
        max_deviation_squared = max(max_deviation_squared, deviation.real**2 + deviation.imag**2)
        error = _get_frequency_response(inverse, index) * (1 + deviation) - 1
        inverse["filter_error_m2"] += inverse["spectrum"]["power_m2"][index] * (error.real**2 + error.imag**2)
    max_deviation = math.sqrt(max_deviation_squared)
    for row in range(_OFFSET_COUNT):
        taps[row] /= max(1.0, max_deviation / (MAX_GAIN - 1))
    step = min(max(math.log(max_deviation / _TARGET_DEVIATION), -0.1), 1.0)
    inverse["log_regularisation"] = max(0.0, inverse["log_regularisation"] + step)


@kernel(_nrt=False)
def _filter_curve(inverse: InverseFilter, measurements: History, curve_m: Array) -> None:
    """The past is flattened as much as the forecast is, so a predictor that holds the position gets no correction."""
    origin_m = to_vector(curve_m[0])
    past_scale = min(1.0, inverse["forecast_travel_m"] / max(_FULL_TRAVEL_RATIO * inverse["measured_travel_m"], 1e-9))
    for age in range(_PAST_KNOT_COUNT):
        measured_m = interpolate_position(measurements, inverse["stamp_ns"] - (age + 1) * _KNOT_INTERVAL_NS)
        store_components(inverse["past_m"][age], add(origin_m, subtract(measured_m, origin_m), past_scale))
    for knot in range(KNOT_COUNT):
        correction_m = ZERO
        for row in range(_OFFSET_COUNT):
            other_knot = min(knot + _KNOT_OFFSETS[row], KNOT_COUNT - 1)
            point_m = (
                to_vector(curve_m[other_knot]) if other_knot >= 0 else to_vector(inverse["past_m"][-1 - other_knot])
            )
            correction_m = add(correction_m, subtract(point_m, to_vector(curve_m[knot])), inverse["taps"][row])
        store_components(inverse["correction_m"][knot], correction_m)
