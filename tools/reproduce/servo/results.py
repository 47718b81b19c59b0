"""The study as a table."""

import statistics
from dataclasses import dataclass

from ...tables import print_table
from .study import Study
from .trial import ServoTrial

PUBLISHED_MM = {
    ("invivo", "lstm"): (-1.9, 0.51),
    ("phantom", "lstm"): (-0.4, 0.9),
    ("invivo", "tcn"): (-0.38, 1.39),
    ("phantom", "tcn"): (-0.19, 0.33),
}
"""The ranges of distance error on the paper's hardware, by the name of the track's file and the method."""


@dataclass(frozen=True)
class MethodScore:
    """Medians over the seeds."""

    track: str
    method: str
    distance_low_mm: float
    distance_high_mm: float
    distance_range_mm: float
    published_low_mm: float | None
    published_high_mm: float | None
    measured_rms_mm: float
    true_rms_mm: float | None
    worst_true_rms_mm: float | None


def score_method(track: str, method: str, trials: list[ServoTrial]) -> MethodScore:
    errors_mm = [1e3 * trial.distance_error_m for trial in trials]
    true_mm = [1e3 * trial.true_rms_m for trial in trials if trial.true_rms_m is not None]
    published_low_mm, published_high_mm = PUBLISHED_MM.get((track, method), (None, None))
    return MethodScore(
        track,
        method,
        statistics.median(float(error.min()) for error in errors_mm),
        statistics.median(float(error.max()) for error in errors_mm),
        statistics.median(float(error.max() - error.min()) for error in errors_mm),
        published_low_mm,
        published_high_mm,
        statistics.median(1e3 * trial.measured.rms_error_m for trial in trials),
        statistics.median(true_mm) if true_mm else None,
        max(true_mm, default=None),
    )


def score_study(study: Study) -> list[MethodScore]:
    return [
        score_method(track, method, trials) for track, methods in study.items() for method, trials in methods.items()
    ]


def print_scores(rows: list[MethodScore]) -> None:
    numeric_headers = ("Distance\nerror", "Published", "3-D RMS,\nmeasured", "3-D RMS,\ntrue", "Worst\nseed")
    print_table(("Track", "Method"), numeric_headers, map(_format_cells, rows))


def _format_cells(row: MethodScore) -> tuple[str, ...]:
    ranges = ((row.distance_low_mm, row.distance_high_mm), (row.published_low_mm, row.published_high_mm))
    errors_mm = (row.measured_rms_mm, row.true_rms_mm, row.worst_true_rms_mm)
    return (
        row.track,
        row.method,
        *("" if low is None else f"{low:.2f} to {high:.2f}" for low, high in ranges),
        *("" if error is None else f"{error:.3f}" for error in errors_mm),
    )
