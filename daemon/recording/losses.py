"""The time intervals in which a recording is missing data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class DataLoss:
    """An interval of `time_s` in which data is missing. Where a file ends early, both times are that end."""

    start_s: float
    end_s: float
    cause: str
    channel: str | None = None
    """The topic that lacks records, or None if all may."""
    record_count: int = 0
    """How many records the recorder dropped, over the whole gap. 0 for other causes."""


def clip_losses(losses: Sequence[DataLoss], start_s: float, end_s: float) -> list[DataLoss]:
    """Returns the parts of `losses` from `start_s` to `end_s`, in order of time."""
    clipped = [
        replace(loss, start_s=max(loss.start_s, start_s), end_s=min(loss.end_s, end_s))
        for loss in losses
        if (loss.start_s < end_s and loss.end_s > start_s) or start_s <= loss.start_s == loss.end_s <= end_s
    ]
    return sorted(clipped, key=lambda loss: loss.start_s)


def locate_gaps(
    gap_events: Sequence[Mapping[str, Any]], times_s: NDArray[np.float64], sequences: NDArray[np.int64] | None
) -> Iterator[DataLoss]:
    """Yields a loss for each of one topic's `gap_events`, whose `time_s` is when the recorder detected the gap.

    `times_s` are those of the topic's messages in the file. `sequences` are their ring's sequence numbers, if known.
    """
    previous_s = 0.0
    for event in gap_events:
        detected_s = event["time_s"]
        if "since_ns" in event:
            previous_s = max(0.0, detected_s - (event["stamp_ns"] - event["since_ns"]) / 1e9)
        if sequences is None and "since_ns" in event:
            interval = (previous_s, detected_s)
        else:
            interval = _find_interval(times_s, sequences, previous_s, detected_s)
        topic = event["topic"]
        record_count = event["count"]
        yield DataLoss(*interval, f"the recorder dropped {record_count:,} records of {topic}", topic, record_count)
        previous_s = detected_s


def _find_interval(
    times_s: NDArray[np.float64], sequences: NDArray[np.int64] | None, after_s: float, until_s: float
) -> tuple[float, float]:
    """Returns where `sequences` last skip between `after_s` and `until_s`, or else the longest time with no message."""
    is_in_range = (times_s > after_s) & (times_s <= until_s)
    if sequences is not None and len(skips := np.flatnonzero((np.diff(sequences) > 1) & is_in_range[1:])):
        return float(times_s[skips[-1]]), float(times_s[skips[-1] + 1])
    bounds_s = np.concatenate([[after_s], times_s[is_in_range], [until_s]])
    index = int(np.diff(bounds_s).argmax())
    return float(bounds_s[index]), float(bounds_s[index + 1])
