"""Encoding and decoding of Dynamixel Protocol 2.0 packets. No I/O."""

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum

import numpy as np

from ....models.kernel import kernel

HEADER = b"\xff\xff\xfd\x00"
BROADCAST = 0xFE
ALERT = 0x80
"""The bit of a status packet's error byte that indicates a hardware error."""
ERRORS = ("", "failed", "bad instruction", "bad CRC", "out of range", "wrong length", "over its limit", "no access")

_HEADER_PREFIX = b"\xff\xff\xfd"
_STUFFED_PREFIX = b"\xff\xff\xfd\xfd"
_PREAMBLE = struct.Struct("<4sBH")
_ADDRESS_RANGE = struct.Struct("<HH")


class Instruction(IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    REBOOT = 0x08
    CLEAR = 0x10
    STATUS = 0x55
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83
    FAST_SYNC_READ = 0x8A


def _build_crc_table() -> np.ndarray:
    table = np.arange(256) << 8
    for _ in range(8):
        table = (table << 1 ^ (table >> 15) * 0x8005) & 0xFFFF
    return table.astype(np.uint16)


_CRC_TABLE = _build_crc_table()


@kernel
def update_crc(crc: int, byte: int) -> int:
    """Polynomial 0x8005, starting from 0, with no reflection."""
    return (crc << 8 & 0xFFFF) ^ _CRC_TABLE[crc >> 8 ^ byte]


@kernel
def compute_crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc = update_crc(crc, byte)
    return crc


def _append_crc(data: bytes) -> bytes:
    return data + compute_crc16(data).to_bytes(2, "little")


def encode_packet(motor_id: int, instruction: int, parameters: bytes = b"") -> bytes:
    body = (instruction.to_bytes() + parameters).replace(_HEADER_PREFIX, _STUFFED_PREFIX)
    return _append_crc(_PREAMBLE.pack(HEADER, motor_id, len(body) + 2) + body)


def encode_read(motor_id: int, address: int, length: int) -> bytes:
    return encode_packet(motor_id, Instruction.READ, _ADDRESS_RANGE.pack(address, length))


def encode_write(motor_id: int, address: int, data: bytes) -> bytes:
    return encode_packet(motor_id, Instruction.WRITE, address.to_bytes(2, "little") + data)


def encode_sync_read(motor_ids: Iterable[int], address: int, length: int, fast: bool = False) -> bytes:
    instruction = Instruction.FAST_SYNC_READ if fast else Instruction.SYNC_READ
    return encode_packet(BROADCAST, instruction, _ADDRESS_RANGE.pack(address, length) + bytes(motor_ids))


def encode_sync_write(address: int, data: Mapping[int, bytes]) -> bytes:
    parts = b"".join(motor_id.to_bytes() + part for motor_id, part in data.items())
    return encode_packet(
        BROADCAST, Instruction.SYNC_WRITE, _ADDRESS_RANGE.pack(address, len(parts) // len(data) - 1) + parts
    )


def encode_status(motor_id: int, error: int, data: bytes = b"") -> bytes:
    return encode_packet(motor_id, Instruction.STATUS, error.to_bytes() + data)


def encode_fast_status(responses: Mapping[int, tuple[int, bytes]], requested_count: int, length: int) -> bytes:
    """Encode each motor's error and data, with no byte stuffing. Truncated if fewer than `requested_count` respond."""
    reply = _PREAMBLE.pack(HEADER, BROADCAST, 1 + requested_count * (length + 4)) + Instruction.STATUS.to_bytes()
    for motor_id, (error, data) in responses.items():
        reply = _append_crc(reply + bytes((error, motor_id)) + data)
    return reply


class PacketParser:
    """Incremental parser that accepts any chunking of the byte stream and skips packets with a bad CRC."""

    def __init__(self, max_length: int = 255) -> None:
        """`max_length` bounds how long a corrupt length field can delay the packets that follow it."""
        self._pending = b""
        self._max_length = max_length

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Return each packet's ID, instruction and parameters. A fast status keeps every CRC, including the last."""
        data = self._pending + data
        packets = []
        offset = 0
        size = len(data)
        while (start := data.find(HEADER, offset)) >= 0 and start + 7 <= size:
            length = data[start + 5] | data[start + 6] << 8
            end = start + 7 + length
            offset = start + 1
            if not 3 <= length <= self._max_length:
                continue
            if end > size:
                break
            if compute_crc16(data[start : end - 2]) == data[end - 2] | data[end - 1] << 8:
                motor_id = data[start + 4]
                instruction = data[start + 7]
                offset = end
                if motor_id == BROADCAST and instruction == Instruction.STATUS:
                    packets.append((motor_id, instruction, data[start + 8 : end]))
                else:
                    packets.append(
                        (motor_id, instruction, data[start + 7 : end - 2].replace(_STUFFED_PREFIX, _HEADER_PREFIX)[1:])
                    )
        self._pending = data[start if start >= 0 else max(offset, size - 3) :]
        return packets
