"""The paper's Figures 8 to 11, and the same pair for the other predictors. Each shows the first seed."""

from pathlib import Path

from matplotlib.figure import Figure

from ...figures import COLOURS, figure, literal, save
from .results import PUBLISHED_MM
from .study import Study
from .trial import ServoTrial

_FIGURE_NUMBERS = {"lstm": 8, "tcn": 10}


def draw_figures(study: Study, device_modes: str, output_directory: Path) -> list[Path]:
    paths = []
    for index, method in enumerate(next(iter(study.values()))):
        trials = {track: methods[method][0] for track, methods in study.items()}
        for offset, (draw, subject) in enumerate(((_draw_motion, "motion"), (_draw_distance_error, "error"))):
            drawn_figure = draw(trials, method)
            number = _FIGURE_NUMBERS[method] + offset if method in _FIGURE_NUMBERS else None
            label = f"Figure {number}. {method.upper()}" if number else literal(Path(method).name)
            drawn_figure.suptitle(f"{label}: compensation {subject}, {device_modes}", x=0.01, ha="left")
            file_stem = method if method.isalpha() else f"method-{index}"
            paths.append(
                save(drawn_figure, output_directory / (f"figure-{number}" if number else f"{file_stem}-{subject}"))
            )
    return paths


def _draw_motion(trials: dict[str, ServoTrial], method: str) -> Figure:
    drawn_figure, axes = figure(3, len(trials), height_in=4.8, sharex="col", squeeze=False)
    for column, (track, trial) in zip(axes.T, trials.items(), strict=True):
        markers = trial.measured.scored_markers
        centre_m = markers.tissue_m.mean(axis=0)
        paths_m = {"Tissue": markers.tissue_m, "Tool, less its offset": markers.tool_m - trial.measured.offset_m}
        for axis, panel in enumerate(column):
            for label, path_m in paths_m.items():
                panel.plot(markers.time_s, 1e3 * (path_m - centre_m)[:, axis], label=label, linewidth=1)
            axes[axis, 0].set_ylabel(f"{'xyz'[axis]} (mm)")
        column[0].set_title(literal(track))
        column[-1].set_xlabel("Time (s)")
    drawn_figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return drawn_figure


def _draw_distance_error(trials: dict[str, ServoTrial], method: str) -> Figure:
    drawn_figure, axes = figure(1, len(trials), squeeze=False)
    legend = {}
    for panel, (track, trial) in zip(axes[0], trials.items(), strict=True):
        if published_mm := PUBLISHED_MM.get((track, method)):
            legend["Published range, on hardware"] = panel.axhspan(
                *published_mm, color=COLOURS[4], alpha=0.2, linewidth=0
            )
        error_mm = 1e3 * trial.distance_error_m
        (legend["Distance between the balls, less that at rest"],) = panel.plot(
            trial.measured.scored_markers.time_s, error_mm
        )
        panel.set_title(f"{literal(track)}: {error_mm.min():.2f} to {error_mm.max():.2f} mm")
        panel.set_xlabel("Time (s)")
    axes[0, 0].set_ylabel("Distance error (mm)")
    drawn_figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2)
    return drawn_figure
