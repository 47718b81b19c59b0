"""The interface to a haptic stylus. Its frame has x to the operator's right, y away from them and z up."""

from typing import Annotated, TypedDict

from ..models.record_fields import Float64, Int64, build_dtype
from .driver import Driver


class StylusReading(TypedDict):
    stamp_ns: Int64
    position_m: Annotated[Float64, 3]
    rotation: Annotated[Float64, 3, 3]
    buttons: Int64  # bit 0 grey, bit 1 white
    epoch: Int64  # changes when the position jumps without the hand moving, as on calibration


READING = build_dtype(StylusReading)


class StylusCommand(TypedDict):
    force_n: Annotated[Float64, 3]


COMMAND = build_dtype(StylusCommand)
GRIP_BUTTON = 1
"""The grey button's bit. The tool follows the hand only while it is pressed, so it acts as the clutch."""


class HandPose(TypedDict):
    stamp_ns: Int64
    position_m: Annotated[Float64, 3]
    rotation: Annotated[Float64, 3, 3]
    buttons: Int64


HAND = build_dtype(HandPose)
"""The record of the ring `hand`: the hand pose and buttons that a client sets for a simulated stylus."""


class Stylus(Driver):
    """Reads the pose and buttons, and writes a force. The safe state is zero force."""

    KINDS = ("stylus",)

    def safe(self, now_ns: int, command: StylusCommand, first: bool) -> bool:
        command["force_n"] = 0.0
        self.write(now_ns, command)
        return True
