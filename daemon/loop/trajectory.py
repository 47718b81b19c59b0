"""Trajectories, sent to a loop one cubic segment at a time so that a tick's cost is independent of their length."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import numpy as np

from ...hal.driver import Fault
from ...hal.ring import Ring
from ...models.kernel import Array, Record, kernel
from ...models.record_fields import Float64, Int64, build_dtype


class TrajectorySegment(TypedDict):
    number: Int64
    start_s: Float64
    end_s: Float64
    last: Int64
    cubic: Annotated[Float64, 4, "axis_count"]  # highest power first, in the time since start_s; unused axes are zero


DEFAULT_AXIS_COUNT = 3
SEGMENT = build_dtype(TrajectorySegment, axis_count=DEFAULT_AXIS_COUNT)
SEGMENT_SLOT_COUNT = 4096
MAX_SEGMENT_RATE_HZ = 2000.0
"""At this rate the ring buffers 1 s of trajectory, and `refill_buffer` writes over ten times faster than playback."""


@dataclass
class Trajectory:
    """`knots_s` and `cubics` are the `x` and `c` of a SciPy `CubicSpline` or `PPoly`, with at most the loop's axes.

    Knots denser than `MAX_SEGMENT_RATE_HZ` are decimated, and a message is appended to `notes`.
    """

    space: Literal["jp", "cp"]
    knots_s: Array
    cubics: Array
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        knot_count = len(self.knots_s)
        self.knots_s, self.cubics = _decimate_spline(self.knots_s, self.cubics)
        if len(self.knots_s) < knot_count:
            self.notes.append(
                f"it has more than {MAX_SEGMENT_RATE_HZ:g} samples a second, so {len(self.knots_s):,} of its "
                f"{knot_count:,} samples are played"
            )

    @property
    def duration_s(self) -> float:
        return float(self.knots_s[-1] - self.knots_s[0])


def _decimate_spline(knots_s: Array, cubics: Array) -> tuple[Array, Array]:
    """Merge each run of short segments into chords of one period of `MAX_SEGMENT_RATE_HZ`, and keep the others.

    A chord joins two of the original knots, so it cannot overshoot the positions or speeds that were checked.
    """
    durations_s = np.diff(knots_s)
    period_indices = np.floor((knots_s[:-1] - knots_s[0]) * MAX_SEGMENT_RATE_HZ)
    starts_period = np.diff(period_indices, prepend=-1) > 0
    is_long = durations_s * MAX_SEGMENT_RATE_HZ > 0.99  # allows for rounded times
    start_indices = np.flatnonzero(starts_period | is_long)
    end_indices = np.append(start_indices[1:], len(durations_s))
    kept_knots_s = np.append(knots_s[start_indices], knots_s[-1])
    kept_cubics = cubics[:, start_indices]
    positions = np.vstack([kept_cubics[3], np.polyval(cubics[:, -1], durations_s[-1])])
    is_merged = end_indices - start_indices > 1
    kept_cubics[:2, is_merged] = 0.0
    kept_cubics[2, is_merged] = (np.diff(positions, axis=0) / np.diff(kept_knots_s)[:, None])[is_merged]
    return kept_knots_s, kept_cubics


@kernel
def sample_segment(segment: TrajectorySegment, path_s: float, axis: int) -> tuple[float, float, float]:
    """Return position, velocity and acceleration on `axis`, with `path_s` clamped to the segment's interval."""
    t = min(max(path_s, segment["start_s"]), segment["end_s"]) - segment["start_s"]
    cubic = segment["cubic"]
    a = cubic[0, axis]
    b = cubic[1, axis]
    c = cubic[2, axis]
    d = cubic[3, axis]
    return ((a * t + b) * t + c) * t + d, (3 * a * t + 2 * b) * t + c, 6 * a * t + 2 * b


class TrajectoryWriter:
    """The supervisor's side: writes the trajectory's segments to the ring in batches."""

    def __init__(self, ring: Ring, trajectory: Trajectory) -> None:
        self._ring = ring
        self._trajectory = trajectory
        self._written_count = 0
        self.first_segment_number = ring.head[0] + 1

    def refill_buffer(self, current_segment_number: int) -> None:
        """Write up to 256 segments, at most half of the ring ahead of the loop's `current_segment_number`."""
        knots_s = self._trajectory.knots_s
        cubics = self._trajectory.cubics
        start_index = self._written_count
        free_slot_count = (
            max(current_segment_number, self.first_segment_number) + SEGMENT_SLOT_COUNT // 2 - self._ring.head[0]
        )
        end_index = min(start_index + min(free_slot_count, 256), len(knots_s) - 1)
        if end_index <= start_index:
            return
        segments = np.zeros(end_index - start_index, self._ring.dtype)
        segments["number"] = self.first_segment_number + np.arange(start_index, end_index)
        segments["start_s"] = knots_s[start_index:end_index] - knots_s[0]
        segments["end_s"] = knots_s[start_index + 1 : end_index + 1] - knots_s[0]
        segments["last"][-1] = end_index == len(knots_s) - 1
        segments["cubic"][:, :, : cubics.shape[2]] = cubics[:, start_index:end_index].swapaxes(0, 1)
        for segment in segments:
            self._ring.write(0, segment.tobytes())
        self._written_count = end_index


class TrajectoryReader:
    """The loop's side: keeps the record's `segment` set to the segment that contains the tick's deadline."""

    def __init__(self, ring: Ring, record: Record, segment_bytes: memoryview) -> None:
        self._ring = ring
        self._record = record
        self._segment: TrajectorySegment = record["segment"]
        self._segment_bytes = segment_bytes

    def load_segment(self, segment_number: int) -> None:
        payload = self._ring.read(segment_number)
        if payload is None:
            raise Fault(
                f"path segment {segment_number} did not arrive in time", "Play the path at a lower sample rate."
            )
        self._segment_bytes[:] = payload

    def seek_segment(self, due_ns: int) -> int | None:
        """Load the segment that contains `due_ns`. Returns its end time in ns, or None for the last segment."""
        origin_ns = int(self._record["path_origin_ns"])
        segment = self._segment
        while not segment["last"]:
            end_ns = origin_ns + round(float(segment["end_s"]) * 1e9)
            if end_ns > due_ns:
                return end_ns
            self.load_segment(int(segment["number"]) + 1)
        return None
