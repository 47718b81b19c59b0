"""The records that an arm's driver and its step exchange."""

from typing import Annotated, TypedDict

from ..record_fields import Float64, Int64


class ArmReading(TypedDict):
    stamp_ns: Int64
    position_rad: Annotated[Float64, "joint_count"]
    velocity_rad_s: Annotated[Float64, "joint_count"]
    sent_rad: Annotated[Float64, "joint_count"]  # the last setpoint written; after `enable`, the hold position


class ArmCommand(TypedDict):
    position_rad: Annotated[Float64, "joint_count"]
    velocity_rad_s: Annotated[Float64, "joint_count"]
