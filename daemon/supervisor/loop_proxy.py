"""The supervisor's proxy for one loop: it sends requests, reads events and monitors progress."""

import struct
from collections.abc import Callable, Generator
from typing import Any, cast

from msgspec import Struct

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ...hal.records import make_field_reader, parse_record
from ...hal.ring import Rings
from ...models.kernel import Record
from ..api.messages import LoopStatus, StreamRequest
from ..ipc import loop_messages
from ..ipc.errors import ERROR_TYPES, ErrorCode, LoopUnavailableError, StateError
from ..ipc.loop_rings import LoopRings
from ..loop import timing
from ..loop.spec import LoopSpec, make_loop_spec
from ..loop.step import CP, INTERPOLATE, JF, JP, SERVO, SETPOINT_HEADER_STRUCT
from ..system.watchdog import ProcessState, Watchdog, read_process_state

type Task[Result] = Generator[None, None, Result]
"""Work that yields whenever it must wait, so that the supervisor never does."""

_LEVELS = {"servo": SERVO, "interpolate": INTERPOLATE}
_SPACES = {"jp": JP, "cp": CP, "jf": JF}
_MAX_PENDING_REQUESTS = 64
_EMPTY_TIMING_SUMMARY = timing.summarize_snapshot(None)
_POWER_OFF_TICK_COUNT = 5  # a loop obeys a disable on its next tick


class LoopProxy:
    def __init__(self, rig: Rig, name: str, rings: Rings) -> None:
        self.name = name
        self._device_config = rig.get_loops()[name]
        self.device_name = self._device_config.name
        self.robot_name: str = load_kind(self._device_config.kind).get_robot_name(rig, self._device_config)
        self.spec = make_loop_spec(rig, name)
        self.rings = LoopRings.select(rings, name)
        self._value_count = self.spec.setpoint_dtype["values"].shape[0]
        self._pack_setpoint = struct.Struct(f"{SETPOINT_HEADER_STRUCT.format}{self._value_count}d").pack
        period_ns = round(1e9 / self._device_config.rate_hz)
        timeout_ns = max(round(rig.daemon.watchdog_s * 1e9), 2 * period_ns)
        self._watchdog = Watchdog(timeout_ns, period_ns, self._read_process_state)
        self._disable_count = 0
        self._last_event_number = 0
        self._progress_count = 0
        self._blocked_until_ns = 0
        self._unpowered_from: int | None = None
        """The sequence number from which no record may say `powered`."""
        self._read_powered = make_field_reader(self.spec.record_dtype, ("powered",))
        if "segment" in (self.spec.record_dtype.names or ()):
            self._read_segment_number = make_field_reader(self.spec.record_dtype, ("segment.number",))
        self.is_exiting = False
        """The loop has reported a fault after which it exits by itself."""
        self._relax_count = 0
        self._query_readers = {
            what: make_field_reader(self.spec.record_dtype, ("reading.stamp_ns", *query.fields))
            for what, query in self.spec.queries.items()
        }
        self._describe_record = _make_record_describer(self.spec)
        self._is_device_simulated = not self._device_config.is_real
        self._is_device_emulated = self._device_config.emulate and not self._device_config.is_simulated
        self._responses: dict[int, loop_messages.LoopResponse | None] = {}
        """By sequence number. None until the response arrives."""
        self._timing_summary = 0, _EMPTY_TIMING_SUMMARY
        self.ready_event: loop_messages.LoopReady | None = None
        self.start_error = ""
        """Why the loop is down and not being started."""
        self.interruption_reason = ""
        """Why the loop dropped its goal or stream, until the supervisor has acted on it."""
        self.finished_event: loop_messages.GoalFinished | None = None
        self._info_event = loop_messages.LoopInfo(None, {})

    @property
    def stop_count(self) -> int:
        return self.rings.stops.head[0]

    @property
    def is_starting(self) -> bool:
        return not (self.ready_event or self.start_error)

    def send_stop(self, now_ns: int, disable: bool = False, relax: bool = False) -> None:
        """Brake. With `disable`, go to the safe state, which holds the pose unless `relax` is set too."""
        self._disable_count += disable
        self._relax_count += relax
        self.rings.stops.write(now_ns, loop_messages.STOP_STRUCT.pack(self._disable_count, self._relax_count))

    def send_setpoint(self, now_ns: int, request: StreamRequest) -> None:
        values = request.values + [0.0] * (self._value_count - len(request.values))
        fields = (now_ns, self.stop_count, _LEVELS[request.level], _SPACES[request.space], len(request.values))
        self.rings.setpoint.write(now_ns, self._pack_setpoint(*fields, *values))

    def send_request(self, now_ns: int, action: loop_messages.LoopAction) -> Task[int]:
        """Return the request's sequence number once the loop has executed it, or raise the loop's error."""
        if not self.ready_event:
            raise LoopUnavailableError(f"the {self.name} loop is not running")
        if len(self._responses) >= _MAX_PENDING_REQUESTS:
            raise LoopUnavailableError(f"the {self.name} loop has {_MAX_PENDING_REQUESTS} requests waiting")
        request = loop_messages.LoopRequest(self.stop_count, self._disable_count, action)
        sequence_number = self.rings.requests.write(now_ns, loop_messages.encode_message(request))
        self._responses[sequence_number] = None
        while (response := self._responses[sequence_number]) is None:
            yield
        del self._responses[sequence_number]
        if response.error_code:
            raise ERROR_TYPES[response.error_code](response.error_message)
        return sequence_number

    def read_events(self) -> list[loop_messages.LoopFaulted]:
        """Process the loop's new events, and return the faults among them."""
        if self.rings.events.head[0] == self._last_event_number:
            return []
        payloads, self._last_event_number, _ = self.rings.events.read_since(
            self._last_event_number, self.rings.events.slot_count
        )
        faults = []
        for event in map(loop_messages.decode_event, payloads):
            match event:
                case loop_messages.LoopReady():
                    self.ready_event = event
                    self._blocked_until_ns = 0
                    self._watchdog.reset()
                case loop_messages.LoopBuildFailed(cause):
                    self.start_error = cause
                case loop_messages.WatchdogSuspended(until_ns):
                    self._blocked_until_ns = until_ns
                case loop_messages.LoopResponse(sequence_number) if sequence_number in self._responses:
                    self._responses[sequence_number] = event
                case loop_messages.GoalFinished():
                    self.finished_event = event
                case loop_messages.MotionInterrupted(reason):
                    self.interruption_reason = reason
                case loop_messages.LoopFaulted():
                    faults.append(event)
                    self.is_exiting |= event.is_exiting
                case loop_messages.LoopInfo():
                    self._info_event = event
        return faults

    def is_in_blocking_call(self, now_ns: int) -> bool:
        """Whether the loop is in a blocking driver call that has not timed out."""
        return now_ns < self._blocked_until_ns

    def has_open_timed_out(self, now_ns: int) -> bool:
        return 0 < self._blocked_until_ns < now_ns

    def has_stalled(self, now_ns: int, elapsed_ns: int) -> bool:
        """Only beginning or finishing a tick counts as progress."""
        progress_count = self.rings.records.head[0] + self.rings.tick_start.head[0]
        if progress_count != self._progress_count or self.is_in_blocking_call(now_ns):
            self._progress_count = progress_count
            self._watchdog.reset()
            return False
        return self._watchdog.add_silence(elapsed_ns)

    def _read_process_state(self) -> ProcessState | None:
        return read_process_state(self.ready_event.pid) if self.ready_event and self.ready_event.pid else None

    def is_powered_unexpectedly(self, may_be_powered: bool) -> bool:
        """Whether it still says `powered`, `_POWER_OFF_TICK_COUNT` ticks after `may_be_powered` became False."""
        sequence_number = self.rings.records.head[0]
        if may_be_powered:
            self._unpowered_from = None
        elif self._unpowered_from is None:
            self._unpowered_from = sequence_number + _POWER_OFF_TICK_COUNT
        elif sequence_number >= self._unpowered_from and (payload := self.rings.records.read(sequence_number)):
            return bool(self._read_powered(payload))
        return False

    def fail_pending_requests(self) -> None:
        self.ready_event = None
        self.is_exiting = False
        self._blocked_until_ns = 0
        self._unpowered_from = None
        self._info_event = loop_messages.LoopInfo(None, {})
        self._timing_summary = 0, _EMPTY_TIMING_SUMMARY
        for sequence_number, response in self._responses.items():
            self._responses[sequence_number] = response or loop_messages.LoopResponse(
                sequence_number, ErrorCode.LOOP_UNAVAILABLE, f"the {self.name} loop exited before it responded"
            )

    def read_latest_record(self) -> Record:
        return parse_record(self._read_latest_payload(), self.spec.record_dtype)

    def read_segment_number(self) -> int:
        """Return the number of the path segment that the loop is playing."""
        return cast(int, self._read_segment_number(self._read_latest_payload()))

    def run_query(self, query_name: str) -> Struct:
        if query_name not in self._query_readers:
            raise InputError(f"{self.device_name} has no {query_name}")
        reading_stamp_ns, *fields = self._query_readers[query_name](self._read_latest_payload())
        if not reading_stamp_ns:
            raise StateError(f"{self.name} has no {query_name}: its device has not delivered a sample")
        return self.spec.queries[query_name].make_response(*fields)

    def _read_latest_payload(self) -> bytes:
        payload = self.rings.records.read_latest() if self.ready_event else None
        if payload is None:
            raise LoopUnavailableError(f"the {self.name} loop is not running")
        return payload

    def update_timing_summary(self) -> None:
        """Summarize the loop's latest timing snapshot, unless that has been done."""
        sequence_number = self.rings.timing.head[0]
        is_new = (
            sequence_number != self._timing_summary[0]
            and self.ready_event
            and sequence_number >= self.ready_event.first_timing
        )
        if is_new and (snapshot := self.rings.timing.read(sequence_number)):
            self._timing_summary = sequence_number, timing.summarize_snapshot(snapshot)

    def get_status(self) -> LoopStatus:
        """Return the loop's status, which omits the figures of a process that has exited."""
        self.update_timing_summary()
        ready_event = self.ready_event
        detail: dict[str, Any] = {}
        if ready_event and self.rings.records.head[0] >= ready_event.first_record:
            detail = self._info_event.step | self._describe_record(self._read_latest_payload())
        config = self._device_config
        return LoopStatus(
            config.rate_hz,
            *self._timing_summary[1],
            config.driver,
            self._is_device_simulated,
            self._info_event.device,
            ready_event.pid if ready_event else None,
            ready_event.realtime if ready_event else {},
            detail,
            config.kind,
            self.robot_name,
            self._is_device_emulated,
        )


def _make_record_describer(spec: LoopSpec) -> Callable[[bytes], dict[str, Any]]:
    if spec.status_query is None:
        return lambda payload: {}
    field_paths, make_response = spec.status_query
    read_fields = make_field_reader(spec.record_dtype, ("now_ns", *field_paths))  # a reader needs two fields
    return lambda payload: make_response(*read_fields(payload)[1:])
