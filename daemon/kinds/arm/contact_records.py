"""The record of an arm that may touch the tissue."""

from ....models.record_fields import Float64, UInt8
from ...ipc.contact_topic import ContactTopic
from ...ipc.tool_force import ToolForceTopic
from .records import ArmRecord


class ContactRecord(ArmRecord):
    tool_force: ToolForceTopic
    contact: ContactTopic
    contact_depth_m: Float64  # of the tip beyond where the force reached `touch_force_n`; 0 unless it touches
    tool_force_state: UInt8
    withdrawal_cause: UInt8  # the `WithdrawalCause` of the latest withdrawal since contact began
