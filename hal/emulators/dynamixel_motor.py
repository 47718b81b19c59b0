"""One emulated Dynamixel: its control table and the rules for writing to it."""

from ..drivers.dynamixel import codec
from ..drivers.dynamixel import control_table as table
from ..drivers.dynamixel.control_table import Register
from ..drivers.dynamixel.settings import DynamixelEmulation

_RESULT_ERROR = 1
_RANGE_ERROR = 4
_LENGTH_ERROR = 5
_ACCESS_ERROR = 7
_TABLE_BYTES = 256
_INDIRECT_COUNT = 20
_WRITABLE_ADDRESSES = {*range(7, 66), 68, *range(76, 120)}
_REGISTER_BY_ADDRESS = {address: register for register in Register for address in register.addresses}
_GOAL_ADDRESSES = range(100, 120)


class EmulatedMotor:
    def __init__(self, motor_id: int, options: DynamixelEmulation) -> None:
        """The ID and baud rate are set, as by Dynamixel Wizard. All other registers have their factory defaults."""
        number_by_name = {model.name: number for number, model in table.MODELS.items()}
        self.id = motor_id
        self.model = table.MODELS[number_by_name[options.model]]
        self._options = options
        self._indirect_data_address = self.model.get_indirect_data_address(options.firmware)
        self._memory = bytearray(_TABLE_BYTES)
        self.shaft_counts = 0
        self._turn_offset_counts = 0
        self.boot_end_ns = 0
        self.last_packet_ns = 0
        self.held_counts = 0
        for register, value in {
            Register.MODEL: number_by_name[options.model],
            Register.FIRMWARE: options.firmware,
            Register.ID: motor_id,
            Register.BAUD: 6,
            Register.RETURN_DELAY: 250,
            Register.OPERATING_MODE: table.POSITION_MODE,
            Register.CURRENT_LIMIT: self.model.max_current_steps,
            Register.SHUTDOWN: 52,
            Register.STARTUP_CONFIGURATION: options.torque_at_startup,
        }.items():
            self[register] = value
        self._clear_ram()

    def __getitem__(self, register: Register) -> int:
        return register.struct.unpack_from(self._memory, register.address)[0]

    def __setitem__(self, register: Register, value: int) -> None:
        register.struct.pack_into(self._memory, register.address, value)

    @property
    def is_watchdog_tripped(self) -> bool:
        return self[Register.BUS_WATCHDOG] == table.WATCHDOG_TRIPPED

    @property
    def alert_bit(self) -> int:
        return (
            codec.ALERT
            if self[Register.HARDWARE_ERROR] or (self._options.watchdog_alerts and self.is_watchdog_tripped)
            else 0
        )

    def update_position(self, shaft_counts: int) -> None:
        self.shaft_counts = shaft_counts
        self[Register.PRESENT_POSITION] = (
            self._get_direction() * (shaft_counts - self._turn_offset_counts) + self[Register.HOMING_OFFSET]
        )

    def compute_output(self) -> tuple[float, int | None]:
        """Return the current in amperes, and the goal shaft position, which is None without position control."""
        if not self[Register.TORQUE_ENABLE] or (self.is_watchdog_tripped and self._options.watchdog_action == "limp"):
            return 0.0, None
        if self.is_watchdog_tripped:
            return self[Register.CURRENT_LIMIT] * self.model.current_step_a, self.held_counts
        mode = self[Register.OPERATING_MODE]
        sign = self._get_direction()
        if mode == table.CURRENT_MODE:
            return sign * self[Register.GOAL_CURRENT] * self.model.current_step_a, None
        steps = self[Register.GOAL_CURRENT] if mode == table.LIMITED_POSITION_MODE else self.model.max_current_steps
        goal = sign * (self[Register.GOAL_POSITION] - self[Register.HOMING_OFFSET]) + self._turn_offset_counts
        return steps * self.model.current_step_a, goal

    def check_watchdog(self, now_ns: int) -> bool:
        """Trip the bus watchdog if it has expired, and return whether it tripped in this call."""
        timeout_ns = self[Register.BUS_WATCHDOG] * table.WATCHDOG_STEP_S * 1e9
        if not (self[Register.TORQUE_ENABLE] and 0 < timeout_ns < now_ns - self.last_packet_ns):
            return False
        self[Register.BUS_WATCHDOG] = table.WATCHDOG_TRIPPED
        self.held_counts = self.shaft_counts
        self[Register.TORQUE_ENABLE] = self._options.watchdog_action != "torque off"
        return True

    def set_hardware_error(self, error_bits: int) -> None:
        self[Register.HARDWARE_ERROR] |= error_bits
        if error_bits & self[Register.SHUTDOWN]:
            self[Register.TORQUE_ENABLE] = 0

    def reboot(self, now_ns: int) -> None:
        self.boot_end_ns = now_ns + round(self._options.boot_s * 1e9)
        self._clear_ram()
        self.clear_multi_turn_count()

    def clear_multi_turn_count(self) -> int:
        if self[Register.PRESENT_VELOCITY]:
            return _RESULT_ERROR
        self._turn_offset_counts = self.shaft_counts - self.shaft_counts % table.COUNTS_PER_TURN
        self.update_position(self.shaft_counts)
        self[Register.GOAL_POSITION] = self[Register.PRESENT_POSITION]
        return 0

    def read_bytes(self, address: int, length: int) -> tuple[int, bytes]:
        """Return the error byte and the data."""
        if address + length > _TABLE_BYTES:
            return self.alert_bit | _ACCESS_ERROR, b""
        return self.alert_bit, bytes(map(self._memory.__getitem__, self._address_map[address : address + length]))

    def write_bytes(self, address: int, data: bytes) -> int:
        """Return the error byte. A rejected write changes nothing."""
        targets = self._address_map[address : address + len(data)]
        previous_memory = self._memory[:]
        if error := self._validate_write(targets) if len(targets) == len(data) else _ACCESS_ERROR:
            return self.alert_bit | error
        for target, byte in zip(targets, data, strict=True):
            self._memory[target] = byte
        if Register.GOAL_CURRENT.address in targets and abs(self[Register.GOAL_CURRENT]) > self[Register.CURRENT_LIMIT]:
            self._memory[:] = previous_memory
            return self.alert_bit | self._options.over_limit_error
        if self[Register.CURRENT_LIMIT] > self.model.max_current_steps:
            self._memory[:] = previous_memory
            return self.alert_bit | _RANGE_ERROR
        if targets and not _GOAL_ADDRESSES.start <= min(targets) <= max(targets) < _GOAL_ADDRESSES.stop:
            self._apply_write_effects(targets, was_enabled=previous_memory[Register.TORQUE_ENABLE.address])
        return self.alert_bit

    def _validate_write(self, targets: list[int]) -> int:
        for target in targets:
            is_indirect_address = table.INDIRECT_ADDRESS <= target < table.INDIRECT_ADDRESS + 2 * _INDIRECT_COUNT
            if not (
                target in _WRITABLE_ADDRESSES
                or is_indirect_address
                or self._indirect_data_address <= target < self._indirect_data_address + _INDIRECT_COUNT
            ):
                return _ACCESS_ERROR
            if (target < table.FIRST_RAM_ADDRESS or is_indirect_address) and self[Register.TORQUE_ENABLE]:
                return _ACCESS_ERROR
            if (register := _REGISTER_BY_ADDRESS.get(target)) and not set(register.addresses).issubset(targets):
                return _LENGTH_ERROR
        return _RANGE_ERROR if self.is_watchdog_tripped and any(target in _GOAL_ADDRESSES for target in targets) else 0

    def _apply_write_effects(self, targets: list[int], was_enabled: int) -> None:
        if Register.OPERATING_MODE.address in targets:
            self[Register.GOAL_CURRENT] = self[Register.CURRENT_LIMIT]
            if self[Register.OPERATING_MODE] == table.POSITION_MODE:
                self.clear_multi_turn_count()
        self.set_hardware_error(self[Register.HARDWARE_ERROR])
        self.update_position(self.shaft_counts)
        if self[Register.TORQUE_ENABLE] and not was_enabled:
            self[Register.GOAL_POSITION] = self[Register.PRESENT_POSITION]
            if self._options.torque_on_clears_goal:
                self[Register.GOAL_CURRENT] = 0
        for i in range(_INDIRECT_COUNT):
            entry_address = table.INDIRECT_ADDRESS + 2 * i
            self._address_map[self._indirect_data_address + i] = (
                int.from_bytes(self._memory[entry_address : entry_address + 2], "little") % _TABLE_BYTES
            )

    def _clear_ram(self) -> None:
        self._memory[table.FIRST_RAM_ADDRESS :] = bytes(_TABLE_BYTES - table.FIRST_RAM_ADDRESS)
        self._address_map = list(range(_TABLE_BYTES))  # resolves indirect addresses
        for i in range(_INDIRECT_COUNT):
            self._memory[table.INDIRECT_ADDRESS + 2 * i] = self._indirect_data_address + i
        self[Register.STATUS_RETURN_LEVEL] = table.RETURN_LEVEL_ALL
        self[Register.GOAL_CURRENT] = self[Register.CURRENT_LIMIT]
        self[Register.VOLTAGE] = 50 if self.model.is_x330 else 120
        self[Register.TEMPERATURE] = 31
        self[Register.TORQUE_ENABLE] = self[Register.STARTUP_CONFIGURATION] & 1

    def _get_direction(self) -> int:
        return -1 if self[Register.DRIVE_MODE] & 1 else 1
