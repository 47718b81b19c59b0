"""The recording directory: writing to the open file, checking free space, and handling disk errors."""

import contextlib
import errno
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...configs.rig import Rig
from ...hal.camera import FRAME_HEADER
from ...hal.clock import Clock, VirtualClock
from ...hal.ring import Rings
from ..kinds.replay import make_replay_hooks
from .mcap_reader import DISK_FULL_REASON
from .ring_readers import Event, FrameCollector, RingCursor
from .writer import RecordingFile, compute_code_hash, finish_abandoned_recordings

log = logging.getLogger(__name__)

_RESUME_MARGIN_GB = 0.2  # hysteresis, so that a disk near `min_free_gb` does not get a new file every few seconds


class RecordingStore:
    """No method raises on a disk error. The file is closed instead, and `error_message` holds the reason."""

    def __init__(self, output_directory: Path, rig: Rig, rings: Rings, clock: Clock) -> None:
        self._output_directory = output_directory
        self._min_free_gb = rig.recording.min_free_gb
        self._loop_hooks = make_replay_hooks(rig)
        self._rings = rings
        self._get_time_ns = clock.now_ns
        self._is_virtual_clock = isinstance(clock, VirtualClock)
        self._cursors: list[RingCursor] = []
        self._drained_ns = 0
        self.frame_collector = FrameCollector(rings)
        self.file: RecordingFile | None = None
        self.path: Path | None = None
        """The latest file."""
        self.error_message = ""
        self.free_gb = 0.0
        self.lost_count = 0
        compute_code_hash()  # cached at startup, before the running code's source files can be edited
        for path in finish_abandoned_recordings(output_directory):
            log.warning("%s was truncated; its index has been rebuilt", path)

    def check_free_space(self) -> bool:
        """Returns whether the directory is writable and has enough free space."""
        required_gb = self._min_free_gb + (_RESUME_MARGIN_GB if self.error_message else 0.0)
        with self._handle_disk_errors():
            self._output_directory.mkdir(parents=True, exist_ok=True)
            if not os.access(self._output_directory, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            self.free_gb = shutil.disk_usage(self._output_directory).free / 1e9
            if self.free_gb >= required_gb:
                self.error_message = ""
                return True
            self.finish_file(self._get_time_ns(), DISK_FULL_REASON)
            self._set_error(
                f"free space in {self._output_directory} has reached recording.min_free_gb = {self._min_free_gb:g} GB. "
                "Move recordings elsewhere; they are never deleted automatically"
            )
        return False

    def open_file(self, name: str, start_ns: int, info: Mapping[str, Any]) -> None:
        if not self.check_free_space():
            return
        topics = [topic for topic in self._rings if topic in self._loop_hooks or topic.startswith("truth/")]
        self._cursors = [RingCursor(self._rings[topic], start_ns) for topic in topics]
        self.frame_collector.reset_position(start_ns)
        self._drained_ns = start_ns
        with self._handle_disk_errors():
            info = {"clock": "virtual" if self._is_virtual_clock else "monotonic", "created_ns": time.time_ns(), **info}
            self.file = RecordingFile(self._output_directory, name, self._get_time_ns(), start_ns, info)
            self.path = self.file.path
            log.info("recording to %s", self.path)

    def write_event(self, event: Event) -> None:
        if not self.file:
            return
        with self._handle_disk_errors():
            match event:
                case {"kind": "log"}:
                    self.record_gap(
                        "log", not self.file.write_log_sample(event["channel"], event["stamp_ns"], event["values"])
                    )
                case {"kind": "setup", "setup": setup, **other_fields}:
                    for name, data in setup.contents.items():
                        self.file.write_attachment(name, data)
                    self.file.write_event({"kind": "setup", **other_fields, "files": setup.files, "rig": setup.rig})
                case {"kind": "gap"}:
                    self.lost_count += event["count"]
                    log.warning("the recorder dropped %d records of %s", event["count"], event["topic"])
                    self.file.write_event({**event, "since_ns": self._drained_ns})
                case _:
                    self.file.write_event(event)

    def record_gap(self, topic: str, record_count: int) -> None:
        if record_count:
            self.write_event(
                {"kind": "gap", "stamp_ns": self._get_time_ns(), "topic": topic, "count": int(record_count)}
            )

    def write_frames(self) -> None:
        """Called on every poll, because the frame ring would overflow between calls of `flush_file`."""
        self.frame_collector.renew_request(self._get_time_ns())
        if not (self.file and (messages := self.frame_collector.read_frames())):
            return
        with self._handle_disk_errors():
            for message in messages:
                stamp_ns, height, width = FRAME_HEADER.unpack_from(message)
                self.file.write_frame(stamp_ns, height, width, message[FRAME_HEADER.size :])
                self.file.flush()  # one chunk per frame, so that readers of other topics can skip it

    def flush_file(self, until_ns: int) -> None:
        self._drain_rings(until_ns)
        if self.file:
            with self._handle_disk_errors():
                self.file.flush(to_disk=not self._is_virtual_clock)

    def finish_file(self, until_ns: int, reason: str) -> None:
        self._drain_rings(until_ns)
        if self.file:
            with self._handle_disk_errors():
                self.file.finish_file(reason)
                self.file = None
                log.info("finished %s: %s", self.path, reason)

    def _drain_rings(self, until_ns: int) -> None:
        for cursor in self._cursors if self.file else ():
            topic = cursor.ring.name
            messages, lost_count = cursor.read_messages(until_ns)
            self.record_gap(topic, lost_count)
            if messages and self.file:
                records = np.frombuffer(b"".join(messages.values()), cursor.ring.dtype)
                hooks = self._loop_hooks.get(topic)
                self.file.write_records(topic, records, records["now_ns" if hooks else "stamp_ns"], [*messages])
                if hooks and (frame_stamps_ns := hooks.get_frame_stamps(records)) is not None:
                    self.write_frames()
                    self.record_gap("frames", self.frame_collector.count_missing_frames(frame_stamps_ns, lost_count))
        self._drained_ns = until_ns

    @contextlib.contextmanager
    def _handle_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.file:
                self.file.close()
                self.file = None
                finish_abandoned_recordings(self._output_directory)
            self._set_error(f"cannot write to {self._output_directory}: {error.strerror}")

    def _set_error(self, error_message: str) -> None:
        if error_message != self.error_message:
            log.error("not recording: %s", error_message)
        self.error_message = error_message
