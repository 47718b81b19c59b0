"""Detects the blobs of bright spherical markers in a frame, to 0.01 px.

A sphere's silhouette is a circular cone about the ray to its centre. The edge is measured along radial lines, and a
circle is fitted in the plane normal to that ray, which removes perspective and lens distortion. Edge points on a glint,
an occluder or another marker are rejected as outliers. All thresholds are local, so the illumination may change.
"""

import math

import numpy as np

from ...configs.errors import InputError
from ..geometry import Vector, add, cross, normalise
from ..kernel import Array, kernel
from ..record_fields import RecordArray
from .circle import fit_circle
from .stereo import CameraModel, StereoFrame, StereoModel, project_ray, unproject_pixel

MAX_BLOB_COUNT = 12
BLOBS_SHAPE = (2, MAX_BLOB_COUNT, 3)
"""Per camera, left first: u and v of each blob's centre in px, and its angular radius. Unused rows are 0."""

# radii
MIN_RADIUS_PX = 5.0
MAX_RADIUS_PX = 60.0
_MIN_CONTRAST = 20  # grey levels
_MIN_INLIER_FRACTION = 0.45
_ROW_STEP = 6
_COLUMN_STEP = 4
_MAX_SEED_COUNT = 1000  # bounds the time that a cluttered image can take
_RADIAL_LINE_COUNT = 64
_FULL_SEARCH_INTERVAL_FRAMES = 12


class BlobDetector:
    """Searches at each blob's extrapolated position. Searches the whole image if that finds fewer than
    `expected_count`, and every `_FULL_SEARCH_INTERVAL_FRAMES` frames in case a false detection completed the count.
    """

    def __init__(self, stereo: StereoModel, expected_count: int) -> None:
        self._cameras = stereo.cameras
        self._frame_shape = stereo.frame_shape
        self._expected_count = expected_count
        self._frame_count = 0
        angles = np.linspace(0, 2 * np.pi, _RADIAL_LINE_COUNT, endpoint=False)
        self._scratch = np.array([np.column_stack([np.cos(angles), np.sin(angles)])] * 2)  # directions, outline
        self._windows = np.zeros((2, MAX_BLOB_COUNT, 4))  # u and v in the last frame, and their change

    def reset(self) -> None:
        self._windows[:] = 0

    def detect_blobs(self, frame: StereoFrame, blobs: Array) -> None:
        if frame.shape != self._frame_shape:
            raise InputError(
                f"the camera's frames are {frame.shape[1]} x {frame.shape[0]} px, "
                f"but its calibration is for {self._frame_shape[1]} x {self._frame_shape[0]}"
            )
        self._frame_count += 1
        expected_count = self._expected_count if self._frame_count % _FULL_SEARCH_INTERVAL_FRAMES else MAX_BLOB_COUNT
        _detect_blobs(self._cameras, frame, expected_count, self._windows, self._scratch, blobs)


@kernel(_nrt=False)  # nothing is allocated, and counting references would double the time
def _detect_blobs(
    cameras: RecordArray[CameraModel],
    frame: StereoFrame,
    expected_count: int,
    windows: Array,
    scratch: Array,
    blobs: Array,
) -> None:
    for side in range(2):
        camera = cameras[side]
        camera_blobs = blobs[side]
        window = windows[side]
        tracked_count = 0
        has_lost_blob = False
        for k in range(MAX_BLOB_COUNT):
            camera_blobs[k, 0] = 0.0
            camera_blobs[k, 1] = 0.0
            camera_blobs[k, 2] = 0.0
        for k in range(MAX_BLOB_COUNT):
            u = window[k, 0]
            v = window[k, 1]
            if u != 0 and _add_blob(camera, frame, u + window[k, 2], v + window[k, 3], scratch, camera_blobs):
                window[tracked_count, 2] = camera_blobs[tracked_count, 0] - u
                window[tracked_count, 3] = camera_blobs[tracked_count, 1] - v
                tracked_count += 1
            elif u != 0:
                has_lost_blob = True
        if has_lost_blob or tracked_count < expected_count:
            _search_image(camera, frame, scratch, camera_blobs)
        for k in range(MAX_BLOB_COUNT):
            window[k, 0] = camera_blobs[k, 0]
            window[k, 1] = camera_blobs[k, 1]
            if k >= tracked_count:
                window[k, 2] = 0.0
                window[k, 3] = 0.0


@kernel
def _search_image(camera: CameraModel, frame: StereoFrame, scratch: Array, camera_blobs: Array) -> None:
    """Seed a detection at the middle of each bright run, on a grid finer than the smallest blob."""
    first_column = camera["first_column"]
    end_column = camera["first_column"] + camera["width"]
    seed_count = 0
    for v in range(_ROW_STEP // 2, camera["height"], _ROW_STEP):
        row = frame[v]
        column = first_column + 2 * _COLUMN_STEP
        if not _has_bright_run(row[first_column:end_column]):
            continue
        while column < end_column - _COLUMN_STEP:
            background_grey = np.int64(row[np.uint64(column - 2 * _COLUMN_STEP)])
            threshold_grey = background_grey + background_grey // 2 + _MIN_CONTRAST
            start = column
            while column < end_column and row[np.uint64(column)] > threshold_grey:
                column += _COLUMN_STEP
            if _COLUMN_STEP < column - start <= 2 * MAX_RADIUS_PX:
                u = (start + column - _COLUMN_STEP) / 2 - first_column
                if not _is_inside_blob(camera, camera_blobs, u, float(v), 0.95):
                    _add_blob(camera, frame, u, float(v), scratch, camera_blobs)
                    seed_count += 1
                    if seed_count == _MAX_SEED_COUNT:
                        return
            column += _COLUMN_STEP


@kernel
def _has_bright_run(row: StereoFrame) -> bool:
    """Test `row` without branches, so that the loop vectorises. Most rows have no bright run."""
    background_pixels = row[: -3 * _COLUMN_STEP]
    current_pixels = row[2 * _COLUMN_STEP :]
    next_pixels = row[3 * _COLUMN_STEP :]
    has_run = False
    for k in range(len(background_pixels)):
        has_run |= min(current_pixels[k], next_pixels[k]) > np.uint16(
            background_pixels[k] + (background_pixels[k] >> 1) + _MIN_CONTRAST
        )
    return has_run


@kernel
def _is_inside_blob(camera: CameraModel, camera_blobs: Array, u: float, v: float, radius_fraction: float) -> bool:
    """Return whether (u, v) is within `radius_fraction` of the radius of any of `camera_blobs`."""
    for k in range(MAX_BLOB_COUNT):
        if (u - camera_blobs[k, 0]) ** 2 + (v - camera_blobs[k, 1]) ** 2 < (
            radius_fraction * camera_blobs[k, 2] * camera["focal_px"][0]
        ) ** 2:
            return True
    return False


@kernel
def _add_blob(camera: CameraModel, frame: StereoFrame, u: float, v: float, scratch: Array, camera_blobs: Array) -> bool:
    """Measure the blob at (u, v) and append it to `camera_blobs`. Return False if it is absent or a duplicate."""
    axis = unproject_pixel(camera, u, v)
    radius_px = 10.0
    focal_px = camera["focal_px"][0]
    attempt = 0
    coarse_attempt_count = 1
    pitch_px = 1.0
    while attempt < coarse_attempt_count + 2:
        is_coarse = attempt < coarse_attempt_count
        centre_grey = _sample_grey(camera, frame, u, v)
        if not centre_grey > _MIN_CONTRAST:
            return False
        x_axis = normalise((axis[2], 0.0, -axis[0]))
        y_axis = cross(axis, x_axis)
        # only the last attempt uses every radial line
        stride = 1 if attempt > coarse_attempt_count else 2
        edge_width_sum = 0.0
        outline = scratch[1, : _RADIAL_LINE_COUNT // stride]
        tangent = radius_px / focal_px
        for k in range(len(outline)):  # separate from the sampling loop, so that the divisions are pipelined
            x = tangent * scratch[0, k * stride, 0]
            y = tangent * scratch[0, k * stride, 1]
            outline[k, 0], outline[k, 1] = project_ray(camera, _offset_ray(axis, x_axis, y_axis, x, y))
        for k in range(len(outline)):
            rim_u = outline[k, 0]
            rim_v = outline[k, 1]
            per_px = 1 / math.sqrt((rim_u - u) ** 2 + (rim_v - v) ** 2)
            du = (rim_u - u) * per_px
            dv = (rim_v - v) * per_px
            if is_coarse:
                edge_distance_px, steps = _find_steepest_edge(camera, frame, u, v, du, dv, centre_grey)
                edge_radius_px = radius_px * edge_distance_px * per_px
                edge_width_sum = edge_width_sum + steps
            else:
                edge_offset_px = pitch_px * _find_subpixel_edge(
                    camera, frame, rim_u, rim_v, pitch_px * du, pitch_px * dv
                )
                edge_radius_px = radius_px * (1 + edge_offset_px * per_px)
            outline[k, 0] = edge_radius_px * scratch[0, k * stride, 0]
            outline[k, 1] = edge_radius_px * scratch[0, k * stride, 1]
        (x, y, radius_px), inlier_count = fit_circle(outline, 0.7 if is_coarse else 0.3)
        if not (inlier_count >= _MIN_INLIER_FRACTION * len(outline) and MIN_RADIUS_PX <= radius_px <= MAX_RADIUS_PX):
            return False
        axis = normalise(_offset_ray(axis, x_axis, y_axis, x / focal_px, y / focal_px))
        u, v = project_ray(camera, axis)
        if is_coarse:  # a defocused edge needs a larger sample pitch
            pitch_px = max(1.0, min(2 * (edge_width_sum / len(outline) - 1.4), radius_px / 4))
        if attempt == 0 and math.hypot(x, y) > 0.3 * radius_px:
            coarse_attempt_count = 2  # radial lines from far off centre cross the edge obliquely
        attempt += 1
    if not _is_inside_blob(camera, camera_blobs, u, v, 0.1):
        for k in range(MAX_BLOB_COUNT):
            if camera_blobs[k, 2] == 0:
                camera_blobs[k, 0] = u
                camera_blobs[k, 1] = v
                camera_blobs[k, 2] = math.atan(radius_px / focal_px)
                return True
    return False


@kernel(forceinline=True)
def _offset_ray(axis: Vector, x_axis: Vector, y_axis: Vector, x: float, y: float) -> Vector:
    return add(add(axis, x_axis, x), y_axis, y)


@kernel(forceinline=True)
def _find_steepest_edge(
    camera: CameraModel, frame: StereoFrame, u: float, v: float, du: float, dv: float, centre_grey: float
) -> tuple[float, float]:
    """Return the distance along (du, dv) to the steepest intensity drop, and its width in 2 px steps, from 1 to 3.

    A fixed threshold would follow a shaded marker's isophotes instead of its edge.
    """
    grey = centre_grey
    drop = 0.0
    edge_distance_px = -1
    max_drop = 0.0
    drop_before = 0.0
    drop_after = 0.0
    for step in range(2, int(2 * MAX_RADIUS_PX), 2):
        last_grey = grey
        last_drop = drop
        grey = _sample_grey(camera, frame, u + step * du, v + step * dv)
        drop = last_grey - grey
        if math.isnan(drop):
            break
        if drop > max_drop and grey < 0.8 * centre_grey:
            edge_distance_px = step - 1
            max_drop = drop
            drop_before = max(last_drop, 0.0)
        elif step == edge_distance_px + 3:
            drop_after = max(drop, 0.0)
        if grey < 0.65 * centre_grey and drop < 0.4 * max_drop:
            total = drop_before + max_drop + drop_after
            return edge_distance_px + 2 * (drop_after - drop_before) / total, total / max_drop
    return math.nan, 0.0


@kernel(forceinline=True)
def _find_subpixel_edge(camera: CameraModel, frame: StereoFrame, u: float, v: float, du: float, dv: float) -> float:
    """Return the edge's offset from (u, v) in steps of (du, dv), from the intensity of the three samples across it."""
    inside = 0.0
    edge = 0.0
    outside = 0.0
    for step in range(-3, 4):
        grey = _sample_grey(camera, frame, u + step * du, v + step * dv)
        if step < -1:
            inside += grey / 2
        elif step > 1:
            outside += grey / 2
        else:
            edge += grey
    if not inside - outside > max(_MIN_CONTRAST / 2, inside / 3):
        return math.nan
    return (edge - 3 * outside) / (inside - outside) - 1.5


@kernel(forceinline=True)
def _sample_grey(camera: CameraModel, frame: StereoFrame, u: float, v: float) -> float:
    """Interpolate bilinearly at (u, v). Return NaN outside the camera's image."""
    if not (0 <= u < camera["width"] - 1 and 0 <= v < camera["height"] - 1):
        return math.nan
    # Unsigned indices avoid the check for negative ones.
    u_fraction = u - np.floor(u)
    v_fraction = v - np.floor(v)
    first_column = camera["first_column"] + int(u)
    column = np.uint64(first_column)
    next_column = np.uint64(first_column + 1)
    row = np.uint64(int(v))
    next_row = np.uint64(int(v) + 1)
    top = frame[row, column] * (1 - u_fraction) + frame[row, next_column] * u_fraction
    bottom = frame[next_row, column] * (1 - u_fraction) + frame[next_row, next_column] * u_fraction
    return top + (bottom - top) * v_fraction
