"""Motion compensation: the tool's displacement is the tissue's forecast minus an anchor, corrected by feedback.

The forecast is read one latency ahead, and through the inverse of the arm's response if that is not a pure delay.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ..geometry import ZERO, Vector, add, clamp_norm, cross, distance, scale, store_components, subtract, to_vector
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, build_dtype
from .crossfade import Crossfade, add_curve, sample_crossfade
from .feedback import (
    LATENCY,
    ROTATION,
    WEIGHTS,
    Feedback,
    compute_offset,
    include_weights,
    make_delay_feedback,
    make_response_feedback,
    update_feedback,
)
from .history import HISTORY_LENGTH, History, append_sample, interpolate_position
from .inverse import InverseFilter, update_inverse
from .model_selection import ModelSelection, update_selection
from .moves import evaluate_minimum_jerk
from .response import TAP_COUNT

_ANCHOR, _ROTATION, _DRIFT = range(3)


class Compensation(TypedDict):
    track_latency: Int64
    correct_registration: Int64
    engaged_ns: Int64
    detection_ns: Int64  # exposure time at which the latest forecast curve starts
    anchoring: Int64  # no frame exposed at or after `engaged_ns` has arrived yet
    # Drift is the change in the registration offset at `reference_m`, once `referenced` is set.
    referenced: Int64
    reference_m: Annotated[Float64, 3]
    reference_offsets_m: Annotated[Float64, 2, 3]  # by each model
    # Estimates change on each frame. The applied values follow them through first-order low-pass filters.
    estimated_latency_s: Float64
    latency_s: Float64
    estimated: Annotated[Float64, 3, 3]
    applied: Annotated[Float64, 3, 3]
    estimated_weights: Annotated[Float64, TAP_COUNT]
    weights: Annotated[Float64, TAP_COUNT]  # of the response that is inverted; all zero for a pure delay
    delay_feedback: Feedback
    response_feedback: Feedback
    selection: ModelSelection
    inverse: InverseFilter
    crossfade: Crossfade
    correction_crossfade: Crossfade  # of what the inverse adds to each curve
    command_history: History  # of the tool's marker
    tissue_history: History  # measured positions of the tissue's marker


_STATE = build_dtype(Compensation)

_ENGAGE_RAMP_S = 0.5
_LATENCY_TIME_CONSTANT_S = 0.06
_CORRECTION_TIME_CONSTANT_S = 0.5
_STATIONARY_TOLERANCE_M = 0.0003
_MIN_STATIONARY_FRAMES = 3
_MAX_STATIONARY_FRAMES = 100
_REFERENCE_FRAMES = 25
# The drift's deadband covers the reference's noise, and the error that a wrong rotation causes over the tool's travel.
_DRIFT_DEADBAND_M = 0.00005
_DEADBAND_PER_TRAVEL = 0.01
# If the marker stops responding to the arm's motion, the estimates diverge. These bound the resulting correction.
_MAX_DRIFT_M = 0.005
_MAX_ROTATION_RAD = 0.15
MAX_CORRECTION_M = 0.01
"""The most that the inverse of the response adds to the forecast."""
_WEIGHT_TIME_CONSTANT_S = 0.2
_DIFFERENCE_STEP_NS = 4_000_000
_DELAY_ONLY_S = 1.0  # of motion, in which the latency converges, so that its error is not attributed to the weights


def make_compensation(
    latency_s: float,
    fade_s: float,
    track_latency: bool,
    correct_registration: bool,
    marker_m: Vector,
    calibrated_weights: Array | None = None,
) -> Compensation:
    state = np.zeros(1, _STATE)[0]
    state["track_latency"] = track_latency
    state["correct_registration"] = correct_registration
    state["estimated_latency_s"] = state["latency_s"] = latency_s
    state["delay_feedback"] = make_delay_feedback(latency_s)
    state["response_feedback"] = make_response_feedback(latency_s, calibrated_weights)
    state["selection"]["uses_response"] = calibrated_weights is not None
    state["estimated_weights"] = state["weights"] = state["response_feedback"]["estimate"][WEIGHTS:]
    state["crossfade"]["fade_s"] = state["correction_crossfade"]["fade_s"] = fade_s
    append_sample(state["command_history"], 0, marker_m)
    return state


@kernel(_nrt=False)
def engage_compensation(state: Compensation, now_ns: int) -> None:
    """Anchor on the forecast, for continuity. Measurements replace that anchor once they cover `now_ns`."""
    state["engaged_ns"] = now_ns
    state["anchoring"] = True
    state["referenced"] = False
    for corrections in (state["estimated"], state["applied"]):
        store_components(corrections[_ANCHOR], sample_crossfade(state["crossfade"], now_ns, state["latency_s"]))
        store_components(corrections[_DRIFT], ZERO)


@kernel(_nrt=False)
def get_selected_feedback(state: Compensation) -> Feedback:
    return state["response_feedback"] if state["selection"]["uses_response"] else state["delay_feedback"]


# On each frame.


@kernel
def add_tool_measurement(state: Compensation, exposure_ns: int, tool_m: Vector) -> None:
    delay_feedback = state["delay_feedback"]
    response_feedback = state["response_feedback"]
    command_history = state["command_history"]
    point_m = interpolate_position(command_history, exposure_ns)
    update_selection(
        state["selection"],
        (exposure_ns - delay_feedback["stamp_ns"]) * 1e-9 if delay_feedback["frame_count"] else math.inf,
        point_m,
        tool_m,
        update_feedback(delay_feedback, exposure_ns, tool_m, command_history),
        update_feedback(response_feedback, exposure_ns, tool_m, command_history),
    )
    if state["selection"]["evidence_s"] > _DELAY_ONLY_S:
        include_weights(response_feedback)
    feedback = get_selected_feedback(state)
    if state["track_latency"]:
        state["estimated_latency_s"] = feedback["estimate"][LATENCY]
        for tap in range(TAP_COUNT):
            state["estimated_weights"][tap] = feedback["estimate"][WEIGHTS + tap]
    if not (state["correct_registration"] and state["engaged_ns"]):
        return
    reference_m = to_vector(state["reference_m"])
    if state["referenced"]:
        reference_offset_m = to_vector(state["reference_offsets_m"][state["selection"]["uses_response"]])
        drift_m = subtract(compute_offset(feedback, reference_m), reference_offset_m)
        deadband_m = _DRIFT_DEADBAND_M + _DEADBAND_PER_TRAVEL * distance(point_m, reference_m)
        store_components(
            state["estimated"][_DRIFT], clamp_norm(subtract(drift_m, clamp_norm(drift_m, deadband_m)), _MAX_DRIFT_M)
        )
        store_components(
            state["estimated"][_ROTATION], clamp_norm(to_vector(feedback["estimate"][ROTATION:]), _MAX_ROTATION_RAD)
        )
    elif feedback["frame_count"] >= _REFERENCE_FRAMES:
        state["referenced"] = True
        store_components(state["reference_m"], point_m)
        store_components(state["reference_offsets_m"][0], compute_offset(delay_feedback, point_m))
        store_components(state["reference_offsets_m"][1], compute_offset(response_feedback, point_m))


@kernel
def add_tissue_measurement(
    state: Compensation, now_ns: int, exposure_ns: int, tissue_m: Vector, curve_m: Array
) -> None:
    fraction = -math.expm1((state["detection_ns"] - exposure_ns) * 1e-9 / _WEIGHT_TIME_CONSTANT_S)
    for tap in range(TAP_COUNT):
        state["weights"][tap] += fraction * (state["estimated_weights"][tap] - state["weights"][tap])
    state["detection_ns"] = exposure_ns
    append_sample(state["tissue_history"], exposure_ns, tissue_m)
    update_inverse(
        state["inverse"], state["weights"][:], state["latency_s"], state["tissue_history"], exposure_ns, now_ns, curve_m
    )
    add_curve(state["crossfade"], now_ns, exposure_ns, curve_m)
    add_curve(state["correction_crossfade"], now_ns, exposure_ns, state["inverse"]["correction_m"])
    if state["anchoring"] and exposure_ns >= state["engaged_ns"]:
        state["anchoring"] = False
        store_components(state["estimated"][_ANCHOR], _estimate_anchor(state["tissue_history"], state["engaged_ns"]))


@kernel
def _estimate_anchor(measurements: History, stamp_ns: int) -> Vector:
    """Return the position at `stamp_ns`: the mean of the preceding stationary frames, or else an interpolation."""
    points_m = measurements["points_m"]
    last = measurements["count"] - 1
    first = max(0, measurements["count"] - _MAX_STATIONARY_FRAMES)
    while last >= first and measurements["stamps_ns"][last % HISTORY_LENGTH] > stamp_ns:
        last -= 1
    recent_mean_m = ZERO
    total_m = ZERO
    stationary_count = 0
    for age in range(_MIN_STATIONARY_FRAMES):
        recent_mean_m = add(
            recent_mean_m, to_vector(points_m[(last - age) % HISTORY_LENGTH]), 1 / _MIN_STATIONARY_FRAMES
        )
    for sequence_number in range(last, first - 1, -1):
        if distance(to_vector(points_m[sequence_number % HISTORY_LENGTH]), recent_mean_m) >= _STATIONARY_TOLERANCE_M:
            break
        total_m = add(total_m, to_vector(points_m[sequence_number % HISTORY_LENGTH]), 1.0)
        stationary_count = stationary_count + 1
    return (
        scale(total_m, 1 / stationary_count)
        if stationary_count >= _MIN_STATIONARY_FRAMES
        else interpolate_position(measurements, stamp_ns)
    )


# On each tick.


@kernel(_nrt=False)
def forecast_tissue(state: Compensation, now_ns: int, period_s: float) -> Vector:
    """Return the tissue's position, as the camera will measure it, at `now_ns` plus the latency. Call once per tick."""
    state["latency_s"] -= (state["estimated_latency_s"] - state["latency_s"]) * math.expm1(
        -period_s / _LATENCY_TIME_CONSTANT_S
    )
    for row in range(3):
        applied = to_vector(state["applied"][row])
        change = subtract(to_vector(state["estimated"][row]), applied)
        store_components(
            state["applied"][row], add(applied, change, -math.expm1(-period_s / _CORRECTION_TIME_CONSTANT_S))
        )
    return sample_crossfade(state["crossfade"], now_ns, state["latency_s"])


@kernel(_nrt=False)
def apply_inverse(state: Compensation, now_ns: int, forecast_m: Vector) -> Vector:
    """Return the position to command so that the arm's response brings it to `forecast_m`."""
    correction_m = sample_crossfade(state["correction_crossfade"], now_ns, state["latency_s"])
    return add(forecast_m, clamp_norm(correction_m, MAX_CORRECTION_M), 1.0)


@kernel
def compute_displacement(state: Compensation, now_ns: int, tissue_m: Vector) -> Vector:
    """Return the tissue's displacement since engagement, in the arm's frame, ramped in over `_ENGAGE_RAMP_S`."""
    applied = state["applied"]
    displacement_m = subtract(subtract(tissue_m, to_vector(applied[_ANCHOR])), to_vector(applied[_DRIFT]))
    displacement_m = subtract(displacement_m, cross(to_vector(applied[_ROTATION]), displacement_m))
    return scale(displacement_m, evaluate_minimum_jerk((now_ns - state["engaged_ns"]) * 1e-9 / _ENGAGE_RAMP_S))


@kernel
def compute_displacement_motion(state: Compensation, now_ns: int) -> tuple[Vector, Vector, Vector]:
    """Return the displacement to command, its velocity and its acceleration. The crossfade adds nothing to those."""
    earlier_m = _sample_displacement(state, now_ns, -_DIFFERENCE_STEP_NS)
    present_m = _sample_displacement(state, now_ns, 0)
    later_m = _sample_displacement(state, now_ns, _DIFFERENCE_STEP_NS)
    return (present_m, *differentiate_samples(earlier_m, present_m, later_m, _DIFFERENCE_STEP_NS * 1e-9))


@kernel
def differentiate_samples(
    earlier_m: Vector, present_m: Vector, later_m: Vector, step_s: float
) -> tuple[Vector, Vector]:
    """Return the velocity and the acceleration, by central differences."""
    curvature_m = add(add(later_m, earlier_m, 1.0), present_m, -2.0)
    return scale(subtract(later_m, earlier_m), 0.5 / step_s), scale(curvature_m, 1.0 / step_s**2)


@kernel
def _sample_displacement(state: Compensation, now_ns: int, shift_ns: int) -> Vector:
    lead_s = state["latency_s"] + shift_ns * 1e-9
    correction_m = clamp_norm(sample_crossfade(state["correction_crossfade"], now_ns, lead_s), MAX_CORRECTION_M)
    tissue_m = add(sample_crossfade(state["crossfade"], now_ns, lead_s), correction_m, 1.0)
    return compute_displacement(state, now_ns + shift_ns, tissue_m)
