"""The values that were in effect while a trial's robots moved."""

from collections.abc import Sequence
from typing import Any

from .timeline import Interval, Timeline, clip_intervals, sum_durations

Conditions = dict[str, list[Any]]
"""For each key, its values in order of first use."""

MIN_OVERLAP_S = 0.05
"""A value that lasts no longer is ignored: a tick or two can pass between `lab.trial` and a `pause`."""


def select_values[Value](timeline: Timeline[Value], intervals: Sequence[Interval]) -> list[Value]:
    """Return the distinct values in effect during `intervals`, or the last one if none lasted `MIN_OVERLAP_S`."""
    values: list[Value] = []
    for start_s, end_s, value in timeline:
        if sum_durations(clip_intervals(intervals, start_s, end_s)) > MIN_OVERLAP_S and value not in values:
            values.append(value)
    return values or [timeline.get_value(intervals[-1][1])]
