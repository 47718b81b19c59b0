"""Everything that determines a condition's trials, so that trials of different inputs are never merged."""

import functools
import hashlib
import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit
from ...configs.rig import flatten_table
from ...configs.sibling_modules import find_sibling_modules, read_sources
from ...daemon.recording.writer import DAEMON_PACKAGES, compute_code_hash
from ...models.network.external_data import MAX_MODEL_BYTES, embed_external_data

SOURCE_KEY = "Steadyhand's own code"

_PYTHON_PREFIX = "python:"
_CLASS_KEYS = (".driver", ".predictor")
_IGNORED_KEYS = ("name", "recording.folder", "daemon.keys")
_SOURCE_PACKAGES = (*DAEMON_PACKAGES, "tools/experiment", "tools/report", "tools/study")
_SOURCE_SUFFIXES = (".py", ".toml", ".json", ".onnx", ".urdf")

Fingerprint = dict[str, str]


def compute_fingerprint(*tables: Mapping[str, Any]) -> Fingerprint:
    """Return each value of `tables` by dotted key. A file is identified by its contents, so it may be moved."""
    fingerprint = {SOURCE_KEY: compute_code_hash(_SOURCE_PACKAGES, _SOURCE_SUFFIXES)}
    for key, value in (item for table in tables for item in flatten_table(table)):
        try:
            if key not in _IGNORED_KEYS:
                fingerprint[key] = json.dumps(_replace_paths(key, value), sort_keys=True)
        except OSError as error:
            raise InputError(f"{key}: {error.filename}: {error.strerror}") from None
        except (SyntaxError, ImportError, ValueError) as error:
            raise InputError(f"{key}: {error}") from None
    return fingerprint


def list_differences(first: Fingerprint, second: Fingerprint) -> list[str]:
    return [key for key in first | second if first.get(key) != second.get(key)]


def has_user_code(fingerprint: Fingerprint) -> bool:
    return any(value.startswith(f'"{_PYTHON_PREFIX}') for value in fingerprint.values())


def _replace_paths(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_replace_paths(key, item) for item in value]
    if isinstance(value, dict):
        return {name: _replace_paths(name, item) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if key.endswith(_CLASS_KEYS) and ":" in value and not value.lower().endswith(".onnx"):
        source, _, class_name = value.rpartition(":")
        spec = None if source.endswith(".py") else importlib.util.find_spec(source)
        return f"{_hash_module(Path(spec.origin if spec and spec.origin else source))}:{class_name}"
    path = Path(value)
    if not (path.is_absolute() and path.is_file()):
        return value
    if path.suffix == ".py":
        return _hash_module(path)
    if path.suffix.lower() == ".onnx":
        return hashlib.sha256(embed_external_data(path, read_file_with_limit(path, MAX_MODEL_BYTES))).hexdigest()
    status = path.stat()
    return _hash_file(path, status.st_ctime_ns, status.st_size)


def _hash_module(path: Path) -> str:
    sources = [source for module in (path, *find_sibling_modules(path)) for source in read_sources(module)]
    return _PYTHON_PREFIX + hashlib.sha256(b"\0".join(sources)).hexdigest()


@functools.cache
def _hash_file(path: Path, change_time_ns: int, size_bytes: int) -> str:
    """`change_time_ns` and `size_bytes` invalidate the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
