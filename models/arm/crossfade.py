"""Crossfades successive forecasts into one smooth path. Switching instantly would need six times the acceleration."""

from typing import Annotated, TypedDict

from ..geometry import ZERO, Vector, add, distance, store_components, to_vector
from ..kernel import Array, kernel
from ..prediction.curve import KNOT_COUNT, sample_curve
from ..record_fields import Float64, Int64

MAX_CURVE_COUNT = 16
"""Enough for every curve that is still fading in, at 120 Hz."""


class Crossfade(TypedDict):
    fade_s: Float64
    count: Int64
    arrived_ns: Annotated[Int64, MAX_CURVE_COUNT]
    start_ns: Annotated[Int64, MAX_CURVE_COUNT]
    curves_m: Annotated[Float64, MAX_CURVE_COUNT, KNOT_COUNT, 3]


@kernel
def add_curve(crossfade: Crossfade, arrival_ns: int, start_ns: int, curve_m: Array) -> None:
    slot = crossfade["count"] % MAX_CURVE_COUNT
    crossfade["arrived_ns"][slot] = arrival_ns
    crossfade["start_ns"][slot] = start_ns
    for knot in range(KNOT_COUNT):
        store_components(crossfade["curves_m"][slot, knot], to_vector(curve_m[knot]))
    crossfade["count"] += 1


@kernel
def sample_crossfade(crossfade: Crossfade, now_ns: int, lead_s: float) -> Vector:
    """Return the forecast for `lead_s` after `now_ns`. Each curve replaces all earlier ones linearly over `fade_s`."""
    position = ZERO
    remaining_weight = 1.0
    oldest = max(0, crossfade["count"] - MAX_CURVE_COUNT)
    for sequence_number in range(crossfade["count"] - 1, oldest - 1, -1):
        slot = sequence_number % MAX_CURVE_COUNT
        fraction = (
            1.0
            if sequence_number == oldest
            else min(1.0, (now_ns - crossfade["arrived_ns"][slot]) * 1e-9 / crossfade["fade_s"])
        )
        point = sample_curve(crossfade["curves_m"][slot], (now_ns - crossfade["start_ns"][slot]) * 1e-9 + lead_s)
        position = add(position, point, remaining_weight * fraction)
        remaining_weight *= 1 - fraction
        if remaining_weight == 0:
            break
    return position


@kernel
def compute_latest_change(crossfade: Crossfade, now_ns: int, lead_s: float) -> float:
    """Return the distance between the last two curves' forecasts for `lead_s` after `now_ns`."""
    latest = (crossfade["count"] - 1) % MAX_CURVE_COUNT
    previous = max(crossfade["count"] - 2, 0) % MAX_CURVE_COUNT
    return distance(
        sample_curve(crossfade["curves_m"][latest], (now_ns - crossfade["start_ns"][latest]) * 1e-9 + lead_s),
        sample_curve(crossfade["curves_m"][previous], (now_ns - crossfade["start_ns"][previous]) * 1e-9 + lead_s),
    )
