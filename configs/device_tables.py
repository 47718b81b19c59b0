"""Finds the devices among a rig's tables, checks their names, and validates each against its kind's table."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, create_model

from .device import DeviceConfig
from .kinds import KINDS, load_kind
from .section import Section

MAX_DEVICE_COUNT = 100
_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")
# Rings, a recording's topics and files, processes, and the other keys of `--json`.
_RESERVED_NAMES = {
    *("servo", "hand", "journal", "recorder", "heartbeat", "frames", "topic", "truth", "supervisor"),
    *("events", "log", "rig", "info", "loops", "alerts", "notes", "completed", "report", "figures"),
    *("following", "pooled", "setting", "setup", "start_s", "end_s", "times_real_time"),
}


def find_device_kinds(tables: Mapping[str, Any]) -> dict[str, str]:
    """Return the kind of each table that names a known one or is named after one."""
    kind_names = {name: table.get("kind", name) for name, table in tables.items() if isinstance(table, dict)}
    return {name: kind for name, kind in kind_names.items() if isinstance(kind, str) and kind in KINDS}


def build_tables_model(kind_names: Mapping[str, str], **other_fields: Any) -> type[Section]:
    """Return a model with a field for each device. Its alias is the name, which may be no identifier."""
    fields: dict[str, Any] = {}
    for index, (name, kind_name) in enumerate(kind_names.items()):
        kind = load_kind(kind_name)
        fields[f"device_{index}"] = (
            kind.TABLE,
            Field(None, alias=name, description=kind.__doc__, validate_default=False),
        )
    return create_model("DeviceTables", __base__=Section, **fields, **other_fields)


def validate_device_tables(tables: Mapping[str, Any], context: Any) -> dict[str, DeviceConfig]:
    """Return the devices in the order of `KINDS`, and within a kind in the order of `tables`."""
    tables = {name: table for name, table in tables.items() if table is not None}
    kind_names = find_device_kinds(tables)
    if len(kind_names) > MAX_DEVICE_COUNT:
        raise ValueError(f"the rig has {len(kind_names)} devices, and the limit is {MAX_DEVICE_COUNT}")
    for name, table in tables.items():
        if name in kind_names:
            _check_name(name, table, kind_names)
        elif isinstance(table, dict) and "kind" in table:
            raise ValueError(f"{name}.kind: must be one of {', '.join(KINDS)}, not {table['kind']!r:.60}")
        elif name in KINDS:
            raise ValueError(f"{name}: must be a table, written [{name}]")
    ordered_kinds = dict(sorted(kind_names.items(), key=lambda item: list(KINDS).index(item[1])))
    named_tables = {name: {**tables[name], "name": name, "kind": kind} for name, kind in kind_names.items()}
    devices = build_tables_model(ordered_kinds).model_validate({**tables, **named_tables}, context=context)
    return {device.name: device for _, device in devices}


def _check_name(name: str, table: Mapping[str, Any], kind_names: Mapping[str, str]) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise ValueError(f"{name!r:.60}: a device's name is a letter followed by up to 31 letters, digits, _ or -")
    if name.lower() in _RESERVED_NAMES:
        raise ValueError(f"{name}: that name is reserved; give the device another")
    if name in KINDS and name != kind_names[name]:
        raise ValueError(f"{name}.kind: a device of kind {kind_names[name]} cannot be named after another kind")
    if "name" in table:
        raise ValueError(f"unknown key {name}.name; a device's name is that of its table")
    for other_name in kind_names:  # exports turn names into file names and MATLAB variables
        if other_name != name and _normalize_name(other_name) == _normalize_name(name):
            raise ValueError(f"{name} and {other_name}: names must differ in more than letter case, _ and -")


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "_")
