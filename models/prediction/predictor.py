"""The predictor protocol, and the zero-order hold predictor."""

from typing import Protocol

import numpy as np

from ..kernel import Array
from .curve import KNOT_COUNT


class Predictor(Protocol):
    """Constructed with `rate_hz`, the nominal frame rate. Must be deterministic, with bounded work per sample."""

    def reset(self) -> None:
        """Discard all samples."""

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        """Add a sample, and return the (KNOT_COUNT, 3) positions expected `LEADS_S` after `stamp_ns`.

        `stamp_ns` increases, but may jitter or skip frames. The next call may overwrite the result.
        """


class Hold:
    """Zero-order hold: every knot is the last measured position."""

    def __init__(self, rate_hz: float) -> None:
        self._curve = np.zeros((KNOT_COUNT, 3))

    def reset(self) -> None:
        """Do nothing: this predictor is stateless."""

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        self._curve[:] = position_m
        return self._curve
