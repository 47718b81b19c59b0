"""Detects an arm that does not follow its setpoints, without a model of its response.

Any mix of delay, lag and smoothing that ends within `max_delay_ns` makes each joint's angle a weighted mean of its
setpoints over that window, and its velocity a weighted mean of theirs. So both must lie between the window's minimum
and maximum. The angle's bounds detect an arm that never starts. The velocity's bounds detect one that stops in
mid-motion, however long the delay is.
"""

import math
from typing import Annotated, TypedDict

from ..geometry import distance
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64
from .kinematics import Chain, compute_forward_kinematics
from .records import ArmReading

_HISTORY_LENGTH = 2560  # ticks: the longest `max_delay_ns` and the oldest reading, at 1 kHz
_DEFICIT_DECAY_S = 0.1  # so that a controller whose clock is a few percent off accumulates no deficit


class Tracking(TypedDict):
    period_ns: Int64
    max_delay_ns: Int64
    max_jitter_s: Float64
    max_error_m: Float64
    max_error_rad: Float64
    start_ns: Int64
    last_tick_ns: Int64
    last_stamp_ns: Int64
    last_measured_rad: Annotated[Float64, "joint_count"]
    sent_offset_rad: Annotated[Float64, "joint_count"]  # the driver's `sent_rad` minus the last command
    # Recent travel that the velocity's bounds required and the joint did not make.
    deficit_rad: Annotated[Float64, "joint_count"]
    jitter_rad: Annotated[Float64, "joint_count"]  # the part of the deficit that `max_jitter_s` accounts for
    frozen_rad: Annotated[Float64, "joint_count"]  # implied by the reported velocity since the angle last changed
    error_rad: Annotated[Float64, "joint_count"]  # from the reading to the nearest angle that the setpoints explain
    expected_rad: Annotated[Float64, "joint_count"]
    bounds: Annotated[Float64, 2, 2, "joint_count"]  # angle and velocity, minimum and maximum
    settled: Int64  # the setpoint was constant throughout the last reading's window
    count: Int64
    sent_ns: Annotated[Int64, _HISTORY_LENGTH]
    sent_rad: Annotated[Float64, _HISTORY_LENGTH, "joint_count"]


def continue_tracking(tracking: Tracking, previous: Tracking, now_ns: int) -> None:
    """Keep the history of `previous` if it ran on the last tick, so that enabling again hides no jam."""
    is_current = now_ns - previous["last_tick_ns"] < 2 * tracking["period_ns"]
    if is_current and previous["max_delay_ns"] == tracking["max_delay_ns"]:
        for name in Tracking.__annotations__:
            tracking[name] = previous[name]  # type: ignore[literal-required]


@kernel(_nrt=False)
def find_past_command(tracking: Tracking, age_ns: int) -> int:
    """Return the row of `sent_rad` from about `age_ns` ago, or the oldest. Call after `detect_tracking_error`."""
    tick_count = min(max(1, age_ns // tracking["period_ns"]), tracking["count"], _HISTORY_LENGTH)
    return (tracking["count"] - tick_count) % _HISTORY_LENGTH


@kernel(_nrt=False)
def detect_tracking_error(
    tracking: Tracking, chain: Chain, reading: ArmReading, command_rad: Array, now_ns: int
) -> bool:
    """Call on every tick, with the previous tick's command. Only a new, finite reading can return True."""
    measured_rad = reading["position_rad"]
    stamp_ns = reading["stamp_ns"]
    previous_stamp_ns = tracking["last_stamp_ns"]
    is_new = stamp_ns > previous_stamp_ns
    if not tracking["count"]:
        tracking["start_ns"] = now_ns
        tracking["last_tick_ns"] = now_ns - tracking["period_ns"]
    index = tracking["count"] % _HISTORY_LENGTH
    for joint in range(len(tracking["error_rad"])):
        is_new = is_new and math.isfinite(measured_rad[joint])
    for joint in range(len(tracking["error_rad"])):
        if is_new:  # in a replay with other settings, `sent_rad` is what the recorded arm was following
            tracking["sent_offset_rad"][joint] = reading["sent_rad"][joint] - command_rad[joint]
        tracking["sent_rad"][index, joint] = command_rad[joint] + tracking["sent_offset_rad"][joint]
    tracking["sent_ns"][index] = tracking["last_tick_ns"]
    tracking["last_tick_ns"] = now_ns
    tracking["count"] += 1
    if not is_new:
        return False

    # Until the window is full, the arm may still be following setpoints from before `start_ns`.
    window_start_ns = previous_stamp_ns - tracking["max_delay_ns"]
    if window_start_ns >= tracking["start_ns"] - tracking["period_ns"]:
        _compute_bounds(tracking, window_start_ns, now_ns)
        _update_errors(tracking, reading, (stamp_ns - previous_stamp_ns) * 1e-9)
    tracking["last_stamp_ns"] = stamp_ns
    max_error_rad = 0.0
    for joint in range(len(tracking["error_rad"])):
        tracking["last_measured_rad"][joint] = measured_rad[joint]
        tracking["expected_rad"][joint] = measured_rad[joint] + tracking["error_rad"][joint]
        max_error_rad = max(max_error_rad, abs(tracking["error_rad"][joint]))
    if max_error_rad < tracking["max_error_m"] / 20:  # too small to matter at the tip, at any arm's reach
        return max_error_rad > tracking["max_error_rad"]
    tip_error_m = distance(
        compute_forward_kinematics(chain, measured_rad[:])[0],
        compute_forward_kinematics(chain, tracking["expected_rad"][:])[0],
    )
    return max_error_rad > tracking["max_error_rad"] or tip_error_m > tracking["max_error_m"]


@kernel
def _compute_bounds(tracking: Tracking, window_start_ns: int, now_ns: int) -> None:
    sent_ns = tracking["sent_ns"]
    sent_rad = tracking["sent_rad"]
    bounds = tracking["bounds"]
    gap_ns = 3 * tracking["period_ns"] // 2
    sequence_number = tracking["count"] - 1
    later_index = sequence_number % _HISTORY_LENGTH
    has_gap = now_ns - sent_ns[later_index] > gap_ns
    for joint in range(len(tracking["error_rad"])):
        bounds[0, 0, joint] = sent_rad[later_index, joint]
        bounds[0, 1, joint] = sent_rad[later_index, joint]
        bounds[1, 0, joint] = 0.0 if has_gap else math.inf
        bounds[1, 1, joint] = 0.0 if has_gap else -math.inf
    while sequence_number > max(0, tracking["count"] - _HISTORY_LENGTH):
        sequence_number -= 1
        earlier_index = sequence_number % _HISTORY_LENGTH
        # Across lost ticks an arm may wait, and then take the whole step in one period.
        has_gap = sent_ns[later_index] - sent_ns[earlier_index] > gap_ns
        rate_hz = 1e9 / (tracking["period_ns"] if has_gap else max(1, sent_ns[later_index] - sent_ns[earlier_index]))
        for joint in range(len(tracking["error_rad"])):
            velocity_rad_s = (sent_rad[later_index, joint] - sent_rad[earlier_index, joint]) * rate_hz
            waiting_rad_s = 0.0 if has_gap else velocity_rad_s
            bounds[0, 0, joint] = min(bounds[0, 0, joint], sent_rad[earlier_index, joint])
            bounds[0, 1, joint] = max(bounds[0, 1, joint], sent_rad[earlier_index, joint])
            bounds[1, 0, joint] = min(bounds[1, 0, joint], velocity_rad_s, waiting_rad_s)
            bounds[1, 1, joint] = max(bounds[1, 1, joint], velocity_rad_s, waiting_rad_s)
        # A driver may have held back part of the last step before a gap, so the window then takes one more.
        if sent_ns[later_index if has_gap else earlier_index] <= window_start_ns:
            break
        later_index = earlier_index


@kernel
def _update_errors(tracking: Tracking, reading: ArmReading, interval_s: float) -> None:
    bounds = tracking["bounds"]
    decay = math.exp(-interval_s / _DEFICIT_DECAY_S)
    jitter_s = _DEFICIT_DECAY_S * (1 - math.exp(-tracking["max_jitter_s"] / _DEFICIT_DECAY_S))
    tracking["settled"] = True
    for joint in range(len(tracking["error_rad"])):
        angle_rad = reading["position_rad"][joint]
        travel_rad = angle_rad - tracking["last_measured_rad"][joint]
        reported_rad = abs(reading["velocity_rad_s"][joint]) * interval_s
        tracking["frozen_rad"][joint] = 0.0 if travel_rad else tracking["frozen_rad"][joint] + reported_rad
        min_rad_s = bounds[1, 0, joint]
        max_rad_s = bounds[1, 1, joint]
        required_rad = min(max(travel_rad, min_rad_s * interval_s), max_rad_s * interval_s)
        deficit_rad = decay * tracking["deficit_rad"][joint] + required_rad - travel_rad
        tracking["deficit_rad"][joint] = deficit_rad
        jitter_rad = max(decay * tracking["jitter_rad"][joint], jitter_s * abs(required_rad) / interval_s)
        tracking["jitter_rad"][joint] = jitter_rad
        unexplained_rad = deficit_rad - min(max(deficit_rad, -jitter_rad), jitter_rad)
        # Whatever its velocity has been, the arm is expected within the angle's bounds.
        expected_rad = min(max(angle_rad + unexplained_rad, bounds[0, 0, joint]), bounds[0, 1, joint])
        tracking["error_rad"][joint] = expected_rad - angle_rad
        if bounds[0, 1, joint] - bounds[0, 0, joint] > 1e-9:
            tracking["settled"] = False
