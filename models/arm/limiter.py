"""Speed and acceleration limiting that accounts for the braking distance.

A goal that keeps within the limits passes through unchanged, and a step is reached without overshoot. Every joint is
slowed in the same proportion, so that a limited move keeps its direction.
"""

import math

from ..kernel import Array, kernel


@kernel
def compute_braking_speed(distance: float, acceleration: float, period_s: float) -> float:
    """Return the maximum speed for this tick from which whole ticks of braking end within `distance`."""
    tick_count = math.floor((math.sqrt(1 + 8 * distance / (acceleration * period_s * period_s)) - 1) / 2)
    return distance / ((tick_count + 1) * period_s) + tick_count * acceleration * period_s / 2


@kernel
def compute_max_limit_ratio(values: Array, limits: Array) -> float:
    """Return the maximum over the joints of |value| / limit."""
    max_ratio = 0.0
    for joint in range(len(values)):
        max_ratio = max(max_ratio, abs(values[joint]) / limits[joint])
    return max_ratio


@kernel
def compute_desired_velocity(
    position: Array,
    goal: Array,
    goal_velocity: Array,
    max_acceleration: Array,
    period_s: float,
    desired_velocity: Array,
) -> None:
    """Set `desired_velocity` to `goal_velocity` plus a term that removes the position error without overshoot."""
    for joint in range(len(desired_velocity)):
        desired_velocity[joint] = goal[joint] - goal_velocity[joint] * period_s - position[joint]
    normalised_error_s2 = compute_max_limit_ratio(desired_velocity, max_acceleration)
    gain_per_s = (
        compute_braking_speed(normalised_error_s2, 1.0, period_s) / normalised_error_s2
        if normalised_error_s2 > 0
        else 0.0
    )
    for joint in range(len(desired_velocity)):
        desired_velocity[joint] = goal_velocity[joint] + desired_velocity[joint] * gain_per_s


@kernel
def limit_acceleration(
    velocity: Array, desired_velocity: Array, fraction: float, max_acceleration: Array, period_s: float
) -> None:
    """Scale `desired_velocity` by `fraction`, and limit its change from `velocity`. A `fraction` of 0 brakes."""
    for joint in range(len(desired_velocity)):
        desired_velocity[joint] = (desired_velocity[joint] * fraction if fraction else 0.0) - velocity[joint]
    tick_count = max(1.0, compute_max_limit_ratio(desired_velocity, max_acceleration) / period_s)
    for joint in range(len(desired_velocity)):
        desired_velocity[joint] = velocity[joint] + desired_velocity[joint] / tick_count
