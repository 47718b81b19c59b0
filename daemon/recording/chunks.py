"""MCAP chunks: their binary layout, decompression and message indexes."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from compression import zstd
from dataclasses import dataclass, field
from typing import Any

import lz4.frame  # type: ignore[import-untyped]
import numpy as np
from fastcrc import crc32
from mcap.opcode import Opcode
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

MESSAGE_HEADER_DTYPE = np.dtype(
    [("op", "u1"), ("length", "<u8"), ("channel", "<u2"), ("sequence", "<u4"), ("log_ns", "<u8"), ("publish_ns", "<u8")]
)
RECORD_HEADER = struct.Struct("<BQ")
# Start and end times, uncompressed size and CRC, and the length of the compression's name.
CHUNK_HEADER = struct.Struct("<QQQII")
INDEX_HEADER = struct.Struct("<HI")
INDEX_ENTRY_DTYPE = np.dtype([("time_ns", "<i8"), ("offset", "<i8")])
ZSTD_FIELD = b"\4\0\0\0zstd"
MAX_RECORD_BYTES = 2**30
NO_BODY = np.dtype([])

_MESSAGE_FIELDS = struct.Struct("<H4xq")  # channel and log time
_DECOMPRESSORS: dict[str, Any] = {"zstd": zstd.ZstdDecompressor, "lz4": lz4.frame.LZ4FrameDecompressor}
COMPRESSIONS = ("", *_DECOMPRESSORS)
compute_crc32: Callable[[Any], int] = crc32.iso_hdlc  # equals zlib's, and is four times faster


class CorruptDataError(Exception):
    """Part of a file fails a checksum or cannot be parsed."""


@dataclass(slots=True, eq=False)
class Chunk:
    """A chunk record, or a run of unchunked records. Times are Unix time, and offsets are from the file's start."""

    offset: int
    length: int
    start_ns: int = 0
    end_ns: int = 0
    uncompressed_size: int = 0
    """Uncompressed, in bytes."""
    checksum: int = 0
    """CRC-32 of the uncompressed records, or 0 if the writer computed none."""
    compression: str = ""
    data_offset: int = 0
    data_length: int = 0
    message_counts: dict[int, int] = field(default_factory=dict)
    """By channel id, as are `index_offsets` and `entries`. Empty if damage has made the channels unknown."""
    index_offsets: dict[int, int] = field(default_factory=dict)
    entries: dict[int, NDArray[Any]] = field(default_factory=dict)
    """Indexes that were built from the records, because the file has no valid ones."""
    verified_channels: frozenset[int] = frozenset()
    is_damaged: bool = False

    @property
    def is_unchunked(self) -> bool:
        return self.data_offset == self.offset

    def may_contain(self, channel_ids: Collection[int]) -> bool:
        if self.is_damaged and not self.message_counts:
            return bool(channel_ids)
        return not self.message_counts.keys().isdisjoint(channel_ids)


def decompress_chunk(chunk: Chunk, compressed: bytes) -> bytes:
    """Returns the chunk's records, after checking their size and CRC."""
    if chunk.compression not in COMPRESSIONS or chunk.uncompressed_size > MAX_RECORD_BYTES:
        raise CorruptDataError
    data = b"" if chunk.compression else compressed
    try:
        while chunk.compression and compressed and len(data) <= chunk.uncompressed_size:  # one iteration for each frame
            decompressor = _DECOMPRESSORS[chunk.compression]()
            data += decompressor.decompress(compressed, chunk.uncompressed_size + 1 - len(data))
            compressed = decompressor.unused_data
    except zstd.ZstdError, RuntimeError:
        raise CorruptDataError from None
    if len(data) != chunk.uncompressed_size or (chunk.checksum and compute_crc32(data) != chunk.checksum):
        raise CorruptDataError
    return data


def iterate_records(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields each record's opcode, and its start and end offsets in `data`."""
    offset = 0
    while offset < len(data):
        if offset + RECORD_HEADER.size > len(data):
            raise CorruptDataError
        opcode, length = RECORD_HEADER.unpack_from(data, offset)
        end = offset + RECORD_HEADER.size + length
        if end > len(data):
            raise CorruptDataError
        yield opcode, offset, end
        offset = end


def build_entries(data: bytes) -> dict[int, NDArray[Any]]:
    """Returns each channel's message index for the records in `data`."""
    entries: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for opcode, offset, end in iterate_records(data):
        if opcode == Opcode.MESSAGE:
            if end - offset < MESSAGE_HEADER_DTYPE.itemsize:
                raise CorruptDataError
            channel_id, time_ns = _MESSAGE_FIELDS.unpack_from(data, offset + RECORD_HEADER.size)
            entries[channel_id].append((time_ns, offset))
    return {channel_id: np.array(rows, INDEX_ENTRY_DTYPE) for channel_id, rows in entries.items()}


def gather_messages(
    data: bytes, entries: NDArray[Any], channel_ids: Collection[int], body_dtype: np.dtype
) -> NDArray[Any]:
    """Returns the `head` and `body` of each message in `entries`. An index has no CRC, so it is checked here."""
    message_dtype = np.dtype([("head", MESSAGE_HEADER_DTYPE), ("body", body_dtype)])
    offsets = entries["offset"]
    window_count = len(data) - message_dtype.itemsize + 1
    if offsets.min() < 0 or offsets.max() >= window_count:
        raise CorruptDataError
    windows = as_strided(np.frombuffer(data, np.uint8), (window_count, message_dtype.itemsize), (1, 1))
    messages = windows[offsets].view(message_dtype)[:, 0]
    headers = messages["head"]
    match_count = sum(np.count_nonzero(headers["channel"] == channel_id) for channel_id in channel_ids)
    if match_count != len(headers) or (headers["log_ns"].view("<i8") != entries["time_ns"]).any():
        raise CorruptDataError
    if body_dtype.names and (headers["length"] != message_dtype.itemsize - RECORD_HEADER.size).any():
        raise CorruptDataError
    return messages


def get_payload(data: bytes, offset: int) -> bytes:
    """Returns the payload of the message at `offset` in a chunk's records."""
    return data[
        offset + MESSAGE_HEADER_DTYPE.itemsize : offset
        + RECORD_HEADER.size
        + RECORD_HEADER.unpack_from(data, offset)[1]
    ]
