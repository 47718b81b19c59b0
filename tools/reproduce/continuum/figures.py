"""The paper's Figures 5 to 9, each above a magnified panel of the differences from the SDRE."""

from pathlib import Path

import numpy as np

from ....models.kernel import Array
from ...figures import COLOURS, figure, literal, save
from .circle import TICK_S, CircleRun
from .live import LiveRun
from .study import OUTPUT_FORMS, Study

_SETTLED_S = 0.3  # differences during the initial transient would dominate the axis range
_FIGURES = {
    5: ("Tension in tendon 1", "F₁", "N"),
    6: ("Tension in tendon 2", "F₂", "N"),
    7: ("Tension in tendon 3", "F₃", "N"),
    8: ("Bending plane", "q₁", "rad"),
    9: ("Bend", "q₂", "rad"),
}


def draw_figures(study: Study, output_directory: Path) -> list[Path]:
    sdre_values = _stack_columns(study.sdre_run)
    time_s = np.arange(len(sdre_values)) * TICK_S
    paths = []
    settled = time_s >= _SETTLED_S
    for column, (figure_number, (title, symbol, unit)) in enumerate(_FIGURES.items()):
        new_figure, axes = figure(2, len(OUTPUT_FORMS), height_in=4.6, sharex=True, sharey="row")
        for (name, output_form), run in study.runs.items():
            value_axes, difference_axes = axes[:, OUTPUT_FORMS.index(output_form)]
            values = _stack_columns(run)[:, column]
            value_axes.plot(time_s, values, label=name)
            difference_axes.plot(time_s[settled], 1e3 * (values - sdre_values[:, column])[settled], linewidth=0.9)
        for output_form, (value_axes, difference_axes) in zip(OUTPUT_FORMS, axes.T, strict=True):
            value_axes.plot(time_s, sdre_values[:, column], "k--", label="SDRE")
            value_axes.set_title(f"Networks that output {output_form}")
            difference_axes.set_title(f"Difference from the SDRE, from {_SETTLED_S:g} s")
            difference_axes.set_xlabel("Time (s)")
        axes[0, 0].set_ylabel(f"{symbol} ({unit})")
        axes[1, 0].set_ylabel(f"Δ{symbol} (m{unit})")
        new_figure.suptitle(f"Figure {figure_number}. {title}, simulated", x=0.01, ha="left")
        new_figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
        paths.append(save(new_figure, output_directory / f"figure-{figure_number}"))
    return paths


def draw_live_figure(runs: list[LiveRun], title: str, output_directory: Path) -> Path:
    new_figure, axes = figure(len(runs), height_in=1 + 1.4 * len(runs), sharex=True, sharey=True)
    for run, panel, colour in zip(runs, axes, COLOURS, strict=False):
        score = run.score
        panel.plot(run.time_s, 1e3 * run.error_rad, color=colour, linewidth=0.4)
        panel.set_title(f"{score.controller}: {score.rms_error_mrad:.2f} mrad RMS, active for {score.share:.1%}")
        panel.set_ylabel("Error (mrad)")
    axes[-1].set_xlabel("Time on the circle (s)")
    new_figure.suptitle(literal(title), x=0.01, ha="left")
    return save(new_figure, output_directory / "live")


def _stack_columns(run: CircleRun) -> Array:
    return np.hstack([run.tensions_n, run.angles_rad])
