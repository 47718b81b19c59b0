"""The table `[continuum.dynamixel]`. The emulator has an option for each behaviour that the vendor does not specify."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from ....configs.section import Section
from ....configs.transport import Ids
from .control_table import MODELS


class DynamixelEmulation(Section):
    line: Literal["pty", "socket"] = "pty"
    """Any serial client can open a pty, but host load can delay its bytes. A socket has no such delay."""
    model: str = "XL330-M288"
    """The motors' model."""
    firmware: Annotated[int, Field(ge=0, le=255)] = 52
    """Their firmware version, which decides whether they have Fast Sync Read and the bus watchdog."""
    latency_timer_s: Annotated[float, Field(ge=0, le=0.255)] = 0.001
    """The USB adapter holds replies until its timer next expires."""
    turnaround_s: Annotated[float, Field(ge=0, le=0.01)] = 50e-6
    """From the end of one packet to the start of a motor's reply, besides its return delay."""
    boot_s: Annotated[float, Field(ge=0, le=3)] = 0.3
    """How long a rebooting motor does not respond."""
    torque_at_startup: bool = False
    """The motors have been set to switch their torque on as they start."""
    silence_spreads: bool = True
    """In a synchronised read, motors listed after an unresponsive one do not respond either."""
    torque_on_clears_goal: bool = False
    """Turning torque on zeroes the goal current, which a change of mode set to its maximum."""
    watchdog_action: Literal["hold", "limp", "torque off"] = "limp"
    """What a motor does when its bus watchdog trips."""
    watchdog_alerts: bool = False
    """A tripped watchdog sets the alert bit of each reply."""
    over_limit_error: Literal[4, 6] = 6
    """The error number for a goal beyond its limit."""

    @field_validator("model")
    @classmethod
    def _validate_model(cls, model: str) -> str:
        if model not in (names := [known_model.name for known_model in MODELS.values()]):
            raise ValueError(f"choose from {', '.join(names)}")
        return model


class LoadCellSettings(Section):
    port: str | None = None
    """A serial device that prints a line for each sample: every tendon's tension in newtons, in the tendons' order."""
    baud: Annotated[int, Field(ge=9600, le=4_000_000)] = 115_200
    """The baud rate."""


class DynamixelSettings(Section):
    """The bus of the `dynamixel` driver."""

    port: str | None = None
    """The serial adapter. A name under /dev/serial/by-id/ stays the same when it is plugged in again."""
    ids: Ids = (1, 2, 3)
    """Each tendon's motor, in the tendons' order, and then the insertion stage's."""
    baud: Literal[1_000_000, 2_000_000, 3_000_000, 4_000_000] = 4_000_000
    """The baud rate that the motors are configured for."""
    torque_nm_a: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Torque at the spool for each ampere. By default, the model's stall torque over its stall current."""
    watchdog_s: Annotated[float, Field(ge=0.06, le=2.54)] = 0.1
    """The bus watchdog's timeout: the motors stop after this long without a packet."""
    load_cells: LoadCellSettings | None = None
    """Measured tensions, if the robot has sensors for them."""
    emulator: DynamixelEmulation = DynamixelEmulation()
    """The emulated motors."""

    @field_validator("ids")
    @classmethod
    def _validate_id_count(cls, ids: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
        assert info.context
        if len(ids) != (config := info.context["device"]).motor_count:
            stage = " and the insertion stage" if config.insertion else ""
            raise ValueError(f"has {len(ids)} entries, for {config.tendon_count} tendons{stage}")
        return ids
