"""Parsing TOML, within limits that bound the time and memory of parsing and of validation."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import check_format, read_file_with_limit

LIMIT_BYTES = 2**20
MAX_VALUE_COUNT = 10_000
MAX_DEPTH = 16
MAX_STRING_LENGTH = 4096

_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}""", re.MULTILINE
)
_DEPTH_MESSAGE = f"tables or arrays are nested deeper than the limit of {MAX_DEPTH} levels"
_INTEGER_MESSAGE = "an integer is larger than the limit of 64 bits"


def read_toml(path: Path, supported_format: int) -> dict[str, Any]:
    try:
        table = parse_toml(read_file_with_limit(path, LIMIT_BYTES).decode("utf-8-sig"), path)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1]
        raise InputError(f"{path}: not valid TOML: {error}: {line[:120]!r}") from None
    check_format(path, table.get("format", 1), supported_format)
    return table


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Raise `TOMLDecodeError` for a syntax error, and `InputError`, naming `source`, for text past a limit."""
    if _DEEP_KEY.search(text):  # tomllib's time is quadratic in the depth of a key
        raise InputError(f"{source}: {_DEPTH_MESSAGE}")
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(f"{source}: {_DEPTH_MESSAGE}") from None
    except ValueError:  # from int(), past sys.get_int_max_str_digits()
        raise InputError(f"{source}: {_INTEGER_MESSAGE}") from None
    check_limits(table, source)
    return table


def check_limits(table: Mapping[str, Any], source: object) -> None:
    """Raise `InputError` if `table` has too many values or levels, or a key, string or integer that is too long."""
    values: list[Any] = [table]
    value_count = 0
    for _ in range(MAX_DEPTH + 1):
        children: list[Any] = []
        for value in values:
            if isinstance(value, Mapping):
                value_count += len(value)
                children += (*value, *value.values())
            elif isinstance(value, list | tuple):
                value_count += len(value)
                children += value
            elif isinstance(value, str) and len(value) > MAX_STRING_LENGTH:
                raise InputError(
                    f"{source}: {value[:20]!r}... is longer than the limit of {MAX_STRING_LENGTH:,} characters"
                )
            elif isinstance(value, int) and value.bit_length() > 64:
                raise InputError(f"{source}: {_INTEGER_MESSAGE}")
            if value_count > MAX_VALUE_COUNT:
                raise InputError(f"{source}: holds more than the limit of {MAX_VALUE_COUNT:,} values")
        values = children
    if values:
        raise InputError(f"{source}: {_DEPTH_MESSAGE}")
