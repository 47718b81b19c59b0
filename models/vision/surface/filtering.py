"""Band-pass filtering of a window of one camera's image.

The logarithm turns the illumination into an additive term, which the high-pass filter removes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernel import Array, kernel

Image = NDArray[np.uint8]
FloatImage = NDArray[np.float32]

_GLINT_GREY = 235
_DARK_OFFSET_GREY = 10.0  # limits the amplification of noise in dark regions
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + _DARK_OFFSET_GREY)
_LOG_TABLE[_GLINT_GREY:] = np.nan
_MEAN_RADIUS = 5  # in bins
_PADDING = _MEAN_RADIUS + 2  # the smoothing takes 2
_CONTRAST_LIMIT = 0.02  # in units of log intensity


class Window(NamedTuple):
    values: FloatImage
    """The filtered image, with NaN on and beside glints."""
    u_px: float
    """The image coordinates of the centre of `values[0, 0]`."""
    v_px: float
    bin_px: float
    """The spacing of `values`."""


def filter_window(image: Image, centre_px: Array, radius_px: float, bin_px: int) -> Window:
    """Filter the part of `image` within `radius_px` of `centre_px`, after averaging `bin_px` x `bin_px` blocks."""
    values, left, top = _filter_band(image, centre_px[0], centre_px[1], float(radius_px), bin_px)
    first_centre_px = (bin_px - 1) / 2
    return Window(values, left * bin_px + first_centre_px, top * bin_px + first_centre_px, float(bin_px))


@kernel
def _filter_band(image: Image, u_px: float, v_px: float, radius_px: float, bin_px: int) -> tuple[FloatImage, int, int]:
    """Return the filtered window, and the column and row of its first bin."""
    top, height = _clip_range(v_px, radius_px, bin_px, image.shape[0])
    left, width = _clip_range(u_px, radius_px, bin_px, image.shape[1])
    # The plane is flat and padded with NaN, so that each pass over it is one loop that the compiler vectorises.
    stride = width + _PADDING
    plane = np.full((height + 2 * _PADDING + 3) * stride, np.nan, np.float32)
    for row in range(height):
        rows = image[(top + row) * bin_px : (top + row + 1) * bin_px, left * bin_px :]
        _store_logarithms(rows, plane[(row + _PADDING) * stride + _PADDING :][:width])
    return _subtract_local_mean(_smooth_plane(_smooth_plane(plane, stride), 1), height, width, stride), left, top


@kernel
def _clip_range(centre_px: float, radius_px: float, bin_px: int, size_px: int) -> tuple[int, int]:
    """Return the start and length of a non-empty range of bins within an image of `size_px`."""
    bin_count = size_px // bin_px
    start = min(max(0, int((centre_px - radius_px) / bin_px)), bin_count - 1)
    return start, min(max(start, int((centre_px + radius_px) / bin_px)) + 1, bin_count) - start


@kernel(forceinline=True, _nrt=False)
def _store_logarithms(rows: Image, logarithms: FloatImage) -> None:
    """Store the logarithm of the mean of each square block of `rows`. Small blocks have unrolled loops, for speed."""
    bin_px = len(rows)
    if bin_px == 1:
        for index in range(len(logarithms)):
            logarithms[index] = _LOG_TABLE[rows[0, index]]
    elif bin_px == 2:
        for index in range(len(logarithms)):
            first = np.uint64(2 * index)
            second = np.uint64(2 * index + 1)
            logarithms[index] = _LOG_TABLE[(rows[0, first] + rows[0, second] + rows[1, first] + rows[1, second]) // 4]
    else:
        for index in range(len(logarithms)):
            total = 0
            for row in range(bin_px):
                for column in range(index * bin_px, (index + 1) * bin_px):
                    total += rows[row, np.uint64(column)]
            logarithms[index] = _LOG_TABLE[int(total / bin_px**2)]


@kernel(fastmath={"contract"})
def _smooth_plane(plane: FloatImage, spacing: int) -> FloatImage:
    """Apply a binomial filter of 5 taps, `spacing` apart. A NaN spreads with it, which masks the rim of a glint."""
    smoothed = np.empty(len(plane) - 4 * spacing, np.float32)
    taps = (plane, plane[spacing:], plane[2 * spacing :], plane[3 * spacing :], plane[4 * spacing :])
    for index in range(len(smoothed)):
        smoothed[index] = (
            np.float32(1 / 16) * (taps[0][index] + taps[4][index])
            + np.float32(4 / 16) * (taps[1][index] + taps[3][index])
            + np.float32(6 / 16) * taps[2][index]
        )
    return smoothed


@kernel(fastmath={"contract", "reassoc"})
def _subtract_local_mean(plane: FloatImage, height: int, width: int, stride: int) -> FloatImage:
    """Subtract the mean of the values that are not NaN, over a square. `plane` is padded by `_MEAN_RADIUS`."""
    size = 2 * _MEAN_RADIUS + 1
    zero = np.float32(0)
    values = np.empty((height, width), np.float32)
    column_sums = np.zeros(width + size - 1, np.float32)
    column_counts = np.zeros_like(column_sums)
    for row in range(-size + 1, height):
        entering = plane[(row + size - 1) * stride :]
        leaving = plane[max(0, row - 1) * stride :]  # the first row is padding, so it subtracts nothing
        for column in range(len(column_sums)):
            is_entering = not math.isnan(entering[column])
            is_leaving = not math.isnan(leaving[column])
            column_sums[column] += (entering[column] if is_entering else zero) - (
                leaving[column] if is_leaving else zero
            )
            column_counts[column] += np.float32(is_entering) - np.float32(is_leaving)
        centres = plane[max(0, row + _MEAN_RADIUS) * stride + _MEAN_RADIUS :]
        for column in range(width if row >= 0 else 0):
            total = zero
            count = zero
            for tap in range(size):
                total += column_sums[np.uint64(column + tap)]
                count += column_counts[np.uint64(column + tap)]
            values[row, column] = centres[column] - total / count
    return values


@kernel(fastmath={"arcp", "afn"})
def compress_contrast(values: FloatImage) -> FloatImage:
    """Return `values` scaled and softly limited to +-1, with 0 for NaN, so that no edge dominates a correlation."""
    compressed = np.empty_like(values)
    inverse_limit = np.float32(1 / _CONTRAST_LIMIT)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column] * inverse_limit
            compressed[row, column] = np.float32(0) if math.isnan(value) else value / (np.float32(1) + abs(value))
    return compressed
