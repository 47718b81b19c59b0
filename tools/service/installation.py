"""Combining the options of `service install` with those of the installation before it."""

import functools
import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...configs.errors import InputError
from ...configs.referenced_files import PREDICTOR_KEY, list_referenced_files
from ...configs.rig import BUILT_IN_RIGS, Rig, parse_settings
from ..toml_output import format_toml_value
from . import rig_copy
from .driver_copy import list_lab_devices

ORIGIN = Path("origin.json")


class Origin(msgspec.Struct):
    """The sources of the installed files. It is stored in the same directory."""

    rig_name: str = ""
    settings: dict[str, str] = {}
    """Each `--set` argument by its key, with paths made absolute."""
    key_directory: str = ""
    client_key_names: list[str] = []
    """The files that were copied from `key_directory`."""


@dataclass(frozen=True)
class Installation:
    rig: Rig
    files: dict[Path, bytes]
    """The contents of the configuration directory, apart from `ORIGIN`."""
    origin: Origin
    kept_settings: list[str]


def plan_installation(
    config_directory: Path, rig_name: str | None, settings: Sequence[str], unset_keys: Sequence[str]
) -> Installation:
    """Read and validate all inputs, and write nothing. Earlier settings are kept unless `rig_name` is another rig."""
    previous = _load_origin(config_directory / ORIGIN)
    installed_rig = config_directory / rig_copy.RIG_PATH
    if rig_name is None and not installed_rig.exists():
        rig_name = "sim-lab"
    if rig_name and rig_name not in BUILT_IN_RIGS and Path(rig_name).resolve() == installed_rig.resolve():
        rig_name = None
    if unset_keys and rig_name is None:
        raise InputError("--unset needs RIG, since the installed copy no longer has the value that --set replaced")
    source_name = previous.rig_name
    if rig_name:
        source_name = rig_name if rig_name in BUILT_IN_RIGS else str(Path(rig_name).resolve())
    previous_settings = previous.settings if source_name == previous.rig_name else {}
    if unknown_keys := [key for key in unset_keys if key not in previous_settings]:
        raise InputError(
            f"--unset {unknown_keys[0]}: no such setting is kept; "
            f"the kept ones are {', '.join(previous_settings) or 'none'}"
        )
    given_by_key = dict(
        pair for setting in settings for pair in dict.fromkeys(parse_settings([setting]), setting).items()
    )
    kept_by_key = {
        key: setting for key, setting in previous_settings.items() if key not in (*given_by_key, *unset_keys)
    }
    kept_settings = list(kept_by_key.values()) if rig_name else []  # the installed copy has them already
    try:
        rig, files = rig_copy.collect_rig_files(rig_name or installed_rig, [*kept_settings, *settings])
    except InputError as error:
        hint = f"\nKept from the last install, until --unset KEY: {', '.join(kept_settings)}" if kept_settings else ""
        raise InputError(f"{error}{hint}") from None

    origin = Origin(
        source_name, kept_by_key | {key: _make_paths_absolute(rig, key, text) for key, text in given_by_key.items()}
    )
    if rig.daemon.keys and rig.daemon.keys.resolve().is_relative_to(config_directory.resolve()):
        origin.key_directory = previous.key_directory
        origin.client_key_names = _update_client_keys(files, previous)
    elif rig.daemon.keys:
        origin.key_directory = str(rig.daemon.keys)
        origin.client_key_names = list_client_keys(files)
    return Installation(rig, files, origin, kept_settings)


def list_client_keys(files: dict[Path, bytes]) -> list[str]:
    return sorted(path.name for path in files if path.parent == rig_copy.CLIENT_KEYS)


def _load_origin(path: Path) -> Origin:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Origin) if path.exists() else Origin()
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}. Delete it, and give RIG and each --set again") from None


def _make_paths_absolute(rig: Rig, key: str, setting: str) -> str:
    """The next install may run in another working directory."""
    for config in list_lab_devices(rig):
        if f"{key}.".startswith((f"{config.name}.driver.", f"{config.settings_key}.")):
            value = functools.reduce(operator.getitem, key.split(".")[1:], dict(config))
            return f"{key}={format_toml_value(value)}"
    if key not in (paths := list_referenced_files(rig)):
        return setting
    return f"{key}={json.dumps(rig.servo.predictor if key == PREDICTOR_KEY else str(paths[key]), ensure_ascii=False)}"


def _update_client_keys(files: dict[Path, bytes], previous: Origin) -> list[str]:
    """Applies to `files` the changes in the original key directory, and returns the names that it now holds.

    Additions to and deletions from the installed copy are preserved.
    """
    directory = Path(previous.key_directory, rig_copy.CLIENT_KEYS.name)
    if not previous.key_directory or not directory.parent.is_dir():
        return previous.client_key_names
    originals = {path.name: path.read_bytes() for path in directory.glob("*.key")}
    for name in set(previous.client_key_names) - originals.keys():
        files.pop(rig_copy.CLIENT_KEYS / name, None)
    for name, data in originals.items():
        if name not in previous.client_key_names or rig_copy.CLIENT_KEYS / name in files:
            files[rig_copy.CLIENT_KEYS / name] = data
    return sorted(originals)
