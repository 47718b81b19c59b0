"""A study's HTML page."""

from collections.abc import Iterator, Mapping, Sequence

from ..report.figures import RenderedFigure
from ..report.markup import Markup, join_markup, render_table, render_tag
from ..report.page import render_document, render_figure_element
from .analysis import MAX_PAIRWISE_LEVEL_COUNT, Analysis, MeasureAnalysis
from .factors import format_levels
from .figures import MAX_ROW_COUNT
from .text import (
    TextTable,
    build_comparison_table,
    build_mean_table,
    describe_counts,
    format_confidence,
    format_measure_name,
)

_MAX_TABLE_ROW_COUNT = 500


def render_page(analysis: Analysis, figures: Mapping[str, Sequence[RenderedFigure]]) -> str:
    """`figures` are by measure."""
    study = analysis.study
    subtitle = f"Steadyhand study · {analysis.provenance} · {describe_counts(analysis)}"
    body = [render_tag("header", render_tag("h1", study.title), render_tag("p", subtitle, class_="quiet"))]
    if failures := analysis.failures:
        text = f"{len(failures):,} of {len(analysis.results):,} trials failed. "
        body.append(render_tag("p", text, render_tag("a", "See why.", href="#failures"), class_="alert"))
    body += [render_tag("p", note, class_="alert warning") for note in analysis.notes]
    for measure in analysis.measures:
        body.append(render_tag("section", *_render_measure(analysis, measure, figures[measure.name]), class_="study"))
    body += _render_problems(analysis)
    body.append(
        render_tag(
            "section", render_tag("h2", "Method"), *(render_tag("p", text) for text in _describe_method(analysis))
        )
    )
    body.append(render_tag("section", render_tag("h2", study.path.name), render_tag("pre", study.text)))
    return render_document(study.title, body)


def _render_measure(
    analysis: Analysis, measure: MeasureAnalysis, figures: Sequence[RenderedFigure]
) -> Iterator[Markup]:
    yield render_tag("h2", format_measure_name(measure.name), render_tag("code", measure.name))
    yield render_tag("div", *map(render_figure_element, figures), class_="figures")
    yield render_tag("h3", "Means")
    yield _render_text_table(build_mean_table(analysis, measure), "summary.csv")
    for factor in analysis.study.compared_factors:
        if (table := build_comparison_table(analysis, measure, factor)).rows:
            yield render_tag("h3", f"Paired differences by {factor}")
            yield _render_text_table(table, "comparisons.csv")


def _render_problems(analysis: Analysis) -> Iterator[Markup]:
    sections = {
        "failures": ("Failed trials", [(result, result.failure or "") for result in analysis.failures]),
        "warnings": (
            "Warnings",
            [(result, " ".join(result.warnings)) for result in analysis.results if result.warnings],
        ),
    }
    for anchor, (title, problems) in sections.items():
        if rows := [[format_levels(result.levels), str(result.replicate), reason] for result, reason in problems]:
            table = TextTable(["Condition", analysis.replicate_name.capitalize(), "Reason"], [], rows)
            content = _render_text_table(table, "trials.csv")
            yield render_tag("section", render_tag("h2", title), content, id=anchor, class_="study")


def _render_text_table(table: TextTable, file_name: str) -> Markup:
    def render_cells(cells: Sequence[str], tag: str) -> Markup:
        text_count = len(table.text_headers)
        numbers = (render_tag(tag, cell, class_="number") for cell in cells[text_count:])
        texts = cells[:text_count] if tag == "td" else map(_allow_breaks_after_dots, cells[:text_count])
        return render_tag("tr", *(render_tag(tag, text) for text in texts), *numbers)

    rows = [render_cells([*table.text_headers, *table.numeric_headers], "th")]
    rows += [render_cells(row, "td") for row in table.rows[:_MAX_TABLE_ROW_COUNT]]
    omitted_count = len(table.rows) - _MAX_TABLE_ROW_COUNT
    footer = [render_tag("p", f"{file_name} has {omitted_count:,} more rows.", class_="quiet")] * (omitted_count > 0)
    return render_tag("div", render_table([], rows, "results"), *footer, class_="scrolling")


def _allow_breaks_after_dots(key: str) -> Markup:
    """A long rig key would otherwise push a table's last columns out of view."""
    return Markup(join_markup([key]).replace(".", ".<wbr>"))


def _describe_method(analysis: Analysis) -> Iterator[str]:
    replicate_name = analysis.replicate_name
    yield (
        f"Each mean has one trial for each {replicate_name}, and a {format_confidence(analysis)} confidence interval "
        "from Student's t distribution. The intervals are not adjusted for multiple comparisons."
    )
    yield (
        f"Conditions that differ in one factor are compared by a two-sided paired t-test, over each {replicate_name} "
        f"that has a value in both. A factor of over {MAX_PAIRWISE_LEVEL_COUNT} levels is compared only with its first "
        "level. The effect size dz is Cohen's: the mean difference, divided by the differences' standard deviation."
    )
    yield (
        "The p-values are adjusted over all comparisons of one measure. Holm's method bounds the probability of any "
        f"false positive, and * marks p ≤ {1 - analysis.study.file.confidence:.3g}. Benjamini and Hochberg's bounds "
        f"the false discovery rate (FDR). A figure that would have over {MAX_ROW_COUNT} rows is not drawn."
    )
