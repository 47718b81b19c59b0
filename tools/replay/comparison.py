"""Comparing replayed outputs with the recorded ones."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...daemon.recording.columns import iterate_leaf_fields, list_element_names
from ...daemon.recording.reader import Recording
from ...daemon.recording.replay import Replay, ReplayBatch
from ..progress import ProgressCallback

_MAX_SHOWN_FIELD_COUNT = 4


@dataclass
class OutputDifference:
    tick: int
    """The row index in the loop's records."""
    time_s: float
    field: str
    recorded: float
    replayed: float


@dataclass
class ReplayResult:
    ticks: int = 0
    skipped: int = 0
    differing: int = 0
    first_difference: OutputDifference | None = None
    largest: dict[str, float] = field(default_factory=dict)
    """The maximum absolute difference of each output that differs."""
    raised: list[tuple[float, str]] = field(default_factory=list)

    def add_batch(self, batch: ReplayBatch, output_fields: list[str]) -> None:
        self.ticks += len(batch.recorded)
        if batch.recorded.tobytes() == batch.replayed.tobytes():
            return
        # Sort `command` first, so that it is reported when several fields first differ on the same tick.
        names = sorted(
            (name for name in output_fields if name in (batch.recorded.dtype.names or ())), key="command".__ne__
        )
        is_row_different = np.zeros(len(batch.recorded), bool)
        differences = []
        for (name, recorded), (_, replayed) in zip(
            iterate_leaf_fields(batch.recorded[names]), iterate_leaf_fields(batch.replayed[names]), strict=True
        ):
            unequal = ((recorded != replayed) & ~(np.isnan(recorded) & np.isnan(replayed))).reshape(len(recorded), -1)
            if unequal.any():
                is_row_different |= unequal.any(axis=1)
                absolute_difference = np.abs(
                    replayed.ravel()[unequal.ravel()].astype(float) - recorded.ravel()[unequal.ravel()]
                )
                self.largest[name] = max(
                    self.largest.get(name, 0.0), np.nan_to_num(absolute_difference, nan=math.inf).max()
                )
                row, element = np.argwhere(unequal)[0]
                element_name = list_element_names(name, recorded.shape[1:])[element]
                values = recorded[row].ravel()[element].item(), replayed[row].ravel()[element].item()
                differences.append(
                    OutputDifference(int(batch.rows[row]), float(batch.recorded["time_s"][row]), element_name, *values)
                )
        self.differing += int(is_row_different.sum())
        self.first_difference = self.first_difference or min(
            differences, key=lambda difference: difference.tick, default=None
        )

    @property
    def is_identical(self) -> bool:
        return not (self.differing or self.raised)


def compare_outputs(
    recording: Recording, loops: list[str], settings: dict[str, Any], from_frames: bool, on_progress: ProgressCallback
) -> dict[str, ReplayResult]:
    replays = {loop: Replay(recording, loop, settings, from_frames=from_frames) for loop in loops}
    results = {loop: ReplayResult() for loop in loops}
    for loop, records in recording.scan(dict.fromkeys(loops)):
        results[loop].add_batch(replays[loop].replay_records(records), replays[loop].output_fields)
        on_progress(records["time_s"][0] / max(recording.duration_s, 1e-3), "")
    for loop, result in results.items():
        result.skipped = replays[loop].skipped_tick_count
        result.raised = replays[loop].step_errors
    return results


def format_result(label: str, result: ReplayResult) -> str:
    lines = [f"{result.ticks:,} ticks, identical" if result.ticks else "never enabled"]
    if first := result.first_difference:
        max_differences = sorted(result.largest.items(), key=lambda item: not item[0].startswith("command"))
        lines = [
            f"{result.differing:,} of {result.ticks:,} ticks differ",
            f"first at tick {first.tick}, {first.time_s:.3f} s: "
            f"{first.field} was {first.recorded}, and is now {first.replayed}",
            "by at most "
            + ", ".join(
                f"{absolute_difference:.3g} in {name}"
                for name, absolute_difference in max_differences[:_MAX_SHOWN_FIELD_COUNT]
            ),
        ]
    lines += [f"at {time_s:.3f} s the step raised an error: {reason}" for time_s, reason in result.raised]
    if result.skipped:
        lines.append(f"{result.skipped:,} ticks were skipped, because earlier ticks since their enable are missing")
    return f"  {label}  " + f"\n  {' ' * len(label)}  ".join(lines)
