"""Splits a line of text into cells, and converts a cell to a number."""

import contextlib
import csv
import math
import re
import unicodedata
from datetime import UTC, datetime

from ...configs.errors import InputError

_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "?"}
NUMBER = re.compile(r"[-+]?(\d+([.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?")
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's error, such as #DIV/0!
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
_CHARACTER_REPLACEMENTS = str.maketrans({"−": "-", "–": "-", "\x1a": None})


def normalize_line(line: str) -> str:
    return unicodedata.normalize("NFKC", line).translate(_CHARACTER_REPLACEMENTS)


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        # A unit in brackets belongs to the name before it.
        cells = re.findall(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]{0,40}[)\]])?', line)
    elif '"' in line:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"a line cannot be split into cells: {error}") from None
    else:
        cells = line.split(separator)
    return [cell.strip(" \t\"'") for cell in cells]


def read_cell(cell: str, decimal: str) -> float | None:
    """Return NaN for a missing value, and None for an unparsable one. Dates and clock times become seconds."""
    grouping = "," if decimal == "." else "."
    with contextlib.suppress(ValueError):
        if grouping not in cell or not _GROUPED.fullmatch(cell):
            return float(cell.replace(",", "."))
        if decimal in cell[cell.rfind(grouping) :]:
            return float(cell.replace(grouping, "").replace(",", "."))
    if cell.lower() in _MISSING:
        return math.nan
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * float(clock[1] or 0) + 60 * float(clock[2]) + float(clock[3].replace(",", "."))
    try:
        parsed_time = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp() if ":" in cell else None


def format_cell_error(line_number: int, cell: str, decimal: str) -> str:
    if NUMBER.fullmatch(cell):
        return (
            f"line {line_number}: {cell!r} is ambiguous, as the other numbers have {decimal!r} for their decimal mark"
        )
    return f"line {line_number}: {cell[:40]!r} is not a number"
