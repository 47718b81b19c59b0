"""Intervals of time, and values that change with events. All times are a recording's `time_s`."""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...models.kernel import Array

Event = dict[str, Any]
Interval = tuple[float, float]


def append_intervals(intervals: list[Interval], time_s: Array, max_step_s: float) -> None:
    """Extend `intervals` to cover the sorted `time_s`. A step longer than `max_step_s` starts a new interval."""
    if not len(time_s):
        return
    breaks = np.flatnonzero(np.diff(time_s) > max_step_s)
    for start_s, end_s in zip(time_s[np.r_[0, breaks + 1]].tolist(), time_s[np.r_[breaks, -1]].tolist(), strict=True):
        if intervals and start_s - intervals[-1][1] <= max_step_s:
            intervals[-1] = intervals[-1][0], end_s
        else:
            intervals.append((start_s, end_s))


def clip_intervals(intervals: Sequence[Interval], start_s: float, end_s: float) -> list[Interval]:
    """Return the parts of the sorted, disjoint `intervals` that lie from `start_s` up to `end_s`."""
    first_index = bisect.bisect_left(intervals, start_s, key=lambda interval: interval[1])
    end_index = bisect.bisect_left(intervals, end_s, key=lambda interval: interval[0])
    return [(max(first_s, start_s), min(last_s, end_s)) for first_s, last_s in intervals[first_index:end_index]]


def sum_durations(intervals: Iterable[Interval]) -> float:
    return sum(end_s - start_s for start_s, end_s in intervals)


def select_events(events: Iterable[Event], kind: str, **fields: object) -> list[Event]:
    """Return the events of `kind` that have each of `fields`."""
    return [
        event
        for event in events
        if event["kind"] == kind and all(event.get(key) == value for key, value in fields.items())
    ]


def separate_from_trials(events: Sequence[Event]) -> list[Event]:
    """Return `events`, with any that shares a stamp with a later `trial` event moved 1 ns back, out of that trial.

    On the virtual clock, consecutive calls have the same stamp.
    """
    last_indices = {event["stamp_ns"]: index for index, event in enumerate(events) if event["kind"] == "trial"}
    return [
        event | {"time_s": event["time_s"] - 1e-9}
        if index < last_indices.get(event["stamp_ns"], 0) and event["kind"] != "trial"
        else event
        for index, event in enumerate(events)
    ]


class Timeline[Value]:
    """Each value applies from its own time until the next one's. `initial` applies before the first."""

    def __init__(self, initial: Value, changes: Iterable[tuple[float, Value]]) -> None:
        self.times_s = [-math.inf]
        self.values = [initial]
        for time_s, value in changes:
            if value != self.values[-1]:
                self.times_s.append(time_s)
                self.values.append(value)

    def __iter__(self) -> Iterator[tuple[float, float, Value]]:
        """Yield the start, the end and the value of each period."""
        return zip(self.times_s, [*self.times_s[1:], math.inf], self.values, strict=True)

    def get_value(self, time_s: float) -> Value:
        return self.values[bisect.bisect_right(self.times_s, time_s) - 1]

    def sample_values(self, time_s: Array) -> np.ndarray:
        """`get_value` for each of the sorted `time_s`. The values must be scalars."""
        if not len(time_s):
            return np.array(self.values[:1])[:0]
        first_index = bisect.bisect_right(self.times_s, time_s[0]) - 1
        periods = slice(first_index, bisect.bisect_right(self.times_s, time_s[-1]))
        return np.array(self.values[periods])[np.searchsorted(self.times_s[periods], time_s, "right") - 1]


def build_info_timeline(events: Iterable[Event], loop: str, key: str) -> Timeline[Any]:
    """Return the timeline of `key` in the `info` events of `loop`. Its value is "" while absent or None."""
    infos = select_events(events, "info", loop=loop)
    return Timeline("", ((event["time_s"], event["step"].get(key) or "") for event in infos))


def build_state_timeline(events: Iterable[Event], robot: str) -> Timeline[str]:
    """The state is "" before the first `state` event, as in a file that continues another."""
    return Timeline("", ((event["time_s"], event["state"]) for event in select_events(events, "state", robot=robot)))
