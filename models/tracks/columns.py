"""Identifies a table's columns: by the user's choice, by the header, or by position."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...configs.errors import InputError
from .formats import FORMATS, FileDescription, describe_file
from .header import (
    TIME_UNITS,
    HeaderCell,
    TableColumn,
    UnitScales,
    iterate_headers,
    parse_header_cell,
)
from .markers import AXES, Marker, find_markers, is_other_quantity, select_marker
from .table import NumericTable

_TIME_NAMES = {"t", "time", "times", "timestamp", "timestamps", "stamp", "elapsed", "zeit", "temps", "tiempo", "tempo"}
_FRAME_NAMES = {"frame", "frames", "sample", "index"}
_COUNTER_NAME = re.compile(
    r"(f|frame|sample|image|img)(s|n|no|nr|num|number|id|idx|index|count|counter)?|"
    r"[nik]|no|nr|num|number|idx|index|seq|sequence|count|counter|item|step|row"
)
_INSPECTED_ROW_COUNT = 50_000
_MAX_TUM_POSITION_M = 10.0
_COLUMNS_HINT = "give --columns"


@dataclass(frozen=True)
class ColumnLayout:
    """The columns, other than time, that a file type holds."""

    names: tuple[str, ...]
    units: UnitScales
    default_unit: str


@dataclass(frozen=True)
class ColumnMapping:
    layout: ColumnLayout
    values: list[TableColumn]
    time: TableColumn | None
    frame: TableColumn | None = None
    nanoseconds: TableColumn | None = None
    """The part of a ROS stamp that is added to `time`."""
    description: FileDescription = field(default_factory=FileDescription)
    notes: tuple[str, ...] = ()


def find_columns(
    table: NumericTable, layouts: Sequence[ColumnLayout], marker: str | int | None = None, columns: Sequence[str] = ()
) -> ColumnMapping:
    """Return the columns of the first of `layouts` that matches. `marker` and `columns` are the user's options."""
    if marker is not None:
        if columns:
            raise InputError("give either --marker or --columns")
        layouts = [layout for layout in layouts if layout.names == AXES]
        if not layouts:
            raise InputError("--marker applies only to positions")
    description = describe_file(table.header_rows, table.properties)
    numeric_indices = [index for index, column in enumerate(table.values.T) if not np.isnan(column).all()]
    width = max(numeric_indices, default=-1) + 1
    headers = list(iterate_headers(table.header_rows, description.format, width))
    finder = _ColumnFinder(table, description, numeric_indices, marker)
    mapping = finder.map_requested(headers, layouts, columns) if columns else finder.map_named(headers, layouts)
    return mapping or finder.map_by_position(layouts)


class _ColumnFinder:
    def __init__(
        self, table: NumericTable, description: FileDescription, numeric_indices: list[int], marker: str | int | None
    ) -> None:
        self._table = table
        self._description = description
        self._numeric_indices = numeric_indices
        self._marker = marker
        self._notes: list[str] = []

    def map_requested(
        self, headers: list[list[HeaderCell]], layouts: Sequence[ColumnLayout], names: Sequence[str]
    ) -> ColumnMapping:
        layout = next(
            (layout for time_count in (1, 0) for layout in layouts if len(layout.names) + time_count == len(names)),
            None,
        )
        if not layout:
            expected = " or ".join(",".join(("T", *layout.names)).upper() for layout in layouts)
            raise InputError(f"--columns has {len(names)} entries; expected {expected}, or those without T")
        requested_texts = {name.casefold() for name in names}
        header = max(
            (header for header in headers if len(header) >= len(self._numeric_indices)),
            key=lambda header: len(requested_texts & {cell.text.casefold() for cell in header}),
            default=[],
        )
        self._check_header_width(header)
        unnamed_cells = [parse_header_cell(index, "", "") for index in range(len(header), self._table.values.shape[1])]
        cells = [_select_cell(header + unnamed_cells, name) for name in names]
        if len({cell.column.index for cell in cells}) < len(cells):
            raise InputError("--columns names a column twice")
        values = [cell.column for cell in cells[-len(layout.names) :]]
        if len(cells) == len(values):
            return self._add_clock(layout, values, header, is_strict=False)
        if _is_counter(cells[0]):
            return self._build_mapping(layout, values, None, cells[0].column)
        mapping = self._build_mapping(layout, values, cells[0].column, self._find_frame_column(header, values))
        return replace(mapping, nanoseconds=_find_nanoseconds(header, cells[0]))

    def map_named(self, headers: list[list[HeaderCell]], layouts: Sequence[ColumnLayout]) -> ColumnMapping | None:
        """Return None if the table has no header."""
        for header, layout in itertools.product(headers, layouts):
            if layout.names == AXES and (markers := find_markers(header, self._description.format)):
                values = select_marker(markers, self._marker, self._notes).columns
            else:
                cells = [cell for cell in header if not (layout.names == AXES and is_other_quantity(cell))]
                values = [column for name in layout.names if (column := _find_named_column(cells, name))]
                if len({column.index for column in values}) < len(layout.names):
                    continue
                select_marker([Marker("", values)], self._marker, self._notes)
            self._check_header_width(header)
            return self._add_clock(layout, values, header, is_strict=True)
        rows = self._table.header_rows
        if rows and sum(map(bool, rows[-1])) >= len(self._numeric_indices) and not "".join(rows[-1]).isdecimal():
            raise InputError(
                f"the header has no columns {_format_layouts(layouts)}; it names {', '.join(rows[-1])[:300]}. "
                f"To read others, {_COLUMNS_HINT}"
            )
        return None

    def map_by_position(self, layouts: Sequence[ColumnLayout]) -> ColumnMapping:
        indices = self._numeric_indices
        columns = [TableColumn(index) for index in indices]
        time_columns = [column for column in (*columns[:1], *columns[-1:]) if self._is_increasing(column.index)]
        has_leading_time = time_columns[:1] == columns[:1] != []
        for time_count, layout in itertools.product((1, 0), layouts):
            if len(columns) == len(layout.names) + time_count and (
                time_columns if time_count else not has_leading_time
            ):
                time = time_columns[0] if time_count else None
                values = [column for column in columns if column != time]
                return self._build_mapping(layout, select_marker([Marker("", values)], self._marker, []).columns, time)
        for layout in layouts if len(columns) > 4 else ():
            if layout.names == AXES and (mapping := self._map_wide_table(layout, columns, has_leading_time)):
                return mapping
        raise InputError(
            f"has {len(columns)} columns of numbers and no header, and the first "
            f"{'rises' if has_leading_time else 'does not rise'} like time; "
            f"expected time and then {_format_layouts(layouts)}. Add a header that names them, or {_COLUMNS_HINT}"
        )

    def _map_wide_table(
        self, layout: ColumnLayout, columns: list[TableColumn], has_leading_time: bool
    ) -> ColumnMapping | None:
        """Map a pose log or several markers, which have no header."""
        if self._is_ros_stamp():  # as `ros2 topic echo --csv` writes it
            self._assume_format("ROS")
            self._notes.append("has no header, so it is read as a ROS stamp, a frame and a position")
            values = select_marker([Marker("", columns[2:5])], self._marker, []).columns
            return replace(self._build_mapping(layout, values, TableColumn(0, "s")), nanoseconds=columns[1])
        time = columns[0] if has_leading_time else None
        values = columns[1:] if time else columns
        if time and self._is_increasing(values[0].index) and not self._is_increasing(values[1].index):
            steps = np.diff(self._table.values[:_INSPECTED_ROW_COUNT, values[0].index])
            if np.nanstd(steps) < 0.3 * np.nanmean(steps):  # a second clock, rather than x
                return None
        if len(values) == 7 and self._is_quaternion(values[:4]):
            markers = [Marker("", values[4:])]
        elif len(values) % 3 and not (time and len(values) <= 7):
            return None
        else:
            # Six values after time may be a position and a rotation.
            markers = [
                Marker("", values[start : start + 3], bool(time) and not start and len(values) <= 7)
                for start in range(0, 1 if len(values) % 3 else len(values), 3)
            ]
        position = select_marker(markers, self._marker, []).columns
        if len(values) == 7 and self._is_quaternion(values[3:]):
            positions = self._table.values[:_INSPECTED_ROW_COUNT, [column.index for column in position]]
            if not (np.abs(positions) > _MAX_TUM_POSITION_M).any():
                self._assume_format("TUM")
        if self._marker is None:
            numbers = ", ".join(str(column.index + 1) for column in position)
            self._notes.append(
                f"has {len(columns)} columns and no header, so columns {numbers} are read as x, y, z; "
                f"if that is wrong, {_COLUMNS_HINT}"
            )
        return self._build_mapping(layout, position, time)

    def _assume_format(self, name: str) -> None:
        export_format = next(entry for entry in FORMATS if entry.name == name)
        self._description = replace(self._description, format=export_format)

    def _is_quaternion(self, columns: list[TableColumn]) -> bool:
        values = self._table.values[:_INSPECTED_ROW_COUNT, [column.index for column in columns]]
        return bool(np.mean(np.abs(np.hypot.reduce(values, axis=1) - 1) < 0.01) > 0.5)

    def _is_ros_stamp(self) -> bool:
        """Return whether the columns start with whole seconds, whole nanoseconds and a frame's name."""
        stamps = self._table.values[:_INSPECTED_ROW_COUNT, :2]
        if self._numeric_indices[:3] != [0, 1, 3] or not np.isfinite(stamps).all():
            return False
        return bool((stamps % 1 == 0).all() and stamps[:, 1].min() >= 0 and 1e6 < stamps[:, 1].max() < 1e9)

    def _add_clock(
        self, layout: ColumnLayout, values: list[TableColumn], header: list[HeaderCell], is_strict: bool
    ) -> ColumnMapping:
        cells = [cell for cell in header if cell.column not in values]
        frame = self._find_frame_column(cells, values)
        if time_cell := self._find_time_cell(cells, values):
            mapping = self._build_mapping(layout, values, time_cell.column, frame)
            return replace(mapping, nanoseconds=_find_nanoseconds(header, time_cell))
        for cell in cells if is_strict and not (frame and self._description.rate_hz) else ():
            # Ignoring a possible time column would silently replace its times with an assumed rate.
            is_candidate = cell.words and not _is_counter(cell) and not cell.words & set(AXES)
            if is_candidate and self._is_increasing(cell.column.index):
                raise InputError(
                    f"no column is called t or time; if {cell.text!r} is time, name it first in --columns, "
                    "and otherwise give only the other columns there"
                )
        return self._build_mapping(layout, values, None, frame)

    def _find_time_cell(self, cells: list[HeaderCell], values: list[TableColumn]) -> HeaderCell | None:
        preferred_pattern = self._description.format.time_column
        for cell in cells if preferred_pattern else ():
            if re.fullmatch(preferred_pattern, cell.text) and self._is_increasing(cell.column.index):
                return cell
        fractions = {column.index for cell in cells if (column := _find_nanoseconds(cells, cell))}
        cells = [cell for cell in cells if cell.column.index not in fractions]
        if matches := _match_cells(cells, _TIME_NAMES):
            if len({cell.text for cell in matches}) > 1:
                raise _build_ambiguity_error(matches, "t")
            return _select_nearest_cell(matches, values)
        return next((cell for cell in cells if cell.column.unit in TIME_UNITS), None)

    def _find_frame_column(self, cells: list[HeaderCell], values: list[TableColumn]) -> TableColumn | None:
        counters = [cell for cell in cells if _is_counter(cell) and cell.column not in values]
        matches = [cell for cell in counters if self._is_increasing(cell.column.index)] or [
            cell for cell in counters if cell.words <= _FRAME_NAMES and cell.column.index in self._numeric_indices
        ]
        matches = _match_cells(matches, {"frame", "frames"}) or matches
        return _select_nearest_cell(matches, values).column if matches else None

    def _check_header_width(self, header: list[HeaderCell]) -> None:
        if header and self._numeric_indices and (last_index := self._numeric_indices[-1]) >= len(header):
            line_number = self._table.line_numbers[~np.isnan(self._table.values[:, last_index])][0]
            raise InputError(
                f"line {line_number} has more cells than the header's {len(header)}; "
                "if commas are both separator and decimal mark, save it with semicolons"
            )

    def _build_mapping(
        self,
        layout: ColumnLayout,
        values: list[TableColumn],
        time: TableColumn | None,
        frame: TableColumn | None = None,
    ) -> ColumnMapping:
        return ColumnMapping(layout, values, time, frame, description=self._description, notes=tuple(self._notes))

    def _is_increasing(self, index: int) -> bool:
        """Return whether column `index` rises like a clock, whose stamps may be rounded or occasionally wrong."""
        column = self._table.values[:_INSPECTED_ROW_COUNT, index : index + 1]
        steps = np.diff(column[np.isfinite(column)])
        rise_count = np.count_nonzero(steps > 0)
        return bool(rise_count > 0.9 * len(steps) or (rise_count >= max(10, len(steps) / 100) and steps.min() == 0))


def _format_layouts(layouts: Sequence[ColumnLayout]) -> str:
    return " or ".join(", ".join(layout.names) for layout in layouts)


def _is_counter(cell: HeaderCell) -> bool:
    if cell.words & _TIME_NAMES or cell.column.unit in TIME_UNITS or cell.words & set(AXES):
        return False
    is_counter_word = [bool(_COUNTER_NAME.fullmatch(word)) for word in cell.words]
    return (
        cell.text == "#" or bool(cell.words & {*_FRAME_NAMES, "seq"}) or (any(is_counter_word) and all(is_counter_word))
    )


def _match_cells(cells: list[HeaderCell], names: set[str]) -> list[HeaderCell]:
    exact_matches = [cell for cell in cells if cell.words and cell.words <= names]
    return exact_matches or [cell for cell in cells if cell.words & names]


def _find_named_column(cells: list[HeaderCell], name: str) -> TableColumn | None:
    matches = _match_cells(cells, {name})
    if len(matches) > 1:
        raise _build_ambiguity_error(matches, name)
    return matches[0].column if matches else None


def _build_ambiguity_error(matches: list[HeaderCell], name: str) -> InputError:
    return InputError(f"columns {matches[0].text!r} and {matches[1].text!r} could both be {name}; {_COLUMNS_HINT}")


def _select_nearest_cell(cells: list[HeaderCell], values: list[TableColumn]) -> HeaderCell:
    """Where each tool has its own clock, that precedes the tool's position."""
    same_named = [cell for cell in cells if cell.text == cells[0].text]
    return next((cell for cell in reversed(same_named) if cell.column.index < values[0].index), cells[0])


def _find_nanoseconds(cells: list[HeaderCell], time_cell: HeaderCell) -> TableColumn | None:
    """Return the column `stamp.nanosec` that follows `stamp.sec`."""
    for cell in cells if TIME_UNITS.get(time_cell.column.unit or "") == 1 else ():
        is_next = cell.column.index == time_cell.column.index + 1 and cell.words == time_cell.words
        if is_next and cell.column.unit in ("nsec", "nsecs", "nanosec"):
            return cell.column
    return None


def _select_cell(header: list[HeaderCell], name: str) -> HeaderCell:
    """`name` is an entry of --columns: a number from 1, or a name with or without its unit."""
    if name.isdecimal():
        matches = [cell for cell in header if str(cell.column.index + 1) == name]
    else:
        words = parse_header_cell(0, name, "").words
        matches = (
            [cell for cell in header if cell.text == name]
            or [cell for cell in header if cell.text.casefold() == name.lstrip("#% ").casefold()]
            or [cell for cell in header if words and cell.words == words]
        )
    if len(matches) != 1:
        listing = ", ".join(f"{cell.column.index + 1} ({cell.text})" for cell in matches or header if cell.text)
        raise InputError(
            f"--columns: {name!r} matches {len(matches)} of the {len(header)} columns; "
            f"give a name or a number from 1{': ' if listing else ''}{listing[:600]}"
        )
    return matches[0]
