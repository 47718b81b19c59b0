"""The report's HTML page. It has no JavaScript and loads no external resources."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...daemon.scoring.subject import Subject, SubjectScore
from ...daemon.scoring.timeline import sum_durations
from . import history, summary
from .figures import RenderedFigure
from .markup import (
    Markup,
    build_labelled_table,
    encode_data_uri,
    join_markup,
    render_download_link,
    render_row,
    render_table,
    render_tag,
)
from .metrics import PERCENTILES, compute_timing
from .scoring import TrialScore, list_subjects
from .text import describe_span, format_number, label_scores, select_compared_scores
from .trials import MAX_TRIAL_COUNT, RecordedTrial

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""


def render_page(
    scores: Sequence[TrialScore],
    comparison: Sequence[RenderedFigure],
    rendered_figures: Mapping[RecordedTrial, Sequence[RenderedFigure]],
) -> str:
    """`rendered_figures` maps each plotted trial to its figures."""
    plotted = [score for score in scores if score.trial.is_plotted]
    compared = select_compared_scores(scores)
    if len(plotted) == 1:
        title = plotted[0].trial.name
        description = _describe_trial(plotted[0].trial) + f" · {len(compared)} trials" * (len(compared) > 1)
    else:
        has_named_trial = any(compared_score.trial.is_named for compared_score in compared)
        title = f"{len(compared)} {'trials' if has_named_trial else 'runs'} compared"
        description = "; ".join(dict.fromkeys(score.trial.device_modes for score in plotted))
    body = [
        render_tag(
            "header", render_tag("h1", title), render_tag("p", f"Steadyhand report · {description}", class_="quiet")
        )
    ]
    body += summary.render_alerts(scores)
    if any(score.trial.is_pooled for score in plotted) and len(scores) == len(plotted):
        body.append(
            render_tag("section", f"There are over {MAX_TRIAL_COUNT} trials. Choose some with --trial or --start.")
        )
    if compared:
        links = [render_tag("p", *_render_links(rendered_figure), class_="links") for rendered_figure in comparison]
        body.append(render_tag("section", *summary.render_ranking(compared), *links))
    if len(compared) > 1:
        body.append(render_tag("section", render_tag("h2", "What differs"), summary.render_differences(compared)))
    if len(plotted) == 1:
        body += _render_subjects(list_subjects(plotted), compared, rendered_figures[plotted[0].trial], "h2")
        body += _render_details(plotted[0], rendered_figures[plotted[0].trial], "h2")
    else:
        body += [*_render_subjects(list_subjects(compared), compared, (), "h2"), *_render_timing_comparison(compared)]
        names = dict(zip((score.trial for score in compared), _number_titles(compared), strict=True))
        for score in plotted:
            name = names.get(score.trial, score.trial.name)
            heading = render_tag(
                "summary", render_tag("h2", name), render_tag("span", _describe_trial(score.trial), class_="quiet")
            )
            trial_figures = rendered_figures[score.trial]
            sections = _render_subjects(list_subjects([score]), (), trial_figures, "h3")
            body.append(
                render_tag("details", heading, *sections, *_render_details(score, trial_figures, "h3"), class_="part")
            )
    return render_document(title, body)


def render_document(title: str, body: Sequence[Markup]) -> str:
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    return _HEAD + join_markup(
        [render_tag("title", f"{title} · Steadyhand"), render_tag("style", style), render_tag("main", *body)]
    )


def _render_subjects(
    subjects: Sequence[Subject], scores: Sequence[TrialScore], rendered_figures: Sequence[RenderedFigure], heading: str
) -> Iterator[Markup]:
    for subject in subjects:
        blocks = [render_figure_element(figure) for figure in rendered_figures if figure.section == subject]
        subject_scores = [entry for score in scores if (entry := score.find_subject_score(subject))]
        if any(entry.overall_metrics for entry in subject_scores):
            if len(scores) > 1:
                blocks += _render_metrics(scores, subject)
            else:
                blocks.append(_render_single_trial_metrics(subject_scores[0]))
            blocks.append(render_tag("p", subject.definition, class_="quiet"))
        if blocks:
            yield render_tag("section", render_tag(heading, subject.title), *blocks)


def _render_single_trial_metrics(subject_score: SubjectScore) -> Markup:
    rows = [
        render_row(
            (
                f"{metric.label} ({metric.unit})",
                format_number(subject_score.scored_metrics.get(metric.key)),
                format_number(subject_score.overall_metrics[metric.key]),
            )
        )
        for metric in subject_score.subject.metrics
        if metric.key in subject_score.overall_metrics
    ]
    return render_table(
        ("", render_tag("span", "Scored", render_tag("small", describe_span(subject_score))), "Throughout"),
        rows,
        "numbers",
    )


def _render_metrics(scores: Sequence[TrialScore], subject: Subject) -> list[Markup]:
    """A row for each trial, so that any number of them fit a page."""
    titled_scores = [
        (join_markup([title, render_tag("mark", "Did not complete")]) if score.failure else title, subject_score)
        for title, score in zip(_number_titles(scores), scores, strict=True)
        if (subject_score := score.find_subject_score(subject))
    ]
    metrics = [
        metric
        for metric in subject.metrics
        if any(metric.key in subject_score.overall_metrics for _, subject_score in titled_scores)
    ]
    headers = [f"{metric.label} ({metric.unit})" for metric in metrics]
    scored_rows = (
        [
            title,
            f"{sum_durations(subject_score.intervals):,.1f}",
            *(format_number(subject_score.scored_metrics.get(metric.key)) for metric in metrics),
        ]
        for title, subject_score in titled_scores
    )
    overall_rows = (
        [title, *(format_number(subject_score.overall_metrics.get(metric.key)) for metric in metrics)]
        for title, subject_score in titled_scores
    )
    overall_section = (
        render_tag("summary", "The same throughout"),
        build_labelled_table(["Throughout", *headers], overall_rows),
    )
    return [
        build_labelled_table(["Scored", "Duration (s)", *headers], scored_rows),
        render_tag("details", *overall_section),
    ]


def _render_details(score: TrialScore, rendered_figures: Sequence[RenderedFigure], heading: str) -> list[Markup]:
    plots = [render_figure_element(figure) for figure in rendered_figures if figure.section == "signals"]
    histograms = [render_figure_element(figure) for figure in rendered_figures if figure.section == "timing"]
    return [
        *([render_tag("section", render_tag(heading, "Signals"), *plots)] if plots else []),
        render_tag("section", render_tag(heading, "Timing"), *_render_timing(score), *histograms),
        render_tag("section", render_tag(heading, "Events"), history.render_events(score.events)),
        render_tag("section", render_tag(heading, "Set-up"), history.render_setup(score)),
    ]


def _render_timing_comparison(scores: Sequence[TrialScore]) -> Iterator[Markup]:
    timings = [compute_timing(score.reduction) if score.trial.is_real_time else {} for score in scores]
    if loops := list(dict.fromkeys(loop for timing in timings for loop in timing)):
        rows = [
            [title, *(_format_loop_timing(timing[loop]) if loop in timing else "–" for loop in loops)]
            for title, timing in zip(_number_titles(scores), timings, strict=True)
        ]
        note = render_tag("p", "Each loop's missed ticks, and the 99th percentile of its lateness.", class_="quiet")
        yield render_tag("section", render_tag("h2", "Timing"), build_labelled_table(["", *loops], rows), note)


def _format_loop_timing(timing: Mapping[str, dict[str, float]]) -> str:
    return f"{timing['missed']:,} · {format_number(timing['lateness_us']['p99'])} µs"


def _render_timing(score: TrialScore) -> Iterator[Markup]:
    loops = compute_timing(score.reduction)
    if not score.trial.is_real_time:
        ticks = ", ".join(f"{loop} {timing['ticks']:,}" for loop, timing in loops.items()) or "none"
        yield render_tag(
            "p", f"This ran on the virtual clock, where ticks take no time. Ticks: {ticks}.", class_="quiet"
        )
        return
    percentile_labels = [f"p{100 * fraction:g}" for fraction in PERCENTILES.values()] + ["max"]
    headers = [f"{kind} {name}" for kind in ("Late", "Work") for name in percentile_labels]
    rows = []
    for loop, timing in loops.items():
        times = [format_number(value) for key in ("lateness_us", "compute_us") for value in timing[key].values()]
        rate_hz = score.trial.rig.get_loops()[loop].rate_hz
        rows.append([f"{loop}, {rate_hz:g} Hz", f"{timing['ticks']:,}", f"{timing['missed']:,}", *times])
    yield build_labelled_table(["", "Ticks", "Missed", *headers], rows)
    yield render_tag(
        "p", "In µs. Lateness is from a tick's deadline to its start, and work from there to its end.", class_="quiet"
    )


def _number_titles(scores: Sequence[TrialScore]) -> list[Markup]:
    return [join_markup([render_tag("i", index + 1), title]) for index, (title, _) in enumerate(label_scores(scores))]


def _describe_trial(trial: RecordedTrial) -> str:
    span = f"{trial.end_s - trial.start_s:,.1f} s" + f" from {trial.start_s:,.1f} s" * (trial.start_s > 0)
    clock = "in real time" if trial.is_real_time else "on the virtual clock"
    started = trial.recording.info["started"][:16].replace("T", " ")
    return f"{trial.recording.rig['name']} · {trial.device_modes} · {span} {clock} · {started}"


def render_figure_element(rendered_figure: RenderedFigure) -> Markup:
    image = render_tag("img", src=encode_data_uri("svg", rendered_figure.files["svg"]), alt=rendered_figure.caption)
    return render_tag("figure", image, render_tag("figcaption", *_render_links(rendered_figure)))


def _render_links(rendered_figure: RenderedFigure) -> list[Markup]:
    return [
        render_tag("span", rendered_figure.caption),
        *(render_download_link(rendered_figure.name, *item) for item in rendered_figure.files.items()),
    ]
