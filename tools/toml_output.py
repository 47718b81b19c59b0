"""Formats values as TOML, for rig files and `--set` arguments."""

from typing import Any

import tomlkit
from pydantic_core import to_jsonable_python


def format_toml_value(value: Any) -> str:
    """Return `value` on one line. None, which TOML lacks, is empty."""
    value = to_jsonable_python(value)
    if isinstance(value, list):
        return f"[{', '.join(map(format_toml_value, value))}]"
    if isinstance(value, dict):
        pairs = (
            f"{tomlkit.key(key).as_string()} = {format_toml_value(item)}"
            for key, item in value.items()
            if item is not None
        )
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    return "" if value is None else tomlkit.item(value).as_string()
