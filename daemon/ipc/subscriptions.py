"""How a loop reads another device's topic, and the one check that every topic gets: present, fresh and valid."""

import math
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...configs.device import DeviceConfig
from ...hal.records import get_field_slice
from ...hal.ring import Rings

_MIN_MAX_AGE_S = 0.1
_MAX_AGE_PERIODS = 3


class TopicState(IntEnum):
    """In a subscriber's record as `FIELD_state`. The field itself keeps the latest message, whatever its state."""

    OK = 0
    ABSENT = 1  # the rig has no publisher, or its device has not delivered a sample yet
    STALE = 2  # the publisher's device has delivered no sample for 0.1 s plus three of its periods
    INVALID = 3  # the message has a value that is not finite


class Subscription(NamedTuple):
    field: str
    """The field of the subscriber's record that receives the topic."""
    publisher: DeviceConfig | None
    topic: str | None = None
    """The field of the publisher's record, if it is not also called `field`."""

    @property
    def state_field(self) -> str:
        return f"{self.field}_state"


def get_topic_ring_name(publisher: DeviceConfig, topic: str) -> str:
    return f"topic/{publisher.qualify_name(topic)}"


class TopicReader:
    """Copies a topic's latest message into a record. A message's stamp is when its device last delivered a sample."""

    def __init__(self, subscription: Subscription, rings: Rings, dtype: np.dtype, record_bytes: memoryview) -> None:
        self._field_bytes = record_bytes[get_field_slice(dtype, subscription.field)]
        has_state = subscription.state_field in (dtype.names or ())
        self._state_bytes = (
            record_bytes[get_field_slice(dtype, subscription.state_field)] if has_state else memoryview(bytearray(1))
        )
        self._state_bytes[0] = TopicState.ABSENT
        self._sequence_number = 0
        self._stale_ns = math.inf
        self._unpack_floats = _make_float_struct(dtype[subscription.field]).unpack_from
        if publisher := subscription.publisher:
            self._ring = rings[get_topic_ring_name(publisher, subscription.topic or subscription.field)]
            self._max_age_ns = round((_MIN_MAX_AGE_S + _MAX_AGE_PERIODS / publisher.rate_hz) * 1e9)

    def update(self, now_ns: int) -> None:
        """Call once a tick, if the subscription has a publisher."""
        ring = self._ring
        if (head := ring.head[0]) != self._sequence_number and (payload := ring.read(head)):
            self._field_bytes[:] = payload
            self._sequence_number = head
            if sample_ns := ring.read_stamp_ns(head):
                self._stale_ns = sample_ns + self._max_age_ns
                self._state_bytes[0] = _OK if math.isfinite(sum(self._unpack_floats(payload))) else _INVALID
            else:  # a restarted publisher's message is all zeros until its first sample
                self._stale_ns = math.inf
                self._state_bytes[0] = _ABSENT
        if now_ns > self._stale_ns:
            self._state_bytes[0] = _STALE


_OK = TopicState.OK.value
_ABSENT = TopicState.ABSENT.value
_STALE = TopicState.STALE.value
_INVALID = TopicState.INVALID.value


def _make_float_struct(dtype: np.dtype) -> struct.Struct:
    """Return a struct that unpacks only the floating-point values of a record of `dtype`."""
    struct_format = "="
    end_offset = 0
    for offset, field_dtype in _find_float_fields(dtype, 0):
        struct_format += f"{offset - end_offset}x{math.prod(field_dtype.shape)}{field_dtype.base.char}"
        end_offset = offset + field_dtype.itemsize
    return struct.Struct(struct_format)


def _find_float_fields(dtype: np.dtype, offset: int) -> Iterator[tuple[int, np.dtype]]:
    if dtype.base.kind == "f":
        yield offset, dtype
    for field_dtype, field_offset, *_ in (dtype.fields or {}).values():
        yield from _find_float_fields(field_dtype, offset + field_offset)
