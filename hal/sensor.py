"""The interface to a sensor of pose, force or both."""

from typing import Annotated, TypedDict

from ..models.record_fields import Float64, Int64, build_dtype
from .driver import PassiveDriver


class SensorReading(TypedDict):
    """A driver fills in `stamp_ns` and the fields of what the rig says that it measures."""

    stamp_ns: Int64  # when the sample was measured, on the monotonic clock
    position_m: Annotated[Float64, 3]  # in the tracker's frame; NaN while the tracker has lost the sensor
    attitude: Annotated[Float64, 4]  # a quaternion x, y, z, w; zero if only a position is measured
    force_n: Annotated[Float64, 3]  # in the sensor's own frame
    torque_nm: Annotated[Float64, 3]


READING = build_dtype(SensorReading)


class Sensor(PassiveDriver):
    """Streams after `open`. It has no actuators, so a driver defines only `open`, `read` and `close`."""

    KINDS = ("sensor",)
