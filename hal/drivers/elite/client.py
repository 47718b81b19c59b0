"""The two connections to an Elite controller."""

from typing import Any

from ...clock import Clock
from ...driver import Fault
from ...records import allocate_record
from ..device_clock import DEVICE_CLOCK, estimate_delay_ns
from ..lines import Lines
from ..wires import NETWORK_REMEDY, Link
from . import codec
from .codec import MonitorFrame, RpcReply
from .path import compute_max_difference

_CALL_TIMEOUT_S = 5.0  # the timeout of the vendor's client
_MAX_DELAY_NS = 40_000_000
_MAX_SPEED_DEG_S = 400.0


class CommandClient:
    """Sends one request at a time: pipelining is undocumented, and a burst has been observed to hang a controller."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self.link = link
        self._clock = clock
        self._lines = Lines()
        self._request_id = 0
        self.sent_ns = 0
        self.pending_method = ""
        """The method whose reply is pending, or an empty string."""
        self.last_error = ""
        """The controller's message in the last reply, or an empty string."""

    def send_request(self, method: str, **parameters: Any) -> None:
        self._request_id += 1
        self.link.send(codec.encode_request(self._request_id, method, parameters))
        self.pending_method = method
        self.sent_ns = self._clock.now_ns()

    def receive_reply(self, deadline_ns: int = 0) -> RpcReply | None:
        """Return the pending reply, or None if it has not arrived by `deadline_ns`. A corrupt reply has no `id`."""
        while True:
            remaining_ns = deadline_ns - self._clock.now_ns()
            for line in self._lines.feed(self.link.receive(remaining_ns * 1e-9)):
                reply = codec.parse_reply(line)
                if self.pending_method and (reply is None or reply.id == self._request_id):
                    self.pending_method = ""
                    self.last_error = reply.error if reply else ""
                    return reply or RpcReply(None)
            if remaining_ns <= 0:
                return None

    def describe_refusal(self, method: str) -> str:
        """Call after the reply that rejected `method`."""
        return f"the Elite refused {method}" + (f": {self.last_error}" if self.last_error else "")

    def call_method(self, method: str, missing: Any = None, **parameters: Any) -> Any:
        """Block for the result. Return False for either form of rejection, and `missing` for an unknown method."""
        for _ in range(3):
            if self.pending_method:
                self.receive_reply(self.sent_ns + round(_CALL_TIMEOUT_S * 1e9))
            self.send_request(method, **parameters)
            reply = self.receive_reply(self.sent_ns + round(_CALL_TIMEOUT_S * 1e9))
            if reply is None:
                raise Fault(f"the Elite controller does not answer {method}", NETWORK_REMEDY)
            if reply.error_code == codec.UNKNOWN_METHOD:
                if missing is None:
                    raise Fault(f"the Elite controller has no method {method}", "Update its firmware to 3.0 or later.")
                return missing
            if reply.id is not None:
                return reply.error_code is None and reply.result
        raise Fault(f"the Elite controller's answers to {method} are unreadable", "Check that it is of the EC series.")


class MonitorClient:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._parser = codec.MonitorFrameParser()
        self._clock = allocate_record(DEVICE_CLOCK)[0]
        self.frame: MonitorFrame | None = None
        """The latest validated frame."""
        self.stamp_ns = 0
        self._previous_frame: MonitorFrame | None = None
        self._rejection_reason = ""

    def poll_frames(self, now_ns: int) -> bool:
        """Parse the received bytes, and return whether `frame` was updated."""
        latest_frame = None
        delay_ns = 0
        for _ in range(64):
            if not (data := self.link.receive()):
                break
            for frame in self._parser.feed(data):
                previous_frame = self._previous_frame
                self._previous_frame = frame
                if previous_frame and frame.stamp_ms == previous_frame.stamp_ms:
                    self._rejection_reason = "repeats the same frame"
                elif previous_frame and _is_plausible_successor(previous_frame, frame):
                    latest_frame = frame
                    delay_ns = estimate_delay_ns(self._clock, now_ns, frame.stamp_ms % 2**62)
        if latest_frame is None:
            return False
        if delay_ns > _MAX_DELAY_NS:
            self._rejection_reason = f"is {delay_ns / 1e6:.0f} ms late"
            return False
        self.frame = latest_frame
        self.stamp_ns = max(now_ns - delay_ns, self.stamp_ns + 1)
        self._rejection_reason = ""
        return True

    def make_timeout_fault(self) -> Fault:
        return Fault(f"the Elite's monitor stream {self._rejection_reason or 'has gone silent'}", NETWORK_REMEDY)


def _is_plausible_successor(previous_frame: MonitorFrame, frame: MonitorFrame) -> bool:
    """Frames have no checksum, so `frame` is accepted only if it is consistent with `previous_frame`."""
    elapsed_ms = frame.stamp_ms - previous_frame.stamp_ms
    displacement_deg = compute_max_difference(frame.position_deg, previous_frame.position_deg)
    return (
        0 < elapsed_ms < 200
        and displacement_deg < _MAX_SPEED_DEG_S * (elapsed_ms + 10) * 1e-3
        and frame[3:] == previous_frame[3:]
    )
