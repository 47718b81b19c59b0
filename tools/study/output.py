"""Writing and printing a study's results."""

from collections.abc import Sequence
from pathlib import Path

import click

from ...configs.files import write_atomically
from ..options import print_json
from ..report.write import write_page_with_figures
from ..tables import print_table
from . import rows
from .analysis import Analysis, analyse_results
from .factors import format_levels
from .figures import draw_figures
from .page import render_page
from .plan import Study
from .result import TrialResult
from .text import TextTable, build_comparison_table, build_mean_table, describe_counts, format_measure_name

_MAX_PRINTED_ROW_COUNT = 40
_MAX_PRINTED_FAILURE_COUNT = 10
_MAX_TABLE_WIDTH = 400  # so that no name or number is truncated


def publish_results(
    study: Study,
    results: Sequence[TrialResult],
    directory: Path,
    as_json: bool,
    replicate_name: str = "seed",
    provenance: str = "simulated",
    notes: Sequence[str] = (),
) -> Analysis:
    """`provenance` labels every table and figure, and `replicate_name` is what pairs the trials."""
    analysis = analyse_results(study, results, replicate_name, provenance, notes)
    tables = {
        "trials": rows.build_trial_rows(analysis),
        "summary": rows.build_summary_rows(analysis),
        "comparisons": rows.build_comparison_rows(analysis),
    }
    files = {name: directory / f"{name}.csv" for name in tables} | {"report": directory / "report.html"}
    for name, table in tables.items():
        write_atomically(files[name], rows.encode_rows(table))
    figures = {measure.name: list(draw_figures(analysis, measure)) for measure in analysis.measures}
    all_figures = [figure for group in figures.values() for figure in group]
    if write_page_with_figures(files["report"], render_page(analysis, figures), directory / "figures", all_figures):
        files["figures"] = directory / "figures"
    if as_json:
        counts = {"trial_count": len(results), "failed_count": len(analysis.failures)}
        print_json(
            {
                "title": study.title,
                "provenance": provenance,
                **counts,
                "notes": analysis.notes,
                **tables,
                "files": files,
            }
        )
    else:
        _print_analysis(analysis)
        click.echo("\n".join(f"{name.capitalize():<13}{path}" for name, path in files.items()))
    return analysis


def _print_analysis(analysis: Analysis) -> None:
    """Print the means of every measure, and the differences of the first."""
    click.secho(f"\n{analysis.study.title}, {analysis.provenance}: {describe_counts(analysis)}\n", bold=True)
    for measure in analysis.measures:
        _print_table(format_measure_name(measure.name), build_mean_table(analysis, measure))
    for measure in analysis.measures[:1]:
        for factor in analysis.study.compared_factors:
            table = build_comparison_table(analysis, measure, factor)
            _print_table(f"{format_measure_name(measure.name)}, paired differences", table)
    failures = analysis.failures
    for result in failures[:_MAX_PRINTED_FAILURE_COUNT]:
        click.echo(
            f"Failed: {format_levels(result.levels)}, {analysis.replicate_name} {result.replicate}: {result.failure}"
        )
    if len(failures) > _MAX_PRINTED_FAILURE_COUNT:
        click.echo(f"trials.csv lists all {len(failures):,} failed trials.")
    for note in analysis.notes:
        click.echo(f"Note: {note}")


def _print_table(title: str, table: TextTable) -> None:
    if len(table.rows) > _MAX_PRINTED_ROW_COUNT:
        click.echo(f"{title}: {len(table.rows):,} rows, in the report\n")
    elif table.rows:
        click.secho(title, bold=True)
        print_table(*table, width=_MAX_TABLE_WIDTH)
