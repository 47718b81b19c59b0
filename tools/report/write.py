"""From trials to a page and a directory of figures."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from ...configs.files import check_writable, write_atomically
from ..progress import show_progress
from . import figures
from .page import render_page
from .scoring import TrialScore, score_trials
from .text import select_compared_scores
from .trials import RecordedTrial

_READING_FRACTION = 0.6
_FIXED_NAME_PATTERN = re.compile(r"(\d+-)?((continuum|following)-(error|motion)|timing|comparison)\.(svg|pdf)")
_FIGURE_LINK_PATTERN = re.compile(r' download="([\w-]+\.(?:svg|pdf))"')


def write_report(trials: Sequence[RecordedTrial], output: Path) -> tuple[list[TrialScore], Path | None]:
    """Return the scores, and the directory of figures if there are any."""
    check_writable(output)
    with show_progress("Report") as on_progress:
        scores = score_trials(
            trials, lambda fraction, note: on_progress(_READING_FRACTION * fraction, note), with_plots=True
        )
        plotted = [score for score in scores if score.trial.is_plotted]
        compared = select_compared_scores(scores)
        rendered_figures = {}
        for index, score in enumerate(plotted):
            on_progress(_READING_FRACTION + (1 - _READING_FRACTION) * index / len(plotted), "drawing")
            trial_marks = [
                (number, trial_score)
                for number, trial_score in enumerate(compared, 1)
                if trial_score.trial.recording is score.trial.recording and not trial_score.trial.is_plotted
            ]
            rendered_figures[score.trial] = list(
                figures.draw_trial(score, trial_marks, f"{index + 1}-" * (len(plotted) > 1))
            )
        comparison = list(figures.draw_comparison(compared))
        text = render_page(scores, comparison, rendered_figures)
    directory = output.with_name(f"{output.stem}-figures")
    all_figures = [item for figure_group in (comparison, *rendered_figures.values()) for item in figure_group]
    return scores, write_page_with_figures(output, text, directory, all_figures)


def write_page_with_figures(
    output: Path, text: str, directory: Path, rendered_figures: Sequence[figures.RenderedFigure]
) -> Path | None:
    """Replace an earlier page at `output` and its figures in `directory`. Return `directory` if there are figures."""
    files = {
        f"{rendered_figure.name}.{suffix}": data
        for rendered_figure in rendered_figures
        for suffix, data in rendered_figure.files.items()
    }
    # Figures are named after devices, so only the earlier page tells its figures from a user's own files.
    earlier_names = _FIGURE_LINK_PATTERN.findall(output.read_text(errors="replace")) if output.exists() else []
    for name, data in files.items():
        write_atomically(directory / name, data)
    write_atomically(output, text.encode(errors="replace"))  # a file's name need not be Unicode
    for path in directory.glob("*"):
        if path.name not in files and (path.name in earlier_names or _FIXED_NAME_PATTERN.fullmatch(path.name)):
            path.unlink()
    with contextlib.suppress(OSError):
        directory.rmdir()  # only if it is empty
    return directory if files else None
