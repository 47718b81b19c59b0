"""Training samples for the online regressors: each is a past time, labelled with the displacements after it."""

import numpy as np

from ..kernel import Array, kernel
from .curve import HORIZON_S, KNOT_COUNT, KNOT_INTERVAL_S
from .history import interpolate_samples

LEAD_COUNT = KNOT_COUNT - 1
"""The knots after the first. Lead k is knot k + 1."""
MIN_SPACING_S = 0.02
SLOT_COUNT = round(HORIZON_S / MIN_SPACING_S) + 4
"""Exceeds the number of samples that can have pending labels. Sample n is stored in slot n % SLOT_COUNT."""


class TrainingSamples:
    def __init__(self, rate_hz: float) -> None:
        self._jitter_tolerance_s = min(0.25 / rate_hz, 0.005)  # a frame that is this early still provides the label
        self._starts = np.zeros((SLOT_COUNT, 4))
        self.displacements_m = np.zeros((SLOT_COUNT, LEAD_COUNT, 3))
        """The displacements after each sample. NaN where tracking was lost."""
        self.label_counts = np.zeros(LEAD_COUNT, np.int64)
        """For each lead, the number of samples whose label is available."""
        self.previous_label_counts = np.zeros(LEAD_COUNT, np.int64)
        """`label_counts` at the previous frame."""
        self.count = 0
        self.latest_s = -np.inf

    def update_labels(self, samples: Array) -> None:
        _update_labels(
            samples,
            self._jitter_tolerance_s,
            self._starts,
            self.count,
            self.label_counts,
            self.previous_label_counts,
            self.displacements_m,
        )

    def add_sample(self, samples: Array, now_s: float) -> None:
        """Add the last row of `samples` as a training sample."""
        self._starts[self.count % SLOT_COUNT] = samples[-1]
        self.latest_s = now_s
        self.count += 1


@kernel
def _update_labels(
    samples: Array,
    jitter_tolerance_s: float,
    starts: Array,
    sample_count: int,
    label_counts: np.ndarray,
    previous_label_counts: np.ndarray,
    displacements_m: Array,
) -> None:
    for lead in range(LEAD_COUNT):
        previous_label_counts[lead] = label_counts[lead]
        while label_counts[lead] < sample_count:
            slot = label_counts[lead] % SLOT_COUNT
            due_s = starts[slot, 0] + (lead + 1) * KNOT_INTERVAL_S
            if due_s > samples[-1, 0] + jitter_tolerance_s:
                break
            position_m = interpolate_samples(samples, due_s)
            is_in_history = starts[slot, 0] >= samples[0, 0]
            for axis in range(3):
                displacements_m[slot, lead, axis] = (
                    position_m[axis] - starts[slot, 1 + axis] if is_in_history else np.nan
                )
            label_counts[lead] += 1
