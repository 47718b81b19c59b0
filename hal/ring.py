"""The inter-process communication primitive: a single-writer ring buffer in anonymous shared memory.

It is lock-free, so a killed process cannot block another. A reader copies a slot and then checks its sequence number
and checksum, so a slot that is being overwritten is rejected regardless of the processor's memory ordering.
"""

import bisect
import mmap
import os
import struct
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from .linux import create_memory_file

_HEAD_BYTES = 64
_SLOT_HEADER = struct.Struct("<qqqQ")
"""The sequence number, the monotonic stamp in ns, the length, and a checksum that is seeded with the first two."""
_SLOT_HEADER_BYTES = _SLOT_HEADER.size
_pack_slot_header = _SLOT_HEADER.pack_into
_unpack_slot_header = _SLOT_HEADER.unpack_from


class SharedFile:
    """An open file that stays open when it is passed to a child process, and closes with its last reference."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd)

    def __reduce__(self) -> tuple[Callable[..., SharedFile], tuple[Any, ...]]:
        return _rebuild_shared_file, (reduction.DupFd(self.fd),)


def _rebuild_shared_file(duplicate_fd: Any) -> SharedFile:
    return SharedFile(duplicate_fd.detach())


class Ring:
    """Sequence numbers start at 1. `head[0]` is that of the latest message, or 0 before the first."""

    def __init__(
        self,
        name: str,
        payload_type: np.dtype | int,
        slot_count: int,
        file: SharedFile | None = None,
        offset: int | None = 0,
    ) -> None:
        """`payload_type` is the dtype of each record, or the maximum size of a message in bytes.

        The ring is at `offset` in `file`, or with an `offset` of None is appended to it. By default it gets a new file.
        """
        self.name = name
        self.slot_count = slot_count
        self._payload_type = payload_type
        self.dtype = payload_type if isinstance(payload_type, np.dtype) else None
        self.capacity = payload_type.itemsize if isinstance(payload_type, np.dtype) else payload_type
        self._stride = -(-(_SLOT_HEADER_BYTES + self.capacity) // 64) * 64
        size = _HEAD_BYTES + slot_count * self._stride
        if file is None:
            file = SharedFile(create_memory_file(name))
            offset = None
        if offset is None:
            offset = -(-os.fstat(file.fd).st_size // mmap.PAGESIZE) * mmap.PAGESIZE
            os.ftruncate(file.fd, offset + size)
        self._file = file
        self._offset = offset
        self._memory = mmap.mmap(file.fd, size, offset=offset, trackfd=False)
        self._words = memoryview(self._memory).cast("q")
        self.head = self._words[:1]

    def __reduce__(self) -> tuple[Callable[..., Ring], tuple[Any, ...]]:
        return Ring, (self.name, self._payload_type, self.slot_count, self._file, self._offset)

    def prefault_pages(self) -> None:
        """Map every page now, so that no tick has a page fault during the first pass through the ring."""
        self._memory[:: mmap.PAGESIZE]

    def write(self, stamp_ns: int, payload: bytes | memoryview) -> int:
        """Append `payload`, which must be flat bytes, and return its sequence number."""
        length = len(payload)
        if length > self.capacity:
            raise ValueError(f"ring {self.name}: payload of {length} bytes exceeds capacity of {self.capacity} bytes")
        sequence_number = self.head[0] + 1
        offset = _HEAD_BYTES + sequence_number % self.slot_count * self._stride
        checksum = digest(payload, sequence_number ^ stamp_ns)
        _pack_slot_header(self._memory, offset, sequence_number, stamp_ns, length, checksum)
        offset += _SLOT_HEADER_BYTES
        self._memory[offset : offset + length] = payload
        self.head[0] = sequence_number
        return sequence_number

    def read(self, sequence_number: int) -> bytes | None:
        """Return message `sequence_number`, or None if it is not yet written or already overwritten."""
        offset = _HEAD_BYTES + sequence_number % self.slot_count * self._stride
        stored_number, stamp_ns, length, checksum = _unpack_slot_header(self._memory, offset)
        if stored_number != sequence_number or not 0 < sequence_number <= self.head[0]:
            return None
        offset += _SLOT_HEADER_BYTES
        payload = self._memory[offset : offset + (length if length < self.capacity else self.capacity)]
        return payload if digest(payload, sequence_number ^ stamp_ns) == checksum else None

    def read_latest(self) -> bytes | None:
        """Return the latest readable message. To neither skip nor repeat a message, use `read`."""
        sequence_number = self.head[0]
        message = self.read(sequence_number)
        return self.read(sequence_number - 1) if message is None else message

    def read_since(self, after_number: int, max_count: int) -> tuple[list[bytes], int, int]:
        """Return up to `max_count` messages after `after_number`, the next `after_number`, and the lost count."""
        head = self.head[0]
        start_number = max(after_number, head - self.slot_count)
        last_number = min(head, start_number + max_count)
        messages = []
        for sequence_number in range(start_number + 1, last_number + 1):
            if (message := self.read(sequence_number)) is not None:
                messages.append(message)
            elif not self.is_overwritten(sequence_number):
                last_number = sequence_number - 1
                break
        return messages, last_number, max(0, last_number - after_number - len(messages))

    def save_slots(self, includes_history: bool) -> list[tuple[int, bytes]]:
        """Return the head and the latest message, or every message, as offsets and bytes for `restore_slots`."""
        head = self.head[0]
        if includes_history:
            return [(0, self._memory[: _HEAD_BYTES + min(head + 1, self.slot_count) * self._stride])]
        offset = _HEAD_BYTES + head % self.slot_count * self._stride
        end_offset = offset + _SLOT_HEADER_BYTES + _unpack_slot_header(self._memory, offset)[2]
        return [(0, self._memory[:_HEAD_BYTES]), (offset, self._memory[offset:end_offset])]

    def restore_slots(self, slots: list[tuple[int, bytes]]) -> None:
        """Only for a ring that no other process uses. A message that was not saved may have been replaced."""
        for offset, content in slots:
            self._memory[offset : offset + len(content)] = content

    def is_overwritten(self, sequence_number: int) -> bool:
        """Whether a message for which `read` returned None is lost. If not, its slot is not yet visible: retry."""
        return sequence_number + self.slot_count <= self.head[0] + 1

    def read_stamp_ns(self, sequence_number: int) -> int:
        """Return the slot's timestamp without validation. Use it only to find a message, and then call `read`."""
        return self._words[(_HEAD_BYTES + sequence_number % self.slot_count * self._stride) // 8 + 1]

    def find_at_or_before(self, stamp_ns: int) -> int:
        """Return the sequence number of the last message at or before `stamp_ns`, or else of the oldest retained."""
        head = self.head[0]
        oldest_number = min(head, max(1, head - self.slot_count + 2))
        # An exponential search from the head, since most callers ask for a recent time.
        first_number = head
        end_number = head + 1
        while first_number > oldest_number and self.read_stamp_ns(first_number) > stamp_ns:
            end_number = first_number
            first_number = max(oldest_number, 2 * first_number - head - 1)
        return first_number + bisect.bisect_right(range(first_number + 1, end_number), stamp_ns, key=self.read_stamp_ns)


class RingSpec(NamedTuple):
    """The first three arguments of `Ring`."""

    name: str
    payload_type: np.dtype | int
    slot_count: int


Rings = dict[str, Ring]
