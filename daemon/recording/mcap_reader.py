"""Reading an MCAP file that may be unfinished or damaged, and appending the summary to a truncated one.

The mcap library reads a message at a time, and needs the summary that only a finished file has. This module returns
each chunk's messages as arrays. Only a chunk's records have a CRC, so its header and indexes are checked against the
summary or each other, and rebuilt from the records where they differ.
"""

import contextlib
import io
import os
import weakref
import zlib
from collections.abc import Collection, Mapping
from typing import IO, Any

import numpy as np
from mcap import records
from mcap.opcode import Opcode
from numpy.typing import NDArray

from .chunks import (
    COMPRESSIONS,
    INDEX_ENTRY_DTYPE,
    INDEX_HEADER,
    NO_BODY,
    RECORD_HEADER,
    Chunk,
    CorruptDataError,
    build_entries,
    decompress_chunk,
    gather_messages,
    iterate_records,
)
from .data_section import DataSection, iterate_record_headers
from .summary import MAGIC, SummaryWriter, is_finished, parse_record, read_summary

FORMAT_VERSION = 2
"""In format 1, a topic's name implied its device's kind and model."""
INFO_METADATA_NAME = "steadyhand"
END_METADATA_NAME = "steadyhand.end"
"""Names of the metadata records at the start of a recording, and at the end of one that was closed cleanly."""
CHECKSUM_KEY = "crc32"
"""The metadata key that holds a checksum, since MCAP has none for metadata records."""
DISK_FULL_REASON = "the disk was nearly full"
EVENTS_TOPIC = "events"
FRAMES_TOPIC = "frames"
LOG_TOPIC_PREFIX = "log/"
UNKNOWN_END_NS = 2**63 - 1

_PRIVATE_OPCODE = 0x80
_CHECKSUM_BLOCK_BYTES = 2**22


class McapReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd)
        self.file_size = os.fstat(self._fd).st_size
        self.is_finished = is_finished(file)
        self.schemas: dict[int, records.Schema] = {}
        self.channels: dict[int, records.Channel] = {}
        self.chunks: list[Chunk] = []
        """In file order, damaged ones included."""
        self.error_message = ""
        """The reason that the whole file is unreadable, or ""."""
        self.data_section = DataSection(self._fd, self.file_size)
        self._summary = read_summary(file)
        self._scanned_chunks: set[Chunk] = set()
        if os.pread(self._fd, len(MAGIC), 0) == MAGIC:
            self._find_chunks()
            self._find_channels()

    def read_entries(self, chunk: Chunk, channel_ids: Collection[int]) -> NDArray[Any]:
        """Returns the `time_ns` of each message on these channels, and its `offset` in the chunk's records."""
        if chunk.is_damaged:
            raise CorruptDataError
        indexes = [
            self._read_index(chunk, channel_id) for channel_id in channel_ids if channel_id in chunk.message_counts
        ]
        return indexes[0] if len(indexes) == 1 else np.sort(np.concatenate(indexes), order="offset")

    def read_records(self, chunk: Chunk) -> bytes:
        if chunk.is_damaged:
            raise CorruptDataError
        return decompress_chunk(chunk, os.pread(self._fd, chunk.data_length, chunk.data_offset))

    def read_messages(
        self, chunk: Chunk, data: bytes, channel_ids: Collection[int], body_dtype: np.dtype = NO_BODY
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns the verified index entries of these channels, and their messages from `data`, the chunk's records."""
        entries = self.read_entries(chunk, channel_ids)
        messages = gather_messages(data, entries, channel_ids, body_dtype)
        chunk.verified_channels = chunk.verified_channels.union(channel_ids)
        return entries, messages

    def verify_chunk(self, chunk: Chunk) -> None:
        """Sets `chunk.is_damaged` if its records or any index is invalid. No channel is verified twice."""
        if channel_ids := chunk.message_counts.keys() - chunk.verified_channels:
            try:
                data = self.read_records(chunk)
                for channel_id in channel_ids:
                    self.read_messages(chunk, data, [channel_id])
            except CorruptDataError:
                chunk.is_damaged = True

    def read_attachment(self, name: str) -> bytes:
        index = self.data_section.attachments[name]
        return parse_record(records.Attachment, os.pread(self._fd, index.length, index.offset)).data

    def _read_index(self, chunk: Chunk, channel_id: int) -> NDArray[Any]:
        if chunk.entries:
            return chunk.entries[channel_id]
        offset = chunk.index_offsets[channel_id] + RECORD_HEADER.size + INDEX_HEADER.size
        return np.frombuffer(
            os.pread(self._fd, chunk.message_counts[channel_id] * INDEX_ENTRY_DTYPE.itemsize, offset), INDEX_ENTRY_DTYPE
        )

    def _find_chunks(self) -> None:
        section = self.data_section
        reached_end = section.parse_from(len(MAGIC))
        for offset in sorted(self._summary.record_offsets):
            if offset not in section.parsed_offsets:
                section.parse_from(offset)
        skipped_offsets = [] if reached_end or self._summary.chunks else self._parse_after_damage()
        parsed_chunks = sorted(section.chunks.values(), key=lambda chunk: chunk.offset)
        while parsed_chunks and not self.is_finished and not self._is_chunk_complete(parsed_chunks[-1]):
            section.end_offset = parsed_chunks.pop().offset
        compressions = {chunk.compression for chunk in parsed_chunks if not chunk.is_unchunked}
        if compressions and compressions.isdisjoint(COMPRESSIONS):
            self.error_message = f"its compression is {min(compressions)!r}; expected zstd, lz4 or none"
        elif section.checksum and not all(chunk.checksum for chunk in parsed_chunks) and not self._is_section_intact():
            self.error_message = "its data section fails its CRC"
        for chunk in parsed_chunks:
            try:
                if not self._is_index_consistent(chunk):
                    self._rebuild_index(chunk)
                self.chunks.append(chunk)
            except CorruptDataError:
                if chunk.offset not in self._summary.chunks:
                    skipped_offsets.append(chunk.offset)
        self.chunks += [*self._find_missing_chunks(), *map(self._describe_skipped_region, skipped_offsets)]
        self.chunks.sort(key=lambda chunk: chunk.offset)

    def _parse_after_damage(self) -> list[int]:
        """For a file with no summary: resumes at each next intact chunk. Returns an offset in each skipped region."""
        section = self.data_section
        skipped_offsets: list[int] = []
        while True:
            search_start = max(section.chunks, default=0) + 1  # a damaged length may have led parsing past a chunk
            chunk = next(filter(self._is_readable, section.find_chunk_candidates(search_start)), None)
            if chunk is None:  # in an unfinished file, the remainder is an incomplete write
                return [*skipped_offsets, section.end_offset] if self.is_finished else skipped_offsets
            skipped_offsets.append(chunk.offset - 1)
            if section.parse_from(chunk.offset):
                return skipped_offsets

    def _is_readable(self, chunk: Chunk) -> bool:
        try:
            self.read_records(chunk)
        except CorruptDataError:
            return False
        return True

    def _is_chunk_complete(self, chunk: Chunk) -> bool:
        """A crash can leave a chunk without its indexes, and a power failure can leave either zero-filled."""
        if not self.data_section.library.startswith("steadyhand"):  # other writers need not write indexes
            return chunk.compression not in COMPRESSIONS or self._is_readable(chunk)
        try:
            expected = build_entries(self.read_records(chunk))
        except CorruptDataError:
            return False
        return expected.keys() == chunk.message_counts.keys() and all(
            np.array_equal(entries, self._read_index(chunk, channel_id)) for channel_id, entries in expected.items()
        )

    def _is_section_intact(self) -> bool:
        checksum = 0
        end = self.data_section.end_offset
        for offset in range(0, end, _CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(os.pread(self._fd, min(_CHECKSUM_BLOCK_BYTES, end - offset), offset), checksum)
        return checksum == self.data_section.checksum

    def _is_index_consistent(self, chunk: Chunk) -> bool:
        if not chunk.message_counts or chunk in self.data_section.suspect_chunks:
            return False
        if summary_chunk := self._summary.chunks.get(chunk.offset):
            same_times = (summary_chunk.start_ns, summary_chunk.end_ns) == (chunk.start_ns, chunk.end_ns)
            return same_times and summary_chunk.index_offsets == chunk.index_offsets
        # Channel ids are not compared here, since without a summary they have no second copy.
        indexes = b"".join([self._read_index(chunk, channel_id).data for channel_id in chunk.message_counts])
        times_ns = np.frombuffer(indexes, INDEX_ENTRY_DTYPE)["time_ns"]
        return (int(times_ns.min()), int(times_ns.max())) == (chunk.start_ns, chunk.end_ns)

    def _rebuild_index(self, chunk: Chunk) -> None:
        data = self.read_records(chunk)
        chunk.entries = build_entries(data)
        chunk.message_counts = {channel_id: len(entries) for channel_id, entries in chunk.entries.items()}
        chunk.verified_channels = frozenset(chunk.entries)
        chunk.start_ns = min((int(entries["time_ns"].min()) for entries in chunk.entries.values()), default=0)
        chunk.end_ns = max((int(entries["time_ns"].max()) for entries in chunk.entries.values()), default=0)
        if not chunk.entries:
            self._parse_definitions(data)

    def _find_missing_chunks(self) -> list[Chunk]:
        """Returns the chunks that the summary lists and that could not be read."""
        offsets = {chunk.offset for chunk in self.chunks}
        # Where the times match an unlisted chunk, it is the summary's offset that is damaged.
        unlisted = {
            (candidate.start_ns, candidate.end_ns)
            for candidate in self.chunks
            if candidate.offset not in self._summary.chunks
        }
        missing = [
            chunk
            for offset, chunk in self._summary.chunks.items()
            if offset not in offsets and (chunk.start_ns, chunk.end_ns) not in unlisted
        ]
        for chunk in missing:
            chunk.is_damaged = True
            chunk.message_counts = dict.fromkeys(chunk.index_offsets, 0)
        return missing

    def _describe_skipped_region(self, offset: int) -> Chunk:
        """Returns a damaged chunk for the time between its neighbours. Frame chunks, written early, are ignored."""
        neighbours = [chunk for chunk in self.chunks if sum(chunk.message_counts.values()) > 1]
        before_ns = next((chunk.end_ns for chunk in reversed(neighbours) if chunk.offset < offset), 0)
        after_ns = next((chunk.start_ns for chunk in neighbours if chunk.offset > offset), UNKNOWN_END_NS)
        return Chunk(offset, 0, min(before_ns, after_ns), max(before_ns, after_ns), is_damaged=True)

    def _find_channels(self) -> None:
        """A channel is defined in or before the chunk of its first message. The summary's copy has no CRC."""
        searched_ids: set[int] = set()
        for index, chunk in enumerate(self.chunks):
            if searched_ids.issuperset(chunk.message_counts):
                continue
            for channel_id in chunk.message_counts.keys() - searched_ids:
                earlier_chunks = [] if channel_id in self._summary.channels else self.chunks[:index]
                for candidate in (chunk, *earlier_chunks):
                    if channel_id not in self.channels and candidate not in self._scanned_chunks:
                        self._scanned_chunks.add(candidate)
                        with contextlib.suppress(CorruptDataError):  # reported when its messages are read
                            self._parse_definitions(self.read_records(candidate))
                if channel_id in self._summary.channels:
                    self.channels.setdefault(channel_id, self._summary.channels[channel_id])
                searched_ids.add(channel_id)

    def _parse_definitions(self, data: bytes) -> None:
        for opcode, offset, end in iterate_records(data):
            if opcode == Opcode.MESSAGE:
                continue
            if opcode == Opcode.SCHEMA:
                schema = parse_record(records.Schema, data[offset:end])
                self.schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                channel = parse_record(records.Channel, data[offset:end])
                self.channels[channel.id] = channel


def read_info_metadata(file: IO[bytes]) -> dict[str, str]:
    """Returns the metadata named `INFO`, reading no further into `file` than that record."""
    fd = file.fileno()
    with contextlib.suppress(CorruptDataError):
        for opcode, offset, length, _ in iterate_record_headers(fd, len(MAGIC), os.fstat(fd).st_size):
            if opcode == Opcode.METADATA:
                metadata = parse_record(records.Metadata, os.pread(fd, length, offset))
                if metadata.name == INFO_METADATA_NAME:
                    return metadata.metadata
    return McapReader(file).data_section.metadata.get(INFO_METADATA_NAME, {})


def compute_metadata_checksum(values: Mapping[str, str]) -> str:
    """Does not depend on the order of `values`, which other tools need not keep."""
    text = "".join(f"{key}\0{value}\0" for key, value in sorted(values.items()) if key != CHECKSUM_KEY)
    return str(zlib.crc32(text.encode()))


def append_missing_summary(file: IO[bytes]) -> None:
    """Appends the summary that viewers need. Incomplete trailing data is kept, inside a record that readers skip."""
    mcap_reader = McapReader(file)
    section = mcap_reader.data_section
    if mcap_reader.is_finished or mcap_reader.error_message or INFO_METADATA_NAME not in section.metadata:
        return
    end = section.end_offset
    if end < mcap_reader.file_size:
        end = max(mcap_reader.file_size, end + RECORD_HEADER.size)
    summary = SummaryWriter(io.BytesIO())
    definitions = (mcap_reader.schemas.values(), mcap_reader.channels.values())
    for entries in (*definitions, section.attachments.values(), section.metadata_indexes):
        for entry in entries:
            summary.add_entry(entry)
    for chunk in mcap_reader.chunks:
        summary.add_entry(chunk)
    file.seek(end)
    summary.write_section(file)
    if end != section.end_offset:
        file.seek(section.end_offset)
        file.write(RECORD_HEADER.pack(_PRIVATE_OPCODE, end - section.end_offset - RECORD_HEADER.size))
    file.flush()
    os.fsync(file.fileno())
