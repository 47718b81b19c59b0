"""The record of an arm's loop."""

from typing import Annotated

from ....models.record_fields import Float64, UInt8
from ...ipc.topics import GuideTopic, OperatorTopic, ServoTopic
from ..manipulator.records import ManipulatorRecord


class ArmRecord(ManipulatorRecord):
    servo: ServoTopic
    operator: OperatorTopic
    guide: GuideTopic
    tool_marker: Annotated[Float64, 3]  # computed from the setpoint
    compensation_m: Annotated[Float64, 3]  # with `operator_m`, the marker's goal relative to its position at engagement
    operator_m: Annotated[Float64, 3]
    latency_s: Float64
    registration_m: Annotated[Float64, 3]  # the tool marker's measured position minus its commanded position
    registration_rad: Annotated[Float64, 3]
    compensating: UInt8  # following the tissue; 0 while following the stylus only, or not following
    servo_state: UInt8
    operator_state: UInt8
    tissue_body_state: UInt8
    response_spread_s: Float64  # the standard deviation in time of the response that is inverted; 0 for a pure delay
