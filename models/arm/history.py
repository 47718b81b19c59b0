"""A ring buffer of at least one second of timestamped positions, with interpolation."""

from typing import Annotated, TypedDict

from ..geometry import Vector, add, store_components, subtract, to_vector
from ..kernel import kernel
from ..record_fields import Float64, Int64

HISTORY_LENGTH = 1024


class History(TypedDict):
    count: Int64
    stamps_ns: Annotated[Int64, HISTORY_LENGTH]
    points_m: Annotated[Float64, HISTORY_LENGTH, 3]


@kernel(_nrt=False)
def append_sample(history: History, stamp_ns: int, point_m: Vector) -> None:
    slot = history["count"] % HISTORY_LENGTH
    history["stamps_ns"][slot] = stamp_ns
    store_components(history["points_m"][slot], point_m)
    history["count"] += 1


@kernel(_nrt=False)
def interpolate_position(history: History, stamp_ns: int) -> Vector:
    """Return the position at `stamp_ns`, interpolated linearly between samples and held beyond either end."""
    stamps = history["stamps_ns"]
    points = history["points_m"]
    later_index = history["count"] - 1
    earlier_index = max(0, history["count"] - HISTORY_LENGTH)
    if stamps[later_index % HISTORY_LENGTH] <= stamp_ns:
        return to_vector(points[later_index % HISTORY_LENGTH])
    while later_index - earlier_index > 1:
        middle_index = (earlier_index + later_index) // 2
        if stamps[middle_index % HISTORY_LENGTH] > stamp_ns:
            later_index = middle_index
        else:
            earlier_index = middle_index
    earlier_index = earlier_index % HISTORY_LENGTH
    later_index = later_index % HISTORY_LENGTH
    fraction = min(
        1.0, max(0.0, (stamp_ns - stamps[earlier_index]) / max(1, stamps[later_index] - stamps[earlier_index]))
    )
    return add(
        to_vector(points[earlier_index]),
        subtract(to_vector(points[later_index]), to_vector(points[earlier_index])),
        fraction,
    )
