"""The surface tracker's reading, and the messages with which the supervisor selects its point."""

import struct
from typing import Annotated, TypedDict

from ..models.record_fields import Float64, Int64, UInt8
from .camera import FRAME_BYTES
from .ring import RingSpec


class SurfaceReading(TypedDict):
    selected_ns: Int64  # the stamp of the frame in which the point was selected, which identifies it; 0 if none
    valid: UInt8  # the point was measured in this frame
    position_m: Annotated[Float64, 3]  # in the camera frame; like the fields below, zero unless `valid`
    normal: Annotated[Float64, 3]
    pixel: Annotated[Float64, 2]  # in the left image


SELECTION_REQUEST = struct.Struct("<qdd")
"""When the request expires, in ns, and the pixel. The frame follows, as on the ring `frames`."""
SELECTION_RESPONSE = struct.Struct("<qq")
"""The request's sequence number, and the new `selected_ns` or 0. The reason for a refusal follows, in UTF-8."""
SELECTION_REQUEST_RING = RingSpec("surface/requests", SELECTION_REQUEST.size + FRAME_BYTES, 2)
SELECTION_RESPONSE_RING = RingSpec("surface/responses", 1024, 2)
