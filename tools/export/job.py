"""Shared by all formats: batched reading, progress, and temporary files that are renamed once all are complete."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from ...configs.errors import InputError
from ...daemon.recording.columns import concatenate_records
from ...daemon.recording.reader import Recording, Records
from ..progress import ProgressCallback

_BATCH_BYTES = 2**22


class ExportJob:
    def __init__(self, recording: Recording, topics: list[str], on_progress: ProgressCallback) -> None:
        self.recording = recording
        self.on_progress = on_progress
        self.dtypes = {topic: recording.get_dtype(topic) for topic in topics}
        self.row_counts = {topic: recording.count_records(topic) for topic in topics}
        self.output_paths: list[Path] = []
        self._read_bytes = 0
        self._total_bytes = sum(self.row_counts[topic] * self.dtypes[topic].itemsize for topic in topics)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception_details: object) -> None:
        try:
            for path in () if exception_type else self.output_paths:
                _get_temporary_path(path).replace(path)
        finally:
            for path in self.output_paths:
                with contextlib.suppress(OSError):
                    _get_temporary_path(path).unlink()

    def create_file(self, path: Path) -> IO[bytes]:
        if path.exists() and (path.suffix.lower() == ".mcap" or path.samefile(self.recording.path)):
            raise InputError(f"{path} exists, and a recording is never overwritten; choose another --output")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.output_paths.append(path)
        return _get_temporary_path(path).open("w+b")

    def iterate_batches(self) -> Iterator[tuple[str, Records]]:
        """Yields `(topic, records)` in batches of a few megabytes, from one pass through the file."""
        buffers: dict[str, list[Records]] = {topic: [] for topic in self.dtypes}
        buffered_bytes = 0
        for topic, chunk in self.recording.scan(dict.fromkeys(buffers)):
            buffers[topic].append(chunk)
            buffered_bytes = buffered_bytes + chunk.nbytes
            self._read_bytes = self._read_bytes + chunk.nbytes
            if buffered_bytes >= _BATCH_BYTES * min(len(buffers), 8):
                yield from _drain_buffers(buffers)
                buffered_bytes = 0
            self.on_progress(self._read_bytes / self._total_bytes, topic)
        yield from _drain_buffers(buffers)

    def serialise_metadata(self) -> dict[str, str]:
        """Returns `info`, `rig` and `events` as ASCII-only JSON, which every reader accepts."""
        recording = self.recording
        documents_by_name = {"info": recording.info, "rig": recording.rig, "events": recording.events}
        return {name: json.dumps(document) for name, document in documents_by_name.items()}


def _drain_buffers(buffers: dict[str, list[Records]]) -> Iterator[tuple[str, Records]]:
    for topic, chunks in buffers.items():
        if chunks:
            yield topic, concatenate_records(chunks)
            chunks.clear()


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")
