"""Estimates a fixed camera's pose in the arm's base frame, from markers on the flange measured in several poses."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from scipy.special import ndtr, stdtrit

from ...configs.errors import InputError
from ..kernel import Array
from .registration import (
    compute_rotation_angle,
    find_nearest_rotation,
    fit_rigid_transform,
    make_transform,
    transform_points,
)

MIN_POSE_COUNT = 4
"""Three poses can determine a fit, and one is held out. The uncertainty decides whether they are enough."""
_MIN_INLIER_COUNT = 8
_MAX_FOLD_COUNT = 20
_MIN_TILT_RAD = np.radians(3)
_MIN_SPREAD_M = 0.004
_MAX_HELD_OUT_ERROR_M = 0.003
_MAX_UNCERTAINTY_M = 0.003
_MAX_SOLVER_DIFFERENCE_RAD = np.radians(2)
_MAX_SCALE_ERROR = 0.01
COLLECTION_HINT = (
    "Collect 12 or more poses, spread over 100 mm in all three directions and turned by 15° about two axes"
)


@dataclass(frozen=True, eq=False)
class HandEyePoses:
    base_from_flange: Array
    """(pose, 4, 4)."""
    markers_m: Array
    """(pose, marker, 3), in the camera frame."""

    def __len__(self) -> int:
        return len(self.markers_m)

    def __getitem__(self, selection: np.ndarray | slice) -> HandEyePoses:
        return HandEyePoses(self.base_from_flange[selection], self.markers_m[selection])

    def transform_offsets_to_base(self, offsets_m: Array) -> Array:
        """Return the base-frame positions, in each pose, of markers at `offsets_m` in the flange's frame."""
        return offsets_m @ self.base_from_flange[:, :3, :3].mT + self.base_from_flange[:, None, :3, 3]

    def compute_residuals_m(self, base_from_camera: Array, offsets_m: Array) -> Array:
        return transform_points(base_from_camera, self.markers_m) - self.transform_offsets_to_base(offsets_m)


@dataclass(frozen=True)
class ScaleEstimate:
    ratio: float
    """A length as the camera measures it, over the same length as the arm measures it."""
    standard_error: float
    rms_m: float
    """The residual that remains when the camera's lengths are divided by `ratio`."""
    degrees_of_freedom: float


@dataclass(frozen=True)
class HandEyeFit:
    base_from_camera: Array
    offsets_m: Array
    """Each marker's centre in the flange's frame."""
    fit_residuals_m: Array
    """Each pose's RMS residual."""
    held_out_m: Array
    """Each pose's RMS residual in a fit that excludes it."""
    is_inlier: np.ndarray
    """False for an outlier pose."""
    scale: ScaleEstimate
    """A check only: `base_from_camera` is rigid."""

    @property
    def rms_m(self) -> float:
        return _compute_rms(self.fit_residuals_m[self.is_inlier])

    @property
    def held_out_rms_m(self) -> float:
        return _compute_rms(self.held_out_m[self.is_inlier])


def has_one_attitude(poses: HandEyePoses) -> bool:
    """Return whether the flange only translates, as for a centre and a step each way along each axis."""
    return max(compute_rotation_angle(poses.base_from_flange[0], pose) for pose in poses.base_from_flange) < 0.01


def fit_seven_point(poses: HandEyePoses, offsets_m: Array) -> HandEyeFit:
    """Apply the paper's procedure. The steps determine only the rotation; the translation requires `offsets_m`."""
    _check_spread(poses)

    def solve_pose(subset: HandEyePoses) -> Array:
        flange = subset.base_from_flange[:, :3, 3]
        measured_m = subset.markers_m.mean(axis=1)
        rotation = fit_rigid_transform(measured_m, flange)[:3, :3]
        return make_transform(
            rotation, (subset.transform_offsets_to_base(offsets_m) - subset.markers_m @ rotation.T).mean(axis=(0, 1))
        )

    pose = solve_pose(poses)
    indices = np.arange(len(poses))
    held_out = np.concatenate(
        [poses[k : k + 1].compute_residuals_m(solve_pose(poses[indices != k]), offsets_m) for k in indices]
    )
    fit_residuals_m = _compute_rms_per_pose(poses.compute_residuals_m(pose, offsets_m))
    fit = HandEyeFit(
        pose, offsets_m, fit_residuals_m, _compute_rms_per_pose(held_out), indices >= 0, estimate_scale(poses)
    )
    _check_scale(fit.scale)
    _check_residual(fit)
    return fit


def fit_free_poses(poses: HandEyePoses) -> HandEyeFit:
    """Fit the camera's pose and the marker offsets by least squares. Raise `InputError` if `poses` are inadequate."""
    is_inlier = np.ones(len(poses), bool)
    while True:
        _check_pose_diversity(poses[is_inlier])
        pose, offsets_m, uncertainty_m = _solve_least_squares(poses[is_inlier])
        fit_residuals_m = _compute_rms_per_pose(poses.compute_residuals_m(pose, offsets_m))
        held_out_m = fit_residuals_m.copy()
        held_out_m[is_inlier] = _cross_validate(poses[is_inlier])
        # An outlier biases the fit, so remove only the worst poses, then evaluate the others again.
        errors_m = np.where(is_inlier, held_out_m * fit_residuals_m, 0) ** 0.5
        is_worst = errors_m >= max(0.9 * errors_m.max(), 0.001)
        if not is_worst.any() or (is_inlier & ~is_worst).sum() < max(_MIN_INLIER_COUNT, 0.75 * len(poses)):
            break
        remaining_poses = poses[is_inlier & ~is_worst]
        if held_out_m[is_worst].min() < 5 * np.median(_cross_validate(remaining_poses)):
            break
        is_inlier &= ~is_worst
    fit = HandEyeFit(pose, offsets_m, fit_residuals_m, held_out_m, is_inlier, estimate_scale(poses[is_inlier]))
    _check_scale(fit.scale)
    _check_residual(fit)
    if not uncertainty_m < _MAX_UNCERTAINTY_M:
        raise InputError(f"these poses leave positions uncertain by {uncertainty_m * 1e3:.1f} mm. {COLLECTION_HINT}")
    disagreement_rad = compute_rotation_angle(pose, _solve_linear(poses[is_inlier])[0])
    if disagreement_rad > _MAX_SOLVER_DIFFERENCE_RAD:
        raise InputError(f"two solvers differ by {np.degrees(disagreement_rad):.1f}° on these poses. {COLLECTION_HINT}")
    return fit


def _build_regressors(poses: HandEyePoses) -> tuple[Array, Array]:
    """Return each marker's flange position, and the matrix that maps (t, offsets) to t - R_flange offset."""
    pose_count, marker_count, _ = poses.markers_m.shape
    rotations = np.einsum("ab,nij->naibj", np.eye(marker_count), -poses.base_from_flange[:, :3, :3])
    regressors = np.hstack(
        [np.tile(np.eye(3), (pose_count * marker_count, 1)), rotations.reshape(-1, 3 * marker_count)]
    )
    return poses.base_from_flange[:, :3, 3].repeat(marker_count, axis=0), regressors


def _solve_linear(poses: HandEyePoses) -> tuple[Array, Array]:
    """Solve R marker + t - R_flange offset = flange position, which is linear if R is unconstrained."""
    measured_m = (poses.markers_m - poses.markers_m.mean(axis=(0, 1))).reshape(-1, 3)
    flange, regressors = _build_regressors(poses)
    rotation_regressors = np.einsum("ij,nk->nijk", np.eye(3), measured_m).reshape(-1, 9)
    rotation = find_nearest_rotation(
        np.linalg.lstsq(np.hstack([rotation_regressors, regressors]), flange.ravel())[0][:9].reshape(3, 3)
    )
    solution = np.linalg.lstsq(regressors, (flange - poses.markers_m.reshape(-1, 3) @ rotation.T).ravel())[0]
    return make_transform(rotation, solution[:3]), solution[3:].reshape(-1, 3).astype(float)


def _solve_least_squares(
    poses: HandEyePoses, estimate: tuple[Array, Array] | None = None
) -> tuple[Array, Array, float]:
    """Return the pose, the offsets, and the standard deviation of a position 100 mm from the markers' centroid."""
    initial_pose, offsets_m = estimate or _solve_linear(poses)
    centroid_m = transform_points(initial_pose, poses.markers_m).mean(axis=(0, 1))

    def perturb_pose(delta: Array) -> Array:
        rotation = Rotation.from_rotvec(delta[:3]).as_matrix()
        return make_transform(rotation, centroid_m - rotation @ centroid_m + delta[3:6]) @ initial_pose

    def compute_residuals(delta: Array) -> Array:
        return poses.compute_residuals_m(perturb_pose(delta), offsets_m + delta[6:].reshape(-1, 3)).ravel()

    solution = least_squares(compute_residuals, np.zeros(6 + offsets_m.size), max_nfev=15, gtol=1e-12)
    degrees_of_freedom = len(solution.fun) - len(solution.x)
    variance = 2 * solution.cost / max(degrees_of_freedom - 2, 1e-3)  # that of Student's t, as the noise is estimated
    variances = variance * np.diag(np.linalg.inv(solution.jac.T @ solution.jac + 1e-12 * np.eye(len(solution.x))))
    uncertainty_m = float(np.sqrt(0.1**2 * variances[:3].sum() + variances[3:6].sum()))
    return perturb_pose(solution.x), offsets_m + solution.x[6:].reshape(-1, 3), uncertainty_m


def estimate_scale(poses: HandEyePoses) -> ScaleEstimate:
    """Regress R marker = ratio * flange position + R_flange offset + t, with the scale-free R of `_solve_linear`."""
    rotated_markers_m = (poses.markers_m @ _solve_linear(poses)[0][:3, :3].T).ravel()
    flange_m, regressors = _build_regressors(poses)
    design = np.column_stack([(flange_m - flange_m.mean(axis=0)).ravel(), regressors])
    pseudoinverse = np.linalg.pinv(design, rtol=1e-3)  # in one attitude, the offsets cannot be separated from t
    coefficients = pseudoinverse @ rotated_markers_m
    residuals_m = rotated_markers_m - design @ coefficients
    degrees_of_freedom = max(1.0, len(residuals_m) - np.sum(design * pseudoinverse.T) - 3)  # R takes 3
    standard_error = np.sqrt(np.sum(residuals_m**2) / degrees_of_freedom) * np.linalg.norm(pseudoinverse[0])
    ratio = float(coefficients[0])
    return ScaleEstimate(
        ratio,
        float(standard_error),
        np.sqrt(3) * _compute_rms(residuals_m) / ratio if ratio > 0 else np.inf,
        degrees_of_freedom,
    )


def _cross_validate(poses: HandEyePoses) -> Array:
    folds = np.arange(len(poses)) % _MAX_FOLD_COUNT
    errors_m = np.empty(len(poses))
    estimate = _solve_linear(poses)  # a fold of few poses does not determine the linear solution
    for fold in set(folds):
        errors_m[folds == fold] = _compute_rms_per_pose(
            poses[folds == fold].compute_residuals_m(*_solve_least_squares(poses[folds != fold], estimate)[:2])
        )
    return errors_m


def _compute_rms_per_pose(residuals_m: Array) -> Array:
    return np.sqrt(np.mean(np.sum(residuals_m**2, axis=2), axis=1))


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _check_spread(poses: HandEyePoses) -> None:
    positions_m = poses.markers_m.mean(axis=1)
    if (spread_m := np.linalg.svd(positions_m - positions_m.mean(axis=0))[1][-1] / np.sqrt(len(poses))) < _MIN_SPREAD_M:
        raise InputError(f"the markers stay within {spread_m * 1e3:.1f} mm RMS of one plane. {COLLECTION_HINT}")


def _check_pose_diversity(poses: HandEyePoses) -> None:
    if len(poses) < MIN_POSE_COUNT:
        raise InputError(f"there are {len(poses)} free poses, and {MIN_POSE_COUNT} are needed. {COLLECTION_HINT}")
    rotations = poses.base_from_flange[:, :3, :3]
    # An offset along an axis that never tilts is indistinguishable from the camera's translation.
    tilt_rad = np.linalg.svd((rotations - rotations.mean(axis=0)).reshape(-1, 3), compute_uv=False)[-1] / np.sqrt(
        len(poses)
    )
    if tilt_rad < _MIN_TILT_RAD:
        raise InputError(f"one of the flange's axes tilts by only {np.degrees(tilt_rad):.1f}° RMS. {COLLECTION_HINT}")
    _check_spread(poses)


def _check_scale(scale: ScaleEstimate) -> None:
    """Raise `InputError` if the scale error is large, is statistically significant, and explains the residuals."""
    error = abs(scale.ratio - 1)
    significant_error = stdtrit(scale.degrees_of_freedom, ndtr(3)) * scale.standard_error  # 3 sigma, for few poses too
    if error > max(_MAX_SCALE_ERROR, significant_error) and scale.rms_m <= _MAX_HELD_OUT_ERROR_M:
        raise InputError(
            f"the camera's lengths are {100 * error:.1f} % too {'long' if scale.ratio > 1 else 'short'}: they are "
            f"{scale.ratio:.4f} ± {scale.standard_error:.4f} times the arm's, and the limit is "
            f"{100 * _MAX_SCALE_ERROR:g} %. Check the units and the board's size: these poses fit a --square-mm of "
            f"{1 / scale.ratio:.4f} times the one given to `steadyhand calibrate stereo`. Then calibrate both again"
        )


def _check_residual(fit: HandEyeFit) -> None:
    if not fit.held_out_rms_m <= _MAX_HELD_OUT_ERROR_M:
        raise InputError(
            f"the camera and the arm disagree by {fit.held_out_rms_m * 1e3:.1f} mm on held-out poses. Check the units, "
            "the convention for rotations, the stereo calibration, and that neither camera nor marker moved"
        )
