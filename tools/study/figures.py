"""A study's figures, at the width of a journal's column."""

import itertools
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from ..figures import COLOURS, literal
from ..report.figures import RenderedFigure, render_figure
from .analysis import Analysis, Comparison, ConditionMean, MeasureAnalysis
from .factors import convert_label
from .statistics import MeanEstimate
from .text import describe_contrast, format_confidence, format_measure_name, select_other_levels

MAX_ROW_COUNT = 48
"""A figure with more rows would not fit a page, and is not drawn."""

_WIDTH_IN = 3.5
_ROW_HEIGHT_IN = 0.17
_FONT_SIZE_PT = 8
_MARKERS = "osD^vPX"
_MIN_SWEEP_LEVEL_COUNT = 4
_MAX_PLOTTED_TRIAL_COUNT = 100
_MIN_LOG_RATIO = 20
_LABEL_WIDTH = 26
_HEADING_WIDTH = 48
_TITLE_WIDTH = 56
_TICK_STEPS = (1, 2, 5, 10)
_MARKED_STATUSES = ("failed", "timed out")


def draw_figures(analysis: Analysis, measure: MeasureAnalysis) -> Iterator[RenderedFigure]:
    """Yield the figure of the means, and one of the differences for each compared factor."""
    if len({value for mean in measure.means for value in mean.values}) < 2:
        return
    stem = re.sub(r"\W", "-", measure.name, flags=re.ASCII)
    interval = f"{format_confidence(analysis)} confidence interval"
    if mpl_figure := _plot_sweep(analysis, measure) or _plot_means(analysis, measure):
        caption = f"Each condition's mean and {interval}. Faint dots are trials."
        yield render_figure(mpl_figure, f"{stem}-means", caption, "comparison")
    for number, factor in enumerate(analysis.study.compared_factors, 1):
        if mpl_figure := _plot_differences(analysis, measure, factor):
            caption = f"Paired differences by {factor}, with {interval}s. Filled: significant by Holm's method."
            yield render_figure(mpl_figure, f"{stem}-differences-{number}", caption, "comparison")


def _plot_means(analysis: Analysis, measure: MeasureAnalysis) -> Figure | None:
    """A row for each condition, grouped by all factors except the last compared one."""
    if len(measure.means) > MAX_ROW_COUNT:
        return None
    factors = analysis.study.factors
    factor = next(reversed(analysis.study.compared_factors or list(factors)), None)
    groups: dict[str, list[ConditionMean]] = {}
    for mean in measure.means:
        groups.setdefault(_describe_group(mean.trials.levels, factor), []).append(mean)
    labels = {
        heading: [_append_status_counts(mean.trials.levels.get(factor or "", "all trials"), mean) for mean in means]
        for heading, means in groups.items()
    }
    mpl_figure, axes, positions = _make_row_figure(analysis, labels, factor)
    for means in groups.values():
        for mean in means:
            position = next(positions)
            is_styled = factor and len(factors[factor]) <= len(COLOURS)
            style = _get_style(factors[factor].index(mean.trials.levels[factor]) if factor and is_styled else 0)
            values = mean.values[:_MAX_PLOTTED_TRIAL_COUNT]
            _plot_trials(axes, values, position + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1], style["color"])
            _plot_interval(axes, mean.estimate, position, **style)
    if _needs_log_scale(measure.means):
        axes.set_xscale("log")
        _set_log_ticks(axes.xaxis)
    _set_x_label(axes, _wrap_text(format_measure_name(measure.name), 36), "right")
    return mpl_figure


def _plot_sweep(analysis: Analysis, measure: MeasureAnalysis) -> Figure | None:
    """Lines against a numeric factor. Returns None unless there is one, and the other factors make few lines."""
    factors = analysis.study.factors
    numeric_factors = [
        name for name, labels in factors.items() if not any(isinstance(convert_label(label), str) for label in labels)
    ]
    factor = max(numeric_factors, key=lambda name: len(factors[name]), default=None)
    if not factor or len(factors[factor]) < max(_MIN_SWEEP_LEVEL_COUNT, len(analysis.conditions) / len(COLOURS)):
        return None
    lines: dict[str, list[tuple[float, ConditionMean]]] = {}
    for mean in sorted(measure.means, key=lambda mean: float(mean.trials.levels[factor])):
        levels = mean.trials.levels
        lines.setdefault(_describe_group(levels, factor), []).append((float(levels[factor]), mean))
    labels = [_wrap_text(label, _HEADING_WIDTH) for label in lines]
    mpl_figure, axes = _make_figure(analysis, 2.4 + _ROW_HEIGHT_IN * sum(label.count("\n") + 1 for label in labels))
    handles: list[Any] = []
    for index, points in enumerate(lines.values()):
        style = _get_style(index)
        x = [level for level, _ in points]
        estimates = [mean.estimate for _, mean in points]
        means, lows, highs = np.array([(item.mean, item.ci_low, item.ci_high) for item in estimates], float).T
        handles.append(axes.errorbar(x, means, (means - lows, highs - means), markersize=3.5, capsize=2, **style))
        for level, mean in points:
            values = mean.values[: _MAX_PLOTTED_TRIAL_COUNT * MAX_ROW_COUNT // max(len(measure.means), MAX_ROW_COUNT)]
            _plot_trials(axes, [level] * len(values), values, style["color"])
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS))
    _set_x_label(axes, _wrap_text(format_measure_name(_shorten_names(factors)[factor]), 44), "center")
    axes.set_ylabel(_wrap_text(format_measure_name(measure.name), 28))
    if _needs_log_scale(measure.means):
        axes.set_yscale("log")
        _set_log_ticks(axes.yaxis)
    if len(lines) > 1:
        mpl_figure.legend(handles, labels, loc="outside lower center", fontsize=_FONT_SIZE_PT)
    return mpl_figure


def _plot_differences(analysis: Analysis, measure: MeasureAnalysis, factor: str) -> Figure | None:
    comparisons = [comparison for comparison in measure.comparisons if comparison.factor == factor]
    if not 0 < len(comparisons) <= MAX_ROW_COUNT:
        return None
    groups: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        groups.setdefault(_describe_group(comparison.levels, factor), []).append(comparison)
    labels = {heading: list(map(describe_contrast, group)) for heading, group in groups.items()}
    mpl_figure, axes, positions = _make_row_figure(analysis, labels, factor)
    axes.axvline(0, color=COLOURS[-1], linewidth=0.7)
    for comparison, position in zip(itertools.chain(*groups.values()), positions, strict=True):
        fill = COLOURS[0] if comparison.is_significant else "white"
        _plot_interval(axes, comparison.difference.estimate, position, markerfacecolor=fill, **_get_style(0))
    _set_x_label(axes, _wrap_text(f"{format_measure_name(measure.name)}, paired difference", 44), "right")
    return mpl_figure


def _make_figure(analysis: Analysis, height_in: float) -> tuple[Figure, Axes]:
    sentences = [
        f"Mean and {format_confidence(analysis)} CI",
        *(
            f"{count} of {len(analysis.results)} trials {status}"
            for status in _MARKED_STATUSES
            if (count := sum(trials.count_status(status) for trials in analysis.conditions))
        ),
    ]
    provenance = f"{analysis.provenance[:1].upper()}{analysis.provenance[1:]}"
    unbroken_sentences = (sentence.replace(" ", "\N{NO-BREAK SPACE}") for sentence in sentences)
    title = textwrap.fill(". ".join([provenance, *unbroken_sentences]), _TITLE_WIDTH).replace("\N{NO-BREAK SPACE}", " ")
    mpl_figure = Figure(figsize=(_WIDTH_IN, height_in + _ROW_HEIGHT_IN * title.count("\n")), layout="constrained")
    mpl_figure.suptitle(literal(title), x=0.01, ha="left", fontsize=_FONT_SIZE_PT)
    axes = mpl_figure.subplots()
    axes.tick_params(labelsize=_FONT_SIZE_PT)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(_FONT_SIZE_PT)
        axis.get_offset_text().set_fontsize(_FONT_SIZE_PT)
    axes.ticklabel_format(useOffset=False, scilimits=(-3, 5), useMathText=True)
    return mpl_figure, axes


def _make_row_figure(
    analysis: Analysis, labels_by_heading: Mapping[str, Sequence[str]], factor: str | None
) -> tuple[Figure, Axes, Iterator[float]]:
    """Return a figure with a labelled row for each label, and the vertical position of each row."""
    headings = {}
    rows = {}
    offset = 0.0
    for heading, labels in labels_by_heading.items():
        if heading:
            text = _wrap_text(heading, _HEADING_WIDTH)
            height = text.count("\n") + 1.3
            headings[offset + height / 2 + 0.15] = text
            offset += height
        for label in labels:
            text = _wrap_text(label, _LABEL_WIDTH)
            height = text.count("\n") + 1
            rows[offset + height / 2] = text
            offset += height
    mpl_figure, axes = _make_figure(analysis, 0.88 + _ROW_HEIGHT_IN * offset)
    axes.set_ylim(offset + 0.2, -0.2)
    axes.set_yticks(list(rows), list(rows.values()))
    if factor:
        name = format_measure_name(_shorten_names(analysis.study.factors)[factor])
        axes.set_title(_wrap_text(f"Rows: {name}", 36), loc="right", fontsize=_FONT_SIZE_PT - 1, pad=2)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=_TICK_STEPS))
    for position, text in headings.items():
        axes.annotate(
            text,
            (0.01, position),
            xycoords=("figure fraction", "data"),
            va="center",
            fontsize=_FONT_SIZE_PT - 0.5,
            fontweight="bold",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        ).set_in_layout(False)
    return mpl_figure, axes, iter(rows)


def _set_x_label(axes: Axes, text: str, alignment: Literal["center", "right"]) -> None:
    """Call after plotting. The label goes below the axis's power of ten, if it has one."""
    formatter = axes.xaxis.get_major_formatter()
    formatter.set_locs(axes.get_xticks().tolist())
    axes.set_xlabel(text, loc=alignment, labelpad=2 * _FONT_SIZE_PT if formatter.get_offset() else None)


def _set_log_ticks(axis: Axis) -> None:
    axis.set(major_locator=LogLocator(), major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())


def _plot_interval(axes: Axes, estimate: MeanEstimate, position: float, **style: Any) -> None:
    if estimate.mean is not None:
        half_width = None if estimate.ci_high is None else estimate.ci_high - estimate.mean
        axes.errorbar(estimate.mean, position, xerr=half_width, markersize=3.5, capsize=2, **style)


def _plot_trials(axes: Axes, x: Any, y: Any, colour: str) -> None:
    axes.plot(x, y, ".", color=colour, markersize=4.5, markeredgewidth=0, alpha=0.4)


def _get_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index], "marker": _MARKERS[index]}


def _needs_log_scale(means: Sequence[ConditionMean]) -> bool:
    values = [value for mean in means for value in (*mean.values, mean.estimate.ci_low) if value is not None]
    return 0 < _MIN_LOG_RATIO * min(values) < max(values)


def _describe_group(levels: Mapping[str, str], factor: str | None) -> str:
    names = _shorten_names(levels)
    other_levels = select_other_levels(levels, factor).items()
    return ", ".join(f"{format_measure_name(names[name])}: {label}" for name, label in other_levels)


def _shorten_names(factors: Collection[str]) -> dict[str, str]:
    """A factor is named by the last part of its key, unless two factors would then have the same name."""
    names = [name.rpartition(".")[2] for name in factors]
    return dict(zip(factors, names if len(set(names)) == len(names) else factors, strict=True))


def _append_status_counts(label: str, mean: ConditionMean) -> str:
    texts = [f"{count} {status}" for status in _MARKED_STATUSES if (count := mean.trials.count_status(status))]
    return f"{label} ({', '.join(texts)})" if texts else label


def _wrap_text(text: str, width: int) -> str:
    """Wrap to at most four lines. The middle of a longer text is omitted."""
    lines = textwrap.wrap("".join(glyph if glyph.isprintable() else " " for glyph in text), width)
    return literal("\n".join(lines if len(lines) <= 4 else [lines[0], f"{lines[1]}…", *lines[-2:]]))
