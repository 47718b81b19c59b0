"""Base class of the three robots' emulators: timed packet delivery, and injection of transport failures."""

import heapq
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ..driver import Setup
from .base import Emulator
from .ports import Peer, Ports

WIRE_FAILURES = ("split", "merged", "late", "lost", "corrupt", "unplugged")
_PACKET_ERROR_PROBABILITY = 0.05  # per packet, during the failures "lost" and "corrupt"
_LATE_DELAY_NS = 30_000_000
_SPLIT_DELAY_NS = 200_000


class WireEmulator(Emulator):
    """A subclass handles only bytes and timestamps, so it also runs on a virtual clock with in-memory ports."""

    MERGE_NS: ClassVar[dict[str, int]]
    """For each channel, how long packets are held so that several arrive as one."""
    CHECKSUMMED: ClassVar[bool] = True
    """The transport drops a corrupt request before the device receives it."""

    def __init__(self, setup: Setup, ports: Ports | None = None) -> None:
        super().__init__(setup)
        self.ports = ports or Ports()
        self.failure = ""
        self.now_ns = 0
        self._random = setup.generator()
        self._outbox: list[tuple[int, int, Peer, bytes]] = []
        self._sequence_numbers = itertools.count()

    @abstractmethod
    def receive(self, peer: Peer, data: bytes) -> None:
        """Handle `data`, received at `now_ns`. Empty `data` means that `peer` has connected or disconnected."""

    @abstractmethod
    def advance(self) -> int:
        """Advance the device to `now_ns`, and return the time of its next event."""

    def readers(self) -> Sequence[int]:
        return self.ports.readers()

    def serve(self, now_ns: int) -> int:
        self.now_ns = max(now_ns, self.now_ns)
        # Read input first: if this process was delayed, timely input must not trip a watchdog or underrun a queue.
        for peer, data in self.ports.read_arrivals():
            if data and self.failure:
                if self._should_drop_packet() or (
                    self.failure == "corrupt" and self.CHECKSUMMED and self._should_inject_error()
                ):
                    continue
                data = data if self.CHECKSUMMED else self._maybe_corrupt_packet(data)
            self.receive(peer, data)
        due_ns = self.advance()
        while self._outbox and self._outbox[0][0] <= now_ns:
            _, _, peer, data = heapq.heappop(self._outbox)
            while self.packs() and self._outbox and self._outbox[0][0] <= now_ns and self._outbox[0][2] is peer:
                data += heapq.heappop(self._outbox)[3]
            if peer.connected:
                peer.deliver(data)
        return min(due_ns, self._outbox[0][0]) if self._outbox else due_ns

    def send(self, peer: Peer, data: bytes, due_ns: int) -> None:
        if self.failure:
            if self._should_drop_packet():
                return
            data = self._maybe_corrupt_packet(data)
            if self.failure == "late":
                due_ns += _LATE_DELAY_NS
            elif self.failure == "merged":
                due_ns += -due_ns % self.MERGE_NS[peer.channel]
            elif self.failure == "split":
                split_offset = int(self._random.integers(1, len(data)))
                self._enqueue_packet(peer, data[:split_offset], due_ns)
                data = data[split_offset:]
                due_ns = due_ns + _SPLIT_DELAY_NS
        self._enqueue_packet(peer, data, due_ns)

    def packs(self) -> bool:
        """Return whether packets that are due together are merged into one."""
        return self.failure == "merged"

    def fail(self, kind: str | None) -> None:
        self.failure = kind or ""

    def close(self) -> None:
        self.ports.close()

    def _enqueue_packet(self, peer: Peer, data: bytes, due_ns: int) -> None:
        peer.last_delivery_ns = max(due_ns, peer.last_delivery_ns)
        heapq.heappush(self._outbox, (peer.last_delivery_ns, next(self._sequence_numbers), peer, data))

    def _should_inject_error(self) -> bool:
        return self._random.random() < _PACKET_ERROR_PROBABILITY

    def _should_drop_packet(self) -> bool:
        return self.failure == "unplugged" or (self.failure == "lost" and self._should_inject_error())

    def _maybe_corrupt_packet(self, data: bytes) -> bytes:
        if self.failure != "corrupt" or not self._should_inject_error():
            return data
        corrupted = bytearray(data)
        corrupted[self._random.integers(len(data))] ^= 1 << int(self._random.integers(8))
        return bytes(corrupted)
