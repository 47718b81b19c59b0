"""Moves the links' setpoints so that the estimated tip tracks a moving point, by resolved-acceleration control.

With q the setpoints, J the shape model's Jacobian and J⁺ its damped pseudoinverse, the goal is the pose nearest to
`rest` whose tip is at the point, so a closed path of the tip is a closed path of the links. Then

    q̈ = J⁺·ÿ + 2ω·(J⁺·ẏ − q̇) + ω²·(goal − q)

has no lag on the predicted motion y, and smooths only the corrections to it. The tip includes the measured bias.
"""

import math
from typing import Annotated, TypedDict

import numpy as np
from scipy.linalg import eigh, null_space

from ..geometry import ZERO, Vector, add, dot, norm, rotate_vector, subtract, to_vector
from ..kernel import kernel
from ..record_fields import Float64, RecordArray, build_dtype
from .base_motion import Motion
from .linear_shape import Components, extrapolate_pose
from .link_algebra import Links, LinkScalars, LinkVector
from .robot import STAGE_M_PER_RAD, Robot
from .setpoint_filter import SetpointFilter, clamp_magnitude, track_velocity
from .stability import build_planar_models
from .tip_bias import predict_bias
from .tip_tracker import TipTracker, solve_symmetric

_ELEMENT_COUNT = 5
_MODE_FRACTION = 0.4  # the bandwidth, as a fraction of the first natural frequency that the tendons cannot damp
_MAX_BANDWIDTH_RAD_S = 120.0
_MAX_BANDWIDTH_PER_TICK = 0.3
_SINGULAR_FRACTION = 0.05  # of the robot's length: tracking fades where the tip moves less than this per rad
_ERROR_DAMPING = 0.3  # times the error and the robot's length, for the curvature that the Jacobian omits
_REFINEMENT_COUNT = 2
_BRAKING_FRACTION = 0.5  # of the acceleration limit, for closing an error
_GOAL_FRACTION = 0.97  # of `max_bend_rad`, so that a goal out of reach leaves the setpoint free to slide
_SLOPE_STEP_S = 1e-3


class TipServo(TypedDict):
    bandwidth_rad_s: Float64
    weights: LinkScalars  # of each link in the pseudoinverse
    max_bend_rad: LinkScalars  # that the tendons can hold
    rest: LinkVector  # an input
    # The workspace.
    components: Components
    gram: Annotated[Float64, 3, 3]
    damping_m2: Float64
    goal: LinkVector
    goal_rate: LinkVector
    goal_acceleration: LinkVector


def compute_locked_mode_rad_s(robot: Robot) -> float:
    """Return the rod's lowest natural frequency with every tendon's length fixed, without gravity."""
    model = build_planar_models(robot, _ELEMENT_COUNT)[0]
    basis = null_space(model.selection.T)
    compliances = eigh(basis.T @ model.rod_inertia @ basis, basis.T @ model.elastic_stiffness @ basis)[0]
    return 1 / math.sqrt(compliances[-1])


def pack_tip_servo(robot: Robot) -> TipServo:
    servo: TipServo = np.zeros(1, build_dtype(TipServo))[0]
    servo["bandwidth_rad_s"] = min(_MODE_FRACTION * compute_locked_mode_rad_s(robot), _MAX_BANDWIDTH_RAD_S)
    servo["weights"][: robot.segment_count] = 1.0
    if robot.stage:  # it then takes the motion along the shaft, for which segments would have to curl
        length_m = sum(segment.length_m for segment in robot.segments)
        servo["weights"][robot.segment_count] = (length_m / STAGE_M_PER_RAD) ** 2
    return servo


@kernel
def estimate_setpoint_tip(
    servo: TipServo, tracker: TipTracker, setpoints: RecordArray[SetpointFilter], lead_s: float
) -> tuple[Vector, Vector]:
    """Return the tip and its marker in the base frame, at the setpoints extrapolated by `lead_s`."""
    components = servo["components"]
    for link in range(tracker["link_count"]):
        bend = setpoints[link]["bend"] + lead_s * setpoints[link]["rate"]
        components[2 * link] = bend.real
        components[2 * link + 1] = bend.imag
    position_m, attitude = extrapolate_pose(tracker["measured_shape"], components)
    position_m = add(position_m, predict_bias(tracker["bias_filter"], components), 1.0)
    marker_offset_m = tracker["measured_shape"]["shape"]["marker_offset_m"]
    return position_m, add(position_m, rotate_vector(attitude, (0.0, 0.0, 1.0)), marker_offset_m)


@kernel
def track_tip(
    servo: TipServo, tracker: TipTracker, setpoints: RecordArray[SetpointFilter], target: Motion, dt_s: float
) -> float:
    """Advance the setpoints by `dt_s`, and return the largest distance from one to its goal.

    `target` is in the base frame, at the end of that step.
    """
    link_count = tracker["link_count"]
    jacobian = tracker["measured_shape"]["jacobian"]
    estimate_setpoint_tip(servo, tracker, setpoints, _SLOPE_STEP_S)
    later_bias_m = predict_bias(tracker["bias_filter"], servo["components"])
    tip_m = estimate_setpoint_tip(servo, tracker, setpoints, 0.0)[0]
    bias_change_m = subtract(later_bias_m, predict_bias(tracker["bias_filter"], servo["components"]))
    # The setpoints' positions are one step old, and their rates are the means over the step before.
    error_m = subtract(add(target[0], target[1], -dt_s), tip_m)
    velocity = add(add(target[1], target[2], -1.5 * dt_s), bias_change_m, -1.0 / _SLOPE_STEP_S)

    length_m = tracker["bias_filter"]["length_m"]
    servo["damping_m2"] = (_SINGULAR_FRACTION * length_m) ** 2 + _ERROR_DAMPING * length_m * norm(error_m)
    for row in range(3):
        for column in range(3):
            entry = servo["damping_m2"] if row == column else 0.0
            for joint in range(2 * link_count):
                entry += servo["weights"][joint // 2] * jacobian[joint, row] * jacobian[joint, column]
            servo["gram"][row, column] = entry
    shift_m = error_m
    for link in range(link_count):
        offset = setpoints[link]["bend"] - servo["rest"][link]
        shift_m = add(shift_m, to_vector(jacobian[2 * link]), offset.real)
        shift_m = add(shift_m, to_vector(jacobian[2 * link + 1]), offset.imag)
    _apply_pseudoinverse(servo, tracker, shift_m, servo["goal"])
    _apply_pseudoinverse(servo, tracker, velocity, servo["goal_rate"])
    _apply_pseudoinverse(servo, tracker, target[2], servo["goal_acceleration"])
    distance_rad = 0.0
    for link in range(link_count):
        distance_rad = max(distance_rad, _track_goal(servo, setpoints[link], link, dt_s))
    return distance_rad


@kernel
def _track_goal(servo: TipServo, setpoint: SetpointFilter, link: int, dt_s: float) -> float:
    bandwidth_rad_s = min(servo["bandwidth_rad_s"], _MAX_BANDWIDTH_PER_TICK / dt_s)
    goal = servo["rest"][link] + servo["goal"][link]
    max_goal_rad = _GOAL_FRACTION * servo["max_bend_rad"][link]
    # The feed-forward fades out before the goal reaches the end of the range, so that the setpoint stops there.
    feedforward = min(max((max_goal_rad - abs(goal)) / (servo["max_bend_rad"][link] - max_goal_rad), 0.0), 1.0)
    error = clamp_magnitude(goal, max(max_goal_rad, abs(servo["rest"][link]))) - setpoint["bend"]
    braking_rad_s = math.sqrt(2.0 * _BRAKING_FRACTION * setpoint["max_acceleration_rad_s2"] * abs(error))
    rate = feedforward * servo["goal_rate"][link] + clamp_magnitude(0.5 * bandwidth_rad_s * error, braking_rad_s)
    acceleration = feedforward * servo["goal_acceleration"][link] + 2.0 * bandwidth_rad_s * (rate - setpoint["rate"])
    track_velocity(setpoint, setpoint["rate"] + dt_s * acceleration, dt_s)
    return float(abs(error))


@kernel
def _apply_pseudoinverse(servo: TipServo, tracker: TipTracker, vector: Vector, result: Links) -> None:
    """Further damped solutions, each of the residual, remove most of the damping's error."""
    gram = to_vector(servo["gram"][0]), to_vector(servo["gram"][1]), to_vector(servo["gram"][2])
    multipliers = ZERO
    for _ in range(1 + _REFINEMENT_COUNT):
        multipliers = solve_symmetric(gram, add(vector, multipliers, servo["damping_m2"]))
    jacobian = tracker["measured_shape"]["jacobian"]
    for link in range(tracker["link_count"]):
        result[link] = servo["weights"][link] * complex(
            dot(to_vector(jacobian[2 * link]), multipliers), dot(to_vector(jacobian[2 * link + 1]), multipliers)
        )
