"""Writing an MCAP file, one batch of messages at a time.

The mcap library's writer keeps an index of every chunk in memory, 10 MB for each hour, and has no choice of compression
level. So only its record types are used.
"""

from collections import defaultdict
from compression import zstd
from typing import IO, Any

import numpy as np
from mcap import records
from mcap.opcode import Opcode
from numpy.typing import ArrayLike, NDArray

from .chunks import (
    CHUNK_HEADER,
    INDEX_ENTRY_DTYPE,
    INDEX_HEADER,
    MESSAGE_HEADER_DTYPE,
    RECORD_HEADER,
    Chunk,
    compute_crc32,
)
from .mcap_reader import CHECKSUM_KEY, INFO_METADATA_NAME, compute_metadata_checksum
from .summary import MAGIC, SummaryWriter, serialise_record

_COMPRESSION_LEVEL = 1  # on camera noise, the default level 3 is 8 times slower and has a worse compression ratio


class McapWriter:
    def __init__(self, file: IO[bytes], spool: IO[bytes], library: str) -> None:
        """`spool` is scratch space for the index."""
        self._file = file
        self._summary = SummaryWriter(spool)
        self._compressor = zstd.ZstdCompressor(_COMPRESSION_LEVEL)
        self._channel_count = 0
        self._chunk = bytearray()
        self._entries: defaultdict[int, list[NDArray[Any]]] = defaultdict(list)
        file.write(MAGIC + serialise_record(records.Header("", library)))

    def add_metadata(self, name: str, values: dict[str, str]) -> None:
        if name == INFO_METADATA_NAME:
            values = {**values, CHECKSUM_KEY: compute_metadata_checksum(values)}
        self._summary.add_entry(
            records.MetadataIndex(*self._write_record(serialise_record(records.Metadata(name, values))), name)
        )

    def add_attachment(self, name: str, time_ns: int, data: bytes) -> None:
        media_type = "application/octet-stream"
        offset_and_length = self._write_record(
            serialise_record(records.Attachment(time_ns, time_ns, name, media_type, data))
        )
        self._summary.add_entry(
            records.AttachmentIndex(*offset_and_length, time_ns, time_ns, len(data), name, media_type)
        )

    def add_channel(self, topic: str, encoding: str, schema_name: str, schema: bytes, metadata: dict[str, str]) -> int:
        """`encoding` is "protobuf" or "json". Returns the channel id."""
        self._channel_count = channel_id = self._channel_count + 1
        for record in (
            records.Schema(
                id=channel_id, name=schema_name, encoding=encoding.replace("json", "jsonschema"), data=schema
            ),
            records.Channel(
                id=channel_id, topic=topic, message_encoding=encoding, metadata=metadata, schema_id=channel_id
            ),
        ):
            self._chunk += serialise_record(record)
            self._summary.add_entry(record)
        return channel_id

    def add_messages(
        self, channel_id: int, times_ns: ArrayLike, sequence_numbers: ArrayLike, rows: NDArray[np.uint8]
    ) -> None:
        """Each of `rows` is one message's payload."""
        headers = np.empty(len(rows), MESSAGE_HEADER_DTYPE)
        entries = np.empty(len(rows), INDEX_ENTRY_DTYPE)
        message_size = MESSAGE_HEADER_DTYPE.itemsize + rows.shape[1]
        headers["op"] = Opcode.MESSAGE
        headers["length"] = message_size - RECORD_HEADER.size
        headers["channel"] = channel_id
        headers["sequence"] = np.asarray(sequence_numbers) & 0xFFFFFFFF
        headers["log_ns"] = times_ns
        headers["publish_ns"] = times_ns
        entries["time_ns"] = times_ns
        entries["offset"] = len(self._chunk) + message_size * np.arange(len(rows))
        self._chunk += np.hstack([headers.view(np.uint8).reshape(len(rows), -1), rows]).data
        self._entries[channel_id].append(entries)

    def flush(self) -> None:
        """Writes the buffered messages as one chunk."""
        if self._entries:
            indexes = {channel_id: np.concatenate(entries) for channel_id, entries in self._entries.items()}
            times_ns = np.concatenate([entries["time_ns"] for entries in indexes.values()])
            header_fields = int(times_ns.min()), int(times_ns.max()), len(self._chunk), compute_crc32(self._chunk)
            compressed = self._compressor.compress(self._chunk, zstd.ZstdCompressor.FLUSH_FRAME)
            body = CHUNK_HEADER.pack(*header_fields, 4) + b"zstd" + len(compressed).to_bytes(8, "little") + compressed
            offset_and_length = self._write_record(RECORD_HEADER.pack(Opcode.CHUNK, len(body)) + body)
            chunk = Chunk(*offset_and_length, *header_fields, compression="zstd", data_length=len(compressed))
            for channel_id, entries in indexes.items():
                body = INDEX_HEADER.pack(channel_id, entries.nbytes) + entries.tobytes()
                offset, _ = self._write_record(RECORD_HEADER.pack(Opcode.MESSAGE_INDEX, len(body)) + body)
                chunk.index_offsets[channel_id] = offset
                chunk.message_counts[channel_id] = len(entries)
            self._summary.add_entry(chunk)
            self._chunk.clear()
            self._entries.clear()
        self._file.flush()

    def write_summary(self) -> None:
        self.flush()
        self._summary.write_section(self._file)

    def _write_record(self, record: bytes) -> tuple[int, int]:
        """Returns the offset and length of `record` in the file."""
        return self._file.tell(), self._file.write(record)
