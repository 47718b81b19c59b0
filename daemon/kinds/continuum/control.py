"""The continuum loop's tick, and its kernels from the setpoint to the motors' command."""

import numpy as np

from ....models.continuum.controller import (
    begin_bumpless_transfer,
    compute_damping_moment,
    compute_holding_moment,
    compute_moment,
    fill_external_inputs,
    set_tracking_reference,
)
from ....models.continuum.gain_schedule import has_recent_gap, reset_schedule
from ....models.continuum.link_algebra import clear_vector, copy_vector
from ....models.continuum.observer import assume_equilibrium
from ....models.continuum.routing import (
    allocate_moments,
    allocate_stage_force,
    compute_link_moments,
    compute_winding,
    fit_bends,
)
from ....models.continuum.setpoint_filter import ContinuumMode, FeedbackSource, clamp_magnitude
from ....models.continuum.tip_tracker import reset_tip_tracker
from ....models.kernel import kernel
from ....models.network.program import Program
from .estimation import STATIONARY_NS, compute_setpoint_error, reset_estimate
from .guidance import PULL_DELAY_S
from .stage import probe_stationary_stage
from .state import ContinuumState

_TENSIONING_S = 0.3
_TAUT_NS = 50_000_000
# In position mode, an integral term compensates for the servos' droop.
_INTEGRAL_GAIN_RAD_S = 4.0
_MAX_INTEGRAL_OFFSET_RAD = 0.1
_SURPLUS_FILTER_RAD_S = 100.0


@kernel(_nrt=False)
def reset_control_state(state: ContinuumState) -> None:
    """Hold the measured pose. Call `solve_tip` next.

    In position mode, `goal_displacement_m` must be the motors' goals.
    """
    controller = state["controller"]
    routing = controller["routing"]
    sent_n = state["inputs"]["sent_n"]
    reset_estimate(state)
    reset_schedule(state["schedule"])
    state["mode"] = state["next_mode"] = ContinuumMode.HOLDING
    state["peak_surplus_m"] = -np.inf
    state["line_duration_s"] = 0.0
    state["frozen_s"] = 0.0
    state["has_pending_tensions"] = False
    state["is_goal_finished"] = False
    state["is_goal_deferred"] = False
    state["source"] = FeedbackSource.NONE
    state["stopped"] = True
    state["since_braking_s"] = PULL_DELAY_S
    for motor in range(routing["motor_count"]):
        state["start_tension_n"][motor] = state["tension_n"][motor] = sent_n[motor]
        if motor < routing["tendon_count"] and sent_n[motor] < 0.99 * routing["rest_n"][motor]:
            state["mode"] = ContinuumMode.TENSIONING
    offset = state["integral_offset"]
    clear_vector(offset)
    if state["is_position_mode"] and state["mode"] != ContinuumMode.TENSIONING:
        fit_bends(routing, state["goal_displacement_m"], offset, state["filtered_surplus_m"])
        for link in range(state["link_count"]):
            offset[link] = clamp_magnitude(offset[link] - state["encoder_bend"][link], _MAX_INTEGRAL_OFFSET_RAD)
    reset_surplus_filter(state)
    for link in range(state["link_count"]):
        state["initial_load_nm"][link] = abs(controller["observer"]["disturbance"][link])
    state["is_exciting"] = state["always_excite"] or state["mode"] != ContinuumMode.TENSIONING
    state["due_ns"] = state["started_ns"] = state["inputs"]["due_ns"]
    state["inputs"]["tip_stamp_ns"] = 0
    controller["fallback_reason"] = 0
    state["last_status_code"] = -1
    reset_tip_tracker(state["tip"], state["stamp_ns"])


@kernel(_nrt=False)
def prepare_feedback(state: ContinuumState) -> None:
    """Set the inputs of a feedback function that is called from Python."""
    _set_goals(state)
    fill_external_inputs(state["controller"])


@kernel
def _set_goals(state: ContinuumState) -> None:
    for link in range(state["link_count"]):
        setpoint = state["setpoints"][link]
        set_tracking_reference(state["controller"], link, setpoint["bend"], setpoint["rate"], setpoint["acceleration"])


@kernel(_nrt=False)
def compute_motor_command(state: ContinuumState, network_program: Program) -> bool:
    """Return True if the feedback source, the fallback reason or `fraction_limit` has changed."""
    controller = state["controller"]
    _set_goals(state)
    state["is_goal_deferred"] = state["mode"] == ContinuumMode.TENSIONING
    if state["mode"] == ContinuumMode.TENSIONING:
        hold_stage(state)
        reset_surplus_filter(state)
        _ramp_pretension(state)
    elif state["mode"] == ContinuumMode.PULLING:
        hold_stage(state)
        reset_surplus_filter(state)
        _slew_tensions(state)
    elif state["is_position_mode"]:
        _compensate_droop(state)
    else:
        _run_controller(state, network_program)
    if state["link_count"] > state["segment_count"] and _is_stiction_monitored(state):
        probe_stationary_stage(state)
    compute_actuator_targets(state)

    status_code = 256 * state["source"] + 16 * controller["fallback_reason"] + (state["mode"] == ContinuumMode.PULLING)
    status_changed = (
        status_code != state["last_status_code"] or state["schedule"]["fraction_limit"] != state["last_fraction_limit"]
    )
    state["last_status_code"] = status_code
    state["last_fraction_limit"] = state["schedule"]["fraction_limit"]
    return bool(status_changed)


@kernel
def _is_stiction_monitored(state: ContinuumState) -> bool:
    """Return whether the limit stage would detect a motor that does not turn."""
    is_unchecked_mode = state["mode"] in (ContinuumMode.TENSIONING.value, ContinuumMode.SAFE_HOLD.value)
    has_gap = state["sample_timed_out"] or has_recent_gap(state["schedule"])
    return not (is_unchecked_mode or has_gap or state["is_position_mode"])


@kernel
def compute_actuator_targets(state: ContinuumState) -> None:
    """Set `force_n` and `goal_displacement_m` from `tension_n` and the setpoint."""
    routing = state["controller"]["routing"]
    goal_displacement_m = state["goal_displacement_m"]
    if not state["is_position_mode"]:
        for motor in range(routing["motor_count"]):
            state["force_n"][motor] = state["tension_n"][motor]
            goal_displacement_m[motor] = 0.0
        return
    for link in range(state["link_count"]):
        state["work_bend"][link] = state["setpoints"][link]["bend"] + state["integral_offset"][link]
    compute_winding(routing, state["work_bend"], goal_displacement_m)
    for motor in range(routing["motor_count"]):
        state["force_n"][motor] = routing["max_n"]
        if motor == routing["tendon_count"]:
            goal_displacement_m[motor] += routing["stage_centre_m"]
        elif state["mode"] == ContinuumMode.TENSIONING:
            # An unreachable goal, so that the motor pulls at its force limit.
            goal_displacement_m[motor] = state["inputs"]["wound_m"][motor] + 0.5 * state["slack_m"]
            state["force_n"][motor] = state["tension_n"][motor]
        else:
            goal_displacement_m[motor] += state["tension_n"][motor] * state["stretch_m_n"][motor]


@kernel
def hold_stage(state: ContinuumState) -> None:
    """Hold the stage, if there is one, at its setpoint while the tendons are open-loop."""
    controller = state["controller"]
    observer = controller["observer"]
    link = state["segment_count"]
    if link == state["link_count"]:
        return
    moment = state["work_moment"]
    compute_setpoint_error(state, 0.0)
    compute_holding_moment(controller, state["work_bend"], 0.0, moment)
    damping = observer["gain_fraction"] * compute_damping_moment(controller, observer["rate"], link)
    moment[link] = observer["model"]["restoring"][link] - observer["disturbance"][link] - moment[link] + damping
    allocate_stage_force(controller["routing"], moment, state["tension_n"])


@kernel(inline="always")
def _run_controller(state: ContinuumState, network_program: Program) -> None:
    controller = state["controller"]
    moment = controller["moment"]
    last_moment = state["work_moment"]
    copy_vector(last_moment, moment, state["link_count"])
    compute_moment(controller, network_program, state["dt_s"])
    if not state["sample_timed_out"] and state["stamp_ns"] - state["changed_ns"] > STATIONARY_NS:
        # The encoders may have frozen. Until that shows, feedback may bend the robot only slowly.
        for link in range(state["segment_count"]):
            max_change_nm = state["stationary_slew_nm_s"][link] * state["dt_s"]
            moment[link] = last_moment[link] + clamp_magnitude(moment[link] - last_moment[link], max_change_nm)
    allocate_moments(controller["routing"], moment, state["tension_n"])
    for link in range(state["segment_count"]):
        if state["surplus_damping_ns_m"][link] > 0.0:
            _damp_common_mode(state, link)
    state["source"] = controller["source"]


@kernel
def _compensate_droop(state: ContinuumState) -> None:
    """For position mode: set `tension_n` to the model's, which predicts the stretch, and integrate the error."""
    controller = state["controller"]
    offset = state["integral_offset"]
    copy_vector(state["work_moment"], controller["observer"]["model"]["restoring"], state["link_count"])
    allocate_moments(controller["routing"], state["work_moment"], state["tension_n"])
    for link in range(state["link_count"]):
        change = _INTEGRAL_GAIN_RAD_S * state["dt_s"] * controller["error"][link]
        offset[link] = clamp_magnitude(offset[link] - change, _MAX_INTEGRAL_OFFSET_RAD)


@kernel
def reset_surplus_filter(state: ContinuumState) -> None:
    """Call on each open-loop tick. A stale filter would step every tension when `_damp_common_mode` resumes."""
    copy_vector(state["filtered_surplus_m"], state["surplus_m"], state["link_count"])


@kernel
def _damp_common_mode(state: ContinuumState, link: int) -> None:
    """Damp geared motors' common-mode oscillation, which would cause slack, by adding tension while they pay out."""
    tendons = state["controller"]["routing"]["links"][link]
    first = tendons["first_motor"]
    blend = min(1.0, _SURPLUS_FILTER_RAD_S * state["dt_s"])
    change_m = blend * (state["surplus_m"][link] - state["filtered_surplus_m"][link])
    state["filtered_surplus_m"][link] += change_m
    damping_n = -state["surplus_damping_ns_m"][link] * change_m / state["dt_s"]
    factor = min(1.0, max(0.0, damping_n / tendons["rest_n"][0]))
    for i in range(tendons["count"]):
        factor = min(factor, (tendons["max_n"] - state["tension_n"][first + i]) / tendons["rest_n"][i])
    for i in range(tendons["count"]):
        state["tension_n"][first + i] += factor * tendons["rest_n"][i]


@kernel
def _ramp_pretension(state: ContinuumState) -> None:
    """Ramp up to the pretension, since feedback needs taut tendons. An accepted goal is deferred until then."""
    controller = state["controller"]
    routing = controller["routing"]
    progress = min((state["due_ns"] - state["started_ns"]) * 1e-9 / _TENSIONING_S, 1.0)
    for motor in range(routing["tendon_count"]):
        start_n = state["start_tension_n"][motor]
        change_n = max(routing["rest_n"][motor] - start_n, 0.0)
        state["tension_n"][motor] = start_n + change_n * progress * progress * (3.0 - 2.0 * progress)
    state["line_start_ns"] = state["due_ns"]
    for link in range(state["link_count"]):
        correction = state["tip"]["correction"][link] if state["tip"]["is_cartesian"] else 0j
        state["line_start"][link] = controller["observer"]["bend"][link] - correction
    state["path_origin_ns"] = state["due_ns"] + int(state["line_duration_s"] * 1e9)
    total_surplus_m = 0.0
    is_taut = True
    for link in range(state["segment_count"]):
        total_surplus_m += state["surplus_m"][link]
        is_taut &= state["surplus_m"][link] > -0.5 * state["slack_m"]
    if total_surplus_m > state["peak_surplus_m"] + 0.025 * state["slack_m"]:
        state["peak_surplus_m"] = total_surplus_m
        state["peak_surplus_ns"] = state["due_ns"]
    if progress == 1.0 and is_taut and state["due_ns"] - state["peak_surplus_ns"] > _TAUT_NS:
        compute_link_moments(routing, state["tension_n"], state["work_moment"])
        assume_equilibrium(controller["observer"], state["work_moment"])
        begin_bumpless_transfer(controller, state["work_moment"])
        state["mode"] = state["next_mode"]


@kernel
def _slew_tensions(state: ContinuumState) -> None:
    """Slew all tensions to reach `streamed_n` simultaneously, so that the moment changes along a straight line."""
    routing = state["controller"]["routing"]
    change_n = state["force_n"]
    duration_s = state["dt_s"]
    for motor in range(routing["tendon_count"]):
        change_n[motor] = state["streamed_n"][motor] - state["tension_n"][motor]
        duration_s = max(duration_s, abs(change_n[motor]) / state["slew_n_s"])
    compute_link_moments(routing, change_n, state["work_moment"])
    for link in range(state["segment_count"]):
        duration_s = max(duration_s, abs(state["work_moment"][link]) / state["slew_nm_s"][link])
    for motor in range(routing["tendon_count"]):
        state["tension_n"][motor] += state["dt_s"] / duration_s * change_n[motor]
