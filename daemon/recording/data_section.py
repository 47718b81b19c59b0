"""Parsing the top-level records of an MCAP file's data section, without decompressing any chunk."""

import os
import struct
from collections.abc import Iterator

from mcap import records
from mcap.opcode import Opcode

from .chunks import (
    CHUNK_HEADER,
    INDEX_ENTRY_DTYPE,
    INDEX_HEADER,
    MAX_RECORD_BYTES,
    RECORD_HEADER,
    ZSTD_FIELD,
    Chunk,
    CorruptDataError,
)
from .summary import parse_record

_HEADER_BYTES = 96  # enough for a chunk's header, with the name of its compression
_UNCHUNKED_RUN_BYTES = 2**20
_SEARCH_BYTES = 2**22
_UNCHUNKED_OPCODES = (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE)
_END_RECORDS = ((Opcode.DATA_END, RECORD_HEADER.size + 4), (Opcode.FOOTER, RECORD_HEADER.size + 20))
"""The opcode and length of each."""


def iterate_record_headers(fd: int, offset: int, file_size: int) -> Iterator[tuple[int, int, int, bytes]]:
    """Yields each record's opcode, offset, total length and first bytes. Raises `CorruptDataError` if invalid."""
    while len(header := os.pread(fd, _HEADER_BYTES, min(offset, file_size))) >= RECORD_HEADER.size:
        opcode, body_length = RECORD_HEADER.unpack_from(header)
        length = RECORD_HEADER.size + body_length
        if not opcode or offset + length > file_size or length > MAX_RECORD_BYTES:
            break
        yield opcode, offset, length, header
        if (opcode, length) in _END_RECORDS:
            return
        offset += length
    raise CorruptDataError


def parse_chunk_header(offset: int, length: int, header: bytes) -> Chunk:
    try:
        start_ns, end_ns, size, checksum, name_length = CHUNK_HEADER.unpack_from(header, RECORD_HEADER.size)
        name, data_length = struct.unpack_from(f"<{name_length}sQ", header, RECORD_HEADER.size + CHUNK_HEADER.size)
    except struct.error:
        raise CorruptDataError from None
    header_length = RECORD_HEADER.size + CHUNK_HEADER.size + name_length + 8
    unused_length = length - header_length - data_length
    if unused_length < 0 or (unused_length and not size):  # a zeroed header would parse as an empty chunk
        raise CorruptDataError
    compression = name.decode(errors="replace")
    return Chunk(offset, length, start_ns, end_ns, size, checksum, compression, offset + header_length, data_length)


class DataSection:
    """The records that `parse_from` has found so far."""

    def __init__(self, fd: int, file_size: int) -> None:
        self._fd = fd
        self._file_size = file_size
        self.library = ""
        self.chunks: dict[int, Chunk] = {}
        """By offset."""
        self.metadata: dict[str, dict[str, str]] = {}
        self.metadata_indexes: list[records.MetadataIndex] = []
        self.attachments: dict[str, records.AttachmentIndex] = {}
        self.suspect_chunks: set[Chunk] = set()
        """Chunks followed by an unknown or invalid record, which may have been one of their indexes."""
        self.parsed_offsets: set[int] = set()
        """Offsets of the parsed chunks, attachments and metadata."""
        self.end_offset = 0
        """The offset at which parsing last stopped."""
        self.checksum = 0
        """CRC-32 of the file up to `end_offset`, or 0 if the writer computed none."""

    def parse_from(self, start_offset: int) -> bool:
        """Returns False if an invalid record, or the end of the file, comes before the end of the section."""
        chunk: Chunk | None = None
        self.end_offset = start_offset
        try:
            for opcode, offset, length, header in iterate_record_headers(self._fd, start_offset, self._file_size):
                if opcode == Opcode.MESSAGE_INDEX:
                    _add_index(chunk, offset, length, header)
                elif offset in self.parsed_offsets:
                    break
                elif (opcode, length) in _END_RECORDS:
                    if opcode == Opcode.DATA_END:
                        (self.checksum,) = struct.unpack_from("<I", header, RECORD_HEADER.size)
                    break
                else:
                    chunk = self._add_record(chunk, opcode, offset, length, header)
                self.end_offset = offset + length
        except CorruptDataError:
            self._mark_suspect(chunk)
            return False
        return True

    def find_chunk_candidates(self, start_offset: int) -> Iterator[Chunk]:
        """Yields each byte sequence at or after `start_offset` that parses as the header of a zstd chunk."""
        field_offset = RECORD_HEADER.size + CHUNK_HEADER.size - 4
        for block_offset in range(start_offset, self._file_size, _SEARCH_BYTES):
            block = os.pread(self._fd, _SEARCH_BYTES + _HEADER_BYTES, block_offset)
            position = -1
            while 0 <= (position := block.find(ZSTD_FIELD, position + 1 + field_offset) - field_offset) < _SEARCH_BYTES:
                try:
                    opcode, offset, length, header = next(
                        iterate_record_headers(self._fd, block_offset + position, self._file_size)
                    )
                    if opcode == Opcode.CHUNK:
                        yield parse_chunk_header(offset, length, header)
                except CorruptDataError:
                    continue

    def _add_record(self, previous: Chunk | None, opcode: int, offset: int, length: int, header: bytes) -> Chunk | None:
        """Returns the chunk that the next record may extend or index."""
        if opcode in _UNCHUNKED_OPCODES:
            return self._add_unchunked_record(previous, offset, length)
        if opcode == Opcode.CHUNK:
            self.chunks[offset] = parse_chunk_header(offset, length, header)
        elif opcode == Opcode.METADATA:
            metadata = parse_record(records.Metadata, os.pread(self._fd, length, offset))
            self.metadata[metadata.name] = metadata.metadata
            self.metadata_indexes.append(records.MetadataIndex(offset, length, metadata.name))
        elif opcode == Opcode.ATTACHMENT:
            attachment = parse_record(records.Attachment, os.pread(self._fd, length, offset))
            self.attachments[attachment.name] = records.AttachmentIndex(
                offset,
                length,
                attachment.log_time,
                attachment.create_time,
                len(attachment.data),
                attachment.name,
                attachment.media_type,
            )
        elif opcode == Opcode.HEADER:
            self.library = parse_record(records.Header, os.pread(self._fd, length, offset)).library
        else:  # the specification requires readers to skip unknown records
            self._mark_suspect(previous)
            return None
        self.parsed_offsets.add(offset)
        return self.chunks.get(offset)

    def _add_unchunked_record(self, run: Chunk | None, offset: int, length: int) -> Chunk:
        if run is None or not run.is_unchunked or run.length >= _UNCHUNKED_RUN_BYTES:
            run = Chunk(offset, 0, data_offset=offset)
            self.chunks[offset] = run
        run.length += length
        run.uncompressed_size += length
        run.data_length += length
        return run

    def _mark_suspect(self, chunk: Chunk | None) -> None:
        if chunk:
            self.suspect_chunks.add(chunk)


def _add_index(chunk: Chunk | None, offset: int, length: int, header: bytes) -> None:
    if chunk is None or length < RECORD_HEADER.size + INDEX_HEADER.size:
        raise CorruptDataError
    channel_id, size = INDEX_HEADER.unpack_from(header, RECORD_HEADER.size)
    if (
        RECORD_HEADER.size + INDEX_HEADER.size + size != length
        or size % INDEX_ENTRY_DTYPE.itemsize
        or channel_id in chunk.index_offsets
    ):
        raise CorruptDataError
    chunk.index_offsets[channel_id] = offset
    if size:
        chunk.message_counts[channel_id] = size // INDEX_ENTRY_DTYPE.itemsize
