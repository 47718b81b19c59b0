"""Aligns a template with an image under a quadratic warp, by Gauss-Newton iteration on cells of 8 x 8 samples.

A warp is a 2 x 6 matrix that maps the terms (1, x, y, x^2, x y, y^2) to a pixel. The patch spans -1 to 1 in x and y,
so the first column is the tracked pixel. Each cell has its own gain, and a weight from its own correlation. A cell
that a tool or a highlight covers therefore has almost no influence. The gradients are the template's, as in the
inverse compositional method (Baker and Matthews, 2004).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...cholesky import factorise_cholesky, solve_cholesky
from ...kernel import Array, get_python_function, kernel
from .filtering import FloatImage, Window

CELL_SIZE = 8
TERM_COUNT = 6
_PARAMETER_COUNT = 2 * TERM_COUNT
_CELL_AREA = CELL_SIZE**2
_INDEPENDENT_FRACTION = 0.1  # of the samples, since the filter correlates neighbours
_MIN_DECORRELATION = 0.05  # limits the weight of any one cell
_MAX_CONTRAST_RATIO = 2.0
_MIN_SHARED_FRACTION = 0.6
_FRACTION_BITS = 16
_FIXED_ONE = 1 << _FRACTION_BITS
_ROUNDING_MARGIN = 0.01
_REASSOCIATE = {"reassoc", "contract", "nsz", "arcp"}  # not "nnan": NaN marks a masked sample


class Prior(NamedTuple):
    """A Gaussian prior on the flattened warp."""

    warp: Array
    precision: Array
    extent: float
    """How far from the tracked point a quadratic fits: the sigma of the cells' weights, in units of x and y."""


class Alignment(NamedTuple):
    warp: Array
    correlations: Array
    """Of each cell, reduced where its contrast far exceeds the template's. NaN if it is masked or outside the image."""
    sigma_px: float
    """The estimated standard deviation of the tracked pixel."""


@kernel(forceinline=True)
def _compute_terms(x: float, y: float) -> tuple[float, float, float, float, float, float]:
    return 1.0, x, y, x * x, x * y, y * y


def compute_outline(warp: Array) -> Array:
    """Return pixels along the edge of the patch, in order."""
    angles_rad = np.linspace(0, 2 * math.pi, 32, endpoint=False)
    points = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    points /= np.abs(points).max(1, keepdims=True)
    return np.array([get_python_function(_compute_terms)(x, y) for x, y in points]) @ warp.T


@kernel(forceinline=True)
def _linearise_warp(warp: Array, axis: int, x: float, y: float) -> tuple[float, float, float]:
    """Return the image coordinate `axis` of (x, y), and its derivatives by x and y."""
    row = warp[axis]
    value = row[0] + x * (row[1] + x * row[3] + y * row[4]) + y * (row[2] + y * row[5])
    return value, row[1] + 2 * x * row[3] + y * row[4], row[2] + x * row[4] + 2 * y * row[5]


@kernel(fastmath=_REASSOCIATE, _nrt=False)
def _sample_block(window: Window, warp: Array, x: float, y: float, step: float, samples: FloatImage) -> None:
    """Fill the square `samples` with a grid of spacing `step` about (x, y), or with NaN if it leaves `window`."""
    values = window.values
    u, du_dx, du_dy = _linearise_warp(warp, 0, x, y)
    v, dv_dx, dv_dy = _linearise_warp(warp, 1, x, y)
    size = len(samples)
    half_size = (size - 1) / 2
    bin_step = step / window.bin_px
    centre_u = (u - window.u_px) / window.bin_px
    centre_v = (v - window.v_px) / window.bin_px
    extent_u = half_size * bin_step * (abs(du_dx) + abs(du_dy)) + _ROUNDING_MARGIN
    extent_v = half_size * bin_step * (abs(dv_dx) + abs(dv_dy)) + _ROUNDING_MARGIN
    height, width = window.values.shape
    is_inside = extent_u <= centre_u < width - 1 - extent_u and extent_v <= centre_v < height - 1 - extent_v
    # Fixed-point coordinates make the index and the fraction a shift and a mask.
    column_du = int(du_dx * bin_step * _FIXED_ONE)
    column_dv = int(dv_dx * bin_step * _FIXED_ONE)
    for row in range(size):
        fixed_u = int((centre_u + bin_step * ((row - half_size) * du_dy - half_size * du_dx)) * _FIXED_ONE)
        fixed_v = int((centre_v + bin_step * ((row - half_size) * dv_dy - half_size * dv_dx)) * _FIXED_ONE)
        if is_inside:
            for column in range(size):
                samples[row, column] = _interpolate(values, fixed_u + column * column_du, fixed_v + column * column_dv)
        else:
            samples[row] = np.nan


@kernel(forceinline=True, fastmath=_REASSOCIATE)
def _interpolate(values: FloatImage, fixed_u: int, fixed_v: int) -> float:
    left = np.uint64(fixed_u >> _FRACTION_BITS)
    top = np.uint64(fixed_v >> _FRACTION_BITS)
    right = left + np.uint64(1)
    bottom = top + np.uint64(1)
    u_fraction = np.float32(np.int32(fixed_u & (_FIXED_ONE - 1))) * np.float32(1 / _FIXED_ONE)
    v_fraction = np.float32(np.int32(fixed_v & (_FIXED_ONE - 1))) * np.float32(1 / _FIXED_ONE)
    upper = values[top, left] + u_fraction * (values[top, right] - values[top, left])
    lower = values[bottom, left] + u_fraction * (values[bottom, right] - values[bottom, left])
    return upper + v_fraction * (lower - upper)


@kernel(forceinline=True)
def _get_cell_centre(index: int, cell_count: int) -> float:
    return (2 * index + 1) / cell_count - 1


@kernel
def sample_template(window: Window, warp: Array, cell_count: int) -> FloatImage:
    """Return the patch at `warp`, indexed by cell row, cell column, (value, x gradient, y gradient) and sample."""
    template = np.empty((cell_count, cell_count, 3, _CELL_AREA), np.float32)
    block = np.empty((CELL_SIZE + 2, CELL_SIZE + 2), np.float32)
    step = 2 / (cell_count * CELL_SIZE)
    scale = np.float32(0.5 / step)
    for cell_row in range(cell_count):
        for cell_column in range(cell_count):
            x = _get_cell_centre(cell_column, cell_count)
            y = _get_cell_centre(cell_row, cell_count)
            _sample_block(window, warp, x, y, step, block)
            cell = template[cell_row, cell_column]
            for row in range(CELL_SIZE):
                for column in range(CELL_SIZE):
                    index = row * CELL_SIZE + column
                    cell[0, index] = block[row + 1, column + 1]
                    cell[1, index] = scale * (block[row + 1, column + 2] - block[row + 1, column])
                    cell[2, index] = scale * (block[row + 2, column + 1] - block[row, column + 1])
    return template


@kernel(fastmath=_REASSOCIATE, _nrt=False)
def _compare_cell(cell: FloatImage, samples: FloatImage) -> tuple[float, float, float, float, float, float]:
    """Return the correlation, and the weighted gradient (x, y) and Hessian (xx, xy, yy) of the cost of a shift."""
    zero: Any = np.float32(0)
    count = zero  # sums of products of template, sample, gradients
    tt = zero
    ss = zero
    ts = zero
    xs = zero
    ys = zero
    xt = zero
    yt = zero
    xx = zero
    xy = zero
    yy = zero
    for index in range(_CELL_AREA):
        is_valid = not math.isnan(samples[index] + cell[0, index] + cell[1, index] + cell[2, index])
        s = samples[index] if is_valid else zero
        t = cell[0, index] if is_valid else zero
        x = cell[1, index] if is_valid else zero
        y = cell[2, index] if is_valid else zero
        count += np.float32(1) if is_valid else zero
        tt += t * t
        ss += s * s
        ts += t * s
        xs += x * s
        ys += y * s
        xt += x * t
        yt += y * t
        xx += x * x
        xy += x * y
        yy += y * y
    if count < _CELL_AREA // 2:
        return math.nan, 0.0, 0.0, 0.0, 0.0, 0.0
    template_energy = tt + 1e-9
    gain = math.sqrt(template_energy / (ss + 1e-9))
    correlation = float(gain * ts / template_energy)
    agreement = correlation * min(
        1.0, _MAX_CONTRAST_RATIO * gain
    )  # a tool's edge is far stronger than tissue's texture
    residual_variance = 2 * template_energy * (1 - agreement + _MIN_DECORRELATION) / count
    weight = _INDEPENDENT_FRACTION * max(agreement, 0.0) ** 2 / residual_variance
    # Only the part of the template's gradient that the image shares with it contributes to the cost's curvature.
    curvature_weight = weight * max(correlation, _MIN_SHARED_FRACTION)
    # The component of each gradient along the template changes only the gain, so it is projected out.
    return (
        agreement,
        weight * (gain * xs - correlation * xt),
        weight * (gain * ys - correlation * yt),
        curvature_weight * (xx - xt * xt / template_energy),
        curvature_weight * (xy - xt * yt / template_energy),
        curvature_weight * (yy - yt * yt / template_energy),
    )


@kernel(fastmath=_REASSOCIATE)
def _accumulate_cells(
    window: Window,
    template: FloatImage,
    warp: Array,
    extent: float,
    hessian: Array,
    gradient: Array,
    correlations: Array,
) -> None:
    """Add every cell to the normal equations for an increment of `warp`. Only `hessian`'s lower triangle is valid."""
    cell_count = len(template)
    samples = np.empty(_CELL_AREA, np.float32)
    block = samples.reshape(CELL_SIZE, CELL_SIZE)
    for cell_row in range(cell_count):
        for cell_column in range(cell_count):
            x = _get_cell_centre(cell_column, cell_count)
            y = _get_cell_centre(cell_row, cell_count)
            _sample_block(window, warp, x, y, 2 / (cell_count * CELL_SIZE), block)
            correlation, gx, gy, hxx, hxy, hyy = _compare_cell(template[cell_row, cell_column], samples)
            correlations[cell_row, cell_column] = correlation
            # Convert derivatives by x and y to derivatives by u and v, with the inverse of the warp's Jacobian.
            _, du_dx, du_dy = _linearise_warp(warp, 0, x, y)
            _, dv_dx, dv_dy = _linearise_warp(warp, 1, x, y)
            determinant = du_dx * dv_dy - du_dy * dv_dx
            dx_du = dv_dy / determinant
            dy_du = -dv_dx / determinant
            dx_dv = -du_dy / determinant
            dy_dv = du_dx / determinant
            weight = math.exp(-(x * x + y * y) / (2 * extent**2))
            huu = weight * (dx_du * (hxx * dx_du + hxy * dy_du) + dy_du * (hxy * dx_du + hyy * dy_du))
            huv = weight * (dx_dv * (hxx * dx_du + hxy * dy_du) + dy_dv * (hxy * dx_du + hyy * dy_du))
            hvv = weight * (dx_dv * (hxx * dx_dv + hxy * dy_dv) + dy_dv * (hxy * dx_dv + hyy * dy_dv))
            terms = _compute_terms(x, y)
            for row in range(TERM_COUNT):
                gradient[row] += weight * (gx * dx_du + gy * dy_du) * terms[row]
                gradient[TERM_COUNT + row] += weight * (gx * dx_dv + gy * dy_dv) * terms[row]
                for column in range(TERM_COUNT):
                    product = terms[row] * terms[column]
                    hessian[row, column] += huu * product
                    hessian[TERM_COUNT + row, column] += huv * product
                    hessian[TERM_COUNT + row, TERM_COUNT + column] += hvv * product


@kernel
def align_template(
    window: Window, template: FloatImage, initial_warp: Array, prior: Prior, max_iteration_count: int
) -> Alignment:
    """Iterate from `initial_warp` until the tracked pixel moves less than 0.05 bins and the shape less than 0.25."""
    warp = initial_warp.copy()
    parameters = warp.reshape(_PARAMETER_COUNT)
    prior_parameters = prior.warp.reshape(_PARAMETER_COUNT)
    correlations = np.empty((len(template), len(template)))
    hessian = np.empty((_PARAMETER_COUNT, _PARAMETER_COUNT))
    step = np.empty(_PARAMETER_COUNT)
    for _ in range(max_iteration_count):
        for row in range(_PARAMETER_COUNT):
            step[row] = 0.0
            for column in range(_PARAMETER_COUNT):
                hessian[row, column] = prior.precision[row, column]
                step[row] += prior.precision[row, column] * (parameters[column] - prior_parameters[column])
        _accumulate_cells(window, template, warp, prior.extent, hessian, step, correlations)
        factorise_cholesky(hessian, _PARAMETER_COUNT)
        solve_cholesky(hessian, step, _PARAMETER_COUNT)
        is_converged = True
        for row in range(_PARAMETER_COUNT):
            parameters[row] -= step[row]
            is_converged &= abs(step[row]) < (0.25 if row % TERM_COUNT else 0.05) * window.bin_px
        if is_converged:
            break
    variance = 0.0
    for index in (0, TERM_COUNT):
        for row in range(_PARAMETER_COUNT):
            step[row] = row == index
        solve_cholesky(hessian, step, _PARAMETER_COUNT)
        variance += step[index]
    return Alignment(warp, correlations, math.sqrt(variance))
