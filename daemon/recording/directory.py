"""Sorting a directory's recordings by start time."""

import logging
from pathlib import Path

from ...configs.errors import InputError
from .mcap_reader import read_info_metadata

log = logging.getLogger(__name__)


def list_recordings_latest_first(directory: Path) -> list[Path]:
    """Orders by the time in each file's metadata, since copying changes modification times."""
    start_times_ns: dict[Path, int] = {}
    errors: list[str] = []
    for path in sorted(directory.glob("*.mcap")):
        try:
            start_times_ns[path] = _read_start_time_ns(path)
        except OSError as error:
            errors.append(f"{path}: {error.strerror}")
        except KeyError, ValueError:
            errors.append(f"{path} is not a Steadyhand recording, or its metadata is damaged")
    if not start_times_ns:
        raise InputError(errors[0] if errors else f"{directory} contains no recording")
    for message in errors:
        log.warning("%s; it is ignored in choosing the latest recording", message)
    return sorted(start_times_ns, key=lambda path: (start_times_ns[path], path.name), reverse=True)


def _read_start_time_ns(path: Path) -> int:
    """Returns Unix time. `created_ns` is preferred, because `start_ns` may be on the virtual clock."""
    with path.open("rb") as file:
        metadata = read_info_metadata(file)
    if "created_ns" in metadata:
        return int(metadata["created_ns"])
    return int(metadata["start_ns"]) + int(metadata["unix_offset_ns"])
