"""A recording as arrays."""

import contextlib
import copy
import functools
import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...configs.errors import InputError
from ...configs.files import check_format
from . import images
from .chunks import NO_BODY, Chunk, CorruptDataError, get_payload
from .losses import DataLoss, clip_losses, locate_gaps
from .mcap_reader import (
    CHECKSUM_KEY,
    DISK_FULL_REASON,
    END_METADATA_NAME,
    EVENTS_TOPIC,
    FORMAT_VERSION,
    FRAMES_TOPIC,
    INFO_METADATA_NAME,
    LOG_TOPIC_PREFIX,
    UNKNOWN_END_NS,
    McapReader,
    compute_metadata_checksum,
)
from .protobuf import ProtobufCodec
from .topics import decode_log_sample, fill_log_column, group_channels, list_packed_fields

log = logging.getLogger(__name__)

Records = NDArray[Any]
Fields = Sequence[str] | None


class Recording(Mapping[str, Records]):
    """Maps each topic to a structured array, which is read on access.

    Topics are the loops, `truth/DEVICE` and `log/CHANNEL`. Each record begins with `time_s`, from the start of the
    recording, and `sequence`, which skips where records were lost.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._mcap_reader = mcap_reader = McapReader(file)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        metadata = dict(mcap_reader.data_section.metadata.get(INFO_METADATA_NAME, {}))
        if not metadata:
            raise InputError(
                f"{path} is not a Steadyhand recording: it has no MCAP metadata named {INFO_METADATA_NAME!r}"
            )
        if mcap_reader.error_message:
            raise InputError(f"{path} cannot be read: {mcap_reader.error_message}")
        expected_checksum = compute_metadata_checksum(metadata)
        if metadata.pop(CHECKSUM_KEY, expected_checksum) != expected_checksum:
            raise InputError(
                f"{path} is damaged or was edited: its metadata {INFO_METADATA_NAME!r} fails its {CHECKSUM_KEY!r} key"
            )
        try:
            self.info: dict[str, Any] = {key: msgspec.json.decode(value) for key, value in metadata.items()}
            """Metadata such as `version`, `started`, `clock`, `host` and `seed`."""
            check_format(path, self.info["format"], FORMAT_VERSION)
            self._initial_rig = self.info.pop("rig")
            self.start_ns: int = self.info["start_ns"]
            """The daemon's clock at `time_s` = 0. Every `_ns` field uses that clock."""
            self._start_unix_ns = self.start_ns + self.info["unix_offset_ns"]
            self._channel_ids, self._layouts = group_channels(path, mcap_reader)
            self._wire_dtypes = {
                topic: ProtobufCodec(topic, dtype).wire_dtype for topic, dtype in self._layouts.items()
            }
        except InputError:
            raise
        except KeyError, TypeError, ValueError, SyntaxError:
            raise InputError(f"{path} is not a Steadyhand recording, or its metadata is damaged") from None
        self.complete = mcap_reader.is_finished and END_METADATA_NAME in mcap_reader.data_section.metadata
        """False if the file is still being written, or is truncated."""
        self.end_reason = mcap_reader.data_section.metadata.get(END_METADATA_NAME, {}).get("reason", "")
        """The reason that the recorder closed the file, or "" if it did not."""
        ends_ns = (chunk.end_ns if chunk.end_ns < UNKNOWN_END_NS else chunk.start_ns for chunk in mcap_reader.chunks)
        self._file_duration_s = self._convert_to_seconds(max([self._start_unix_ns, *ends_ns]))
        self._span_s = (-math.inf, math.inf)
        self._dtypes: dict[str, np.dtype] = {}
        self._logged_chunks: set[Chunk] = set()
        self._full_recording = copy.copy(self)
        """Shared by all spans, to cache values that are computed once for the file."""

    def span(self, start_s: float = -math.inf, end_s: float = math.inf) -> Recording:
        """Returns a view of the same file from `start_s` to `end_s`, without reopening it."""
        view = copy.copy(self)
        view._span_s = (start_s, end_s)
        view._dtypes = {}
        for cached in ("rig", "events", "losses"):
            vars(view).pop(cached, None)
        return view

    def __getitem__(self, topic: str) -> Records:
        if topic not in self:
            raise KeyError(topic)
        return self.read(topic)

    def __contains__(self, topic: object) -> bool:
        return topic in self._channel_ids and topic not in (EVENTS_TOPIC, FRAMES_TOPIC)

    def __iter__(self) -> Iterator[str]:
        return (topic for topic in self._channel_ids if topic in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Recording {self.path.name}: {self.duration_s:.1f} s of {', '.join(self)}>"

    @property
    def start_s(self) -> float:
        return min(max(self._span_s[0], 0.0), self._file_duration_s)

    @property
    def end_s(self) -> float:
        return max(min(self._span_s[1], self._file_duration_s), 0.0)

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @functools.cached_property
    def rig(self) -> dict[str, Any]:
        """The rig at `start_s`, with every default filled in. `tune` events contain the later rigs."""
        earlier_events = self.span(end_s=self.start_s + 1e-9).events if self.start_s else []
        return next((event["rig"] for event in reversed(earlier_events) if event["kind"] == "tune"), self._initial_rig)

    @functools.cached_property
    def events(self) -> list[dict[str, Any]]:
        """States, faults, requests, notes and so on, in order. Each has `kind`, `time_s` and `stamp_ns`.

        Events in a damaged chunk are omitted with a logged warning, since every later span depends on the rest.
        """
        decoded_events: list[dict[str, Any]] = []
        for chunk in self._select_chunks([EVENTS_TOPIC]):
            try:
                with self._report_damage(chunk):
                    payloads = self._read_payloads(chunk, EVENTS_TOPIC)
                    decoded_events += [{"time_s": time_s, **msgspec.json.decode(data)} for time_s, data in payloads]
            except InputError:
                if chunk not in self._logged_chunks:
                    self._logged_chunks.add(chunk)
                    log.warning(
                        "%s: any event there, such as a fault or a tune, is missing", self._describe_damage(chunk)
                    )
        return sorted(decoded_events, key=lambda event: event["stamp_ns"])

    @functools.cached_property
    def losses(self) -> list[DataLoss]:
        """Recorder gaps, damaged chunks and truncation, clipped to this span. Verifies each chunk in the span."""
        mcap_reader = self._mcap_reader
        all_losses = list(self._full_recording._gaps)
        undefined_chunks = []
        for chunk in self._select_chunks():
            mcap_reader.verify_chunk(chunk)
            if chunk.is_damaged:
                topics = [topic for topic, ids in self._channel_ids.items() if chunk.may_contain(ids)]
                topic = topics[0] if len(topics) == 1 else None
                all_losses.append(DataLoss(*self._get_interval(chunk), "the file is damaged", topic))
            elif chunk.message_counts.keys() - mcap_reader.channels.keys():
                undefined_chunks.append(chunk)
        if undefined_chunks:
            interval = (self._get_interval(undefined_chunks[0])[0], self._get_interval(undefined_chunks[-1])[1])
            all_losses.append(DataLoss(*interval, "a topic cannot be read, because its definition is damaged"))
        if not self.complete:
            all_losses.append(
                DataLoss(
                    self._file_duration_s, self._file_duration_s, "the file was cut short, or is still being written"
                )
            )
        elif self.end_reason == DISK_FULL_REASON:
            all_losses.append(
                DataLoss(self._file_duration_s, self._file_duration_s, f"recording stopped, because {DISK_FULL_REASON}")
            )
        return clip_losses(all_losses, *self._span_s)

    @property
    def lost(self) -> dict[str, int]:
        """The number of dropped records, for each topic with gaps that overlap this span."""
        counts: Counter[str] = Counter()
        for loss in clip_losses(self._full_recording._gaps, *self._span_s):
            counts[str(loss.channel)] += loss.record_count
        return dict(counts)

    @functools.cached_property
    def _gaps(self) -> list[DataLoss]:
        gap_events = [event for event in self.events if event["kind"] == "gap"]
        gaps: list[DataLoss] = []
        for topic in dict.fromkeys(event["topic"] for event in gap_events):
            source = topic if topic in self._channel_ids else EVENTS_TOPIC  # other rings are recorded as events
            times_s = [np.empty(0)]
            sequences = [np.empty(0, np.int64)]
            for chunk in self._select_chunks([source]):
                with contextlib.suppress(CorruptDataError):
                    data = self._mcap_reader.read_records(chunk)
                    entries, messages = self._mcap_reader.read_messages(chunk, data, self._channel_ids[source])
                    times_s.append(self._convert_to_seconds(entries["time_ns"]))
                    sequences.append(messages["head"]["sequence"].astype(np.int64))
            topic_events = [event for event in gap_events if event["topic"] == topic]
            ring_sequences = np.concatenate(sequences) if topic in self._layouts else None
            gaps += locate_gaps(topic_events, np.concatenate(times_s), ring_sequences)
        return gaps

    @property
    def trials(self) -> dict[str, tuple[float, float]]:
        """Each trial's span of `time_s`. A repeated name gets a numeric suffix, as in `circle (2)`."""
        trial_events = [event for event in self.events if event["kind"] == "trial"]
        spans: dict[str, tuple[float, float]] = {}
        for trial_event, end_s in zip(
            trial_events, [trial_event["time_s"] for trial_event in trial_events[1:]] + [math.inf], strict=False
        ):
            name = trial_event["name"]
            use_count = 1
            while name in spans:
                name = f"{trial_event['name']} ({(use_count := use_count + 1)})"
            spans[name] = trial_event["time_s"], end_s
        return spans

    def get_trial_span(self, name: str) -> tuple[float, float]:
        if name not in (trials := self.trials):
            raise InputError(f"{self.path} has no trial {name!r}; it has {', '.join(map(repr, trials)) or 'none'}")
        return trials[name]

    @property
    def files(self) -> list[str]:
        """The names of the attached calibrations, models and source files, each as `SHA256/NAME`."""
        return list(self._mcap_reader.data_section.attachments)

    def file(self, name: str) -> bytes:
        data = self._mcap_reader.read_attachment(name) if name in self._mcap_reader.data_section.attachments else b""
        if hashlib.sha256(data).hexdigest() != name.partition("/")[0]:
            raise InputError(f"{self.path}: attachment {name} is missing or fails its SHA-256 check")
        return data

    def count_records(self, topic: str) -> int:
        record_count = 0
        for chunk in self._select_chunks([topic]):
            channel_ids = self._channel_ids[topic]
            if self._contains_chunk(chunk) and not chunk.is_damaged:
                record_count += sum(chunk.message_counts.get(channel_id, 0) for channel_id in channel_ids)
                continue
            with self._report_damage(chunk):
                entries = self._mcap_reader.read_entries(chunk, channel_ids)
            record_count += len(entries[self._select_rows(chunk, entries)])
        return record_count

    def get_dtype(self, topic: str, fields: Fields = None) -> np.dtype:
        if topic not in self:
            raise InputError(f"{self.path} has no topic {topic!r}; it has {', '.join(self) or 'none'}")
        if topic not in self._dtypes:
            topic_fields = (
                self._infer_log_fields(topic)
                if topic.startswith(LOG_TOPIC_PREFIX)
                else list_packed_fields(self._layouts[topic])
            )
            self._dtypes[topic] = np.dtype([("time_s", "f8"), ("sequence", "i8"), *topic_fields])
        full_dtype = self._dtypes[topic]
        names = full_dtype.names or ()
        if unknown := [name for name in fields or () if name not in names]:
            raise InputError(f"{topic} has no field {unknown[0]!r}; it has {', '.join(names)}")
        return (
            np.dtype([(name, full_dtype[name]) for name in dict.fromkeys(["time_s", *fields])])
            if fields
            else full_dtype
        )

    def read(self, topic: str, fields: Fields = None) -> Records:
        """Returns the records of `topic`. If `fields` is given, returns only `time_s` and those top-level fields."""
        records = np.empty(self.count_records(topic), self.get_dtype(topic, fields))
        row_count = 0
        for batch in self.chunks(topic, fields):
            records[row_count : row_count + len(batch)] = batch
            row_count += len(batch)
        return records

    def chunks(self, topic: str, fields: Fields = None) -> Iterator[Records]:
        """Yields the records that `read` returns, in batches of about 0.5 s."""
        return (batch for _, batch in self.scan({topic: fields}))

    def scan(self, topics: Mapping[str, Fields]) -> Iterator[tuple[str, Records]]:
        """Yields `(topic, batch)` for each of `topics`, in one pass through the file."""
        dtypes = {topic: self.get_dtype(topic, fields) for topic, fields in topics.items()}
        for chunk in self._select_chunks(topics):
            with self._report_damage(chunk):
                data = self._mcap_reader.read_records(chunk)
                present = [topic for topic in dtypes if chunk.may_contain(self._channel_ids[topic])]
                batches = [(topic, self._decode_batch(chunk, data, topic, dtypes[topic])) for topic in present]
            yield from ((topic, batch) for topic, batch in batches if len(batch))

    def frames(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Yields `(stamp_ns, image)` for each recorded camera frame."""
        for time_s, data in self._iterate_payloads(FRAMES_TOPIC):
            yield self.start_ns + round(time_s * 1e9), images.decode_image(data)

    def _decode_batch(self, chunk: Chunk, data: bytes, topic: str, dtype: np.dtype) -> Records:
        wire_dtype = self._wire_dtypes.get(topic, NO_BODY)
        entries, messages = self._mcap_reader.read_messages(chunk, data, self._channel_ids[topic], wire_dtype)
        rows = self._select_rows(chunk, entries)
        entries = entries[rows]
        messages = messages[rows]
        batch = np.empty(len(entries), dtype)
        batch["time_s"] = self._convert_to_seconds(entries["time_ns"])
        offsets = [] if wire_dtype.names else entries["offset"].tolist()
        samples = [decode_log_sample(get_payload(data, offset)) for offset in offsets]
        for name in (dtype.names or ())[1:]:
            if name == "sequence":
                batch[name] = messages["head"]["sequence"]
            elif wire_dtype.names:
                batch[name] = messages["body"][name]
            else:
                fill_log_column(batch[name], [sample.get(name) for sample in samples])
        return batch

    def _infer_log_fields(self, topic: str) -> list[tuple[str, str, tuple[int, ...]]]:
        """Scans every sample of `topic`, since later samples may have new fields or longer arrays."""
        shapes: dict[str, tuple[int, ...]] = {}
        for _, data in self._iterate_payloads(topic):
            for name, value in decode_log_sample(data).items():
                shapes[name] = max(shapes.get(name, ()), (max(1, len(value)),) if isinstance(value, list) else ())
        return [(name, "f8", shape) for name, shape in shapes.items()]

    def _iterate_payloads(self, topic: str) -> Iterator[tuple[float, bytes]]:
        for chunk in self._select_chunks([topic]):
            with self._report_damage(chunk):
                payloads = self._read_payloads(chunk, topic)
            yield from payloads

    def _read_payloads(self, chunk: Chunk, topic: str) -> list[tuple[float, bytes]]:
        """Returns the `time_s` and payload of each message in this span."""
        data = self._mcap_reader.read_records(chunk)
        entries, _ = self._mcap_reader.read_messages(chunk, data, self._channel_ids[topic])
        selected = entries[self._select_rows(chunk, entries)].tolist()
        return [(self._convert_to_seconds(time_ns), get_payload(data, offset)) for time_ns, offset in selected]

    def _select_chunks(self, topics: Iterable[str] | None = None) -> Iterator[Chunk]:
        """Yields the chunks that overlap this span, and that may hold any of `topics` if given."""
        channel_ids = {channel_id for topic in topics or () for channel_id in self._channel_ids.get(topic, ())}
        start_s, end_s = self._span_s
        for chunk in self._mcap_reader.chunks:
            overlaps = (
                self._convert_to_seconds(chunk.end_ns) >= start_s and self._convert_to_seconds(chunk.start_ns) < end_s
            )
            if overlaps and (topics is None or chunk.may_contain(channel_ids)):
                yield chunk

    def _contains_chunk(self, chunk: Chunk) -> bool:
        return (
            self._span_s[0] <= self._convert_to_seconds(chunk.start_ns)
            and self._convert_to_seconds(chunk.end_ns) < self._span_s[1]
        )

    def _select_rows(self, chunk: Chunk, entries: Records) -> slice | NDArray[np.bool]:
        if self._contains_chunk(chunk):
            return slice(None)
        time_s = self._convert_to_seconds(entries["time_ns"])
        return (time_s >= self._span_s[0]) & (time_s < self._span_s[1])

    @contextlib.contextmanager
    def _report_damage(self, chunk: Chunk) -> Iterator[None]:
        """Marks `chunk` as damaged, and raises `InputError`, if decoding it fails."""
        try:
            yield
        except CorruptDataError, ValueError:
            chunk.is_damaged = True
            raise InputError(f"{self._describe_damage(chunk)}. The spans before and after can still be read") from None

    def _describe_damage(self, chunk: Chunk) -> str:
        start_s, end_s = self._get_interval(chunk)
        # Rounded outwards, so that the printed times are valid bounds for the intact spans.
        interval = f"from {math.floor(start_s * 100) / 100:.2f} to {math.floor(end_s * 100 + 1) / 100:.2f} s"
        return f"{self.path} is damaged {interval}"

    def _get_interval(self, chunk: Chunk) -> tuple[float, float]:
        return max(self._convert_to_seconds(chunk.start_ns), 0.0), min(
            self._convert_to_seconds(chunk.end_ns), self._file_duration_s
        )

    def _convert_to_seconds(self, unix_ns: Any) -> Any:
        return (unix_ns - self._start_unix_ns) / 1e9
