"""Named signals, such as a robot's `true_mrad`, which are computed from a recording a few seconds at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...configs.device import DeviceConfig
from ...configs.rig import Rig
from ...models.kernel import Array
from .timeline import Event, Interval, Timeline, append_intervals, select_events

Records = NDArray[Any]
Rows = Mapping[str, Records]
"""By topic."""

PATH_FIELDS = ["due_ns", "busy", "path_origin_ns"]
"""The fields that `PathTimeline` reads."""
MAX_GAP_S = 0.1
"""The longest gap between samples that is interpolated."""
_MAX_STEP_TICKS = 20  # missed ticks do not split an interval


class ScoringLevel(IntEnum):
    """Which scores a sample counts in. Each level includes those above it."""

    UNSCORED = 0  # only plotted
    ENABLED = 1  # the robot is ENABLED and has a setpoint
    MOTION = 2  # a move, a path or a stream drives it, or the arm follows
    PATH = 3  # a path is playing, and its settling time is over


class Signal(NamedTuple):
    name: str
    """Unique within its device."""
    time_s: Array
    """Sorted."""
    values: Array
    levels: np.ndarray | None = None
    """The `ScoringLevel` of each sample. None if the signal is only plotted."""
    is_plotted: bool = True


@dataclass(frozen=True)
class SignalSource:
    """The state that all devices share in one pass through a recording. It covers the whole file."""

    rig: Rig
    """At the start of the recording."""
    rig_tables: Timeline[dict[str, Any]]
    """The rig as it was recorded, which each `tune` changes."""
    events: list[Event]
    start_ns: int
    end_s: float
    intervals: defaultdict[tuple[str, str], list[Interval]] = field(default_factory=lambda: defaultdict(list))
    """By device name and condition: when that condition held."""

    def convert_to_seconds(self, stamp_ns: np.ndarray) -> Array:
        return (stamp_ns - self.start_ns) * 1e-9

    def mark_condition(self, config: DeviceConfig, condition: str, time_s: Array) -> None:
        append_intervals(self.intervals[config.name, condition], time_s, _MAX_STEP_TICKS / config.rate_hz)

    def mark_levels(self, config: DeviceConfig, time_s: Array, levels: np.ndarray) -> None:
        for level in (ScoringLevel.ENABLED, ScoringLevel.MOTION, ScoringLevel.PATH):
            self.mark_condition(config, level.name, time_s[levels >= level])


class PathTimeline:
    """The paths that one robot played, and the part of each that is scored."""

    def __init__(self, source: SignalSource, robot_name: str, find_bounds: Callable[[float], Interval]) -> None:
        """`find_bounds(duration_s)` returns the scored part of a path, relative to its start."""
        self.robot_name = robot_name
        bounds = [
            (event["time_s"], find_bounds(action["duration_s"]) if action["op"] == "path" else (np.inf, np.inf))
            for event in select_events(source.events, "order", loop=robot_name)
            if (action := event["action"])["op"] in ("move", "path")
        ]
        self.start_s = Timeline(np.inf, ((time_s, start_s) for time_s, (start_s, _) in bounds))
        """The start of the scored part of the active path, or inf while there is none."""
        self._end_s = Timeline(np.inf, ((time_s, end_s) for time_s, (_, end_s) in bounds))

    def select_scored_ticks(self, ticks: Records) -> np.ndarray:
        """Return a mask of the robot's `ticks` that are on the scored part of a path."""
        path_s = (ticks["due_ns"] - ticks["path_origin_ns"]) * 1e-9
        start_s = self.start_s.sample_values(ticks["time_s"])
        end_s = self._end_s.sample_values(ticks["time_s"])
        return (ticks["busy"] > 0) & (path_s >= start_s) & (path_s <= end_s)


def interpolate_columns(time_s: Array, columns: Array, query_time_s: Array) -> Array:
    """Interpolate `columns` linearly at `query_time_s`. NaN outside `time_s`, and in gaps over `MAX_GAP_S`."""
    if not len(time_s):
        return np.full((len(query_time_s), columns.shape[1]), np.nan)
    interpolated = np.column_stack([np.interp(query_time_s, time_s, column, np.nan, np.nan) for column in columns.T])
    next_indices = time_s.searchsorted(query_time_s).clip(max=len(time_s) - 1)
    interpolated[time_s[next_indices] - time_s[(next_indices - 1).clip(0)] > MAX_GAP_S] = np.nan
    return interpolated
