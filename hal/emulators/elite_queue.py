"""The emulated Elite's point queue, which is executed one point at a time by the controller's clock."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from ...models.arm.robots import EC63
from ...models.kernel import Array
from ..drivers.elite.settings import EliteEmulation
from ..sim.arm_plant import ArmPlant

_MOVING_THRESHOLD_RAD_S = math.radians(1)
_VIBRATION_HZ = 12.0
_MAX_VIBRATION_S = 0.008  # the amplitude divided by the joint's speed, with no look-ahead


class ServoPointQueue:
    def __init__(self, options: EliteEmulation, plant: ArmPlant, raise_alarm: Callable[[str], None]) -> None:
        self._options = options
        self._plant = plant
        self._raise_alarm = raise_alarm
        self.points = deque[Array]()
        self.is_open = False
        self.is_paused = False
        self._is_awaiting_first_point = False
        self._due_ns: float | None = None
        self._step_s = 0.0
        self._lookahead_s = 0.0
        self._smoothness = 0.0
        self._speed_rad_s = 0.0
        self._vibration_s = 0.0
        self.underrun_count = 0
        """The number of queue underruns while the arm was moving."""
        self.apply_brakes()

    def start_stream(self, point_period_s: float, lookahead_s: float, smoothness: float) -> None:
        self.end_stream()
        rate = (1 + self._options.clock_error) * self._options.stream_speed
        self._step_s = point_period_s / rate
        self._lookahead_s = lookahead_s / rate
        self._smoothness = smoothness
        smooth_s = self._options.smooth_lookahead_s
        self._vibration_s = _MAX_VIBRATION_S * (1 - lookahead_s / smooth_s) if lookahead_s < smooth_s else 0.0
        self.is_open = True
        self._is_awaiting_first_point = True

    def put_point(self, now_ns: int, point_rad: Array) -> bool:
        if not self.is_open or len(self.points) >= self._options.queue_points:
            return False
        self.points.append(point_rad)
        if self._is_awaiting_first_point:
            self._due_ns = now_ns + self._lookahead_s * 1e9
            self._is_awaiting_first_point = False
        return True

    def end_stream(self) -> None:
        self.points.clear()
        self.is_open = False

    def apply_brakes(self) -> None:
        """End the stream, and hold the plant at its measured position."""
        self.end_stream()
        self._plant.hold_position()
        self._due_ns = None
        self._point_rad = self.commanded_rad = self._joints_rad = self._plant.measured_rad.copy()

    def play_due_points(self, now_ns: int) -> float:
        """Execute the points due by `now_ns`, and return the time of the next point."""
        while self._due_ns is not None and self._due_ns <= now_ns:
            self._due_ns += self._step_s * 1e9
            if not self.is_paused:
                self._dequeue_point()
            if self._due_ns is not None:
                self._move_joints(round(self._due_ns))
        return math.inf if self._due_ns is None else self._due_ns

    def _dequeue_point(self) -> None:
        options = self._options
        was_moving = self._speed_rad_s > _MOVING_THRESHOLD_RAD_S
        self._speed_rad_s = 0.0
        if self.points:
            step_rad = self.points.popleft() - self._point_rad
            max_step_rad = EC63.speed_rad_s * self._step_s
            if options.large_step == "alarm" and (np.abs(step_rad) > max_step_rad).any():
                self._raise_alarm("0-1030-ca")
                return
            self._point_rad = self._point_rad + np.clip(step_rad, -max_step_rad, max_step_rad)
            self._speed_rad_s = float(np.abs(step_rad).max()) / self._step_s
        elif self.is_open:
            self.underrun_count += was_moving
            self.is_open = options.underrun != "end"
            self._is_awaiting_first_point = options.underrun == "wait"
            if was_moving and options.underrun == "alarm":
                self._raise_alarm("0-1030-ca")

    def _move_joints(self, stamp_ns: int) -> None:
        lag_s = self._options.servo_lag_s
        self.commanded_rad = self._point_rad + (self.commanded_rad - self._point_rad) * min(self._smoothness, 0.9)
        previous_rad = self._joints_rad
        self._joints_rad = self.commanded_rad + (self._joints_rad - self.commanded_rad) * lag_s / (lag_s + self._step_s)
        vibration = self._vibration_s / self._step_s * math.sin(math.tau * _VIBRATION_HZ * stamp_ns * 1e-9)
        self._plant.add_waypoint(stamp_ns, self._joints_rad + vibration * (self._joints_rad - previous_rad))
        if not self.is_open and np.abs(previous_rad - self._point_rad).max() < 1e-9:
            self._due_ns = None
