"""A linear forecast from recent position differences. It extrapolates to larger or slower motion than its data."""

import numpy as np
from scipy.linalg.lapack import dposv

from ..kernel import Array, kernel
from .frame import Frame
from .training_samples import LEAD_COUNT, SLOT_COUNT

ORDER = 20
FORGETTING_FACTOR = 0.999
_PRIOR = np.exp(0.1 * np.arange(ORDER))[::-1].repeat(3)  # regularises longer lags more


class Autoregression:
    """Least squares with exponential forgetting, solved again for each frame to avoid covariance wind-up."""

    def __init__(self) -> None:
        self._differences_m = np.zeros((SLOT_COUNT, 3 * ORDER))
        self._gram = np.zeros((3 * ORDER, 3 * ORDER))
        self._cross_products = np.zeros((3 * ORDER, 3 * LEAD_COUNT))
        self._total_weight = 1.0
        self._matrix = np.zeros_like(self._gram)

    def compute_forecasts(self, frames: np.ndarray, expert_index: int) -> None:
        """Fill each `Frame`'s forecast `expert_index`, and learn from it."""
        forecasts_m = frames["forecasts_m"]
        for frame_index, sample_count in enumerate(frames["sample_count"].tolist()):
            self._total_weight = _update_normal_equations(
                frames,
                frame_index,
                self._differences_m,
                self._gram,
                self._cross_products,
                self._total_weight,
                self._matrix,
            )
            differences_m = self._differences_m[sample_count % SLOT_COUNT]
            solution = dposv(self._matrix.T, differences_m, lower=True, overwrite_a=True)[1]
            forecasts_m[frame_index, expert_index].flat = solution @ self._cross_products


@kernel(fastmath={"contract"})
def _update_normal_equations(
    frames: np.ndarray,
    frame_index: int,
    differences_m: Array,
    gram: Array,
    cross_products: Array,
    total_weight: float,
    matrix: Array,
) -> float:
    """Add the frame's labels, store its differences, and set `matrix` to the regularised `gram`. Return the weight."""
    frame: Frame = frames[frame_index]
    for sample_index in range(frame["previous_label_counts"][-1], frame["label_counts"][-1]):
        slot = sample_index % SLOT_COUNT
        if np.isnan(frame["labels_m"][slot, -1, -1]):
            continue
        total_weight = FORGETTING_FACTOR * total_weight + 1
        for i in range(3 * ORDER):
            difference_m = differences_m[slot, i]
            for j in range(3 * ORDER):
                gram[i, j] = FORGETTING_FACTOR * gram[i, j] + difference_m * differences_m[slot, j]
            for lead in range(LEAD_COUNT):
                for axis in range(3):
                    j = 3 * lead + axis
                    cross_products[i, j] = (
                        FORGETTING_FACTOR * cross_products[i, j] + difference_m * frame["labels_m"][slot, lead, axis]
                    )
    mean_square_m2 = (gram[-3, -3] + gram[-2, -2] + gram[-1, -1]) / total_weight + 1e-12
    window_m = frame["window_m"]
    for i in range(3 * ORDER):
        lag = i // 3 - ORDER
        differences_m[frame["sample_count"] % SLOT_COUNT, i] = window_m[lag, i % 3] - window_m[lag - 1, i % 3]
        for j in range(3 * ORDER):
            matrix[i, j] = gram[i, j]
        matrix[i, i] += mean_square_m2 * _PRIOR[i]
    return total_weight
