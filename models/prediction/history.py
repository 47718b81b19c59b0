"""Interpolates recent samples in time, so that predictors are independent of jitter, gaps and the frame rate."""

import math

import numpy as np

from ..kernel import Array, kernel
from .curve import HORIZON_S, KNOT_INTERVAL_S, sample_curve

_GAP_FRAMES = 1.6
_MIN_SPACING_FRAMES = 0.25  # a cubic through samples closer than this would magnify their noise


def compute_resampling_step_s(rate_hz: float) -> float:
    """Return the multiple of the frame period that is nearest to `KNOT_INTERVAL_S`."""
    return max(1, round(KNOT_INTERVAL_S * rate_hz)) / rate_hz


class PositionHistory:
    """Times are in seconds from the first sample."""

    def __init__(self, rate_hz: float, span_s: float) -> None:
        self._frame_period_s = 1 / rate_hz
        self._capacity = math.ceil(2 * span_s * rate_hz) + 8  # allows for a camera that is faster than `rate_hz`
        self._samples = np.zeros((2 * self._capacity, 4))
        self.reset()

    def reset(self) -> None:
        self._end_index = 0
        self._first_ns: int | None = None
        self.now_s = 0.0

    @property
    def samples(self) -> Array:
        """Rows of time and position, oldest first, with no gap between them."""
        return self._samples[max(0, self._end_index - self._capacity) : self._end_index]

    def is_after_gap(self, stamp_ns: int) -> bool:
        """Return whether a sample at `stamp_ns` would follow a gap. Otherwise `add_sample` ignores `last_curve`."""
        return (
            self._first_ns is not None
            and (stamp_ns - self._first_ns) / 1e9 - self.now_s > _GAP_FRAMES * self._frame_period_s
        )

    def add_sample(self, stamp_ns: int, position_m: Array, last_curve: Array) -> None:
        """Append a sample. Fill a short gap from `last_curve`, corrected to end here; clear after a long gap."""
        if self._first_ns is None:
            self._first_ns = stamp_ns
        is_after_gap = self.is_after_gap(stamp_ns)
        previous_s = self.now_s
        self.now_s = (stamp_ns - self._first_ns) / 1e9
        gap_s = self.now_s - previous_s
        if is_after_gap and gap_s > HORIZON_S:
            self._end_index = 0
        elif is_after_gap:
            forecast_error_m = position_m - sample_curve(last_curve, gap_s)
            frame_count = round(gap_s / self._frame_period_s)
            for frame_index in range(1, frame_count):
                fraction = frame_index / frame_count
                self._append_row(
                    previous_s + fraction * gap_s,
                    fraction * forecast_error_m + sample_curve(last_curve, fraction * gap_s),
                )
        elif (
            self._end_index
            and self.now_s - self._samples[self._end_index - 1, 0] < _MIN_SPACING_FRAMES * self._frame_period_s
        ):
            return
        self._append_row(self.now_s, position_m)

    def fill_window(self, window: Array, step_s: float, end_s: float) -> None:
        """Fill `window` with positions `step_s` apart that end at `end_s`, oldest first."""
        _fill_window(self.samples, step_s, end_s, window)

    def _append_row(self, time_s: float, position_m: Array) -> None:
        if self._end_index == len(self._samples):
            self._samples[: self._capacity] = self._samples[self._capacity :]
            self._end_index = self._capacity
        self._samples[self._end_index, 0] = time_s
        self._samples[self._end_index, 1:] = position_m
        self._end_index += 1


@kernel
def _fill_window(samples: Array, step_s: float, end_s: float, window: Array) -> None:
    for row in range(len(window)):
        x, y, z = interpolate_samples(samples, end_s - (len(window) - 1 - row) * step_s)
        window[row, 0] = x
        window[row, 1] = y
        window[row, 2] = z


@kernel
def interpolate_samples(samples: Array, time_s: float) -> tuple[float, float, float]:
    """Evaluate the cubic through the four samples nearest to `time_s`. An earlier time returns the first sample."""
    time_s = max(time_s, samples[0, 0])
    low = 0
    high = len(samples)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if samples[middle, 0] <= time_s else (low, middle)
    first_index = max(0, min(low - 1, len(samples) - 4))
    end_index = min(first_index + 4, len(samples))
    x = 0.0
    y = 0.0
    z = 0.0
    for i in range(first_index, end_index):
        weight = 1.0
        for j in range(first_index, end_index):
            if j != i:
                weight *= (time_s - samples[j, 0]) / (samples[i, 0] - samples[j, 0])
        x = x + weight * samples[i, 1]
        y = y + weight * samples[i, 2]
        z = z + weight * samples[i, 3]
    return x, y, z
