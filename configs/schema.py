"""Validates a table against a model, with errors that name the key and the most similar valid key."""

import difflib
import math
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .errors import InputError, KeyValueError
from .kinds import KINDS
from .section import Section
from .toml_input import check_limits

_MAX_LISTED_PROBLEMS = 10
_MIN_SIMILARITY = 0.75
_UNIT_SUFFIXES = {"m", "mm", "cm", "s", "ms", "hz", "rad", "deg", "n", "nm", "kg", "g", "pa", "px", "s2", "m2", "m3"}


def validate_table[Model: Section](
    model: type[Model], table: Mapping[str, Any], source: object, base_directory: Path = Path(), **context: Any
) -> Model:
    """`source` names the input in errors, and relative paths are resolved against `base_directory`.

    Validators receive `context`.
    """
    check_limits(table, source)
    try:
        return model.model_validate(table, context={"base_directory": base_directory, **context})
    except ValidationError as error:
        key_model = model.get_key_model(table)
        problems = [_format_problem(key_model, problem) for problem in error.errors()[:_MAX_LISTED_PROBLEMS]]
        if (omitted_count := error.error_count() - len(problems)) > 0:
            problems.append(f"and {omitted_count:,} more")
        raise InputError(f"{source}: " + "\n  ".join(problems)) from None


def list_keys(model: type[Section], prefix: str = "") -> list[str]:
    """Return every dotted key of `model`, tables included."""
    dotted_keys = []
    for name, field in model.get_all_fields().items():
        key = prefix + (field.alias or name)
        dotted_keys.append(key)
        if table_model := get_table_type(field.annotation):
            dotted_keys += list_keys(table_model, f"{key}.")
    return dotted_keys


def get_table_type(annotation: Any) -> type[Section] | None:
    """Return `Model` for an annotation `Model` or `Model | None`, and otherwise None."""
    candidates = (annotation, *typing.get_args(annotation))
    return next(
        (candidate for candidate in candidates if isinstance(candidate, type) and issubclass(candidate, Section)), None
    )


def format_table_header(path: str, default: object) -> str:
    """Return the TOML header of the table at the dotted `path`. A tuple as `default` denotes an array of tables."""
    return f"[[{path}]]" if isinstance(default, tuple) else f"[{path}]"


def _format_problem(model: type[Section], problem: Any) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] == "extra_forbidden":
        key = key[:200]
        suggestion = suggest_key(model, re.sub(r"\[\d+\]", "", key))
        hint = f"did you mean {suggestion}?" if suggestion else "`steadyhand reference` lists a rig's keys"
        if not suggestion and "." not in key and isinstance(problem["input"], dict):
            hint = f"a device's table needs a `kind`, one of {', '.join(KINDS)}"
        return f"unknown key {key}; {hint}"
    if problem["type"] == "missing":
        return f"{key} is required"
    if problem["type"] == "value_error":
        error = problem["ctx"]["error"]
        if isinstance(error, KeyValueError):
            key = f"{key}.{error.key}".lstrip(".")
        return f"{key}: {error}" if key else str(error)
    message = f"{key}: {problem['msg'].replace('Input should', 'must')}, not {problem['input']!r:.60}"
    if problem["type"] == "less_than_equal" and "_rad" in key and isinstance(problem["input"], int | float):
        angle_rad = math.radians(problem["input"])
        if angle_rad <= problem["ctx"]["le"]:
            return f"{message}; if that is in degrees, give {angle_rad:.5g}"
    return message


def suggest_key(model: type[Section], key: str) -> str | None:
    """Return the valid dotted key that `key` most probably stands for, or None if none is similar.

    In `key`'s own table, its parents and its subtables, a name may be misspelt or lack a unit or a word. Elsewhere it
    must be exact and unique.
    """
    table, _, name = key.lower().replace("-", "_").rpartition(".")
    valid_keys = list_keys(model)
    scores = {}
    for valid_key in valid_keys:
        valid_table, _, valid_name = valid_key.rpartition(".")
        is_related = not table or f"{valid_table}.".startswith(f"{table}.") or table.startswith(f"{valid_table}.")
        if is_related and (similarity := _compute_name_similarity(name, valid_name)) >= _MIN_SIMILARITY:
            scores[valid_key] = similarity + difflib.SequenceMatcher(None, table, valid_table).ratio()
    if scores:
        return max(scores, key=scores.__getitem__)
    same_name_keys = [valid_key for valid_key in valid_keys if valid_key.rpartition(".")[2] == name]
    return same_name_keys[0] if len(same_name_keys) == 1 else None


def _compute_name_similarity(name: str, valid_name: str) -> float:
    words = [word for word in name.split("_") if word not in _UNIT_SUFFIXES]
    valid_words = [word for word in valid_name.split("_") if word not in _UNIT_SUFFIXES]
    pairs = ((name, valid_name), ("_".join(words), "_".join(valid_words)))
    similarity = max(difflib.SequenceMatcher(None, *pair).ratio() if all(pair) else 0.0 for pair in pairs)
    shares_words = words and valid_words and (set(words) <= set(valid_words) or set(valid_words) <= set(words))
    return max(similarity, _MIN_SIMILARITY) if shares_words else similarity
