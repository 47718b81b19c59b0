"""The ordered event log that the recorder reads: state changes, requests, rig changes and scripts' annotations."""

from typing import Any

import msgspec

from ...hal.clock import Clock
from ...hal.ring import Ring

_encode_event = msgspec.msgpack.Encoder().encode


class Journal:
    def __init__(self, ring: Ring, clock: Clock) -> None:
        self._ring = ring
        self._clock = clock

    def add_event(self, kind: str, **fields: Any) -> None:
        now_ns = self._clock.now_ns()
        self._ring.write(now_ns, _encode_event({"kind": kind, "stamp_ns": now_ns, **fields}))
