"""Tendon tensions from an amplifier that prints a line of newtons for each sample."""

import math

from ..driver import Fault
from .lines import Lines
from .wires import Link

_SAMPLE_TIMEOUT_NS = 500_000_000  # common amplifiers sample at 10 Hz
_BOOT_TIMEOUT_NS = 3_000_000_000  # opening its port resets an Arduino


class LoadCells:
    def __init__(self, link: Link, tendon_count: int, now_ns: int) -> None:
        self._link = link
        self._tendon_count = tendon_count
        self._lines = Lines()
        self._lines.feed(b"?")  # invalidates the first line, which may be truncated
        self._deadline_ns = now_ns + _BOOT_TIMEOUT_NS
        self._invalid_line = b""
        self._tensions_n = [math.nan] * tendon_count

    def read_tensions(self, now_ns: int) -> list[float]:
        """Return the latest tensions, which are NaN until the first sample."""
        lines = self._lines.feed(self._link.receive().replace(b"\r", b"\n"))
        for line in filter(None, reversed(lines)):
            if tensions_n := self._parse_line(line):
                self._tensions_n = tensions_n
                self._deadline_ns = now_ns + _SAMPLE_TIMEOUT_NS
                self._invalid_line = b""
                break
            self._invalid_line = line
        if now_ns > self._deadline_ns:
            if self._invalid_line:
                cause = (
                    f"the load cells print {self._invalid_line[:60].decode('ascii', 'replace')!r}, "
                    f"not {self._tendon_count} numbers"
                )
                raise Fault(cause, "Check their baud rate, and have them print newtons separated by spaces or commas.")
            raise Fault("the load cells have stopped sending samples", "Check their cable and power, then enable.")
        return self._tensions_n

    def _parse_line(self, line: bytes) -> list[float] | None:
        try:
            values = [float(token) for token in line.replace(b",", b" ").split()]
        except ValueError:
            return None
        return values if len(values) == self._tendon_count and all(abs(value) < 1e6 for value in values) else None
