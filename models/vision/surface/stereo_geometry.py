"""The relation between a patch's warps in the two images, and its position and normal. No image is rectified."""

import math

import numpy as np

from ...geometry import Vector, cross, dot, normalise, scale, subtract
from ...kernel import Array, kernel
from ...record_fields import RecordArray
from ..stereo import CameraModel, project_ray, transform_to_camera, triangulate_rays, unproject_pixel
from .alignment import TERM_COUNT, Prior

# Standard deviations of each term of the right warp, in bins. The surface's shape acts only along the epipolar line.
_SIGMAS_ALONG = (30.0, 6.0, 6.0, 1.0, 1.0, 1.0)
_TRACKING_SIGMAS_ALONG = (30.0, 6.0, 6.0, 0.2, 0.2, 0.2)
_SIGMAS_ACROSS = (0.5, 0.3, 0.3, 0.1, 0.1, 0.1)
_EXTENT = 0.9  # wider than in the left image: disparity varies more smoothly than deformation


@kernel
def transfer_pixel(cameras: RecordArray[CameraModel], u: float, v: float, depth_m: float) -> tuple[float, float]:
    """Return the right image's pixel for the point at `depth_m` on the ray of the left image's pixel (u, v)."""
    ray = unproject_pixel(cameras[0], u, v)
    return project_ray(cameras[1], transform_to_camera(cameras[1], scale(ray, depth_m / ray[2])))


@kernel
def compute_epipolar_direction(
    cameras: RecordArray[CameraModel], left_warp: Array, depth_m: float
) -> tuple[float, float]:
    """Return the unit direction in which the tracked point moves in the right image as `depth_m` increases."""
    near_u, near_v = transfer_pixel(cameras, left_warp[0, 0], left_warp[1, 0], depth_m)
    far_u, far_v = transfer_pixel(cameras, left_warp[0, 0], left_warp[1, 0], 1.01 * depth_m)
    length_px = math.hypot(far_u - near_u, far_v - near_v)
    return (far_u - near_u) / length_px, (far_v - near_v) / length_px


@kernel
def make_right_prior(
    cameras: RecordArray[CameraModel], left_warp: Array, depth_m: float, bin_px: float, is_tracking: bool
) -> Prior:
    """Return the right warp of a patch that faces the camera at `depth_m`, and how far a real one may differ.

    With `is_tracking`, the caller adds the previous frame's curvature to the warp, so that it may differ less.
    """
    u = left_warp[0, 0]
    v = left_warp[1, 0]
    centre = transfer_pixel(cameras, u, v, depth_m)
    next_column = transfer_pixel(cameras, u + 1, v, depth_m)
    next_row = transfer_pixel(cameras, u, v + 1, depth_m)
    direction = compute_epipolar_direction(cameras, left_warp, depth_m)
    sigmas_along = _TRACKING_SIGMAS_ALONG if is_tracking else _SIGMAS_ALONG
    warp = np.empty((2, TERM_COUNT))
    precision = np.zeros((2 * TERM_COUNT, 2 * TERM_COUNT))
    for axis in range(2):
        by_u = next_column[axis] - centre[axis]
        by_v = next_row[axis] - centre[axis]
        for term in range(TERM_COUNT):
            warp[axis, term] = by_u * left_warp[0, term] + by_v * left_warp[1, term] if term else centre[axis]
            for other_axis in range(2):
                along = direction[axis] * direction[other_axis]
                across = (axis == other_axis) - along
                precision[axis * TERM_COUNT + term, other_axis * TERM_COUNT + term] = (
                    along / sigmas_along[term] ** 2 + across / _SIGMAS_ACROSS[term] ** 2
                ) / bin_px**2
    return Prior(warp, precision, _EXTENT)


@kernel
def _triangulate_patch_point(
    cameras: RecordArray[CameraModel], left_warp: Array, right_warp: Array, term: int, value: float
) -> Vector:
    """Return the point on the left camera's ray where the linear `term` of the warps has `value`."""
    left = unproject_pixel(
        cameras[0], left_warp[0, 0] + value * left_warp[0, term], left_warp[1, 0] + value * left_warp[1, term]
    )
    right = unproject_pixel(
        cameras[1], right_warp[0, 0] + value * right_warp[0, term], right_warp[1, 0] + value * right_warp[1, term]
    )
    return scale(left, triangulate_rays(cameras[1], left, right)[1])


@kernel
def triangulate_patch(cameras: RecordArray[CameraModel], left_warp: Array, right_warp: Array) -> tuple[Vector, Vector]:
    """Return the tracked point in m, and the surface's unit normal on the camera's side, in the camera frame."""
    position_m = _triangulate_patch_point(cameras, left_warp, right_warp, 1, 0.0)
    x_tangent = subtract(_triangulate_patch_point(cameras, left_warp, right_warp, 1, 0.01), position_m)
    y_tangent = subtract(_triangulate_patch_point(cameras, left_warp, right_warp, 2, 0.01), position_m)
    normal = normalise(cross(x_tangent, y_tangent))
    return position_m, scale(normal, -math.copysign(1.0, dot(normal, position_m)))
