"""The continuum robot's safe state: brake, hold the pose at low gain, and on request relax at a limited speed.

Once it has braked, the disturbance observer stops, so nothing winds up against frozen encoders or an obstacle.
"""

import math

from ....models.continuum.controller import compute_damping_moment, compute_holding_moment
from ....models.continuum.gain_schedule import is_resting
from ....models.continuum.link_algebra import clear_vector, compute_inner_product, compute_max_magnitude, multiply_row
from ....models.continuum.observer import set_disturbance
from ....models.continuum.routing import allocate_moments
from ....models.continuum.setpoint_filter import (
    ContinuumMode,
    FeedbackSource,
    brake_setpoints,
    clamp_magnitude,
    reset_setpoint,
)
from ....models.continuum.tip_tracker import update_desired_tip
from ....models.kernel import kernel
from ....models.network.program import Program
from ...loop.step import SafePhase
from .control import compute_actuator_targets, compute_motor_command, hold_stage, reset_surplus_filter
from .estimation import (
    SETTLING_S,
    compute_setpoint_error,
    compute_setpoint_speed,
    stop_at_estimate,
    unload_stage_friction,
)
from .state import ContinuumState
from .violations import TendonViolation

_MODEL_ERROR = 0.25
_OBSTRUCTIONS = (
    TendonViolation.WORKSPACE.value,
    TendonViolation.TRAVEL.value,
    TendonViolation.FOLLOWING.value,
    TendonViolation.LOAD.value,
    TendonViolation.STUCK.value,
)
# A lower resonance indicates geared motors, which a constant moment would keep driving.
_MIN_BACKBONE_RESONANCE_RAD_S = 10.0
_TAPER_S = 0.3  # the speed ramps up and down over this time, so that the backbone does not oscillate
_MIN_SPEED_FRACTION = 0.2
_FRICTION_RELEASE_S = 0.3
_REST_S = 0.2
_SMOOTHING_S = 0.03
_SETTLED_SPEED_RAD_S = 0.3
_OSCILLATION_TIMEOUT_S = 3.0  # after this, encoder noise or external vibration no longer delays `enable`


@kernel(_nrt=False)
def begin_hold(state: ContinuumState, violation: int) -> None:
    """Enter `SAFE_HOLD`. Without a `violation`, brake at full gain. After an obstruction, release the contact force."""
    controller = state["controller"]
    observer = controller["observer"]
    schedule = state["schedule"]
    if state["mode"] == ContinuumMode.PULLING:
        for link in range(state["segment_count"]):
            rate = clamp_magnitude(observer["rate"][link], state["speed_limit_rad_s"][link])
            reset_setpoint(state["setpoints"][link], observer["bend"][link], rate)
        state["since_braking_s"] = 0.0
    if violation in _OBSTRUCTIONS and not state["sample_timed_out"]:
        stop_at_estimate(state, state["link_count"])
        for link in range(state["link_count"]):
            _release_contact(state, link, violation)
    if violation:
        for link in range(state["link_count"]):
            observer["disturbance"][link] = observer["steady_disturbance"][link]
        unload_stage_friction(state)
        observer["gain_fraction"] = schedule["fraction"] = min(schedule["fraction"], schedule["low_fraction"])
        state["since_braking_s"] = math.inf
    controller["requested_source"] = controller["source"] = FeedbackSource.SDRE
    controller["excitation"] = 0j
    clear_vector(controller["transfer_offset"])
    clear_vector(state["filtered_rate"])
    state["tip"]["is_cartesian"] = False
    state["holding_s"] = 0.0
    state["settled_s"] = math.inf if is_resting(schedule) else 0.0
    state["mode"] = ContinuumMode.SAFE_HOLD


@kernel
def _release_contact(state: ContinuumState, link: int, violation: int) -> None:
    observer = state["controller"]["observer"]
    restoring = observer["model"]["restoring"][link]
    disturbance = observer["steady_disturbance"][link]
    is_elastic = link < state["segment_count"] and state["schedule"]["resonance_rad_s"] > _MIN_BACKBONE_RESONANCE_RAD_S
    if violation == TendonViolation.STUCK and is_elastic:
        # With frozen encoders the true bend is unknown, and any step in the moment would excite an oscillation.
        observer["steady_disturbance"][link] = restoring - state["controller"]["moment"][link]
        return
    model_error = clamp_magnitude(disturbance, _MODEL_ERROR * abs(restoring) + state["initial_load_nm"][link])
    # Never increase the moment: with a wrong calibration, the measured bend is not the true one.
    if link == state["segment_count"] or abs(restoring - model_error) < abs(restoring - disturbance):
        observer["steady_disturbance"][link] = model_error


@kernel(_nrt=False)
def run_safe_state(state: ContinuumState, network_program: Program, relax: bool) -> int:
    """Fill in the command, and return a `SafePhase`."""
    observer = state["controller"]["observer"]
    link_count = state["link_count"]
    filtered_rate = state["filtered_rate"]
    for link in range(link_count):
        filtered_rate[link] += min(1.0, state["dt_s"] / _SMOOTHING_S) * (
            observer["rate"][link] + 1e-20 - filtered_rate[link]
        )
    if state["mode"] == ContinuumMode.RELAXING and (state["sample_timed_out"] or not relax):
        for link in range(state["segment_count"]):
            moment = state["relax"]["moment_nm"] * state["relax"]["direction"][link]
            set_disturbance(observer, link, observer["model"]["restoring"][link] - moment)
        stop_at_estimate(state, state["segment_count"])
        state["since_braking_s"] = math.inf
        state["holding_s"] = 0.0
        state["mode"] = ContinuumMode.SAFE_HOLD
    if state["mode"] == ContinuumMode.RELAXING:
        return _ramp_down_moment(state)

    if state["since_braking_s"] > SETTLING_S:
        for link in range(link_count):
            observer["disturbance"][link] = observer["steady_disturbance"][link]
    brake_setpoints(state["setpoints"], link_count, state["dt_s"])
    update_desired_tip(state["tip"], state["setpoints"])
    compute_motor_command(state, network_program)
    settled = state["sample_timed_out"] or compute_max_magnitude(filtered_rate, link_count) < _SETTLED_SPEED_RAD_S
    state["settled_s"] = state["settled_s"] + state["dt_s"] if settled else 0.0
    state["holding_s"] += state["dt_s"]
    oscillating = state["settled_s"] < _REST_S and state["holding_s"] < _OSCILLATION_TIMEOUT_S
    if compute_setpoint_speed(state) > 0.0 or state["since_braking_s"] < SETTLING_S + _REST_S or oscillating:
        return SafePhase.BRAKING.value
    if not relax:
        return SafePhase.HOLDING.value
    if state["sample_timed_out"] or state["is_position_mode"]:
        return SafePhase.DRIVER.value
    _begin_relaxing(state)
    return SafePhase.BRAKING.value


@kernel
def _begin_relaxing(state: ContinuumState) -> None:
    """Plan to reduce all segments' moments in proportion, at the rate that keeps the tip within its speed limit."""
    controller = state["controller"]
    observer = controller["observer"]
    relax = state["relax"]
    segment_count = state["segment_count"]
    direction = relax["direction"]
    response = relax["response"]
    compute_setpoint_error(state, 0.0)
    compute_holding_moment(controller, state["work_bend"], 0.0, direction)
    for link in range(segment_count):
        direction[link] = observer["model"]["restoring"][link] - observer["disturbance"][link] - direction[link]
    moment_nm = relax["moment_nm"] = relax["min_moment_nm"] = math.sqrt(
        compute_inner_product(direction, direction, segment_count)
    )
    for link in range(segment_count):
        direction[link] = direction[link] / moment_nm if moment_nm > 0.0 else 1.0 / math.sqrt(segment_count) + 0j
    for link in range(segment_count):
        response[link] = multiply_row(relax["compliance"], direction, link, segment_count)
    relax["stiffness_nm"] = 1.0 / compute_inner_product(response, direction, segment_count)
    limit_fraction = 0.0
    for link in range(segment_count):
        response[link] *= relax["stiffness_nm"]
        limit_fraction += abs(response[link]) / relax["speed_limits_rad_s"][link]
    relax["max_speed_rad_s"] = 1.0 / limit_fraction
    relax["elapsed_s"] = 0.0
    state["settled_s"] = 0.0
    state["mode"] = ContinuumMode.RELAXING


@kernel
def _ramp_down_moment(state: ContinuumState) -> int:
    """Reduce the moment to zero. It is never reversed, so the robot stops where friction or an obstacle holds it."""
    controller = state["controller"]
    observer = controller["observer"]
    model = observer["model"]
    relax = state["relax"]
    segment_count = state["segment_count"]
    direction = relax["direction"]
    restoring_nm = compute_inner_product(model["restoring"], direction, segment_count)
    remaining_rad = max(relax["moment_nm"], restoring_nm) / model["stiffness_nm"][0]
    max_speed = relax["max_speed_rad_s"]
    desired_speed = min(max_speed, max(remaining_rad / _TAPER_S, _MIN_SPEED_FRACTION * max_speed))
    relax["elapsed_s"] += state["period_s"]
    desired_speed *= min(1.0, relax["elapsed_s"] / _TAPER_S)
    speed = -compute_inner_product(observer["rate"], direction, segment_count)

    friction_nm = controller["friction_n"][0] * abs(controller["routing"]["links"][0]["moment_arm_m"][0])
    speed_feedback_nm_s = observer["gain_fraction"] ** 2 * controller["proportional_gain_nm"] * (desired_speed - speed)
    if relax["moment_nm"] > 0.0 or speed > desired_speed:
        slew_nm_s = relax["stiffness_nm"] * desired_speed + (
            friction_nm / _FRICTION_RELEASE_S if speed < 0.5 * desired_speed else speed_feedback_nm_s
        )
        relax["moment_nm"] = max(0.0, relax["moment_nm"] - min(state["dt_s"], 2.0 * state["period_s"]) * slew_nm_s)
    # The moment may rise only enough to brake motors after breakaway, so it cannot wind up against a dead motor.
    relax["min_moment_nm"] = min(relax["min_moment_nm"], relax["moment_nm"])
    relax["moment_nm"] = min(relax["moment_nm"], relax["min_moment_nm"] + friction_nm)

    at_rest = abs(compute_inner_product(state["filtered_rate"], direction, segment_count)) < 0.5 * max_speed
    state["settled_s"] = state["settled_s"] + state["dt_s"] if at_rest and relax["moment_nm"] == 0.0 else 0.0
    finished = state["settled_s"] > _REST_S
    moment = controller["moment"]
    error_rate = controller["error_rate"]
    for link in range(state["link_count"]):
        error_rate[link] = observer["rate"][link] + (
            desired_speed * relax["response"][link] if link < segment_count else 0j
        )
    for link in range(segment_count):
        moment[link] = observer["gain_fraction"] * compute_damping_moment(controller, error_rate, link)
    parallel_nm = max(-compute_inner_product(moment, direction, segment_count), relax["moment_nm"])
    for link in range(segment_count):
        moment[link] = 0j if finished else moment[link] + parallel_nm * direction[link]
    allocate_moments(controller["routing"], moment, state["tension_n"])
    hold_stage(state)
    reset_surplus_filter(state)
    update_desired_tip(state["tip"], state["setpoints"])
    compute_actuator_targets(state)
    return SafePhase.DRIVER.value if finished else SafePhase.BRAKING.value
