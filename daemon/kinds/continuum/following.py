"""The kernels with which a continuum robot's tip follows: the tissue's forecast, plus the operator's offset."""

import math
from typing import Annotated

from ....models.arm.compensation import (
    Compensation,
    add_tool_measurement,
    compute_displacement,
    compute_displacement_motion,
    forecast_tissue,
)
from ....models.arm.crossfade import compute_latest_change
from ....models.arm.history import append_sample
from ....models.arm.inverse import adapt_acceleration_penalty
from ....models.arm.moves import evaluate_minimum_jerk
from ....models.continuum.base_motion import BaseMotion, convert_motion_to_base, convert_to_world
from ....models.continuum.link_algebra import LinkVector
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.continuum.stamp_alignment import HISTORY_INTERVAL_NS, StampAlignment, add_encoder_sample, align_stamp
from ....models.continuum.tip_servo import TipServo, estimate_setpoint_tip, track_tip
from ....models.continuum.tip_tracker import update_correction
from ....models.geometry import ZERO, Vector, add, norm, scale, store_components, subtract, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Bool, Float64, Int64, UInt8
from ...ipc.subscriptions import TopicState
from ...ipc.topics import GuideTopic, OperatorTopic, ServoTopic
from ..following import TissueMonitor, update_tissue_status
from .following_control import FollowingControl, adapt_controller
from .record import ContinuumRecord
from .state import ContinuumState

_BIAS_TIMEOUT_NS = 600_000_000  # from engagement, after which no bias means that it is implausibly large
_MIN_MEASUREMENT_INTERVAL_NS = 15_000_000
_MIN_SHORTFALL_M = 0.001
_MAX_FADE_SPEED_M_S = 0.025


class FollowingRecord(ContinuumRecord):
    servo: ServoTopic
    operator: OperatorTopic
    guide: GuideTopic
    # The sum of these two is the tip's goal in the world frame, relative to its position at engagement.
    compensation_m: Annotated[Float64, 3]
    operator_m: Annotated[Float64, 3]
    latency_s: Float64  # from a setpoint to the stamp of the measurement that shows it
    compensating: UInt8  # following the tissue; 0 while following the stylus only, or not following
    servo_state: UInt8
    operator_state: UInt8


class TipFollowState(TissueMonitor):
    base: BaseMotion  # now
    home_base: BaseMotion  # at engagement
    home_m: Annotated[Float64, 3]  # the tip at engagement, in the frame of `home_base`
    is_home_measured: Bool  # `home_m` includes the tip's bias
    home_bends: LinkVector
    centring_s: Float64  # the time in which the links' rest pose goes from `home_bends` to zero; infinite for never
    stale_operator_ns: Int64  # the operator's `engaged_ns` at engagement, which is that of an earlier goal
    operator_m: Annotated[Float64, 3]
    lagged_operator_m: Annotated[Float64, 3]  # low-pass filtered, for the offset's velocity
    history_start_ns: Int64  # of the history of the marker's setpoint, or 0
    history_ns: Int64
    measurement_ns: Int64  # the stamp of the last measurement of the tip that was used
    aligned_ns: Int64  # the stamp with which the tip's bias gets it, or 0
    alignment: StampAlignment
    min_fade_s: Float64
    frame_period_s: Float64
    detection_ns: Int64  # of the curve that `fade_s` was set for
    tip_servo: TipServo
    control: FollowingControl


@kernel(_nrt=False)
def monitor_tissue(record: FollowingRecord, follow_state: TipFollowState, compensation: Compensation) -> int:
    """Process the latest frame, and publish whether the robot follows. Returns a `TissueStatus`."""
    record["guide"]["engaged_ns"] = follow_state["engaged_ns"]
    record["compensating"] = follow_state["engaged_ns"] != 0 and follow_state["compensating"] != 0
    if not follow_state["engaged_ns"]:
        store_components(record["compensation_m"], ZERO)
        store_components(record["operator_m"], ZERO)
    return update_tissue_status(follow_state, compensation, record["servo"], record["due_ns"])


@kernel(_nrt=False)
def follow_target(
    record: FollowingRecord, state: ContinuumState, follow_state: TipFollowState, compensation: Compensation
) -> None:
    """Advance the setpoints, between `update_estimate` and `update_setpoint`."""
    operator = record["operator"]
    is_current = operator["engaged_ns"] != 0 and operator["engaged_ns"] != follow_state["stale_operator_ns"]
    if is_current and record["operator_state"] == TopicState.OK:
        store_components(follow_state["operator_m"], to_vector(operator["offset_m"]))
    compensation_m, shortfall_m = _advance_setpoints(state, follow_state, compensation)
    store_components(record["compensation_m"], compensation_m)
    store_components(record["operator_m"], to_vector(follow_state["operator_m"]))
    store_components(
        record["guide"]["walls"]["shortfall_m"], shortfall_m if norm(shortfall_m) > _MIN_SHORTFALL_M else ZERO
    )
    record["latency_s"] = compensation["latency_s"]


@kernel(_nrt=False)
def process_tip_measurement(state: ContinuumState, follow_state: TipFollowState, compensation: Compensation) -> None:
    """Call after `load_inputs`. A new measurement updates the robot's response, and its stamp is aligned."""
    inputs = state["inputs"]
    stamp_ns = inputs["tip_stamp_ns"]
    add_encoder_sample(follow_state["alignment"], state["stamp_ns"], to_vector(state["tip"]["marker_world_m"]))
    is_loaded = stamp_ns != follow_state["aligned_ns"]  # an absent topic leaves the last tick's stamp
    if is_loaded and stamp_ns - follow_state["measurement_ns"] >= _MIN_MEASUREMENT_INTERVAL_NS:
        follow_state["measurement_ns"] = stamp_ns
        follow_state["aligned_ns"] = align_stamp(follow_state["alignment"], stamp_ns, to_vector(inputs["tip_m"]))
        if 0 < follow_state["history_start_ns"] < stamp_ns:
            add_tool_measurement(compensation, stamp_ns, to_vector(inputs["tip_m"]))
    is_used = stamp_ns == follow_state["measurement_ns"] and not compensation["correct_registration"]
    inputs["tip_stamp_ns"] = follow_state["aligned_ns"] if is_used else 0


@kernel(_nrt=False)
def set_home(state: ContinuumState, follow_state: TipFollowState) -> None:
    """Take the estimate as the pose at engagement, since friction can hold the robot off its setpoint."""
    tip = state["tip"]
    store_components(follow_state["home_m"], to_vector(tip["position_m"]))
    follow_state["is_home_measured"] = tip["bias_filter"]["has_estimate"]
    for link in range(state["link_count"]):
        follow_state["home_bends"][link] = state["controller"]["observer"]["bend"][link]


@kernel
def _advance_setpoints(
    state: ContinuumState, follow_state: TipFollowState, compensation: Compensation
) -> tuple[Vector, Vector]:
    """Return the compensation, and the tip's goal less its setpoint. Both are in the world frame."""
    now_ns = state["due_ns"]
    dt_s = state["dt_s"]
    tip = state["tip"]
    servo = follow_state["tip_servo"]
    if state["mode"] == ContinuumMode.TENSIONING:  # the pretension moves the tip
        set_home(state, follow_state)
        return ZERO, ZERO
    if tip["bias_filter"]["has_estimate"] and not follow_state["is_home_measured"]:
        follow_state["is_home_measured"] = True  # the first measurement of the bias must not move the tip
        store_components(follow_state["home_m"], add(to_vector(follow_state["home_m"]), to_vector(tip["bias_m"]), 1.0))

    compensation_m = velocity = acceleration = ZERO
    if follow_state["compensating"]:
        if compensation["detection_ns"] != follow_state["detection_ns"]:
            follow_state["detection_ns"] = compensation["detection_ns"]
            _set_fade_duration(follow_state, compensation, now_ns)
        forecast_m = forecast_tissue(compensation, now_ns, dt_s)
        follow_state["excursion_m"] = norm(compute_displacement(compensation, now_ns, forecast_m))
        compensation_m, velocity, acceleration = compute_displacement_motion(compensation, now_ns)
    operator_m = to_vector(follow_state["operator_m"])
    lagged_m = to_vector(follow_state["lagged_operator_m"])
    operator_step_m = scale(subtract(operator_m, lagged_m), -math.expm1(-servo["bandwidth_rad_s"] * dt_s))
    store_components(follow_state["lagged_operator_m"], add(lagged_m, operator_step_m, 1.0))
    home_m = convert_to_world(follow_state["home_base"], to_vector(follow_state["home_m"]))
    goal_m = add(add(home_m, compensation_m, 1.0), operator_m, 1.0)
    velocity = add(velocity, operator_step_m, 1.0 / dt_s)

    centring = evaluate_minimum_jerk((now_ns - follow_state["engaged_ns"]) * 1e-9 / follow_state["centring_s"])
    for link in range(state["link_count"]):
        servo["rest"][link] = (1.0 - centring) * follow_state["home_bends"][link]
    if not state["sample_timed_out"]:  # `update_setpoint` brakes then
        update_correction(tip, state["setpoints"], dt_s)
        target = convert_motion_to_base(follow_state["base"], (goal_m, velocity, acceleration))
        adapt_controller(follow_state["control"], state, track_tip(servo, tip, state["setpoints"], target, dt_s))
    tip_m, marker_m = estimate_setpoint_tip(servo, tip, state["setpoints"], 0.0)
    shortfall_m = subtract(goal_m, convert_to_world(follow_state["base"], tip_m))
    if follow_state["compensating"]:
        adapt_acceleration_penalty(compensation["inverse"], norm(shortfall_m), dt_s)
        _log_marker_setpoint(state, follow_state, compensation, convert_to_world(follow_state["base"], marker_m))
    return compensation_m, shortfall_m


@kernel
def _set_fade_duration(follow_state: TipFollowState, compensation: Compensation, now_ns: int) -> None:
    """Spread a large correction to the forecast over a whole frame, or the tip would move in steps."""
    correction_m = compute_latest_change(compensation["crossfade"], now_ns, compensation["latency_s"])
    fade_s = max(follow_state["min_fade_s"], min(correction_m / _MAX_FADE_SPEED_M_S, follow_state["frame_period_s"]))
    compensation["crossfade"]["fade_s"] = fade_s
    compensation["correction_crossfade"]["fade_s"] = fade_s


@kernel
def _log_marker_setpoint(
    state: ContinuumState, follow_state: TipFollowState, compensation: Compensation, marker_m: Vector
) -> None:
    """Extend the history that the response is measured against. It starts once the bias can no longer jump."""
    now_ns = state["due_ns"]
    if not follow_state["history_start_ns"]:
        lacks_bias = state["tip"]["uses_measurements"] and not follow_state["is_home_measured"]
        if lacks_bias and now_ns - follow_state["engaged_ns"] < _BIAS_TIMEOUT_NS:
            return
        compensation["correct_registration"] = lacks_bias  # as an arm does, in place of the bias
        compensation["command_history"]["count"] = 0
        follow_state["history_start_ns"] = now_ns
    if now_ns - follow_state["history_ns"] >= HISTORY_INTERVAL_NS:
        follow_state["history_ns"] = now_ns
        append_sample(compensation["command_history"], now_ns, marker_m)
