"""Each task's layout, when it is complete, and which samples count toward its error."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from ....models.kernel import Array
from .options import TaskOptions

PATH_SPACING_M = 0.0002
_MAX_SAMPLE_GAP_S = 0.25  # over a longer gap between frames, the tool is not assumed to have stayed


class Observation(NamedTuple):
    """One camera frame, in the frame of `TaskView`."""

    time_s: float
    tool_m: Array
    tissue_m: Array
    force_n: float | None
    arrival_s: float
    """When the frame reached the arm's loop, which is also the time of `force_n`."""


class ScoredSample(NamedTuple):
    observation: Observation
    goal_index: int


class Task(ABC):
    """Progress comes from the sensors alone, so that a model and a participant are held to the same rules."""

    INSTRUCTIONS: ClassVar[str]
    STAND_OFF_INSTRUCTIONS: ClassVar[str] = ""

    def __init__(self, options: TaskOptions, touch_force_n: float | None, seed: int) -> None:
        self.options = options
        self._touch_force_n = touch_force_n
        start_angle_rad = np.random.default_rng(seed).uniform(0, math.tau)
        self.points_m = self._make_points(start_angle_rad)
        self.extent_m = float(np.linalg.norm(self.points_m, axis=1).max())
        self.goal_index = 0
        self.is_on_goal = False
        self.dwell_fraction = 0.0
        self.force_band_n: tuple[float, float] | None = None
        self.scored_samples: list[ScoredSample] = []
        """Those from the first arrival at a goal until it is done."""
        self._scored_goal_index = -1
        self._last_time_s = -math.inf

    @property
    def instructions(self) -> str:
        default = self.STAND_OFF_INSTRUCTIONS if self._touch_force_n is None else self.INSTRUCTIONS
        return self.options.instructions or default

    @property
    def is_complete(self) -> bool:
        return self.goal_index == len(self.points_m)

    @property
    def progress_fraction(self) -> float:
        return (self.goal_index + self.dwell_fraction) / len(self.points_m)

    def add_observation(self, observation: Observation) -> None:
        interval_s = observation.time_s - self._last_time_s
        was_on_goal = self.is_on_goal and interval_s <= _MAX_SAMPLE_GAP_S
        self._last_time_s = observation.time_s
        goal_index = self.goal_index
        self.is_on_goal = self._is_goal_reached(observation)
        if self.is_on_goal:
            self._scored_goal_index = goal_index
        if self._is_scored():
            self.scored_samples.append(ScoredSample(observation, goal_index))
        self._advance_goal(observation, interval_s if was_on_goal and self.is_on_goal else None)

    def compute_error_m(self, tool_m: Array, goal_index: int) -> float:
        return float(self._compute_distances_m(tool_m, self.points_m[goal_index]))

    @abstractmethod
    def _make_points(self, start_angle_rad: float) -> Array: ...

    @abstractmethod
    def _advance_goal(self, observation: Observation, dwell_s: float | None) -> None:
        """`dwell_s` is the time since the last observation, if the tool was on the goal in both."""

    def _is_scored(self) -> bool:
        return self._scored_goal_index == self.goal_index

    def _is_goal_reached(self, observation: Observation) -> bool:
        is_touching = self._touch_force_n is None or (observation.force_n or 0.0) >= self._touch_force_n
        distance_m = self._compute_distances_m(observation.tool_m, self.points_m[self.goal_index])
        return bool(is_touching and distance_m <= self.options.radius_m)

    def _compute_distances_m(self, tool_m: Array, points_m: Array) -> Array:
        """In contact the force stands for the height, so only the distance along the surface counts."""
        height_m = tool_m[2] if self._touch_force_n is None else 0.0
        return np.hypot(np.linalg.norm(points_m - tool_m[:2], axis=-1), height_m)

    def _make_circle_points(self, angles_rad: Array) -> Array:
        return self.options.layout_radius_m * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])


class TouchTask(Task):
    INSTRUCTIONS = "Touch the highlighted target gently, and stay on it until its ring closes."
    STAND_OFF_INSTRUCTIONS = "Move onto the highlighted target, keep the height in its band, and stay until it is done."

    def _make_points(self, start_angle_rad: float) -> Array:
        """Successive targets are nearly opposite each other, so that all the movements are equally long."""
        if self.options.points_m:
            return np.array(self.options.points_m)
        count = self.options.target_count
        stride = max((stride for stride in range(1, count // 2 + 1) if math.gcd(stride, count) == 1), default=1)
        return self._make_circle_points(start_angle_rad + math.tau * stride * np.arange(count) / count)

    def _advance_goal(self, observation: Observation, dwell_s: float | None) -> None:
        required_s = self.options.dwell_s
        self.dwell_fraction = self.dwell_fraction + dwell_s / required_s if dwell_s and required_s else 0.0
        if self.is_on_goal and (self.dwell_fraction >= 1 - 1e-9 or not required_s):
            self.goal_index += 1
            self.dwell_fraction = 0.0
            self.is_on_goal = False


class TraceTask(Task):
    INSTRUCTIONS = "Touch the marked point, and trace the path without lifting. If you leave it, go back to the mark."
    STAND_OFF_INSTRUCTIONS = "Trace the path from the mark, with the height in its band. If you leave it, go back."

    def compute_error_m(self, tool_m: Array, goal_index: int) -> float:
        """Return the distance from the nearest segment of the path."""
        starts_m = self.points_m[:-1]
        steps_m = np.diff(self.points_m, axis=0)
        lengths_m2 = np.maximum(np.sum(steps_m**2, axis=1), 1e-18)  # a path may turn back on itself
        fractions = np.clip(np.sum((tool_m[:2] - starts_m) * steps_m, axis=1) / lengths_m2, 0, 1)
        return float(self._compute_distances_m(tool_m, starts_m + fractions[:, None] * steps_m).min())

    def _make_points(self, start_angle_rad: float) -> Array:
        if self.options.points_m:
            corners_m = np.array(self.options.points_m)
        else:
            corners_m = self._make_circle_points(start_angle_rad + np.linspace(0, math.tau, 361))
        lengths_m = np.cumulative_sum(np.linalg.norm(np.diff(corners_m, axis=0), axis=1), include_initial=True)
        sample_lengths_m = np.linspace(0, lengths_m[-1], math.ceil(lengths_m[-1] / PATH_SPACING_M) + 1)
        return np.column_stack([np.interp(sample_lengths_m, lengths_m, column) for column in corners_m.T])

    def _is_scored(self) -> bool:
        return self._scored_goal_index >= 0

    def _advance_goal(self, observation: Observation, dwell_s: float | None) -> None:
        """The goal moves on to the nearest point just ahead, so that no part of the path can be skipped."""
        if not self.is_on_goal:
            return
        window_count = math.ceil(self.options.radius_m / PATH_SPACING_M) + 1
        points_ahead_m = self.points_m[self.goal_index : self.goal_index + window_count]
        self.goal_index += int(self._compute_distances_m(observation.tool_m, points_ahead_m).argmin())
        if self.goal_index >= len(self.points_m) - 2:
            self.goal_index = len(self.points_m)


class HoldForceTask(Task):
    INSTRUCTIONS = "Press on the target until the force is in its band, and keep it there until the ring closes."

    def __init__(self, options: TaskOptions, touch_force_n: float | None, seed: int) -> None:
        super().__init__(options, touch_force_n, seed)
        self.force_band_n = options.force_n - options.force_tolerance_n, options.force_n + options.force_tolerance_n

    def _make_points(self, start_angle_rad: float) -> Array:
        return np.array((self.options.points_m or [(0.0, 0.0)])[:1])

    def _is_goal_reached(self, observation: Observation) -> bool:
        return abs((observation.force_n or 0.0) - self.options.force_n) <= self.options.force_tolerance_n

    def _advance_goal(self, observation: Observation, dwell_s: float | None) -> None:
        self.dwell_fraction += (dwell_s or 0.0) / self.options.hold_s
        if self.dwell_fraction >= 1 - 1e-9:
            self.goal_index = 1
            self.dwell_fraction = 0.0


TASK_CLASSES: dict[str, type[Task]] = {"touch": TouchTask, "trace": TraceTask, "hold_force": HoldForceTask}
