"""Loads a command's track from a track file, or from the camera's measurements in a recording."""

from pathlib import Path

import click
import numpy as np

from ..configs.errors import InputError
from ..models.tracks.reader import read_track
from ..models.tracks.track import Track

_REST_TOLERANCE_M = 4e-4


def load_track(
    path: Path,
    rate_hz: float | None,
    unit: str | None,
    output: Path | None = None,
    *,
    marker: str | None = None,
    columns: str | None = None,
) -> Track:
    """Read a track file or a recording, and print the reader's assumptions to standard error."""
    if path.suffix.lower() == ".mcap":
        if rate_hz or unit:
            raise InputError(f"{path} is a recording, which has its own rate and unit; omit --rate and --unit")
        if marker or columns:
            raise InputError(f"{path} is a recording, which has one target; omit --marker and --columns")
        track = _extract_camera_track(path)
    else:
        track = read_track(path, rate_hz=rate_hz, unit=unit, marker=marker, columns=columns)
    if output and output.exists() and output.samefile(path):
        raise InputError(f"--output {output} would overwrite the track")
    for note in track.notes:
        click.echo(f"Note: {note}", err=True)
    return track


def _extract_camera_track(path: Path) -> Track:
    """Return the tissue marker's measured positions, without the stationary periods at the start and end."""
    from ..daemon.recording.loading import load  # slow to import, and most tracks are not recordings

    recording = load(path)
    stamps_ns = [np.zeros(0, np.int64)]
    positions_m = [np.zeros((0, 3))]
    for records in recording.chunks("servo", ["servo"]) if "servo" in recording else ():
        frames = records["servo"][records["servo"]["tissue_valid"] > 0]
        stamps_ns.append(frames["exposure_ns"].copy())
        positions_m.append(frames["tissue_m"].copy())
    stamp_ns, rows = np.unique(np.concatenate(stamps_ns), return_index=True)
    position_m = np.concatenate(positions_m)[rows]
    is_away_from_start, is_away_from_end = (
        np.linalg.norm(position_m - end, axis=1) > _REST_TOLERANCE_M for end in (position_m[:1], position_m[-1:])
    )
    if not (is_away_from_start.any() and is_away_from_end.any()):
        raise InputError(f"{path}: the camera saw no moving tissue in this recording")
    moving_rows = slice(max(0, np.argmax(is_away_from_start) - 1), np.flatnonzero(is_away_from_end)[-1] + 2)
    time_s = (stamp_ns[moving_rows] - recording.start_ns) * 1e-9
    note = f"{path}: using the camera's view of the tissue, which moves from {time_s[0]:.1f} to {time_s[-1]:.1f} s"
    return Track(time_s - time_s[0], position_m[moving_rows], str(path), (note,), float(time_s[0]))
