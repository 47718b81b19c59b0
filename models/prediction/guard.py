"""Wraps any predictor, so that a bad forecast is no worse for the arm than holding the last position."""

import math

import numpy as np

from ..kernel import Array, kernel
from .curve import KNOT_COUNT, KNOT_INTERVAL_S
from .knot_weights import KnotWeights
from .predictor import Predictor

_BOX_TIME_CONSTANT_S = 5.0
_REPORTED_KNOT = round(0.2 / KNOT_INTERVAL_S)


class GuardedPredictor:
    """Blends the forecast with the last position, according to their recent errors."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._curve = np.zeros((KNOT_COUNT, 3))
        self.reset()

    def reset(self) -> None:
        self.forecast_weight = 0.0
        """The fraction applied 200 ms ahead. It is 0 while the forecast is no better than holding."""
        self.error_message = ""
        """The predictor's error for the last sample, or an empty string."""
        self.failure_count = 0
        self._stamp_ns: int | None = None
        self._knot_weights = KnotWeights()
        self._bounding_box = np.zeros((2, 3))
        try:
            self.predictor.reset()
        except Exception as error:  # a plug-in may raise anything
            self.error_message = f"{type(error).__name__}: {error}"

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        """Return a finite curve, and never raise. Ignore a sample that is not finite or not newer than the last."""
        stamp_ns = int(stamp_ns)
        position_m = np.array(position_m, dtype=float)
        step_s = math.inf if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / 1e9
        if step_s <= 0 or not math.isfinite(position_m.sum()):
            return self._curve
        self._stamp_ns = stamp_ns
        try:
            curve = np.asarray(self.predictor.update(stamp_ns, position_m.copy()), dtype=float)
            if curve.shape != self._curve.shape:
                raise ValueError(f"the forecast's shape is {curve.shape}, not {self._curve.shape}")
            if not np.isfinite(curve).all():
                raise ValueError("the forecast is not finite")
            self._curve[:] = curve
            self.error_message = ""
        except Exception as error:  # a plug-in's exception must not stop the loop
            self.error_message = f"{type(error).__name__}: {error}"
            self._curve[:] = position_m
            self.failure_count += 1
        self._curve -= position_m
        max_displacement_m = 2 * _update_bounding_box(step_s, position_m, self._bounding_box)
        self._knot_weights.scale_forecast(step_s, position_m, max_displacement_m, self._curve)
        self._curve += position_m
        self.forecast_weight = float(self._knot_weights.weights[_REPORTED_KNOT])
        return self._curve


@kernel
def _update_bounding_box(step_s: float, position_m: Array, box: Array) -> float:
    """Update `box`, the decaying bounds of recent motion, and return the length of its diagonal."""
    decay = math.exp(-step_s / _BOX_TIME_CONSTANT_S)
    diagonal_m2 = 0.0
    for axis in range(3):
        box[0, axis] = position_m[axis] + decay * min(box[0, axis] - position_m[axis], 0.0)
        box[1, axis] = position_m[axis] + decay * max(box[1, axis] - position_m[axis], 0.0)
        diagonal_m2 += (box[1, axis] - box[0, axis]) ** 2
    return math.sqrt(diagonal_m2)
