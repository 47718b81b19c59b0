"""Blocking requests to the Gluon's actuators, to detect, hold and zero a stationary arm."""

from collections.abc import Iterator, Sequence

from ...clock import Clock
from ...driver import Fault
from ..wires import NETWORK_REMEDY
from . import codec
from .codec import ActuatorMode, GluonCommand
from .pacing import PacedLink

ALARM_REMEDY = "Support the arm and remove the cause, then enable."
OUT_OF_RANGE_REMEDY = (
    "If it is at the end of its range, support the arm, release it and move it inwards. "
    "If not, set its zero with `steadyhand calibrate gluon`."
)
_RESPONSE_TIMEOUT_S = 0.06
_MAX_ATTEMPTS = 8
_LIST_TIMEOUT_S = 1.0
_ENABLE_TIMEOUT_S = 5.0
_SLOW_PROFILE_COMMANDS = (
    (GluonCommand.SET_PROFILE_SPEED, codec.pack_profile_speed(30)),  # 5°/s at the joint
    (GluonCommand.SET_MODE, bytes([ActuatorMode.PROFILE_POSITION])),
)
_HOLD_CHECK_NS = 100_000_000
_MAX_DRIFT_TURNS = 0.03
_POSITION_TOLERANCE_TURNS = 0.1


class GluonBoard:
    def __init__(self, link: PacedLink, clock: Clock, ids: tuple[int, ...]) -> None:
        self.link = link
        self._clock = clock
        self._ids = ids

    def read_serial_numbers(self) -> list[str]:
        """Return the serial number of each joint's actuator."""
        if self._send_request(codec.BOARD_ID, GluonCommand.HANDSHAKE, b"", 1) is None:
            raise Fault("the Gluon's Ethernet board does not answer", NETWORK_REMEDY)
        serial_by_id: dict[int, str] = {}
        for _ in range(3):
            self.link.send(codec.encode_request(codec.BOARD_ID, GluonCommand.LIST))
            for actuator_id, command, data in self._receive_frames(_LIST_TIMEOUT_S):
                if command == GluonCommand.LIST and len(data) >= 4:
                    serial_by_id[actuator_id] = data[:4].hex().upper()
                if serial_by_id.keys() >= set(self._ids):
                    return [serial_by_id[actuator_id] for actuator_id in self._ids]
        listed = f"only actuators {', '.join(map(str, sorted(serial_by_id)))}" if serial_by_id else "no actuators"
        raise Fault(
            f"the Gluon lists {listed}",
            "Check its power, emergency stop and cables, and the driver's `ids` in the rig.",
        )

    def read_value(self, joint: int, command: GluonCommand, length: int = 1) -> int:
        """Repeat the query until two consecutive responses agree: the CRC covers neither IDs nor one-byte data."""
        previous = None
        for _ in range(_MAX_ATTEMPTS):
            value = int.from_bytes(self._query_joint(joint, command, b"", length))
            if value == previous:
                break
            previous = value
        return value

    def read_turns(self, joint: int) -> float:
        """Repeat until two consecutive positions agree. Another joint's position as setpoint would cause a jump."""
        previous = float("inf")
        for _ in range(4 * _MAX_ATTEMPTS):
            turns = codec.parse_iq24(self._query_joint(joint, GluonCommand.GET_POSITION, b"", 4))
            if abs(turns - previous) < _POSITION_TOLERANCE_TURNS:
                return turns
            previous = turns
        raise Fault(f"joint {joint + 1} of the Gluon is not stationary", "Support the arm, then enable.")

    def send_command(
        self, joint: int, command: GluonCommand, data: bytes = b"", follow_up_frames: Sequence[bytes] = ()
    ) -> None:
        """`follow_up_frames` are sent after the command, without waiting for its acknowledgement."""
        for _ in range(3):
            if self._query_joint(joint, command, data, 1, follow_up_frames) == codec.YES:
                return
        if alarms := self.read_value(joint, GluonCommand.GET_ALARMS, 2):
            raise Fault(f"joint {joint + 1} of the Gluon reports {codec.describe_alarms(alarms)}", ALARM_REMEDY)
        description = command.name.lower().replace("_", " ")
        raise Fault(
            f"joint {joint + 1} of the Gluon refused to {description}", "Support the arm and switch it off and on."
        )

    def set_enabled(self, joint: int, enabled: bool) -> None:
        """Enable or disable the actuator. A disabled joint has no holding torque."""
        deadline_ns = self._clock.now_ns() + round(_ENABLE_TIMEOUT_S * 1e9)
        while self.read_value(joint, GluonCommand.GET_ENABLED) != enabled:
            if self._clock.now_ns() > deadline_ns:
                cause = f"joint {joint + 1} of the Gluon does not switch {'on' if enabled else 'off'}"
                raise Fault(cause, "Support the arm and switch it off and on.")
            self.link.send(codec.encode_request(self._ids[joint], GluonCommand.SET_ENABLED, bytes([enabled])))
            for _, command, _ in self._receive_frames(_LIST_TIMEOUT_S):
                if command == GluonCommand.SET_ENABLED:
                    break

    def clear_alarms(self, joint: int) -> None:
        """An actuator in alarm rejects commands, and may resume its old setpoint once cleared, so limit its speed."""
        self.send_command(
            joint,
            GluonCommand.CLEAR_ALARMS,
            follow_up_frames=[codec.encode_request(self._ids[joint], *step) for step in _SLOW_PROFILE_COMMANDS],
        )

    def hold_joint(self, joint: int) -> float:
        """Hold an enabled joint at its current position, whatever its mode and old setpoint. Return its turns.

        A mode change may keep the old setpoint. Position mode would move to it at full speed, and would reject a large
        step away from it. So the setpoint is replaced in profile mode, at a speed that causes negligible motion.
        """
        for step in _SLOW_PROFILE_COMMANDS:
            self.send_command(joint, *step)
        turns = self.read_turns(joint)
        setpoint = codec.encode_request(self._ids[joint], GluonCommand.SET_POSITION, codec.pack_iq24(turns))
        # Setpoints are not acknowledged, and one outside the actuator's limits is ignored, so check for drift instead.
        for _ in range(4):
            self.link.send(setpoint)
            self._clock.sleep_until(self._clock.now_ns() + _HOLD_CHECK_NS // 4)
        if abs(self.read_turns(joint) - turns) > _MAX_DRIFT_TURNS:
            self.send_command(joint, GluonCommand.SET_PROFILE_SPEED, codec.pack_profile_speed(0))
            raise Fault(f"joint {joint + 1} of the Gluon does not hold its position", OUT_OF_RANGE_REMEDY)
        self.send_command(joint, GluonCommand.SET_MODE, bytes([ActuatorMode.POSITION]), follow_up_frames=[setpoint])
        return turns

    def zero_joint(self, joint: int) -> None:
        """Run the vendor's homing sequence, except for the final disable. The joint stays in homing mode."""
        self.send_command(joint, GluonCommand.SET_MODE, bytes([ActuatorMode.HOMING]))
        for _ in range(3):
            self.send_command(joint, GluonCommand.ERASE_HOMING)
            self.send_command(joint, GluonCommand.SET_ZERO, codec.pack_iq24(self.read_turns(joint)))
            if abs(self.read_turns(joint)) < _POSITION_TOLERANCE_TURNS:
                break
        else:
            raise Fault(f"joint {joint + 1} of the Gluon did not store its zero", "Keep the arm still, and try again.")
        self.send_command(joint, GluonCommand.SET_UPPER_LIMIT, codec.pack_iq24(codec.LIMITS_TURNS[joint]))
        self.send_command(joint, GluonCommand.SET_LOWER_LIMIT, codec.pack_iq24(-codec.LIMITS_TURNS[joint]))
        self.send_command(joint, GluonCommand.SET_LIMITS_ON, codec.YES)
        self.send_command(joint, GluonCommand.SAVE)

    def _query_joint(
        self, joint: int, command: GluonCommand, data: bytes, length: int, follow_up_frames: Sequence[bytes] = ()
    ) -> bytes:
        response = self._send_request(self._ids[joint], command, data, length, follow_up_frames)
        if response is None:
            raise Fault(f"joint {joint + 1} of the Gluon does not answer", "Check its power and cables, then enable.")
        return response

    def _send_request(
        self, actuator_id: int, command: GluonCommand, data: bytes, length: int, follow_up_frames: Sequence[bytes] = ()
    ) -> bytes | None:
        for _ in range(_MAX_ATTEMPTS):
            for _ in range(1000):
                if not self.link.receive():
                    break
            for request in (codec.encode_request(actuator_id, command, data), *follow_up_frames):
                self.link.send(request)
            for frame in self._receive_frames(_RESPONSE_TIMEOUT_S):
                if frame[:2] == (actuator_id, command) and len(frame[2]) == length:
                    return frame[2]
        return None

    def _receive_frames(self, duration_s: float) -> Iterator[tuple[int, int, bytes]]:
        parser = codec.GluonFrameParser()
        deadline_ns = self._clock.now_ns() + round(duration_s * 1e9)
        while (remaining_ns := deadline_ns - self._clock.now_ns()) > 0:
            yield from parser.feed(self.link.receive(remaining_ns * 1e-9))
