"""Online estimation of the arm's response and the camera's registration from the tool's marker.

The measurement model, for the frame stamped t, is:

    measured(t) = position(t) + offset + rotation × (position(t) - pivot)

where `position` is the model of `response.py`. An extended Kalman filter estimates the latency and its drift, the
offset, the small rotation vector and, optionally, the response's weights. The latency's process noise is adapted from
the residuals, so a constant latency is averaged over minutes and a varying one is tracked within a second.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ..geometry import ZERO, Vector, add, cross, dot, multiply_matrix, scale, store_components, subtract, to_vector
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, build_dtype
from .history import History
from .latency import LATENCY_RANGE_S
from .response import CENTRE_TAP, PRIOR_COVARIANCE, TAP_COUNT, predict_position, sample_tap

LATENCY = 0
_DRIFT = 1
OFFSET = 2
ROTATION = 5
WEIGHTS = 8
"""Start indices of the parts of `estimate`. The latency is that of the latest frame, where the forecast starts."""
_STATE_COUNT = WEIGHTS + TAP_COUNT


class Feedback(TypedDict):
    state_count: Int64  # `WEIGHTS` if the model is a pure delay
    estimate: Annotated[Float64, _STATE_COUNT]
    covariance: Annotated[Float64, _STATE_COUNT, _STATE_COUNT]
    frame_count: Int64
    stamp_ns: Int64
    outlier_count: Int64  # consecutive count
    pivot_m: Annotated[Float64, 3]
    residual_m: Annotated[Float64, 3]  # the last frame's, clamped if it is an outlier
    noise_m2: Annotated[Float64, 3, 3]
    residual_bias: Float64  # moving average of the normalised residual along the motion
    log_process_noise: Float64  # logarithm of the drift's process noise, as variance per second
    # Scratch: Hᵀ, P Hᵀ, H P Hᵀ + R and its inverse.
    jacobian: Annotated[Float64, _STATE_COUNT, 3]
    cross_covariance: Annotated[Float64, _STATE_COUNT, 3]
    innovation_covariance: Annotated[Float64, 3, 3]
    innovation_inverse: Annotated[Float64, 3, 3]


FEEDBACK = build_dtype(Feedback)

_PRIOR_VARIANCE = np.array([0.01, 1e-4, *[0.01] * 3, *[0.03] * 3]) ** 2
_LOG_PROCESS_NOISE_RANGE = (math.log(1e-11), math.log(3e-3))
_DRIFT_TIME_CONSTANT_S = 5.0
_RESPONSE_LATENCY_VARIANCE_S2 = 0.1**2
_PHASE_DELAY_VARIANCE_S2 = 0.02**2
_CALIBRATED_VARIANCE_FRACTION = 0.01
_WEIGHT_PROCESS_NOISE_PER_S = 1e-5  # as a fraction of the prior covariance
_OFFSET_PROCESS_NOISE_M2_S = 5e-6**2
_OFFSET_PER_TRAVEL = 0.003  # kinematic and lens errors, which grow with the tool's travel
_INITIAL_NOISE_M = 1e-4
_MIN_NOISE_M = 5e-6
_DIFFERENCE_HALF_SPAN_S = 0.012
_OUTLIER_THRESHOLD = 4.0**2
_MAX_CONSECUTIVE_OUTLIERS = 10
_AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


def make_delay_feedback(latency_s: float) -> Feedback:
    feedback = np.zeros(1, FEEDBACK)[0]
    feedback["state_count"] = WEIGHTS
    feedback["estimate"][LATENCY] = latency_s
    feedback["covariance"][:WEIGHTS, :WEIGHTS] = np.diag(_PRIOR_VARIANCE)
    feedback["noise_m2"] = np.eye(3) * _INITIAL_NOISE_M**2
    feedback["log_process_noise"] = _LOG_PROCESS_NOISE_RANGE[0]
    feedback["jacobian"][OFFSET:ROTATION] = _AXES
    return feedback


def make_response_feedback(latency_s: float, calibrated_weights: Array | None) -> Feedback:
    """Without `calibrated_weights`, the model is a pure delay until `include_weights` is called."""
    feedback = make_delay_feedback(latency_s)
    feedback["covariance"][WEIGHTS:, WEIGHTS:] = PRIOR_COVARIANCE
    if calibrated_weights is None:
        feedback["covariance"][LATENCY, LATENCY] = _RESPONSE_LATENCY_VARIANCE_S2
    else:
        feedback["state_count"] = _STATE_COUNT
        feedback["estimate"][WEIGHTS:] = calibrated_weights
        feedback["covariance"][WEIGHTS:, WEIGHTS:] *= _CALIBRATED_VARIANCE_FRACTION
    return feedback


@kernel(_nrt=False)
def include_weights(feedback: Feedback) -> None:
    """Begin to estimate the weights. The latency so far is a phase delay, so its variance increases again."""
    if feedback["state_count"] == WEIGHTS:
        feedback["state_count"] = _STATE_COUNT
        feedback["covariance"][LATENCY, LATENCY] += _PHASE_DELAY_VARIANCE_S2


@kernel(_nrt=False)
def compute_offset(feedback: Feedback, point_m: Vector) -> Vector:
    """Return the estimated measured minus commanded position at `point_m`."""
    estimate = feedback["estimate"]
    lever_m = subtract(point_m, to_vector(feedback["pivot_m"]))
    return add(to_vector(estimate[OFFSET:]), cross(to_vector(estimate[ROTATION:]), lever_m), 1.0)


@kernel
def update_feedback(feedback: Feedback, stamp_ns: int, measured_m: Vector, command_history: History) -> float:
    """Run one filter step, and return the squared residual. `command_history` holds the marker's setpoints."""
    estimate = feedback["estimate"]
    weights = estimate[WEIGHTS:]
    jacobian = feedback["jacobian"]
    elapsed_s = min((stamp_ns - feedback["stamp_ns"]) * 1e-9, 1.0)
    latency_s = estimate[LATENCY] + estimate[_DRIFT] * elapsed_s
    point_m = predict_position(weights, command_history, stamp_ns, latency_s)
    if not feedback["frame_count"]:
        store_components(feedback["pivot_m"], point_m)
        store_components(estimate[OFFSET:], subtract(measured_m, point_m))
    feedback["frame_count"] = feedback["frame_count"] + 1
    feedback["stamp_ns"] = stamp_ns
    _predict_state(feedback, elapsed_s, point_m)

    backward_difference_m = subtract(
        predict_position(weights, command_history, stamp_ns, latency_s + _DIFFERENCE_HALF_SPAN_S),
        predict_position(weights, command_history, stamp_ns, latency_s - _DIFFERENCE_HALF_SPAN_S),
    )
    store_components(jacobian[LATENCY], scale(backward_difference_m, 1 / (2 * _DIFFERENCE_HALF_SPAN_S)))
    for axis in range(3):
        store_components(
            jacobian[ROTATION + axis], cross(_AXES[axis], subtract(point_m, to_vector(feedback["pivot_m"])))
        )
    for tap in range(feedback["state_count"] - WEIGHTS):
        tap_m = sample_tap(command_history, stamp_ns, latency_s, tap)
        store_components(jacobian[WEIGHTS + tap], subtract(tap_m, point_m))
    _compute_innovation_covariance(feedback)
    residual_m = subtract(subtract(measured_m, point_m), compute_offset(feedback, point_m))
    residual_m2 = dot(residual_m, residual_m)
    mahalanobis_squared = dot(residual_m, multiply_matrix(feedback["innovation_inverse"], residual_m))
    feedback["outlier_count"] = feedback["outlier_count"] + 1 if mahalanobis_squared > _OUTLIER_THRESHOLD else 0
    if feedback["outlier_count"] == _MAX_CONSECUTIVE_OUTLIERS:
        _inflate_covariance(feedback, residual_m)
    else:
        residual_m = scale(residual_m, math.sqrt(_OUTLIER_THRESHOLD / max(mahalanobis_squared, _OUTLIER_THRESHOLD)))
        _correct_state(feedback, residual_m)
        _adapt_noise(feedback, elapsed_s, residual_m)
    return residual_m2


@kernel
def _predict_state(feedback: Feedback, elapsed_s: float, point_m: Vector) -> None:
    # The pivot follows the tool with a lag, so that the offset is the local one, which has the smallest variance.
    covariance = feedback["covariance"]
    pivot_m = to_vector(feedback["pivot_m"])
    travel_m = scale(subtract(point_m, pivot_m), elapsed_s / 2)
    store_components(feedback["pivot_m"], add(pivot_m, travel_m, 1.0))
    _apply_transition(feedback["estimate"][:], elapsed_s, travel_m)
    for k in range(feedback["state_count"]):
        _apply_transition(covariance[k], elapsed_s, travel_m)
    for k in range(feedback["state_count"]):
        _apply_transition(covariance[:, k], elapsed_s, travel_m)
    if (
        covariance[LATENCY, LATENCY] < _PRIOR_VARIANCE[LATENCY]
    ):  # latency is unobservable at rest, so bound its variance
        covariance[_DRIFT, _DRIFT] += math.exp(feedback["log_process_noise"]) * elapsed_s
    for k in range(OFFSET, ROTATION):
        covariance[k, k] += (
            _OFFSET_PROCESS_NOISE_M2_S * elapsed_s + _OFFSET_PER_TRAVEL**2 * dot(travel_m, travel_m) / elapsed_s
        )
    _add_weight_variance(feedback, _WEIGHT_PROCESS_NOISE_PER_S * elapsed_s)


@kernel
def _add_weight_variance(feedback: Feedback, prior_fraction: float) -> None:
    """The weights are unobservable at rest, so their variance is bounded by the prior's."""
    covariance = feedback["covariance"]
    if covariance[WEIGHTS + CENTRE_TAP, WEIGHTS + CENTRE_TAP] < PRIOR_COVARIANCE[CENTRE_TAP, CENTRE_TAP]:
        for i in range(feedback["state_count"] - WEIGHTS):
            for j in range(TAP_COUNT):
                covariance[WEIGHTS + i, WEIGHTS + j] += prior_fraction * PRIOR_COVARIANCE[i, j]


@kernel
def _apply_transition(values: Array, elapsed_s: float, travel_m: Vector) -> None:
    """Multiply by the transition matrix."""
    values[LATENCY] += elapsed_s * values[_DRIFT]
    values[_DRIFT] *= math.exp(-elapsed_s / _DRIFT_TIME_CONSTANT_S)
    store_components(
        values[OFFSET:], add(to_vector(values[OFFSET:]), cross(to_vector(values[ROTATION:]), travel_m), 1.0)
    )


@kernel
def _compute_innovation_covariance(feedback: Feedback) -> None:
    jacobian = feedback["jacobian"]
    cross_covariance = feedback["cross_covariance"]
    innovation_covariance = feedback["innovation_covariance"]
    for axis in range(3):
        store_components(innovation_covariance[axis], to_vector(feedback["noise_m2"][axis]))
    for i in range(feedback["state_count"]):
        row = ZERO
        for j in range(feedback["state_count"]):
            row = add(row, to_vector(jacobian[j]), feedback["covariance"][i, j])
        store_components(cross_covariance[i], row)
        for axis in range(3):
            store_components(
                innovation_covariance[axis], add(to_vector(innovation_covariance[axis]), row, jacobian[i, axis])
            )
    for axis in range(3):  # Cramer's rule
        normal = cross(to_vector(innovation_covariance[axis - 2]), to_vector(innovation_covariance[axis - 1]))
        store_components(
            feedback["innovation_inverse"][axis], scale(normal, 1 / dot(normal, to_vector(innovation_covariance[axis])))
        )


@kernel
def _correct_state(feedback: Feedback, residual_m: Vector) -> None:
    estimate = feedback["estimate"]
    covariance = feedback["covariance"]
    cross_covariance = feedback["cross_covariance"]
    for i in range(feedback["state_count"]):
        gain = multiply_matrix(feedback["innovation_inverse"], to_vector(cross_covariance[i]))
        estimate[i] += dot(gain, residual_m)
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = covariance[i, j] - dot(gain, to_vector(cross_covariance[j]))
    estimate[LATENCY] = min(max(estimate[LATENCY], LATENCY_RANGE_S[0]), LATENCY_RANGE_S[1])


@kernel
def _inflate_covariance(feedback: Feedback, residual_m: Vector) -> None:
    """Persistent outliers indicate a step in the offset (a displaced camera), the latency or the response."""
    for i in range(3):
        for j in range(3):
            feedback["covariance"][OFFSET + i, OFFSET + j] += residual_m[i] * residual_m[j]
    feedback["covariance"][LATENCY, LATENCY] += _PRIOR_VARIANCE[LATENCY]
    _add_weight_variance(feedback, _CALIBRATED_VARIANCE_FRACTION)
    feedback["outlier_count"] = 0


@kernel
def _adapt_noise(feedback: Feedback, elapsed_s: float, residual_m: Vector) -> None:
    # Successive residuals differ by noise alone, even while the estimate is wrong.
    change_m = subtract(residual_m, to_vector(feedback["residual_m"]))
    noise_m2 = feedback["noise_m2"]
    store_components(feedback["residual_m"], residual_m)
    for i in range(3):
        for j in range(3):
            sample_m2 = change_m[i] * change_m[j] / 2 + (i == j) * _MIN_NOISE_M**2
            noise_m2[i, j] += (sample_m2 - noise_m2[i, j]) * max(0.02, 1 / (feedback["frame_count"] + 3))

    # Residuals that are biased along the motion mean that the latency's process noise is too low.
    latency_jacobian = to_vector(feedback["jacobian"][LATENCY])
    weighted_jacobian = multiply_matrix(feedback["innovation_inverse"], latency_jacobian)
    information = dot(weighted_jacobian, latency_jacobian)
    if information > 1 / 0.05**2:
        feedback["residual_bias"] += 0.1 * (
            dot(weighted_jacobian, residual_m) / math.sqrt(information) - feedback["residual_bias"]
        )
        excess = feedback["residual_bias"] ** 2 * 19 - 1.5  # under noise alone, the first term averages 1
        feedback["log_process_noise"] = min(
            max(feedback["log_process_noise"] + 0.5 * elapsed_s * excess, _LOG_PROCESS_NOISE_RANGE[0]),
            _LOG_PROCESS_NOISE_RANGE[1],
        )
