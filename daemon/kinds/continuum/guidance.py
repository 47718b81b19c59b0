"""From the active goal or stream to each link's setpoint, and the changes of mode that this involves."""

import numpy as np

from ....models.continuum.controller import begin_bumpless_transfer
from ....models.continuum.gain_schedule import compute_excitation_rad
from ....models.continuum.link_algebra import clear_vector, copy_vector
from ....models.continuum.planar_algebra import dot
from ....models.continuum.routing import allocate_moments, compute_link_moments
from ....models.continuum.setpoint_filter import (
    ContinuumMode,
    brake_setpoints,
    clamp_magnitude,
    reset_setpoint,
    track_target,
)
from ....models.continuum.tip_tracker import has_correction_settled, update_correction, update_desired_tip
from ....models.kernel import kernel
from .estimation import compute_setpoint_speed
from .stage import STAGE_DEADBAND_RAD, compute_max_stage_speed
from .state import ContinuumState

GOAL_TOLERANCE_RAD = 0.02
"""A move that ends further than this from its goal has failed."""
PULL_DELAY_S = 0.05
"""From the end of braking until streamed tensions resume."""
_SETPOINT_TOLERANCE_RAD = 1e-5
_COARSE_TOLERANCE_RAD = 0.003
_SETTLING_S = 2.0
_FINE_SETTLING_S = 0.15
_MAX_SETTLING_S = 4.0
_STOPPED_RAD_S = 0.02
_LOW_GAIN_SPEED_FRACTION = 0.7  # of the speed limit: at low gain, the robot overshoots the setpoint's speed
_PULL_SPEED_FRACTION = 0.85  # of the speed limit, above which feedback overrides streamed tensions to brake


@kernel(_nrt=False)
def update_setpoint(state: ContinuumState) -> None:
    """Advance the setpoint. Without encoder samples, it decelerates to rest."""
    streaming = state["has_pending_tensions"] or state["mode"] in (
        ContinuumMode.STREAMING.value,
        ContinuumMode.PULLING.value,
    )
    if streaming and state["due_ns"] > state["expires_ns"]:
        set_mode(state, ContinuumMode.HOLDING.value)
    if state["mode"] == ContinuumMode.PULLING or state["has_pending_tensions"]:
        _supervise_tension_stream(state)
    _limit_setpoint_speed(state)
    if state["mode"] == ContinuumMode.HOLDING or state["sample_timed_out"]:
        brake_setpoints(state["setpoints"], state["link_count"], state["dt_s"])
        if not state["tip"]["is_cartesian"]:
            update_correction(state["tip"], state["setpoints"], state["dt_s"])
    elif state["mode"] in (ContinuumMode.MOVING.value, ContinuumMode.PLAYING.value, ContinuumMode.STREAMING.value):
        _follow_target(state)
    # The disturbance's slope is mostly stiffness error times speed, and would cause overshoot when the setpoint stops.
    slow = compute_setpoint_speed(state) < _STOPPED_RAD_S
    if slow and not state["stopped"] and state["mode"] in (ContinuumMode.MOVING.value, ContinuumMode.HOLDING.value):
        clear_vector(state["controller"]["observer"]["disturbance_rate"])
    state["stopped"] = slow
    state["controller"]["excitation"] = compute_excitation_rad(state["schedule"]) if state["is_exciting"] else 0j
    update_desired_tip(state["tip"], state["setpoints"])


@kernel(_nrt=False)
def set_mode(state: ContinuumState, mode: int) -> None:
    """Switch to `mode` with no step in tension."""
    controller = state["controller"]
    observer = controller["observer"]
    state["has_pending_tensions"] = mode == ContinuumMode.PULLING and state["mode"] != ContinuumMode.PULLING
    if state["has_pending_tensions"]:
        mode = ContinuumMode.HOLDING.value
    if state["mode"] == ContinuumMode.TENSIONING:
        state["next_mode"] = mode
        return
    if state["mode"] == ContinuumMode.PULLING and mode != ContinuumMode.PULLING:
        compute_link_moments(controller["routing"], state["tension_n"], state["work_moment"])
        begin_bumpless_transfer(controller, state["work_moment"])
        for link in range(state["segment_count"]):
            # Limit the stopping distance to the amplitude of the backbone's free oscillation.
            setpoint = state["setpoints"][link]
            amplitude_rad = abs(observer["rate"][link]) / state["schedule"]["resonance_rad_s"]
            max_speed = min(
                state["speed_limit_rad_s"][link], np.sqrt(2.0 * setpoint["max_acceleration_rad_s2"] * amplitude_rad)
            )
            reset_setpoint(setpoint, observer["bend"][link], clamp_magnitude(observer["rate"][link], max_speed))
    state["mode"] = mode


@kernel
def _limit_setpoint_speed(state: ContinuumState) -> None:
    schedule = state["schedule"]
    gain_deficit = 1.0 - schedule["fraction"] / schedule["max_fraction"]
    fraction = 1.0 - gain_deficit * (1.0 - _LOW_GAIN_SPEED_FRACTION)
    if state["mode"] != ContinuumMode.PLAYING:
        fraction = min(fraction, state["planned_fraction"])
    for link in range(state["link_count"]):
        setpoint = state["setpoints"][link]
        setpoint["max_speed_rad_s"] = fraction * state["speed_limit_rad_s"][link]
        if link == state["segment_count"]:
            setpoint["max_speed_rad_s"] = min(setpoint["max_speed_rad_s"], compute_max_stage_speed(setpoint))
        if state["dt_s"] > state["sample_timeout_s"]:  # the robot was not accelerated during the gap
            setpoint["max_speed_rad_s"] = min(setpoint["max_speed_rad_s"], abs(setpoint["rate"]))


@kernel
def _follow_target(state: ContinuumState) -> None:
    tip = state["tip"]
    time_past_end_s = _sample_target(state)
    is_ending = state["mode"] != ContinuumMode.STREAMING and time_past_end_s >= 0.0
    is_correction_final = is_ending and (not tip["is_cartesian"] or has_correction_settled(tip, time_past_end_s))
    if is_correction_final:
        clear_vector(tip["correction_rate"])
    else:
        update_correction(tip, state["setpoints"], state["dt_s"])
    for link in range(state["link_count"]):
        if tip["is_cartesian"]:
            state["target"][link] += tip["correction"][link]
            if state["mode"] != ContinuumMode.STREAMING:
                state["target_rate"][link] += tip["correction_rate"][link]
        track_target(state["setpoints"][link], state["target"][link], state["target_rate"][link], state["dt_s"])
    if is_correction_final:
        _check_goal_completion(state, time_past_end_s)


@kernel
def _sample_target(state: ContinuumState) -> float:
    """Set `target` and `target_rate`, and return the time since their trajectory ended (negative before the end)."""
    inputs = state["inputs"]
    if state["mode"] == ContinuumMode.PLAYING and state["due_ns"] >= state["path_origin_ns"]:
        for link in range(state["link_count"]):
            state["target"][link] = inputs["path_bend"][link]
            state["target_rate"][link] = inputs["path_rate"][link] if inputs["time_past_path_s"] < 0.0 else 0j
        return float(inputs["time_past_path_s"])
    elapsed_s = (state["due_ns"] - state["line_start_ns"]) * 1e-9
    fraction = progress = min(max(elapsed_s / state["line_duration_s"], 0.0), 1.0)
    rate = 0.0  # for a stream, this prevents overshoot when it stops
    if state["mode"] != ContinuumMode.STREAMING:  # a minimum-jerk profile
        fraction = progress**3 * (10.0 - 15.0 * progress + 6.0 * progress * progress)
        rate = 30.0 * (progress * (1.0 - progress)) ** 2 / state["line_duration_s"]
    for link in range(state["link_count"]):
        displacement = state["line_end"][link] - state["line_start"][link]
        state["target"][link] = state["line_start"][link] + fraction * displacement
        state["target_rate"][link] = rate * displacement
    return elapsed_s - state["line_duration_s"] if state["mode"] == ContinuumMode.MOVING else -1.0


@kernel
def _check_goal_completion(state: ContinuumState, time_past_end_s: float) -> None:
    error_rad = 0.0
    for link in range(state["link_count"]):
        setpoint = state["setpoints"][link]
        target = clamp_magnitude(state["target"][link], setpoint["max_bend_rad"])
        if (
            abs(setpoint["bend"] - target) >= _SETPOINT_TOLERANCE_RAD
            or abs(setpoint["rate"]) >= 100 * _SETPOINT_TOLERANCE_RAD
        ):
            return
        link_error_rad = abs(state["controller"]["observer"]["bend"][link] - state["target"][link])
        if link < state["segment_count"] or link_error_rad >= STAGE_DEADBAND_RAD:
            error_rad = max(error_rad, link_error_rad)
    state["goal_error_rad"] = error_rad
    timeout_s = _SETTLING_S if error_rad < GOAL_TOLERANCE_RAD else _MAX_SETTLING_S
    tolerance_rad = (
        _COARSE_TOLERANCE_RAD if time_past_end_s > _FINE_SETTLING_S else state["schedule"]["rest_error_rad"] / 2
    )
    state["on_goal_s"] = state["on_goal_s"] + state["dt_s"] if error_rad < tolerance_rad else 0.0
    if state["on_goal_s"] > state["min_on_goal_s"] or time_past_end_s > timeout_s:
        state["mode"] = ContinuumMode.HOLDING
        state["is_goal_finished"] = True


@kernel
def _supervise_tension_stream(state: ContinuumState) -> None:
    """Start streamed tensions only from rest, and suspend them to brake near a limit, since they are open-loop."""
    routing = state["controller"]["routing"]
    observer = state["controller"]["observer"]
    moment = state["work_moment"]
    compute_link_moments(routing, state["streamed_n"], moment)
    must_brake = at_limit = state["sample_timed_out"]
    for link in range(state["segment_count"]):
        setpoint = state["setpoints"][link]
        rate = observer["rate"][link]
        stopping_bend = observer["bend"][link] + rate * (0.5 * abs(rate) / setpoint["max_acceleration_rad_s2"])
        outward = dot(moment[link] - observer["steady_moment"][link], stopping_bend) > 0.0
        must_brake |= abs(stopping_bend) > setpoint["max_bend_rad"] and (outward or dot(rate, stopping_bend) > 0.0)
        must_brake |= abs(rate) > _PULL_SPEED_FRACTION * state["speed_limit_rad_s"][link]
        at_limit |= outward and abs(observer["bend"][link]) > 0.98 * setpoint["max_bend_rad"]
    if state["mode"] == ContinuumMode.PULLING:
        if must_brake:
            set_mode(state, ContinuumMode.HOLDING.value)
            state["has_pending_tensions"] = True
            state["since_braking_s"] = 0.0
    elif state["mode"] == ContinuumMode.HOLDING and state["since_braking_s"] >= PULL_DELAY_S and not at_limit:
        copy_vector(moment, observer["steady_moment"], state["link_count"])
        allocate_moments(routing, moment, state["tension_n"])
        state["has_pending_tensions"] = False
        state["mode"] = ContinuumMode.PULLING
