"""The page's first screen: alerts, each trial's error, and what differs between trials."""

import itertools
from collections.abc import Iterator, Sequence

from ...daemon.scoring.timeline import sum_durations
from .conditions import BANDWIDTH_KEY, find_differences, is_value_as_requested
from .markup import Markup, join_markup, render_row, render_table, render_tag
from .scoring import TrialScore, list_subjects
from .text import (
    MAX_COLUMN_COUNT,
    Ranking,
    describe_bandwidth,
    describe_basis,
    describe_control,
    format_alert_lines,
    format_number,
    label_scores,
    rank_scores,
)

_OPEN_ALERT_COUNT = 6
_MAX_ALERT_COUNT = 1000
_MAX_BAR_PERCENT = 80  # the rest is for a badge
_MAX_NOTE_COUNT = 5
_MAX_NOTE_LENGTH = 500


def render_alerts(scores: Sequence[TrialScore]) -> Iterator[Markup]:
    """Errors come before warnings."""
    lines = sorted(format_alert_lines(scores), key=lambda line: line[0] != "error")
    alerts = [render_tag("p", text, class_=f"alert {severity}") for severity, text in lines[:_MAX_ALERT_COUNT]]
    yield from alerts[:_OPEN_ALERT_COUNT]
    if hidden := alerts[_OPEN_ALERT_COUNT:]:
        title = f"{len(lines) - _OPEN_ALERT_COUNT:,} more alerts"
        title += ", which --json lists in full" if len(lines) > _MAX_ALERT_COUNT else ""
        yield render_tag("details", render_tag("summary", title), *hidden, class_="alerts")


def render_ranking(scores: Sequence[TrialScore]) -> Iterator[Markup]:
    """A row for each trial, and a column for each subject."""
    rankings = rank_scores(scores)
    ranked_subjects = [ranking.subject for ranking in rankings]
    texts = [
        subject.missing_error_text
        for subject in list_subjects(scores)
        if subject.missing_error_text
        and subject not in ranked_subjects
        and any(score.find_subject_score(subject) for score in scores)
    ]
    if not (rankings or texts):
        texts = ["No robot tracked a setpoint or followed the tissue, so there is no error to show."]
    yield from (render_tag("p", text) for text in texts)
    if not rankings:
        return
    if len(scores) == 1:
        cells = [_render_value(scores, 0, ranking, _describe_details(scores, ranking)[0]) for ranking in rankings]
        row_cells = itertools.batched(cells, MAX_COLUMN_COUNT, strict=False)
        yield render_tag(
            "div", *(render_tag("div", *row, class_="trial") for row in row_cells), class_="ranking single"
        )
        yield from _render_notes(scores[0])
    else:
        yield from _render_comparison(scores, rankings)
    for ranking in rankings:
        if ranking.kind == "measured":
            yield render_tag("p", _explain_measured_error(scores, ranking))


def render_differences(scores: Sequence[TrialScore]) -> Markup:
    """A row for each key, which lists each of its values with the numbers of the trials that had it."""
    rows = []
    for key, texts in find_differences([score.conditions for score in scores]):
        numbers_by_value: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            if text:
                numbers_by_value.setdefault(text, []).append(index + 1)
        values = (
            render_tag("span", render_tag("i", _format_ranges(trial_numbers)), text)
            for text, trial_numbers in numbers_by_value.items()
        )
        rows.append(render_row((key, join_markup(values))))
    return (
        render_table((), rows, "differences")
        if rows
        else render_tag("p", "Nothing: the set-ups are the same.", class_="quiet")
    )


def _render_comparison(scores: Sequence[TrialScore], rankings: Sequence[Ranking]) -> Iterator[Markup]:
    """A detail that is the same in every row is shown once, in its column header."""
    labels = label_scores(scores)
    yield from (_render_best_trial(scores, labels, ranking) for ranking in rankings if ranking.best_indices)
    headers = []
    columns = []
    for ranking in rankings:
        details = _describe_details(scores, ranking)
        common = [
            text
            for text in next(filter(None, details))
            if all(text in trial_details for trial_details in details if trial_details)
        ]
        headers.append(render_tag("div", _format_column_header(ranking), render_tag("small", " ".join(common))))
        distinct_details = ([text for text in trial_details if text not in common] for trial_details in details)
        columns.append(
            [
                _render_value(scores, index, ranking, trial_details)
                for index, trial_details in enumerate(distinct_details)
            ]
        )
    names = [_render_name(score, index, *labels[index]) for index, score in enumerate(scores)]
    for indices in itertools.batched(range(len(rankings)), MAX_COLUMN_COUNT, strict=False):
        table_columns = (columns[index] for index in indices)
        rows = (render_tag("div", *cells, class_="trial") for cells in zip(names, *table_columns, strict=True))
        header = render_tag("div", render_tag("div"), *(headers[index] for index in indices), class_="trial head")
        yield render_tag("div", header, *rows, class_=f"ranking several of-{len(indices)}")


def _describe_details(scores: Sequence[TrialScore], ranking: Ranking) -> list[list[str]]:
    """Return, for each score, descriptions of the active controllers, the scored span and the baseline."""
    subjects = [
        None if value is None else score.subjects[ranking.subject.name]
        for score, value in zip(scores, ranking.values, strict=True)
    ]
    bases = [subject_score and describe_basis(subject_score) for subject_score in subjects]
    details: list[list[str]] = [[] for _ in scores]
    for texts, score, subject_score, basis in zip(details, scores, subjects, bases, strict=True):
        if subject_score:
            peers = (peer for peer, other_basis in zip(subjects, bases, strict=True) if peer and other_basis == basis)
            durations_s = [sum_durations(peer.intervals) for peer in peers]
            duration = " to ".join(dict.fromkeys(f"{bound(durations_s):,.1f}" for bound in (min, max)))
            texts += [f"In control: {describe_control(subject_score)}.", f"Scored: {duration} s of {basis}."]
            # A requested bandwidth that differs is in the row's name, and a second line would halve the rows that fit.
            is_as_requested = is_value_as_requested(score.conditions, f"{ranking.subject.name}.{BANDWIDTH_KEY}")
            bandwidth = describe_bandwidth(ranking.subject.name, score)
            if bandwidth and not (is_as_requested and len(scores) > 1):
                texts.append(f"Bandwidth: {bandwidth}.")
            if subject_score.baseline_rms_mm is not None:
                texts.append(f"Without prediction, simulated: {format_number(subject_score.baseline_rms_mm)} mm.")
            if subject_score.arm_alone_rms_mm is not None:
                texts.append(f"With the arm alone, simulated: {format_number(subject_score.arm_alone_rms_mm)} mm.")
            texts += [f"Note: {note}." for note in subject_score.notes]
    return details


def _render_best_trial(scores: Sequence[TrialScore], labels: Sequence[tuple[str, str]], ranking: Ranking) -> Markup:
    subject = ranking.subject
    first_index, *other_indices = sorted(ranking.best_indices)
    value = f"{format_number(ranking.values[first_index])} {subject.unit}"
    ties = f", equal with #{_format_ranges([index + 1 for index in other_indices])}" if other_indices else ""
    best = render_tag("strong", labels[first_index][0])
    incomplete_count = sum(bool(score.failure) for score in scores)
    excluded = f" {incomplete_count} of {len(scores)} did not complete." if incomplete_count else ""
    return render_tag(
        "p",
        f"{subject.title}: the lowest error is ",
        best,
        f" (#{first_index + 1}), at {value}{ties}.{excluded}",
        class_="verdict",
    )


def _format_column_header(ranking: Ranking) -> str:
    return f"{ranking.subject.title}: {ranking.kind} error, RMS"


def _render_name(score: TrialScore, index: int, title: str, subtitle: str) -> Markup:
    lines = [
        render_tag("strong", render_tag("i", index + 1), title),
        " ",
        render_tag("small", subtitle, class_="subtitle"),
    ]
    if score.failure:
        lines.append(render_tag("small", score.failure.format_message(), class_="failure"))
    return render_tag("div", *lines, *_render_notes(score), class_="name")


def _render_notes(score: TrialScore) -> Iterator[Markup]:
    notes = score.notes
    for text in notes[:_MAX_NOTE_COUNT]:
        yield render_tag("small", text[:_MAX_NOTE_LENGTH] + "…" * (len(text) > _MAX_NOTE_LENGTH), class_="note")
    if len(notes) > _MAX_NOTE_COUNT:
        yield render_tag("small", f"The events have {len(notes) - _MAX_NOTE_COUNT:,} more notes.")


def _render_value(scores: Sequence[TrialScore], index: int, ranking: Ranking, details: Sequence[str]) -> Markup:
    score = scores[index]
    header = render_tag("small", _format_column_header(ranking), class_="label")
    if (value := ranking.values[index]) is None:
        return render_tag(
            "div", header, render_tag("small", "Did not complete" if score.failure else "Not scored"), class_="value"
        )
    unit = ranking.subject.unit
    state = "incomplete" if score.failure else "best" if index in ranking.best_indices else ""
    badge = [render_tag("mark", "Did not complete" if score.failure else "Best")] if state else []
    # An incomplete trial can be far larger than the rest, so it does not set the scale.
    completed = [
        rms_error
        for rms_error, other_score in zip(ranking.values, scores, strict=True)
        if rms_error and not other_score.failure
    ]
    width = f"width: {_MAX_BAR_PERCENT * min(1, value / max(completed or [value or 1])):.1f}%"
    bar = (
        [render_tag("div", render_tag("div", class_="bar", style=width), *badge, class_="track")]
        if len(scores) > 1
        else badge
    )
    lines = [render_tag("p", render_tag("output", format_number(value)), f" {unit}", class_="amount"), *bar]
    lines += [render_tag("small", " ".join(details))] if details else []
    return render_tag("div", header, *lines, class_=f"value {state}")


def _explain_measured_error(scores: Sequence[TrialScore], ranking: Ranking) -> str:
    robots = ranking.subject.true_device_names
    sensor = ranking.subject.sensor
    missing = dict.fromkeys(
        robot for compared_score in scores for robot in robots if f"truth/{robot}" not in compared_score.trial.recording
    )
    recording_text = "a recording" if len({id(score.trial.recording) for score in scores}) > 1 else "the recording"
    cause = f", because {recording_text} has no true position of {' or '.join(missing)}" if missing else ""
    return f"{ranking.subject.title}: there is no true error{cause}. The error shown is measured by {sensor}."


def _format_ranges(numbers: Sequence[int]) -> str:
    """Return sorted `numbers` as in "1–3, 7"."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}–{last}" for first, last in ranges)
