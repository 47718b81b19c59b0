"""A loop's end of its rings to the supervisor: it reads stops, setpoints and requests in order, and sends events."""

import struct

from ...hal.records import get_field_slice
from ..ipc import loop_messages
from ..ipc.errors import LoopUnavailableError, get_error_code
from ..ipc.loop_rings import LoopRings
from .environment import RunnerEnvironment
from .step import SETPOINT

_unpack_stop_count = struct.Struct(f"{get_field_slice(SETPOINT, 'stops').start}xq").unpack_from


class SupervisorChannel:
    """A ring has an unread message when its head differs from `stop_count`, `setpoint_number` or `request_number`."""

    def __init__(self, loop_name: str, rings: LoopRings, environment: RunnerEnvironment) -> None:
        self._loop_name = loop_name
        self._rings = rings
        self._environment = environment
        self.stop_head = rings.stops.head
        self.setpoint_head = rings.setpoint.head
        self.request_head = rings.requests.head
        # Requests and setpoints for an earlier process of this loop are skipped. The first tick reads the latest stop.
        self.request_number = self.request_head[0]
        self.setpoint_number = self.setpoint_head[0]
        self.stop_count = 0
        self.disable_count = 0
        self._relax_count = 0

    def read_stop(self) -> tuple[bool, bool]:
        """Return whether the unread stops include a disable, and whether they ask the robot to relax."""
        sequence_number = self.stop_head[0]
        payload = self._rings.stops.read(sequence_number)
        if payload is None:  # the head is visible before its slot: brake now, and read it again on the next tick
            return False, False
        disable_count, relax_count = loop_messages.STOP_STRUCT.unpack(payload)
        changes = disable_count != self.disable_count, relax_count != self._relax_count
        self.stop_count = sequence_number
        self.disable_count = disable_count
        self._relax_count = relax_count
        return changes

    def read_setpoint(self) -> bytes | None:
        """Return the latest setpoint, unless a stop has overtaken it."""
        sequence_number = self.setpoint_head[0]
        payload = self._rings.setpoint.read(sequence_number)
        if payload is None or (stop_count := _unpack_stop_count(payload)[0]) > self.stop_count:
            return None  # not visible yet, or sent after a stop that the next tick will see
        self.setpoint_number = sequence_number
        return payload if stop_count == self.stop_count == self.stop_head[0] else None

    def discard_setpoints(self) -> None:
        self.setpoint_number = self.setpoint_head[0]

    def read_request(self) -> loop_messages.LoopRequest | None:
        """Return the next request, which then needs a response. So does one for which this raises."""
        ring = self._rings.requests
        payload = ring.read(self.request_number + 1)
        if payload is None and not ring.is_overwritten(self.request_number + 1):
            return None  # not visible yet
        request = loop_messages.decode_request(payload) if payload else None
        if request and request.stops > self.stop_count:
            return None  # sent after a stop that the next tick will see
        self.request_number += 1
        if request is None:
            raise LoopUnavailableError(
                f"loop {self._loop_name!r}: request {self.request_number} was overwritten before it was read"
            )
        return request

    def send_response(self, error: Exception | None) -> None:
        response = loop_messages.LoopResponse(self.request_number)
        if error:
            response = loop_messages.LoopResponse(self.request_number, get_error_code(error), str(error)[:1500])
        self.send_event(response)

    def suspend_watchdog(self, duration_s: float) -> None:
        """Tell the supervisor that a lack of ticks within `duration_s` is no stall. 0 ends the suspension."""
        until_ns = self._environment.clock.now_ns() + round(duration_s * 1e9) if duration_s else 0
        self.send_event(loop_messages.WatchdogSuspended(until_ns))

    def send_event(self, event: loop_messages.LoopEvent) -> None:
        self._rings.events.write(self._environment.clock.now_ns(), loop_messages.encode_message(event))
        self._environment.wake_supervisor()
