"""A report's figures."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from rich.cells import cell_len

from ...daemon.scoring.plots import FigureSpec
from ...daemon.scoring.subject import Subject
from ..figures import COLOURS, figure, literal, substitute_fonts
from .device_plots import DevicePlots
from .metrics import get_durations
from .scoring import TrialScore
from .series import EDGES_US
from .text import MAX_COLUMN_COUNT, format_number, label_scores, rank_scores

_ALERT_COLOUR = "#c4231a"
_ALERT_SPAN_COLOUR = "#fdeceb"
_MUTED_COLOUR = "#8a94a0"
_SCORED_COLOUR = "#e9f1f8"
_MERGED_BIN_COUNT = 8  # of the histogram's bins, to give ten a decade
_MAX_SHADED_COUNT = 400
_LABEL_WIDTH = 38
_LEGEND_WIDTH_CHARACTERS = 104
_MAX_LEGEND_ROW_COUNT = 7
_TITLE_WIDTH = 64
_AXIS_WIDTH_CHARACTERS = 100  # at the size of the trials' names
_MAX_VERTICAL_LABEL_LENGTH = 18
_MAX_NAMED_TRIAL_COUNT = 40
_LINE_STYLES = ("-", "--", ":", "-.")  # for each further use of the palette
_ALERT_LABELS = {"abandoned": "Goal abandoned", "cancelled": "Goal cancelled", "loss": "Data lost"}


Section = Subject | Literal["signals", "timing", "comparison"]


class RenderedFigure(NamedTuple):
    name: str
    caption: str
    section: Section
    files: dict[str, bytes]
    """By suffix."""


def draw_trial(
    score: TrialScore, trial_marks: Sequence[tuple[int, TrialScore]], prefix: str
) -> Iterator[RenderedFigure]:
    """`trial_marks` has the number and the score of each trial within `score`."""
    for name, spec, section in _list_figures(score):
        if not (mpl_figure := _plot_panels(score, name, spec)):
            continue
        if spec.shades_scored_span:
            _shade_scored(mpl_figure, name, [trial_score for _, trial_score in trial_marks] or [score])
        _mark_alerts(mpl_figure, score, name)
        _mark_trials(mpl_figure, score, trial_marks)
        _finish_time_plot(mpl_figure, score, spec)
        report = score.reports[name]
        uses_alias = name == report.config.kind and section != "signals"
        stem = (uses_alias and report.REPORT_ALIAS) or name
        yield render_figure(mpl_figure, f"{prefix}{stem}-{spec.name}", spec.caption, section)
    if score.trial.is_real_time and get_durations(score.reduction, "late_us"):
        yield render_figure(_plot_timing(score), f"{prefix}timing", "Every tick of every loop", "timing")


def _list_figures(score: TrialScore) -> Iterator[tuple[str, FigureSpec, Section]]:
    """Yield each figure with its device's name and its section of the page."""
    shown_names = set()
    for name, report in score.reports.items():
        for spec in report.list_figures(score.reduction.envelopes[name]):
            shown_names.update([name, *report.input_names])
            yield name, spec, report.subject or "signals"
    for name, report in score.reports.items():
        if name not in shown_names:
            title = report.qualify_title(report.config.kind.capitalize())
            yield name, DevicePlots(score.trial.rig, report.config).make_figure(title), "signals"


def draw_comparison(scores: Sequence[TrialScore]) -> Iterator[RenderedFigure]:
    """The page's first table, as a figure."""
    if len(scores) < 2 or not (rankings := rank_scores(scores)):
        return
    labels = [
        textwrap.fill(f"#{index + 1}  {_shorten_name(title, 3 * _LABEL_WIDTH - 20)}", _LABEL_WIDTH)
        + "\n(did not complete)" * bool(scores[index].failure)
        for index, (title, _) in enumerate(label_scores(scores))
    ]
    row_in = 0.1 + 0.14 * max(label.count("\n") + 1 for label in labels)
    column_count = min(len(rankings), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(rankings) / column_count)
    height_in = 0.3 + row_count * (0.8 + row_in * len(scores))
    mpl_figure, axes = figure(row_count, column_count, height_in=height_in, sharey=True, squeeze=False)
    for panel in axes.flat[len(rankings) :]:
        panel.remove()
    for panel, ranking in zip(axes.flat, rankings, strict=False):
        indices = [index for index, value in enumerate(ranking.values) if value is not None]
        colours = [COLOURS[2] if index in ranking.best_indices else COLOURS[0] for index in indices]
        bars = panel.barh(indices, [ranking.values[index] for index in indices], height=0.6, color=colours)
        texts = []
        for index, bar in zip(indices, bars, strict=True):
            suffix = ", best" if index in ranking.best_indices else ""
            if scores[index].failure:
                bar.set(facecolor="white", edgecolor=_ALERT_COLOUR, hatch="////", linewidth=0.6)
            texts.append(format_number(ranking.values[index]) + suffix)
        panel.bar_label(bars, texts, padding=3, fontsize=8)
        subject = ranking.subject
        panel.set_title(literal(textwrap.fill(subject.title, _TITLE_WIDTH // column_count)))
        panel.set(xlabel=f"{ranking.kind.capitalize()} RMS error ({subject.unit})", axisbelow=True)
        panel.margins(x=0.18 * column_count)
        panel.grid(False)
    axes[0, 0].set_yticks(range(len(scores)), list(map(literal, labels)))
    axes[0, 0].set_ylim(len(scores) - 0.5, -0.5)
    _set_title(mpl_figure, f"Scored errors, {' or '.join(dict.fromkeys(score.trial.device_modes for score in scores))}")
    yield render_figure(mpl_figure, "comparison", "This comparison as a figure", "comparison")


def _plot_panels(score: TrialScore, device_name: str, spec: FigureSpec) -> Figure | None:
    """Return None if no line has samples."""
    envelopes = score.reduction.envelopes[device_name]
    if not (panels := [panel for panel in spec.panels if any(line.signal in envelopes for line in panel.lines)]):
        return None
    mpl_figure, axes = figure(len(panels), height_in=1.4 + 1.25 * len(panels), sharex=True, squeeze=False)
    for mpl_panel, panel in zip(axes[:, 0], panels, strict=True):
        for line in panel.lines:
            if envelope := envelopes.get(line.signal):
                points = envelope.build_line()
                mpl_panel.plot(*points, label=literal(line.label), color=line.colour, linewidth=line.width)
        mpl_panel.set(ylabel=literal(panel.label), ylim=(0 if panel.starts_at_zero else None, None))
        mpl_panel.ticklabel_format(axis="y", useOffset=False)
        _widen_axis(mpl_panel, panel.min_range)
        if spec.has_panel_legends and len(panel.lines) > 1:
            column_count = math.ceil(len(mpl_panel.lines) / _MAX_LEGEND_ROW_COUNT)
            mpl_panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, ncols=column_count)
    return mpl_figure


def _plot_timing(score: TrialScore) -> Figure:
    mpl_figure, axes = figure(1, 2, sharey=True)
    for panel, kind, label in zip(axes, ("late_us", "work_us"), ("Lateness (µs)", "Work (µs)"), strict=True):
        for index, (loop, durations) in enumerate(get_durations(score.reduction, kind).items()):
            counts = durations.counts.reshape(-1, _MERGED_BIN_COUNT).sum(axis=1)
            first, last = np.flatnonzero(counts)[[0, -1]]
            edges_us = EDGES_US[::_MERGED_BIN_COUNT][first : last + 2]
            style = _LINE_STYLES[index // len(COLOURS) % len(_LINE_STYLES)]
            colour = COLOURS[index % len(COLOURS)]
            panel.stairs(counts[first : last + 1], edges_us, label=loop, color=colour, linestyle=style, linewidth=1.1)
        panel.set(xscale="log", yscale="log", xlabel=label, axisbelow=True)
        for axis in (panel.xaxis, panel.yaxis):  # 20 and 1k are read more quickly than powers of ten
            axis.set_major_formatter(lambda value, _: f"{value:g}" if value < 1000 else f"{value / 1000:g}k")
            axis.set_minor_formatter(NullFormatter())
        panel.set_xlim(10 ** np.floor(np.log10(panel.dataLim.x0)), 10 ** np.ceil(np.log10(panel.dataLim.x1)))
    axes[0].set(ylabel="Ticks", ylim=(0.5, None))
    mpl_figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    _set_title(mpl_figure, f"Loop timing, {score.trial.device_modes}")
    return mpl_figure


def _widen_axis(panel: Any, min_range: float) -> None:
    low, high = panel.get_ylim()
    if high - low < min_range:
        panel.set_ylim((low + high - min_range) / 2, (low + high + min_range) / 2)


def _shade_scored(mpl_figure: Figure, name: str, scores: Sequence[TrialScore]) -> None:
    intervals = [interval for score in scores if name in score.subjects for interval in score.subjects[name].intervals]
    if len(intervals) <= _MAX_SHADED_COUNT:
        _shade_intervals(mpl_figure.axes[0], intervals, _SCORED_COLOUR, "Scored")


def _shade_intervals(panel: Any, intervals: Sequence[tuple[float, float]], colour: str, label: str | None) -> None:
    if ranges := [(start_s, end_s - start_s) for start_s, end_s in intervals]:
        panel.broken_barh(
            ranges, (0, 1), color=colour, linewidth=0, zorder=0, label=label, transform=panel.get_xaxis_transform()
        )


def _mark_alerts(mpl_figure: Figure, score: TrialScore, device_name: str) -> None:
    """Each error is a dashed line, and its duration is shaded. The legend names any device but `device_name`."""
    errors = [alert for alert in score.alerts if alert.severity == "error"][:_MAX_SHADED_COUNT]
    labels = (
        _ALERT_LABELS.get(alert.kind, alert.kind.capitalize())
        + (f" ({alert.device})" if alert.device not in (None, device_name) else "")
        for alert in errors
    )
    label = literal(textwrap.fill(", ".join(dict.fromkeys(labels)), _LABEL_WIDTH))
    panels: list[Any] = mpl_figure.axes if errors else []
    for panel in panels:
        limits = panel.get_ylim()
        times_s = [alert.time_s for alert in errors]
        panel.vlines(
            times_s, 0, 1, _ALERT_COLOUR, "--", label=label, linewidth=0.9, transform=panel.get_xaxis_transform()
        )
        _shade_intervals(panel, [(alert.time_s, alert.end_s) for alert in errors], _ALERT_SPAN_COLOUR, None)
        panel.set_ylim(limits)


def _mark_trials(mpl_figure: Figure, score: TrialScore, trial_marks: Sequence[tuple[int, TrialScore]]) -> None:
    """Label trials above the first panel: horizontally if the names fit, else vertically, or by number if many."""
    if not trial_marks:
        return
    panels: list[Any] = mpl_figure.axes
    trials = [trial_score.trial for _, trial_score in trial_marks]
    for panel in panels:
        starts_s = [trial.start_s for trial in trials]
        panel.vlines(starts_s, 0, 1, _MUTED_COLOUR, ":", linewidth=0.8, transform=panel.get_xaxis_transform())
        panel.grid(False, axis="x")
    names = (trial.name.removeprefix(f"{score.trial.name}: ") for trial in trials)
    labels = [_shorten_name(name, _MAX_VERTICAL_LABEL_LENGTH) for name in names]
    if len(set(labels)) < len(labels):
        labels = [f"#{number}  {label}" for (number, _), label in zip(trial_marks, labels, strict=True)]
    centres_s = np.array([(trial.start_s + trial.end_s) / 2 for trial in trials])
    character_s = (score.trial.end_s - score.trial.start_s) / _AXIS_WIDTH_CHARACTERS
    widths_s = character_s * np.array([cell_len(label) + 1 for label in labels])
    is_horizontal = bool((np.diff(centres_s) >= (widths_s[1:] + widths_s[:-1]) / 2).all())
    if not is_horizontal and len(trials) > _MAX_NAMED_TRIAL_COUNT:
        labels = [f"#{number}" for number, _ in trial_marks]
    elif not is_horizontal:
        mpl_figure.set_figheight(mpl_figure.get_figheight() + 0.055 * widths_s.max() / character_s)
    last_s = -np.inf
    for centre_s, label in zip(centres_s, labels, strict=True):
        if centre_s - last_s >= 2 * character_s:  # at a smaller spacing, vertical labels would overlap
            last_s = centre_s
            placement = {"xycoords": panels[0].get_xaxis_transform(), "xytext": (0, 3), "textcoords": "offset points"}
            rotation = 0 if is_horizontal else 90
            panels[0].annotate(
                literal(label), (centre_s, 1), **placement, ha="center", va="bottom", rotation=rotation, size=7.5
            )


def _finish_time_plot(mpl_figure: Figure, score: TrialScore, spec: FigureSpec) -> None:
    legend: dict[str, Any] = {}
    for panel in mpl_figure.axes:
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True):
            if not (spec.has_panel_legends and handle in panel.lines):
                legend[label] = handle
    mpl_figure.axes[-1].set(xlabel="Time in the recording (s)", xlim=(score.trial.start_s, score.trial.end_s))
    if legend:
        row_count = math.ceil(sum(len(label) + 6 for label in legend) / _LEGEND_WIDTH_CHARACTERS)
        options = {"ncols": math.ceil(len(legend) / row_count), "columnspacing": 1.2, "handlelength": 1.5}
        mpl_figure.legend(list(legend.values()), list(legend), loc="outside lower center", **options)
    mpl_figure.align_ylabels()
    _set_title(mpl_figure, f"{spec.title}, {score.trial.device_modes}")


def _set_title(mpl_figure: Figure, text: str) -> None:
    mpl_figure.suptitle(literal(text), x=0.01, ha="left", wrap=True)


def _shorten_name(name: str, max_width: int) -> str:
    """A CJK character has a width of 2. More is kept of the end, since names in a series usually differ there."""
    name = "".join(character if character.isprintable() else " " for character in name)
    if cell_len(name) <= max_width:
        return name
    length = max_width * len(name) // cell_len(name)
    return f"{name[: 2 * length // 5]}…{name[-3 * length // 5 :]}"


def render_figure(mpl_figure: Figure, name: str, caption: str, section: Section) -> RenderedFigure:
    substitute_fonts(mpl_figure)
    files = {}
    for suffix in ("svg", "pdf"):
        with io.BytesIO() as buffer:
            mpl_figure.savefig(buffer, format=suffix)
            files[suffix] = buffer.getvalue()
        mpl_figure.set_layout_engine("none")  # laying out takes longer than drawing
    return RenderedFigure(name, caption, section, files)
