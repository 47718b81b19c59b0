"""Turns a goal or a streamed setpoint into the line that the loop's target follows."""

import math
from collections.abc import Sequence

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.records import allocate_record
from ....models.continuum.kinematics import find_nearest_angles
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.continuum.tuning import ControllerTuning
from ....models.kernel import Array, compile_entry_point
from ....models.record_fields import build_dtype
from ...api.messages import MoveRequest
from ...ipc.loop_messages import Path
from ...loop.step import JF, JP
from .cartesian_goals import (
    REACH_TOLERANCE_M,
    STREAM_ITERATION_COUNT,
    CartesianGoals,
    check_point_count,
)
from .guidance import set_mode
from .joint_goals import JointGoals
from .record import ContinuumRecord
from .state import ContinuumState
from .stream import StreamState, load_setpoint, set_stream_line

_RESTART_INTERVAL_NS = 100_000_000
_RESTART_ITERATION_COUNT = 20
_MAX_MOVE_DURATION_S = 86_400.0
_OVERSHOOT_FACTOR = 0.75  # a step in acceleration makes the speed overshoot by this times the step over the bandwidth
_MAX_PEAK_FRACTION = 1.05  # of the speed limit, with the overshoot
_MIN_PLANNED_FRACTION = 0.5


def reserve_overshoot_margin(state: ContinuumState, tuning: ControllerTuning) -> None:
    """Lower `planned_fraction` for a stiff segment, whose resonance is too fast for feedback to damp."""
    bandwidth_rad_s = math.tau * tuning.bandwidth_hz * tuning.max_fraction
    if state["segment_count"] == 1 and tuning.resonance_rad_s > bandwidth_rad_s:
        overshoot_rad_s = _OVERSHOOT_FACTOR * state["setpoints"][0]["max_acceleration_rad_s2"] / bandwidth_rad_s
        fraction = max(_MIN_PLANNED_FRACTION, _MAX_PEAK_FRACTION - overshoot_rad_s / state["speed_limit_rad_s"][0])
        state["planned_fraction"] = min(state["planned_fraction"], fraction)


class MotionPlanner:
    """A Cartesian goal's line is in nominal bends, to which the loop adds the tip's correction."""

    def __init__(
        self, config: Continuum, state: ContinuumState, pretensions_n: Sequence[float], record_dtype: np.dtype
    ) -> None:
        self._name = config.name
        self._max_tension_n = config.limits.tension_n
        self._state = state
        self._joint_goals = JointGoals(config)
        self._cartesian_goals = CartesianGoals(config)
        self._links = slice(int(state["link_count"]))
        self._setpoints = state["setpoints"][self._links]
        self._line_start = state["line_start"][self._links]
        self._line_end = state["line_end"][self._links]
        self._correction = state["tip"]["correction"][self._links]
        tendon_counts = [len(segment.tendons.angles_rad) for segment in config.resolve_segments()]
        self._min_tensions_n = np.repeat(pretensions_n, tendon_counts)
        self._stream: StreamState = allocate_record(build_dtype(StreamState))[0]
        record = allocate_record(record_dtype)[0]
        self._load_setpoint = compile_entry_point(load_setpoint, record, state, self._stream)
        self._set_stream_line = compile_entry_point(set_stream_line, state, self._stream, False)
        self.reset_state()

    def reset_state(self) -> None:
        self._cartesian_goals.reset_state()
        self._stream["due_ns"] = 0
        self._next_restart_ns = 0
        self._stream_distance_m = math.inf
        self._stream_links: list[complex] = []
        self.stream_limit: str | None = None
        """Why the tip cannot reach the last streamed position, if it cannot."""

    def set_gravity(self, gravity_m_s2: Array) -> None:
        self._cartesian_goals.set_gravity(gravity_m_s2)

    def compute_centred_tip(self) -> Array:
        """Return the tip with every link at the middle of its range."""
        return self._cartesian_goals.compute_tip([0j] * len(self._setpoints))

    def plan_move(self, goal: MoveRequest, record: ContinuumRecord) -> None:
        if not 0 <= (goal.duration_s or 0) <= _MAX_MOVE_DURATION_S:
            raise InputError(f"duration_s must be from 0 to {_MAX_MOVE_DURATION_S:g}")
        joint_goals = self._joint_goals
        is_cartesian = goal.space in ("cp", "cr")
        origin_angles = self._get_origin_angles(record)
        if is_cartesian:
            check_point_count(self._name, goal.goal)
            origin = (self._get_origin() - self._correction).tolist()
            point_m = np.array(goal.goal) + (self._cartesian_goals.compute_tip(origin) if goal.space == "cr" else 0.0)
            angles = joint_goals.convert_to_angles(self._cartesian_goals.solve_goal(point_m, origin), origin_angles)
        else:
            joint_goals.check_count(goal.goal)
            angles = (np.array(goal.goal) + (origin_angles if goal.space == "jr" else 0.0)).tolist()
        joint_goals.check_angles(angles)
        record["goal_angles_rad"] = angles
        self._plan_line(
            record, ContinuumMode.MOVING, joint_goals.convert_to_links(angles), is_cartesian, goal.duration_s
        )

    def plan_path(self, path: Path, record: ContinuumRecord) -> None:
        first_point = np.zeros_like(self._line_end)
        joint_count = self._joint_goals.joint_count
        first_point.view(np.float64)[:joint_count] = record["segment"]["cubic"][3, :joint_count]
        arrival_ns = self._plan_line(record, ContinuumMode.PLAYING, first_point.tolist(), path.space == "cp", None)
        record["path_origin_ns"] = arrival_ns
        self._state["path_origin_ns"] = arrival_ns

    def _is_moving(self) -> bool:
        state = self._state
        return bool(state["next_mode" if state["mode"] == ContinuumMode.TENSIONING else "mode"] == ContinuumMode.MOVING)

    def _get_origin(self) -> np.ndarray:
        """Return the links to which a relative move adds: the active move's goal, or else the setpoint."""
        if not self._is_moving():
            return np.array(self._setpoints["bend"])
        return np.array(self._line_end + self._correction * self._state["tip"]["is_cartesian"])

    def _get_origin_angles(self, record: ContinuumRecord) -> list[float]:
        """Return `_get_origin` as the angles that are nearest to the last goal's."""
        last_angles = record["goal_angles_rad"].tolist()
        origin = self._get_origin().tolist()
        angles = self._joint_goals.convert_to_angles(origin, last_angles)
        for index in range(0, len(angles) - 1, 2):
            angles[index : index + 2] = find_nearest_angles(
                origin[index // 2], (last_angles[index], last_angles[index + 1])
            )
        return angles

    def _plan_line(
        self,
        record: ContinuumRecord,
        mode: ContinuumMode,
        end: Sequence[complex],
        is_cartesian: bool,
        min_duration_s: float | None,
    ) -> int:
        """Plan a line from the setpoint's stopping point to `end`, and return the arrival time in ns."""
        state = self._state
        setpoints = self._setpoints
        set_mode(state, mode.value)
        speeds = state["planned_fraction"] * state["speed_limit_rad_s"][self._links]
        accelerations = state["planned_fraction"] * setpoints["max_acceleration_rad_s2"]
        braking_s = float((np.abs(setpoints["rate"]) / accelerations).max())
        state["tip"]["is_cartesian"] = is_cartesian
        self._line_start[:] = setpoints["bend"] + setpoints["rate"] * braking_s / 2 - self._correction * is_cartesian
        self._line_end[:] = end
        distances = np.abs(self._line_end - self._line_start)
        # The peaks of a minimum-jerk profile are 15/8 and 10/√3 of its means.
        state["line_duration_s"] = max(
            15 / 8 * (distances / speeds).max(),
            math.sqrt(10 / 3**0.5 * (distances / accelerations).max()),
            min_duration_s or 0.0,
            1e-3,
        )
        state["line_start_ns"] = record["due_ns"] + round(braking_s * 1e9)
        state["goal_error_rad"] = 0.0
        state["on_goal_s"] = 0.0
        self.stream_limit = None
        return int(state["line_start_ns"] + round(state["line_duration_s"] * 1e9))

    def plan_stream(self, record: ContinuumRecord) -> None:
        """Head for the record's `setpoint`."""
        state = self._state
        space = self._load_setpoint(record, state, self._stream)
        if space == JP:
            self.stream_limit = None
        elif space == JF:
            tendons = slice(len(self._min_tensions_n))
            state["streamed_n"][tendons] = np.maximum(record["setpoint"]["values"][tendons], self._min_tensions_n)
            state["tip"]["is_cartesian"] = False
            set_mode(state, ContinuumMode.PULLING.value)
            return
        else:
            continues = state["mode"] == ContinuumMode.STREAMING.value and state["tip"]["is_cartesian"]
            end = (self._line_end if continues else self._setpoints["bend"] - self._correction).tolist()
            if not continues:
                self._stream_links = end
            if self._solve_streamed_point(record["setpoint"]["values"][:3].tolist(), self._stream["is_interpolated"]):
                end = self._stream_links
            self._stream["end"][self._links] = end
        if not self._set_stream_line(state, self._stream, space != JP):
            set_mode(state, ContinuumMode.STREAMING.value)

    def _solve_streamed_point(self, point_m: list[float], is_slow: bool) -> bool:
        """Iterate `_stream_links` toward `point_m`, and return whether the robot can hold them. Sets `stream_limit`."""
        iteration_count = STREAM_ITERATION_COUNT * (4 if is_slow else 1)
        solution = self._cartesian_goals.solve_point(
            point_m, self._stream_links, iteration_count, not self.stream_limit
        )
        if self.stream_limit and self._stream["due_ns"] >= self._next_restart_ns:
            # At the joints' limits the iteration can stay in a local minimum, even when the point is in reach again.
            self._next_restart_ns = self._stream["due_ns"] + _RESTART_INTERVAL_NS
            straight = [0j] * len(solution.links)
            restarted = self._cartesian_goals.solve_point(point_m, straight, _RESTART_ITERATION_COUNT, False)
            if restarted.distance_m <= REACH_TOLERANCE_M < solution.distance_m:
                solution = restarted
        self._stream_links = solution.links
        is_reached = solution.distance_m <= REACH_TOLERANCE_M
        if solution.required_n > self._max_tension_n:
            self.stream_limit = f"the streamed position needs more than {self._name}.limits.tension_n"
        elif is_reached:
            self.stream_limit = None
        elif solution.distance_m > 0.9 * self._stream_distance_m:  # the iteration has stopped approaching
            self.stream_limit = "the streamed position is outside the workspace"
        self._stream_distance_m = math.inf if is_reached else solution.distance_m
        return solution.required_n <= self._max_tension_n
