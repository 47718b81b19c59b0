"""The gaps that the vendor's library leaves between datagrams, since the board's buffering is undocumented."""

from ...clock import Clock
from ..wires import Link

_STREAMED_GAP_NS = 50_000
_COMMAND_GAP_NS = 1_000_000


class PacedLink(Link):
    """Waits before a datagram instead of after it, so that the last datagram of a tick costs no time."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self._clock = clock
        self._earliest_send_ns = clock.now_ns() + _COMMAND_GAP_NS  # an earlier link may just have sent

    def send(self, data: bytes) -> None:
        self._send_with_gap(data, _COMMAND_GAP_NS)

    def send_streamed(self, data: bytes) -> None:
        """Send one of a tick's setpoints or queries."""
        self._send_with_gap(data, _STREAMED_GAP_NS)

    def receive(self, wait_s: float = 0.0) -> bytes:
        return self._link.receive(wait_s)

    def close(self) -> None:
        self._link.close()

    def _send_with_gap(self, data: bytes, gap_ns: int) -> None:
        self._clock.sleep_until(self._earliest_send_ns)
        self._link.send(data)
        self._earliest_send_ns = self._clock.now_ns() + gap_ns
