"""The table `driver_settings`, whose keys a lab's driver declares."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, create_model
from pydantic_core import to_jsonable_python

from .schema import validate_table
from .section import Section


def validate_driver_settings(
    model: type[Section], table: Mapping[str, Any], device_name: str, source: object, **context: Any
) -> Section:
    """Return `table` as an instance of `model`. Errors name keys in full, as `device_name.driver_settings.KEY`."""
    key = f"{device_name}.driver_settings"
    fields: dict[str, Any] = {"settings": (model, Field(alias=key))}
    wrapper: Any = validate_table(create_model("Device", __base__=Section, **fields), {key: table}, source, **context)
    return wrapper.settings


def replace_setting_paths(settings: Section, replace: Callable[[str, Path], Path]) -> dict[str, Any]:
    """Return the keys of `settings` that hold paths, at any depth, with `replace(dotted_key, path)` for each path."""

    def convert(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: convert(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(convert(item, f"{key}.{index}") for index, item in enumerate(value))
        return str(replace(key, value)) if isinstance(value, Path) else value

    values = settings.model_dump(by_alias=True, exclude_none=True)
    converted = {key: convert(value, key) for key, value in values.items()}
    return {key: to_jsonable_python(value) for key, value in converted.items() if value != values[key]}
