"""Parses a file's contents into a time series in SI units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .columns import ColumnLayout, ColumnMapping, find_columns
from .formats import UNKNOWN_FORMAT
from .header import ANGLE_UNITS, LENGTH_UNITS, TIME_UNITS, UNIT_WORDS, TableColumn, UnitScales
from .table import NumericTable, parse_table
from .timestamps import (
    check_single_marker,
    compute_typical_step,
    fit_uniform_times,
    infer_time_unit_s,
    match_time_unit_s,
    repair_timestamps,
    spread_repeated_times,
)

_MAX_MAGNITUDE = 1e20
_NDI_MISSING_RANGE = (-3.7e28, -3.69e28)  # NDI's trackers write -3.697314E28 for a lost marker


@dataclass(frozen=True, eq=False)
class TimeSeries:
    layout: ColumnLayout
    time_s: Array
    """Increasing from 0."""
    values: Array
    notes: tuple[str, ...]
    """The parser's assumptions, repairs and omissions."""
    start_s: float
    """The first sample's time by the file's own clock."""
    has_default_unit: bool
    """Neither the user, the file nor its format gave a unit."""


def parse_series(
    data: bytes,
    name: str,
    layouts: Sequence[ColumnLayout],
    *,
    rate_hz: float | None = None,
    unit: str | None = None,
    marker: str | int | None = None,
    columns: str | Sequence[str | int] | None = None,
    default_rate_hz: float | None = None,
) -> TimeSeries:
    """Parse `data` with the first of `layouts` that matches. The next four arguments are the user's options.

    `default_rate_hz` marks the file as a densely sampled recording. It applies if there is no time column, and allows
    rounded times to be corrected, and time steps that are far too large for seconds to be read in a smaller unit.
    """
    try:
        if rate_hz is not None and not 0 < rate_hz < np.inf:
            raise InputError(f"--rate must be above zero, not {rate_hz}")
        table = parse_table(data)
        entries = columns.split(",") if isinstance(columns, str) else () if columns is None else columns
        mapping = find_columns(table, layouts, marker, [str(entry).strip() for entry in entries])
        return _build_series(table, mapping, rate_hz, unit, default_rate_hz)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_column(table: NumericTable, column: TableColumn) -> Array:
    if column.index in table.column_errors:
        raise InputError(table.column_errors[column.index])
    if column.index >= table.values.shape[1]:
        raise InputError("the rows have fewer cells than the header")
    values = table.values[:, column.index]
    if np.fmin.reduce(values, initial=0) < -_MAX_MAGNITUDE or np.fmax.reduce(values, initial=0) > _MAX_MAGNITUDE:
        values = np.where((_NDI_MISSING_RANGE[0] < values) & (values < _NDI_MISSING_RANGE[1]), np.nan, values)
        if (is_out_of_range := np.abs(values) > _MAX_MAGNITUDE).any():
            raise InputError(
                f"line {table.line_numbers[is_out_of_range][0]}: {values[is_out_of_range][0]:g} cannot be a measurement"
            )
    if np.isnan(values).all():
        raise InputError(f"column {column.index + 1} has no numbers")
    return values


def get_column_scales(columns: ColumnMapping, unit: str | None) -> list[float]:
    """Return each value column's SI factor. `unit` is the user's --unit."""
    units = columns.layout.units
    stated_scales = {_get_unit_scale(stated_unit, units) for stated_unit in _list_stated_units(columns)}
    if unit and stated_scales - {_get_unit_scale(unit, units)}:
        raise InputError(f"--unit {unit} contradicts the unit in the header")
    if len(stated_scales) > 1 and not all(column.unit for column in columns.values):
        raise InputError("the header gives different units, and not one for each column")
    default_unit = unit or _get_conventional_unit(columns) or columns.layout.default_unit
    default_scale = min(stated_scales) if stated_scales else _get_unit_scale(default_unit, units)
    return [_get_unit_scale(column.unit, units) if column.unit else default_scale for column in columns.values]


def _list_stated_units(columns: ColumnMapping) -> list[str]:
    """Return the columns' own units, or else the first that the file states for their quantity."""
    other_units = {*TIME_UNITS, *LENGTH_UNITS, *ANGLE_UNITS, "in"} - (set(columns.layout.units) - {"in"})
    file_units = [unit for unit in columns.description.units if unit in UNIT_WORDS - other_units]
    return [column.unit for column in columns.values if column.unit] or file_units[:1]


def _get_conventional_unit(columns: ColumnMapping) -> str | None:
    unit = columns.description.format.unit
    return unit if unit in columns.layout.units else None


def _get_unit_scale(unit: str, units: UnitScales) -> float:
    if unit not in units:
        unit_names = {scale: word for word, scale in reversed(list(units.items()))}
        raise InputError(f"the unit {unit!r} is not one of {', '.join(reversed(unit_names.values()))}")
    return units[unit]


def _build_series(
    table: NumericTable, columns: ColumnMapping, rate_hz: float | None, unit: str | None, default_rate_hz: float | None
) -> TimeSeries:
    notes = [*table.notes, *columns.notes]
    clock_column = columns.time or columns.frame
    ticks = read_column(table, clock_column) if clock_column else np.arange(len(table.values), dtype=float)
    if columns.nanoseconds:
        ticks = ticks + 1e-9 * read_column(table, columns.nanoseconds)
    values = np.array([read_column(table, column) for column in columns.values]).T  # each column is contiguous
    values *= get_column_scales(columns, unit)
    has_unit = bool(unit or _list_stated_units(columns))
    conventional_unit = _get_conventional_unit(columns)
    if not has_unit and conventional_unit not in (None, columns.layout.default_unit):
        notes.append(
            f"states no unit, so positions are read in {conventional_unit}, as is usual for "
            f"{columns.description.format.name}; if that is wrong, give --unit"
        )
    elif not (has_unit or conventional_unit) and columns.description.has_quaternion:  # pose logs are often in metres
        notes.append(f"states no unit, so {columns.layout.default_unit} is assumed; if that is wrong, give --unit")

    rows = _select_rows(ticks, values, table.line_numbers, notes)
    if len(rows) < 2:
        raise InputError(f"has {len(rows)} complete row(s) of {', '.join(columns.layout.names)}; it needs at least 2")
    selection = rows if len(rows) < len(ticks) else slice(None)
    ticks = ticks[selection]
    values = values.T[:, selection].T
    line_numbers = table.line_numbers[selection]
    frames = table.values[selection, columns.frame.index] if columns.frame else None
    check_single_marker(ticks, values, line_numbers)
    uniform_ticks = None
    if columns.time and default_rate_hz:
        counter = frames if frames is not None and (frames[1:] > frames[:-1]).all() else rows
        uniform_ticks = fit_uniform_times(ticks, counter, counter is frames, notes)
        if uniform_ticks is None:
            ticks = spread_repeated_times(ticks, counter, notes)
    if uniform_ticks is None and (ticks[1:] <= ticks[:-1]).any():
        order, ticks = repair_timestamps(ticks, frames, rows, line_numbers, notes)
        values = values[order]
    elapsed_ticks = ticks - ticks[0] if uniform_ticks is None else uniform_ticks
    if columns.time:
        step = compute_typical_step(elapsed_ticks)
        tick_s = _find_time_unit_s(ticks[0], step, columns, rate_hz, default_rate_hz is not None, notes)
    else:
        tick_s = _find_frame_period_s(ticks, columns, rate_hz, default_rate_hz, notes)
    time_s = elapsed_ticks * tick_s
    start_s = float(ticks[0] * tick_s)
    return TimeSeries(columns.layout, time_s, values, tuple(notes), start_s, not (has_unit or conventional_unit))


def _select_rows(ticks: Array, values: Array, line_numbers: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return the indices of the rows that are not padding, incomplete or repeated."""
    is_padding = (ticks == 0) & (values == 0).all(axis=1) & np.logical_or.accumulate(ticks > 0)
    if is_padding.any():
        notes.append(f"left out {is_padding.sum()} row(s) of zeros, from line {line_numbers[is_padding][0]}")
    is_missing = np.isnan(values).any(axis=1) | np.isnan(ticks)
    if is_missing.any():
        notes.append(f"{is_missing.sum()} row(s) with missing values are gaps, from line {line_numbers[is_missing][0]}")
    rows = np.flatnonzero(~(is_padding | is_missing))
    row_ticks = ticks[rows] if len(rows) < len(ticks) else ticks
    repeats = np.flatnonzero(row_ticks[1:] == row_ticks[:-1]) + 1
    repeats = repeats[(values[rows[repeats]] == values[rows[repeats - 1]]).all(axis=1)]
    if len(repeats):
        notes.append(f"left out {len(repeats)} repeated row(s), from line {line_numbers[rows[repeats[0]]]}")
        return np.delete(rows, repeats)
    return rows


def _find_frame_period_s(
    frames: Array, columns: ColumnMapping, rate_hz: float | None, default_rate_hz: float | None, notes: list[str]
) -> float:
    stated_rate_hz = columns.description.rate_hz
    if stated_rate_hz and not rate_hz:
        if columns.description.format is UNKNOWN_FORMAT:
            notes.append(f"has no times, and states a rate of {stated_rate_hz:g} Hz; if that is wrong, give --rate")
        return 1 / stated_rate_hz
    if not (sample_rate_hz := rate_hz or default_rate_hz):
        raise InputError("has no time column; add one, or give --rate")
    if not rate_hz:
        notes.append(f"has no times, so {sample_rate_hz:g} samples a second are assumed; if that is wrong, give --rate")
    elif stated_rate_hz not in (None, rate_hz):
        notes.append(f"its stated rate of {stated_rate_hz:g} Hz is replaced by the --rate of {rate_hz:g} Hz")
    return 1 / (sample_rate_hz * (compute_typical_step(frames) if columns.frame else 1))


def _find_time_unit_s(
    first_tick: float, step: float, columns: ColumnMapping, rate_hz: float | None, is_dense: bool, notes: list[str]
) -> float:
    """Return the time column's unit in seconds."""
    unit = (columns.time and columns.time.unit) or None
    stated_scale = _get_unit_scale(unit, TIME_UNITS) if unit else None
    if rate_hz:
        if (scale := match_time_unit_s(step, rate_hz)) and stated_scale in (None, scale):
            return scale
        notes.append(f"its times, which step by {step:g}, are rescaled to the --rate of {rate_hz:g} Hz")
        return 1 / (step * rate_hz)
    stated_rate_hz = columns.description.rate_hz
    scale = stated_scale or (match_time_unit_s(step, stated_rate_hz) if stated_rate_hz else None)
    if not scale and stated_rate_hz and step == 1 and is_dense:  # a frame counter
        return 1 / stated_rate_hz
    if not scale and (unit := columns.description.format.time_unit) and (unit == "s" or step > 1e3):
        scale = TIME_UNITS[unit]
    scale = scale or (infer_time_unit_s(first_tick, step, notes) if is_dense else 1.0)
    if stated_rate_hz and abs(step * scale * stated_rate_hz - 1) > 0.02:
        notes.append(
            f"its times give {1 / (step * scale):.4g} Hz, and are used instead of the stated {stated_rate_hz:g} Hz"
        )
    return scale
