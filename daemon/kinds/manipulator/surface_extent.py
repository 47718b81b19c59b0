"""The tissue around its point, on a rig that allows contact: a solid cylinder, from which the clearance applies."""

from typing import Annotated, TypedDict

import numpy as np

from ....configs.contact import ContactConfig
from ....hal.records import allocate_record
from ....models.geometry import Vector, add, clamp_norm, distance, dot, norm, scale, subtract, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, build_dtype

WALL_RADIUS_M = 1.0
"""Of a virtual fixture's sphere that approximates a plane."""
_INSIDE_TOLERANCE_M = 1e-9
_MIN_EXIT_COSINE = 0.5
_BISECTION_COUNT = 12


class SurfaceExtent(TypedDict):
    """All zero for an obstacle that is only a point."""

    normal: Annotated[Float64, 3]  # the cylinder's axis: a unit vector out of the surface, in the world frame
    radius_m: Float64
    top_m: Float64  # along `normal`, from the point
    bottom_m: Float64


def make_surface_extent(config: ContactConfig, surface_offset_m: float = 0.0) -> SurfaceExtent:
    """The surface is `surface_offset_m` below the point. The cylinder includes both, and every depth of contact."""
    extent: SurfaceExtent = allocate_record(build_dtype(SurfaceExtent))[0]
    extent["normal"] = np.array(config.unit_normal)
    extent["radius_m"] = config.max_lateral_m
    extent["top_m"] = max(0.0, -surface_offset_m)
    extent["bottom_m"] = min(0.0, -surface_offset_m - config.surface_tolerance_m - config.max_depth_m)
    return extent


@kernel(_nrt=False)
def compute_offset_to_surface(extent: SurfaceExtent, centre_m: Vector, point_m: Vector) -> Vector:
    """Return the vector from `point_m` to the nearest point of the cylinder around `centre_m`."""
    normal = to_vector(extent["normal"])
    relative_m = subtract(point_m, centre_m)
    height_m = dot(relative_m, normal)
    lateral_m = clamp_norm(add(relative_m, normal, -height_m), extent["radius_m"])
    return subtract(add(lateral_m, normal, min(max(height_m, extent["bottom_m"]), extent["top_m"])), relative_m)


@kernel(_nrt=False)
def approaches_surface(
    extent: SurfaceExtent, centre_m: Vector, clearance_m: float, start_m: Vector, displacement_m: Vector
) -> bool:
    """Return whether a segment approaches the cylinder within `clearance_m`, or starts in it and does not rise."""
    offset_m = compute_offset_to_surface(extent, centre_m, start_m)
    length_m = norm(displacement_m)
    if norm(offset_m) < _INSIDE_TOLERANCE_M:
        return dot(to_vector(extent["normal"]), displacement_m) < _MIN_EXIT_COSINE * length_m - 1e-12
    if norm(offset_m) - length_m >= clearance_m or dot(offset_m, displacement_m) <= 1e-14:
        return False
    # The distance is convex along the segment, so the sign of its derivative locates its minimum.
    lower = 0.0
    upper = 1.0
    fraction = 1.0
    for _ in range(_BISECTION_COUNT):
        offset_m = compute_offset_to_surface(extent, centre_m, add(start_m, displacement_m, fraction))
        if norm(offset_m) < clearance_m:
            return True
        if dot(offset_m, displacement_m) > 0:
            lower = fraction
        else:
            upper = fraction
        fraction = (lower + upper) / 2
    return False


@kernel(_nrt=False)
def compute_wall_sphere(
    extent: SurfaceExtent, centre_m: Vector, clearance_m: float, point_m: Vector
) -> tuple[Vector, float]:
    """Return the centre and the radius of a sphere that is tangent to the limit where it is nearest to `point_m`."""
    if not extent["radius_m"]:
        return centre_m, clearance_m
    nearest_m = add(point_m, compute_offset_to_surface(extent, centre_m, point_m), 1.0)
    gap_m = distance(nearest_m, point_m)
    outward = to_vector(extent["normal"])
    if gap_m >= _INSIDE_TOLERANCE_M:
        outward = scale(subtract(point_m, nearest_m), 1 / gap_m)
    return add(nearest_m, outward, -WALL_RADIUS_M), clearance_m + WALL_RADIUS_M
