"""Logs of a continuum robot: each row has every motor's displacement and the tip's position."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit
from ...models.continuum.shape_layout import ShapeLog
from ...models.tracks.columns import ColumnLayout, ColumnMapping, find_columns
from ...models.tracks.header import LENGTH_UNITS, HeaderCell, TableColumn, parse_header_cell
from ...models.tracks.reader import POSITION_LAYOUT
from ...models.tracks.series import get_column_scales, read_column
from ...models.tracks.table import MAX_FILE_BYTES, NumericTable, parse_table

_MOTOR_WORDS = ("tendon", "cable", "servo", "motor", "spool", "displacement", "insertion", "stage")
_OTHER_QUANTITY_WORDS = {"n", "ma", "tension", "force", "current", "torque", "speed", "velocity"}


class LogFile(NamedTuple):
    log: ShapeLog
    motor_names: list[str]
    """The header's text for each displacement, or empty strings."""
    notes: list[str]

    def reorder_motors(self, motor_names: list[str]) -> ShapeLog:
        """Return the log with its displacements in the order of `motor_names`, if it has just those distinct names."""
        if sorted(set(motor_names)) != sorted(self.motor_names):
            return self.log
        order = [self.motor_names.index(name) for name in motor_names]
        return ShapeLog(self.log.displacements_m[:, order], self.log.tips_m)


def read_log(path: Path, motor_count: int, names: Sequence[str], unit: str | None) -> LogFile:
    """`names` and `unit` are the user's --columns and --unit."""
    data = read_file_with_limit(path, MAX_FILE_BYTES)
    try:
        table = parse_table(data)
        header = _parse_header(table)
        mapping = _map_columns(table, header, motor_count, names)
        log, notes = _build_log(table, mapping, unit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    motor_names = [header[column.index].text for column in mapping.values[:motor_count]]
    return LogFile(log, motor_names, [f"{path}: {note}" for note in (*table.notes, *notes)])


def _map_columns(
    table: NumericTable, header: list[HeaderCell], motor_count: int, names: Sequence[str]
) -> ColumnMapping:
    layout = ColumnLayout((*(f"motor{index + 1}" for index in range(motor_count)), *"xyz"), LENGTH_UNITS, "mm")
    if names:
        if len(names) != len(layout.names):
            raise InputError(
                f"--columns has {len(names)} entries; give the rig's {motor_count} motors, then x, y and z"
            )
        return ColumnMapping(layout, [_select_column(header, name) for name in names], None)
    mapping = find_columns(table, [POSITION_LAYOUT, layout] if header[0].text or header[-1].text else [layout])
    if mapping.layout is layout:
        return mapping

    used_indices = [column.index for column in (*mapping.values, mapping.time, mapping.frame) if column]
    candidates = [
        cell
        for cell, values in zip(header, table.values.T, strict=True)
        if cell.words
        and cell.column.index not in used_indices
        and (cell.column.unit in LENGTH_UNITS or not np.isnan(values).all())
        and not (cell.words | {cell.column.unit}) & _OTHER_QUANTITY_WORDS
    ]
    lengths = [cell for cell in candidates if cell.column.unit in LENGTH_UNITS]
    named = [cell for cell in candidates if any(word in cell.text.lower() for word in _MOTOR_WORDS)]
    named_lengths = [cell for cell in named if cell in lengths]
    motors = named_lengths or named or candidates
    if len(motors) != motor_count:
        motors = next((cells for cells in (named, lengths) if len(cells) == motor_count), motors)
    if len(motors) != motor_count:
        raise InputError(
            f"the rig has {motor_count} motors, and {len(motors)} columns could be their displacements "
            f"({', '.join(cell.text for cell in motors)[:300]}); correct the rig, or give --columns"
        )
    return ColumnMapping(layout, [cell.column for cell in motors] + mapping.values, mapping.time, mapping.frame)


def _parse_header(table: NumericTable) -> list[HeaderCell]:
    """Return a cell for each column, from the last header row that is not a row of units."""
    width = table.values.shape[1]
    rows = [[""] * width, *([*row, *[""] * width][:width] for row in table.header_rows), [""] * width]
    has_units = any(cell.strip("()[] ").lower() in LENGTH_UNITS for cell in rows[-2])
    names, units = rows[-3:-1] if has_units else rows[-2:]
    return [parse_header_cell(index, name, unit) for index, (name, unit) in enumerate(zip(names, units, strict=True))]


def _select_column(header: list[HeaderCell], name: str) -> TableColumn:
    matches = [cell for cell in header if cell.text.casefold() == name.casefold()]
    if not matches and name.isdecimal():
        matches = [cell for cell in header if cell.column.index + 1 == int(name)]
    if len(matches) != 1:
        raise InputError(f"--columns: {name!r} matches {len(matches)} of the {len(header)} columns")
    return matches[0].column


def _build_log(table: NumericTable, mapping: ColumnMapping, unit: str | None) -> tuple[ShapeLog, list[str]]:
    values_m = np.column_stack([read_column(table, column) for column in mapping.values])
    values_m *= get_column_scales(mapping, unit)
    tips_m = values_m[:, -3:]
    tips_m[np.isnan(tips_m).any(axis=1) | ~tips_m.any(axis=1)] = np.nan
    is_complete = np.isfinite(values_m[:, :-3]).all(axis=1)
    omissions = {
        "lack a displacement, and are omitted": ~is_complete,
        "have no tip, or exactly 0, 0, 0, and count only for the hysteresis": is_complete & np.isnan(tips_m[:, 0]),
    }
    notes = [
        f"{rows.sum()} row(s) {reason}, from line {table.line_numbers[rows][0]}"
        for reason, rows in omissions.items()
        if rows.any()
    ]
    values_m = values_m[is_complete]
    if clock := mapping.time or mapping.frame:
        steps = np.diff(table.values[:, clock.index])
        if (steps < 0).sum() > (steps > 0).sum():
            notes.append("its time decreases, so the rows are read from last to first")
            values_m = values_m[::-1]
    log = ShapeLog(values_m[:, :-3], values_m[:, -3:])
    if not log.has_tip.any():
        raise InputError("no row has every displacement and a tip")
    return log, notes
