"""The message in which the supervisor gives a force sensor's loop its bias."""

from typing import Annotated, TypedDict

from ....models.record_fields import Float64, Int64, build_dtype


class BiasTopic(TypedDict):
    """`bias`: what the last zeroing measured, in the sensor's frame. It outlasts a restart of the sensor's loop."""

    stamp_ns: Int64  # 0 if the sensor has not been zeroed
    force_n: Annotated[Float64, 3]
    torque_nm: Annotated[Float64, 3]


BIAS_TOPIC = build_dtype(BiasTopic)
