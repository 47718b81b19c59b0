"""Splits a byte stream with arbitrary chunking into complete lines."""

_MAX_LINE_BYTES = 65536  # bounds the memory use if a device never sends a newline


class Lines:
    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[bytes]:
        *lines, pending = (self._pending + data).split(b"\n")
        self._pending = pending[-_MAX_LINE_BYTES:]
        return lines
