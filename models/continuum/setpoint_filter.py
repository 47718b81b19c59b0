"""The setpoint filter, which tracks any target within limits on bend, speed and acceleration."""

import math
from enum import IntEnum
from typing import TypedDict

from ..kernel import kernel
from ..record_fields import Complex128, Float64, RecordArray
from .planar_algebra import dot

_BRAKING_FRACTION = 0.8  # of the acceleration limit: the rest is margin for discretisation error
_FINAL_APPROACH_RAD_S = 40.0  # the last milliradians close exponentially, so that the setpoint does not chatter


class ContinuumMode(IntEnum):
    """The continuum loop's control mode."""

    TENSIONING = 0  # ramping up to pretension, and winding in slack
    HOLDING = 1  # after braking, if necessary
    MOVING = 2
    PLAYING = 3
    STREAMING = 4
    PULLING = 5  # streamed tensions
    JOGGING = 6  # each spool independently, while calibrating
    SAFE_HOLD = 7  # after a fault or `disable`: braking, and then holding at low gain
    RELAXING = 8  # after `disable`
    FOLLOWING = 9


class FeedbackSource(IntEnum):
    """The source of the feedback term."""

    SDRE = 0
    NETWORK = 1
    PLUGIN = 2
    HOLD = 3
    NONE = 4  # no feedback is running


class SetpointFilter(TypedDict):
    max_bend_rad: Float64
    max_speed_rad_s: Float64
    max_acceleration_rad_s2: Float64
    bend: Complex128
    rate: Complex128
    acceleration: Complex128


@kernel
def track_target(setpoint_filter: SetpointFilter, target: complex, target_rate: complex, dt_s: float) -> None:
    """Advance the setpoint by `dt_s` toward `target`. From rest, the path to a fixed target is a straight line in θ."""
    position_error = (
        clamp_magnitude(target, setpoint_filter["max_bend_rad"]) - setpoint_filter["bend"] - dt_s * target_rate
    )
    desired_rate = (
        target_rate
        + _compute_approach_speed(setpoint_filter, abs(position_error), dt_s)
        / max(abs(position_error), 1e-300)
        * position_error
    )
    track_velocity(setpoint_filter, desired_rate, dt_s)


@kernel
def track_velocity(setpoint_filter: SetpointFilter, desired_rate: complex, dt_s: float) -> None:
    """Advance the setpoint by `dt_s`, accelerating toward `desired_rate`. A zero rate brakes."""
    bend = setpoint_filter["bend"]
    rate = setpoint_filter["rate"]
    clamped_rate = clamp_magnitude(desired_rate, setpoint_filter["max_speed_rad_s"])
    max_acceleration = setpoint_filter["max_acceleration_rad_s2"]
    change = clamp_magnitude(clamped_rate - rate, max_acceleration * dt_s)
    # The stopping point must stay inside the workspace. A setpoint that started outside may only move inward.
    max_bend_squared = max(setpoint_filter["max_bend_rad"] ** 2, dot(bend, bend))
    new_rate = rate + change
    stopping_bend = bend + (0.5 * dt_s + math.sqrt(dot(new_rate, new_rate)) / (2.0 * max_acceleration)) * new_rate
    if dot(stopping_bend, stopping_bend) > max_bend_squared + 1e-9:
        change = clamp_magnitude(-rate, max_acceleration * dt_s)
    setpoint_filter["bend"] = bend + dt_s * (rate + change)
    setpoint_filter["rate"] = rate + change
    setpoint_filter["acceleration"] = change * (1.0 / dt_s)


@kernel
def brake_setpoints(setpoint_filters: RecordArray[SetpointFilter], link_count: int, dt_s: float) -> None:
    """Advance each link's setpoint by `dt_s`, braking so that all stop together, and so along a straight line."""
    braking_s = 0.0
    for link in range(link_count):
        setpoint_filter = setpoint_filters[link]
        speed_rad_s = math.sqrt(dot(setpoint_filter["rate"], setpoint_filter["rate"]))
        braking_s = max(braking_s, speed_rad_s / setpoint_filter["max_acceleration_rad_s2"])
    factor = 1.0 - dt_s / braking_s if braking_s > dt_s else 0.0
    for link in range(link_count):
        track_velocity(setpoint_filters[link], factor * setpoint_filters[link]["rate"], dt_s)


@kernel
def reset_setpoint(setpoint_filter: SetpointFilter, bend: complex, rate: complex) -> None:
    setpoint_filter["bend"] = bend
    setpoint_filter["rate"] = rate
    setpoint_filter["acceleration"] = 0j


@kernel
def clamp_magnitude(vector: complex, max_magnitude: float) -> complex:
    squared_magnitude = dot(vector, vector)
    return (
        vector
        if squared_magnitude <= max_magnitude * max_magnitude
        else vector * (max_magnitude / math.sqrt(squared_magnitude))
    )


@kernel
def _compute_approach_speed(setpoint_filter: SetpointFilter, distance_rad: float, dt_s: float) -> float:
    deceleration = _BRAKING_FRACTION * setpoint_filter["max_acceleration_rad_s2"]
    transition_speed = deceleration * max(1.0 / _FINAL_APPROACH_RAD_S, 2.0 * dt_s)
    return math.sqrt(2.0 * deceleration * distance_rad + transition_speed * transition_speed) - transition_speed
