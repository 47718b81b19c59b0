"""The rows of the CSV files and of `--json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..tables import encode_csv_rows
from .analysis import Analysis, list_measures
from .factors import convert_label
from .text import split_measure_name

Row = dict[str, Any]


def build_trial_rows(analysis: Analysis) -> list[Row]:
    measure_names = list_measures(analysis.results)
    return [
        _prefix_levels(
            trials.levels,
            {
                analysis.replicate_name: result.replicate,
                "status": result.status,
                **{name: result.measures.get(name) if result.failure is None else None for name in measure_names},
                "failure": result.failure,
                "warnings": " ".join(result.warnings) or None,
                **result.details,
                **result.labels,
                "provenance": analysis.provenance,
            },
        )
        for trials in analysis.conditions
        for result in trials.results
    ]


def build_summary_rows(analysis: Analysis) -> list[Row]:
    rows = []
    for measure in analysis.measures:
        for mean in measure.means:
            trials = mean.trials
            labels: dict[str, dict[str, None]] = {}
            for name, text in (item for result in trials.results for item in result.labels.items()):
                labels.setdefault(name, {})[text] = None
            row = {
                "measure": measure.name,
                "unit": split_measure_name(measure.name)[1],
                **asdict(mean.estimate),
                "confidence": analysis.study.file.confidence,
                "failed_count": trials.count_status("failed"),
                "timed_out_count": trials.count_status("timed out"),
                "warning_count": trials.count_warned(),
                **{name: "; ".join(texts) for name, texts in labels.items()},
                "provenance": analysis.provenance,
            }
            rows.append(_prefix_levels(trials.levels, row))
    return rows


def build_comparison_rows(analysis: Analysis) -> list[Row]:
    return [
        _prefix_levels(
            comparison.levels,
            {
                "measure": measure.name,
                "unit": split_measure_name(measure.name)[1],
                "factor": comparison.factor,
                "reference": convert_label(comparison.reference),
                "pair_count": (estimate := comparison.difference.estimate).count,
                "difference": estimate.mean,
                "ci_low": estimate.ci_low,
                "ci_high": estimate.ci_high,
                "confidence": analysis.study.file.confidence,
                "change_percent": comparison.difference.change_percent,
                "effect_size_dz": comparison.difference.effect_size_dz,
                "p_value": comparison.difference.p_value,
                "p_holm": comparison.p_holm,
                "p_fdr": comparison.p_fdr,
                "provenance": analysis.provenance,
            },
        )
        for measure in analysis.measures
        for comparison in measure.comparisons
    ]


def encode_rows(rows: Sequence[Row]) -> bytes:
    """Return CSV with a column for each key of any row. None is an empty cell."""
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["measure"]
    return encode_csv_rows([columns, *([row.get(column) for column in columns] for row in rows)])


def _prefix_levels(levels: Mapping[str, str], row: Row) -> Row:
    """A factor that has the name of another column becomes `conditions.NAME`."""
    return {f"conditions.{name}" if name in row else name: convert_label(label) for name, label in levels.items()} | row
