"""`steadyhand export`."""

import dataclasses
import math
import shutil
from pathlib import Path

import click

from ...configs.errors import InputError
from ...daemon.recording import mcap_reader
from ...daemon.recording.loading import load
from ...daemon.recording.reader import Recording
from ..options import PATH, end_option, json_option, print_json, start_option
from ..progress import show_progress
from . import csv_file, matlab, numpy_file
from .job import ExportJob

FORMATS = ("csv", "npz", "mat", "png", "mcap")


@click.command(epilog="Example: steadyhand export run.mcap --output run.mat --trial circle")
@click.argument("path", metavar="RECORDING", type=PATH)
@click.option("--output", type=PATH, help="A file, or a directory for CSV and PNG. Default: named after the recording.")
@click.option("--format", "kind", type=click.Choice(FORMATS), help="By default the output's suffix, or else csv.")
@click.option("--topic", "topics", multiple=True, help="Only this loop, truth/DEVICE or log/CHANNEL. Repeatable.")
@click.option("--trial", help="Only this trial.")
@start_option
@end_option
@json_option
def command(
    path: Path,
    output: Path | None,
    kind: str | None,
    topics: tuple[str, ...],
    trial: str | None,
    start: float,
    end: float,
    as_json: bool,
) -> None:
    """Write RECORDING, a file or a directory's latest run, as tables or arrays, with its events and rig.

    png writes the recorded frames. mcap writes a copy that viewers can open, even of a truncated recording.
    """
    recording = load(path, trial=trial, start_s=start, end_s=end)
    kind, output = _resolve_output(recording, kind, output)
    if kind == "mcap" and (topics or trial or (start, end) != (-math.inf, math.inf)):
        raise InputError("an MCAP export copies the whole recording; omit --topic, --trial, --start and --end")
    if recording.duration_s <= 0 < start:
        raise InputError(f"{recording.path} ends at {recording.end_s:.1f} s, before --start {start:g}")
    write_output = {
        "csv": csv_file.write_csv,
        "npz": numpy_file.write_npz,
        "mat": matlab.write_mat,
        "png": _write_frames,
        "mcap": _write_mcap_copy,
    }[kind]
    try:
        with (
            show_progress("Exporting") as on_progress,
            ExportJob(recording, list(dict.fromkeys(topics or recording)), on_progress) as job,
        ):
            write_output(job, output)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    if as_json:
        losses = [dataclasses.asdict(loss) for loss in recording.losses]
        summary = {
            "files": job.output_paths,
            "rows": job.row_counts,
            "lost": recording.lost,
            "complete": recording.complete,
        }
        return print_json({**summary, "losses": losses})
    for loss in recording.losses:
        interval = f"From {loss.start_s:.2f} to" if loss.start_s < loss.end_s else "At"
        click.echo(f"{interval} {loss.end_s:.2f} s, {loss.cause}.", err=True)
    return click.echo(
        f"{len(job.output_paths):,} frames in {output}" if kind == "png" else "\n".join(map(str, job.output_paths))
    )


def _resolve_output(recording: Recording, output_format: str | None, output: Path | None) -> tuple[str, Path]:
    suffix = output.suffix.lower().lstrip(".") if output and not output.is_dir() else ""
    if output_format and suffix in FORMATS and suffix != output_format:
        raise InputError(f"--format {output_format} does not match {output}")
    if suffix.isalpha() and suffix not in FORMATS and not output_format:
        raise InputError(f"{output}: there is no {suffix} export; choose from {', '.join(FORMATS)}")
    output_format = output_format or (suffix if suffix in FORMATS else "csv")
    if output_format in ("csv", "png"):
        return output_format, output or Path(recording.path.stem)
    if output is None or output.is_dir():
        output = (output or Path()) / f"{recording.path.stem}.{output_format}"
    return output_format, output


def _write_frames(job: ExportJob, output_directory: Path) -> None:
    import cv2

    recording = job.recording
    for stamp_ns, image in recording.frames():
        with job.create_file(output_directory / f"{stamp_ns:016d}.png") as file:
            file.write(cv2.imencode(".png", image)[1].data)
        job.on_progress(
            ((stamp_ns - recording.start_ns) / 1e9 - recording.start_s) / max(recording.duration_s, 1e-9), ""
        )
    if not job.output_paths:
        raise InputError(f"{recording.path} has no frames; record them with trial(name, frames=True)")


def _write_mcap_copy(job: ExportJob, output: Path) -> None:
    with job.recording.path.open("rb") as original, job.create_file(output) as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        mcap_reader.append_missing_summary(copy)
