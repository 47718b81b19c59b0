"""Converts workbooks and echoed ROS messages to tab-separated text, for the table parser."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from ...configs.errors import InputError
from .limits import check_cell_count

_MESSAGE_SEPARATOR = re.compile(rb"^---\s*$", re.MULTILINE)
_MESSAGE_AXIS = re.compile(rb"^ *x: ", re.MULTILINE)


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def convert_workbook_to_text(data: bytes, notes: list[str]) -> bytes:
    """Convert the sheet with the most rows of numbers. If other sheets have such rows, append a note to `notes`."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            check_cell_count(sheet.total_height * sheet.total_width)
            sheets[name] = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"not a readable workbook: {error}") from None
    row_counts = {
        name: sum(sum(isinstance(cell, int | float) for cell in row) > 1 for row in rows)
        for name, rows in sheets.items()
    }
    if not sheets:
        raise InputError("the workbook has no sheets")
    selected_name = max(sheets, key=lambda name: (row_counts[name], len(sheets[name])))
    if other_names := [repr(name) for name, count in row_counts.items() if count and name != selected_name]:
        notes.append(f"read the sheet {selected_name!r}, and not {', '.join(other_names)}")
    return _join_rows(map(_format_cell, row) for row in sheets[selected_name])


def _format_cell(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.16e}"  # unlike 1.234, never a grouped thousand
    return " ".join(str(cell).split())


def is_message_log(data: bytes) -> bool:
    """Return whether `data` is the YAML that `rostopic echo` and `ros2 topic echo` print."""
    return bool(_MESSAGE_SEPARATOR.search(data, 0, 8192) and _MESSAGE_AXIS.search(data, 0, 8192))


def convert_messages_to_text(data: bytes) -> bytes:
    """Return a row for each message, under the names that `rostopic echo -p` gives its fields."""
    import yaml

    complete_messages = data[: data.rfind(b"\n---")]  # Ctrl-C can truncate the last message
    try:
        messages = [
            dict(_flatten_message("field", message)) for message in yaml.load_all(complete_messages, yaml.CBaseLoader)
        ]
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not readable as echoed ROS messages: {error}") from None
    names = list(dict.fromkeys(name for message in messages for name in message))
    return _join_rows([names, *([message.get(name, "") for name in names] for message in messages)])


def _flatten_message(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _flatten_message(f"{name}.{key}", child)
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _flatten_message(f"{name}{index}", child)
    else:
        yield name, _format_cell(value)


def _join_rows(rows: Iterable[Iterable[str]]) -> bytes:
    return "\n".join(map("\t".join, rows)).encode()
