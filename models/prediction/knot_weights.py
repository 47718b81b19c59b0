"""The fraction of each knot's forecast displacement that is applied, from the forecasts' errors at that lead.

Two limits apply. The first is the recent regression of actual on forecast displacement. It reacts only after a wrong
forecast has been scored, which is too late when one shift is all the motion there is. The second is an error budget:
the forecasts that cannot be scored yet may risk only part of the squared error that earlier ones saved over holding.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Float64, build_dtype
from .curve import HORIZON_S, KNOT_COUNT, KNOT_INTERVAL_S, sample_curve

_MIN_STORAGE_INTERVAL_S = KNOT_INTERVAL_S / 2
_STORED_FORECAST_COUNT = round(HORIZON_S / _MIN_STORAGE_INTERVAL_S) + 2
_JITTER_TOLERANCE_S = 0.005
_MAX_SCORED_AGE_S = 2 * HORIZON_S

_REGRESSION_TIME_CONSTANT_S = 1.0
_ZERO_WEIGHT_SLOPE = 0.4  # a weighted forecast has less error than holding while its weight is below twice the slope
_FULL_WEIGHT_SLOPE = 0.6

_BUDGET_TIME_CONSTANT_S = 12.0
_ALLOWANCE_FRACTION = 0.01  # of holding's squared error. It lets the weights rise from 0, for at most 0.5 % in RMS
_RISK_FACTOR = 4.0  # a forecast in the wrong direction adds 3 times its squared displacement to the squared error
_MIN_EXPOSURE_S = 0.2
_PEAK_TIME_CONSTANT_S = 0.3
_EXACT_ERROR_RATIO = 0.001  # below this ratio to holding's squared error, the risk falls in proportion

# A wider filter would let the leads past a network's last step lower the weights of the leads that it was trained for.
_SMOOTHING_TAPS = np.array([0.25, 0.5, 0.25])


class StoredForecast(TypedDict):
    age_s: Float64
    max_displacement_m: Float64
    origin_m: Annotated[Float64, 3]
    forecast_m: Annotated[Float64, KNOT_COUNT, 3]  # displacements from `origin_m`
    applied_m: Annotated[Float64, KNOT_COUNT, 3]  # `forecast_m` times the weights


class KnotScore(TypedDict):
    """Exponentially weighted statistics of the displacements at one knot's lead."""

    forecast_m2: Float64
    actual_m2: Float64
    product_m2: Float64
    peak_forecast_m2: Float64
    budget_m2_s: Float64  # the time integral of the squared error saved over holding, plus the allowance
    scored_age_s: Float64  # the knot's lead, rounded up to a frame
    max_weight: Float64


_STORED_FORECAST_DTYPE = build_dtype(StoredForecast)
_KNOT_SCORE_DTYPE = build_dtype(KnotScore)


class KnotWeights:
    def __init__(self) -> None:
        self.weights = np.zeros(KNOT_COUNT)
        """From 0 to 1, and smooth in the lead."""
        self._scores = np.zeros(KNOT_COUNT, _KNOT_SCORE_DTYPE)
        self._stored_forecasts = np.zeros(_STORED_FORECAST_COUNT, _STORED_FORECAST_DTYPE)
        self._stored_forecasts["age_s"] = np.inf

    def scale_forecast(
        self, step_s: float, position_m: Array, max_displacement_m: float, displacements_m: Array
    ) -> None:
        """Score earlier forecasts against `position_m`, then clamp `displacements_m` and multiply it by `weights`."""
        _scale_forecast(
            step_s, position_m, max_displacement_m, self._stored_forecasts, self._scores, self.weights, displacements_m
        )


@kernel
def _scale_forecast(
    step_s: float,
    position_m: Array,
    max_displacement_m: float,
    stored_forecasts: np.ndarray,
    scores: np.ndarray,
    weights: Array,
    displacements_m: Array,
) -> None:
    oldest_slot = 0
    min_age_s = math.inf
    for slot in range(_STORED_FORECAST_COUNT):
        stored_forecasts[slot]["age_s"] += step_s
        min_age_s = min(min_age_s, stored_forecasts[slot]["age_s"])
        if stored_forecasts[slot]["age_s"] > stored_forecasts[oldest_slot]["age_s"]:
            oldest_slot = slot
    for knot in range(KNOT_COUNT):
        _decay_score(scores[knot], step_s)
        slot = _find_due_slot(stored_forecasts, knot * KNOT_INTERVAL_S)
        if slot >= 0:
            _score_forecast(scores[knot], stored_forecasts[slot], step_s, position_m)
        displacement_m = displacements_m[knot]
        displacement_m2 = displacement_m[0] ** 2 + displacement_m[1] ** 2 + displacement_m[2] ** 2
        clamp_factor = _compute_clamp_factor(displacement_m2, max_displacement_m)
        for axis in range(3):
            displacement_m[axis] *= clamp_factor
        _update_max_weight(scores[knot], min(displacement_m2, max_displacement_m**2))
    _smooth_weights(scores, weights)

    should_store = min_age_s >= _MIN_STORAGE_INTERVAL_S
    stored: StoredForecast = stored_forecasts[oldest_slot]
    if should_store:
        stored["age_s"] = 0.0
        stored["max_displacement_m"] = max_displacement_m
    for knot in range(KNOT_COUNT):
        for axis in range(3):
            if should_store:
                stored["origin_m"][axis] = position_m[axis]
                stored["forecast_m"][knot, axis] = displacements_m[knot, axis]
                stored["applied_m"][knot, axis] = weights[knot] * displacements_m[knot, axis]
            displacements_m[knot, axis] *= weights[knot]


@kernel
def _compute_clamp_factor(displacement_m2: float, max_displacement_m: float) -> float:
    return min(1.0, max_displacement_m / math.sqrt(displacement_m2 + 1e-30))


@kernel
def _find_due_slot(stored_forecasts: np.ndarray, lead_s: float) -> int:
    """Return the slot of the latest forecast that is at least `lead_s` old, or -1."""
    due_slot = -1
    due_age_s = _MAX_SCORED_AGE_S
    for slot in range(_STORED_FORECAST_COUNT):
        if lead_s - _JITTER_TOLERANCE_S <= stored_forecasts[slot]["age_s"] < due_age_s:
            due_slot = slot
            due_age_s = stored_forecasts[slot]["age_s"]
    return due_slot


@kernel
def _decay_score(score: KnotScore, step_s: float) -> None:
    decay = math.exp(-step_s / _REGRESSION_TIME_CONSTANT_S)
    score["forecast_m2"] *= decay
    score["actual_m2"] *= decay
    score["product_m2"] *= decay
    score["peak_forecast_m2"] *= math.exp(-step_s / _PEAK_TIME_CONSTANT_S)
    score["budget_m2_s"] *= math.exp(-step_s / _BUDGET_TIME_CONSTANT_S)


@kernel
def _score_forecast(score: KnotScore, stored: StoredForecast, step_s: float, position_m: Array) -> None:
    forecast_m = sample_curve(stored["forecast_m"], stored["age_s"])
    applied_m = sample_curve(stored["applied_m"], stored["age_s"])
    score["scored_age_s"] = stored["age_s"]
    actual_m2 = 0.0
    for axis in range(3):
        actual_m2 += (position_m[axis] - stored["origin_m"][axis]) ** 2
    # The regression clamps both displacements alike, so that the clamp does not count as the predictor's error.
    clamp_factor = _compute_clamp_factor(actual_m2, stored["max_displacement_m"])
    score["actual_m2"] += clamp_factor**2 * actual_m2
    for axis in range(3):
        actual_m = position_m[axis] - stored["origin_m"][axis]
        score["forecast_m2"] += forecast_m[axis] ** 2
        score["product_m2"] += forecast_m[axis] * clamp_factor * actual_m
        score["budget_m2_s"] += step_s * ((1 + _ALLOWANCE_FRACTION) * actual_m**2 - (actual_m - applied_m[axis]) ** 2)


@kernel
def _update_max_weight(score: KnotScore, displacement_m2: float) -> None:
    slope = score["product_m2"] / (score["forecast_m2"] + 1e-30)
    regression_limit = (slope - _ZERO_WEIGHT_SLOPE) / (_FULL_WEIGHT_SLOPE - _ZERO_WEIGHT_SLOPE)

    score["peak_forecast_m2"] = max(score["peak_forecast_m2"], displacement_m2)
    error_m2 = max(score["forecast_m2"] - 2 * score["product_m2"] + score["actual_m2"], 0.0)
    risk_factor = _RISK_FACTOR * min(1.0, error_m2 / (_EXACT_ERROR_RATIO * score["actual_m2"] + 1e-30))
    risk_m2_s = risk_factor * score["peak_forecast_m2"] * max(score["scored_age_s"], _MIN_EXPOSURE_S)
    budget_limit = math.sqrt(max(score["budget_m2_s"], 0.0) / (risk_m2_s + 1e-30))
    score["max_weight"] = max(0.0, min(regression_limit, budget_limit, 1.0))


@kernel
def _smooth_weights(scores: np.ndarray, weights: Array) -> None:
    """Apply a minimum filter and then a low-pass filter of the same radius, so no weight exceeds its `max_weight`."""
    radius = len(_SMOOTHING_TAPS) // 2
    for knot in range(KNOT_COUNT):
        weight = 0.0
        for tap in range(len(_SMOOTHING_TAPS)):
            centre = min(max(knot + tap - radius, 0), KNOT_COUNT - 1)
            min_weight = 1.0
            for neighbour in range(max(centre - radius, 0), min(centre + radius + 1, KNOT_COUNT)):
                min_weight = min(min_weight, scores[neighbour]["max_weight"])
            weight += _SMOOTHING_TAPS[tap] * min_weight
        weights[knot] = weight
