"""A study's directory: a manifest of what its trials depend on, and one atomically written file for each trial."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...configs.errors import InputError
from ...configs.files import check_format, write_atomically
from .factors import format_levels
from .fingerprint import Fingerprint, list_differences
from .plan import Study
from .result import Replicate, TrialResult, encode_levels

_FORMAT = 1
_MANIFEST_NAME = "study.json"
_MAX_LISTED_KEY_COUNT = 5


class _Manifest(msgspec.Struct):
    steadyhand_study: int
    """The format's version."""
    replicate_name: str
    fingerprints: dict[str, Fingerprint]
    """By `encode_levels`."""


class TrialStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.temporary_directory = directory / ".temporary"
        """Deleted on closing, and after a crash on opening."""
        results = (
            decode_file(path, TrialResult, "Delete it to run that trial again")
            for path in sorted(directory.glob("trials/*.json"))
        )
        self._results = {(encode_levels(result.levels), result.replicate): result for result in results}

    def find_result(self, levels: dict[str, str], replicate: Replicate) -> TrialResult | None:
        return self._results.get((encode_levels(levels), replicate))

    def list_results(self) -> list[TrialResult]:
        return list(self._results.values())

    def add_result(self, result: TrialResult) -> None:
        """Replaces an earlier result of the same trial."""
        key = encode_levels(result.levels), result.replicate
        name = hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:24]
        write_atomically(self.directory / "trials" / f"{name}.json", msgspec.json.encode(result))
        self._results[key] = result


@contextlib.contextmanager
def open_store(directory: Path, study: Study, replicate_name: str = "seed") -> Iterator[TrialStore]:
    """Lock `directory`. Raises `InputError` unless it is new, empty, or holds only trials that `study` would repeat."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            directory_fd = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, directory_fd)
            fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another study is running in {directory}") from None
        except OSError as error:
            raise InputError(f"cannot use {directory} as the output directory: {error.strerror}") from None
        stored_manifest = _read_manifest(directory)
        store = TrialStore(directory)
        fingerprints = {encode_levels(condition.levels): condition.fingerprint for condition in study.conditions}
        manifest = _Manifest(_FORMAT, replicate_name, fingerprints)
        if stored_manifest:
            _check_unchanged(store, stored_manifest, manifest)
        if manifest != stored_manifest:
            write_atomically(directory / _MANIFEST_NAME, msgspec.json.encode(manifest))
        shutil.rmtree(store.temporary_directory, ignore_errors=True)
        stack.callback(shutil.rmtree, store.temporary_directory, ignore_errors=True)
        yield store


def _read_manifest(directory: Path) -> _Manifest | None:
    if (path := directory / _MANIFEST_NAME).exists():
        manifest = decode_file(path, _Manifest, "Choose another --output")
        check_format(path, manifest.steadyhand_study, _FORMAT)
        return manifest
    if any(not entry.match(f".{_MANIFEST_NAME}.*.part") for entry in directory.iterdir()):
        raise InputError(f"{directory} is not empty and holds no study; choose a new or empty directory for --output")
    return None


def decode_file[Value](path: Path, value_type: type[Value], remedy: str) -> Value:
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged, or was not written by a study: {error}. {remedy}") from None


def _check_unchanged(store: TrialStore, stored: _Manifest, current: _Manifest) -> None:
    """Seeds and levels may be added, and a condition that has no trial yet may change."""
    prefix = f"{store.directory} holds trials"
    remedy = "Choose another --output"
    if stored.replicate_name == "seed":  # participants' trials cannot be run again
        remedy += ", or delete that directory to start again"
    for key, levels in {encode_levels(result.levels): result.levels for result in store.list_results()}.items():
        if stored.replicate_name != current.replicate_name:
            raise InputError(f"{prefix} by {stored.replicate_name}, not by {current.replicate_name}. {remedy}")
        if key not in current.fingerprints:
            raise InputError(f"{prefix} of a condition that this study lacks: {format_levels(levels)}. {remedy}")
        if keys := list_differences(stored.fingerprints.get(key, {}), current.fingerprints[key]):
            names = ", ".join(keys[:_MAX_LISTED_KEY_COUNT]) + " and more" * (len(keys) > _MAX_LISTED_KEY_COUNT)
            raise InputError(f"{prefix} from before {names} changed. {remedy}")
