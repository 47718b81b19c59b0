"""Parses a table's header into the words, the unit and the labels of each column."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from .formats import ExportFormat

UnitScales = Mapping[str, float]
"""The SI scale factor of each unit name."""


def _build_unit_scales(*units: tuple[float, str]) -> UnitScales:
    return {word: scale for scale, words in units for word in words.split()}


LENGTH_UNITS = _build_unit_scales(
    (1.0, "m meter meters metre metres"),
    (1e-2, "cm centimeter centimeters centimetre centimetres"),
    (1e-3, "mm millimeter millimeters millimetre millimetres"),
    (1e-6, "um µm μm micron microns"),
    (0.0254, "inch inches in"),
)
ANGLE_UNITS = _build_unit_scales((1.0, "rad radian radians"), (1e-3, "mrad"), (math.pi / 180, "deg degree degrees °"))
TIME_UNITS = _build_unit_scales(
    (1.0, "s sec secs second seconds"),
    (1e-3, "ms msec millis millisecond milliseconds"),
    (1e-6, "us µs μs usec microseconds"),
    (1e-9, "ns nsec nsecs nanosec nanoseconds"),
    (60.0, "min minutes"),
)
UNIT_WORDS = {*LENGTH_UNITS, *ANGLE_UNITS, *TIME_UNITS, "px", "pixel", "pixels", "ft", "feet", "nm"}
_MAX_NAME_LENGTH = 200
_LABEL_ROW_KEYS = {"", "frame", "frame#", "time", "scorer", "individuals", "bodyparts"}
"""The first cell of a row that labels the columns below it."""
_MAX_LABEL_ROW_COUNT = 6


@dataclass(frozen=True)
class TableColumn:
    index: int
    unit: str | None = None
    """As the header states it."""


@dataclass(frozen=True)
class HeaderCell:
    text: str
    words: frozenset[str]
    column: TableColumn
    labels: tuple[str, ...] = ()
    """The text above it in each label row, such as a marker's name."""


def iterate_headers(rows: list[list[str]], export_format: ExportFormat, width: int) -> Iterator[list[HeaderCell]]:
    """Yield each of `rows` that could name the `width` columns, from the last to the first."""
    for row_index in reversed(range(len(rows))):
        cells = rows[row_index]
        if cells[0] == export_format.names_key != "":
            yield _build_marker_header([name for name in cells[1:] if name], width)
        if _is_unit_row(cells) and row_index:
            continue
        below = [*(rows[row_index + 1] if row_index + 1 < len(rows) else []), *[""] * len(cells)]
        rows_above = rows[max(0, row_index - _MAX_LABEL_ROW_COUNT) : row_index][::-1]
        label_rows = list(itertools.takewhile(lambda row: row[0].lower() in _LABEL_ROW_KEYS, rows_above))[::-1]
        if cells[0].lower() == "x":  # without a time column, the first marker's name starts the row
            label_rows = label_rows or [row for row in rows_above[:1] if len(row) == len(cells)]
        header = []
        for index, cell in enumerate(cells):
            text = (cell or "".join(label_rows[-1][index : index + 1] if label_rows else ""))[:_MAX_NAME_LENGTH]
            aliases = export_format.column_aliases.items()
            name = next((alias for pattern, alias in aliases if re.fullmatch(pattern, text, re.IGNORECASE)), text)
            labels = tuple(_find_label(row, index) for row in label_rows)
            header.append(replace(parse_header_cell(index, name, below[index]), text=text, labels=labels))
        yield header


def parse_header_cell(index: int, text: str, below: str) -> HeaderCell:
    """Reads `x`, `X (mm)`, `pos_x_mm`, `x/mm`, `PositionX`, `X1` and the like, or a unit on the line below."""
    bracket = re.search(r"[(\[]\s*(?:in )?(.*?)\s*[)\]]", text)
    name = text.replace(bracket[0], " ") if bracket else text
    word_boundary = r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[XYZ]\b)|(?<=(?<![^\W_])[xyzXYZ])(?=\d)"
    words = re.findall(r"[^\W_]+|°", re.sub(word_boundary, " ", name).lower())
    unit = bracket[1].lower() if bracket else None
    if not unit and len(words) > 1 and words[-1] in UNIT_WORDS:
        unit = words.pop()
    elif not unit and words and words[-1] in TIME_UNITS and words[-1] != "min":
        unit = words[-1]
        words = ["time"]
    if not unit and (stated_unit := _strip_brackets(below)) in UNIT_WORDS:
        unit = stated_unit
    words = [re.sub(r"^(pos|position|p|t)(?=[xyz]$)", "", word) for word in words]
    return HeaderCell(text, frozenset(words), TableColumn(index, unit or None))


def _strip_brackets(text: str) -> str:
    return text.strip("()[] ").lower()


def _is_unit_row(cells: list[str]) -> bool:
    return sum(_strip_brackets(cell) in UNIT_WORDS for cell in cells) > max(1, sum(map(bool, cells)) / 2)


def _find_label(row: list[str], index: int) -> str:
    """A label stands above the first of its columns, which number at most seven: a quaternion and a position."""
    first_index = max(int(row[0].lower() in _LABEL_ROW_KEYS), index - 6)
    return next((cell[:_MAX_NAME_LENGTH] for cell in reversed(row[first_index : index + 1]) if cell), "")


def _build_marker_header(marker_names: list[str], width: int) -> list[HeaderCell]:
    """Return the header that an export without column names implies, or no cells if it does not have `width`."""
    columns = [(axis, name) for name in marker_names for axis in "XYZ"]
    if width == len(columns) + 2:
        columns = [("Frame", ""), ("Time", ""), *columns]
    cells = [replace(parse_header_cell(index, text, ""), labels=(name,)) for index, (text, name) in enumerate(columns)]
    return cells if len(cells) == width else []
