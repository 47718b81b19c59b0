"""Converts an arm's setpoint stream into a goal for the limit stage on each tick."""

from typing import Annotated, Any, TypedDict

import numpy as np

from ....models.arm.cartesian import IkResult, interpolate_pose, measure_in_segments, solve_along_line, solve_nearby
from ....models.arm.kinematics import Chain, allocate_arm_record, compute_forward_kinematics
from ....models.arm.remote_centre import aim_shaft
from ....models.geometry import IDENTITY, apply_rotation_vector, store_components, to_quaternion, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64
from ...loop.step import CP, INTERPOLATE, Setpoint
from .limits import CALIBRATING_TRAVEL_RAD, LimiterState
from .records import ManipulatorRecord
from .violations import IK_VIOLATIONS, Violation

_FIRST_RAMP_NS = 100_000_000
_IK_ITERATIONS = 20


class _StreamState(TypedDict):
    period_ns: Int64
    timeout_ns: Int64
    stamp_ns: Int64  # of the latest setpoint
    value_count: Int64  # of the latest setpoint, or 0 before the first
    is_cartesian: Int64
    is_line: Int64  # joint-space interpolation would depart from the Cartesian line, or from the port
    range_rad: Annotated[Float64, 2, "joint_count"]
    goal_rad: Annotated[Float64, "joint_count"]
    ramp_start_ns: Int64
    ramp_ns: Int64
    start_rad: Annotated[Float64, "joint_count"]
    start_m: Annotated[Float64, 3]
    start_attitude: Annotated[Float64, 4]
    target_rad: Annotated[Float64, "joint_count"]
    target_m: Annotated[Float64, 3]
    target_attitude: Annotated[Float64, 4]


class SetpointStream:
    def __init__(self, chain: Chain, period_ns: int, timeout_ns: int) -> None:
        self._chain = chain
        self._state = allocate_arm_record(_StreamState, len(chain["zero_rad"]))
        self._state["period_ns"] = period_ns
        self._state["timeout_ns"] = timeout_ns
        self.violation = Violation.NONE
        """Why the latest setpoint is not being followed."""

    def begin_stream(self, limiter_state: LimiterState, record: ManipulatorRecord) -> None:
        state = self._state
        travel_rad = CALIBRATING_TRAVEL_RAD if record["calibrating"] else np.inf
        state["range_rad"] = limiter_state["position_rad"] + np.array([[-travel_rad], [travel_rad]])
        state["goal_rad"] = limiter_state["position_rad"]
        state["stamp_ns"] = record["setpoint"]["stamp_ns"] - _FIRST_RAMP_NS
        state["value_count"] = 0

    def set_target(self, limiter_state: LimiterState, record: ManipulatorRecord) -> None:
        """Set the target from `record["setpoint"]`. The arm brakes if the tip cannot reach it in a straight line."""
        self.violation = IK_VIOLATIONS[
            _set_target(self._state, self._chain, limiter_state, record["setpoint"], record["due_ns"])
        ]
        if not (self.violation or _is_within_range(self._state)):
            self.violation = Violation.CALIBRATING_RANGE

    def has_expired(self, now_ns: int) -> bool:
        state = self._state
        return bool(now_ns - state["stamp_ns"] > state["timeout_ns"] + state["ramp_ns"])

    def fill_command(self, limiter_state: LimiterState, record: ManipulatorRecord) -> None:
        state = self._state
        if not self.violation:
            self.violation = IK_VIOLATIONS[_update_goal(state, self._chain, limiter_state, record["due_ns"])]
        if self.violation:
            state["goal_rad"] = limiter_state["position_rad"]
        command = record["command"]
        command["position_rad"] = state["goal_rad"]
        command["velocity_rad_s"] = 0.0  # no feed-forward, so an interrupted stream causes no overshoot


@kernel(_nrt=False)
def _set_target(
    stream: _StreamState, chain: Chain, limiter_state: LimiterState, setpoint: Setpoint, due_ns: int
) -> int:
    values = setpoint["values"]
    is_cartesian = setpoint["space"] == CP
    interval_ns = min(setpoint["stamp_ns"] - stream["stamp_ns"], stream["timeout_ns"])
    stream["ramp_ns"] = max(interval_ns if setpoint["level"] == INTERPOLATE else 0, stream["period_ns"])
    stream["ramp_start_ns"] = due_ns - stream["period_ns"]
    stream["stamp_ns"] = setpoint["stamp_ns"]
    # Position-only setpoints keep the attitude that the arm had at the first one, so that it cannot drift.
    is_first_position = setpoint["count"] == 3 and stream["value_count"] != 3
    restarts_ramp = is_first_position or (is_cartesian and not stream["is_cartesian"])
    stream["value_count"] = setpoint["count"]
    stream["is_cartesian"] = is_cartesian
    stream["is_line"] = False
    for joint in range(len(stream["goal_rad"])):
        position_rad = limiter_state["position_rad"][joint]
        stream["start_rad"][joint] = position_rad if restarts_ramp else stream["goal_rad"][joint]
        clipped_rad = min(max(values[joint], stream["range_rad"][0, joint]), stream["range_rad"][1, joint])
        stream["target_rad"][joint] = position_rad if is_cartesian else clipped_rad
    if not is_cartesian:
        return IkResult.SOLVED.value

    if is_first_position:
        store_components(stream["target_attitude"], to_quaternion(limiter_state["attitude"]))
    elif setpoint["count"] != 3:
        store_components(stream["target_attitude"], apply_rotation_vector(IDENTITY, (values[3], values[4], values[5])))
    store_components(stream["target_m"], to_vector(values))
    start = compute_forward_kinematics(chain, stream["start_rad"][:])
    store_components(stream["start_m"], start[0])
    store_components(stream["start_attitude"], start[1])
    remote_centre = limiter_state["port"]["geometry"]
    target = to_vector(values), aim_shaft(remote_centre, to_vector(values), to_quaternion(stream["target_attitude"]))
    stream["is_line"] = remote_centre["aims_shaft"] != 0 or (
        measure_in_segments((to_vector(limiter_state["tip_m"]), to_quaternion(limiter_state["attitude"])), target) > 1
    )
    iterations: Any = np.int64(_IK_ITERATIONS)  # a literal would recompile the callee
    return solve_along_line(chain, stream["target_rad"][:], target, iterations)


@kernel(_nrt=False)
def _is_within_range(stream: _StreamState) -> bool:
    for joint in range(len(stream["goal_rad"])):
        if not stream["range_rad"][0, joint] <= stream["target_rad"][joint] <= stream["range_rad"][1, joint]:
            return False
    return True


@kernel(_nrt=False)
def _update_goal(stream: _StreamState, chain: Chain, limiter_state: LimiterState, due_ns: int) -> int:
    fraction = min(1.0, (due_ns - stream["ramp_start_ns"]) / stream["ramp_ns"])
    goal_rad = stream["goal_rad"][:]
    if not stream["is_line"]:
        for joint in range(len(stream["goal_rad"])):
            start_rad = stream["start_rad"][joint]
            goal_rad[joint] = start_rad + fraction * (stream["target_rad"][joint] - start_rad)
        return IkResult.SOLVED.value

    # The goal is on the line from the tip to the ramp's pose, at most one segment ahead.
    start = to_vector(stream["start_m"]), to_quaternion(stream["start_attitude"])
    remote_centre = limiter_state["port"]["geometry"]
    target_m = to_vector(stream["target_m"])
    target = target_m, aim_shaft(remote_centre, target_m, to_quaternion(stream["target_attitude"]))
    ramp_pose = interpolate_pose(start, target, fraction)
    pose = to_vector(limiter_state["tip_m"]), to_quaternion(limiter_state["attitude"])
    goal_m, attitude = interpolate_pose(pose, ramp_pose, 1 / max(1.0, measure_in_segments(pose, ramp_pose)))
    goal_pose = goal_m, aim_shaft(remote_centre, goal_m, attitude)
    for joint in range(len(stream["goal_rad"])):
        goal_rad[joint] = limiter_state["position_rad"][joint]
    iterations: Any = np.int64(_IK_ITERATIONS)
    return solve_nearby(chain, goal_rad, goal_pose, iterations)
