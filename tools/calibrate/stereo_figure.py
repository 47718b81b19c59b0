"""Plots the board's coverage of each camera's image, and the calibration's residuals."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...models.vision.stereo_fit import StereoFit
from ..figures import COLOURS, literal, save

_MAX_LABEL_COUNT = 30


def plot_stereo_residuals(fit: StereoFit, stem: Path) -> Path:
    figure = Figure(figsize=(7.2, 5.2), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    camera_axes = top.subplots(1, 2, sharey=True)
    (bar_axes, residual_axes) = bottom.subplots(1, 2, width_ratios=(2, 1))
    (width, height) = fit.stereo.size_px
    pixels = np.array([view.pixels for view in fit.views])
    for side, (axes, name) in enumerate(zip(camera_axes, ("Left", "Right"), strict=True)):
        residuals_px = fit.residuals_px[:, side].reshape(-1, 2)
        colour_options = {"c": np.hypot(*residuals_px.T), "cmap": "viridis", "vmin": 0, "vmax": 3 * fit.rms_px}
        scatter = axes.scatter(*pixels[:, side].reshape(-1, 2).T, s=5, linewidths=0, rasterized=True, **colour_options)
        axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal", xlabel="u (px)", axisbelow=True)
        axes.set_title(f"{name} camera: corners enclose {fit.coverage[side]:.0%}")
        residual_axes.plot(
            *residuals_px.T, ".", markersize=1.5, alpha=0.6, label=name, color=COLOURS[2 * side], rasterized=True
        )
    camera_axes[0].set_ylabel("v (px)")
    top.colorbar(scatter, ax=camera_axes, label="Residual (px)", shrink=0.8, extend="max")
    residual_axes.set(title="Residuals", xlabel="u (px)", ylabel="v (px)")
    residual_axes.set_aspect("equal", "datalim")
    residual_axes.legend(markerscale=5, ncols=2, columnspacing=0.5, handletextpad=0, loc="upper center")

    errors = dict(zip((view.name for view in fit.views), fit.view_rms_px, strict=True))
    names = sorted(errors | fit.dropped)
    y_limit = 1.6 * max(errors.values())
    for label, view_errors, colour in (("Used", errors, COLOURS[0]), ("Dropped", fit.dropped, COLOURS[1])):
        if view_errors:
            indices = [index for index, name in enumerate(names) if name in view_errors]
            heights = [min(view_errors[names[index]], 0.85 * y_limit) for index in indices]
            bar_container = bar_axes.bar(indices, heights, color=colour, label=label)
            if view_errors is fit.dropped:
                bar_axes.bar_label(bar_container, [f"{view_errors[names[index]]:.1f}" for index in indices], fontsize=7)
    if len(names) <= _MAX_LABEL_COUNT:
        bar_axes.set_xticks(
            range(len(names)), [literal(Path(name).stem[-12:]) for name in names], rotation=90, fontsize=7
        )
    bar_axes.axhline(fit.rms_px, color=COLOURS[-1], linestyle="--", label=f"All used: {fit.rms_px:.3f} px")
    bar_axes.set(title="Each view", ylabel="RMS residual (px)", ylim=(0, 1.1 * y_limit), axisbelow=True)
    bar_axes.legend(ncols=3, loc="upper left")
    return save(figure, stem)
