"""Size-limited reads, atomic writes and format checks for user files."""

import os
import tempfile
from pathlib import Path

from .errors import InputError


def read_file_with_limit(path: Path, limit_bytes: int) -> bytes:
    """Return the file's contents. Raises `InputError`, without reading all of it, if it exceeds `limit_bytes`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_bytes / 2**20:g} MiB")
    return data


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` so that after a crash or a full disk, `path` holds either its old contents or all of `data`."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Raise `InputError` if `path` cannot be created. Call it before a long job. It leaves no file."""
    try:
        tempfile.TemporaryFile(
            dir=next(directory for directory in path.absolute().parents if directory.exists())
        ).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_format(source: object, version: object, max_version: int) -> None:
    """Raise `InputError` unless `version` is an integer from 1 to `max_version`."""
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise InputError(f"{source}: format must be a whole number from 1, not {version!r}")
    if version > max_version:
        raise InputError(
            f"{source} has format {version}, from a newer Steadyhand; this one reads up to {max_version}. Upgrade it."
        )
