"""Runs the study, simulated or live, from the command's options, and writes its results."""

import contextlib
from pathlib import Path

import click

from ....configs.errors import InputError
from ....configs.files import write_atomically
from ....configs.rig import load_rig, parse_settings
from ....daemon.api.client import Client
from ....models.prediction.registry import NETWORKS, is_plugin_spec, make_predictor
from ....models.tracks.generator import generate_track
from ....models.tracks.reader import DEFAULT_RATE_HZ
from ....models.tracks.track import TRAINING_SAMPLE_COUNT, Track
from ...device_modes import describe_device_modes
from ...options import print_json
from ...progress import show_progress
from ...tables import encode_csv_table
from ...tracks import load_track
from ...train.checks import require_torch
from .devices import select_live_devices
from .figures import draw_figures
from .results import print_scores, score_study
from .study import make_live_runner, make_simulated_runner, run_study

_MIN_TEST_SAMPLES = 25


def reproduce_servo_paper(
    paths: tuple[Path, ...],
    rate_hz: float | None,
    unit: str | None,
    marker: str | None,
    columns: str | None,
    output: Path,
    methods: tuple[str, ...],
    seeds: int,
    quick: bool,
    live: bool,
    rig_name: str,
    settings: tuple[str, ...],
    endpoint: str | None,
    as_json: bool,
) -> None:
    tracks = _load_tracks(paths, rate_hz, unit, marker=marker, columns=columns)
    for method in methods:
        if live and is_plugin_spec(method):
            raise InputError(f"--method {method}: a daemon takes a class only from its rig")
        if method in NETWORKS:
            require_torch()
        else:
            make_predictor(method, DEFAULT_RATE_HZ)  # validate `method` before the study, which takes minutes
    seeds = 1 if quick else seeds
    with contextlib.ExitStack() as stack:
        if live:
            if settings:
                raise InputError("--set changes a simulated rig; with --live, the daemon's own settings hold")
            client = stack.enter_context(Client(endpoint))
            trial_runner = make_live_runner(client)
            device_modes = f"live, {describe_device_modes(select_live_devices(client))}"
        else:
            trial_runner = make_simulated_runner(load_rig(rig_name, settings), parse_settings(settings), seeds)
            device_modes = "simulated"
        notes = [
            f"Millimetres, {device_modes}, from sample {TRAINING_SAMPLE_COUNT + 1} on; medians of {seeds} seed(s).",
            "The published ranges come from the authors' hardware and their own recordings of these tracks, so the "
            "comparison is only indicative. docs/prediction.md lists how this differs from the paper.",
            *(["This is a quick run: its networks are undertrained."] * quick),
            *([f"Settings: {' '.join(settings)}"] * bool(settings)),
        ]
        _write_notes(output, notes)  # first, so that an unwritable `output` fails before the study
        with show_progress("Reproducing") as report_progress:
            study = run_study(
                trial_runner, live, tracks, methods, seeds, 0.1 if quick else 1.0, output, report_progress
            )
    for name, track in tracks.items():
        play_notes = (f"{name}: {note}" for trial in study[name]["hold"] for note in trial.notes)
        notes += dict.fromkeys([*track.notes, *play_notes])
    _write_notes(output, notes)
    rows = score_study(study)
    write_atomically(output / "table.csv", encode_csv_table(rows))
    files = [output / "table.csv", *draw_figures(study, device_modes, output)]
    if as_json:
        return print_json({"table": rows, "notes": notes, "files": files})
    print_scores(rows)
    for note in notes:
        click.echo(click.wrap_text(note) + "\n")
    return click.echo(f"The table, the figures and the networks are in {output}")


def _write_notes(output_directory: Path, notes: list[str]) -> None:
    write_atomically(output_directory / "notes.txt", "\n\n".join(notes).encode(errors="replace") + b"\n")


def _load_tracks(
    paths: tuple[Path, ...], rate_hz: float | None, unit: str | None, **selection: str | None
) -> dict[str, Track]:
    tracks = {path.stem: load_track(path, rate_hz, unit, None, **selection) for path in paths}
    if len(tracks) < len(paths):
        raise InputError("results are named after the tracks' files, so no two may have the same name")
    for track in tracks.values():
        if len(track.time_s) < (min_sample_count := TRAINING_SAMPLE_COUNT + _MIN_TEST_SAMPLES):
            raise InputError(
                f"{track.name} has {len(track.time_s)} samples, and the protocol needs at least {min_sample_count}"
            )
    return tracks or {"generated": generate_track(30.0)}
