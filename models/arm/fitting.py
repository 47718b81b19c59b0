"""The nearest path to a track that keeps an arm's joints within limits on speed, acceleration and jerk.

On a uniform cubic B-spline, those three are bounded by the first three differences of the control points, so the fit
is a quadratic programme. Its equations are banded, and an interior-point method solves it in time linear in its length.
"""

import numpy as np
from scipy.linalg import solveh_banded

from ..kernel import Array

_KNOT_STENCIL = np.array([1, 4, 1]) / 6
_DIFFERENCE_STENCILS = (np.array([-1.0, 1]), np.array([1.0, -2, 1]), np.array([-1.0, 3, -3, 1]))
_BAND_COUNT = 12  # four control points of three axes
_CONSTRAINT_SIGNS = np.array([1.0, -1.0])[:, None, None]
_BOUNDARY_WEIGHT = 1e4


def fit_control_points(points_m: Array, knot_s: float, rad_per_m: Array, limits: Array) -> Array:
    """Return the n + 2 control points of a spline fitted to n evenly spaced points, from the first, rest to rest.

    `rad_per_m`, of shape (joints, 3), maps a displacement to joint angles. `limits` has shape (3, joints).
    """
    target_mm = points_m * 1e3
    control_count = len(points_m) + 2
    point_weights = np.ones((len(points_m), 1))
    point_weights[0] = _BOUNDARY_WEIGHT
    # Each constraint is |difference @ row| * constraint_scale <= 1.
    rows = [rad_per_m * 1e-3 / (limit[:, None] * knot_s**order) for order, limit in enumerate(limits, 1)]
    constraint_scale_table = np.ones((3, control_count, 1))
    constraint_scale_table[0, [0, 1, control_count - 3, control_count - 2]] = (
        _BOUNDARY_WEIGHT  # zero speed at both ends
    )
    constraint_scales = [
        constraint_scale[: control_count - order] for order, constraint_scale in enumerate(constraint_scale_table, 1)
    ]
    constraints = list(zip(_DIFFERENCE_STENCILS, rows, constraint_scales, strict=True))

    control_mm = np.zeros((control_count, 3))
    slacks = [np.ones((2, len(constraint_scale), len(rad_per_m))) for constraint_scale in constraint_scales]
    duals = [slack * (0.1 * np.abs(target_mm).max() + 1e-3) for slack in slacks]
    for _ in range(100):
        duality_gap = np.mean([np.mean(slack * dual) for slack, dual in zip(slacks, duals, strict=True)])
        if duality_gap < 1e-6:
            break
        barrier = 0.2 * duality_gap
        bands = np.zeros((_BAND_COUNT, 3 * control_count))
        right_hand_side = np.zeros((control_count, 3))
        _add_blocks(bands, _KNOT_STENCIL, point_weights[:, :, None] * np.eye(3))
        _add_stencil_transpose(
            right_hand_side, _KNOT_STENCIL, point_weights * (target_mm - _apply_stencil(_KNOT_STENCIL, control_mm))
        )
        for (stencil, row, constraint_scale), slack, dual in zip(constraints, slacks, duals, strict=True):
            _add_blocks(
                bands,
                stencil,
                np.tensordot((dual / slack).sum(0) * constraint_scale**2, _compute_outer_products(row), 1),
            )
            _add_stencil_transpose(
                right_hand_side, stencil, -((_CONSTRAINT_SIGNS * barrier / slack).sum(0) * constraint_scale) @ row
            )
        step_mm = solveh_banded(bands, right_hand_side.ravel(), lower=True).reshape(-1, 3)

        slack_steps = [
            -_CONSTRAINT_SIGNS * (_apply_stencil(stencil, step_mm) @ row.T * constraint_scale)
            for stencil, row, constraint_scale in constraints
        ]
        dual_steps = [(barrier - p * change) / s - p for s, p, change in zip(slacks, duals, slack_steps, strict=True)]
        changes = list(zip(slacks + duals, slack_steps + dual_steps, strict=True))
        step_length = 1 / max(1.0, *(np.max(-change / value) / 0.98 for value, change in changes))
        control_mm += step_length * step_mm
        for value, change in changes:
            value += step_length * change
    return (control_mm - _apply_stencil(_KNOT_STENCIL, control_mm[:3])) * 1e-3 + points_m[0]


def _compute_outer_products(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]


def _apply_stencil(stencil: Array, values: Array) -> Array:
    output_count = len(values) - len(stencil) + 1
    return np.sum([weight * values[k : k + output_count] for k, weight in enumerate(stencil)], axis=0)


def _add_stencil_transpose(total: Array, stencil: Array, values: Array) -> None:
    """Add the transpose of `_apply_stencil`, applied to `values`, to `total`."""
    for k, weight in enumerate(stencil):
        total[k : k + len(values)] += weight * values


def _add_blocks(bands: Array, stencil: Array, blocks: Array) -> None:
    """Add stencilᵀ · blocks · stencil to the lower bands of a symmetric matrix."""
    for row in range(3 * len(stencil)):
        for column in range(row + 1):
            weight = stencil[row // 3] * stencil[column // 3]
            bands[row - column, column::3][: len(blocks)] += weight * blocks[:, row % 3, column % 3]
