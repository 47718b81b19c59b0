"""Student's t intervals and tests, and corrections for multiple comparisons. None stands for an undefined value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

_RELATIVE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class MeanEstimate:
    count: int
    mean: float | None = None
    standard_deviation: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class PairedDifference:
    estimate: MeanEstimate
    change_percent: float | None
    """Relative to the reference's mean over the same pairs."""
    effect_size_dz: float | None
    """Cohen's d_z: the mean of the differences, divided by their standard deviation."""
    p_value: float | None
    """Of the two-sided paired t-test."""


def estimate_mean(values: Sequence[float], confidence: float, magnitude: float = 0.0) -> MeanEstimate:
    """Variation within the rounding error of the mean or of `magnitude` counts as none."""
    count = len(values)
    if count < 2:
        return MeanEstimate(count, *values)
    mean = float(np.mean(values))
    deviation = float(np.std(values, ddof=1))
    if deviation <= _RELATIVE_ROUNDING_ERROR * max(abs(mean), magnitude):
        return MeanEstimate(count, mean, 0.0, mean, mean)
    half_width = float(stats.t.ppf((1 + confidence) / 2, count - 1)) * deviation / math.sqrt(count)
    return MeanEstimate(count, mean, deviation, mean - half_width, mean + half_width)


def compare_pairs(pairs: Sequence[tuple[float, float]], confidence: float) -> PairedDifference:
    """Each pair is a reference and a value. The difference is the value less the reference."""
    reference_mean = float(np.mean([reference for reference, _ in pairs])) if pairs else 0.0
    estimate = estimate_mean([value - reference for reference, value in pairs], confidence, abs(reference_mean))
    change_percent = 100 * estimate.mean / reference_mean if estimate.mean is not None and reference_mean > 0 else None
    if estimate.mean is None or not estimate.standard_deviation:
        return PairedDifference(estimate, change_percent, None, None)
    effect_size = estimate.mean / estimate.standard_deviation
    p_value = 2 * float(stats.t.sf(abs(effect_size) * math.sqrt(estimate.count), estimate.count - 1))
    return PairedDifference(estimate, change_percent, effect_size, p_value)


def adjust_p_values(p_values: Sequence[float | None]) -> list[tuple[float | None, float | None]]:
    """Return Holm's and Benjamini and Hochberg's adjustment of each p-value, over those that are defined."""
    order = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    ascending = np.array([p_value for p_value, _ in order])
    holm = np.minimum(1.0, np.maximum.accumulate(ascending * np.arange(len(order), 0, -1)))  # SciPy has no Holm
    false_discovery = np.atleast_1d(stats.false_discovery_control(ascending))
    adjusted: list[tuple[float | None, float | None]] = [(None, None)] * len(p_values)
    for rank, (_, index) in enumerate(order):
        adjusted[index] = float(holm[rank]), float(false_discovery[rank])
    return adjusted
