"""Converts the plain lines of a large text table at compiled speed, and marks the others for the general parser."""

from enum import IntEnum
from typing import Any

import numpy as np

from ..kernel import Array, kernel

_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _HASH, _PERCENT, _PLUS, _MINUS, _ZERO, _NINE = b'\t\n\r "#%+-09'
_A, _E, _N, _TILDE = b"aen~"
_LOWER_CASE_BIT = 0x20
_MAX_MANTISSA = 10**17  # one more digit still fits in int64
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(64)])


class LineKind(IntEnum):
    PARSED = 0
    EMPTY = 1
    IRREGULAR = 2


def scan_lines(
    data: bytes, offset: int, line_count: int, head: Array, separator: str, decimal: str, is_text_column: np.ndarray
) -> tuple[Array, np.ndarray, np.ndarray]:
    """Return the rows of `head` followed by a row for each line from `offset` on, and each row's `LineKind`.

    The third result is the offset of each of those lines, and of the end. `line_count` is an upper bound on the lines.
    If `decimal` is empty, a line with a decimal mark is irregular.
    """
    columns = np.empty((head.shape[1], len(head) + line_count))
    columns[:, : len(head)] = head.T
    kinds = np.zeros(columns.shape[1], np.uint8)
    offsets = np.empty(line_count + 1, np.int64)
    offsets[0] = offset
    text = np.frombuffer(data, np.uint8)
    decimal_code = ord(decimal) if decimal else -1
    row_count = _scan_lines(text, ord(separator), decimal_code, is_text_column, len(head), columns, kinds, offsets)
    return columns.T[:row_count], kinds[:row_count], offsets[: row_count - len(head) + 1]


@kernel(_nrt=False)
def _scan_lines(
    text: np.ndarray,
    separator: int,
    decimal: int,
    is_text_column: np.ndarray,
    first_row: int,
    columns: Array,
    kinds: np.ndarray,
    offsets: np.ndarray,
) -> int:
    offset = offsets[0]
    row = first_row
    while offset < len(text):
        column = 0
        number_count = 0
        has_text = False
        is_irregular = False
        while True:
            offset = _skip_padding(text, offset, separator)
            start = offset
            value, offset = _parse_number(text, offset, decimal)
            if not _is_cell_end(text, offset, separator):
                offset = _skip_padding(text, offset, separator)
            if not _is_cell_end(text, offset, separator):
                value = np.nan
                has_text = True
                is_irregular |= column >= len(columns) or not is_text_column[column]
                while not _is_cell_end(text, offset, separator):
                    code = _get_byte(text, offset)
                    is_irregular |= code in (_QUOTE, _HASH, _PERCENT) or code > _TILDE
                    offset += 1
            if column < len(columns):
                columns[column, row] = value
            else:
                is_irregular |= offset > start
            number_count += not np.isnan(value)
            column += 1
            if _get_byte(text, offset) == _NEWLINE:
                break
            offset += 1
        offset += 1
        for missing_column in range(column, len(columns)):
            columns[missing_column, row] = np.nan
        if is_irregular or not number_count:
            is_empty = not has_text and offset - offsets[row - first_row] <= column + 1
            kinds[row] = LineKind.EMPTY.value if is_empty else LineKind.IRREGULAR.value
        row += 1
        offsets[row - first_row] = offset
    return row


@kernel(_nrt=False)
def _get_byte(text: np.ndarray, offset: int) -> int:
    return text[np.uint64(offset)] if offset < len(text) else _NEWLINE  # an unsigned index needs no wraparound check


@kernel(_nrt=False)
def _is_cell_end(text: np.ndarray, offset: int, separator: int) -> bool:
    code = _get_byte(text, offset)
    return code in (separator, _NEWLINE) or (separator == _SPACE and code in (_TAB, _RETURN))


@kernel(_nrt=False)
def _skip_padding(text: np.ndarray, offset: int, separator: int) -> int:
    code = _get_byte(text, offset)
    while code in (_SPACE, _RETURN) or (code == _TAB and separator != _TAB):
        offset += 1
        code = _get_byte(text, offset)
    return offset


@kernel(_nrt=False)
def _parse_number(text: np.ndarray, start: int, decimal: int) -> tuple[float, int]:
    """Return the value and its end offset, or NaN and `start`. Above 15 digits, the last bit may be misrounded."""
    code = _get_byte(text, start)
    if code | _LOWER_CASE_BIT == _N:
        is_nan = (
            _get_byte(text, start + 1) | _LOWER_CASE_BIT == _A and _get_byte(text, start + 2) | _LOWER_CASE_BIT == _N
        )
        return np.nan, start + 3 * is_nan
    sign = -1.0 if code == _MINUS else 1.0
    first_digit = start + (code in (_MINUS, _PLUS))
    mantissa, exponent, offset = _append_digits(text, first_digit, np.int64(0))
    digit_count = offset - first_digit
    if _get_byte(text, offset) == decimal:
        fraction_start = offset + 1
        mantissa, dropped_count, offset = _append_digits(text, fraction_start, mantissa)
        exponent -= offset - fraction_start - dropped_count
        digit_count += offset - fraction_start
    if _get_byte(text, offset) | _LOWER_CASE_BIT == _E:
        code = _get_byte(text, offset + 1)
        power_start = offset + 1 + (code in (_MINUS, _PLUS))
        power, _, offset = _append_digits(text, power_start, np.int64(0))
        exponent += -power if code == _MINUS else power
        digit_count *= offset > power_start
    if not digit_count or abs(exponent) >= len(_POWERS_OF_TEN):
        return np.nan, start
    scale = _POWERS_OF_TEN[abs(exponent)]
    return sign * (mantissa / scale if exponent < 0 else mantissa * scale), offset


@kernel(_nrt=False)
def _append_digits(text: np.ndarray, offset: int, mantissa: Any) -> tuple[int, int, int]:
    """Return the extended mantissa, the number of digits that did not fit in it, and the end offset."""
    dropped_count = 0
    code = _get_byte(text, offset)
    while _ZERO <= code <= _NINE:
        if mantissa < _MAX_MANTISSA:
            mantissa = 10 * mantissa + (code - _ZERO)
        else:
            dropped_count += 1
        offset += 1
        code = _get_byte(text, offset)
    return mantissa, dropped_count, offset
