"""The commands for the Elite as a function of time. No I/O."""

import math
import operator
from collections import deque
from collections.abc import Sequence

JointAngles = Sequence[float]
"""Plain floats: at 125 Hz the caches are cold, and one NumPy call costs more than six scalar operations."""
MIN_OBSERVABLE_SPEED_RAD_S = math.radians(
    0.2
)  # below this speed, the playback time is not observable from the arm's angles


def compute_max_difference(first_angles: JointAngles, second_angles: JointAngles) -> float:
    """Return the maximum absolute difference over all joints."""
    return max(map(abs, map(operator.sub, first_angles, second_angles, strict=True)))


class CommandPath:
    """Consecutive commands are `period_s` apart in path time, even after missed ticks."""

    def __init__(self, position_rad: JointAngles, period_s: float) -> None:
        self._period_s = period_s
        self._knots = deque([position_rad] * 3, maxlen=1024)
        self.end_s = 0.0
        self.end_rad = position_rad
        self.last_motion_s = self.last_observable_motion_s = -math.inf
        """The path times of the last motion, and of the last motion faster than `MIN_OBSERVABLE_SPEED_RAD_S`."""

    def append_position(self, position_rad: JointAngles) -> None:
        step_rad = compute_max_difference(position_rad, self.end_rad)
        self.end_s = self.end_s + self._period_s
        self.end_rad = position_rad
        self._knots.append(position_rad)
        if step_rad > 1e-9:
            self.last_motion_s = self.end_s
        if step_rad > MIN_OBSERVABLE_SPEED_RAD_S * self._period_s:
            self.last_observable_motion_s = self.end_s

    def interpolate_position(self, time_s: float) -> JointAngles:
        """Interpolate quadratically through three knots. Linear interpolation would cause acceleration ripple."""
        knots_from_end, fraction = divmod((self.end_s - time_s) / self._period_s, 1)
        knots = (self._knots[-min(int(knots_from_end) + i, len(self._knots))] for i in (1, 2, 3))
        return [
            next_rad
            - fraction * (next_rad - current_rad)
            - fraction * (1 - fraction) / 2 * (next_rad - 2 * current_rad + previous_rad)
            for next_rad, current_rad, previous_rad in zip(*knots, strict=True)
        ]
