"""Writing one recording file."""

import contextlib
import fcntl
import functools
import hashlib
import itertools
import os
import re
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...hal.records import describe_dtype
from . import images, mcap_reader
from .mcap_reader import (
    END_METADATA_NAME,
    EVENTS_TOPIC,
    FORMAT_VERSION,
    FRAMES_TOPIC,
    INFO_METADATA_NAME,
    LOG_TOPIC_PREFIX,
)
from .mcap_writer import McapWriter
from .protobuf import ProtobufCodec

DAEMON_PACKAGES = ("configs", "daemon", "hal", "models")

_MAX_CHANNEL_COUNT = 1000
_TEXT_FIELDS = ("kind", "robot", "loop", "state", "cause", "op", "verb", "name", "text", "topic")
_EVENT_PROPERTIES = {"stamp_ns": {"type": "integer"}} | {name: {"type": "string"} for name in _TEXT_FIELDS}
_encode_json = msgspec.json.Encoder().encode


class RecordingFile:
    """Stamps are on the daemon's clock, and are written as Unix time. Any method may raise `OSError`."""

    def __init__(self, directory: Path, name: str, now_ns: int, start_ns: int, info: Mapping[str, Any]) -> None:
        self.start_ns = start_ns
        self._unix_offset_ns = time.time_ns() - now_ns
        started = datetime.fromtimestamp((start_ns + self._unix_offset_ns) / 1e9).astimezone()
        label = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]
        self._spool = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self.path, self._file = _create_unique_file(directory, f"{started:%Y-%m-%d_%H-%M-%S}_{label}".rstrip("_"))
        self._mcap_writer = McapWriter(self._file, self._spool, f"steadyhand {version('steadyhand')}")
        self._channel_ids: dict[str, int] = {}
        self._codecs: dict[str, ProtobufCodec] = {}
        self._attachment_names: set[str] = set()
        self._message_counts: dict[str, int] = {}
        base_info = {
            "format": FORMAT_VERSION,
            "version": version("steadyhand"),
            "code": compute_code_hash(),
            "started": started.isoformat(timespec="seconds"),
            "host": socket.gethostname(),
            "start_ns": start_ns,
            "unix_offset_ns": self._unix_offset_ns,
        }
        self._mcap_writer.add_metadata(
            INFO_METADATA_NAME, {key: _encode_json(value).decode() for key, value in {**base_info, **info}.items()}
        )

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def write_records(
        self, topic: str, records: NDArray[Any], stamps_ns: NDArray[Any], sequence_numbers: Sequence[int]
    ) -> None:
        if topic not in self._codecs:
            self._codecs[topic] = codec = ProtobufCodec(topic, records.dtype)
            self._register_channel(
                topic, codec.schema_name, codec.schema, {"layout": _encode_json(describe_dtype(records.dtype)).decode()}
            )
        messages = self._codecs[topic].encode_records(records)
        self._mcap_writer.add_messages(
            self._channel_ids[topic], stamps_ns + self._unix_offset_ns, sequence_numbers, messages
        )

    def write_event(self, event: Mapping[str, Any]) -> None:
        if EVENTS_TOPIC not in self._channel_ids:
            self._register_channel(EVENTS_TOPIC, "steadyhand.Event", _EVENT_PROPERTIES)
        self._add_message(EVENTS_TOPIC, max(event["stamp_ns"], self.start_ns), _encode_json(event))

    def write_log_sample(self, channel: str, stamp_ns: int, values: Mapping[str, Any]) -> bool:
        """Returns False, and writes nothing, if `channel` is new and the file has `_MAX_CHANNEL_COUNT` channels."""
        if (topic := LOG_TOPIC_PREFIX + channel) not in self._channel_ids:
            if len(self._channel_ids) >= _MAX_CHANNEL_COUNT:
                return False
            number_schema = {"type": "number"}
            array_schema = {"type": "array", "items": number_schema}
            properties = {
                key: array_schema if isinstance(value, list) else number_schema for key, value in values.items()
            }
            self._register_channel(topic, f"steadyhand.log.{channel}", properties)
        self._add_message(topic, stamp_ns, _encode_json(values))
        return True

    def write_frame(self, stamp_ns: int, height: int, width: int, pixels: bytes) -> None:
        if FRAMES_TOPIC not in self._channel_ids:
            self._register_channel(FRAMES_TOPIC, images.SCHEMA_NAME, images.SCHEMA)
        self._add_message(
            FRAMES_TOPIC, stamp_ns, images.encode_image(stamp_ns + self._unix_offset_ns, height, width, pixels)
        )

    def write_attachment(self, name: str, data: bytes) -> None:
        if name not in self._attachment_names:
            self._attachment_names.add(name)
            self._mcap_writer.add_attachment(name, self.start_ns + self._unix_offset_ns, data)

    def flush(self, to_disk: bool = False) -> None:
        """Flushed data survives a crash of this process. With `to_disk`, it also survives a power failure."""
        self._mcap_writer.flush()
        if to_disk:
            os.fdatasync(self._file.fileno())

    def finish_file(self, reason: str) -> None:
        self.flush()
        self._mcap_writer.add_metadata(END_METADATA_NAME, {"reason": reason})
        self._mcap_writer.write_summary()
        self.flush(to_disk=True)
        self.close()

    def close(self) -> None:
        """Data that has not been flushed may be lost."""
        for file in (self._file, self._spool):
            with contextlib.suppress(OSError):
                file.close()

    def _register_channel(
        self, topic: str, schema_name: str, schema: bytes | dict[str, Any], metadata: dict[str, str] | None = None
    ) -> None:
        """`schema` is a serialised protobuf schema, or the properties of a JSON object."""
        encoding = "protobuf" if isinstance(schema, bytes) else "json"
        data = schema if isinstance(schema, bytes) else _encode_json({"type": "object", "properties": schema})
        self._channel_ids[topic] = self._mcap_writer.add_channel(topic, encoding, schema_name, data, metadata or {})

    def _add_message(self, topic: str, stamp_ns: int, data: bytes) -> None:
        self._message_counts[topic] = sequence_number = self._message_counts.get(topic, 0) + 1
        row = np.frombuffer(data, np.uint8)[None]
        self._mcap_writer.add_messages(self._channel_ids[topic], stamp_ns + self._unix_offset_ns, sequence_number, row)


@functools.cache
def compute_code_hash(parts: tuple[str, ...] = DAEMON_PACKAGES, suffixes: tuple[str, ...] = (".py",)) -> str:
    """Returns a hash of the source files in `parts`, which distinguishes checkouts with the same version number."""
    package = Path(__file__).parents[2]
    sources = (path for part in parts for path in sorted((package / part).rglob("*.*")) if path.suffix in suffixes)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def finish_abandoned_recordings(directory: Path) -> list[Path]:
    """Appends a summary to each unfinished recording in `directory` that no writer has locked. Returns their paths."""
    finished_paths = []
    for path in sorted(directory.glob("*.mcap")):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not mcap_reader.is_finished(file):
                mcap_reader.append_missing_summary(file)
                finished_paths += [path] if mcap_reader.is_finished(file) else []
    return finished_paths


def _create_unique_file(directory: Path, stem: str) -> tuple[Path, IO[bytes]]:
    for suffix_number in itertools.count(1):
        path = directory / (f"{stem}.mcap" if suffix_number == 1 else f"{stem}_{suffix_number}.mcap")
        with contextlib.suppress(FileExistsError):
            file = path.open("xb")
            break
    fcntl.flock(file, fcntl.LOCK_EX)  # so that other daemons do not treat this file as abandoned
    return path, file
