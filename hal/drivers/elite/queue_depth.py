"""Controls the depth of the Elite's point queue. No I/O.

The controller dequeues one point every `point_period_s` by its own clock, and does not report the queue depth. A sender
on a slightly different clock would underrun the queue, or fill it without bound. So the commands are treated as a path,
which is resampled with a larger spacing when the queue is long and a smaller one when it is short. The playback
position is estimated by matching the arm's reported angles against the points sent.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64, build_dtype
from ...records import allocate_record
from .path import MIN_OBSERVABLE_SPEED_RAD_S, CommandPath, JointAngles

_HISTORY_POINTS = 128  # exceeds the maximum queue depth that is not a fault
_SEARCH_RADIUS_POINTS = 20  # to either side of the predicted index
_ANGLE_NOISE_RAD = math.radians(0.005)
_TIME_NOISE_S = 0.01  # inflated, because the errors of consecutive frames are correlated
_SMOOTHING_POINTS = 3.0
_SETTLE_S = 0.2  # the time for a servo that starts from rest to reach its steady-state lag
_CORRECTION_S = 0.5
_MAX_TIME_WARP = 0.04


class PlaybackFilter(TypedDict):
    """A Kalman filter. State: the playback index, its rate in points per second, and the report's lag in points."""

    point_period_s: Float64
    lookahead_s: Float64
    now_ns: Int64
    state: Annotated[Float64, 3]
    covariance: Annotated[Float64, 3, 3]
    points_rad: Annotated[Float64, _HISTORY_POINTS, 6]
    offset_rad: Annotated[Float64, 6]  # the reported position minus the setpoint, at rest
    innovation_s: Float64


_FILTER = build_dtype(PlaybackFilter)


class QueueDepthController:
    def __init__(self, point_period_s: float, lookahead_s: float, period_s: float) -> None:
        self._point_period_s = point_period_s
        self._lookahead_s = lookahead_s
        self.target_latency_s = lookahead_s + period_s
        self._filter: PlaybackFilter = allocate_record(_FILTER)[0]
        self._filter["point_period_s"] = point_period_s
        self._filter["lookahead_s"] = lookahead_s
        self._state = self._filter["state"]
        self._covariance = self._filter["covariance"]
        self._points_rad = self._filter["points_rad"]
        self._times_s = [0.0] * _HISTORY_POINTS
        self.sent_count = 0
        self.predict_playback(0)
        self.correct_playback(0, np.zeros(6))  # both kernels are now compiled
        self._state[:] = 0.0, 1 / point_period_s, 0.02 / point_period_s
        self._covariance[:] = np.diag([0.0, 0.03 / point_period_s, 0.06 / point_period_s]) ** 2

    def reset_stream(self) -> None:
        self.sent_count = 0
        self._filter["innovation_s"] = 0.0

    def set_rest_offset(self, position_rad: Array, setpoint_rad: JointAngles) -> None:
        self._filter["offset_rad"] = position_rad - setpoint_rad

    def add_point(self, now_ns: int, time_s: float, point_rad: JointAngles) -> None:
        if not self.sent_count:
            self._filter["now_ns"] = now_ns
            self._state[0] = -self._lookahead_s / self._point_period_s
            self._covariance[0, :] = 0.0
            self._covariance[:, 0] = 0.0
            self._covariance[0, 0] = (0.002 / self._point_period_s) ** 2
        self._points_rad[self.sent_count % _HISTORY_POINTS] = point_rad
        self._times_s[self.sent_count % _HISTORY_POINTS] = time_s
        self.sent_count += 1

    def predict_playback(self, now_ns: int) -> None:
        _predict_state(self._filter, self.sent_count, now_ns)

    def correct_playback(self, stamp_ns: int, position_rad: Array) -> None:
        _correct_state(self._filter, self.sent_count, stamp_ns, position_rad)

    @property
    def innovation_s(self) -> float:
        """The moving average of the filter's absolute innovation. Clock drift alone keeps it small."""
        return self._filter["innovation_s"]

    @property
    def playback_time_s(self) -> float:
        """The time on the path that the controller has reached."""
        playback_index, points_per_s, _ = self._state.tolist()
        index = min(max(math.floor(playback_index), self.sent_count - _HISTORY_POINTS, 0), self.sent_count - 1)
        return self._times_s[index % _HISTORY_POINTS] + (playback_index - index) / points_per_s

    @property
    def is_estimate_uncertain(self) -> bool:
        """True if the arm has moved too slowly for too long for the estimate to predict a queue underrun."""
        return self._covariance.item(0, 0) > (self._lookahead_s / self._point_period_s / 3) ** 2

    def compute_spacing_s(self, path: CommandPath) -> float:
        """Return the path time from the last point to the next. Slow motion allows a larger time warp."""
        max_warp = _MAX_TIME_WARP if path.end_s - path.last_observable_motion_s < 2 * self.target_latency_s else 0.5
        playback_index, points_per_s, _ = self._state.tolist()
        # The last point's latency. That of the point being played would show a correction only one look-ahead later.
        last_index = self.sent_count - 1
        latency_s = (
            path.end_s - self._times_s[last_index % _HISTORY_POINTS] + (last_index - playback_index) / points_per_s
        )
        warp = (latency_s - self.target_latency_s) / _CORRECTION_S
        return (1 + min(max(warp, -max_warp), max_warp)) / points_per_s


@kernel
def _predict_state(filter_record: PlaybackFilter, sent_count: int, now_ns: int) -> None:
    state = filter_record["state"]
    covariance = filter_record["covariance"]
    point_period_s = filter_record["point_period_s"]
    elapsed_s = max(0, now_ns - filter_record["now_ns"]) * 1e-9
    filter_record["now_ns"] = max(now_ns, filter_record["now_ns"])
    state[0] += elapsed_s * state[1]
    for i in range(3):
        covariance[0, i] += elapsed_s * covariance[1, i]
    for i in range(3):
        covariance[i, 0] += elapsed_s * covariance[i, 1]
    covariance[0, 0] += (1e-3 / point_period_s) ** 2 * elapsed_s
    covariance[1, 1] += (2e-4 / point_period_s) ** 2 * elapsed_s
    if state[0] > sent_count:  # queue underrun: the controller may wait for its look-ahead time again
        state[0] = sent_count
        covariance[0, 0] += (filter_record["lookahead_s"] / point_period_s) ** 2


@kernel
def _correct_state(filter_record: PlaybackFilter, sent_count: int, stamp_ns: int, position_rad: Array) -> None:
    """The measurement is the fractional index of `position_rad` among the points: (1, stamp_offset_s, -1) · state."""
    state = filter_record["state"]
    covariance = filter_record["covariance"]
    point_period_s = filter_record["point_period_s"]
    stamp_offset_s = (stamp_ns - filter_record["now_ns"]) * 1e-9
    expected_index = state[0] + stamp_offset_s * state[1] - state[2]
    start_index = max(0, sent_count - _HISTORY_POINTS, int(expected_index) - _SEARCH_RADIUS_POINTS)
    end_index = min(sent_count, int(expected_index) + _SEARCH_RADIUS_POINTS)
    if end_index - start_index < 4:
        return
    cross_covariance = (
        covariance[0, 0] + stamp_offset_s * covariance[0, 1] - covariance[0, 2],
        covariance[1, 0] + stamp_offset_s * covariance[1, 1] - covariance[1, 2],
        covariance[2, 0] + stamp_offset_s * covariance[2, 1] - covariance[2, 2],
    )
    innovation_variance = (
        cross_covariance[0]
        + stamp_offset_s * cross_covariance[1]
        - cross_covariance[2]
        + (_TIME_NOISE_S / point_period_s) ** 2
    )
    # A lagging servo smooths the path, so the measurement variance increases with the path's curvature.
    angle_variance = (
        _ANGLE_NOISE_RAD**2
        + _compute_max_second_difference(filter_record["points_rad"], start_index, end_index) * _SMOOTHING_POINTS**4 / 4
    )

    min_cost = math.inf
    measured_index = 0.0
    length_squared = 0.0
    for index in range(start_index, end_index - 1):
        fraction, distance_squared, step_squared = _project_onto_segment(filter_record, index, position_rad)
        cost = distance_squared / angle_variance + (index + fraction - expected_index) ** 2 / innovation_variance
        if cost < min_cost:
            min_cost = cost
            measured_index = index + fraction
            length_squared = step_squared
    if (
        measured_index < _SETTLE_S / point_period_s
        or length_squared < (MIN_OBSERVABLE_SPEED_RAD_S * point_period_s) ** 2
    ):
        return
    for i in range(3):
        gain = cross_covariance[i] / (innovation_variance + angle_variance / length_squared)
        state[i] += gain * (measured_index - expected_index)
        for j in range(3):
            covariance[i, j] -= gain * cross_covariance[j]
    filter_record["innovation_s"] += 0.03 * (
        abs(measured_index - expected_index) * point_period_s - filter_record["innovation_s"]
    )
    state[1] = min(max(state[1], 0.9 / point_period_s), 1.1 / point_period_s)
    state[2] = min(max(state[2], -0.05 / point_period_s), 0.15 / point_period_s)


@kernel
def _project_onto_segment(filter_record: PlaybackFilter, index: int, position_rad: Array) -> tuple[float, float, float]:
    """Project onto segment `index`. Return the fraction along it, the squared distance, and its squared length."""
    start = filter_record["points_rad"][index % _HISTORY_POINTS]
    end = filter_record["points_rad"][(index + 1) % _HISTORY_POINTS]
    dot_product = 0.0
    offset_squared = 0.0
    length_squared = 1e-30
    for joint in range(6):
        step = end[joint] - start[joint]
        offset_rad = position_rad[joint] - filter_record["offset_rad"][joint] - start[joint]
        dot_product = dot_product + offset_rad * step
        offset_squared = offset_squared + offset_rad * offset_rad
        length_squared = length_squared + step * step
    fraction = min(max(dot_product / length_squared, 0.0), 1.0)
    return fraction, offset_squared - 2 * fraction * dot_product + fraction * fraction * length_squared, length_squared


@kernel
def _compute_max_second_difference(points_rad: Array, start_index: int, end_index: int) -> float:
    """Return the maximum squared second difference."""
    max_squared = 0.0
    for index in range(start_index, end_index - 2):
        previous_rad = points_rad[index % _HISTORY_POINTS]
        current_rad = points_rad[(index + 1) % _HISTORY_POINTS]
        next_rad = points_rad[(index + 2) % _HISTORY_POINTS]
        difference_squared = 0.0
        for joint in range(6):
            difference_squared += (previous_rad[joint] - 2 * current_rad[joint] + next_rad[joint]) ** 2
        max_squared = max(max_squared, difference_squared)
    return max_squared
