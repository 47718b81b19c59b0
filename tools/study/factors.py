"""Parsing `[conditions]` into factors and their levels."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...configs.errors import InputError
from ...configs.rig import flatten_table
from .schema import StudyFile

MAX_CONDITION_COUNT = 1000
MAX_LABEL_LENGTH = 200

_RESERVED_NAMES = {"seed", "participant", "status", "failure", "warnings", "provenance", "measure", "unit", "mean"}


@dataclass(frozen=True)
class Level:
    label: str
    settings: dict[str, Any]
    """By dotted key."""


def flatten_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `table` by dotted key. `track` is short for `track.file`."""
    settings = {}
    for key, value in flatten_table(table):
        key = "track.file" if key == "track" else key
        if key in settings:
            raise InputError(f"{key} is set twice")
        settings[key] = value
    return settings


def parse_factors(conditions: Mapping[str, Any]) -> dict[str, list[Level]]:
    factors = {}
    for name, values in flatten_table(conditions):
        try:
            if name in factors:
                raise InputError("it is given twice")
            factors[name] = _parse_levels(name, values)
        except InputError as error:
            raise InputError(f"conditions.{name}: {error}") from None
    return factors


def _parse_levels(name: str, values: Any) -> list[Level]:
    if name in _RESERVED_NAMES or not name.strip():
        hint = "set seed_count and first_seed instead" if name == "seed" else "give the factor another"
        raise InputError(f"that name is reserved for a column of the results; {hint}")
    if name in StudyFile.model_fields:
        raise InputError("that key applies to the whole study; put it before the first table")
    if not isinstance(values, list) or not values:
        raise InputError(f"expected a list of one or more levels, not {values!r:.60}; a fixed value goes in [settings]")
    if len(values) > MAX_CONDITION_COUNT:
        raise InputError(f"{len(values):,} levels are more than the limit of {MAX_CONDITION_COUNT:,}")
    levels: dict[str, Level] = {}
    for value in values:
        level = _parse_level(name, value)
        if level.label in levels or any(level.settings == other.settings for other in levels.values()):
            raise InputError(f"the level {level.label} has the same label or the same values as an earlier one")
        levels[level.label] = level
    return list(levels.values())


def _parse_level(name: str, value: Any) -> Level:
    if isinstance(value, dict) and "label" in value:
        label = value["label"]
        if not (isinstance(label, str) and label.strip() and len(label) <= MAX_LABEL_LENGTH):
            raise InputError(f"label must be text of 1 to {MAX_LABEL_LENGTH} characters, not {label!r:.60}")
        return Level(label, flatten_settings({key: item for key, item in value.items() if key != "label"}))
    label = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return Level(label, flatten_settings({name: value}))


def substitute_labels(value: Any, labels: Mapping[str, str]) -> Any:
    """Replace each `{FACTOR}` in a string with the label of that factor's level."""
    if not isinstance(value, str):
        return value
    return re.sub(r"\{([^{}]+)\}", lambda match: labels.get(match[1], match[0]), value)


def convert_label(label: str) -> str | int | float:
    """Return the number that `label` is the canonical form of, or else `label`."""
    try:
        number = json.loads(label, parse_constant=str)
    except ValueError, RecursionError:
        return label
    return number if type(number) in (int, float) and repr(number) == label else label


def format_levels(levels: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in levels.items()) or "all trials"
