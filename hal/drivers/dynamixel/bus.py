"""Blocking requests to one motor at a time, to detect, configure and inspect stationary motors."""

import struct

from ...clock import Clock
from ...driver import Fault
from ..wires import Link
from . import codec
from .codec import Instruction
from .control_table import Register

NO_RESPONSE_REMEDY = "Check the motors' power and cables, and that their IDs and baud rate are the rig's. Then enable."
_RESPONSE_TIMEOUT_NS = 25_000_000  # more than an adapter's default latency timer
_MAX_ATTEMPTS = 6
_BOOT_TIMEOUT_NS = 4_000_000_000


class DynamixelBus:
    def __init__(self, link: Link, clock: Clock) -> None:
        self.link = link
        self._clock = clock

    def ping_motor(self, motor_id: int) -> tuple[int, int] | None:
        """Return the model number and firmware version, or None if the motor does not respond."""
        response = self.send_request(codec.encode_packet(motor_id, Instruction.PING), motor_id, 3)
        return struct.unpack("<HB", response[1:]) if response and len(response) == 4 else None

    def read_bytes(self, motor_id: int, address: int, length: int) -> bytes:
        return self._send_checked_request(
            codec.encode_read(motor_id, address, length), motor_id, length, f"a read of address {address}"
        )

    def write_bytes(self, motor_id: int, address: int, data: bytes) -> None:
        self._send_checked_request(
            codec.encode_write(motor_id, address, data), motor_id, 0, f"a write to address {address}"
        )

    def read_register(self, motor_id: int, register: Register) -> int:
        return register.struct.unpack(self.read_bytes(motor_id, register.address, register.struct.size))[0]

    def write_register(self, motor_id: int, register: Register, value: int) -> None:
        """Write `value` and verify it by reading back. Skips the write if it is unchanged, to limit EEPROM wear."""
        for _ in range(_MAX_ATTEMPTS):
            if self.read_register(motor_id, register) == value:
                return
            self.write_bytes(motor_id, register.address, register.struct.pack(value))
        name = register.name.lower().replace("_", " ")
        raise Fault(f"motor {motor_id} did not store {name} = {value}", "Switch it off and on, then enable.")

    def reboot_motor(self, motor_id: int) -> None:
        self.send_request(codec.encode_packet(motor_id, Instruction.REBOOT), motor_id, 0)
        deadline_ns = self._clock.now_ns() + _BOOT_TIMEOUT_NS
        while not self.ping_motor(motor_id):
            if self._clock.now_ns() > deadline_ns:
                raise Fault(
                    f"motor {motor_id} did not respond within {_BOOT_TIMEOUT_NS / 1e9:g} s of a reboot",
                    NO_RESPONSE_REMEDY,
                )

    def send_request(self, request: bytes, motor_id: int, length: int) -> bytes | None:
        """Return the error byte and data of the motor's status packet, or None after `_MAX_ATTEMPTS` attempts."""
        for attempt in range(_MAX_ATTEMPTS):
            self.link.receive()
            self.link.send(request)
            parser = codec.PacketParser()
            deadline_ns = self._clock.now_ns() + _RESPONSE_TIMEOUT_NS
            while (remaining_ns := deadline_ns - self._clock.now_ns()) > 0:
                for sender_id, instruction, response in parser.feed(self.link.receive(remaining_ns * 1e-9)):
                    if (sender_id, instruction) != (motor_id, Instruction.STATUS) or not response:
                        continue
                    error = response[0] & ~codec.ALERT
                    if error != codec.ERRORS.index("bad CRC") and (error or len(response) == 1 + length):
                        if attempt:  # a late response to an earlier attempt could be mistaken for the next response
                            self.sleep((attempt + 1) * _RESPONSE_TIMEOUT_NS * 1e-9 / 2)
                        return response
        return None

    def sleep(self, duration_s: float) -> None:
        self._clock.sleep_until(self._clock.now_ns() + round(duration_s * 1e9))

    def _send_checked_request(self, request: bytes, motor_id: int, length: int, description: str) -> bytes:
        response = self.send_request(request, motor_id, length)
        if response is None:
            raise Fault(f"motor {motor_id} does not answer", NO_RESPONSE_REMEDY)
        if error := response[0] & ~codec.ALERT:
            reason = codec.ERRORS[error] if error < len(codec.ERRORS) else f"error {error}"
            raise Fault(f"motor {motor_id} refused {description}: {reason}", "Switch it off and on, then enable.")
        return response[1:]
