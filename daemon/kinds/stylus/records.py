"""The record of a stylus's loop."""

from ....hal.stylus import StylusCommand, StylusReading
from ....models.record_fields import UInt8, build_dtype
from ...ipc.contact_topic import ContactTopic
from ...ipc.topics import GuideTopic, OperatorTopic
from ...loop.step import TickHeader


class StylusRecord(TickHeader):
    reading: StylusReading
    command: StylusCommand
    guide: GuideTopic
    operator: OperatorTopic
    guide_state: UInt8


class ContactStylusRecord(StylusRecord):
    """The record of a stylus whose arm may touch the tissue."""

    contact: ContactTopic
    contact_state: UInt8


RECORD = build_dtype(StylusRecord)
CONTACT_RECORD = build_dtype(ContactStylusRecord)
