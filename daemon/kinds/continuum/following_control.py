"""How the links' controller differs while the robot follows, which is a long and continuous motion.

The feed-forward learns each link's stiffness and friction, whose errors would be most of the tip's, and the disturbance
observer is faster. Near rest, the friction's feed-forward acts toward the setpoint. The oscillation detector ignores
the ripple that corrections to the forecast cause.
"""

import math
from typing import TypedDict

from ....models.continuum.controller import SLIDING_M_S
from ....models.continuum.link_algebra import LinkScalars, LinkVector, compute_max_magnitude
from ....models.continuum.observer import MAX_STIFFNESS_ERROR
from ....models.continuum.planar_algebra import dot
from ....models.continuum.robot import Robot, compute_levers_m
from ....models.continuum.routing import MotorScalars, get_distal_entry
from ....models.continuum.stability import build_planar_models
from ....models.kernel import kernel
from ....models.record_fields import Float64
from .state import ContinuumState

_FRICTION_FACTORS = (0.5, 2.0)  # the range of the learned friction, as multiples of the rig's
_STIFFNESS_TIME_CONSTANT_S = 1.5
_FRICTION_TIME_CONSTANT_S = 1.0
_HIGH_PASS_TIME_CONSTANT_S = 0.5
_MIN_SLIDING_RAD_S = 0.1
_RIPPLE_TIME_CONSTANT_S = 0.3
# The friction's feedback fades out from half of each: it can excite a higher mode that tension has softened.
_MAX_FRICTION_BEND_RAD = 0.2
_MAX_FRICTION_ERROR_RAD = 0.012
_MAX_SLIDING_M_S = 3e-4  # above it, the friction at a heartbeat's speeds would be underestimated
_CHAIN_SLIDING_TIP_M_S = 0.001  # a long robot's tendons move slowly, so its sliding speed is set at the tip
_MAX_FRICTION_PHASE_RAD = 0.9  # of the frequency that the friction's feedback gives a segment, over the loop's lag


class FollowingControl(TypedDict):
    fast_observer_rad_s: Float64  # of the segments
    sliding_m_s: Float64
    friction_error_rad_s: Float64
    # The values that apply while the robot does not follow.
    max_stiffness_error_nm: LinkScalars
    observer_rad_s: LinkScalars
    friction_n: MotorScalars
    min_amplitude_rad: Float64
    # Running statistics.
    last_disturbance: LinkVector
    residual_nm: LinkVector  # the disturbance that the stiffness does not explain, high-pass filtered
    mean_square_rate: LinkScalars
    ripple_rad: Float64  # the decaying peak of the distance from a link's setpoint to its goal
    peak_error_rad: Float64  # the decaying peak of the segments' errors


def design_friction_feedback(control: FollowingControl, robot: Robot, bandwidth_rad_s: float, lag_s: float) -> None:
    """Near rest, `friction_error_rad_s` over `sliding_m_s` is a proportional gain, which chatters if it is too high."""
    if robot.segment_count > 1:  # its lightest mode would allow no useful gain
        lever_m = compute_levers_m([segment.length_m for segment in robot.segments])[0]
        control["sliding_m_s"] = min(SLIDING_M_S, _CHAIN_SLIDING_TIP_M_S * robot.tendon_radius_m / lever_m)
        return
    max_gain_nm = build_planar_models(robot, 1)[0].inertia[0, 0] * (_MAX_FRICTION_PHASE_RAD / lag_s) ** 2
    required_m_s = bandwidth_rad_s * 0.5 * robot.friction_moment_nm * robot.tendon_radius_m / max_gain_nm
    control["sliding_m_s"] = min(max(required_m_s, SLIDING_M_S), _MAX_SLIDING_M_S)
    control["friction_error_rad_s"] = bandwidth_rad_s * _MAX_SLIDING_M_S / max(required_m_s, _MAX_SLIDING_M_S)


def store_idle_values(control: FollowingControl, state: ContinuumState) -> None:
    controller = state["controller"]
    control["max_stiffness_error_nm"] = controller["observer"]["max_stiffness_error_nm"]
    control["observer_rad_s"] = controller["observer"]["observer_rad_s"]
    control["friction_n"] = controller["friction_n"]
    control["min_amplitude_rad"] = state["schedule"]["min_amplitude_rad"]


def begin_adaptation(control: FollowingControl, state: ContinuumState) -> None:
    controller = state["controller"]
    controller["sliding_m_s"] = control["sliding_m_s"]
    observer = controller["observer"]
    observer["max_stiffness_error_nm"] = 0.0  # its own estimate is quick enough for one move, and too noisy here
    observer["observer_rad_s"][: state["segment_count"]] = control["fast_observer_rad_s"]
    control["last_disturbance"] = observer["disturbance"]
    control["residual_nm"] = 0j
    control["mean_square_rate"] = 0.0
    control["peak_error_rad"] = _MAX_FRICTION_ERROR_RAD


def end_adaptation(control: FollowingControl, state: ContinuumState) -> None:
    controller = state["controller"]
    observer = controller["observer"]
    observer["max_stiffness_error_nm"] = control["max_stiffness_error_nm"]
    observer["observer_rad_s"] = control["observer_rad_s"]
    observer["stiffness_error_nm"] *= control["max_stiffness_error_nm"] > 0
    controller["friction_n"] = control["friction_n"]
    controller["sliding_m_s"] = SLIDING_M_S
    controller["friction_error_rad_s"] = 0.0
    control["ripple_rad"] = 0.0
    state["schedule"]["min_amplitude_rad"] = control["min_amplitude_rad"]


@kernel
def adapt_controller(control: FollowingControl, state: ContinuumState, goal_distance_rad: float) -> None:
    """Call on each tick. `goal_distance_rad` is the largest distance from a link's setpoint to its goal."""
    dt_s = state["dt_s"]
    decay = math.exp(-dt_s / _RIPPLE_TIME_CONSTANT_S)
    control["ripple_rad"] = max(goal_distance_rad, control["ripple_rad"] * decay)
    controller = state["controller"]
    error_rad = compute_max_magnitude(controller["error"], state["segment_count"])
    control["peak_error_rad"] = max(error_rad, control["peak_error_rad"] * decay)
    bend_rad = compute_max_magnitude(controller["observer"]["bend"], state["segment_count"])
    fraction = max(control["peak_error_rad"] / _MAX_FRICTION_ERROR_RAD, bend_rad / _MAX_FRICTION_BEND_RAD)
    controller["friction_error_rad_s"] = control["friction_error_rad_s"] * min(max(2.0 - 2.0 * fraction, 0.0), 1.0)
    state["schedule"]["min_amplitude_rad"] = control["min_amplitude_rad"] + control["ripple_rad"]
    for link in range(state["link_count"]):
        _adapt_stiffness(control, state, link)
    motor_rate = 0j  # a segment's tendons move with the bends of all segments up to it
    for link in range(state["link_count"]):
        motor_rate = state["setpoints"][link]["rate"] + (motor_rate if link < state["segment_count"] else 0j)
        if abs(motor_rate) > _MIN_SLIDING_RAD_S:
            _adapt_friction(control, state, link, motor_rate / abs(motor_rate))


@kernel
def _adapt_stiffness(control: FollowingControl, state: ContinuumState, link: int) -> None:
    """Regress the disturbance's change on the setpoint's, by normalised least mean squares. A stage's bound is 0."""
    observer = state["controller"]["observer"]
    dt_s = state["dt_s"]
    rate = state["setpoints"][link]["rate"]
    error_nm = observer["stiffness_error_nm"][link]
    change_nm = observer["disturbance"][link] - control["last_disturbance"][link] - error_nm * dt_s * rate
    control["last_disturbance"][link] = observer["disturbance"][link]
    control["residual_nm"][link] += change_nm - control["residual_nm"][link] * (dt_s / _HIGH_PASS_TIME_CONSTANT_S)
    mean_square = control["mean_square_rate"][link]
    mean_square += (dot(rate, rate) - mean_square) * dt_s / _STIFFNESS_TIME_CONSTANT_S
    control["mean_square_rate"][link] = mean_square
    error_nm += dot(change_nm, rate) / (_STIFFNESS_TIME_CONSTANT_S * (mean_square + _MIN_SLIDING_RAD_S**2))
    max_error_nm = MAX_STIFFNESS_ERROR * observer["model"]["stiffness_nm"][link]
    observer["stiffness_error_nm"][link] = min(max(error_nm, -max_error_nm), max_error_nm)


@kernel
def _adapt_friction(control: FollowingControl, state: ContinuumState, link: int, direction: complex) -> None:
    """Raise the friction of the link's motors by the residual that opposes their motion along `direction`."""
    controller = state["controller"]
    tendons = controller["routing"]["links"][link]
    own_nm = control["residual_nm"][link] - get_distal_entry(controller["routing"], control["residual_nm"], link)
    lever_m = 0.0
    for index in range(tendons["count"]):
        lever_m += abs(dot(tendons["moment_arm_m"][index], direction))
    change_n = -dot(own_nm, direction) / lever_m * state["dt_s"] / _FRICTION_TIME_CONSTANT_S
    for motor in range(tendons["first_motor"], tendons["first_motor"] + tendons["count"]):
        nominal_n = control["friction_n"][motor]
        friction_n = max(controller["friction_n"][motor] + change_n, _FRICTION_FACTORS[0] * nominal_n)
        controller["friction_n"][motor] = min(friction_n, _FRICTION_FACTORS[1] * nominal_n)
