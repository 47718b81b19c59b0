"""A model of a practised operator, who steers a simulated stylus from the task's view and the stylus's force.

It is McRuer's crossover model: the hand's velocity is proportional to the error that was seen one reaction time ago,
and the gain leaves a fixed phase margin at the whole loop's delay. It does not anticipate the heartbeat.
"""

import math
from collections import deque

import numpy as np
from scipy.spatial.transform import Rotation

from ....daemon.api.client import Client
from ....hal.stylus import GRIP_BUTTON
from ....models.kernel import Array
from .execution import UPDATE_PERIOD_S
from .measurement import measure_task_frame
from .options import OperatorOptions
from .rules import PATH_SPACING_M
from .setup import TaskSetup
from .view import TaskView

_PERCEPTION_LAG_S = 0.1
_NOISE_CORRELATION_S = 0.2
_HAND_REACH_M = 0.06
_REPOSITIONING_SPEED_M_S = 0.2
_HOVER_HEIGHT_M = 0.004
_FELT_FORCE_N = 0.1
_INITIAL_STIFFNESS_N_M = 300.0
_MIN_INDENTATION_M = 0.0003
_STIFFNESS_LEARNING_S = 0.3


class OperatorModel:
    def __init__(self, client: Client, setup: TaskSetup, options: OperatorOptions, seed: int) -> None:
        self._client = client
        self._stylus = client[setup.stylus.name]
        self._scale = setup.stylus.scale
        self._options = options
        self._generator = np.random.default_rng([seed, 1])
        reaction_factor, gain_factor, self._speed_factor = self._generator.lognormal(0, options.variation, 3)
        self._reaction_time_s = options.reaction_time_s * reaction_factor
        self._loop_delay_s = self._reaction_time_s + _PERCEPTION_LAG_S + estimate_system_delay_s(setup)
        self._gain_per_s = gain_factor * (math.pi / 2 - options.phase_margin_rad) / self._loop_delay_s
        stylus_from_world = Rotation.from_euler("z", -setup.stylus.yaw_rad).as_matrix()
        self._hand_axes = stylus_from_world @ measure_task_frame(client, setup).axes
        self._pending_views = deque[tuple[float, TaskView]]()
        self._seen_view: TaskView | None = None
        self._last_update_s: float | None = None
        self._error_m = np.zeros(3)
        self._noise = np.zeros(3)
        self._hand_m = np.zeros(3)
        self._is_gripped = True
        self._stiffness_n_m = _INITIAL_STIFFNESS_N_M
        self._felt_since_s = math.inf
        self._stylus.hand(self._hand_m)

    def update_hand(self, now_s: float, view: TaskView) -> None:
        period_s = min(now_s - (self._last_update_s or now_s), 5 * UPDATE_PERIOD_S)
        self._last_update_s = now_s
        self._pending_views.append((now_s + self._reaction_time_s, view))
        while self._pending_views and self._pending_views[0][0] <= now_s + UPDATE_PERIOD_S / 2:
            _, self._seen_view = self._pending_views.popleft()
        if self._seen_view and len(self._seen_view.points_m):
            self._move_hand(self._compute_tool_velocity(self._seen_view, now_s, period_s), period_s)
            self._stylus.hand(self._hand_m, buttons=GRIP_BUTTON if self._is_gripped else 0)

    def _compute_tool_velocity(self, view: TaskView, now_s: float, period_s: float) -> Array:
        goal_m = view.points_m[view.goal_index]
        error_m = np.append(goal_m, 0.0) - view.tool_m
        if view.is_contact:
            error_m[2] = self._compute_height_error_m(view, math.hypot(*self._error_m[:2]), period_s)
        self._error_m += (error_m - self._error_m) * -math.expm1(-period_s / _PERCEPTION_LAG_S)
        velocity_m_s = self._gain_per_s * self._error_m
        if view.kind == "trace":
            velocity_m_s[:2] += self._compute_trace_velocity(view)
        if view.is_contact and self._has_felt_unseen_contact(view, now_s):
            velocity_m_s[2] = max(velocity_m_s[2], 0.0)
        max_speed_m_s = self._options.max_speed_m_s * self._speed_factor
        velocity_m_s *= max_speed_m_s / max(math.hypot(*velocity_m_s), max_speed_m_s)
        decay = math.exp(-period_s / _NOISE_CORRELATION_S)
        self._noise = decay * self._noise + math.sqrt(1 - decay**2) * self._generator.normal(size=3)
        return velocity_m_s + self._options.motor_noise * math.hypot(*velocity_m_s) * self._noise

    def _compute_height_error_m(self, view: TaskView, lateral_error_m: float, period_s: float) -> float:
        """Hover until near the goal, and then press. The stiffness is judged from the two gauges."""
        height_m = view.tool_m[2]
        force_n = view.force_n or 0.0
        if force_n > _FELT_FORCE_N:
            stiffness_n_m = force_n / max(-height_m, _MIN_INDENTATION_M)
            self._stiffness_n_m += (stiffness_n_m - self._stiffness_n_m) * period_s / _STIFFNESS_LEARNING_S
        is_tracing = view.kind == "trace" and view.goal_index > 0
        if lateral_error_m > 3 * view.radius_m and not (view.force_band_n or is_tracing):
            return _HOVER_HEIGHT_M - height_m
        desired_force_n = sum(view.force_band_n) / 2 if view.force_band_n else self._options.press_force_n
        return (force_n - desired_force_n) / self._stiffness_n_m - max(height_m, 0.0)

    def _compute_trace_velocity(self, view: TaskView) -> Array:
        """Move along the path ahead, and slow down as the tool strays from the mark."""
        speed_m_s = self._options.trace_speed_m_s * self._speed_factor
        index = min(view.goal_index + round(speed_m_s * self._loop_delay_s / PATH_SPACING_M), len(view.points_m) - 2)
        direction = (view.points_m[index + 1] - view.points_m[index]) / PATH_SPACING_M
        error_m = math.hypot(*self._error_m[: 2 if view.is_contact and view.is_on_goal else 3])
        return speed_m_s * max(0.0, 1 - error_m / (1.5 * view.radius_m)) * direction

    def _has_felt_unseen_contact(self, view: TaskView, now_s: float) -> bool:
        """The stylus shows a touch sooner than the gauge, so the operator stops pressing until the gauge catches up."""
        force_n = self._client.newest(self._stylus.name)["command"]["force_n"] @ self._hand_axes[:, 2]
        self._felt_since_s = min(self._felt_since_s, now_s) if force_n > _FELT_FORCE_N else math.inf
        is_unseen = (view.force_n or 0.0) < _FELT_FORCE_N
        return is_unseen and self._reaction_time_s <= now_s - self._felt_since_s < self._loop_delay_s

    def _move_hand(self, tool_velocity_m_s: Array, period_s: float) -> None:
        """At the end of its reach, the hand lets go of the button and returns to the middle."""
        distance_m = math.hypot(*self._hand_m)
        if self._is_gripped:
            self._hand_m += self._hand_axes @ tool_velocity_m_s * period_s / self._scale
            self._is_gripped = distance_m < _HAND_REACH_M
        elif distance_m > 0:
            self._hand_m *= max(0.0, 1 - _REPOSITIONING_SPEED_M_S * period_s / distance_m)
        else:
            self._is_gripped = True


def estimate_system_delay_s(setup: TaskSetup) -> float:
    """Return the delay from the hand to the view, which a person adapts to in practice."""
    tremor_filter_s = 2 / (math.tau * setup.stylus.tremor_cutoff_hz)
    link = setup.stylus.link
    camera_s = setup.camera.sim.latency_s + 0.5 / setup.camera.rate_hz
    return tremor_filter_s + 2 * link.delay_s + link.jitter_s / 2 + setup.arm.latency_s + camera_s
