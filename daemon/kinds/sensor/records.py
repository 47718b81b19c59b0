"""The records of a sensor's loop."""

from typing import Annotated

from ....hal.sensor import SensorReading
from ....models.record_fields import Float64, Int64, UInt8
from ...ipc.tool_force import ToolForceTopic
from ...ipc.topics import PoseTopic, WrenchTopic
from ...loop.step import NoCommand, TickHeader
from ..manipulator.limits import Poses
from .bias import BiasTopic


class SensorRecord(TickHeader):
    reading: SensorReading
    command: NoCommand
    pose: PoseTopic
    wrench: WrenchTopic
    sample_stamp_ns: Int64  # the last `reading.stamp_ns`
    sample_arrival_ns: Int64  # the tick on which that first appeared


class ForceSensorRecord(SensorRecord):
    """The record of any sensor that measures a force. `wrench` is without the bias and the tool's weight."""

    bias: BiasTopic
    arm_poses: Poses
    tool_force: ToolForceTopic
    changed_force_n: Annotated[Float64, 3]  # the last `reading.force_n` that differed from the one before
    changed_ns: Int64  # its stamp
    frozen: UInt8
    arm_poses_state: UInt8
