"""The limit stage in contact mode: bounds on force, approach speed and depth, and the withdrawal.

It reads the rig, the encoders, the last setpoint and the topics `servo` and `tool_force`, and no estimate of the
controller's. Positions named `axial` are along the tool's axis, positive into the tissue, from the world's origin.
"""

import math
from typing import Annotated, TypedDict

from ....configs.arms import ArmConfig
from ....configs.contact import ContactConfig
from ....models.arm.kinematics import allocate_arm_record, compute_forward_kinematics
from ....models.geometry import Vector, add, dot, norm, rotate_vector, store_components, to_quaternion, to_vector
from ....models.kernel import kernel
from ....models.prediction.curve import sample_curve
from ....models.record_fields import Float64, Int64
from ...ipc.subscriptions import TopicState
from ...ipc.tool_force import ToolForceTopic
from ..manipulator.keep_out import CameraRegistration
from ..manipulator.limits import LimiterState
from ..manipulator.violations import Violation
from .contact_causes import WithdrawalCause
from .contact_envelope import TissueEnvelope, project_envelope, update_envelope
from .contact_records import ContactRecord

_SENSOR_TIMEOUT_S = 0.04  # in addition to three of its periods
_MAX_SENSOR_DELAY_NS = 200_000_000
_DEBOUNCE_S = 0.05
_MAX_PULL_TOUCH_FORCES = 3.0
_MAX_DROP_TOUCH_FORCES = 2.0
_FORCE_RATE_MARGIN = 3.0
_FORCE_RATE_DECAY_S = 2.0
_MOTION_MARGIN = 2.0  # a forecast, or its inverse, may exceed the tissue's measured range and speed
_MIN_ALLOWANCE_M = 0.001
_MIN_CLEARANCE_M = 0.005
_WITHDRAWAL_MARGIN_M = 0.002
_MAX_TISSUE_RANGE_M = 0.03  # bounds a withdrawal after the camera has tracked a wrong point
_WITHDRAWAL_ACCELERATION_M_S2 = 4.0
_WITHDRAWAL_DECELERATION_M_S2 = 1.0


class ContactLimits(TypedDict):
    max_force_n: Float64
    touch_force_n: Float64
    max_depth_m: Float64
    max_approach_speed_m_s: Float64
    surface_offset_m: Float64
    surface_tolerance_m: Float64
    withdrawal_speed_m_s: Float64
    clearance_m: Float64
    max_gap_s: Float64
    sensor_timeout_s: Float64
    envelope: TissueEnvelope
    force_stamp_ns: Int64
    force_arrival_ns: Int64
    axis: Annotated[Float64, 3]
    selected_ns: Int64
    max_axial_m: Float64  # the bound that enforces the approach speed
    touch_offset_m: Float64  # from the rig's surface to where the tool last began to touch
    last_force_ns: Int64
    last_force_n: Float64
    peak_force_rate_n_s: Float64  # decays over `_FORCE_RATE_DECAY_S`
    pending_cause: Int64
    pending_s: Float64  # for how long `pending_cause` has persisted
    # The withdrawal.
    origin_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    distance_m: Float64
    travel_m: Float64
    speed_m_s: Float64


def make_contact_limits(
    arm: ArmConfig, config: ContactConfig, sensor_rate_hz: float, max_gap_s: float
) -> ContactLimits:
    limits = allocate_arm_record(ContactLimits, arm.joint_count)
    limits["max_force_n"] = config.max_force_n
    limits["touch_force_n"] = config.touch_force_n
    limits["max_depth_m"] = config.max_depth_m
    limits["max_approach_speed_m_s"] = config.max_approach_speed_m_s
    limits["surface_offset_m"] = config.surface_offset_m
    limits["surface_tolerance_m"] = config.surface_tolerance_m
    limits["withdrawal_speed_m_s"] = min(config.withdrawal_speed_m_s, arm.max_tip_speed_m_s)
    limits["clearance_m"] = max(arm.clearance_m, _MIN_CLEARANCE_M)
    limits["max_gap_s"] = max_gap_s
    limits["sensor_timeout_s"] = _SENSOR_TIMEOUT_S + 3 / sensor_rate_hz
    return limits


@kernel(_nrt=False)
def monitor_inputs(limits: ContactLimits, record: ContactRecord) -> int:
    """Call on every tick, in any mode. Returns the `WithdrawalCause` if an input is unusable."""
    servo = record["servo"]
    force = record["tool_force"]
    now_ns = record["due_ns"]
    if record["servo_state"] == TopicState.OK.value:
        update_envelope(limits["envelope"], servo)
    if force["stamp_ns"] != limits["force_stamp_ns"]:
        limits["force_stamp_ns"] = force["stamp_ns"]
        limits["force_arrival_ns"] = now_ns
    if (
        record["tool_force_state"] != TopicState.OK.value
        or not force["valid"]
        or (now_ns - limits["force_arrival_ns"]) * 1e-9 > limits["sensor_timeout_s"]
        or now_ns - force["stamp_ns"] > _MAX_SENSOR_DELAY_NS
    ):
        return WithdrawalCause.SENSOR_INVALID.value
    gap_s = (servo["exposure_ns"] - servo["tissue_seen_ns"]) * 1e-9
    if record["servo_state"] != TopicState.OK.value or gap_s > limits["max_gap_s"]:
        return WithdrawalCause.TISSUE_LOST.value
    return WithdrawalCause.NONE.value


@kernel(_nrt=False)
def begin_contact(limits: ContactLimits, limiter_state: LimiterState, record: ContactRecord) -> None:
    axis = rotate_vector(to_quaternion(limiter_state["attitude"]), (0.0, 0.0, 1.0))
    store_components(limits["axis"], axis)
    limits["selected_ns"] = record["servo"]["tissue_selected_ns"]
    limits["max_axial_m"] = math.inf
    limits["touch_offset_m"] = -limits["surface_tolerance_m"]
    limits["pending_cause"] = WithdrawalCause.NONE.value
    limits["last_force_ns"] = record["tool_force"]["stamp_ns"]
    limits["last_force_n"] = record["tool_force"]["axial_force_n"]
    limits["peak_force_rate_n_s"] = 0.0
    _bound_approach(limits, limiter_state)


@kernel(_nrt=False)
def bound_contact(
    limits: ContactLimits, limiter_state: LimiterState, registration: CameraRegistration, record: ContactRecord
) -> int:
    """Set the limiter's bounds for this tick. Returns a `WithdrawalCause`. The inputs must be usable."""
    servo = record["servo"]
    force = record["tool_force"]
    _bound_approach(limits, limiter_state)
    if servo["tissue_selected_ns"] != limits["selected_ns"]:
        return WithdrawalCause.TISSUE_LOST.value
    if norm(to_vector(force["force_n"])) > limits["max_force_n"]:
        return WithdrawalCause.FORCE_LIMIT.value
    if _detect_force_drop(limits, force):
        return WithdrawalCause.FORCE_DROP.value
    axis = to_vector(limits["axis"])
    period_s = limiter_state["period_s"]
    setpoint_axial_m = dot(axis, to_vector(limiter_state["tip_m"]))
    tip_m = compute_forward_kinematics(limiter_state["chain"], record["reading"]["position_rad"][:])[0]

    offset_m = limits["surface_offset_m"] - dot(axis, to_vector(registration["offset_m"]))
    lead_s = (record["reading"]["stamp_ns"] - servo["tissue_seen_ns"]) * 1e-9
    beyond_surface_m = dot(axis, add(tip_m, sample_curve(servo["curve_m"], lead_s), -1.0)) - offset_m
    tolerance_m = limits["surface_tolerance_m"]
    cause = WithdrawalCause.NONE.value
    record["contact_depth_m"] = 0.0
    if force["axial_force_n"] < limits["touch_force_n"]:
        limits["touch_offset_m"] = min(max(beyond_surface_m, -tolerance_m), tolerance_m)
        if beyond_surface_m > tolerance_m:
            cause = WithdrawalCause.NO_TOUCH.value
    else:
        record["contact_depth_m"] = beyond_surface_m - limits["touch_offset_m"]
        forecast_m = sample_curve(servo["curve_m"], lead_s + limiter_state["keep_out"]["latency_s"])
        setpoint_depth_m = setpoint_axial_m - dot(axis, forecast_m) - offset_m - limits["touch_offset_m"]
        if max(record["contact_depth_m"], setpoint_depth_m) > limits["max_depth_m"]:
            return WithdrawalCause.DEPTH_LIMIT.value
        if beyond_surface_m < -tolerance_m:
            cause = WithdrawalCause.EARLY_TOUCH.value
    if force["axial_force_n"] < -_MAX_PULL_TOUCH_FORCES * limits["touch_force_n"]:
        cause = WithdrawalCause.FORCE_DROP.value
    blocked = record["poses"]["blocked"]
    if blocked and blocked != Violation.CONTACT_DEPTH.value:
        cause = WithdrawalCause.BLOCKED.value
    limits["pending_s"] = limits["pending_s"] + period_s if cause == limits["pending_cause"] else 0.0
    limits["pending_cause"] = cause
    return cause if limits["pending_s"] >= _DEBOUNCE_S else WithdrawalCause.NONE.value


@kernel(_nrt=False)
def _bound_approach(limits: ContactLimits, limiter_state: LimiterState) -> None:
    """In any interval, the tip advances by at most the approach speed's distance plus an allowance for the beat."""
    axis = to_vector(limits["axis"])
    min_m, max_m = project_envelope(limits["envelope"], axis)
    allowance_m = _MIN_ALLOWANCE_M + _MOTION_MARGIN * (max_m - min_m)
    step_m = limits["max_approach_speed_m_s"] * limiter_state["period_s"]
    limits["max_axial_m"] = (
        min(limits["max_axial_m"], dot(axis, to_vector(limiter_state["tip_m"])) + allowance_m) + step_m
    )
    tissue_speed_m_s = max(limits["envelope"]["speeds_m_s"][0], limits["envelope"]["speeds_m_s"][1])
    bounds = limiter_state["contact"]
    bounds["lifts_clearance"] = True
    store_components(bounds["direction"], axis)
    bounds["max_speed_m_s"] = limits["max_approach_speed_m_s"] + _MOTION_MARGIN * tissue_speed_m_s
    bounds["max_depth_m"] = limits["max_axial_m"]


@kernel(_nrt=False)
def _detect_force_drop(limits: ContactLimits, force: ToolForceTopic) -> bool:
    """Return whether the force fell much faster than it has changed lately. A bias of that sign would hide force."""
    interval_s = (force["stamp_ns"] - limits["last_force_ns"]) * 1e-9
    if interval_s <= 0:
        return False
    drop_n = limits["last_force_n"] - force["axial_force_n"]
    peak_rate_n_s = limits["peak_force_rate_n_s"] * math.exp(-interval_s / _FORCE_RATE_DECAY_S)
    limits["peak_force_rate_n_s"] = max(peak_rate_n_s, abs(drop_n) / interval_s)
    limits["last_force_ns"] = force["stamp_ns"]
    limits["last_force_n"] = force["axial_force_n"]
    return bool(
        drop_n > _MAX_DROP_TOUCH_FORCES * limits["touch_force_n"] + _FORCE_RATE_MARGIN * peak_rate_n_s * interval_s
    )


@kernel(_nrt=False)
def plan_withdrawal(limits: ContactLimits, limiter_state: LimiterState, registration: CameraRegistration) -> None:
    """Plan a line from the last setpoint to the clearance from all recent positions of the point and the surface."""
    axis = to_vector(limits["axis"])
    origin_m = to_vector(limiter_state["tip_m"])
    tissue_axial_m = (
        project_envelope(limits["envelope"], axis)[0]
        - dot(axis, to_vector(registration["offset_m"]))
        + min(0.0, limits["surface_offset_m"] + limits["touch_offset_m"])
    )
    distance_m = dot(axis, origin_m) - tissue_axial_m + limits["clearance_m"]
    max_distance_m = (
        limits["max_depth_m"] + max(0.0, limits["surface_offset_m"]) + limits["clearance_m"] + _MAX_TISSUE_RANGE_M
    )
    limits["distance_m"] = min(distance_m + _WITHDRAWAL_MARGIN_M, max_distance_m) if distance_m > 0 else 0.0
    limits["travel_m"] = 0.0
    limits["speed_m_s"] = 0.0
    store_components(limits["origin_m"], origin_m)
    store_components(limits["attitude"], to_quaternion(limiter_state["attitude"]))


@kernel(_nrt=False)
def advance_withdrawal(limits: ContactLimits, period_s: float) -> Vector:
    """Return this tick's goal for the tip."""
    remaining_m = limits["distance_m"] - limits["travel_m"]
    limits["speed_m_s"] = min(
        limits["withdrawal_speed_m_s"],
        limits["speed_m_s"] + _WITHDRAWAL_ACCELERATION_M_S2 * period_s,
        math.sqrt(2 * _WITHDRAWAL_DECELERATION_M_S2 * remaining_m),
    )
    limits["travel_m"] = min(limits["distance_m"], limits["travel_m"] + limits["speed_m_s"] * period_s)
    return add(to_vector(limits["origin_m"]), to_vector(limits["axis"]), -limits["travel_m"])
