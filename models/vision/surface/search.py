"""Finds candidate positions of a patch by correlation, to start its alignment from."""

from collections.abc import Iterator

import cv2
import numpy as np

from ...kernel import Array
from .filtering import FloatImage, Window, compress_contrast

_PEAK_RADIUS_BINS = 3


def make_search_image(patch: FloatImage) -> FloatImage:
    """Return the filtered square `patch` with its contrast compressed, and tapered toward its edges."""
    taper = np.hanning(len(patch) + 8)[4:-4].astype(np.float32) ** 0.5
    return compress_contrast(patch) * np.outer(taper, taper)


def compute_match_scores(window: Window, search_image: FloatImage, warp: Array) -> Window:
    """Return the correlation with `search_image`, deformed by the linear part of `warp`, at each position in `window`.

    The patch may extend beyond `window` by a quarter of its size.
    """
    size = len(search_image)
    centre = np.full(2, (size - 1) / 2)
    linear = warp[:, 1:3] / (window.bin_px * size / 2)
    deformed = cv2.warpAffine(search_image, np.column_stack([linear, centre - linear @ centre]), (size, size))
    margin = size // 4
    values = compress_contrast(window.values)
    extra_rows, extra_columns = (max(0, size - 2 * margin - length) for length in values.shape)
    padded = cv2.copyMakeBorder(
        values, margin, margin + extra_rows, margin, margin + extra_columns, cv2.BORDER_CONSTANT
    )
    offset_px = (centre[0] - margin) * window.bin_px
    scores = np.asarray(cv2.matchTemplate(padded, deformed, cv2.TM_CCORR), np.float32)
    return Window(scores, window.u_px + offset_px, window.v_px + offset_px, window.bin_px)


def find_peaks(scores: Window, peak_count: int) -> Iterator[tuple[float, float]]:
    """Yield the pixels of up to `peak_count` separate positive maxima, highest first. Overwrites `scores`."""
    for _ in range(peak_count):
        _, score, _, (column, row) = cv2.minMaxLoc(scores.values)
        if score <= 0:
            return
        yield scores.u_px + column * scores.bin_px, scores.v_px + row * scores.bin_px
        cv2.circle(scores.values, (column, row), _PEAK_RADIUS_BINS, 0, cv2.FILLED)
