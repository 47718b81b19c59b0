"""`steadyhand report`."""

from pathlib import Path

import click

from ...configs.errors import InputError
from ..options import PATH, end_option, json_option, print_json, start_option


@click.command(
    epilog="\b\nExamples:\n  steadyhand report run.mcap\n  steadyhand report before.mcap after.mcap --output both.html"
)
@click.argument("paths", metavar="RECORDING...", type=PATH, nargs=-1, required=True)
@click.option(
    "--output", type=PATH, help="An .html file, or a directory for report.html. By default, named after the recording."
)
@click.option("--trial", "trials", multiple=True, help="Only this trial. Repeat it to compare trials.")
@start_option
@end_option
@json_option
def command(
    paths: tuple[Path, ...], output: Path | None, trials: tuple[str, ...], start: float, end: float, as_json: bool
) -> None:
    """Write one HTML page of errors, timing, events and set-up, and its figures as SVG and PDF.

    Each RECORDING is a file, or a directory for its latest run. Several are compared.
    """
    if not start < end:
        raise InputError("--start and --end must be numbers, in that order")
    from .scoring import convert_alerts_to_list, convert_score_to_dict
    from .text import format_score_lines, print_alerts
    from .trials import select_trials
    from .write import write_report

    selected = select_trials(paths, trials, start, end)
    output = output or Path(f"{selected[0].recording.path.stem}.html" if len(paths) == 1 else "comparison.html")
    if output.is_dir() or not output.suffix:
        output /= "report.html"
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output} must end in .html, or be a directory")
    scores, directory = write_report(selected, output)
    if as_json:
        parts = [convert_score_to_dict(score) for score in scores]
        alerts = convert_alerts_to_list(scores)
        return print_json({"report": output, "figures": directory, "alerts": alerts, "parts": parts})
    print_alerts(scores)
    files = [f"Report:  {output}", *[f"Figures: {directory}"] * bool(directory)]
    return click.echo("\n".join([*format_score_lines(scores), *files]))
