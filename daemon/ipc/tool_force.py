"""The topic that a force sensor on an arm publishes."""

from typing import Annotated, TypedDict

from ...models.record_fields import Float64, Int64, UInt8


class ToolForceTopic(TypedDict):
    """`tool_force`: the external force on the tool, without the sensor's bias and the tool's weight.

    While `valid` is 0, the other fields keep their last valid values.
    """

    stamp_ns: Int64  # when it was measured
    force_n: Annotated[Float64, 3]  # in the world frame
    axial_force_n: Float64  # against the flange's z, so positive when the tool presses
    valid: UInt8  # the sensor is zeroed, its sample is recent, finite and not frozen, and the arm's attitude is known
