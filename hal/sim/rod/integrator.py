"""Time steps of the rod and its motors.

Stiffness and damping are integrated by Newmark's method, and constraints hold at the end of each step, as in SHAKE.
That is stable for every mode and adds no numerical damping, so a damping ratio of 1 % stays 1 %.
"""

import math

from ....models.kernel import Array, kernel
from .mechanics import update_forces, update_kinematics, update_mass, update_tendon_path
from .records import (
    FIRST_GUIDE,
    LOWER_SPEED,
    MAX_COORDINATE_COUNT,
    MOTOR_FRICTION,
    SERVO,
    TENDON,
    UPPER_SPEED,
    Motor,
    Records,
    Rod,
)
from .solver import compute_inner_product, solve_constraints

_NEWMARK_BETA = 0.3  # the excess over 1/4 keeps the explicit stiffness of gravity and tension stable
_MIN_STEP_S = 1e-5
_MASS_UPDATE_RAD = 0.01  # the change of a coordinate at which the mass matrix is evaluated again
_STICTION_RATIO = 1.3  # of a motor's breakaway to sliding friction
_SLACK_M = 1e-5
_SLACK_DRAG_NS_M = 100.0  # without it, an ideal motor would take up slack at its top speed
_SERVO_DAMPING_RATIO = 0.7


@kernel(_nrt=False)
def advance_rod(
    rod: Rod,
    elements: Records,
    motors: Records,
    constraints: Records,
    workspace: Array,
    free_indices: Records,
    duration_s: float,
) -> None:
    """Integrate for `duration_s`, and leave the elements' poses and the tendons' paths at the new state."""
    rod["pending_s"] += duration_s
    if rod["pending_s"] < _MIN_STEP_S:
        return
    step_count = math.ceil(rod["pending_s"] / rod["max_step_s"] - 1e-6)
    step_s = rod["pending_s"] / step_count
    rod["pending_s"] = 0.0
    size = rod["coordinate_count"]
    for _ in range(step_count):
        _update_mobility(rod, elements, step_s)
        update_forces(rod, elements)
        for index in range(size):
            rod["force"][index] -= compute_inner_product(rod["damping"][index], rod["velocity"], size)
        for index in range(size):
            rod["extrapolated_velocity"][index] = -0.5 * rod["velocity"][index]
            rod["velocity"][index] += compute_inner_product(rod["mobility"][index], rod["force"], size)
        for index in range(len(motors)):
            _begin_motor_step(rod, motors[index], constraints, step_s)
            if index < rod["tendon_count"] and rod["guide_friction"] > 0.0:
                _bound_guide_friction(rod, elements, motors[index], constraints)

        solve_constraints(rod, motors, constraints, workspace, free_indices)

        for index in range(size):
            rod["position"][index] += step_s * rod["velocity"][index]
            rod["extrapolated_velocity"][index] += 1.5 * rod["velocity"][index]
        for index in range(len(motors)):
            motor: Motor = motors[index]
            travel_m = step_s * motor["winding_m_s"]
            motor["wound_m"] += travel_m
            max_lost_m = 0.5 * rod["backlash_m"]
            motor["lost_motion_m"] = min(max(motor["lost_motion_m"] + travel_m, -max_lost_m), max_lost_m)
            motor["tension_n"] = constraints[motor["first_constraint"] + TENDON]["force_n"]
        update_geometry(rod, elements, motors, constraints)


@kernel(_nrt=False)
def update_geometry(rod: Rod, elements: Records, motors: Records, constraints: Records) -> None:
    update_kinematics(rod, elements)
    for index in range(rod["tendon_count"]):
        update_tendon_path(rod, elements, motors[index], constraints)
    if len(motors) > rod["tendon_count"]:
        motors[-1]["path_change_m"] = -rod["position"][rod["bending_count"]]


@kernel(_nrt=False)
def _update_mobility(rod: Rod, elements: Records, step_s: float) -> None:
    change_rad = 0.0
    for index in range(rod["bending_count"]):
        change_rad = max(change_rad, abs(rod["position"][index] - rod["mass_position"][index]))
    if change_rad > _MASS_UPDATE_RAD:
        update_mass(rod, elements)
    elif step_s == rod["mobility_step_s"]:
        return
    rod["mobility_step_s"] = step_s
    size = rod["coordinate_count"]
    mobility = rod["mobility"]
    for row in range(size):
        for column in range(row + 1):
            impedance = rod["mass"][row, column] / step_s + 0.5 * rod["damping"][row, column]
            mobility[row, column] = impedance
            mobility[column, row] = impedance
        mobility[row, row] += _NEWMARK_BETA * step_s * rod["stiffness"][row]
    _invert_in_place(mobility, rod["pivot_row"], size)


@kernel(_nrt=False, fastmath={"contract"})
def _invert_in_place(matrix: Array, pivot_row: Array, size: int) -> None:
    """Invert a positive definite `matrix` by Gauss-Jordan elimination. Whole rows are updated, which vectorises."""
    for pivot in range(size):
        reciprocal = 1.0 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(MAX_COORDINATE_COUNT):
            pivot_row[column] = matrix[pivot, column] * reciprocal
        for row in range(size):
            factor = matrix[row, pivot]
            for column in range(MAX_COORDINATE_COUNT):
                matrix[row, column] -= factor * pivot_row[column]
            matrix[row, pivot] = -factor * reciprocal
        for column in range(MAX_COORDINATE_COUNT):
            matrix[pivot, column] = pivot_row[column]


@kernel(_nrt=False)
def _begin_motor_step(rod: Rod, motor: Motor, constraints: Records, step_s: float) -> None:
    """Set the motor's speed to what its pull alone would give, and set up its constraints."""
    first = motor["first_constraint"]
    tendon = constraints[first + TENDON]
    stretch_m = motor["wound_m"] - motor["lost_motion_m"] + motor["path_change_m"]
    tendon["offset_m_s"] = stretch_m / step_s
    tendon["compliance"] = 1.0 / (motor["stiffness_n_m"] * step_s)
    if motor["broken"]:
        tendon["max_n"] = 0.0
    elif tendon["max_n"] == 0.0:
        tendon["max_n"] = math.inf
        tendon["active_bound"] = -1

    friction = constraints[first + MOTOR_FRICTION]
    friction["max_n"] = motor["friction_n"] * (_STICTION_RATIO if friction["active_bound"] == 0 else 1.0)
    friction["min_n"] = -friction["max_n"]

    servo = constraints[first + SERVO]
    gain = motor["goal_n_m"]
    servo["max_n"] = abs(motor["pull_n"]) if gain > 0.0 else 0.0
    servo["min_n"] = -servo["max_n"]
    if gain > 0.0:
        servo_ns_m = 2.0 * _SERVO_DAMPING_RATIO * math.sqrt(gain * motor["servo_mass_kg"])
        servo["compliance"] = 1.0 / (gain * step_s + servo_ns_m)
        servo["offset_m_s"] = gain * (motor["wound_m"] - motor["goal_m"]) * servo["compliance"]

    top_speed_m_s = rod["top_speed_m_s"]
    constraints[first + LOWER_SPEED]["offset_m_s"] = min(
        top_speed_m_s, max(motor["wound_m"] - motor["travel_m"][0], 0.0) / step_s
    )
    constraints[first + UPPER_SPEED]["offset_m_s"] = -min(
        top_speed_m_s, max(motor["travel_m"][1] - motor["wound_m"], 0.0) / step_s
    )

    drag_ns_m = motor["damping_ns_m"]
    if motor["broken"] or (motor["tension_n"] == 0.0 and stretch_m < -_SLACK_M):
        drag_ns_m = max(drag_ns_m, _SLACK_DRAG_NS_M)
    motor["mobility"] = step_s / (motor["mass_kg"] + step_s * drag_ns_m)
    # The impulse spans half a step on each side of the present, so the mean keeps a command's delay exact.
    pull_n = 0.0 if gain > 0.0 else 0.5 * (motor["previous_pull_n"] + motor["pull_n"])
    motor["previous_pull_n"] = motor["pull_n"]
    motor["winding_m_s"] = motor["mobility"] * (motor["mass_kg"] * motor["winding_m_s"] / step_s + pull_n)


@kernel(_nrt=False)
def _bound_guide_friction(rod: Rod, elements: Records, motor: Motor, constraints: Records) -> None:
    """Bound the tension that each segment's guides can take up by the capstan equation, from the previous tensions."""
    tension_n = motor["tension_n"]
    for segment in range(elements[motor["element_count"] - 1]["segment"] + 1):
        guide = constraints[motor["first_constraint"] + FIRST_GUIDE + segment]
        ratio = math.exp(rod["guide_friction"] * guide["wrap_rad"])
        guide["min_n"] = tension_n * (1.0 / ratio - 1.0)
        guide["max_n"] = tension_n * (ratio - 1.0)
        tension_n += min(max(guide["force_n"], guide["min_n"]), guide["max_n"])
