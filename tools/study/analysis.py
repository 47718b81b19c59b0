"""From a study's trials to each condition's mean and the paired differences."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .condition import Condition
from .plan import Study
from .result import Replicate, TrialResult, encode_levels
from .statistics import MeanEstimate, PairedDifference, adjust_p_values, compare_pairs, estimate_mean

MAX_PAIRWISE_LEVEL_COUNT = 8
"""The levels of a larger factor are compared only with its first."""

_DESCRIPTIVE_MEASURES = ("scored_from_s",)


@dataclass(frozen=True)
class ConditionTrials:
    levels: dict[str, str]
    results: list[TrialResult]

    def count_status(self, status: str) -> int:
        return sum(result.status == status for result in self.results)

    def count_warned(self) -> int:
        return sum(bool(result.warnings) for result in self.results)

    def select_values(self, measure: str) -> dict[Replicate, float]:
        valid_results = (result for result in self.results if result.failure is None and measure in result.measures)
        return {result.replicate: result.measures[measure] for result in valid_results}


@dataclass(frozen=True)
class ConditionMean:
    trials: ConditionTrials
    values: list[float]
    estimate: MeanEstimate


@dataclass(frozen=True)
class Comparison:
    """Of the condition `levels` with the one in which `factor` is at `reference` instead."""

    levels: dict[str, str]
    factor: str
    reference: str
    difference: PairedDifference
    p_holm: float | None
    p_fdr: float | None
    is_significant: bool
    """By `p_holm`, at the study's confidence."""


@dataclass(frozen=True)
class MeasureAnalysis:
    name: str
    means: list[ConditionMean]
    """Of each condition that has a value, or whose trials all failed or timed out."""
    comparisons: list[Comparison]
    """Those that have a pair."""


@dataclass(frozen=True)
class Analysis:
    study: Study
    replicate_name: str
    provenance: str
    conditions: list[ConditionTrials]
    measures: list[MeasureAnalysis]
    notes: list[str]

    @property
    def results(self) -> list[TrialResult]:
        return [result for condition in self.conditions for result in condition.results]

    @property
    def failures(self) -> list[TrialResult]:
        return [result for result in self.results if result.failure is not None]


def list_measures(results: Sequence[TrialResult]) -> list[str]:
    return list(dict.fromkeys(name for result in results if result.failure is None for name in result.measures))


def _select_measures(study: Study, results: Sequence[TrialResult]) -> list[str]:
    """Return those of the study file's measures that have a value, or by default all."""
    names = list_measures(results)
    if study.file.measures:
        return [name for name in dict.fromkeys(study.file.measures) if name in names]
    return [name for name in names if not name.endswith(_DESCRIPTIVE_MEASURES)]


def analyse_results(
    study: Study, results: Sequence[TrialResult], replicate_name: str, provenance: str, notes: Sequence[str]
) -> Analysis:
    conditions = {encode_levels(item.levels): ConditionTrials(item.levels, []) for item in study.conditions}
    for result in sorted(results, key=lambda result: result.replicate):
        conditions[encode_levels(result.levels)].results.append(result)
    ordered_results = [result for condition in conditions.values() for result in condition.results]
    measures = [_analyse_measure(study, conditions, name) for name in _select_measures(study, ordered_results)]
    all_notes = [*notes, *_list_notes(study, results, measures, replicate_name)]
    return Analysis(study, replicate_name, provenance, list(conditions.values()), measures, all_notes)


def _analyse_measure(study: Study, conditions: dict[str, ConditionTrials], name: str) -> MeasureAnalysis:
    confidence = study.file.confidence
    values = {key: trials.select_values(name) for key, trials in conditions.items()}
    means = [
        ConditionMean(trials, samples := list(values[key].values()), estimate_mean(samples, confidence))
        for key, trials in conditions.items()
        if values[key] or (trials.results and not trials.count_status("completed"))
    ]
    contrasts = []
    differences = []
    for levels, factor, reference in _list_contrasts(study):
        reference_values = values[encode_levels(levels | {factor: reference})]
        compared_values = values[encode_levels(levels)].items()
        if pairs := [(reference_values[key], value) for key, value in compared_values if key in reference_values]:
            contrasts.append((levels, factor, reference))
            differences.append(compare_pairs(pairs, confidence))
    adjusted = adjust_p_values([difference.p_value for difference in differences])
    comparisons = [
        Comparison(*contrast, difference, p_holm, p_fdr, p_holm is not None and p_holm <= 1 - confidence)
        for contrast, difference, (p_holm, p_fdr) in zip(contrasts, differences, adjusted, strict=True)
    ]
    return MeasureAnalysis(name, means, comparisons)


def _list_contrasts(study: Study) -> Iterator[tuple[dict[str, str], str, str]]:
    """Yield the levels, the factor and the reference of each pair of conditions that differ in one compared factor."""
    for factor in study.compared_factors:
        labels = study.factors[factor]
        pairs = [(labels[0], label) for label in labels[1:]]
        if len(labels) <= MAX_PAIRWISE_LEVEL_COUNT:
            pairs = list(itertools.combinations(labels, 2))
        for condition in study.conditions:
            if condition.levels[factor] == labels[0]:
                yield from ((condition.levels | {factor: label}, factor, reference) for reference, label in pairs)


def _list_notes(
    study: Study, results: Sequence[TrialResult], measures: Sequence[MeasureAnalysis], replicate_name: str
) -> Iterator[str]:
    names = [measure.name for measure in measures]
    if absent_names := [name for name in study.file.measures or () if name not in names]:
        yield f"No trial has a value of {', '.join(absent_names)}, which the study file lists in measures."
    if any(result.failure is not None for result in results):
        has_peak_force = any(name.endswith("peak_force_n") for name in names)
        yield (
            "Failed trials are in no mean and no pair. A condition's mean describes only its other trials, and may "
            "therefore be too favourable."
        ) + " In particular, a peak force leaves out the trials that the force limit ended." * has_peak_force
    if timed_out_count := sum(result.status == "timed out" for result in results):
        yield (
            f"{timed_out_count} of the trials timed out. They are in the means, with the time limit as their time, so "
            "those mean times are lower bounds. Their errors cover the part that was done, and are absent if none was."
        )
    if warned_count := sum(bool(result.warnings) for result in results):
        yield f"{warned_count} of the trials completed with a warning, such as a fallback. They are in the means."
    estimates = [(measure.name, mean.estimate) for measure in measures for mean in measure.means]
    if any(estimate.count == 1 for _, estimate in estimates):
        yield f"A mean of one {replicate_name} has no confidence interval, and one pair has no test."
    if constant_names := dict.fromkeys(name for name, estimate in estimates if estimate.standard_deviation == 0):
        yield (
            f"In some conditions, every {replicate_name} gave the same {', '.join(constant_names)}. Such an interval "
            "has no width, and a constant difference has no test and no effect size."
        )
    yield from dict.fromkeys(note for condition in study.conditions for note in _list_track_notes(condition))


def _list_track_notes(condition: Condition) -> Iterator[str]:
    if track := condition.file_track:
        yield from track.notes
        yield f"Every trial of {Path(track.name).name} has the same motion, so its intervals describe that motion only."
        if (duration_s := condition.options.duration_s) and track.duration_s < duration_s - 1.5 / track.rate_hz:
            yield f"{Path(track.name).name} lasts {track.duration_s:.3g} s, less than duration_s = {duration_s:g}."
