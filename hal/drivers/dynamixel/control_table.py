"""The control table of the Dynamixel X series, and the models that have a current mode."""

import struct
from enum import Enum
from typing import NamedTuple

COUNTS_PER_TURN = 4096
CURRENT_MODE = 0
POSITION_MODE = 3
LIMITED_POSITION_MODE = 5
FIRST_RAM_ADDRESS = 64
"""Addresses below this are EEPROM, and are writable only with torque off."""
INDIRECT_ADDRESS = 168
WATCHDOG_STEP_S = 0.02
WATCHDOG_TRIPPED = -1
MIN_WATCHDOG_FIRMWARE = 38
RETURN_DELAY_STEP_S = 2e-6
RETURN_LEVEL_ALL = 2
HARDWARE_ERRORS = {
    0x01: "supply voltage out of range",
    0x04: "overheating",
    0x08: "encoder failure",
    0x10: "electrical shock or weak supply",
    0x20: "overload",
}


class Register(Enum):
    """An address and a `struct` format."""

    MODEL = 0, "H"
    FIRMWARE = 6, "B"
    ID = 7, "B"
    BAUD = 8, "B"
    RETURN_DELAY = 9, "B"
    DRIVE_MODE = 10, "B"
    OPERATING_MODE = 11, "B"
    HOMING_OFFSET = 20, "i"
    CURRENT_LIMIT = 38, "H"
    STARTUP_CONFIGURATION = 60, "B"
    SHUTDOWN = 63, "B"
    TORQUE_ENABLE = 64, "B"
    STATUS_RETURN_LEVEL = 68, "B"
    HARDWARE_ERROR = 70, "B"
    BUS_WATCHDOG = 98, "b"
    GOAL_CURRENT = 102, "h"
    GOAL_POSITION = 116, "i"
    REALTIME_TICK = 120, "H"
    PRESENT_CURRENT = 126, "h"
    PRESENT_VELOCITY = 128, "i"
    PRESENT_POSITION = 132, "i"
    VOLTAGE = 144, "H"
    TEMPERATURE = 146, "B"

    def __init__(self, address: int, code: str) -> None:
        self.address = address
        self.code = code
        self.struct = struct.Struct("<" + code)
        self.addresses = range(address, address + self.struct.size)


class MotorModel(NamedTuple):
    name: str
    current_step_a: float
    """The current that one register count represents."""
    max_current_steps: int
    torque_nm_a: float
    """Stall torque divided by stall current: an initial estimate."""

    @property
    def is_x330(self) -> bool:
        """True for an X330, which measures supply current instead of winding current."""
        return self.name[2:5] == "330"

    @property
    def min_fast_read_firmware(self) -> int:
        """The first firmware version with Fast Sync Read and the start-up configuration register."""
        return 46 if self.is_x330 else 45

    def get_indirect_data_address(self, firmware: int) -> int:
        return 208 if self.is_x330 and firmware < 53 else 224


MODELS = {
    1030: MotorModel("XM430-W210", 2.69e-3, 1193, 1.30),
    1020: MotorModel("XM430-W350", 2.69e-3, 1193, 1.78),
    1010: MotorModel("XH430-W210", 2.69e-3, 648, 1.92),
    1000: MotorModel("XH430-W350", 2.69e-3, 648, 2.62),
    1050: MotorModel("XH430-V210", 1.34e-3, 689, 3.71),
    1040: MotorModel("XH430-V350", 1.34e-3, 689, 4.71),
    1190: MotorModel("XL330-M077", 1e-3, 1750, 0.146),
    1200: MotorModel("XL330-M288", 1e-3, 1750, 0.354),
    1230: MotorModel("XC330-M181", 1e-3, 1750, 0.333),
    1240: MotorModel("XC330-M288", 1e-3, 1750, 0.517),
    1210: MotorModel("XC330-T181", 1e-3, 910, 0.95),
    1220: MotorModel("XC330-T288", 1e-3, 910, 1.15),
}


def describe_errors(bits: int) -> str:
    return ", ".join(text for bit, text in HARDWARE_ERRORS.items() if bits & bit) or f"hardware error {bits:#04x}"
