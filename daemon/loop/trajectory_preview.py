"""Samples of a playing path's future. The runner puts them in the record, so that a replay has them too."""

from typing import Annotated, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from ...hal.records import get_field_view
from ...hal.ring import Ring
from ...models.kernel import Record, compile_entry_point, kernel
from ...models.record_fields import Float32, Int64, build_dtype
from .trajectory import SEGMENT_SLOT_COUNT, TrajectoryReader, sample_segment

PREVIEW_FIELD = "path_preview"
_MAX_SEGMENTS_PER_TICK = 32  # bounds the time of a dense path's first ticks


class PathPreview(TypedDict):
    due_ns: Int64  # of the tick that it is for, and of its first point
    points: Annotated[Float32, "point_count", 2, "axis_count"]  # position and velocity


def append_preview_field(record_dtype: np.dtype, point_count: int, axis_count: int) -> np.dtype:
    """The other fields keep their offsets, so an entry point compiled for `record_dtype` takes either record."""
    preview_dtype = build_dtype(PathPreview, point_count=point_count, axis_count=axis_count)
    fields = [(name, record_dtype[name]) for name in record_dtype.names or ()]
    return np.dtype([*fields, (PREVIEW_FIELD, preview_dtype)], align=True)


class PreviewingTrajectoryReader(TrajectoryReader):
    """Also keeps the record's `path_preview` set to points that are `interval_s` apart."""

    def __init__(self, ring: Ring, record: Record, segment_bytes: memoryview, interval_s: float) -> None:
        super().__init__(ring, record, segment_bytes)
        self._preview: PathPreview = record[PREVIEW_FIELD]
        self._interval_s = interval_s
        self._segments = np.zeros(SEGMENT_SLOT_COUNT, ring.dtype)
        """Indexed as the ring is. Valid from the record's `segment` up to `_last_number`."""
        self._segment_rows = self._segments.view(np.uint8).reshape(SEGMENT_SLOT_COUNT, -1)
        self._last_number = 0
        self._number = get_field_view(self._segment, "number")
        self._origin_ns = get_field_view(record, "path_origin_ns")
        self._sample_points = compile_entry_point(_sample_points, self._preview, self._segments, 0, 0, 0, 0, 0.0)

    def seek_segment(self, due_ns: int) -> int:
        """Returns a time at which the next tick calls it again."""
        super().seek_segment(due_ns)
        number = self._number[0]
        self._last_number = max(self._last_number, number - 1)
        for _ in range(_MAX_SEGMENTS_PER_TICK):
            if (payload := self._ring.read(self._last_number + 1)) is None:
                break
            self._last_number += 1
            self._segment_rows[self._last_number % SEGMENT_SLOT_COUNT] = np.frombuffer(payload, np.uint8)
        self._sample_points(
            self._preview, self._segments, number, self._last_number, due_ns, self._origin_ns[0], self._interval_s
        )
        return due_ns + 1


@kernel(_nrt=False)
def _sample_points(
    preview: PathPreview,
    segments: NDArray[Any],
    number: int,
    last_number: int,
    due_ns: int,
    origin_ns: int,
    interval_s: float,
) -> None:
    """A time outside the segments from `number` to `last_number` gets their nearest end, at rest."""
    preview["due_ns"] = due_ns
    points = preview["points"]
    segment = segments[number % SEGMENT_SLOT_COUNT]
    for index in range(len(points)):
        path_s = (due_ns - origin_ns) * 1e-9 + index * interval_s
        while path_s >= segment["end_s"] and number < last_number and not segment["last"]:
            number += 1
            segment = segments[number % SEGMENT_SLOT_COUNT]
        for axis in range(points.shape[2]):
            position, velocity, _ = sample_segment(segment, path_s, axis)
            points[index, 0, axis] = position
            points[index, 1, axis] = velocity if 0.0 <= path_s < segment["end_s"] else 0.0
