"""The table `[tissue.gluon]`. The emulator has an option for each behaviour that the vendor does not specify."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from ....configs.section import Section
from ....configs.transport import Host, Ids, Port, Seconds
from .codec import BOARD_ID


class GluonEmulation(Section):
    list_s: Seconds = 0.5
    """The time that listing the actuators takes."""
    enable_s: Seconds = 0.05
    """The time that enabling an actuator takes."""
    handshake_crc: bool = False
    """The reply to the handshake carries a CRC."""
    long_serials: bool = True
    """The first actuator is listed with two more bytes after its serial number."""
    packs_replies: bool = False
    """Replies that are ready together share a datagram."""
    reports_bad_crc: bool = False
    """A frame with a wrong CRC is answered with command 50. Otherwise it is ignored."""
    one_host: bool = False
    """Only the host that sent the last handshake receives replies."""
    position_while_disabled: Literal["true", "zero", "silent"] = "true"
    """How a disabled actuator answers when asked for its position."""
    holds_when_enabled: bool = False
    """A newly enabled actuator is in position mode. Otherwise it is in current mode, with no torque."""
    mode_latches_position: bool = False
    """A change of mode makes the present position the setpoint. Otherwise the old setpoint stays."""
    step_from: Literal["setpoint", "position"] = "setpoint"
    """The reference from which a setpoint step is measured for the step alarm."""
    beyond_limits: Literal["ignore", "clamp"] = "ignore"
    """What a streamed setpoint outside the position limits does."""
    watchdog_s: Annotated[float, Field(gt=0)] | None = None
    """The actuators switch off after this long without a frame. By default they never do."""
    alarm_holds: bool = True
    """An actuator with an alarm keeps its torque."""


class GluonSettings(Section):
    """The real Gluon's Ethernet board."""

    host: Host | None = None
    """The IP address of the arm's Ethernet board."""
    port: Port = 2000
    """Its UDP port."""
    ids: Annotated[Ids, Field(min_length=6, max_length=6)] = (1, 2, 3, 4, 5, 6)
    """The actuators, from base to tip."""
    emulator: GluonEmulation = GluonEmulation()
    """The emulated arm."""

    @field_validator("ids")
    @classmethod
    def _reject_broadcast_id(cls, ids: tuple[int, ...]) -> tuple[int, ...]:
        if BOARD_ID in ids:
            raise ValueError(f"{BOARD_ID} addresses every actuator at once, so it cannot be a joint's")
        return ids
