"""The UDP protocol of the Gluon's Ethernet board: frame encoding, decoding and units. No I/O."""

import math
import struct
from enum import IntEnum

import numpy as np

BOARD_ID = 0
"""The ID that addresses the board itself."""
YES = b"\x01"
NO = b"\x00"
RAD_PER_TURN = np.radians(10) * np.array([-1, -1, 1, -1, -1, -1])
"""The angle of each joint per turn of its motor."""
FULL_SPEED_TURNS_S = 100.0
LIMITS_TURNS = (14, 9, 14, 14, 14, 127)
STATE = struct.Struct(">bHhh")

STEP_TOO_LARGE = 0x0200
LOST_TURNS = 0x0020
ALARMS = {
    0x0001: "supply above 45 V",
    0x0002: "supply below 15 V",
    0x0004: "stall",
    0x0008: "overheating",
    0x0010: "parameter memory failure",
    LOST_TURNS: "lost count of turns (flat battery)",
    0x0040: "inverter temperature sensor failure",
    0x0080: "CAN fault",
    0x0100: "motor temperature sensor failure",
    STEP_TOO_LARGE: "setpoint step too large",
    0x0400: "gate driver protection",
    0x0800: "encoder failure",
}

_START_BYTE = 0xEE
_END_BYTE = 0xED
_MAX_DATA_BYTES = 8


class GluonCommand(IntEnum):
    HEARTBEAT = 0x00
    LIST = 0x02
    GET_VELOCITY = 0x05
    GET_POSITION = 0x06
    SET_MODE = 0x07
    SET_POSITION = 0x0A
    SAVE = 0x0D
    SET_PROFILE_SPEED = 0x1F
    SET_ENABLED = 0x2A
    GET_ENABLED = 0x2B
    HANDSHAKE = 0x44
    GET_VOLTAGE = 0x45
    BAD_CRC = 0x50
    GET_FULL_CURRENT = 0x53
    GET_MODE = 0x55
    GET_TEMPERATURE = 0x5F
    SET_UPPER_LIMIT = 0x83
    SET_LOWER_LIMIT = 0x84
    SET_ZERO = 0x87
    ERASE_HOMING = 0x88
    SET_LIMITS_ON = 0x8C
    GET_STATE = 0x94
    GET_CLEAN_SHUTDOWN = 0xB0
    CLEAR_ALARMS = 0xFE
    GET_ALARMS = 0xFF


class ActuatorMode(IntEnum):
    CURRENT = 1
    POSITION = 3
    PROFILE_POSITION = 6
    HOMING = 8


def _build_crc_table() -> list[int]:
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0xA001
    return table.tolist()


_CRC_TABLE = _build_crc_table()


def compute_crc16(data: bytes) -> bytes:
    """Return the CRC-16/MODBUS in wire order. It covers only a frame's data, not its ID or command."""
    crc = 0xFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    return crc.to_bytes(2, "little")


def encode_request(actuator_id: int, command: int, data: bytes = b"") -> bytes:
    return (
        bytes((_START_BYTE, actuator_id, command, 0, len(data)))
        + data
        + (compute_crc16(data) if data else b"")
        + b"\xed"
    )


def encode_reply(actuator_id: int, command: int, data: bytes) -> bytes:
    """A reply with one data byte has no CRC."""
    if len(data) == 1:
        return bytes((_START_BYTE, actuator_id, command, 0, 1, data[0], _END_BYTE))
    return encode_request(actuator_id, command, data)


def pack_iq24(value: float) -> bytes:
    return round(value * 2**24).to_bytes(4, signed=True)


def parse_iq24(data: bytes) -> float:
    return int.from_bytes(data, signed=True) / 2**24


def pack_profile_speed(rpm: float) -> bytes:
    return pack_iq24(rpm / 960)


def pack_state(turns: float, turns_s: float, current_fraction: float) -> bytes:
    fixed_point = round(turns * 2**16)
    return STATE.pack(
        fixed_point >> 16,
        fixed_point & 0xFFFF,
        round(turns_s / FULL_SPEED_TURNS_S * 2**14),
        round(current_fraction * 2**14),
    )


def parse_state(data: bytes) -> tuple[float, float, float]:
    """Return the motor's position in turns, its speed in turns per second, and its current as a fraction of full."""
    integer_part, fraction, speed, current = STATE.unpack(data)
    return integer_part + math.ldexp(fraction, -16), speed * FULL_SPEED_TURNS_S / 2**14, current / 2**14


def describe_alarms(bits: int) -> str:
    return ", ".join(text for bit, text in ALARMS.items() if bits & bit) or f"alarm {bits:#06x}"


class GluonFrameParser:
    """Incremental parser that accepts any chunking. The protocol has no escaping, so frames are read by length."""

    def __init__(self, parses_replies: bool = True) -> None:
        self._pending = b""
        self._parses_replies = parses_replies

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Return each frame's ID, command and data."""
        data = self._pending + data
        frames = []
        offset = 0
        while (start := data.find(_START_BYTE, offset)) >= 0 and start + 6 <= len(data):
            length = data[start + 3] << 8 | data[start + 4]
            offset = start + 1
            if length > _MAX_DATA_BYTES:
                continue
            body = data[start + 5 : start + 5 + length]
            end = start + 5 + length
            if end >= len(data):
                break
            # Sources differ on whether a one-byte reply has a CRC. The CRCs of 0 and 1 do not begin with `_END_BYTE`.
            if length and not (self._parses_replies and length == 1 and data[end] == _END_BYTE):
                if end + 2 >= len(data):
                    break
                if data[end : end + 2] != compute_crc16(body):
                    continue
                end += 2
            if data[end] == _END_BYTE:
                frames.append((data[start + 1], data[start + 2], body))
                offset = end + 1
        self._pending = data[start:] if start >= 0 else b""
        return frames
