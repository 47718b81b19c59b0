"""The convex combination of several experts' forecasts that minimises the recent squared error."""

import numpy as np

from ..kernel import Array, kernel
from .frame import EXPERT_COUNT, Frame
from .training_samples import LEAD_COUNT, SLOT_COUNT

_SCORED_LEAD_COUNT = 7
_ERROR_WINDOW = 100 * _SCORED_LEAD_COUNT  # in labels
_SCALE_WINDOW = 5 * _SCORED_LEAD_COUNT
_REGULARIZATION = 0.05


class ForecastEnsemble:
    def __init__(self) -> None:
        self._pending_forecasts_m = np.zeros((SLOT_COUNT, EXPERT_COUNT, LEAD_COUNT, 3))
        self._weights = np.full(EXPERT_COUNT, 1 / EXPERT_COUNT)
        self._error_products = np.zeros((EXPERT_COUNT, EXPERT_COUNT))
        self._mean_error_m2 = 1e-18

    def blend_forecasts(self, frames: np.ndarray) -> None:
        """For each `Frame`, update the weights from its labels, and add the blend of its forecasts to its curve."""
        self._mean_error_m2 = _blend_forecasts(
            frames, self._pending_forecasts_m, self._weights, self._mean_error_m2, self._error_products
        )


@kernel
def _blend_forecasts(
    frames: np.ndarray, pending_forecasts_m: Array, weights: Array, mean_error_m2: float, error_products: Array
) -> float:
    for frame_index in range(len(frames)):
        frame: Frame = frames[frame_index]
        mean_error_m2 = _accumulate_error_products(pending_forecasts_m, frame, weights, mean_error_m2, error_products)
        _run_coordinate_descent(error_products, weights)
        for expert in range(EXPERT_COUNT):
            for lead in range(LEAD_COUNT):
                for axis in range(3):
                    forecast_m = frame["forecasts_m"][expert, lead, axis]
                    pending_forecasts_m[frame["sample_count"] % SLOT_COUNT, expert, lead, axis] = forecast_m
                    frame["curve_m"][lead + 1, axis] += weights[expert] * forecast_m
    return mean_error_m2


@kernel
def _accumulate_error_products(
    forecast_m: Array,
    frame: Frame,
    weights: Array,
    mean_error_m2: float,
    error_products: Array,
) -> float:
    """Accumulate products of the experts' errors, each divided by the running `mean_error_m2`, and return that mean.

    Without the normalisation, one second of large errors would determine the weights for the next minute.
    """
    true_m = frame["labels_m"]
    for lead in range(_SCORED_LEAD_COUNT):
        for sample_index in range(frame["previous_label_counts"][lead], frame["label_counts"][lead]):
            slot = sample_index % SLOT_COUNT
            if np.isnan(true_m[slot, lead, 0]):
                continue
            error_m2 = 1e-18
            for a in range(EXPERT_COUNT):
                for axis in range(3):
                    error_m2 += weights[a] * (forecast_m[slot, a, lead, axis] - true_m[slot, lead, axis]) ** 2
            mean_error_m2 += (error_m2 - mean_error_m2) / _SCALE_WINDOW
            for a in range(EXPERT_COUNT):
                for b in range(EXPERT_COUNT):
                    error_products[a, b] *= 1 - 1 / _ERROR_WINDOW
                    for axis in range(3):
                        error_a_m = forecast_m[slot, a, lead, axis] - true_m[slot, lead, axis]
                        error_b_m = forecast_m[slot, b, lead, axis] - true_m[slot, lead, axis]
                        error_products[a, b] += error_a_m * error_b_m / mean_error_m2
    return mean_error_m2


@kernel
def _run_coordinate_descent(error_products: Array, weights: Array) -> None:
    """Run an exact line search on each pair of `weights`. `_REGULARIZATION` spreads weight among similar experts."""
    for a in range(len(weights)):
        for b in range(a):
            gradient = _REGULARIZATION * (error_products[a, a] * weights[a] - error_products[b, b] * weights[b])
            for c in range(len(weights)):
                gradient += (error_products[a, c] - error_products[b, c]) * weights[c]
            curvature = (1 + _REGULARIZATION) * (error_products[a, a] + error_products[b, b]) - 2 * error_products[a, b]
            weight_step = min(max(gradient / (curvature + 1e-30), -weights[b]), weights[a])
            weights[a] -= weight_step
            weights[b] += weight_step
