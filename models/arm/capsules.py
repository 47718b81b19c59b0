"""Distances between capsules, each of which is a line segment with a radius."""

from ..geometry import Vector, add, dot, norm, subtract
from ..kernel import Array, kernel

Segment = tuple[Vector, Vector]


@kernel(_nrt=False)
def load_vector(array: Array, offset: int) -> Vector:
    """Return three values from `offset` on, in double precision whatever the array's."""
    return array[offset] * 1.0, array[offset + 1] * 1.0, array[offset + 2] * 1.0


@kernel(_nrt=False)
def load_segment(array: Array) -> Segment:
    return load_vector(array, 0), load_vector(array, 3)


@kernel(_nrt=False)
def compute_segment_distance(first: Segment, second: Segment) -> float:
    """Either may have no length. From Ericson, Real-Time Collision Detection, section 5.1.9."""
    first_m = subtract(first[1], first[0])
    second_m = subtract(second[1], second[0])
    offset_m = subtract(first[0], second[0])
    first_m2 = dot(first_m, first_m)
    second_m2 = dot(second_m, second_m)
    mixed_m2 = dot(first_m, second_m)
    first_offset_m2 = dot(first_m, offset_m)
    second_offset_m2 = dot(second_m, offset_m)
    first_fraction = _clamp_ratio(
        mixed_m2 * second_offset_m2 - first_offset_m2 * second_m2, first_m2 * second_m2 - mixed_m2 * mixed_m2
    )
    second_fraction = _clamp_ratio(mixed_m2 * first_fraction + second_offset_m2, second_m2)
    first_fraction = _clamp_ratio(mixed_m2 * second_fraction - first_offset_m2, first_m2)
    return norm(add(add(offset_m, first_m, first_fraction), second_m, -second_fraction))


@kernel(_nrt=False)
def _clamp_ratio(numerator: float, denominator: float) -> float:
    return min(1.0, max(0.0, numerator / denominator)) if denominator > 0 else 0.0
