"""Fits the shape model to a log by robust least squares, with the optional effects that cross-validation supports."""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ..kernel import Array
from .shape import PLAY_RADII_RAD, Shape
from .shape_layout import ShapeLog, estimate_layout
from .shape_parameters import ShapeParameters, TipPredictor

EFFECTS = {
    "hysteresis": "hysteresis_gains",
    "gravity": "gravity_factor",
    "routing twist": "routing_twists_rad",
    "tendon clearance": "shortenings_m",
    "nonlinear bending": "cubic_gains",
}
"""The optional effects, each with its parameter. Without the effect, that keeps its initial value."""

_LOGARITHMIC_KEYS = ("tendon_radii_m", "tendon_stiffnesses_n_m", "lengths_m", "stiffnesses_nm")
_MAX_ROW_COUNT = 2000
_FOLD_COUNT = 6
_INDEPENDENT_ROW_COUNT = 100  # neighbouring rows share their errors, so more rows must not outweigh the priors
_COST_PER_EFFECT = 0.01  # the fraction by which an effect must lower the held-out loss
_DIFFERENCE_STEP = 1e-3  # of a prior's standard deviation
_MAX_HELD_OUT_FRACTION = 0.08  # of the robot's length
_INITIAL_STIFFNESS_RATIO = 10.0  # of a tendon to the backbone


@dataclass(frozen=True)
class ShapeFit:
    parameters: ShapeParameters
    log_from_base: Array
    """3 x 4."""
    effects: tuple[str, ...]
    held_out_mean_error_m: float


class _Solution(NamedTuple):
    """The priors' standard deviations are the unit of `deviations`. The Jacobian has a column for every parameter."""

    deviations: Array
    residuals: Array
    jacobian: Array


def predict_log(shape: Shape, passages: Array, fit: ShapeFit, displacements_m: Array) -> Array:
    """Return the tips in the log's frame, from the displacements alone. The hysteresis starts without history."""
    tips_m = TipPredictor(shape, passages, displacements_m).predict_tips(fit.parameters)
    return tips_m @ fit.log_from_base[:, :3].T + fit.log_from_base[:, 3]


def fit_shape(
    log: ShapeLog,
    shape: Shape,
    passages: Array,
    encoder_map: Array,
    angles_rad: Array,
    report_progress: Callable[[float, str], None],
) -> ShapeFit:
    """Fit `log`, starting from the rig's uncalibrated `shape` and tendon `angles_rad`. It may raise `InputError`."""
    lengths_m = shape["length_m"][: shape["segment_count"]]
    radii_m = shape["tendon_radius_m"][passages.sum(axis=1).astype(int) - 1]
    layout = estimate_layout(log, passages, encoder_map, angles_rad, radii_m, lengths_m)
    log = _decimate_log(log)
    rotation = layout.log_from_base[:, :3]
    origin_m = layout.log_from_base[:, 3]
    problem = _Problem(
        ShapeLog(log.displacements_m, (log.tips_m - origin_m) @ rotation),
        TipPredictor(shape, passages, log.displacements_m),
        _build_priors(shape, layout.tendon_angles_rad, radii_m),
    )
    report_progress(0.05, "geometry")
    solution = problem.solve((), np.zeros(len(problem.keys)))
    report_progress(0.35, "all effects")
    solution = problem.solve(EFFECTS, solution.deviations)
    subsets = [subset for size in range(len(EFFECTS) + 1) for subset in itertools.combinations(EFFECTS, size)]
    effects = min(
        subsets, key=lambda subset: problem.cross_validate(solution, subset)[0] * (1 + _COST_PER_EFFECT * len(subset))
    )
    report_progress(0.75, "selected effects")
    solution = problem.solve(effects, solution.deviations)

    fold_deviations = problem.cross_validate(solution, effects)[1]
    errors_m = [
        problem.compute_errors(deviations)[fold]
        for deviations, fold in zip(fold_deviations, problem.folds, strict=True)
    ]
    held_out_m = float(np.linalg.norm(np.concatenate(errors_m), axis=1).mean())
    if not held_out_m < _MAX_HELD_OUT_FRACTION * lengths_m.sum():
        raise InputError(
            f"the model misses held-out rows by {1e3 * held_out_m:.3g} mm on average; check that the rows are in order "
            "of time, that the columns go segment by segment, and that the robot is at rest in each row"
        )
    parameters = problem.build_parameters(solution.deviations)
    wound_m = log.displacements_m[:, : len(passages)]
    parameters["tendon_surpluses_m"] = np.median(wound_m - wound_m @ np.linalg.pinv(encoder_map) @ encoder_map, axis=0)
    if np.array_equal(layout.log_from_base, np.eye(3, 4)):
        return ShapeFit(parameters, layout.log_from_base, effects, held_out_m)
    # In a tracker's frame, the fitted pose of the root is the base's pose.
    origin_m = origin_m + rotation @ parameters["root_position_m"]
    rotation = rotation @ Rotation.from_rotvec(parameters["root_rotation_rad"]).as_matrix()
    parameters["root_position_m"] = parameters["root_rotation_rad"] = np.zeros(3)
    return ShapeFit(parameters, np.column_stack([rotation, origin_m]), effects, held_out_m)


def _decimate_log(log: ShapeLog) -> ShapeLog:
    """Keep at most `_MAX_ROW_COUNT` rows with a tip, evenly spaced along the motors' path."""
    if len(log.tips_m) <= _MAX_ROW_COUNT:
        return log
    path_m = np.linalg.norm(np.diff(log.displacements_m, axis=0, prepend=log.displacements_m[:1]), axis=1).cumsum()
    candidates = np.flatnonzero(log.has_tip)
    distances_m = np.linspace(0, path_m[candidates[-1]], _MAX_ROW_COUNT)
    rows = candidates[np.unique(np.searchsorted(path_m[candidates], distances_m))]
    return ShapeLog(log.displacements_m[rows], log.tips_m[rows])


def _build_priors(shape: Shape, angles_rad: Array, radii_m: Array) -> dict[str, tuple[Array, Array]]:
    """Return each parameter's initial value and standard deviation, which is relative for `_LOGARITHMIC_KEYS`."""
    count = shape["segment_count"]
    lengths_m = shape["length_m"][:count]
    stiffnesses_nm = shape["stiffness_nm"][:count]
    segment_radii_m = shape["tendon_radius_m"][:count]
    length_m = lengths_m.sum()
    after_first = np.arange(count) > 0
    priors = {
        "tendon_angles_rad": (angles_rad, 0.2),
        "tendon_radii_m": (radii_m, 0.1),
        "tendon_offsets_m": (0.1 * radii_m, 0.2 * radii_m),
        "tendon_stiffnesses_n_m": (_INITIAL_STIFFNESS_RATIO * stiffnesses_nm / segment_radii_m**2, 2.0),
        "lengths_m": (lengths_m, 0.05),
        "stiffnesses_nm": (stiffnesses_nm, 0.3 * after_first),
        "rest_bends_rad": (np.zeros((count, 2)), 0.1),
        "routing_twists_rad": (np.zeros(count), 0.1 * after_first),
        "shortenings_m": (shape["softening_m"][:count] / 2, 0.05 * segment_radii_m),
        "cubic_gains": (shape["cubic_gain"][:count], 0.05),
        "hysteresis_gains": (np.zeros((count, len(PLAY_RADII_RAD))), 0.3),
        "gravity_factor": (np.zeros(()), 1.0),
        "root_position_m": (np.zeros(3), 0.05 * length_m),
        "root_rotation_rad": (np.zeros(3), np.array([0.05, 0.05, 0.0])),  # the tendons' angles include the yaw
        "tip_offset_m": (np.zeros(3), 0.02 * length_m),
    }
    return {key: (np.array(value), np.broadcast_to(spread, np.shape(value))) for key, (value, spread) in priors.items()}


class _Problem:
    def __init__(self, log: ShapeLog, predictor: TipPredictor, priors: dict[str, tuple[Array, Array]]) -> None:
        self._has_tip = log.has_tip
        self._tips_m = log.tips_m[self._has_tip]
        self._predictor = predictor
        self._priors = priors
        self._length_m = priors["lengths_m"][0].sum()
        self._has_spread = np.concatenate([spread.ravel() > 0 for _, spread in priors.values()])
        self.keys = np.array([key for key, (value, _) in priors.items() for _ in range(value.size)])
        """The key of each scalar parameter."""
        self.folds = np.array_split(np.arange(len(self._tips_m)), _FOLD_COUNT)
        """Contiguous, because a row's neighbours would predict it too well."""

    def build_parameters(self, deviations: Array) -> ShapeParameters:
        parameters = {}
        for key, (value, spread) in self._priors.items():
            change = spread * deviations[self.keys == key].reshape(value.shape)
            parameters[key] = value * np.exp(change) if key in _LOGARITHMIC_KEYS else value + change
        return cast(ShapeParameters, parameters)

    def compute_errors(self, deviations: Array) -> Array:
        """A row without an equilibrium is wrong by the robot's length."""
        tips_m = self._predictor.predict_tips(self.build_parameters(deviations))[self._has_tip]
        return np.nan_to_num(tips_m - self._tips_m, nan=self._length_m)

    def solve(self, effects: Collection[str], initial: Array) -> _Solution:
        """Minimise a pseudo-Huber loss, whose scale is the median error at `initial`, plus the Gaussian priors."""
        is_free = self._select_free(effects)
        selection = np.eye(len(initial))[:, is_free]
        median_m = max(np.median(np.linalg.norm(self.compute_errors(initial), axis=1)), 2e-4 * self._length_m)
        noise_m = median_m * math.sqrt(max(len(self._tips_m) / _INDEPENDENT_ROW_COUNT, 1.0))

        def compute_residuals(free: Array) -> Array:
            errors_m = self.compute_errors(selection @ free)
            weights = (1 + (errors_m**2).sum(axis=1, keepdims=True) / median_m**2) ** -0.25
            return np.concatenate([(weights * errors_m).ravel() / noise_m, free])

        def compute_jacobian(free: Array) -> Array:
            residuals = compute_residuals(free)
            moved = [compute_residuals(free + step) for step in _DIFFERENCE_STEP * np.eye(len(free))]
            return (np.array(moved) - residuals).T / _DIFFERENCE_STEP

        result = least_squares(compute_residuals, initial[is_free], compute_jacobian, ftol=3e-3, max_nfev=25)
        data = slice(self._tips_m.size)
        return _Solution(selection @ result.x, result.fun[data], result.jac[data] @ selection.T)

    def cross_validate(self, solution: _Solution, effects: Collection[str]) -> tuple[float, list[Array]]:
        """Return the held-out loss with `effects`, and the parameters without each fold, linearised at `solution`."""
        is_free = self._select_free(effects)
        jacobian = solution.jacobian[:, is_free]
        targets = solution.jacobian @ solution.deviations - solution.residuals
        information = jacobian.T @ jacobian + np.eye(is_free.sum())
        loss = 0.0
        fold_deviations = []
        for fold in self.folds:
            rows = slice(3 * fold[0], 3 * fold[-1] + 3)
            deviations = np.zeros(len(is_free))
            deviations[is_free] = np.linalg.solve(
                information - jacobian[rows].T @ jacobian[rows], jacobian.T @ targets - jacobian[rows].T @ targets[rows]
            )
            loss += float(((solution.jacobian[rows] @ deviations - targets[rows]) ** 2).sum())
            fold_deviations.append(deviations)
        return loss, fold_deviations

    def _select_free(self, effects: Collection[str]) -> np.ndarray:
        fixed_keys = [key for effect, key in EFFECTS.items() if effect not in effects]
        return self._has_spread & ~np.isin(self.keys, fixed_keys)
