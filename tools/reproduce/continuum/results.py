"""Runs the study, simulated or live, prints its table and writes its files."""

from pathlib import Path

import click

from ....configs.files import write_atomically
from ....daemon.api.client import Client
from ....models.continuum.circle import CIRCLE_PERIOD_S
from ....models.continuum.robot import Robot
from ....models.continuum.tuning import design_controller
from ...device_modes import get_device_mode
from ...options import print_json
from ...progress import show_progress
from ...tables import encode_csv_table, print_table
from ...train.checks import require_torch
from .figures import draw_figures, draw_live_figure
from .live import LiveRun, LiveScore, run_live_comparison, select_robot
from .study import NetworkScore, Study, run_study

_QUICK_S = 3.0
_QUICK_TRAINING_FRACTION = 0.04
_QUICK_NOTE = "This is a quick run: its networks are undertrained and its circle is truncated."
_DEVIATION_NOTES = (
    "All figures are simulated. The paper's robot and weights are unpublished, so ours are used, and the comparison "
    "with its Table 4 is only indicative.",
    "Corrected: B = [0; M⁻¹] (Eq 33), one rod's elastic energy (Eq 14), the sign of gravity (Eqs 14, 15), and K₂ = G "
    "(Eq 29b has no unique solution). The error in q1 is wrapped.",
    "Chosen, since the paper does not say: the start, normalisation, sampling near zero error, α = 0.999, and a "
    "projection from case 3's 50-wide embedding to its teachers' 100.",
    "`shipped` is the daemon's controller: case 4 on the feedback alone, in the bending plane's frame, with exact "
    "gravity. docs/networks.md gives the reasons.",
)


def reproduce_simulated(seed: int, quick: bool, output_directory: Path, as_json: bool) -> None:
    require_torch()
    robot = Robot()
    (training_fraction, duration_s) = (_QUICK_TRAINING_FRACTION, _QUICK_S) if quick else (1.0, CIRCLE_PERIOD_S)
    with show_progress("Reproducing") as report_progress:
        study = run_study(
            robot,
            design_controller(robot).weights,
            training_fraction,
            duration_s,
            seed,
            lambda fraction, note: report_progress(0.97 * fraction, note),
        )
        report_progress(0.97, "drawing")
        notes = [f"The SDRE takes {study.sdre_call_us:.2f} µs a call.", *_DEVIATION_NOTES, *[_QUICK_NOTE] * quick]
        files = write_results(study, notes, output_directory)
    if as_json:
        return print_json({"table": study.scores, "sdre_call_us": study.sdre_call_us, "notes": notes, "files": files})
    numeric_columns = ("q1 MSE", "paper", "q2 MSE", "paper", "Params", "µs/call")
    print_table(("Network", "Output"), numeric_columns, map(_format_score_row, study.scores))
    return _print_notes(notes, f"Table 4, Figures 5 to 9 and the networks are in {output_directory}")


def reproduce_live(
    endpoint: str | None, robot_name: str | None, quick: bool, output_directory: Path, as_json: bool
) -> None:
    with Client(endpoint) as client, show_progress("Circling") as report_progress:
        config = select_robot(client, robot_name)
        runs = run_live_comparison(client, _QUICK_S if quick else CIRCLE_PERIOD_S, report_progress, config.name)
        status = client.status()
    scores = [run.score for run in runs]
    motors = get_device_mode(config)
    subject = status.rig if config.name == config.kind else f"{config.name} of {status.rig}"
    title = f"The paper's circle on {subject}, by the encoders of {motors} motors"
    files = write_live_results(runs, title, output_directory)
    if as_json:
        return print_json({"table": scores, "rig": status.rig, "motors": motors, "files": files})
    numeric_columns = ("RMS mrad", "Max mrad", "q1 MSE", "q2 MSE", "Active", "Tip mm")
    print_table(("Controller",), numeric_columns, map(_format_live_score_row, scores))
    fallbacks = [f"The {score.controller} fell back: {score.fallback}" for score in scores if score.fallback]
    notes = [f"{title}. MSE is against the SDRE's run, and includes the noise of both.", *fallbacks]
    return _print_notes(notes, f"The table and a figure are in {output_directory}")


def write_results(study: Study, notes: list[str], output_directory: Path) -> list[Path]:
    files = {"table-4.csv": encode_csv_table(study.scores), "notes.txt": "\n\n".join(notes).encode() + b"\n"}
    files |= {f"{name.replace(' ', '-')}-{form}.onnx": model.to_bytes() for (name, form), model in study.models.items()}
    for name, data in files.items():
        write_atomically(output_directory / name, data)
    return [output_directory / name for name in files] + draw_figures(study, output_directory)


def write_live_results(runs: list[LiveRun], title: str, output_directory: Path) -> list[Path]:
    write_atomically(output_directory / "live.csv", encode_csv_table([run.score for run in runs]))
    return [output_directory / "live.csv", draw_live_figure(runs, title, output_directory)]


def _format_score_row(score: NetworkScore) -> tuple[str, ...]:
    errors = (score.mse_q1, score.published_mse_q1, score.mse_q2, score.published_mse_q2)
    cells = ("" if error is None else f"{error:.2e}" for error in errors)
    return score.name, score.output, *cells, f"{score.parameters:,}", f"{score.call_us:.2f}"


def _format_live_score_row(score: LiveScore) -> tuple[str, ...]:
    errors = f"{score.rms_error_mrad:.3f}", f"{score.max_error_mrad:.3f}", f"{score.mse_q1:.2e}", f"{score.mse_q2:.2e}"
    tip = "unseen" if score.tip_error_mm is None else f"{score.tip_error_mm:.3f}"
    return score.controller, *errors, f"{score.share:.1%}", tip


def _print_notes(notes: list[str], location_message: str) -> None:
    for note in notes:
        click.echo(click.wrap_text(note, initial_indent="- ", subsequent_indent="  "))
    click.echo(f"\n{location_message}")
