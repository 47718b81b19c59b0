"""Matches blobs between the left and right images, and triangulates them."""

import math
from typing import Annotated, TypedDict

from ..geometry import store_components
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, RecordArray, build_dtype
from .blobs import MAX_BLOB_COUNT
from .outlier_rejection import OutlierState
from .stereo import CameraModel, triangulate_rays, unproject_pixel


class Marker(TypedDict):
    diameter_m: Float64
    is_robot_mounted: Int64  # mounted on a robot that reports its approximate position. At most one marker is not
    expected_m: Annotated[Float64, 3]  # the position that the robot reports, set by the caller
    valid: Int64  # `position_m` was measured in the latest frame, and is not an outlier
    position_m: Annotated[Float64, 3]
    measured_s: Float64  # the time of `position_m`
    velocity_m_s: Annotated[Float64, 3]
    expected_at_measurement_m: Annotated[Float64, 3]
    outlier_state: OutlierState
    predicted_m: Annotated[Float64, 3]
    detection_index: Int64  # the index of its detection in the latest frame, or -1


class Detection(TypedDict):
    """A left blob and a right blob that could be one marker."""

    match_cost: Float64  # the match cost: 0 if the rays intersect and both blobs have a marker's size
    position_m: Annotated[Float64, 3]
    diameter_m: Float64
    blob_mask: Int64  # a bit mask of its two blobs


DETECTION_DTYPE = build_dtype(Detection)

_MAX_RAY_GAP_PX = 3.0
_MAX_SIZE_MISMATCH = 0.12
_SIZE_TOLERANCE = 0.2  # of a marker's diameter: glare and blur change the measured one by a pixel or so


@kernel
def compute_size_error(detection: Detection, marker: Marker) -> float:
    """Return the relative diameter error divided by `_SIZE_TOLERANCE`: below 1 if the sizes match."""
    return abs(detection["diameter_m"] / marker["diameter_m"] - 1) / _SIZE_TOLERANCE


@kernel
def match_blobs(
    cameras: RecordArray[CameraModel], markers: RecordArray[Marker], blobs: Array, detections: RecordArray[Detection]
) -> int:
    """Fill `detections` and return their count. Markers on one epipolar line add false matches of the wrong size."""
    detection_count = 0
    for i in range(MAX_BLOB_COUNT):
        for j in range(MAX_BLOB_COUNT):
            if blobs[0, i, 2] > 0 and blobs[1, j, 2] > 0:
                left = unproject_pixel(cameras[0], blobs[0, i, 0], blobs[0, i, 1])
                right = unproject_pixel(cameras[1], blobs[1, j, 0], blobs[1, j, 1])
                point, left_range, right_range, gap_m = triangulate_rays(cameras[1], left, right)
                left_radius_m = left_range * math.sin(blobs[0, i, 2])
                right_radius_m = right_range * math.sin(blobs[1, j, 2])
                gap = gap_m / left_range * cameras[0]["focal_px"][0] / _MAX_RAY_GAP_PX
                mismatch = abs(left_radius_m / right_radius_m - 1) / _MAX_SIZE_MISMATCH
                if left_range > 0 and gap < 1 and mismatch < 1:
                    detection = detections[detection_count]
                    min_size_error = 2.0
                    store_components(detection["position_m"], point)
                    detection["diameter_m"] = left_radius_m + right_radius_m
                    detection["blob_mask"] = 1 << i | 1 << (MAX_BLOB_COUNT + j)
                    for marker in markers:
                        min_size_error = min(min_size_error, compute_size_error(detection, marker))
                    detection["match_cost"] = gap + mismatch + min_size_error
                    detection_count += 1
    return detection_count
