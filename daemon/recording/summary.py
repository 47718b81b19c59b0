"""The summary section that ends a finished MCAP file: writing one, and reading one."""

import io
import os
import shutil
import struct
from collections import Counter
from dataclasses import dataclass, field
from typing import IO, Any

from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from .chunks import (
    INDEX_ENTRY_DTYPE,
    INDEX_HEADER,
    MAX_RECORD_BYTES,
    RECORD_HEADER,
    Chunk,
    CorruptDataError,
    iterate_records,
)

MAGIC = MCAP0_MAGIC
_FOOTER = struct.Struct("<BQQQI")  # opcode, length, offsets of the summary and of its offset section, CRC
_CHUNK_INDEX = struct.Struct("<QQQQI")  # start and end times, offset, length, size of the map of message indexes
_INDEX_OFFSET = struct.Struct("<HQ")


class SummaryWriter:
    """Chunk indexes, which grow with the file's length, are buffered in `spool` and not in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._chunk_count = 0
        record_classes = (records.Schema, records.Channel, records.AttachmentIndex, records.MetadataIndex)
        self._groups: dict[type, list[records.McapRecord]] = {record_class: [] for record_class in record_classes}
        self._message_counts: Counter[int] = Counter()
        self._start_ns = 0
        self._end_ns = 0

    def add_entry(self, entry: Chunk | records.McapRecord) -> None:
        if not isinstance(entry, Chunk):
            self._groups[type(entry)].append(entry)
            return
        if not entry.is_unchunked:  # a damaged region is listed too, so that it is still reported
            self._spool.write(serialise_record(_build_chunk_index(entry)))
            self._chunk_count += 1
        self._message_counts.update(entry.message_counts)
        self._start_ns = min(self._start_ns or entry.start_ns, entry.start_ns)
        self._end_ns = max(self._end_ns, entry.end_ns)

    def write_section(self, file: IO[bytes]) -> None:
        """Writes from the position of `file`, which must be the end of its data section."""
        schemas, channels, attachments, metadata = self._groups.values()
        statistics = records.Statistics(
            attachment_count=len(attachments),
            channel_count=len(channels),
            channel_message_counts=self._message_counts,
            chunk_count=self._chunk_count,
            message_count=self._message_counts.total(),
            message_start_time=self._start_ns,
            message_end_time=self._end_ns,
            metadata_count=len(metadata),
            schema_count=len(schemas),
        )
        file.write(serialise_record(records.DataEnd(0)))
        footer = records.Footer(file.tell(), 0, 0)
        file.writelines(map(serialise_record, (*schemas, *channels, statistics, *attachments, *metadata)))
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, file)
        file.write(serialise_record(footer) + MAGIC)


@dataclass(slots=True)
class McapSummary:
    """A second copy of the data section's channels and offsets. Either copy may be damaged."""

    channels: dict[int, records.Channel] = field(default_factory=dict)
    chunks: dict[int, Chunk] = field(default_factory=dict)
    """By offset. Each has only its position, its times and `index_offsets`."""
    record_offsets: list[int] = field(default_factory=list)
    """Offsets of every chunk, attachment and metadata record."""


def read_summary(file: IO[bytes]) -> McapSummary:
    """Returns an empty summary if `file` has none that can be parsed."""
    footer_offset = os.fstat(file.fileno()).st_size - len(MAGIC) - _FOOTER.size
    if footer_offset < 0 or not is_finished(file):
        return McapSummary()
    start_offset = _FOOTER.unpack(os.pread(file.fileno(), _FOOTER.size, footer_offset))[2]
    if not start_offset or not 0 < footer_offset - start_offset <= MAX_RECORD_BYTES:
        return McapSummary()
    try:
        return _parse_summary(os.pread(file.fileno(), footer_offset - start_offset, start_offset))
    except CorruptDataError, struct.error:
        return McapSummary()


def is_finished(file: IO[bytes]) -> bool:
    size = os.fstat(file.fileno()).st_size
    return size > 2 * len(MAGIC) and os.pread(file.fileno(), len(MAGIC), size - len(MAGIC)) == MAGIC


def serialise_record(record: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    record.write(builder)
    return bytes(builder.end())


def parse_record(record_class: Any, record: bytes) -> Any:
    """`record` includes its opcode and length."""
    try:
        return record_class.read(ReadDataStream(io.BytesIO(record[RECORD_HEADER.size :])))
    except McapError, struct.error, ValueError, OverflowError:
        raise CorruptDataError from None


def _parse_summary(data: bytes) -> McapSummary:
    summary = McapSummary()
    for opcode, offset, end in iterate_records(data):
        if opcode == Opcode.CHUNK_INDEX:
            start_ns, end_ns, chunk_offset, length, map_size = _CHUNK_INDEX.unpack_from(
                data, offset + RECORD_HEADER.size
            )
            map_offset = offset + RECORD_HEADER.size + _CHUNK_INDEX.size
            index_offsets = dict(_INDEX_OFFSET.iter_unpack(data[map_offset : map_offset + map_size]))
            summary.chunks[chunk_offset] = Chunk(chunk_offset, length, start_ns, end_ns, index_offsets=index_offsets)
            summary.record_offsets.append(chunk_offset)
        elif opcode == Opcode.CHANNEL:
            channel = parse_record(records.Channel, data[offset:end])
            summary.channels[channel.id] = channel
        elif opcode in (Opcode.ATTACHMENT_INDEX, Opcode.METADATA_INDEX):
            summary.record_offsets.append(struct.unpack_from("<Q", data, offset + RECORD_HEADER.size)[0])
    return summary


def _build_chunk_index(chunk: Chunk) -> records.ChunkIndex:
    entry_count = sum(chunk.message_counts.get(channel_id, 0) for channel_id in chunk.index_offsets)
    return records.ChunkIndex(
        chunk_length=chunk.length,
        chunk_start_offset=chunk.offset,
        compression=chunk.compression,
        compressed_size=chunk.data_length,
        message_end_time=chunk.end_ns,
        message_index_length=len(chunk.index_offsets) * (RECORD_HEADER.size + INDEX_HEADER.size)
        + entry_count * INDEX_ENTRY_DTYPE.itemsize,
        message_index_offsets=chunk.index_offsets,
        message_start_time=chunk.start_ns,
        uncompressed_size=chunk.uncompressed_size,
    )
