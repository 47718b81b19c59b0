"""Formatting scores as text, for both the terminal and the HTML page."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import click

from ...daemon.scoring.signals import ScoringLevel
from ...daemon.scoring.subject import Subject, SubjectScore
from ...daemon.scoring.timeline import sum_durations
from .alerts import describe_alerts
from .conditions import BANDWIDTH_KEY, find_device_kinds, find_differences, is_derived_key
from .scoring import TrialScore, list_subjects

MAX_COLUMN_COUNT = 2
"""The number of rankings that a table or a figure shows side by side."""
_MAX_LABEL_KEY_COUNT = 3
_MAX_NOTE_LINE_COUNT = 20
_ROUNDING_ERROR = 1e-20  # as in the mean squared error of q1, for a move in one plane


@dataclass(frozen=True)
class Ranking:
    """One subject's scored RMS error in each of several trials."""

    subject: Subject
    kind: str
    """Either "true", if every trial has that error, or "measured", so that all values are of one kind."""
    values: list[float | None]
    best_indices: set[int]
    """Indices of the completed trials with the lowest error, to three significant figures. Empty if all are equal."""


def select_compared_scores(scores: Sequence[TrialScore]) -> list[TrialScore]:
    return [score for score in scores if not score.trial.is_pooled]


def rank_scores(scores: Sequence[TrialScore]) -> list[Ranking]:
    """Return a ranking for each subject, the one whose errors differ most first."""
    rankings = []
    highest_level = max(
        (subject_scores.level for score in scores for subject_scores in score.subjects.values()),
        default=ScoringLevel.ENABLED,
    )
    for subject in list_subjects(scores):
        subject_scores = [score.find_subject_score(subject) for score in scores]
        # Holding a pose is not ranked against moving.
        metrics = [
            entry.scored_metrics if entry and entry.level >= min(highest_level, ScoringLevel.MOTION) else {}
            for entry in subject_scores
        ]
        counts = {
            kind: sum(f"{kind}_rms_{subject.unit}" in entry for entry in metrics) for kind in ("true", "measured")
        }
        kind = max(counts, key=counts.__getitem__)
        if not counts[kind]:
            continue
        values = [entry.get(f"{kind}_rms_{subject.unit}") for entry in metrics]
        ranked = {
            index: float(f"{value:.3g}")
            for index, value in enumerate(values)
            if value is not None and not scores[index].failure
        }
        best_indices = {index for index, value in ranked.items() if value == min(ranked.values())}
        rankings.append(Ranking(subject, kind, values, best_indices if len(best_indices) < len(ranked) else set()))
    return sorted(rankings, key=_compute_spread, reverse=True)


def _compute_spread(ranking: Ranking) -> float:
    values = [value for value in ranking.values if value]
    return max(values) / min(values) if values else 1.0


def label_scores(scores: Sequence[TrialScore]) -> list[tuple[str, str]]:
    """Return a title and a subtitle for each. A recording without a trial's name is titled by what differs."""
    differences = list(find_differences([score.conditions for score in scores]))
    # A key is shown only if it separates trials that the keys before it do not.
    shown: list[tuple[str, list[str]]] = []
    for key, texts in differences:
        group_count = len(set(zip(*(shown_texts for _, shown_texts in shown), strict=True))) or 1
        is_needed = len(set(zip(texts, *(shown_texts for _, shown_texts in shown), strict=True))) > group_count
        if len(shown) < _MAX_LABEL_KEY_COUNT and (is_needed or not is_derived_key(key)):
            shown.append((key, texts))
    leaf_counts = Counter(key.rpartition(".")[2] for key, _ in shown)
    hidden_count = sum(not is_derived_key(key) for key, _ in differences if key not in dict(shown))
    ambiguous_names = _find_devices_of_shared_kind(scores)
    labels = []
    for index, score in enumerate(scores):
        pairs = [
            f"{_shorten_key(key, leaf_counts, ambiguous_names)} = {texts[index]}"
            for key, texts in shown
            if texts[index]
        ]
        difference = ", ".join(pairs) + (f", and {hidden_count} more" if hidden_count else "")
        is_named = score.trial.is_named or score.trial.recording.trials
        name = score.trial.name if score.trial.is_named else next(iter(score.trial.recording.trials), score.trial.name)
        labels.append((name, difference) if is_named or not pairs else (difference, name))
    return labels


def _find_devices_of_shared_kind(scores: Sequence[TrialScore]) -> set[str]:
    """Return the names of the devices whose kind has more than one device among `scores`."""
    devices = {item for score in scores for item in find_device_kinds(score.conditions).items()}
    kind_counts = Counter(kind for _, kind in devices)
    return {name for name, kind in devices if kind_counts[kind] > 1}


def _shorten_key(key: str, leaf_counts: Mapping[str, int], ambiguous_names: set[str]) -> str:
    """Return the last part of `key`, unless that is ambiguous."""
    device_name, _, device_key = key.partition(".")
    table, _, leaf = (device_key or key).rpartition(".")
    if device_name in ambiguous_names:
        return key
    if leaf in ("file", "name", "driver", "emulate", "rate_hz", "calibration", "delay_s") or leaf_counts[leaf] > 1:
        return device_key if table == "plugin" else key
    return leaf


def format_number(value: float | None) -> str:
    """Return `value` with three significant figures."""
    if value is None:
        return "–"
    if abs(value) < _ROUNDING_ERROR:
        return "0"
    if abs(value) < 0.01:
        return f"{value:.2e}".replace("-", "−")
    return (f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}").replace("-", "−")


def describe_control(subject: SubjectScore) -> str:
    """Only a controller that was active on every tick is shown as 100 %."""
    parts = []
    for name, fraction in subject.control_fractions.items():
        percent = 100 if len(subject.control_fractions) == 1 else min(99.9, round(100 * fraction, 1))
        parts.append(f"{name.rpartition('/')[2]} {percent or '<0.1'} %".replace(".0 %", " %"))
    return ", ".join(parts)


def describe_bandwidth(name: str, score: TrialScore) -> str:
    """Return "" unless the device `name` was under the SDRE or a network, whose gains the bandwidth describes."""
    if not score.subjects[name].control_fractions.keys() & {"sdre", "network"}:
        return ""
    values = " → ".join(f"{value:g}" for value in score.conditions.get(f"{name}.{BANDWIDTH_KEY}", ()))
    return values and f"{values} Hz in use"


def describe_span(score: SubjectScore) -> str:
    return f"{sum_durations(score.intervals):,.1f} s of {describe_basis(score)}"


def describe_basis(score: SubjectScore) -> str:
    if score.path_start_s is not None:
        return f"the {score.subject.path_noun}, after its first {score.path_start_s:.3g} s"
    return score.subject.motion_noun if score.level >= ScoringLevel.MOTION else "holding"


def format_alert_lines(scores: Sequence[TrialScore]) -> Iterator[tuple[str, str]]:
    """Yield the severity and the text of each alert of the plotted trials, which cover all others."""
    plotted = [score for score in scores if score.trial.is_plotted]
    for score in plotted:
        for alert, text in describe_alerts(score.alerts):
            trial_names = [
                candidate.trial.name
                for candidate in scores
                if candidate.trial.recording is score.trial.recording
                and not candidate.trial.is_plotted
                and candidate.trial.start_s <= alert.time_s < candidate.trial.end_s
            ]
            trial_name = next(iter(trial_names), score.trial.name if len(plotted) > 1 else None)
            yield alert.severity, text + (f" In “{trial_name}”." if trial_name and "Also at" not in text else "")


def print_alerts(scores: Sequence[TrialScore]) -> None:
    lines = list(format_alert_lines(scores))
    for severity, text in lines:
        click.secho(f"{severity.upper()}: {_escape_controls(text)}", fg="red" if severity == "error" else "yellow")
    if lines:
        click.echo()


def _escape_controls(text: str) -> str:
    """A name in a recording must not move a terminal's cursor, or fail to encode."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_score_lines(scores: Sequence[TrialScore]) -> Iterator[str]:
    """Yield the page's first table as lines for a terminal."""
    compared = select_compared_scores(scores)
    labels = label_scores(compared)
    for ranking in rank_scores(compared):
        subject = ranking.subject
        yield f"{subject.title}: {ranking.kind} error, RMS"
        for index, (score, value) in enumerate(zip(compared, ranking.values, strict=True)):
            if value is not None:
                subject_score = score.subjects[subject.name]
                mark = "DID NOT COMPLETE" if score.failure else "best" if index in ranking.best_indices else ""
                control = describe_control(subject_score), describe_bandwidth(subject.name, score)
                fields = labels[index][0], *control, describe_span(subject_score), mark
                description = _escape_controls(" · ".join(filter(None, fields)))
                yield f"  {format_number(value):>8} {subject.unit}  {description}"
            else:
                mark = "DID NOT COMPLETE" if score.failure else "not scored"
                yield f"  {format_number(None):>8} {subject.unit}  {_escape_controls(labels[index][0])} · {mark}"
        notes = [entry.notes if (entry := score.find_subject_score(subject)) else [] for score in compared]
        yield from _format_shared_notes(notes, [title for title, _ in labels])
        yield ""
    user_notes = _format_shared_notes([score.notes for score in compared], [title for title, _ in labels])
    if lines := list(itertools.islice(user_notes, _MAX_NOTE_LINE_COUNT + 1)):
        yield from map(str.lstrip, lines[:_MAX_NOTE_LINE_COUNT])
        yield "--json has more notes.\n" if len(lines) > _MAX_NOTE_LINE_COUNT else ""


def format_note(text: str) -> str:
    return f"  Note: {_escape_controls(text)}"


def _format_shared_notes(notes: Sequence[Sequence[str]], titles: Sequence[str]) -> Iterator[str]:
    """Yield each distinct note once, with the `titles` of the trials that have it, unless all do."""
    for text in dict.fromkeys(itertools.chain(*notes)):
        trial_titles = [f"“{title}”" for title, trial_notes in zip(titles, notes, strict=True) if text in trial_notes]
        yield format_note(text if len(trial_titles) == len(titles) else f"{text} (in {', '.join(trial_titles)})")
