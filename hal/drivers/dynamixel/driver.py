"""Tendon motors on a Dynamixel bus, in current mode or in current-limited position mode."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...driver import Fault, Finding, Setup
from ...records import allocate_record
from ...tendon_rig import load_tendon_calibration
from ...tendons import TendonCommand, TendonMotors, TendonReading
from ..load_cells import LoadCells
from ..wires import Link, Wires, adapter_name, required
from . import codec
from . import control_table as table
from .bus import NO_RESPONSE_REMEDY, DynamixelBus
from .control_table import Register
from .cycle import BusCycle, make_hardware_fault
from .kernels import INDIRECT_MAP
from .settings import DynamixelSettings
from .stage_position import locate_stage_counts
from .turns import find_windings

_MAX_BIAS_COUNTS = 0.35 * table.COUNTS_PER_TURN  # so that a spool that was wound back by hand is found too
_FIRMWARE_REMEDY = "Update it with Dynamixel Wizard."


class Dynamixel(TendonMotors):
    SETTINGS = DynamixelSettings
    slow_s = 15.0

    def __init__(self, setup: Setup, wires: Wires | None = None) -> None:
        super().__init__(setup)
        self._settings: DynamixelSettings = setup.settings
        self._name = self.config.name
        self._wires = wires or Wires()
        self._ids = self._settings.ids
        self._motor_count = self.config.motor_count
        self._tendon_count = self.config.tendon_count
        self.address = self._settings.port and str(Path(self._settings.port).resolve())
        self._is_position_mode = self.config.motors.mode == "position"
        self._calibration = load_tendon_calibration(self.config) if self.config.calibration else None
        self._watchdog_steps = round(self._settings.watchdog_s / table.WATCHDOG_STEP_S)
        self._cycle = BusCycle(self._wires.clock, self._ids, self._is_position_mode, self.config.rate_hz, self._name)
        self.counts = self._cycle.bus_state["counts"]
        self._offset_counts = self._cycle.bus_state["offset_counts"]
        self._indices_with_offset = set[int]()
        self._has_ambiguous_turns = False
        self._has_last_counts = False
        """True once this driver has powered the motors, so that `counts` is where a later power loss left them."""
        self._links: list[Link] = []

    def open(self) -> None:
        settings = self._settings
        clock = self._wires.clock
        port = required(settings.port, f"{self.config.settings_key}.port")
        self._links.append(self._wires.serial(port, settings.baud))
        self._bus = DynamixelBus(self._links[0], clock)
        self._was_written = False
        self.has_motor_fault = False
        self._identify_motors()
        # Motors have no serial numbers.
        self.identity = f"{self._model.name} motors {', '.join(map(str, self._ids))} on {adapter_name(port)}"
        self._wait_for_watchdog_expiry()
        self._map_registers()
        self._resolve_turn_offsets()

        has_fast_sync_read = self._firmware >= self._model.min_fast_read_firmware
        self._cycle.connect(self._bus.link, self._model.get_indirect_data_address(self._firmware), has_fast_sync_read)
        self._cycle.set_bus_timing(settings.baud, self._read_return_delay_s())
        self._load_cells = None
        if load_cell_settings := settings.load_cells:
            port = required(load_cell_settings.port, f"{self.config.settings_key}.load_cells.port")
            self._links.append(self._wires.serial(port, load_cell_settings.baud))
            self._load_cells = LoadCells(self._links[1], self._tendon_count, clock.now_ns())

    def enable(self) -> None:
        if self._cycle.goal_packet and not self.has_motor_fault:
            return  # torque is still enabled, and `read` has detected no motor fault
        bus = self._bus
        self.has_motor_fault = False
        self._cycle.clear_goals()
        bus.sleep(0.01)  # wait for the response to this tick's request
        for motor_id in self._ids:
            bus.write_register(motor_id, Register.TORQUE_ENABLE, 0)
        self._clear_hardware_errors()
        for motor_index, motor_id in enumerate(self._ids):
            self._configure_motor(motor_index, motor_id)
        self._resolve_turn_offsets()
        if self._has_ambiguous_turns:
            raise Fault(
                "the motors lost their count of whole turns, and the spools' angles fit more than one pose",
                "Straighten the robot by hand, and turn each spool until its tendon is just taut. Then enable.",
            )
        self._cycle.set_bus_timing(self._settings.baud, 0.0)
        for _ in range(5):  # retry, to distinguish a slow bus from transient host load
            if (finding := self._check_round_trip(self._cycle.measure_round_trip_s())).level == "ok":
                break
            bus.sleep(0.1)
        else:
            raise Fault(finding.text, finding.fix)

        # A mode change sets the goal current to the limit, and a tripped watchdog rejects goals until it is cleared.
        hold_command: TendonCommand = allocate_record(self.command_dtype)[0]
        for motor_index, motor_id in enumerate(self._ids):
            position = bus.read_register(motor_id, Register.PRESENT_POSITION)
            hold_command["counts"][motor_index] = position + self._offset_counts[motor_index]
            bus.write_register(motor_id, Register.BUS_WATCHDOG, 0)
            bus.write_register(motor_id, Register.GOAL_CURRENT, 0)
            if self._is_position_mode:
                bus.write_register(motor_id, Register.GOAL_POSITION, position)
            bus.write_register(motor_id, Register.BUS_WATCHDOG, self._watchdog_steps)
        self._cycle.enable_torque(hold_command, self._watchdog_steps)
        self._has_last_counts = True

    def read(self, now_ns: int, reading: TendonReading) -> None:
        was_written = self._was_written
        self._was_written = False
        try:
            has_new_sample = self._cycle.receive_states(reading)
        except Fault:
            self.has_motor_fault = True
            raise
        if not was_written:
            self._cycle.send_request()
        if has_new_sample and self._load_cells:
            reading["measured_n"][: self._tendon_count] = self._load_cells.read_tensions(now_ns)

    def write(self, now_ns: int, command: TendonCommand) -> None:
        self._was_written = True
        self._cycle.send_command(command)

    def explain_silence(self) -> Fault:
        self.has_motor_fault = True
        return self._cycle.make_timeout_fault()

    def close(self) -> None:
        while self._links:
            self._links.pop().close()

    def inspect(self) -> Iterator[Finding]:
        bus = self._bus
        model = self._model
        if self._firmware < model.min_fast_read_firmware:
            yield Finding("warning", "firmware", f"{self._firmware} has no Fast Sync Read", _FIRMWARE_REMEDY)
        else:
            yield Finding("ok", "firmware", str(self._firmware))
        if model.is_x330 and not self._is_position_mode:
            text = f"an {model.name} measures supply current, so its tension is approximate"
            yield Finding(
                "warning", "current mode", text, f'If it tracks poorly, set {self._name}.motors.mode = "position".'
            )
        for motor_id in self._ids:
            if error_bits := bus.read_register(motor_id, Register.HARDWARE_ERROR):
                remedy = "Remove the cause. `enable` then reboots the motor."
                yield Finding("error", f"motor {motor_id}", table.describe_errors(error_bits), remedy)
            else:
                voltage_v = bus.read_register(motor_id, Register.VOLTAGE) / 10
                temperature_c = bus.read_register(motor_id, Register.TEMPERATURE)
                yield Finding("ok", f"motor {motor_id}", f"{voltage_v:.1f} V, {temperature_c} °C")
        latency_timer_path = Path("/sys/bus/usb-serial/devices", Path(self.address or "").name, "latency_timer")
        if latency_timer_path.exists() and (timer_ms := int(latency_timer_path.read_text())) > 1:
            yield Finding(
                "error",
                "latency timer",
                f"{timer_ms} ms",
                f"Install the udev rules, or write 1 to {latency_timer_path}.",
            )
        # `enable` sets the return delays to zero. A Fast Sync Read response includes only the first motor's delay.
        delay_count = 1 if self._firmware >= model.min_fast_read_firmware else self._motor_count
        yield self._check_round_trip(self._cycle.measure_round_trip_s() - delay_count * self._read_return_delay_s())

    def _identify_motors(self) -> None:
        ping_results = {
            motor_id: ping_result for motor_id in self._ids if (ping_result := self._bus.ping_motor(motor_id))
        }
        if missing_ids := [str(motor_id) for motor_id in self._ids if motor_id not in ping_results]:
            raise Fault(
                f"motor {' and '.join(missing_ids)} does not answer" if ping_results else "no motor answers",
                NO_RESPONSE_REMEDY,
            )
        for motor_id, (model_number, firmware) in ping_results.items():
            if model_number not in table.MODELS:
                supported_names = ", ".join(model.name for model in table.MODELS.values())
                raise Fault(
                    f"motor {motor_id} is model {model_number}, with no known current mode",
                    f"Use one of {supported_names}.",
                )
            if firmware < table.MIN_WATCHDOG_FIRMWARE:
                raise Fault(f"motor {motor_id} has firmware {firmware}, which has no bus watchdog", _FIRMWARE_REMEDY)
        if (
            len(
                {
                    (model_number, table.MODELS[model_number].get_indirect_data_address(firmware))
                    for model_number, firmware in ping_results.values()
                }
            )
            > 1
        ):
            raise Fault("the motors differ in model or control table", "Use one model, with the same firmware on each.")
        if self.config.motors.counts_per_turn != table.COUNTS_PER_TURN:
            raise Fault("a Dynamixel has 4096 counts per turn", f"Set {self._name}.motors.counts_per_turn = 4096.")
        model_number, self._firmware = min(ping_results.values())
        self._model = model = table.MODELS[model_number]
        torque_nm_a = self._settings.torque_nm_a or model.torque_nm_a
        current_steps_per_n = self.config.motors.spool_radius_m / torque_nm_a / model.current_step_a
        self._max_current_steps = math.ceil(self.config.limits.tension_n * current_steps_per_n)
        if self._max_current_steps > model.max_current_steps:
            cause = (
                f"an {model.name} pulls at most {model.max_current_steps / current_steps_per_n:.1f} N on these spools"
            )
            raise Fault(cause, f"Lower {self._name}.limits.tension_n.")
        self._cycle.bus_state["current_steps_per_n"] = current_steps_per_n
        self._cycle.bus_state["max_current_steps"] = self._max_current_steps
        return_levels = dict.fromkeys(self._ids, bytes([table.RETURN_LEVEL_ALL]))
        self._bus.link.send(codec.encode_sync_write(Register.STATUS_RETURN_LEVEL.address, return_levels))

    def _wait_for_watchdog_expiry(self) -> None:
        """Let armed watchdogs expire: a dead process's goal currents would persist while our reads reset them."""
        bus = self._bus
        watchdog_steps = [
            bus.read_register(motor_id, Register.BUS_WATCHDOG)
            for motor_id in self._ids
            if bus.read_register(motor_id, Register.TORQUE_ENABLE)
        ]
        if (max_steps := max(watchdog_steps, default=0)) > 0:
            bus.sleep((max_steps + 1) * table.WATCHDOG_STEP_S)

    def _map_registers(self) -> None:
        """Write `INDIRECT_MAP` where it is missing. Such a motor has rebooted and lost its multi-turn count."""
        for motor_index, motor_id in enumerate(self._ids):
            if self._bus.read_bytes(motor_id, table.INDIRECT_ADDRESS, len(INDIRECT_MAP)) != INDIRECT_MAP:
                self._indices_with_offset.discard(motor_index)
                # The addresses are writable only with torque off, and a motor may switch it on as it starts.
                self._bus.write_register(motor_id, Register.TORQUE_ENABLE, 0)
                self._bus.write_bytes(motor_id, table.INDIRECT_ADDRESS, INDIRECT_MAP)

    def _resolve_turn_offsets(self) -> None:
        """Choose the whole-turn offset of each motor that has none. Ambiguous offsets are chosen again next time."""
        motor_count = self._motor_count
        is_unknown = np.array([index not in self._indices_with_offset for index in range(motor_count)])
        if not is_unknown.any():
            return
        positions = np.array([self._bus.read_register(motor_id, Register.PRESENT_POSITION) for motor_id in self._ids])
        reference_counts = self.counts[:motor_count].astype(float)
        self._has_ambiguous_turns = False
        if calibration := self._calibration:
            zero_counts = np.array(calibration.zero_counts)
            if self._has_last_counts:
                # A spool stays where it was, or unwinds toward the straight pose. An insertion stage stays.
                tendons = slice(self._tendon_count)
                halfway_counts = (reference_counts[tendons] - zero_counts[tendons]) / 2
                reference_counts[tendons] = zero_counts[tendons] + halfway_counts.clip(
                    -_MAX_BIAS_COUNTS, _MAX_BIAS_COUNTS
                )
            else:
                counts_per_winding = np.array(calibration.directions) * table.COUNTS_PER_TURN
                turns = (positions + self._offset_counts[:motor_count] - zero_counts) / counts_per_winding
                windings, is_unambiguous = find_windings(self.config, turns - is_unknown * np.rint(turns), is_unknown)
                reference_counts = zero_counts + windings * counts_per_winding
                if self.config.insertion and is_unknown[-1]:
                    reference_counts[-1] = locate_stage_counts(self.config, int(positions[-1]))
                self._has_ambiguous_turns = not is_unambiguous
        offset_counts = np.rint((reference_counts - positions) / table.COUNTS_PER_TURN) * table.COUNTS_PER_TURN
        self._offset_counts[:motor_count][is_unknown] = offset_counts[is_unknown]
        self.counts[:motor_count] = positions + self._offset_counts[:motor_count]
        if not self._has_ambiguous_turns:
            self._indices_with_offset = set(range(motor_count))

    def _clear_hardware_errors(self) -> None:
        for motor_index, motor_id in enumerate(self._ids):
            if self._bus.read_register(motor_id, Register.HARDWARE_ERROR):
                self._indices_with_offset.discard(motor_index)
                self._bus.reboot_motor(motor_id)
                self._bus.write_register(motor_id, Register.TORQUE_ENABLE, 0)
                if error_bits := self._bus.read_register(motor_id, Register.HARDWARE_ERROR):
                    raise make_hardware_fault(motor_id, error_bits)
        self._map_registers()

    def _configure_motor(self, motor_index: int, motor_id: int) -> None:
        """Requires torque off. The current limit makes the motor itself enforce `continuum.limits.tension_n`."""
        bus = self._bus
        had_custom_frame = bus.read_register(motor_id, Register.DRIVE_MODE) or bus.read_register(
            motor_id, Register.HOMING_OFFSET
        )
        bus.write_register(motor_id, Register.RETURN_DELAY, 0)
        bus.write_register(motor_id, Register.DRIVE_MODE, 0)
        bus.write_register(motor_id, Register.HOMING_OFFSET, 0)
        bus.write_register(
            motor_id,
            Register.OPERATING_MODE,
            table.LIMITED_POSITION_MODE if self._is_position_mode else table.CURRENT_MODE,
        )
        bus.write_register(motor_id, Register.CURRENT_LIMIT, self._max_current_steps)
        if self._firmware >= self._model.min_fast_read_firmware:
            bus.write_register(motor_id, Register.STARTUP_CONFIGURATION, 0)
        if had_custom_frame:
            self._indices_with_offset.discard(motor_index)

    def _read_return_delay_s(self) -> float:
        return (
            max(self._bus.read_register(motor_id, Register.RETURN_DELAY) for motor_id in self._ids)
            * table.RETURN_DELAY_STEP_S
        )

    def _check_round_trip(self, round_trip_s: float) -> Finding:
        text = f"a bus cycle takes {round_trip_s * 1e3:.2f} ms, and a tick is {1e3 / self.config.rate_hz:.2f} ms"
        if round_trip_s * self.config.rate_hz > 1:
            remedy = f"Set the adapter's latency timer to 1 ms, raise the baud rate, or lower {self._name}.rate_hz."
            return Finding("error", "round trip", text, remedy)
        return Finding("ok", "round trip", text)
