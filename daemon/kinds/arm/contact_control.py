"""The controller in contact mode. The tip's goal is home, plus the forecast, the operator's lateral offset and a depth.

Scalar positions are along the tool's axis, positive into the tissue, from home and without the forecast.
"""

import math
from typing import Annotated, TypedDict

from ....configs.contact import MAX_FORCE_FRACTION, ContactConfig
from ....configs.contact_baseline import list_tuned_baselines
from ....models.arm.compensation import Compensation, compute_displacement
from ....models.arm.crossfade import sample_crossfade
from ....models.arm.history import History, append_sample, interpolate_position
from ....models.arm.kinematics import Chain, allocate_arm_record, compute_forward_kinematics
from ....models.contact.baseline import Baseline, add_candidate, select_candidate, update_baseline
from ....models.contact.compliance import (
    DEFAULT_COMPLIANCE_M_N,
    ComplianceFilter,
    compute_confidence,
    select_compliance,
    update_compliance,
)
from ....models.contact.innovation import InnovationFilter, update_innovation
from ....models.contact.surface import SLOW, SurfaceFilter, compute_surfaces, update_surface
from ....models.geometry import (
    ZERO,
    Vector,
    add,
    clamp_norm,
    distance,
    dot,
    norm,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64
from ...ipc.contact_topic import ContactPhase
from ..manipulator.step import JointGoal, command_tip_pose
from ..manipulator.surface_extent import WALL_RADIUS_M
from .contact_records import ContactRecord
from .following import FollowState

_OVERSHOOT_FRACTION = 0.25  # of `max_force_n`, from the travel during one latency
_SPEED_FRACTION = 0.9  # of `max_approach_speed_m_s`
_OPERATOR_DEPTH_FRACTION = 0.7  # of `max_depth_m`
_FORECAST_DEVIATIONS = 3.0
_MIN_LATENCY_S = 0.03
_DECELERATION_S = 0.2
_MAX_LEARNING_S = 7.0
_INITIAL_FORECAST_ERROR_M = 0.001
_FORCE_TOLERANCE = 0.05
_WALL_LEAD_S = 0.15  # exceeds the delay of the stylus's tremor filter


class ContactControl(TypedDict):
    period_s: Float64
    max_force_n: Float64
    touch_force_n: Float64
    max_depth_m: Float64
    max_speed_m_s: Float64
    surface_offset_m: Float64
    surface_tolerance_m: Float64
    uses_forecast: Int64
    uses_tool_marker: Int64
    lateral_centre_m: Annotated[Float64, 3]  # the operator's offset that puts the axis through the tracked point
    max_lateral_m: Float64
    depth_m: Float64  # the slow part of the goal
    operator_bias_m: Float64  # `depth_m` minus the operator's offset, when the stylus took over
    detection_ns: Int64
    sampled_lateral_m: Annotated[Float64, 3]  # the operator's offset at the last sample of `compliance`
    tip_history: History  # by the encoders
    force_history: History  # in the first component
    compliance: ComplianceFilter
    surface: SurfaceFilter
    innovation: InnovationFilter
    baseline: Baseline


def make_contact_control(config: ContactConfig, joint_count: int, period_s: float, latency_s: float) -> ContactControl:
    control = allocate_arm_record(ContactControl, joint_count)
    control["period_s"] = period_s
    control["max_force_n"] = config.max_force_n
    control["touch_force_n"] = config.touch_force_n
    control["max_depth_m"] = _OPERATOR_DEPTH_FRACTION * config.max_depth_m
    control["max_speed_m_s"] = _SPEED_FRACTION * config.max_approach_speed_m_s
    control["surface_offset_m"] = config.surface_offset_m
    control["surface_tolerance_m"] = config.surface_tolerance_m
    control["max_lateral_m"] = config.max_lateral_m
    control["innovation"]["forecast_variance_m2"] = _INITIAL_FORECAST_ERROR_M**2
    for gains in [config.baseline] if config.baseline else list_tuned_baselines(latency_s):
        add_candidate(control["baseline"], **gains.model_dump())
    return control


@kernel(_nrt=False)
def compute_contact_command(
    control: ContactControl,
    follow_state: FollowState,
    compensation: Compensation,
    chain: Chain,
    goal: JointGoal,
    record: ContactRecord,
) -> int:
    """Call after `compute_follow_command`, whose command and walls it replaces. Returns an `IkResult`."""
    contact = record["contact"]
    now_ns = record["due_ns"]
    period_s = control["period_s"]
    axis = to_vector(contact["axis"])
    home_m = to_vector(follow_state["home_m"])
    force_ns = record["tool_force"]["stamp_ns"]
    force_n = record["tool_force"]["axial_force_n"]
    is_engaged = record["operator"]["engaged_ns"] == follow_state["engaged_ns"]
    operator_m = to_vector(record["operator"]["offset_m"]) if is_engaged else ZERO
    requested_lateral_m = add(operator_m, axis, -dot(operator_m, axis))
    centre_m = to_vector(control["lateral_centre_m"])
    lateral_m = add(centre_m, clamp_norm(subtract(requested_lateral_m, centre_m), control["max_lateral_m"]), 1.0)

    append_sample(
        control["tip_history"],
        record["reading"]["stamp_ns"],
        compute_forward_kinematics(chain, record["reading"]["position_rad"][:])[0],
    )
    append_sample(control["force_history"], force_ns, (force_n, 0.0, 0.0))
    _estimate_compliance(control, record, lateral_m)
    compliance_m_n = select_compliance(control["compliance"])
    confidence = compute_confidence(control["compliance"])

    feedforward_m = ZERO
    estimate_m = 0.0
    forecast_m = 0.0
    if control["uses_forecast"]:
        feedforward_m = to_vector(record["compensation_m"])
        estimate_m = dot(axis, _sample_displacement(compensation, now_ns, (force_ns - now_ns) * 1e-9))
        forecast_m = dot(axis, _sample_displacement(compensation, now_ns, compensation["latency_s"]))
    tip_m = dot(axis, subtract(interpolate_position(control["tip_history"], force_ns), home_m)) - estimate_m
    update_surface(control["surface"], tip_m, force_n, force_n >= control["touch_force_n"], compliance_m_n, period_s)
    surface_m, latest_surface_m = compute_surfaces(control["surface"], compliance_m_n)
    correction_m = 0.0
    if control["uses_forecast"]:
        forecast_ns = now_ns + round(compensation["latency_s"] * 1e9)
        innovation_m = confidence * (latest_surface_m - surface_m)
        correction_m = update_innovation(
            control["innovation"], force_ns, estimate_m, innovation_m, forecast_ns, forecast_m, period_s
        )

    latency_s = max(compensation["latency_s"] + (now_ns - force_ns) * 1e-9 + period_s, _MIN_LATENCY_S)
    if not control["surface"]["has_touched"]:
        surface_m = dot(axis, subtract(to_vector(follow_state["tissue_m"]), home_m)) - forecast_m
        surface_m += control["surface_offset_m"]
    speed_m_s = _compute_approach_speed(control, surface_m, compliance_m_n, latency_s)
    if contact["desired_force_n"]:
        target_m = _compute_force_target(control, record, surface_m, compliance_m_n)
        if not control["uses_forecast"]:
            is_holding = contact["phase"] == ContactPhase.HOLDING.value
            if confidence or is_holding:
                select_candidate(control["baseline"], tip_m - compliance_m_n * force_n, latency_s, period_s)
            if is_holding:  # the limit stage alone bounds its speed, as it does the forecast's
                error_m = compliance_m_n * (contact["desired_force_n"] - force_n)
                increment_m, correction_m = update_baseline(control["baseline"], error_m, latency_s, period_s)
                target_m = control["depth_m"] = control["depth_m"] + increment_m
        control["depth_m"] += min(
            max(target_m - control["depth_m"], -control["max_speed_m_s"] * period_s), speed_m_s * period_s
        )
        control["operator_bias_m"] = control["depth_m"] - dot(operator_m, axis)
        record["guide"]["walls"]["radius_m"] = 0.0
    else:
        max_depth_m = _compute_operator_depth_limit(control, surface_m, compliance_m_n)
        target_m = min(dot(operator_m, axis) + control["operator_bias_m"], max_depth_m)
        control["depth_m"] = min(target_m, control["depth_m"] + speed_m_s * period_s)
        wall_m = min(max_depth_m, control["depth_m"] + speed_m_s * _WALL_LEAD_S) - control["operator_bias_m"]
        store_components(record["guide"]["walls"]["centre_m"], add(requested_lateral_m, axis, wall_m + WALL_RADIUS_M))
        record["guide"]["walls"]["radius_m"] = WALL_RADIUS_M
    excess_m = subtract(requested_lateral_m, lateral_m)
    if norm(excess_m) > 1e-6:
        store_components(record["guide"]["walls"]["shortfall_m"], excess_m)

    if control["surface"]["has_touched"] and contact["phase"] == ContactPhase.APPROACHING.value:
        contact["phase"] = ContactPhase.TOUCHING.value
    contact["stiffness_n_m"] = 1 / control["compliance"]["compliance_m_n"] if confidence else 0.0
    contact["surface_m"] = surface_m - control["operator_bias_m"]
    record["compensating"] = control["uses_forecast"]
    offset_m = add(lateral_m, axis, control["depth_m"])
    compensation_m = add(feedforward_m, axis, correction_m)
    store_components(record["operator_m"], offset_m)
    store_components(record["compensation_m"], compensation_m)
    desired_m = add(add(home_m, offset_m, 1.0), compensation_m, 1.0)
    attitude = to_quaternion(follow_state["home_attitude"])
    store_components(follow_state["desired_m"], desired_m)
    store_components(follow_state["desired_attitude"], attitude)
    return command_tip_pose(chain, goal, desired_m, attitude, now_ns, record["command"])


@kernel(_nrt=False)
def _sample_displacement(compensation: Compensation, now_ns: int, lead_s: float) -> Vector:
    return compute_displacement(compensation, now_ns, sample_crossfade(compensation["crossfade"], now_ns, lead_s))


@kernel(_nrt=False)
def _estimate_compliance(control: ContactControl, record: ContactRecord, lateral_m: Vector) -> None:
    """Use each new frame in contact. The tool's marker, if there is one, cancels the camera's own errors."""
    servo = record["servo"]
    detection_ns = servo["tissue_seen_ns"]
    if detection_ns <= control["detection_ns"] or detection_ns > record["tool_force"]["stamp_ns"]:
        return
    control["detection_ns"] = detection_ns
    force_n = interpolate_position(control["force_history"], detection_ns)[0]
    has_tool = servo["tool_valid"] and servo["exposure_ns"] == detection_ns
    if force_n < control["touch_force_n"] or (control["uses_tool_marker"] and not has_tool):
        return
    tool_m = to_vector(servo["tool_m"])
    if not control["uses_tool_marker"]:
        tool_m = interpolate_position(control["tip_history"], detection_ns)
    depth_m = dot(to_vector(record["contact"]["axis"]), subtract(tool_m, to_vector(servo["tissue_m"])))
    travel_m = distance(lateral_m, to_vector(control["sampled_lateral_m"]))
    is_steady = abs(force_n - control["surface"]["forces_n"][SLOW]) < control["touch_force_n"] / 2
    update_compliance(control["compliance"], depth_m, force_n, travel_m, is_steady)
    store_components(control["sampled_lateral_m"], lateral_m)


@kernel(_nrt=False)
def _compute_approach_speed(
    control: ContactControl, surface_m: float, compliance_m_n: float, latency_s: float
) -> float:
    """Near the surface, travel during `latency_s` must add little force."""
    overshoot_m = _OVERSHOOT_FRACTION * control["max_force_n"] * compliance_m_n
    gap_m = surface_m - control["depth_m"]
    if not control["surface"]["has_touched"]:
        gap_m -= control["surface_tolerance_m"]
    return float(min(control["max_speed_m_s"], overshoot_m / latency_s + max(0.0, gap_m) / _DECELERATION_S))


@kernel(_nrt=False)
def _compute_force_target(
    control: ContactControl, record: ContactRecord, surface_m: float, compliance_m_n: float
) -> float:
    """Return the depth that `hold_force` moves toward, and enter HOLDING once the force is reached."""
    contact = record["contact"]
    desired_n = contact["desired_force_n"]
    if control["surface"]["has_touched"]:
        if abs(control["surface"]["forces_n"][SLOW] - desired_n) < _FORCE_TOLERANCE * desired_n:
            contact["phase"] = ContactPhase.HOLDING.value
        return float(surface_m + compliance_m_n * desired_n)
    # Wait short of the surface while the predictor is still learning, since stiff tissue would trip the force limit.
    max_error_m = (control["max_force_n"] - desired_n) * DEFAULT_COMPLIANCE_M_N / _FORECAST_DEVIATIONS
    is_learning = (
        control["uses_forecast"]
        and control["innovation"]["forecast_variance_m2"] > max_error_m**2
        and (record["due_ns"] - contact["engaged_ns"]) * 1e-9 < _MAX_LEARNING_S
    )
    return float(max(control["depth_m"], surface_m - control["surface_tolerance_m"])) if is_learning else math.inf


@kernel(_nrt=False)
def _compute_operator_depth_limit(control: ContactControl, surface_m: float, compliance_m_n: float) -> float:
    """Return the deepest goal for the operator, which leaves room below the force limit for the forecast's error."""
    if not control["surface"]["has_touched"]:
        return math.inf
    max_force_m = control["max_force_n"] * compliance_m_n
    error_m = math.sqrt(control["innovation"]["forecast_variance_m2"]) if control["uses_forecast"] else 0.0
    depth_m = max(MAX_FORCE_FRACTION * max_force_m - _FORECAST_DEVIATIONS * error_m, _OVERSHOOT_FRACTION * max_force_m)
    return float(surface_m + min(depth_m, control["max_depth_m"]))
