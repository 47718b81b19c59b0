"""The motion of one point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..kernel import Array
from .timestamps import compute_typical_step

TRAINING_SAMPLE_COUNT = 600
"""The paper's train/test split: scoring starts at the next sample."""


@dataclass(frozen=True, eq=False)
class Track:
    time_s: Array
    """(n,), increasing from 0. Steps may be non-uniform, and a gap is a long step."""
    position_m: Array
    """(n, 3), all finite."""
    name: str = ""
    notes: tuple[str, ...] = ()
    """The reader's assumptions, repairs and omissions, to be shown to the user."""
    start_s: float = 0.0
    """The first sample's time by the file's own clock."""

    @property
    def duration_s(self) -> float:
        return float(self.time_s[-1])

    def take_first(self, sample_count: int) -> Track:
        return replace(self, time_s=self.time_s[:sample_count], position_m=self.position_m[:sample_count])

    def decimate(self, rate_hz: float) -> Track:
        """Return the first sample in each period of `rate_hz`, and the last sample."""
        periods = np.floor(self.time_s * rate_hz + 1e-6)
        return self._select_changes(periods[1:] != periods[:-1])

    def decimate_by_distance(self, spacing_m: float) -> Track:
        """Return the samples that enter another cell of a grid of `spacing_m`, and the first and last samples."""
        cells = np.floor(self.position_m / spacing_m) @ (1.0, 2.0**16, 2.0**32)
        return self._select_changes(cells[1:] != cells[:-1])

    def _select_changes(self, is_change: np.ndarray) -> Track:
        indices = np.flatnonzero(np.concatenate([[True], is_change[:-1], [True]]))
        return replace(self, time_s=self.time_s[indices], position_m=self.position_m.take(indices, axis=0))

    @cached_property
    def rate_hz(self) -> float:
        """The typical sample rate, unaffected by gaps and by rounding of the times."""
        return round(1 / compute_typical_step(self.time_s), 6)
