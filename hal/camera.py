"""The interface to a stereo camera."""

import struct
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from ..models.record_fields import Int64, build_dtype
from .driver import PassiveDriver
from .ring import Rings


class CameraReading(TypedDict):
    stamp_ns: Int64  # the driver's estimate of the middle of the exposure, on the monotonic clock
    index: Int64


READING = build_dtype(CameraReading)


class StereoCamera(PassiveDriver):
    """Streams after `open`, returns only the latest frame, and sets `next_sample_ns`. It has no actuators."""

    KINDS = ("camera",)
    frame: NDArray[np.uint8]
    """Both images side by side, greyscale and C-contiguous. Matches the last reading; valid until the next `read`."""


FRAME_HEADER = struct.Struct("<qii")  # stamp in ns, height, width
FRAME_BYTES = FRAME_HEADER.size + 4096 * 2048
CLIENT_FRAME_REQUEST_RING = "frames/requested"
FRAME_REQUEST_RINGS = (CLIENT_FRAME_REQUEST_RING, "frames/recorded")
"""Each holds the time, in ns, until which the supervisor or the recorder requests frames."""


def publish_frame(rings: Rings, now_ns: int, stamp_ns: int, frame: NDArray[np.uint8]) -> None:
    """Write `frame` to the ring `frames` only while a request is unexpired, because the copy takes 1 ms."""
    if any(now_ns <= int.from_bytes(rings[name].read_latest() or b"", "little") for name in FRAME_REQUEST_RINGS):
        rings["frames"].write(stamp_ns, FRAME_HEADER.pack(stamp_ns, *frame.shape) + frame.data.cast("B"))


def parse_frame(payload: bytes) -> NDArray[np.uint8]:
    """Return a read-only view of the frame in a message of the ring `frames`."""
    _, height, width = FRAME_HEADER.unpack_from(payload)
    return np.frombuffer(payload, np.uint8, offset=FRAME_HEADER.size).reshape(height, width)
