"""The surface tracker. Each frame's left image is aligned with the patch's template, and its right image with the left.

The template fixes which point is tracked, and the two simultaneous images give its depth.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....configs.errors import InputError
from ...geometry import Vector
from ...kernel import Array
from ..registration import make_transform
from ..stereo import Lens, StereoFrame, StereoModel
from .alignment import CELL_SIZE, TERM_COUNT, Alignment, Prior, align_template, sample_template
from .appearance import (
    FINE_CELL_COUNT,
    Agreement,
    Appearance,
    compute_agreement,
    mask_unmatched_cells,
    update_usual_correlations,
)
from .filtering import FloatImage, Image, Window, filter_window
from .search import compute_match_scores, find_peaks
from .selection import MIN_DISPARITY_PX, check_frame_size, check_texture, explain_missing_match, find_depths
from .stereo_geometry import compute_epipolar_direction, make_right_prior, triangulate_patch

PATCH_BINS = FINE_CELL_COUNT * CELL_SIZE
"""The patch's width. Like every length below that names no unit, it is in bins of `bin_px` pixels."""
_HALF_SIZE = PATCH_BINS / 2
_FILTER_MARGIN = 8
_TRACKING_RADIUS = 28
_REACQUISITION_RADIUS = 160
_DISPARITY_RADIUS = 16
_PEAK_COUNT = 3
_COARSE_ITERATION_COUNT = 6
_FINE_ITERATION_COUNT = 8
_LEFT_SIGMAS = np.array([30.0, 3.0, 3.0, 2.5, 2.5, 2.5])  # of each term of the warp
_LEFT_EXTENT = 0.55
_INITIAL_CORRELATION = 0.7
_MIN_TRACKING_AGREEMENT = Agreement(overall=0.6, centre=0.4, visible_fraction=0.4)
_MIN_ACQUISITION_AGREEMENT = Agreement(overall=0.75, centre=0.6, visible_fraction=0.5)
_CONVINCING_AGREEMENT = 0.85
_MAX_COARSE_SIGMA = 2.5
_SAME_MATCH_RADIUS = 0.5
_LINEAR_TERMS = np.arange(TERM_COUNT) < 3
_MAX_SIGMA = 0.8
_MAX_STRETCH = 2.0
_MAX_EPIPOLAR_ERROR = 1.5
_MAX_INITIAL_EPIPOLAR_ERROR = 4.0


class SurfacePoint(NamedTuple):
    position_m: Vector
    """In the camera frame."""
    normal: Vector
    """A unit vector on the camera's side of the surface."""
    left_warp: Array
    """See `alignment`. The first column is the point's pixel."""
    right_warp: Array


class SurfaceTracker:
    def __init__(
        self, stereo: StereoModel, frame: StereoFrame, pixel: tuple[float, float], patch_px: int | None = None
    ) -> None:
        """Select the point at `pixel` of the left image. Raises `InputError` if it cannot be tracked.

        `patch_px` is a multiple of `PATCH_BINS`, and by default about a tenth of the image's width.
        """
        check_frame_size(stereo, frame)
        bin_px = patch_px // PATCH_BINS if patch_px else max(1, round(stereo.size_px[0] / (10 * PATCH_BINS)))
        self._stereo = stereo
        self._bin_px = bin_px
        self._max_depth_m = stereo.left.focal_px[0] * stereo.baseline_m / MIN_DISPARITY_PX
        self._left_precision = np.diag(np.tile(_LEFT_SIGMAS * bin_px, 2) ** -2)
        self._usual_correlations = np.full((2, FINE_CELL_COUNT, FINE_CELL_COUNT), _INITIAL_CORRELATION)
        self._frame_count = 0
        self._is_tracking = False
        self._undeformed_warp = warp = np.zeros((2, TERM_COUNT))
        warp[:, 0] = pixel
        warp[:, 1:3] = np.eye(2) * _HALF_SIZE * bin_px
        left_image, right_image = stereo.split_frame(frame)
        check_texture(left_image, pixel, PATCH_BINS, bin_px)
        self._appearance = Appearance(self._filter(left_image, warp, 1), self._filter(left_image, warp, 2), warp)
        self._right_residual = np.zeros((2, TERM_COUNT))
        self._epipolar_offset_px = 0.0
        for depth_m in find_depths(stereo, right_image, self._appearance.search_image, warp, 2 * bin_px):
            if point := self._match_right(right_image, self._appearance.fine, warp, depth_m):
                self.point = point
                """The latest measurement, which stays while the point is lost."""
                break
        else:
            raise InputError(explain_missing_match(stereo, frame, pixel))
        self._is_tracking = True

    def track_frame(self, frame: StereoFrame) -> SurfacePoint | None:
        """Return the point in `frame`, or None while it is lost."""
        check_frame_size(self._stereo, frame)
        images = self._stereo.split_frame(frame)
        point = self._measure_point(*images)
        if not point and self._is_tracking:  # it may have moved further than `_TRACKING_RADIUS`
            self.require_reacquisition()
            point = self._measure_point(*images)
        self._is_tracking = point is not None
        self.point = point or self.point
        return point

    def require_reacquisition(self) -> None:
        """Search widely in the next frame, and demand a closer match, because it does not follow the last one."""
        self._is_tracking = False

    def _measure_point(self, left_image: Image, right_image: Image) -> SurfacePoint | None:
        appearance = self._appearance
        last_warp = self.point.left_warp
        radius = _TRACKING_RADIUS if self._is_tracking else _REACQUISITION_RADIUS
        coarse_window = self._filter(left_image, last_warp, 2, radius)
        match = self._find_best_match(0, left_image, coarse_window, appearance.fine, self._propose_left(coarse_window))
        if not match:
            return None
        left, fine_window = match
        template = sample_template(fine_window, left.warp, FINE_CELL_COUNT)
        visible_template = template.copy()
        mask_unmatched_cells(visible_template, left.correlations, self._usual_correlations[0])
        point = self._match_right(right_image, visible_template, left.warp, self.point.position_m[2])
        if point:
            update_usual_correlations(self._usual_correlations[0], left.correlations, self._frame_count)
            appearance.add_frame(template, coarse_window, left)
        return point

    def _propose_left(self, coarse_window: Window) -> Iterator[tuple[Array, Prior]]:
        """Yield initial warps, the most likely first. Each prior favours the warp's linear part."""
        last_warp = self.point.left_warp
        if self._is_tracking:
            yield last_warp, Prior(last_warp * _LINEAR_TERMS, self._left_precision, _LEFT_EXTENT)
        for shape, peak_count in ((last_warp, _PEAK_COUNT), (self._undeformed_warp, 2)):
            scores = compute_match_scores(coarse_window, self._appearance.search_image, shape)
            for pixel in find_peaks(scores, peak_count):
                warp = np.column_stack([pixel, shape[:, 1:]])
                yield warp, Prior(warp * _LINEAR_TERMS, self._left_precision, _LEFT_EXTENT)

    def _match_right(self, image: Image, template: FloatImage, left_warp: Array, depth_m: float) -> SurfacePoint | None:
        """Find the left image's `template` near `depth_m`, and triangulate."""
        cameras = self._stereo.cameras
        prior = make_right_prior(cameras, left_warp, depth_m, float(self._bin_px), self._is_tracking)
        along = np.array(compute_epipolar_direction(cameras, left_warp, depth_m))
        across = np.array([-along[1], along[0]])
        prior.warp[:, 0] += self._epipolar_offset_px * across
        flat_warp = prior.warp.copy()
        start_warp = flat_warp + self._right_residual
        prior.warp[:, 3:] = start_warp[:, 3:]  # the curvature changes slowly, and estimating it anew adds noise
        radius = _DISPARITY_RADIUS if self._is_tracking or not self._frame_count else 3 * _DISPARITY_RADIUS
        coarse_window = self._filter(image, start_warp, 2, radius)
        max_error_px = self._bin_px * (_MAX_EPIPOLAR_ERROR if self._frame_count else _MAX_INITIAL_EPIPOLAR_ERROR)

        def propose_right() -> Iterator[tuple[Array, Prior]]:
            yield start_warp, prior
            scores = compute_match_scores(coarse_window, self._appearance.search_image, start_warp)
            for pixel in find_peaks(scores, _PEAK_COUNT):
                warp = prior.warp.copy()
                warp[:, 0] += (pixel - warp[:, 0]) @ along * along
                yield warp, prior

        match = self._find_best_match(1, image, coarse_window, template, propose_right())
        if not match:
            return None
        right, _ = match
        residual = right.warp - flat_warp
        epipolar_error_px = residual[:, 0] @ across
        position_m, normal = triangulate_patch(cameras, left_warp, right.warp)
        if not (abs(epipolar_error_px) < max_error_px and 0 < position_m[2] < self._max_depth_m):
            return None
        update_usual_correlations(self._usual_correlations[1], right.correlations, self._frame_count)
        self._frame_count += 1
        self._epipolar_offset_px += epipolar_error_px / min(self._frame_count, 10)
        self._right_residual[:, 1:] = np.outer(along, along @ residual[:, 1:])
        return SurfacePoint(position_m, normal, left_warp, right.warp)

    def _find_best_match(
        self,
        side: int,
        image: Image,
        coarse_window: Window,
        template: FloatImage,
        starts: Iterator[tuple[Array, Prior]],
    ) -> tuple[Alignment, Window] | None:
        """Align from each of `starts` until a match is convincing. Return the best acceptable one, with its window."""
        minimum = _MIN_TRACKING_AGREEMENT if self._is_tracking else _MIN_ACQUISITION_AGREEMENT
        best_match = None
        refined_pixels: list[list[float]] = []
        min_overall = minimum.overall
        for warp, prior in starts:
            coarse = align_template(coarse_window, self._appearance.coarse, warp, prior, _COARSE_ITERATION_COUNT)
            if not _is_promising(coarse, self._bin_px, refined_pixels):
                continue
            refined_pixels.append(coarse.warp[:, 0].tolist())
            fine_window = self._filter(image, coarse.warp, 1)
            fine = align_template(fine_window, template, coarse.warp, prior, _FINE_ITERATION_COUNT)
            agreement = compute_agreement(fine.correlations, self._usual_correlations[side])
            if (
                agreement.overall > min_overall
                and agreement.centre > minimum.centre
                and agreement.visible_fraction > minimum.visible_fraction
                and fine.sigma_px < _MAX_SIGMA * self._bin_px
            ):
                best_match = fine, fine_window
                min_overall = agreement.overall
                if min_overall > _CONVINCING_AGREEMENT:
                    break
        return best_match

    def _filter(self, image: Image, warp: Array, bin_count: int, search_radius: float = 0.0) -> Window:
        """Filter the patch at `warp`, and `search_radius` around it, averaging `bin_count` x `bin_count` bins."""
        extent_px = min(
            max(abs(row[1]) + abs(row[2]) for row in warp.tolist()), _MAX_STRETCH * _HALF_SIZE * self._bin_px
        )
        radius_px = extent_px + max(search_radius, _FILTER_MARGIN * bin_count) * self._bin_px
        return filter_window(image, warp[:, 0], radius_px, bin_count * self._bin_px)


def _is_promising(coarse: Alignment, bin_px: int, refined_pixels: list[list[float]]) -> bool:
    """Return whether the coarse alignment is worth refining: it is distinct, and not one that was refined already."""
    pixel = coarse.warp[:, 0].tolist()
    return coarse.sigma_px < _MAX_COARSE_SIGMA * bin_px and all(
        math.dist(pixel, refined_pixel) > _SAME_MATCH_RADIUS * bin_px for refined_pixel in refined_pixels
    )


def compile_kernels() -> None:
    """Track a point of a random texture, so that no later frame waits for the compiler."""
    size_px = 2 * PATCH_BINS
    lens = Lens((size_px, size_px), (PATCH_BINS, PATCH_BINS), (0.0,) * 4)
    stereo = StereoModel(lens, lens, make_transform(np.eye(3), np.array([-0.005, 0, 0])), (size_px, size_px))
    image = np.random.default_rng(0).integers(50, 200, (size_px // 4,) * 2, np.uint8).repeat(4, 0).repeat(4, 1)
    frame = np.hstack([image, np.roll(image, -10, 1)])
    SurfaceTracker(stereo, frame, lens.centre_px).track_frame(frame)
