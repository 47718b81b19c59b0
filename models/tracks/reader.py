"""Reads track files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...configs.files import read_file_with_limit
from ..kernel import Array
from .columns import ColumnLayout
from .header import LENGTH_UNITS
from .series import parse_series
from .table import MAX_FILE_BYTES
from .track import Track

POSITION_LAYOUT = ColumnLayout(("x", "y", "z"), LENGTH_UNITS, "mm")
DEFAULT_RATE_HZ = 25.0
_MIN_TYPICAL_COORDINATE_M = 0.002


def read_track(
    path: Path | str,
    *,
    rate_hz: float | None = None,
    unit: str | None = None,
    marker: str | int | None = None,
    columns: str | Sequence[str | int] | None = None,
) -> Track:
    """`marker` is a name or a number. `columns` is T, X, Y, Z or X, Y, Z, as names or numbers. Numbers count from 1."""
    data = read_file_with_limit(Path(path), MAX_FILE_BYTES)
    return parse_track(data, str(path), rate_hz=rate_hz, unit=unit, marker=marker, columns=columns)


def parse_track(data: bytes, name: str, **options: Any) -> Track:
    """Parse `data`, whose format is detected from its contents, with the `options` of `read_track`.

    `name` is used only in messages.
    """
    series = parse_series(data, name, [POSITION_LAYOUT], default_rate_hz=DEFAULT_RATE_HZ, **options)
    time_s = series.time_s
    position_m = series.values
    notes = list(series.notes)
    if (is_lost := _find_lost_samples(position_m)).any():
        notes.append(f"{is_lost.sum()} position(s) of exactly 0, 0, 0, far from the rest, are gaps")
        time_s = time_s[~is_lost]
        position_m = position_m[~is_lost]

    bounds_m = np.array([position_m.min(axis=0), position_m.max(axis=0)])
    span_mm = np.ptp(bounds_m, axis=0).max() * 1e3
    if not options.get("unit") and span_mm and not 0.1 < span_mm < 500:
        notes.append(f"it moves {span_mm:.3g} mm in all, which is unlike tissue; if the unit is wrong, give --unit")
    elif series.has_default_unit and span_mm and np.abs(bounds_m).max() < _MIN_TYPICAL_COORDINATE_M:
        notes.append(
            "states no unit, so mm is assumed, though every value is under 2; if they are metres, give --unit m"
        )
    prefixed_notes = tuple(f"{name}: {note}" for note in notes)
    start_s = series.start_s + float(time_s[0])
    return Track(time_s - time_s[0], np.ascontiguousarray(position_m), name, prefixed_notes, start_s)


def _find_lost_samples(position_m: Array) -> np.ndarray:
    """Trackers write zeros for a lost marker, but zeros may be valid in a track that comes near its origin."""
    is_zero = (position_m == 0).all(axis=1)
    is_measured_step = ~(is_zero[1:] | is_zero[:-1])
    if is_zero.any() and is_measured_step.sum() > 1:
        squared_distances_m2 = np.square(position_m).sum(axis=1)[~is_zero]
        squared_steps_m2 = np.square(np.diff(position_m, axis=0)).sum(axis=1)[is_measured_step]
        if squared_distances_m2.min() > 3**2 * squared_steps_m2.max() > 0:
            return is_zero
    return np.zeros_like(is_zero)
