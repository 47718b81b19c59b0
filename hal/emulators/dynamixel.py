"""Dynamixel motors on a pty or a socket, behind a USB adapter, winding the tendons of the simulated robot."""

import struct
from typing import ClassVar

from ...configs.continuum import Continuum
from ..driver import Setup
from ..drivers.dynamixel import codec
from ..drivers.dynamixel import control_table as table
from ..drivers.dynamixel.codec import Instruction
from ..drivers.dynamixel.control_table import Register
from ..drivers.dynamixel.kernels import PACKET_BYTES_PER_MOTOR
from ..drivers.dynamixel.settings import DynamixelSettings
from ..sim.tendons import SimulatedContinuumRobot
from ..tendon_rig import compute_metres_per_count
from .dynamixel_motor import EmulatedMotor
from .ports import Peer, Ports
from .wire import WIRE_FAILURES, WireEmulator

_INTER_BYTE_TIMEOUT_NS = 1_500_000
_IDLE_PERIOD_NS = 5_000_000
_LOAD_CELL_PERIOD_NS = 12_500_000
_VELOCITY_STEP_RAD_S = 0.02398
_OVERLOAD = 0x20
_BAD_INSTRUCTION = codec.ERRORS.index("bad instruction")


class DynamixelEmulator(WireEmulator):
    """Single-motor failures affect the second motor, so that there are motors before and after it on the bus."""

    FAILURES = (*WIRE_FAILURES, "silent motor", "reboot", "overload", "frozen", "clock wraps", "broken tendon")
    MERGE_NS: ClassVar = {"bus": 5_000_000, "load cells": 30_000_000}
    CHECKSUMMED = False

    def __init__(self, setup: Setup, ports: Ports | None = None) -> None:
        super().__init__(setup, ports)
        config: Continuum = setup.config
        bus_settings: DynamixelSettings = setup.settings
        self._options = bus_settings.emulator
        self.motors = {motor_id: EmulatedMotor(motor_id, self._options) for motor_id in bus_settings.ids}
        self._failing_motor = self.motors[bus_settings.ids[1]]
        self.robot = SimulatedContinuumRobot(setup)
        self._count_m = compute_metres_per_count(config)
        self._spool_m = config.motors.spool_radius_m
        self._n_per_a = (bus_settings.torque_nm_a or self._failing_motor.model.torque_nm_a) / self._spool_m
        self._byte_ns = 10e9 / bus_settings.baud
        self._directions = self.robot.directions.tolist()
        self._zero_counts = self.robot.zero_counts.tolist()
        self._max_packet_bytes = max(255, PACKET_BYTES_PER_MOTOR * len(self.motors))
        self._parser = codec.PacketParser(self._max_packet_bytes)
        self._bus_free_ns = self._reply_end_ns = self._received_ns = self._plant_ns = self._clock_offset_ms = (
            self._next_load_cell_ns
        ) = 0
        self.collision_count = 0
        """Requests that began during a reply. They are served late, where a real bus would lose them."""

        port = self.ports.serial("bus")[1] if self._options.line == "pty" else self.ports.unix("bus")
        self.settings = {"dynamixel.port": port}
        self._load_cell_peer = None
        if bus_settings.load_cells:
            self._load_cell_peer, self.settings["dynamixel.load_cells.port"] = self.ports.serial("load cells")
        codec.compute_crc16(b"")
        self._advance_plant(0)
        for motor_id in self.motors.values():
            motor_id.clear_multi_turn_count()

    def fail(self, kind: str | None) -> None:
        super().fail(kind)
        self.robot.plant.repair_tendons()
        if kind == "reboot":
            self._failing_motor.reboot(self.now_ns)
        elif kind == "overload":
            self._failing_motor.set_hardware_error(_OVERLOAD)
        elif kind == "clock wraps":
            self._clock_offset_ms = -(self.now_ns // 1_000_000 + 50)
        elif kind == "broken tendon":
            self.robot.plant.break_tendon(1)
        self._apply_motor_outputs()

    def receive(self, peer: Peer, data: bytes) -> None:
        if peer.channel != "bus" or not data:
            return
        self._bus_peer = peer
        if self.now_ns - self._received_ns > _INTER_BYTE_TIMEOUT_NS:
            self._parser = codec.PacketParser(self._max_packet_bytes)
        self._received_ns = self.now_ns
        self.collision_count = self.collision_count + (self.now_ns < self._reply_end_ns)
        self._bus_free_ns = max(self._bus_free_ns, self.now_ns) + round(len(data) * self._byte_ns)
        self._advance_plant(self._bus_free_ns)
        for target_id, instruction, parameters in self._parser.feed(data):
            responsive_motors = {
                motor_id: motor
                for motor_id, motor in self.motors.items()
                if motor.boot_end_ns <= self.now_ns
                and not (motor is self._failing_motor and self.failure == "silent motor")
            }
            for motor in responsive_motors.values():
                if target_id in (motor.id, codec.BROADCAST):
                    motor.last_packet_ns = self.now_ns
            if instruction in (Instruction.SYNC_READ, Instruction.FAST_SYNC_READ, Instruction.SYNC_WRITE):
                if target_id == codec.BROADCAST and len(parameters) > 4:
                    self._handle_sync_instruction(responsive_motors, instruction, parameters)
                continue
            for motor in responsive_motors.values():
                if target_id in (motor.id, codec.BROADCAST):
                    self._handle_instruction(motor, instruction, parameters, is_broadcast=target_id == codec.BROADCAST)
        self._apply_motor_outputs()

    def advance(self) -> int:
        if self.now_ns - self._plant_ns >= _IDLE_PERIOD_NS:
            self._advance_plant(self.now_ns)
        if [motor for motor in self.motors.values() if motor.check_watchdog(self.now_ns)]:
            self._apply_motor_outputs()
        if self._load_cell_peer and self.now_ns >= self._next_load_cell_ns:
            self._next_load_cell_ns = self.now_ns + _LOAD_CELL_PERIOD_NS
            line = ",".join(f"{tension_n:.3f}" for tension_n in self.robot.plant.tension_n)
            self.send(self._load_cell_peer, f"{line}\r\n".encode(), self.now_ns)
        return self._plant_ns + _IDLE_PERIOD_NS

    def _handle_instruction(
        self, motor: EmulatedMotor, instruction: int, parameters: bytes, is_broadcast: bool
    ) -> None:
        error = motor.alert_bit
        data = b""
        min_return_level = table.RETURN_LEVEL_ALL
        if instruction == Instruction.PING:
            data = struct.pack("<HB", motor[Register.MODEL], motor[Register.FIRMWARE])
            min_return_level = 0
        elif instruction == Instruction.READ and len(parameters) == 4:
            (error, data) = motor.read_bytes(*struct.unpack("<HH", parameters))
            min_return_level = 1
        elif instruction == Instruction.WRITE and len(parameters) > 2:
            error = motor.write_bytes(int.from_bytes(parameters[:2], "little"), parameters[2:])
        elif instruction == Instruction.CLEAR:
            error |= motor.clear_multi_turn_count()
        elif instruction != Instruction.REBOOT:
            error |= _BAD_INSTRUCTION
        if motor[Register.STATUS_RETURN_LEVEL] >= min_return_level and not (is_broadcast and min_return_level):
            self._send_reply([motor], codec.encode_status(motor.id, error, data))
        if instruction == Instruction.REBOOT:
            motor.reboot(self.now_ns)

    def _handle_sync_instruction(
        self, responsive_motors: dict[int, EmulatedMotor], instruction: int, parameters: bytes
    ) -> None:
        (address, length) = struct.unpack_from("<HH", parameters)
        payload = parameters[4:]
        if instruction == Instruction.SYNC_WRITE:
            for offset in range(0, len(payload) - length, length + 1):
                if payload[offset] in responsive_motors:
                    responsive_motors[payload[offset]].write_bytes(address, payload[offset + 1 : offset + 1 + length])
            return
        fast = instruction == Instruction.FAST_SYNC_READ
        responding_motors = []
        for motor_id in payload:
            if motor_id in responsive_motors:
                responding_motors.append(responsive_motors[motor_id])
            elif fast or self._options.silence_spreads:
                break
        if not fast:
            for motor in responding_motors:
                self._send_reply([motor], codec.encode_status(motor.id, *motor.read_bytes(address, length)))
        elif responding_motors and self._options.firmware >= self._failing_motor.model.min_fast_read_firmware:
            responses = {motor.id: motor.read_bytes(address, length) for motor in responding_motors}
            self._send_reply(responding_motors, codec.encode_fast_status(responses, len(payload), length))

    def _send_reply(self, motors: list[EmulatedMotor], packet: bytes) -> None:
        delay_s = (
            self._options.turnaround_s * len(motors) + motors[0][Register.RETURN_DELAY] * table.RETURN_DELAY_STEP_S
        )
        self._bus_free_ns = self._reply_end_ns = self._bus_free_ns + round(delay_s * 1e9 + len(packet) * self._byte_ns)
        timer_ns = round(self._options.latency_timer_s * 1e9) or 1
        self.send(self._bus_peer, packet, self._bus_free_ns + -self._bus_free_ns % timer_ns)

    def _advance_plant(self, target_ns: int) -> None:
        self._plant_ns = max(self._plant_ns, target_ns)
        self.robot.advance_to(self._plant_ns)
        wound_m = self.robot.plant.wound_m.tolist()
        winding_m_s = self.robot.plant.winding_m_s.tolist()
        for motor_index, motor in enumerate(self.motors.values()):
            if motor is not self._failing_motor or self.failure != "frozen":
                direction = self._directions[motor_index]
                motor.update_position(
                    round(self._zero_counts[motor_index] + direction * wound_m[motor_index] / self._count_m)
                )
                motor[Register.PRESENT_VELOCITY] = int(
                    direction * winding_m_s[motor_index] / self._spool_m / _VELOCITY_STEP_RAD_S
                )
                motor[Register.REALTIME_TICK] = (self._plant_ns // 1_000_000 + self._clock_offset_ms) % 32768

    def _apply_motor_outputs(self) -> None:
        plant = self.robot.plant
        for motor_index, motor in enumerate(self.motors.values()):
            current_a, goal_counts = motor.compute_output()
            motor[Register.PRESENT_CURRENT] = round(current_a / motor.model.current_step_a)
            plant.pull_n[motor_index] = self._directions[motor_index] * current_a * self._n_per_a
            plant.goal_n_m[motor_index] = 0.0 if goal_counts is None else self.robot.servo_gain_n_m
            if goal_counts is not None:
                plant.goal_m[motor_index] = (
                    (goal_counts - self._zero_counts[motor_index]) * self._directions[motor_index] * self._count_m
                )


emulator = DynamixelEmulator
