"""The bus cycle: one write sends all goals and requests all states, and the next tick reads the response."""

import statistics

from ....models.continuum.tendons import build_tendon_dtype
from ....models.kernel import compile_entry_point
from ...clock import Clock
from ...driver import Fault
from ...records import allocate_record
from ...tendons import TendonCommand, TendonReading
from ..wires import Link
from . import codec
from .bus import NO_RESPONSE_REMEDY
from .control_table import RETURN_LEVEL_ALL, Register, describe_errors
from .kernels import STATE_BYTES, BusState, UnpackResult, build_bus_dtype, pack_goals, unpack_states

_TURNAROUND_S = 50e-6
_MAX_UNANSWERED_REQUESTS = 4  # beyond this, Sync Read probes request a separate status packet from each motor
_RESPONSE_TIMEOUT_NS = 50_000_000


class BusCycle:
    def __init__(
        self, clock: Clock, ids: tuple[int, ...], is_position_mode: bool, rate_hz: float, device_name: str
    ) -> None:
        self._device_name = device_name
        self._clock = clock
        self._now_ns = clock.now_ns
        self._ids = ids
        self.bus_state: BusState
        self.bus_state, self._memory = allocate_record(build_bus_dtype(len(ids)))
        self.bus_state["count"] = len(ids)
        self.bus_state["ids"][: len(ids)] = ids
        self.bus_state["is_position_mode"] = is_position_mode
        self.bus_state["period_ns"] = 1e9 / rate_hz
        self._scratch_reading: TendonReading = allocate_record(build_tendon_dtype(TendonReading, len(ids)))[0]
        command = allocate_record(build_tendon_dtype(TendonCommand, len(ids)))[0]
        self._pack_goals = compile_entry_point(pack_goals, self.bus_state, command)
        self._unpack_states = compile_entry_point(
            unpack_states, self.bus_state, codec.encode_status(0, 0), 0, 0, self._scratch_reading
        )

    def connect(self, link: Link, address: int, fast: bool) -> None:
        """`address` is the start of the motors' indirect data."""
        self._link = link
        ids = self._ids
        bus_state = self.bus_state
        bus_state["goal_address"] = (
            address + STATE_BYTES if bus_state["is_position_mode"] else Register.GOAL_CURRENT.address
        )
        bus_state["ticks_ms"] = -1
        bus_state["clock"]["started"] = False
        self._request = codec.encode_sync_read(ids, address, STATE_BYTES, fast)
        # Motors listed after an unresponsive one may not respond either, so the probes rotate the ID order.
        self._probe_requests = [
            codec.encode_sync_read(ids[i:] + ids[:i], address, STATE_BYTES) for i in range(len(ids))
        ]
        self._parser = codec.PacketParser(1 + len(ids) * (STATE_BYTES + 4))
        self._partial_responses = dict[int, tuple[int, bytes]]()
        self._responding_ids = set[int]()
        self._unanswered_count = 0
        self._sent_ns = 0
        self._last_result = 0
        self.clear_goals()

    def set_bus_timing(self, baud: int, return_delay_s: float) -> None:
        """Compute the minimum request interval. The bus is half duplex: a request would collide with a response."""
        motor_count = len(self._ids)
        max_cycle_bytes = 14 + 7 * motor_count + 14 + motor_count + (11 + STATE_BYTES) * motor_count
        self._cycle_duration_ns = round(
            1e9 * (max_cycle_bytes * 10 / baud + motor_count * (return_delay_s + _TURNAROUND_S))
        )

    def clear_goals(self) -> None:
        self.goal_packet = b""
        self.bus_state["sent_n"] = 0.0
        self.bus_state["expected_health"] = 0

    def send_command(self, command: TendonCommand) -> None:
        self.goal_packet = self._memory[: self._pack_goals(self.bus_state, command)].tobytes()
        self.send_request()

    def send_request(self) -> None:
        """Send the goals and the state request. Reads reset the watchdog, so a powered motor always receives both."""
        now_ns = self._now_ns()
        if now_ns - self._sent_ns >= self._cycle_duration_ns:
            self._sent_ns = now_ns
            self._unanswered_count = self._unanswered_count + 1
            self._partial_responses.clear()
            if self._unanswered_count <= _MAX_UNANSWERED_REQUESTS:
                self._link.send(self.goal_packet + self._request)
            else:
                self._link.send(self.goal_packet + self._probe_requests[self._unanswered_count % len(self._ids)])

    def receive_states(self, reading: TendonReading, timeout_s: float = 0.0) -> bool:
        """Return whether a timely response has arrived since the last call. Raise `Fault` if it shows a motor fault."""
        data = self._link.receive(timeout_s)
        now_ns = self._now_ns()
        result = self._unpack_states(self.bus_state, data, self._sent_ns, now_ns, reading)
        if not result:  # OK, the common case
            self._unanswered_count = 0
            self._last_result = 0
            return True
        if result == UnpackResult.INCOMPLETE and (status := self._reassemble_status(data)):
            result = self._unpack_states(self.bus_state, status, self._sent_ns, now_ns, reading)
        if result != UnpackResult.INCOMPLETE:
            self._unanswered_count = 0
            self._last_result = result
        if result == UnpackResult.MOTOR_FAULT:
            raise self._decode_motor_fault()
        return result == UnpackResult.OK

    def enable_torque(self, hold_command: TendonCommand, watchdog_steps: int) -> None:
        """Enable all motors with one Sync Write, so that no watchdog expires while another motor is being enabled."""
        self.bus_state["expected_health"] = int.from_bytes(bytes((RETURN_LEVEL_ALL, 0, 1, watchdog_steps)), "little")
        fault = None
        for _ in range(10):
            self._link.send(codec.encode_sync_write(Register.TORQUE_ENABLE.address, dict.fromkeys(self._ids, b"\1")))
            self.send_command(hold_command)
            try:
                if self._wait_for_response(_RESPONSE_TIMEOUT_NS // 2):
                    return
            except Fault as error:
                fault = error
            self._clock.sleep_until(self._sent_ns + self._cycle_duration_ns)
        self.clear_goals()
        self._link.send(codec.encode_sync_write(Register.TORQUE_ENABLE.address, dict.fromkeys(self._ids, b"\0")))
        raise fault or self.make_timeout_fault()

    def measure_round_trip_s(self) -> float:
        """Return the median time from a request to its response."""
        durations_ns = []
        for _ in range(15):
            # 1.3 ms avoids locking to the adapter's 1 ms latency timer.
            self._clock.sleep_until(self._sent_ns + max(self._cycle_duration_ns, 1_300_000))
            self._link.receive()
            self.send_request()
            self._wait_for_response(_RESPONSE_TIMEOUT_NS)
            durations_ns.append(self._now_ns() - self._sent_ns)
        if min(durations_ns) >= _RESPONSE_TIMEOUT_NS:
            raise self.make_timeout_fault()
        self._clock.sleep_until(self._sent_ns + self._cycle_duration_ns)
        return statistics.median(durations_ns) * 1e-9

    def make_timeout_fault(self) -> Fault:
        """Return a `Fault` that explains why `receive_states` has produced no recent reading."""
        if self._unanswered_count <= _MAX_UNANSWERED_REQUESTS and self._last_result == UnpackResult.FROZEN:
            cause = f"motor {self.bus_state['faulted_motor_id']} repeats the same sample"
            return Fault(cause, "Switch it off and on, then enable.")
        if self._unanswered_count <= _MAX_UNANSWERED_REQUESTS and self._last_result == UnpackResult.LATE:
            cause = f"the motors' answers are {self.bus_state['delay_ns'] / 1e6:.0f} ms late"
            return Fault(cause, "Plug the adapter straight into the machine, run `steadyhand check`, then enable.")
        missing_ids = [str(motor_id) for motor_id in self._ids if motor_id not in self._responding_ids]
        if not missing_ids:
            return Fault("the motors' responses are corrupt", "Check the cables and termination, then enable.")
        message = f"motor {' and '.join(missing_ids)} stopped answering" if self._responding_ids else "no motor answers"
        return Fault(message, NO_RESPONSE_REMEDY)

    def _wait_for_response(self, timeout_ns: int) -> bool:
        has_valid_response = False
        while self._unanswered_count and (remaining_ns := self._sent_ns + timeout_ns - self._now_ns()) > 0:
            has_valid_response = self.receive_states(self._scratch_reading, remaining_ns * 1e-9)
        return has_valid_response

    def _reassemble_status(self, data: bytes) -> bytes | None:
        """Return the latest complete response as a fast status, from split, merged, corrupt or per-motor packets."""
        status = None
        motor_count = len(self._ids)
        if self._unanswered_count <= _MAX_UNANSWERED_REQUESTS:
            self._responding_ids.clear()
        for motor_id, instruction, response in self._parser.feed(data):
            if instruction != codec.Instruction.STATUS:
                continue
            if motor_id == codec.BROADCAST:
                status = codec.encode_fast_status({}, motor_count, STATE_BYTES) + response
            elif len(response) == 1 + STATE_BYTES and motor_id in self._ids:
                self._partial_responses[motor_id] = response[0], response[1:]
                self._responding_ids.add(motor_id)
                if len(self._partial_responses) == motor_count:
                    status = codec.encode_fast_status(
                        {listed_id: self._partial_responses.pop(listed_id) for listed_id in self._ids},
                        motor_count,
                        STATE_BYTES,
                    )
        return status

    def _decode_motor_fault(self) -> Fault:
        motor_id = int(self.bus_state["faulted_motor_id"])
        is_mapped, error_bits, _, watchdog_steps = int(self.bus_state["health"]).to_bytes(4, "little")
        if not is_mapped:
            return Fault(f"motor {motor_id} has rebooted", "Check its power supply and cable, then enable.")
        if error_bits:
            return make_hardware_fault(motor_id, error_bits)
        if watchdog_steps != self.bus_state["expected_health"] >> 24:
            key = f"{self._device_name}.dynamixel.watchdog_s"
            cause = f"the bus watchdog of motor {motor_id} tripped: no packet within {key}"
            return Fault(cause, "Check the cables and the machine's load, then enable.")
        return Fault(f"motor {motor_id} disabled its torque", "Check that no other program uses the bus, then enable.")


def make_hardware_fault(motor_id: int, error_bits: int) -> Fault:
    return Fault(
        f"motor {motor_id} reports {describe_errors(error_bits)}", "Remove the cause. `enable` then reboots it."
    )
