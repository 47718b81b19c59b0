"""Snapshots of a step's configuration: the rig, and the contents of the files that it referenced."""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...configs.errors import InputError
from ...configs.files import read_file_with_limit, write_atomically
from ...configs.rig import Rig
from ...configs.schema import validate_table
from ...models.network.external_data import embed_external_data
from ..kinds.replay import make_replay_hooks
from .reader import Recording

_MAX_ATTACHMENT_BYTES = 2**28


@dataclass(frozen=True)
class SetupSnapshot:
    rig: dict[str, Any]
    files: dict[str, str]
    """For each rig key that names a file, `SHA256/NAME`."""
    contents: dict[str, bytes]


def capture_setup(rig: Rig) -> SetupSnapshot:
    files = {}
    contents = {}
    for hooks in make_replay_hooks(rig).values():
        for key, path in (hooks.list_data_files() | hooks.list_default_files() | hooks.list_code_files()).items():
            with contextlib.suppress(InputError):  # the loop itself reports a required file that is unreadable
                data = embed_external_data(path, read_file_with_limit(path, _MAX_ATTACHMENT_BYTES))
                files[key] = f"{hashlib.sha256(data).hexdigest()}/{path.name}"
                contents[files[key]] = data
    return SetupSnapshot(rig.model_dump(mode="json"), files, contents)


def validate_recorded_rig(recording: Recording, table: Mapping[str, Any]) -> Rig:
    """Imports no driver of a lab's, and opens no file that `table` names."""
    return validate_table(Rig, table, f"the rig in {recording.path}")


def restore_rig(
    recording: Recording, event: Mapping[str, Any], settings: Mapping[str, Any], output_directory: Path
) -> Rig:
    """Returns the rig of the `setup` `event` with `settings` applied, and its data files in `output_directory`.

    The keys to replace come from the hooks and not from `event`, because a setting of `NAME.driver` would run code.
    """
    rig = validate_recorded_rig(recording, event["rig"])
    copies = {}
    for hooks in make_replay_hooks(rig).values():
        default_paths = hooks.list_default_files()
        for key, original_path in (hooks.list_data_files() | default_paths).items():
            if key not in event["files"]:
                continue
            data = recording.file(event["files"][key])
            if key in default_paths and data == original_path.read_bytes():
                continue
            path = output_directory / (hashlib.sha256(data).hexdigest() + original_path.suffix)
            if not path.exists():
                write_atomically(path, data)
            copies[key] = str(path)
    return rig.copy_with_settings({**copies, **settings}, "the replayed rig")
