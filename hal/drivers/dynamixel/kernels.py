"""Compiled kernels of the bus cycle: encode a command as a Sync Write, and decode a fast status. No I/O."""

import math
import struct
from enum import IntEnum
from typing import Annotated, TypedDict

import numpy as np

from ....models.continuum.tendons import compute_tendon_capacity
from ....models.kernel import kernel
from ....models.record_fields import Bool, Float64, Int32, Int64, UInt8, build_dtype
from ...tendons import TendonCommand, TendonReading
from ..device_clock import DeviceClock, estimate_delay_ns
from .codec import update_crc
from .control_table import Register

# Mapped contiguously through the motors' indirect addresses. A reboot clears the mapping, so every byte reads zero.
# The status return level is otherwise never zero, which makes a reboot detectable.
HEALTH_REGISTERS = (
    Register.STATUS_RETURN_LEVEL,
    Register.HARDWARE_ERROR,
    Register.TORQUE_ENABLE,
    Register.BUS_WATCHDOG,
)
STATE_REGISTERS = (Register.PRESENT_POSITION, Register.REALTIME_TICK, *HEALTH_REGISTERS)
GOAL_REGISTERS = (Register.GOAL_CURRENT, Register.GOAL_POSITION)
INDIRECT_MAP = b"".join(
    struct.pack("<H", address) for register in (*STATE_REGISTERS, *GOAL_REGISTERS) for address in register.addresses
)
STATE_BYTES = sum(register.struct.size for register in STATE_REGISTERS)

_STRIDE = STATE_BYTES + 4  # with a motor's error byte, ID and CRC
PACKET_BYTES_PER_MOTOR = 16  # 7 for its ID and goals; the rest covers byte stuffing, the header and the CRC
_MAX_DELAY_NS = 8_000_000
_FROZEN_TIMEOUT_NS = 6_000_000


class BusState(TypedDict):
    packet: Annotated[UInt8, "packet_bytes"]
    count: Int64
    ids: Annotated[Int64, "tendon_capacity"]
    goal_address: Int64
    is_position_mode: Bool
    current_steps_per_n: Float64
    max_current_steps: Int64
    offset_counts: Annotated[Int64, "tendon_capacity"]  # whole turns, added to each motor's own count
    expected_health: Int64  # the expected bytes of HEALTH_REGISTERS while torque is enabled; zero skips the comparison
    sent_n: Annotated[Float64, "tendon_capacity"]
    counts: Annotated[Int32, "tendon_capacity"]
    period_ns: Int64
    clock: DeviceClock
    ticks_ms: Annotated[Int64, "tendon_capacity"]
    tick_changed_ns: Annotated[Int64, "tendon_capacity"]
    # Why the last response was rejected.
    faulted_motor_id: Int64
    health: Int64
    delay_ns: Int64


def build_bus_dtype(motor_count: int) -> np.dtype:
    capacity = compute_tendon_capacity(motor_count)
    return build_dtype(BusState, tendon_capacity=capacity, packet_bytes=PACKET_BYTES_PER_MOTOR * capacity)


class UnpackResult(IntEnum):
    OK = 0
    INCOMPLETE = 1
    LATE = 2
    FROZEN = 3
    MOTOR_FAULT = 4


_OK, _INCOMPLETE, _LATE, _FROZEN, _MOTOR_FAULT = map(
    int, UnpackResult
)  # returning an enum member from a kernel is slow


@kernel
def pack_goals(bus_state: BusState, command: TendonCommand) -> int:
    """Fill `bus_state["packet"]`, and return its length."""
    packet = bus_state["packet"]
    max_steps = bus_state["max_current_steps"]
    end = _append_integer(
        bus_state, 7, 0x83 | bus_state["goal_address"] << 8 | (6 if bus_state["is_position_mode"] else 2) << 24, 5
    )
    for motor_index in range(bus_state["count"]):
        tension_n = bus_state["sent_n"][motor_index] = command["tension_n"][motor_index]
        # Clamp: the motor silently rejects a goal above its current limit, and keeps the previous goal.
        steps = int(
            np.rint(
                min(
                    max(tension_n * command["direction"][motor_index] * bus_state["current_steps_per_n"], -max_steps),
                    max_steps,
                )
            )
        )
        end = _append_integer(bus_state, end, bus_state["ids"][motor_index], 1)
        end = _append_integer(bus_state, end, abs(steps) if bus_state["is_position_mode"] else steps, 2)
        if bus_state["is_position_mode"]:
            end = _append_integer(
                bus_state, end, command["counts"][motor_index] - bus_state["offset_counts"][motor_index], 4
            )
    packet[0] = 0xFF
    packet[1] = 0xFF
    packet[2] = 0xFD
    packet[3] = 0
    packet[4] = 0xFE
    packet[5] = (end - 5) & 0xFF
    packet[6] = (end - 5) >> 8
    crc = 0
    for offset in range(end):
        crc = update_crc(crc, packet[offset])
    packet[end] = crc & 0xFF
    packet[end + 1] = crc >> 8
    return end + 2


@kernel
def unpack_states(bus_state: BusState, status: bytes, request_ns: int, now_ns: int, reading: TendonReading) -> int:
    """Return an `UnpackResult`. Update `reading` only if `status` is one complete, timely fast status with no fault."""
    motor_count = bus_state["count"]
    crc = 0
    if len(status) != 8 + motor_count * _STRIDE or status[0] != 0xFF:
        return _INCOMPLETE
    for offset in range(len(status) - 2):
        crc = update_crc(crc, status[offset])
    if crc != _decode_integer(status, len(status) - 2, 2):
        return _INCOMPLETE
    for motor_index in range(motor_count):
        offset = 10 + motor_index * _STRIDE
        if status[offset - 1] != bus_state["ids"][motor_index]:
            return _INCOMPLETE
        tick_ms = _decode_integer(status, offset + 4, 2)
        health = _decode_integer(status, offset + 6, 4)
        bus_state["faulted_motor_id"] = bus_state["ids"][motor_index]
        bus_state["health"] = health
        if health == 0 or (bus_state["expected_health"] != 0 and health != bus_state["expected_health"]):
            return _MOTOR_FAULT
        if tick_ms != bus_state["ticks_ms"][motor_index]:
            bus_state["ticks_ms"][motor_index] = tick_ms
            bus_state["tick_changed_ns"][motor_index] = request_ns
        elif request_ns - bus_state["tick_changed_ns"][motor_index] > _FROZEN_TIMEOUT_NS:
            return _FROZEN

    # A response carries no request ID, so the motors' clocks are used to detect a stale one.
    # Bound `request_ns`, so that one delayed request does not bias the delay estimate of later ones.
    request_ns = max(request_ns, now_ns - bus_state["period_ns"])
    delay_ns = bus_state["delay_ns"] = estimate_delay_ns(bus_state["clock"], request_ns, bus_state["ticks_ms"][0])
    if delay_ns > _MAX_DELAY_NS + bus_state["period_ns"]:
        return _LATE
    # The motors' clocks have a resolution of 1 ms, so delays up to 1.5 ms are ignored.
    reading["stamp_ns"] = max(reading["stamp_ns"] + 1, request_ns - delay_ns if delay_ns > 1_500_000 else request_ns)
    for motor_index in range(motor_count):
        position = (_decode_integer(status, 10 + motor_index * _STRIDE, 4) ^ 2**31) - 2**31
        bus_state["counts"][motor_index] = reading["counts"][motor_index] = (
            position + bus_state["offset_counts"][motor_index]
        )
        reading["sent_n"][motor_index] = bus_state["sent_n"][motor_index]
        reading["measured_n"][motor_index] = math.nan
    return _OK


@kernel
def _append_integer(bus_state: BusState, end: int, value: int, size: int) -> int:
    """Append `size` bytes of `value` at `end`, little-endian with byte stuffing. Return the new end."""
    packet = bus_state["packet"]
    for shift in range(0, 8 * size, 8):
        packet[end] = value >> shift & 0xFF
        end = end + 1
        if end > 9 and packet[end - 1] == 0xFD and packet[end - 2] == packet[end - 3] == 0xFF:
            packet[end] = 0xFD
            end = end + 1
    return end


@kernel
def _decode_integer(data: bytes, start: int, size: int) -> int:
    value = 0
    for offset in range(size):
        value |= data[start + offset] << 8 * offset
    return value
