"""Statistics and plots of signals of any length, in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

from ...models.kernel import Array

_MIN_GAP_S = 0.25
EDGES_US = np.logspace(-1, 8, 9 * 80 + 1)  # each edge is 2.9 % above the previous one, as in `status`


@dataclass
class RunningStatistics:
    count: int = 0
    total: float = 0.0
    sum_of_squares: float = 0.0
    min: float = math.inf
    max: float = -math.inf

    def add_samples(self, values: Array) -> None:
        self.count += len(values)
        self.total += float(values.sum())
        self.sum_of_squares += float(np.square(values).sum())
        self.min = min(self.min, float(values.min()))
        self.max = max(self.max, float(values.max()))

    @property
    def mean_square(self) -> float:
        return self.sum_of_squares / self.count

    @property
    def rms(self) -> float:
        return math.sqrt(self.mean_square)


class DurationHistogram(RunningStatistics):
    """Microseconds, with a histogram over `EDGES_US`."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = np.zeros(len(EDGES_US) - 1, int)

    def add_samples(self, values: Array) -> None:
        super().add_samples(values)
        self.counts += np.histogram(values.clip(EDGES_US[0], EDGES_US[-1]), EDGES_US)[0]

    def compute_percentile(self, fraction: float) -> float:
        return min(float(EDGES_US[1 + self.counts.cumsum().searchsorted(fraction * self.count)]), self.max)


class MinMaxEnvelope:
    """The minimum and the maximum in each of `bin_count` bins of time, so that a plot loses no peak."""

    def __init__(self, start_s: float, end_s: float, bin_count: int) -> None:
        self._start_s = start_s
        self._bin_s = max(end_s - start_s, 1e-3) / bin_count
        self._extremes = np.array([[np.inf], [-np.inf]]).repeat(bin_count, axis=1)
        self._times_s = np.full((2, bin_count), np.nan)

    def add_samples(self, time_s: Array, values: Array) -> None:
        indices = ((time_s - self._start_s) / self._bin_s).astype(int).clip(0, self._times_s.shape[1] - 1)
        for reduce, extremes, times_s in zip((np.minimum, np.maximum), self._extremes, self._times_s, strict=True):
            reduce.at(extremes, indices, values)
            is_extreme = values == extremes[indices]
            times_s[indices[is_extreme]] = time_s[is_extreme]

    def build_line(self) -> tuple[Array, Array]:
        """Return real samples at their own times, with NaN at each gap in the signal."""
        is_filled = np.isfinite(self._times_s)
        time_s, first_indices = np.unique(self._times_s[is_filled], return_index=True)
        gaps = 1 + np.flatnonzero(np.diff(time_s) > max(_MIN_GAP_S, 2.5 * self._bin_s))
        return np.insert(time_s, gaps, time_s[gaps]), np.insert(self._extremes[is_filled][first_indices], gaps, np.nan)
