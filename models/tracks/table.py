"""Parses a numeric table. Every text format, and every workbook, goes through the one parser here."""

import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .arrays import is_array_file, read_array_file
from .cells import NUMBER, format_cell_error, is_comment, normalize_line, read_cell, split_cells
from .documents import convert_messages_to_text, convert_workbook_to_text, is_message_log, is_workbook
from .formats import find_section
from .limits import MAX_COLUMN_COUNT, MAX_LINE_COUNT, MAX_LINE_LENGTH, check_cell_count
from .scanner import LineKind, scan_lines

MAX_FILE_BYTES = 512 * 2**20

_SEPARATOR_WEIGHTS = {";": 1.0, "\t": 1.0, "|": 1.0, ",": 1.0, " ": 0.95}
"""A tie goes to the first. Splitting at spaces loses the empty cells between tabs, so it must be clearly better."""
_SAMPLE_LINES = 300
_HEAD_BYTES = 2**18
_HEAD_LINES = 1000
"""The general parser reads a large file up to the first of these limits, and `scan_lines` converts the remainder."""
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

type _Line = tuple[int, str]
"""A line's number and its normalized text."""


@dataclass(frozen=True)
class NumericTable:
    values: Array
    """(rows, columns), NaN where a cell is empty or is not a number."""
    line_numbers: np.ndarray
    """Each row's line number in the file, for messages."""
    header_rows: list[list[str]] = field(default_factory=list)
    """The cells of each line above the numbers: titles, the header, a row of units."""
    column_errors: dict[int, str] = field(default_factory=dict)
    """The message for each column's first unparsable cell. It is raised only if the column is used."""
    notes: tuple[str, ...] = ()
    properties: dict[str, str] = field(default_factory=dict)
    """A binary file's scalars and strings, such as its rate. A text file has those in `header_rows`."""


def parse_table(data: bytes, max_line_count: int = MAX_LINE_COUNT) -> NumericTable:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    if is_array_file(data):
        values, header_rows, properties = read_array_file(data)
        return NumericTable(values, np.arange(len(values)) + 1, header_rows, properties=properties)
    notes: list[str] = []
    if is_workbook(data):
        data = convert_workbook_to_text(data, notes)
    elif (encoding := json.detect_encoding(data)) != "utf-8":  # follows a byte-order mark
        data = data.decode(encoding, errors="replace").encode()
    if is_message_log(data):
        data = convert_messages_to_text(data)
    if data.find(b"\n", 0, _HEAD_BYTES) < 0:
        data = data.replace(b"\r", b"\n")
    start, end = find_section(data)
    return _parse_text(data[start:end], data.count(b"\n", 0, start) + 1, max_line_count, notes)


def _parse_text(data: bytes, first_line_number: int, max_line_count: int, notes: list[str]) -> NumericTable:
    line_count = _count_lines(data)
    if line_count > max_line_count:
        raise InputError(f"has more than the limit of {max_line_count:,} lines")
    head = data[: data.find(b"\n", _HEAD_BYTES) + 1 or len(data)].splitlines(keepends=True)
    if len(data) > 2 * _HEAD_BYTES:
        head = head[:_HEAD_LINES]
    head_end = sum(map(len, head))
    lines = list(_decode_lines(enumerate(head, first_line_number)))
    parser = _RowParser([line for _, line in lines[:_SAMPLE_LINES] if not is_comment(line)])
    check_cell_count(parser.typical_width * line_count)
    rows = parser.parse_rows(lines[parser.parse_header(lines) :])
    width = max(map(len, rows.values()), default=0)
    check_cell_count(width * line_count)
    values = _pad_rows(rows.values(), width)
    line_numbers = np.array(list(rows), np.int64)
    if head_end < len(data):
        is_text_column = np.isin(np.arange(width), list(parser.column_errors))
        values, kinds, offsets = scan_lines(
            data, head_end, line_count, values, parser.separator, parser.observed_decimal, is_text_column
        )
        line_numbers = np.append(line_numbers, np.arange(len(offsets) - 1) + first_line_number + len(head))
        irregular_lines = list(
            _decode_lines(
                (int(line_numbers[index]), data[offsets[index - len(rows)] : offsets[index - len(rows) + 1]])
                for index in np.flatnonzero(kinds == LineKind.IRREGULAR)
            )
        )
        irregular_rows = parser.parse_rows(irregular_lines)
        values, line_numbers = _merge_rows(values, line_numbers, kinds == LineKind.PARSED, irregular_rows)
        lines += irregular_lines
        rows |= irregular_rows
    if parser.skipped_lines:
        notes.append(f"skipped {len(parser.skipped_lines)} line(s) of text, from line {parser.skipped_lines[0]}")
    notes += _check_digit_grouping((line for line in lines if line[0] in rows), parser.separator, values)
    return NumericTable(values, line_numbers, parser.header_rows, parser.column_errors, tuple(notes))


def _count_lines(data: bytes) -> int:
    """On blocks that fit in the cache, NumPy is several times faster than `bytes.count`."""
    blocks = np.array_split(np.frombuffer(data, np.uint8), 1 + len(data) // 2**18)
    return sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks) + (not data.endswith(b"\n"))


def _decode_lines(lines: Iterable[tuple[int, bytes]]) -> Iterator[_Line]:
    """Yield each non-empty line after Unicode normalization."""
    for line_number, encoded_line in lines:
        if len(encoded_line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {line_number} is longer than the limit of {MAX_LINE_LENGTH:,} characters; "
                "put each sample on a line of its own"
            )
        line = normalize_line(encoded_line.decode(errors="replace").rstrip("\r\n"))
        if line.strip().strip(' \t,;|"'):
            yield line_number, line


def _pad_rows(rows: Iterable[list[float]], width: int) -> Array:
    padded_rows = [row + [math.nan] * (width - len(row)) for row in rows]
    return np.array(padded_rows).reshape(len(padded_rows), width)


def _merge_rows(
    values: Array, line_numbers: np.ndarray, is_row: np.ndarray, rows: dict[int, list[float]]
) -> tuple[Array, np.ndarray]:
    """Write `rows`, which are keyed by line number, into `values`. Then remove the lines that hold no row."""
    if rows:
        width = max(values.shape[1], *map(len, rows.values()))
        check_cell_count(width * len(values))
        values = np.pad(values, ((0, 0), (0, width - values.shape[1])), constant_values=np.nan)
        indices = np.searchsorted(line_numbers, list(rows))
        values[indices] = _pad_rows(rows.values(), width)
        is_row[indices] = True
    return (values, line_numbers) if is_row.all() else (values.T.compress(is_row, axis=1).T, line_numbers[is_row])


class _RowParser:
    """Infers the separator, the decimal mark and the shape of a typical row from `sample`, and parses lines by them."""

    def __init__(self, sample: list[str]) -> None:
        self.separator = max(_SEPARATOR_WEIGHTS, key=lambda separator: _score_separator(sample, separator))
        rows = [self._split_line(line) for line in sample]
        numbers = [[cell for cell in row if NUMBER.fullmatch(cell)] for row in rows]
        self._sample_rows = [row for row, cells in zip(rows, numbers, strict=True) if len(cells) > 1]
        if not self._sample_rows:
            raise InputError("no rows of numbers were found")
        self._typical_number_count = statistics.median_low(len(cells) for cells in numbers if len(cells) > 1)
        self.typical_width = statistics.median_low(map(len, self._sample_rows))
        marks = Counter(max(".,", key=cell.rfind) for row in numbers for cell in row if "." in cell or "," in cell)
        self._decimal = "," if marks[","] > marks["."] else "."
        self.observed_decimal = self._decimal if marks else ""
        self.header_rows: list[list[str]] = []
        self.skipped_lines: list[int] = []
        self.column_errors: dict[int, str] = {}

    def parse_header(self, lines: list[_Line]) -> int:
        """Fill `header_rows`, and return the number of `lines` above the first sample."""
        preamble_length = self._measure_preamble(lines)
        has_header = False
        for index, (line_number, line) in enumerate(lines):
            cells, row, number_count = self._parse_line(line)
            if index >= preamble_length and not is_comment(line) and not self._is_header_row(cells, row, number_count):
                return index
            self.header_rows.append(cells)
            # A header row that follows a header or is mostly numeric may be a corrupt sample, so it gets a note.
            if index + 1 == preamble_length or (not number_count and len(cells) >= self.typical_width):
                has_header = True
                self.skipped_lines.clear()
            elif (number_count and has_header) or number_count >= max(2, len(cells) / 2):
                self.skipped_lines.append(line_number)
        return len(lines)

    def parse_rows(self, lines: list[_Line]) -> dict[int, list[float]]:
        """Return each sample by its line number."""
        rows = {}
        for line_number, line in lines:
            cells, row, number_count = self._parse_line(line)
            if is_comment(line) or (not number_count and None in row):
                self.skipped_lines.append(line_number)
                continue
            for column, value in enumerate(row):
                if value is None and column not in self.column_errors:
                    self.column_errors[column] = format_cell_error(line_number, cells[column], self._decimal)
            rows[line_number] = [math.nan if value is None else value for value in row]
        return rows

    def _measure_preamble(self, lines: list[_Line]) -> int:
        """Return the number of `lines` up to the last row of names that precedes every typical sample."""
        typical_text_count = statistics.median_low(
            [read_cell(cell, self._decimal) for cell in cells].count(None) for cells in self._sample_rows
        )
        length = 0
        for index, (_, line) in enumerate(lines[:_SAMPLE_LINES]):
            _, row, number_count = self._parse_line(line)
            if is_comment(line):
                continue
            if number_count >= self._typical_number_count and row.count(None) <= typical_text_count:
                return length
            if not number_count and row.count(None) >= 3:
                length = index + 1
        return 0

    def _is_header_row(self, cells: list[str], row: list[float | None], number_count: int) -> bool:
        typical_count = self._typical_number_count
        # pandas names unnamed columns 0, 1, 2 and so on.
        is_index_header = not self.header_rows and cells == [str(column) for column in range(len(cells))]
        has_one_bad_cell = len(row) == self.typical_width and number_count >= max(2, typical_count - 1)
        is_title = number_count < typical_count and (len(row) < typical_count or row.count(None) > (number_count > 1))
        return is_index_header or not number_count or (is_title and not has_one_bad_cell)

    def _parse_line(self, line: str) -> tuple[list[str], list[float | None], int]:
        """Return the cells, their values as `read_cell` gives them, and the count of numbers."""
        cells = self._split_line(line.lstrip("#% ") if is_comment(line) else line)
        row = [read_cell(cell, self._decimal) for cell in cells]
        return cells, row, sum(value is not None and not math.isnan(value) for value in row)

    def _split_line(self, line: str) -> list[str]:
        cells = split_cells(line, self.separator)
        if len(cells) > MAX_COLUMN_COUNT:
            raise InputError(
                f"has more than the limit of {MAX_COLUMN_COUNT:,} columns; put each sample on a line of its own"
            )
        return cells


def _score_separator(lines: list[str], separator: str) -> float:
    """Return the weighted fraction of cells that are numbers."""
    rows = [split_cells(line, separator) for line in lines]
    counts = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    cell_count = max(1, sum(bool(cell) for row in rows for cell in row))
    return _SEPARATOR_WEIGHTS[separator] * sum(count for count in counts if count > 1) / cell_count


def _check_digit_grouping(lines: Iterable[_Line], separator: str, values: Array) -> tuple[str, ...]:
    """Handle a file in which each point or comma of a number could be a thousands separator, as in `1,234`.

    Raise `InputError` if that is probable, and otherwise return a note. For any other file, return no note.
    """
    example = ""
    for line_number, line in lines:
        for cell in split_cells(line, separator):
            if ("." in cell or "," in cell) and NUMBER.fullmatch(cell):
                if not _ONE_GROUP.fullmatch(cell) or (separator == "," and "." in cell):
                    return ()
                example = example or f"line {line_number}: {cell!r}"
    if not example:
        return ()
    magnitudes = np.abs(np.nan_to_num(values))
    is_fractional = magnitudes % 1 > 0
    crosses_1000 = (is_fractional & (magnitudes < 10)).any(axis=0) & (~is_fractional & (magnitudes >= 100)).any(axis=0)
    if separator == "," or crosses_1000.any():
        raise InputError(
            f"{example} is ambiguous, as its mark could separate thousands or decimals; "
            "save the file without thousands separators, or with four decimals"
        )
    return (f"{example} is read as a decimal fraction; if its mark separates thousands, save the file without them",)
