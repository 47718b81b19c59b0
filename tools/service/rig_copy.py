"""Copies a rig and every file that it names, because the service cannot read home directories."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit
from ...configs.referenced_files import PREDICTOR_KEY, list_referenced_files
from ...configs.rig import BUILT_IN_RIGS, Rig, load_rig, parse_settings
from ...configs.sibling_modules import find_sibling_modules
from ...models.network.external_data import embed_external_data
from .driver_copy import list_files, list_lab_devices, plan_driver_copy

RIG_PATH = Path("rig.toml")
SECRET_KEY_PATH = Path("keys/server.key_secret")
CLIENT_KEYS = Path("keys/clients")
_MAX_FILE_BYTES = 2**30


def collect_rig_files(name: str | Path, settings: Iterable[str]) -> tuple[Rig, dict[Path, bytes]]:
    """Return the rig, and the files of a self-contained copy by relative path. The rig's comments are preserved."""
    rig = load_rig(name, settings)
    document = tomlkit.parse(BUILT_IN_RIGS.get(str(name), Path(name)).read_text(encoding="utf-8-sig"))
    changes: dict[str, Any] = {"name": rig.name, **parse_settings(settings)}
    files = {}
    for key, path in list_referenced_files(rig).items():
        copy_path = Path(key, path.name)
        if key == "recording.folder" or path.is_relative_to("/dev"):
            copy_path = path
        elif key == "daemon.keys":  # the server's secret key and the clients' public keys, never a client's secret key
            copy_path = SECRET_KEY_PATH.parent
            for key_path in (path / SECRET_KEY_PATH.name, *path.glob("clients/*.key")):
                files[copy_path / key_path.relative_to(path)] = _read_file(key, key_path)
        else:
            siblings = find_sibling_modules(path) if path.suffix == ".py" and path.is_file() else ()
            for source in (path, *(file for sibling in siblings for file in list_files(sibling))):
                files[Path(key, source.relative_to(path.parent))] = _read_file(key, source)
        changes[key] = str(copy_path) + (rig.servo.predictor.removeprefix(str(path)) if key == PREDICTOR_KEY else "")
    for config in list_lab_devices(rig):
        driver_changes, sources = plan_driver_copy(config)
        changes |= driver_changes
        files |= {copy_path: _read_file(key, path) for copy_path, (key, path) in sources.items()}
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        table: Any = document
        for parent in parents:
            table = table.setdefault(parent, {})
        if table.get(leaf) != value:
            table[leaf] = value
    return rig, {RIG_PATH: tomlkit.dumps(document).encode(), **files}


def _read_file(key: str, path: Path) -> bytes:
    try:
        return embed_external_data(path, read_file_with_limit(path, _MAX_FILE_BYTES))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
