"""A forecast curve: evenly spaced positions from the latest sample on, interpolated by a cubic spline.

Every curve spans `HORIZON_S`, so the caller chooses the lead when sampling it, and may change it on every tick.
"""

import numpy as np

from ..geometry import Vector
from ..kernel import Array, kernel

KNOT_COUNT = 16
KNOT_INTERVAL_S = 0.04
HORIZON_S = (KNOT_COUNT - 1) * KNOT_INTERVAL_S
LEADS_S = np.arange(KNOT_COUNT) * KNOT_INTERVAL_S


def _compute_slope_weights() -> Array:
    """Return the matrix whose row k maps the knots to the not-a-knot spline's slope at knot k, per knot interval."""
    left = 4 * np.eye(KNOT_COUNT) + np.eye(KNOT_COUNT, k=1) + np.eye(KNOT_COUNT, k=-1)
    right = 3 * (np.eye(KNOT_COUNT, k=1) - np.eye(KNOT_COUNT, k=-1))
    left[0, :2] = (1, 2)
    right[0, :3] = (-2.5, 2, 0.5)
    left[-1, -2:] = (2, 1)
    right[-1, -3:] = (-0.5, -2, 2.5)
    return np.linalg.solve(left, right).astype(float)


_SLOPE_WEIGHTS = _compute_slope_weights()


@kernel
def sample_curve(curve: Array, lead_s: float) -> Vector:
    """Return the position `lead_s` after the first knot. `lead_s` is clamped to [0, HORIZON_S]."""
    knot_position = min(lead_s / KNOT_INTERVAL_S, KNOT_COUNT - 1.0) if lead_s > 0.0 else 0.0
    k = min(int(knot_position), KNOT_COUNT - 2)
    return (
        _evaluate_hermite(curve, 0, k, knot_position - k),
        _evaluate_hermite(curve, 1, k, knot_position - k),
        _evaluate_hermite(curve, 2, k, knot_position - k),
    )


@kernel
def _evaluate_hermite(curve: Array, axis: int, k: int, u: float) -> float:
    start = curve[k, axis]
    start_slope = 0.0
    end_slope = 0.0
    for j in range(KNOT_COUNT):
        start_slope += _SLOPE_WEIGHTS[k, j] * (curve[j, axis] - start)
        end_slope += _SLOPE_WEIGHTS[k + 1, j] * (curve[j, axis] - start)
    delta = curve[k + 1, axis] - start
    quadratic = 3.0 * delta - 2.0 * start_slope - end_slope
    cubic = start_slope + end_slope - 2.0 * delta
    return start + u * (start_slope + u * (quadratic + u * cubic))
