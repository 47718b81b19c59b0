"""From a stereo frame to a point of markerless tissue in 3-D, beside OpenCV's ECC, on generated endoscopic video."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from ...models.kernel import Array
from ...models.vision.stereo import StereoFrame
from ...models.vision.surface.tracker import SurfaceTracker
from .measure import BenchmarkResult, compare_back_to_back, compare_with_budget
from .tissue_video import ENDOSCOPE, TissueVideo, generate_tissue_video

_FRAME_COUNT = 100
_SEED = 1
_RATE_HZ = 120
_ROUND_COUNT = 5
_ECC_PATCH_PX = 61
_ECC_MARGIN_PX = 24
_ECC_ACCURACY_TOLERANCE = 1.05
_ECC_EPSILONS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5)
Locate = Callable[[StereoFrame], Array]


def run() -> list[BenchmarkResult]:
    cv2.setNumThreads(0)  # both on one core, as in the daemon
    video = generate_tissue_video(_FRAME_COUNT, _SEED)
    locate_point = _make_tracking_locator(video)
    error_mm = _measure_error_mm(locate_point, video)
    # The peer gets its fastest stopping criterion that is as accurate as the tracker, or as its own best.
    peer_errors_mm = {eps: _measure_error_mm(EccTracker(video, eps).locate_point, video) for eps in _ECC_EPSILONS}
    max_error_mm = _ECC_ACCURACY_TOLERANCE * max(error_mm, min(peer_errors_mm.values()))
    epsilon = next(eps for eps, peer_error_mm in peer_errors_mm.items() if peer_error_mm <= max_error_mm)
    if not error_mm <= _ECC_ACCURACY_TOLERANCE * peer_errors_mm[epsilon]:
        raise RuntimeError(f"the tracker's error is {error_mm:.3f} mm, and ECC's {peer_errors_mm[epsilon]:.3f} mm")
    result = compare_back_to_back(
        "surface",
        _make_playback_call(_make_tracking_locator(video), video),
        _make_playback_call(EccTracker(video, epsilon).locate_point, video),
        "OpenCV ECC",
        round_s=0.5,
    )
    note = f"Simulated. RMS error {error_mm:.3f} mm, and ECC's {peer_errors_mm[epsilon]:.3f} mm at epsilon {epsilon:g}"
    return [replace(result, note=note), _measure_passing_tool()]


def _measure_passing_tool() -> BenchmarkResult:
    """Time the slowest frames: those in which the point is lost, searched for and found again."""
    video = generate_tissue_video(_FRAME_COUNT, _SEED, dict(enumerate(np.linspace(-1.2, 1.2, 60).tolist(), start=20)))
    p99_us = []
    for _ in range(_ROUND_COUNT):
        locate_point = _make_tracking_locator(video)
        durations_us = []
        lost_count = 0
        for frame in video.frames:
            start_s = time.perf_counter()
            lost_count += np.isnan(locate_point(frame)[0])
            durations_us.append((time.perf_counter() - start_s) * 1e6)
        p99_us.append(float(np.percentile(durations_us, 99)))
    note = f"Simulated. A tool covers the point in {lost_count} of {_FRAME_COUNT} frames"
    return compare_with_budget(f"surface, passing tool, {_RATE_HZ} frames/s", p99_us, 1e6 / _RATE_HZ, "us p99", note)


def _make_playback_call(locate_point: Locate, video: TissueVideo) -> Callable[[], object]:
    frames = itertools.cycle(video.frames + video.frames[-2:0:-1])  # forward and back, so that the motion is continuous
    return lambda: locate_point(next(frames))


def _measure_error_mm(locate_point: Locate, video: TissueVideo) -> float:
    """Return the RMS 3-D error, or infinity if a frame is lost."""
    errors_m = np.array([locate_point(frame) for frame in video.frames]) - video.position_m
    return float(np.nan_to_num(np.sqrt((errors_m**2).sum(1).mean()) * 1e3, nan=np.inf))


def _make_tracking_locator(video: TissueVideo) -> Locate:
    tracker = SurfaceTracker(ENDOSCOPE, video.frames[0], video.first_pixel)
    return lambda frame: np.array(point.position_m if (point := tracker.track_frame(frame)) else [np.nan] * 3)


class EccTracker:
    """Affine ECC on band-passed log intensity with glints masked: against the first frame, then between the images.

    Only a window around the patch is filtered. It is given the first disparity, and detects no occlusion.
    """

    def __init__(self, video: TissueVideo, epsilon: float) -> None:
        self._criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, epsilon)
        self._focal_baseline = ENDOSCOPE.left.focal_px[0] * ENDOSCOPE.baseline_m
        self._left_warp = np.column_stack([np.eye(2), np.subtract(video.first_pixel, _ECC_PATCH_PX // 2)])
        self._stereo_difference = np.zeros((2, 3))
        self._stereo_difference[0, 2] = -self._focal_baseline / video.position_m[0, 2]
        values, _, origin = _filter_around(ENDOSCOPE.split_frame(video.frames[0])[0], self._left_warp)
        self._template = _sample_patch(values, self._left_warp - origin)

    def locate_point(self, frame: StereoFrame) -> Array:
        left_image, right_image = ENDOSCOPE.split_frame(frame)
        try:
            left_warp, left_patch = self._align_template(left_image, self._template, self._left_warp, True)
            right_warp, _ = self._align_template(right_image, left_patch(), left_warp + self._stereo_difference, False)
        except cv2.error:  # no convergence
            return np.full(3, np.nan)
        self._left_warp = left_warp
        self._stereo_difference = right_warp - left_warp
        centre = (_ECC_PATCH_PX // 2, _ECC_PATCH_PX // 2, 1)
        depth_m = self._focal_baseline / -(self._stereo_difference[0] @ centre)
        return np.append((left_warp @ centre - ENDOSCOPE.left.centre_px) / ENDOSCOPE.left.focal_px, 1) * depth_m

    def _align_template(
        self, image: StereoFrame, template: Array, warp: Array, needs_search: bool
    ) -> tuple[Array, Callable[[], Array]]:
        """Return the refined `warp`, and a function that samples the patch there."""
        values, mask, origin = _filter_around(image, warp)
        local_warp = (warp - origin).astype(np.float32)
        if needs_search:  # the tissue moves further in a frame than ECC converges from
            scores = cv2.matchTemplate(cv2.pyrDown(values), cv2.pyrDown(template), cv2.TM_CCORR)
            local_warp[:, 2] = 2 * np.array(cv2.minMaxLoc(scores)[3]) + (np.eye(2) - warp[:, :2]).sum(1) * (
                _ECC_PATCH_PX // 2
            )
        cv2.findTransformECC(template, values, local_warp, cv2.MOTION_AFFINE, self._criteria, mask, 1)
        return local_warp + origin, lambda: _sample_patch(values, local_warp)


def _filter_around(image: StereoFrame, warp: Array) -> tuple[Array, StereoFrame, Array]:
    """Return the filtered window around the patch, its mask, and the window's offset as a warp."""
    left, top = (max(0, int(value) - _ECC_MARGIN_PX) for value in warp[:, 2])
    size = _ECC_PATCH_PX + 2 * _ECC_MARGIN_PX
    grey = image[top : top + size, left : left + size]
    log_grey = cv2.log(grey.astype(np.float32) + 10)
    mask = (cv2.dilate(grey, np.ones((7, 7), np.uint8)) < 235).astype(np.uint8)
    values = (cv2.GaussianBlur(log_grey, (0, 0), 1.5) - cv2.blur(log_grey, (21, 21))) * mask
    return values, mask, np.array([[0, 0, left], [0, 0, top]])


def _sample_patch(values: Array, warp: np.ndarray) -> Array:
    size = (_ECC_PATCH_PX, _ECC_PATCH_PX)
    return np.asarray(cv2.warpAffine(values, warp, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))
