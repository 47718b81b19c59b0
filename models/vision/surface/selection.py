"""The checks of a newly selected point, and the search for its depth."""

import itertools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from ....configs.errors import InputError
from ...kernel import Array
from ..stereo import StereoFrame, StereoModel
from .filtering import FloatImage, Image, Window, compress_contrast, filter_window
from .search import compute_match_scores, find_peaks
from .stereo_geometry import make_right_prior, transfer_pixel

MIN_DISPARITY_PX = 4.0
_CANDIDATE_DEPTH_COUNT = 4
_MIN_GRADIENT = 0.001  # RMS, in log intensity per coarse bin
_MIN_GRADIENT_TO_NOISE = 1.4
_NOISE_FILTER = np.outer([1.0, -2.0, 1.0], [1.0, -2.0, 1.0]) / 6  # unit gain for white noise (Immerkaer, 1996)
_THUMBNAIL_WIDTH = 160
_PROBE_SIZE = 24
_MIN_PROBE_CORRELATION = 0.75
_MIN_MATCHED_PROBE_COUNT = 2


def check_frame_size(stereo: StereoModel, frame: StereoFrame) -> None:
    if frame.shape == stereo.frame_shape:
        return
    height, width = frame.shape
    expected = "two images of {} x {} side by side".format(*stereo.size_px)
    if _measure_half_offset_px(frame) is None:
        raise InputError(
            f"not a stereo video: the halves of its {width} x {height} frame show different scenes, "
            f"and the calibration is for {expected}"
        )
    raise InputError(
        f"the calibration is for another image size: {expected}, but the video has two of {width // 2} x {height}"
    )


def check_texture(image: Image, pixel: tuple[float, float], patch_bins: int, bin_px: int) -> None:
    """Raise `InputError` unless the patch at `pixel` varies, in every direction, by more than its noise does."""
    height, width = image.shape
    point = "the point {:g},{:g}".format(*pixel)
    if not (0 <= pixel[0] <= width - 1 and 0 <= pixel[1] <= height - 1):
        raise InputError(f"{point} is outside the left image, which is {width} x {height}")
    size_px = patch_bins * bin_px
    margin_px = size_px // 4
    if not (margin_px <= pixel[0] < width - margin_px and margin_px <= pixel[1] < height - margin_px):
        raise InputError(f"{point} is within {margin_px} px of the image's edge, so too little of its patch is visible")
    left, top = (max(0, round(value) - size_px // 2) for value in pixel)
    patch = image[top : round(pixel[1]) + size_px // 2, left : round(pixel[0]) + size_px // 2]
    noise_grey = 1.48 * np.median(np.abs(cv2.filter2D(patch, cv2.CV_32F, _NOISE_FILTER)))
    noise = np.random.default_rng(0).normal(np.median(patch), noise_grey, patch.shape).clip(0, 255).astype(np.uint8)
    min_gradient = max(_MIN_GRADIENT, _MIN_GRADIENT_TO_NOISE * _measure_weakest_gradient(noise, bin_px))
    if _measure_weakest_gradient(patch, bin_px) < min_gradient:
        raise InputError(
            f"{point} has no texture to track: the {size_px} px patch around it is uniform, saturated or one straight "
            "edge. Choose a point with visible detail"
        )


def find_depths(
    stereo: StereoModel, right_image: Image, search_image: FloatImage, left_warp: Array, bin_px: int
) -> Iterator[float]:
    """Yield the depths, in m, at which the right image best matches `search_image` along the whole epipolar line."""
    cameras = stereo.cameras
    u_px, v_px = left_warp[:, 0].tolist()
    disparities_px = np.arange(MIN_DISPARITY_PX, 1.5 * stereo.size_px[0], bin_px)
    depths_m = stereo.left.focal_px[0] * stereo.baseline_m / disparities_px
    pixels = np.array([transfer_pixel(cameras, u_px, v_px, depth_m) for depth_m in depths_m])
    is_inside = ((pixels >= 0) & (pixels < stereo.size_px)).all(1)
    if not is_inside.any():
        return
    depths_m = depths_m[is_inside]
    pixels = pixels[is_inside]
    warp = make_right_prior(cameras, left_warp, float(np.median(depths_m)), 1.0, False).warp
    scores = compute_match_scores(_filter_image(right_image, bin_px), search_image, warp)
    indices = ((pixels - (scores.u_px, scores.v_px)) / bin_px).astype(np.float32)
    tolerant_scores = cv2.dilate(scores.values, np.ones((3, 1), np.uint8))  # allows for the calibration's error
    line_scores = cv2.remap(tolerant_scores, indices[None], None, cv2.INTER_LINEAR)
    for index, _ in find_peaks(Window(np.asarray(line_scores, np.float32), 0.0, 0.0, 1.0), _CANDIDATE_DEPTH_COUNT):
        yield float(depths_m[int(index)])


def explain_missing_match(stereo: StereoModel, frame: StereoFrame, pixel: tuple[float, float]) -> str:
    """Return why the patch at `pixel` has no match in the right image."""
    offset_px = _measure_half_offset_px(frame)
    if offset_px is None:
        return "not a stereo video: the left and right halves of its frame show different scenes"
    if offset_px == 0:
        return "not a stereo video: the left and right halves of its frame are the same image"
    return (
        f"the point {pixel[0]:g},{pixel[1]:g} has no texture that the right image shows where the calibration expects "
        "it. Choose a point with visible detail that both cameras see, and check the calibration and the cameras' order"
    )


def _filter_image(image: Image, bin_px: int) -> Window:
    return filter_window(image, np.zeros(2), max(image.shape), bin_px)


def _measure_weakest_gradient(patch: Image, bin_px: int) -> float:
    """Return the RMS gradient of the filtered `patch`, in the direction in which it is smallest."""
    gradients = np.nan_to_num(np.gradient(_filter_image(patch, 2 * bin_px).values)).reshape(2, -1)
    return math.sqrt(max(0.0, np.linalg.eigvalsh(gradients @ gradients.T / gradients.shape[1])[0]))


def _measure_half_offset_px(frame: StereoFrame) -> float | None:
    """Return the median shift of the details that both halves of `frame` show, or None if they have too few."""
    half_width = frame.shape[1] // 2
    bin_px = max(1, round(half_width / _THUMBNAIL_WIDTH))
    if min(len(frame), half_width) < 2 * _PROBE_SIZE * bin_px:
        return None
    first, second = (
        compress_contrast(_filter_image(half, bin_px).values) for half in (frame[:, :half_width], frame[:, half_width:])
    )
    shifts_px = []
    for top, left in itertools.product(*(np.linspace(0, size - _PROBE_SIZE, 7, dtype=int) for size in first.shape)):
        probe = first[top : top + _PROBE_SIZE, left : left + _PROBE_SIZE]
        _, score, _, (column, row) = cv2.minMaxLoc(cv2.matchTemplate(second, probe, cv2.TM_CCOEFF_NORMED))
        if score > _MIN_PROBE_CORRELATION and probe.std() > 0.05 and abs(row - top) < 0.1 * len(first):
            shifts_px.append(math.hypot(column - left, row - top) * bin_px)
    return float(np.median(shifts_px)) if len(shifts_px) >= _MIN_MATCHED_PROBE_COUNT else None
