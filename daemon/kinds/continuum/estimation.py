"""State estimation from encoder counts, tolerant of late, missing and frozen samples."""

import numpy as np

from ....models.continuum.controller import compute_holding_moment, reset_controller
from ....models.continuum.gain_schedule import add_gap, has_recent_gap, limit_gain_for_gap, update_gain_fraction
from ....models.continuum.linear_shape import is_outdated, solve_shape
from ....models.continuum.link_algebra import clear_vector, compute_max_distance, compute_max_magnitude
from ....models.continuum.observer import set_disturbance, update_observer, update_observer_after_gap, update_terms
from ....models.continuum.planar_algebra import dot
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.continuum.routing import compute_link_moments, fit_bends
from ....models.continuum.setpoint_filter import (
    ContinuumMode,
    FeedbackSource,
    SetpointFilter,
    clamp_magnitude,
    reset_setpoint,
)
from ....models.continuum.tip_tracker import set_bends, update_tip_estimate
from ....models.kernel import kernel
from .stage import STAGE_DEADBAND_RAD, is_within_deadband, reset_stage_probe
from .state import FROZEN_COUNTS, ContinuumState

SETTLING_S = 0.3
"""The time from the end of braking in the safe state until the gain is lowered and the disturbance observer stops."""
STATIONARY_NS = 5_000_000
"""If no count changes for this long, the encoders may be frozen or the motors stuck."""
_RESTING_NS = 50_000_000
_MAX_STEP_S = 0.05
_MAX_GAP_ERROR_RAD = 0.005
_JUMP_RAD_S = 12.0  # unreachable from rest in one period, so it indicates encoders that resume after a freeze
_MAX_HOLD_ERROR_RAD = 0.005
_RECOVERY_NS = 15_000_000
_MAX_RECOVERY_ERROR_RAD = 0.04


@kernel
def reset_estimate(state: ContinuumState) -> None:
    """Initialise the estimate at rest at the measured bend, in equilibrium with the last tensions sent."""
    controller = state["controller"]
    inputs = state["inputs"]
    fit_bends(controller["routing"], inputs["wound_m"], state["encoder_bend"], state["surplus_m"])
    compute_link_moments(controller["routing"], inputs["sent_n"], state["work_moment"])
    reset_controller(controller, state["encoder_bend"], state["work_moment"])
    state["stamp_ns"] = state["changed_ns"] = inputs["stamp_ns"]
    state["sample_due_ns"] = inputs["due_ns"]
    state["changed_speed_rad_s"] = 0.0
    state["gap_ns"] = 0
    clear_vector(state["extrapolated"])
    state["sample_timed_out"] = False
    state["has_new_sample"] = True
    reset_stage_probe(state)
    stop_at_estimate(state, state["link_count"])


@kernel(_nrt=False)
def update_estimate(state: ContinuumState) -> bool:
    """Return True if the tip's estimate is left to `solve_tip`, which must then be called."""
    observer = state["controller"]["observer"]
    inputs = state["inputs"]
    state["dt_s"] = min(max((inputs["due_ns"] - state["due_ns"]) * 1e-9, state["period_s"]), _MAX_STEP_S)
    state["due_ns"] = inputs["due_ns"]
    was_settled = state["since_braking_s"] > SETTLING_S
    state["since_braking_s"] += state["dt_s"]
    state["has_new_sample"] = _has_usable_sample(state)
    if state["has_new_sample"]:
        _process_sample(state)
    else:
        _extrapolate_over_gap(state)
    observer["gain_fraction"] = state["schedule"]["fraction"]
    if compute_setpoint_speed(state) > 0.0 and state["since_braking_s"] < np.inf:
        state["since_braking_s"] = 0.0
    if state["since_braking_s"] > SETTLING_S and not was_settled:
        _hold_measured_pose(state)
    if is_open_loop(state):  # the stage keeps its setpoint, except while it is jogged
        stop_at_estimate(
            state, state["link_count"] if state["mode"] == ContinuumMode.JOGGING else state["segment_count"]
        )
    state["source"] = FeedbackSource.NONE
    is_shape_outdated = set_bends(state["tip"], observer["bend"], state["setpoints"])
    if not is_shape_outdated:
        update_tip_estimate(state["tip"], state["stamp_ns"], inputs["tip_stamp_ns"], inputs["tip_m"])
    return is_shape_outdated


@kernel(_nrt=False)
def solve_tip(state: ContinuumState) -> None:
    """Solve each outdated shape, and update the tip's estimate.

    It is called from Python, because numba would compile the shape model again into every kernel above it.
    """
    tip = state["tip"]
    set_bends(tip, state["controller"]["observer"]["bend"], state["setpoints"])
    has_updated_jacobian = False  # one is enough for a tick's budget
    for model in (tip["measured_shape"], tip["desired_shape"]):
        if is_outdated(model):
            has_updated_jacobian = solve_shape(model, not has_updated_jacobian)
    update_tip_estimate(tip, state["stamp_ns"], state["inputs"]["tip_stamp_ns"], state["inputs"]["tip_m"])


@kernel
def stop_at_estimate(state: ContinuumState, link_count: int) -> None:
    """Move the setpoints of the first `link_count` links to the estimate, at rest."""
    for link in range(link_count):
        reset_setpoint(state["setpoints"][link], state["controller"]["observer"]["bend"][link], 0j)


@kernel
def compute_setpoint_speed(state: ContinuumState) -> float:
    """Return the speed of the fastest link's setpoint."""
    max_squared = 0.0
    for link in range(state["link_count"]):
        max_squared = max(max_squared, dot(state["setpoints"][link]["rate"], state["setpoints"][link]["rate"]))
    return np.sqrt(max_squared)


@kernel
def compute_setpoint_error(state: ContinuumState, lead_s: float) -> float:
    """Set `work_bend` to the estimate less the setpoint in `lead_s`, and return the largest link's magnitude."""
    for link in range(state["link_count"]):
        setpoint = state["setpoints"][link]
        state["work_bend"][link] = (
            state["controller"]["observer"]["bend"][link] - setpoint["bend"] - lead_s * setpoint["rate"]
        )
    stage = state["segment_count"]
    if stage < state["link_count"] and is_within_deadband(state["setpoints"][stage], state["work_bend"][stage]):
        state["work_bend"][stage] = 0j
    return compute_max_magnitude(state["work_bend"], state["link_count"])


@kernel
def is_open_loop(state: ContinuumState) -> bool:
    return state["mode"] in (
        ContinuumMode.TENSIONING.value,
        ContinuumMode.PULLING.value,
        ContinuumMode.JOGGING.value,
        ContinuumMode.RELAXING.value,
    )


@kernel
def _has_usable_sample(state: ContinuumState) -> bool:
    """Reject stale samples, and counts that freeze during a move: feedback on those would saturate the motors."""
    stamp_ns = state["inputs"]["stamp_ns"]
    if stamp_ns <= state["stamp_ns"]:
        return False
    fit_bends(state["controller"]["routing"], state["inputs"]["wound_m"], state["sample_bend"], state["surplus_m"])
    state["frozen_s"] = 0.0
    if compute_max_distance(state["sample_bend"], state["encoder_bend"], state["link_count"]) > 0.0:
        return True
    stationary_s = (stamp_ns - state["changed_ns"]) * 1e-9
    if state["changed_speed_rad_s"] * stationary_s < FROZEN_COUNTS * state["schedule"]["count_rad"]:
        return True
    state["frozen_s"] = stationary_s
    return False


@kernel(inline="always")
def _process_sample(state: ContinuumState) -> None:
    controller = state["controller"]
    observer = controller["observer"]
    schedule = state["schedule"]
    link_count = state["link_count"]
    stage = state["segment_count"]
    stamp_ns = state["inputs"]["stamp_ns"]
    # A lower bound on dt_s, or a change of one count between two close samples would be a velocity spike.
    dt_s = max((stamp_ns - state["stamp_ns"]) * 1e-9, 0.5 * state["period_s"])
    step_rad = compute_max_distance(state["sample_bend"], state["encoder_bend"], link_count)
    safe_state = state["mode"] in (ContinuumMode.SAFE_HOLD.value, ContinuumMode.RELAXING.value)
    jumped = (
        stamp_ns - state["changed_ns"] > STATIONARY_NS and step_rad > _JUMP_RAD_S * dt_s + 3.0 * schedule["count_rad"]
    )
    if jumped or (safe_state and state["sample_timed_out"]):
        state["frozen_s"] = np.inf if jumped else 0.0
        reset_estimate(state)
        if safe_state:
            state["mode"] = ContinuumMode.SAFE_HOLD
            state["since_braking_s"] = np.inf
        return

    gap_s = (state["due_ns"] - state["sample_due_ns"]) * 1e-9 - state["period_s"]
    excess_s = gap_s + state["period_s"] - state["sample_interval_s"]
    if excess_s > 0.75 * state["period_s"]:
        add_gap(schedule, excess_s)
    observer["gain_fraction"] = schedule["fraction"]
    low_gain = safe_state and (state["mode"] == ContinuumMode.RELAXING or state["since_braking_s"] > SETTLING_S)
    long_gap = gap_s + state["period_s"] > state["sample_timeout_s"]
    if long_gap:
        update_observer_after_gap(
            observer, state["sample_bend"], state["dt_s"] if state["sample_timed_out"] else dt_s, dt_s
        )
    else:
        for link in range(link_count):
            observer["bend"][link] -= state["extrapolated"][link]
        # At rest, an error of a count or two would wind the observer up against stiction or frozen encoders.
        resting = schedule["rest_s"] > 0.0 and stamp_ns - state["changed_ns"] > _RESTING_NS
        compute_link_moments(controller["routing"], state["inputs"]["sent_n"], state["work_moment"])
        stage_disturbance = observer["disturbance"][stage]
        update_observer(observer, state["sample_bend"], state["work_moment"], dt_s, not (low_gain or resting))
        if stage < link_count:
            compute_setpoint_error(state, 0.0)
            if state["work_bend"][stage] == 0j:
                observer["disturbance"][stage] = stage_disturbance
                observer["disturbance_rate"][stage] = 0j
    setpoint_speed_rad_s = compute_setpoint_speed(state)
    if step_rad > 0.0:
        speed_rad_s = step_rad / ((stamp_ns - state["changed_ns"]) * 1e-9)
        speed_rad_s = min(speed_rad_s, compute_max_magnitude(observer["rate"], link_count), setpoint_speed_rad_s)
        state["changed_speed_rad_s"] = speed_rad_s if speed_rad_s > state["min_frozen_speed_rad_s"] else 0.0
        state["changed_ns"] = stamp_ns
    if stage < link_count and state["sample_bend"][stage] != state["encoder_bend"][stage]:
        reset_stage_probe(state)
    for link in range(link_count):
        state["encoder_bend"][link] = state["sample_bend"][link]
        state["extrapolated"][link] = 0j
    state["stamp_ns"] = stamp_ns
    state["sample_due_ns"] = state["due_ns"]
    state["sample_timed_out"] = False

    error_rad = compute_setpoint_error(state, state["dt_s"])
    error = state["work_bend"]
    if long_gap:
        state["gap_ns"] = state["due_ns"]
        for link in range(state["segment_count"]):
            _rewind_setpoint(state["setpoints"][link], error[link], observer["rate"][link], gap_s, state["dt_s"])
        if stage < link_count and abs(error[stage]) > STAGE_DEADBAND_RAD:
            # At low gain the stage would drift from its setpoint, to which its limits apply.
            state["setpoints"][stage]["bend"] += error[stage]
    elif state["gap_ns"] and state["due_ns"] - state["gap_ns"] > _RECOVERY_NS:
        # As the gain recovers, feedback would close the accumulated error at any speed. The setpoint is rate-limited.
        state["gap_ns"] = 0
        if error_rad > _MAX_RECOVERY_ERROR_RAD and not is_open_loop(state):
            _move_setpoint_to_estimate(state)
    if state["mode"] != ContinuumMode.TENSIONING:
        at_rest = state["mode"] == ContinuumMode.HOLDING and compute_setpoint_speed(state) == 0.0
        if stage < link_count and not at_rest:  # a stage's jump at breakaway is not an oscillation
            error[stage] -= clamp_magnitude(error[stage], 2 * STAGE_DEADBAND_RAD)
        update_gain_fraction(schedule, error, at_rest, low_gain, min(dt_s, state["sample_interval_s"]))
    if has_recent_gap(schedule):
        controller["min_error_rad"] = np.inf  # error caused by a gap must not trigger a fallback


@kernel
def _hold_measured_pose(state: ContinuumState) -> None:
    """After braking, hold the measured pose. At low gain the robot would take seconds to converge to its setpoint."""
    observer = state["controller"]["observer"]
    has_large_error = (
        state["mode"] == ContinuumMode.HOLDING and compute_setpoint_error(state, 0.0) > _MAX_HOLD_ERROR_RAD
    )
    if (has_large_error or state["mode"] == ContinuumMode.SAFE_HOLD) and not (
        state["sample_timed_out"] or state["is_position_mode"]
    ):
        for link in range(state["link_count"]):
            set_disturbance(observer, link, observer["model"]["restoring"][link] - observer["steady_moment"][link])
        clear_vector(observer["disturbance_rate"])
        stop_at_estimate(state, state["link_count"])
        unload_stage_friction(state)


@kernel
def unload_stage_friction(state: ContinuumState) -> None:
    """Remove from the stage's disturbance what friction explains. At low gain, it would slide far after breakaway."""
    controller = state["controller"]
    stage = state["segment_count"]
    if stage < state["link_count"]:
        disturbance = controller["observer"]["steady_disturbance"][stage]
        friction_nm = controller["friction_n"][controller["routing"]["tendon_count"]] * STAGE_M_PER_RAD
        set_disturbance(controller["observer"], stage, disturbance - clamp_magnitude(disturbance, friction_nm))


@kernel
def _move_setpoint_to_estimate(state: ContinuumState) -> None:
    """Keep the setpoint's rate, and change the disturbance so that the moment is unchanged."""
    observer = state["controller"]["observer"]
    offset_nm = state["work_moment"]
    for link in range(state["link_count"]):
        setpoint = state["setpoints"][link]
        offset_nm[link] = observer["bend"][link] - setpoint["bend"]
        reset_setpoint(setpoint, observer["bend"][link], setpoint["rate"])
    compute_holding_moment(state["controller"], offset_nm, 0.0, offset_nm)
    for link in range(state["link_count"]):
        set_disturbance(observer, link, observer["disturbance"][link] + offset_nm[link])
    clear_vector(observer["disturbance_rate"])


@kernel
def _rewind_setpoint(setpoint_filter: SetpointFilter, error: complex, rate: complex, gap_s: float, dt_s: float) -> None:
    """After a gap, move the setpoint back by the robot's lag, since the setpoint is rate-limited and feedback is not.

    The correction is at most the setpoint's own travel during `gap_s`. A setpoint that tracked the robot would cancel
    the backbone's stiffness, and a compliant backbone would diverge.
    """
    speed_rad_s = abs(setpoint_filter["rate"])
    if speed_rad_s == 0.0:
        return
    direction = setpoint_filter["rate"] / speed_rad_s
    lag_rad = min(-dot(error, direction), speed_rad_s * min(gap_s, _MAX_STEP_S))
    if lag_rad > _MAX_GAP_ERROR_RAD:
        new_rate = min(speed_rad_s, max(0.0, dot(rate, direction))) * direction
        # Allow for this tick's setpoint step of `dt_s`, which has not been applied yet.
        reset_setpoint(
            setpoint_filter,
            setpoint_filter["bend"] + dt_s * (setpoint_filter["rate"] - new_rate) - lag_rad * direction,
            new_rate,
        )


@kernel(inline="always")
def _extrapolate_over_gap(state: ContinuumState) -> None:
    """Extrapolate the estimate at the setpoint's rate, and reduce the feedback gain."""
    observer = state["controller"]["observer"]
    gap_s = (state["due_ns"] - state["sample_due_ns"]) * 1e-9
    limit_gain_for_gap(state["schedule"], max(0.0, gap_s + state["period_s"] - state["sample_interval_s"]))
    state["sample_timed_out"] = gap_s > state["sample_timeout_s"]
    for link in range(state["link_count"]):
        rate = observer["rate"][link] = state["setpoints"][link]["rate"]
        state["extrapolated"][link] += state["dt_s"] * rate
        observer["bend"][link] += state["dt_s"] * rate
    update_terms(observer)
