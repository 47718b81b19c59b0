"""What the patch looks like, and whether an alignment has found it uncovered."""

import math
from typing import NamedTuple

import numpy as np

from ...kernel import Array, kernel
from .alignment import CELL_SIZE, Alignment, sample_template
from .filtering import FloatImage, Window
from .search import make_search_image

FINE_CELL_COUNT = 8
COARSE_CELL_COUNT = 4
_AVERAGED_FRAME_COUNT = 50
_MIN_CELL_CORRELATION = 0.3
_MIN_CELL_AGREEMENT = 0.55
_CORRELATION_SMOOTHING = 0.02
_CENTRE_SIGMA = 0.2  # in units of half the patch's size
_OVERALL_SIGMA = 0.6


class Agreement(NamedTuple):
    """An alignment's correlations as fractions of the usual ones."""

    overall: float
    centre: float
    visible_fraction: float
    """Of the cells, weighted by their usual correlation: the others are under glints or outside the image."""


class Appearance:
    """The templates average the first frames, which removes noise and highlights. They then stay, so nothing drifts."""

    def __init__(self, fine_window: Window, coarse_window: Window, warp: Array) -> None:
        self.fine = sample_template(fine_window, warp, FINE_CELL_COUNT)
        self.coarse = sample_template(coarse_window, warp, COARSE_CELL_COUNT)
        self._fine_counts = np.isfinite(self.fine).astype(np.float32)
        self._coarse_counts = np.isfinite(self.coarse).astype(np.float32)
        self._frame_count = 1
        self._update_search_image()

    def add_frame(self, fine: FloatImage, coarse_window: Window, alignment: Alignment) -> None:
        """Average in the matching cells of a frame whose fine template is `fine`."""
        if self._frame_count >= _AVERAGED_FRAME_COUNT:
            return
        self._frame_count += 1
        is_matched = ~(alignment.correlations < _MIN_CELL_CORRELATION)
        _average_template(self.fine, self._fine_counts, fine, is_matched)
        is_coarse_matched = is_matched.reshape(COARSE_CELL_COUNT, 2, COARSE_CELL_COUNT, 2).sum((1, 3)) >= 3
        coarse = sample_template(coarse_window, alignment.warp, COARSE_CELL_COUNT)
        _average_template(self.coarse, self._coarse_counts, coarse, is_coarse_matched)
        self._update_search_image()

    def _update_search_image(self) -> None:
        cells = self.coarse[:, :, 0].reshape(COARSE_CELL_COUNT, COARSE_CELL_COUNT, CELL_SIZE, CELL_SIZE)
        self.search_image = make_search_image(cells.swapaxes(1, 2).reshape(COARSE_CELL_COUNT * CELL_SIZE, -1))


@kernel(_nrt=False)
def _average_template(mean: FloatImage, counts: FloatImage, template: FloatImage, is_matched: np.ndarray) -> None:
    for row in range(len(mean)):
        for column in range(len(mean)):
            for channel in range(mean.shape[2] if is_matched[row, column] else 0):
                for sample in range(mean.shape[3]):
                    index = row, column, channel, sample
                    if not math.isnan(template[index]):
                        previous = mean[index] if counts[index] else np.float32(0)
                        counts[index] += 1
                        mean[index] = previous + (template[index] - previous) / counts[index]


@kernel(_nrt=False)
def compute_agreement(correlations: Array, usual_correlations: Array) -> Agreement:
    """Regress `correlations` on `usual_correlations`, so that a cell that never correlates counts for nothing."""
    product = 0.0
    energy = 0.0
    visible_energy = 0.0
    total_energy = 0.0
    centre_product = 0.0
    centre_energy = 0.0
    for row in range(FINE_CELL_COUNT):
        for column in range(FINE_CELL_COUNT):
            usual = usual_correlations[row, column]
            total_energy += usual**2
            if not math.isnan(correlations[row, column]):
                radius = math.hypot(2 * row + 1 - FINE_CELL_COUNT, 2 * column + 1 - FINE_CELL_COUNT) / FINE_CELL_COUNT
                centre_weight = math.exp(-0.5 * (radius / _CENTRE_SIGMA) ** 2)
                weight = math.exp(-0.5 * (radius / _OVERALL_SIGMA) ** 2)
                visible_energy += usual**2
                product += weight * usual * correlations[row, column]
                energy += weight * usual**2
                centre_product += centre_weight * usual * correlations[row, column]
                centre_energy += centre_weight * usual**2
    return Agreement(product / energy, centre_product / centre_energy, visible_energy / total_energy)


@kernel(_nrt=False)
def update_usual_correlations(usual_correlations: Array, correlations: Array, frame_count: int) -> None:
    """Move each cell's value toward its latest correlation: a mean of the first frames, and then a slow average."""
    smoothing = max(_CORRELATION_SMOOTHING, 1 / (frame_count + 2))
    for row in range(FINE_CELL_COUNT):
        for column in range(FINE_CELL_COUNT):
            if not math.isnan(correlations[row, column]):
                change = max(correlations[row, column], _MIN_CELL_CORRELATION) - usual_correlations[row, column]
                usual_correlations[row, column] += smoothing * change


@kernel
def mask_unmatched_cells(template: FloatImage, correlations: Array, usual_correlations: Array) -> None:
    """Set to NaN each cell that may show a tool, whose edges would match between the images at the wrong depth.

    A cell is covered if neither it nor its neighbourhood correlates. The tool's edge may lie in any adjacent cell.
    """
    for row in range(FINE_CELL_COUNT):
        for column in range(FINE_CELL_COUNT):
            if not correlations[row, column] < _MIN_CELL_AGREEMENT * usual_correlations[row, column]:
                continue
            template[row, column] = np.nan
            top = max(0, row - 1)
            left = max(0, column - 1)
            surplus = 0.0
            for other_row in range(top, min(row + 2, FINE_CELL_COUNT)):
                for other_column in range(left, min(column + 2, FINE_CELL_COUNT)):
                    correlation = correlations[other_row, other_column]
                    if not math.isnan(correlation):
                        surplus += correlation - _MIN_CELL_AGREEMENT * usual_correlations[other_row, other_column]
            if surplus < 0:
                template[top : row + 2, column] = np.nan
                template[row, left : column + 2] = np.nan
