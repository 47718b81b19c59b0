"""Names and numbers, as the terminal, the page and the figures show them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from .analysis import Analysis, Comparison, MeasureAnalysis
from .statistics import MeanEstimate

_UNITS = {"mm": "mm", "m": "m", "mrad": "mrad", "rad": "rad", "s": "s", "ms": "ms", "n": "N", "hz": "Hz", "kg": "kg"}
_COMPOUND_UNITS = ("_n_m", "_m_s", "_rad_s", "_mm_s")
_UNDEFINED = "–"
_MAX_DECIMAL_COUNT = 9


class TextTable(NamedTuple):
    text_headers: list[str]
    numeric_headers: list[str]
    rows: list[list[str]]


def split_measure_name(name: str) -> tuple[str, str]:
    """Return the quantity and the unit: "RMS error" and "mm" for `rms_error_mm`."""
    device, separator, key = name.rpartition(".")
    words = key.split("_")
    has_simple_unit = len(words) > 1 and words[-1] in _UNITS and words[-2] not in (*_UNITS, "per")
    unit_word_count = 2 if key.endswith(_COMPOUND_UNITS) else int(has_simple_unit)
    unit = "/".join(_UNITS[word] for word in words[len(words) - unit_word_count :])
    quantity = " ".join("RMS" if word == "rms" else word for word in words[: len(words) - unit_word_count])
    return f"{device}{': ' if separator else ''}{quantity[:1].upper()}{quantity[1:]}", unit


def format_measure_name(name: str) -> str:
    quantity, unit = split_measure_name(name)
    return f"{quantity} ({unit})" if unit else quantity


def format_confidence(analysis: Analysis) -> str:
    return f"{100 * analysis.study.file.confidence:g} %"


def describe_counts(analysis: Analysis) -> str:
    results = analysis.results
    counts = {
        "condition": len(analysis.conditions),
        analysis.replicate_name: len({result.replicate for result in results}),
        "trial": len(results),
    }
    texts = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
    return f"{', '.join(texts)}, {len(analysis.failures):,} failed"


def describe_contrast(comparison: Comparison) -> str:
    return f"{comparison.levels[comparison.factor]} − {comparison.reference}"


def select_other_levels(levels: Mapping[str, str], factor: str | None) -> dict[str, str]:
    return {name: label for name, label in levels.items() if name != factor}


def format_estimate(estimate: MeanEstimate) -> list[str]:
    """Return the mean and the interval, with three significant digits of the mean or two of the half-width."""
    if estimate.mean is None:
        return [_UNDEFINED, _UNDEFINED]
    half_width = (estimate.ci_high or 0.0) - estimate.mean if estimate.standard_deviation else 0.0
    scales = [scale for scale in (max(abs(estimate.mean), half_width) / 100, half_width / 10) if scale]
    decimal_count = min(max(-math.floor(math.log10(min(scales, default=1))), 0), _MAX_DECIMAL_COUNT)
    mean, low, high = (
        _format_value(value, f"z.{decimal_count}f") for value in (estimate.mean, estimate.ci_low, estimate.ci_high)
    )
    return [mean, _UNDEFINED if estimate.ci_low is None else f"{low} to {high}"]


def build_mean_table(analysis: Analysis, measure: MeasureAnalysis) -> TextTable:
    conditions = [mean.trials for mean in measure.means]
    counts = {
        "Failed": [trials.count_status("failed") for trials in conditions],
        "Timed out": [trials.count_status("timed out") for trials in conditions],
        "Warnings": [trials.count_warned() for trials in conditions],
    }
    counts = {header: column for header, column in counts.items() if any(column)}
    rows = [
        [
            *mean.trials.levels.values(),
            str(mean.estimate.count),
            *(str(column[index]) for column in counts.values()),
            *format_estimate(mean.estimate),
            _format_value(mean.estimate.standard_deviation, ".2g"),
        ]
        for index, mean in enumerate(measure.means)
    ]
    return TextTable(
        list(analysis.study.factors), ["n", *counts, "Mean", f"{format_confidence(analysis)} CI", "SD"], rows
    )


def build_comparison_table(analysis: Analysis, measure: MeasureAnalysis, factor: str) -> TextTable:
    rows = [
        [
            *select_other_levels(comparison.levels, factor).values(),
            describe_contrast(comparison),
            str(comparison.difference.estimate.count),
            *format_estimate(comparison.difference.estimate),
            _format_value(comparison.difference.change_percent, "+z.1f"),
            _format_value(comparison.difference.effect_size_dz, "z.2f"),
            _format_p_value(comparison.p_holm) + " *" * comparison.is_significant,
            _format_p_value(comparison.p_fdr),
        ]
        for comparison in measure.comparisons
        if comparison.factor == factor
    ]
    interval_header = f"{format_confidence(analysis)} CI"
    numeric_headers = ["Pairs", "Difference", interval_header, "Change, %", "dz", "p, Holm", "p, FDR"]
    return TextTable([*(name for name in analysis.study.factors if name != factor), factor], numeric_headers, rows)


def _format_value(value: float | None, format_spec: str) -> str:
    return _UNDEFINED if value is None else format(value, format_spec).replace("-", "−")


def _format_p_value(p_value: float | None) -> str:
    return "< 0.0001" if p_value is not None and p_value < 1e-4 else _format_value(p_value, ".4f")
