"""Both lenses and their relative pose, from a board's corners in pairs of images (Zhang's method, by OpenCV)."""

import itertools
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ..kernel import Array
from .board import CalibrationBoard
from .registration import find_nearest_rotation, make_transform, transform_points
from .stereo import Lens, StereoModel, project_ray, unproject_pixel

MIN_VIEW_COUNT = 6
_MAX_FITTED_VIEW_COUNT = (
    40  # the solver's time is superlinear in the view count, so further views only validate the result
)
_DUPLICATE_POSE_FRACTION = 0.01  # of the image's width
_MIN_TILT_RAD = np.radians(15)
_MAX_RMS_PX = 1.0
_MAX_FOCAL_UNCERTAINTY = 0.01
_MIN_COVERAGE = 0.2
COLLECTION_HINT = (
    "Collect 15 to 30 views of the board held still, tilted by about 30° each way, out to the image's corners"
)


@dataclass(frozen=True, eq=False)
class BoardView:
    name: str
    pixels: Array
    """(camera, corner, 2). A corner is NaN in both images, or in neither."""

    @classmethod
    def match_corners(cls, name: str, board: CalibrationBoard, first: Array, second: Array) -> BoardView:
        """Reorder `second` to match `first`: the corner orders may differ by 180°, but the cameras' roll never does."""
        order = max(
            board.corner_orders, key=lambda order: np.nansum((first - np.nanmean(first, axis=0)) * second[order])
        )
        pixels = np.array([first, second[order]])
        pixels[:, np.isnan(pixels).any(axis=(0, 2))] = np.nan
        return cls(name, pixels)

    @property
    def detected_indices(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.pixels[0, :, 0]))


@dataclass(frozen=True)
class StereoFit:
    stereo: StereoModel
    views: list[BoardView]
    """The inlier views, with the left camera first."""
    residuals_px: Array
    """(view, camera, corner, 2)."""
    dropped: dict[str, float]
    """The RMS residual of each outlier view."""
    epipolar_px: float
    coverage: tuple[float, float]
    """The fraction of each camera's image inside the corners' convex hull."""

    @property
    def rms_px(self) -> float:
        return _compute_rms(self.residuals_px)

    @property
    def view_rms_px(self) -> list[float]:
        return [_compute_rms(residuals) for residuals in self.residuals_px]


def fit_stereo(views: list[BoardView], board: CalibrationBoard, size_px: tuple[int, int]) -> StereoFit:
    """Fit the stereo model. Raise `InputError` with `COLLECTION_HINT` if `views` are inadequate."""
    try:
        return _fit_views(views, board, size_px)
    except cv2.error, np.linalg.LinAlgError:
        raise InputError(f"these views do not determine the lenses. {COLLECTION_HINT}") from None


def _fit_views(views: list[BoardView], board: CalibrationBoard, size_px: tuple[int, int]) -> StereoFit:
    fitted_views = _select_diverse_views(views, size_px)
    stereo = _compute_initial_estimate(fitted_views, board, size_px).order_left_first()
    if stereo.swapped:
        views = [replace(view, pixels=view.pixels[::-1]) for view in views]
    inliers: list[BoardView] = []
    for threshold_factor in (5, 3, 3, 3):  # times the median view's residual; the initial estimate is coarse
        errors_px = np.array([_compute_rms(_compute_residuals(stereo, board, view)) for view in views])
        limit_px = min(max(threshold_factor * np.median(errors_px), 0.3), 5 * threshold_factor)
        previous_inliers = inliers
        inliers = [view for view, error_px in zip(views, errors_px, strict=True) if error_px <= limit_px]
        if len(inliers) <= len(views) / 2:
            raise InputError(_format_residual_error(float(np.median(errors_px))))
        if inliers == previous_inliers:
            break
        fitted_views = _select_diverse_views(inliers, size_px)
        stereo = _refine_estimate(stereo, fitted_views, board)
    residuals_px = np.array([_compute_residuals(stereo, board, view) for view in inliers])
    dropped = {view.name: float(error) for view, error in zip(views, errors_px, strict=True) if view not in inliers}
    pixels = np.concatenate([view.pixels[:, view.detected_indices] for view in inliers], axis=1)
    left, right = (
        cv2.contourArea(cv2.convexHull(camera_pixels.astype(np.float32))) / np.prod(size_px) for camera_pixels in pixels
    )
    fit = StereoFit(
        stereo, inliers, residuals_px, dropped, _compute_epipolar_error_px(stereo, pixels), (float(left), float(right))
    )
    _check_fit(fit, fitted_views, board)
    return fit


def _format_residual_error(rms_px: float) -> str:
    return (
        f"the views disagree with any one camera by {rms_px:.1f} px. Check that --board counts inner corners, that "
        "each pair was taken at one instant, that the board is flat, and that no lens was moved or refocused"
    )


def _select_diverse_views(views: list[BoardView], size_px: tuple[int, int]) -> list[BoardView]:
    """Apply farthest-point sampling to the board's centroid and bounding box. Duplicate poses count once."""
    if views:
        point_sets = [view.pixels[0, view.detected_indices] for view in views]
        descriptors = np.array(
            [[*point_set.mean(axis=0), *point_set.min(axis=0), *point_set.max(axis=0)] for point_set in point_sets]
        )
    selected_indices: list[int] = []
    distances = np.full(len(views), np.inf)
    while (
        len(selected_indices) < _MAX_FITTED_VIEW_COUNT
        and distances.max(initial=0) > _DUPLICATE_POSE_FRACTION * size_px[0]
    ):
        selected_indices.append(int(distances.argmax()))
        distances = np.minimum(distances, np.abs(descriptors - descriptors[selected_indices[-1]]).max(axis=1))
    if len(selected_indices) < MIN_VIEW_COUNT:
        raise InputError(
            f"only {len(selected_indices)} different view(s) are usable, and {MIN_VIEW_COUNT} are needed. "
            f"{COLLECTION_HINT}"
        )
    return [views[index] for index in sorted(selected_indices)]


def _build_opencv_points(views: list[BoardView], board: CalibrationBoard) -> list[list[np.ndarray]]:
    """Return the board's corners, the left pixels and the right pixels, in OpenCV's format."""
    rows = [(board.corners_m[view.detected_indices], *view.pixels[:, view.detected_indices]) for view in views]
    return [[points.astype(np.float32) for points in column] for column in zip(*rows, strict=True)]


def _compute_initial_estimate(views: list[BoardView], board: CalibrationBoard, size_px: tuple[int, int]) -> StereoModel:
    """Calibrate each lens separately, and take the median of the relative poses, which is robust to outliers."""
    corners, *images = _build_opencv_points(views, board)
    lenses = []
    poses = []
    for pixels in images:
        _, matrix, distortion, rotation_vectors, translations = cv2.calibrateCamera(
            corners, pixels, size_px, np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
        )
        lenses.append(Lens.from_opencv(np.asarray(matrix, float), np.asarray(distortion, float)))
        poses.append(
            np.array(
                [
                    _convert_opencv_pose(rotation_vector, translation)
                    for rotation_vector, translation in zip(rotation_vectors, translations, strict=True)
                ]
            )
        )
    normals = poses[0][:, :3, 2]
    if (tilt_rad := np.arccos(min(1.0, np.abs(normals @ normals.T).min()))) < _MIN_TILT_RAD:
        raise InputError(f"the board's tilt varies by only {np.degrees(tilt_rad):.0f}°. {COLLECTION_HINT}")
    median_pose = np.median(poses[1] @ np.linalg.inv(poses[0]), axis=0)
    if np.linalg.norm(median_pose[:3, 3]) < 0.002 * np.median(poses[0][:, 2, 3]):
        raise InputError("both images of each pair are from the same place: one camera's images seem to be duplicated")
    return StereoModel(
        lenses[0], lenses[1], make_transform(find_nearest_rotation(median_pose[:3, :3]), median_pose[:3, 3]), size_px
    )


def _refine_estimate(estimate: StereoModel, views: list[BoardView], board: CalibrationBoard) -> StereoModel:
    """Fit five distortion terms, or four if five make the distortion non-invertible outside the covered area."""
    corners, left, right = _build_opencv_points(views, board)
    for distortion_flags in (0, cv2.CALIB_FIX_K3):
        (k1, d1), (k2, d2) = (
            (lens.matrix, np.array([*lens.distortion[:4], 0])) for lens in (estimate.left, estimate.right)
        )
        solution: tuple = cv2.stereoCalibrate(
            corners,
            left,
            right,
            k1,
            d1,
            k2,
            d2,
            estimate.size_px,
            flags=cv2.CALIB_USE_INTRINSIC_GUESS | distortion_flags,
        )
        lenses = (Lens.from_opencv(*solution[1:3]), Lens.from_opencv(*solution[3:5]))
        pose = make_transform(solution[5], solution[6].ravel())
        stereo = StereoModel(*lenses, pose, estimate.size_px, estimate.swapped)
        if _is_distortion_invertible(stereo):
            break
    return stereo


def _is_distortion_invertible(stereo: StereoModel) -> bool:
    image_corners = list(itertools.product(*((0.0, float(size)) for size in stereo.size_px)))
    return all(
        np.allclose(project_ray(camera, unproject_pixel(camera, *pixel)), pixel, atol=0.1)
        for camera in stereo.cameras
        for pixel in image_corners
    )


def _convert_opencv_pose(rotation_vector: np.ndarray, translation: np.ndarray) -> Array:
    return make_transform(Rotation.from_rotvec(rotation_vector.ravel()).as_matrix(), translation.ravel())


def _compute_residuals(stereo: StereoModel, board: CalibrationBoard, view: BoardView) -> Array:
    """Return the residuals at the board pose that best fits both images, by Gauss-Newton from the left image's."""
    corners = board.corners_m[view.detected_indices]
    pixels = view.pixels[:, view.detected_indices]
    lenses = [(lens.matrix, np.array(lens.distortion)) for lens in (stereo.left, stereo.right)]
    points = transform_points(
        _convert_opencv_pose(*cv2.solvePnP(corners, np.ascontiguousarray(pixels[0]), *lenses[0])[1:]), corners
    )
    for _ in range(4):
        errors = []
        jacobians = []
        for lens, pose, measured_pixels in zip(lenses, (np.eye(4), stereo.right_from_left), pixels, strict=True):
            projected, jacobian = cv2.projectPoints(transform_points(pose, points), np.zeros(3), np.zeros(3), *lens)
            translation_jacobian = jacobian[:, 3:6] @ pose[:3, :3]
            errors.append(measured_pixels - projected.reshape(-1, 2))
            jacobians.append(
                np.hstack([np.cross(points.repeat(2, axis=0), translation_jacobian), translation_jacobian])
            )
        step = np.linalg.lstsq(np.vstack(jacobians), np.ravel(errors))[0]
        points = transform_points(_convert_opencv_pose(step[:3], step[3:]), points)
    residuals = np.full(view.pixels.shape, np.nan)
    residuals[:, view.detected_indices] = errors
    return residuals


def _compute_rms(residuals_px: Array) -> float:
    return float(np.sqrt(2 * np.nanmean(residuals_px**2)))


def _compute_epipolar_error_px(stereo: StereoModel, pixels: Array) -> float:
    """Return the RMS distance of the right corners from their epipolar lines, which needs no board model."""
    left, right = (
        np.array([unproject_pixel(camera, u, v) for u, v in measured_pixels])
        for camera, measured_pixels in zip(stereo.cameras, pixels, strict=True)
    )
    lines = np.cross(stereo.right_from_left[:3, 3], left @ stereo.right_from_left[:3, :3].T)
    errors = (lines * right).sum(axis=1) / right[:, 2] / np.hypot(lines[:, 0], lines[:, 1])
    return float(np.sqrt(np.mean(errors**2)) * stereo.right.focal_px[1])


def _check_fit(fit: StereoFit, fitted_views: list[BoardView], board: CalibrationBoard) -> None:
    if not max(fit.rms_px, fit.epipolar_px) <= _MAX_RMS_PX:
        raise InputError(_format_residual_error(max(fit.rms_px, fit.epipolar_px)))
    if min(fit.coverage) < _MIN_COVERAGE:
        raise InputError(f"the board covered only {min(fit.coverage):.0%} of the image. {COLLECTION_HINT}")
    corners, pixels, _ = _build_opencv_points(fitted_views, board)
    lens = fit.stereo.left
    flags = cv2.CALIB_USE_INTRINSIC_GUESS
    standard_deviations = cv2.calibrateCameraExtended(
        corners, pixels, fit.stereo.size_px, lens.matrix, np.array(lens.distortion), flags=flags
    )[5]
    if not (uncertainty := standard_deviations[:4].max() / lens.focal_px[0]) <= _MAX_FOCAL_UNCERTAINTY:
        raise InputError(
            f"these views leave the lens uncertain by {uncertainty:.1%} of its focal length. {COLLECTION_HINT}"
        )
