"""The bounding box and the peak speed of the tissue's recent motion, from the camera's measurements alone."""

from typing import Annotated, TypedDict

from ....models.geometry import Vector, distance, store_components, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64
from ...ipc.topics import ServoTopic

_INTERVAL_NS = 6_000_000_000  # longer than a breath


class TissueEnvelope(TypedDict):
    """Row 0 covers the current interval of `_INTERVAL_NS`, and row 1 the one before."""

    start_ns: Int64
    detection_ns: Int64
    selected_ns: Int64
    last_m: Annotated[Float64, 3]
    lower_m: Annotated[Float64, 2, 3]
    upper_m: Annotated[Float64, 2, 3]
    speeds_m_s: Annotated[Float64, 2]


@kernel(_nrt=False)
def update_envelope(envelope: TissueEnvelope, servo: ServoTopic) -> None:
    detection_ns = servo["tissue_seen_ns"]
    if detection_ns <= envelope["detection_ns"]:
        return
    point_m = to_vector(servo["tissue_m"])
    is_new_point = not envelope["detection_ns"] or servo["tissue_selected_ns"] != envelope["selected_ns"]
    if is_new_point or detection_ns - envelope["start_ns"] > _INTERVAL_NS:
        envelope["start_ns"] = detection_ns
        envelope["speeds_m_s"][1] = 0.0 if is_new_point else envelope["speeds_m_s"][0]
        envelope["speeds_m_s"][0] = 0.0
        for corners_m in (envelope["lower_m"], envelope["upper_m"]):
            store_components(corners_m[1], point_m if is_new_point else to_vector(corners_m[0]))
            store_components(corners_m[0], point_m)
    if not is_new_point:
        speed_m_s = distance(point_m, to_vector(envelope["last_m"])) * 1e9 / (detection_ns - envelope["detection_ns"])
        envelope["speeds_m_s"][0] = max(envelope["speeds_m_s"][0], speed_m_s)
    for index in range(3):
        envelope["lower_m"][0, index] = min(envelope["lower_m"][0, index], point_m[index])
        envelope["upper_m"][0, index] = max(envelope["upper_m"][0, index], point_m[index])
    envelope["detection_ns"] = detection_ns
    envelope["selected_ns"] = servo["tissue_selected_ns"]
    store_components(envelope["last_m"], point_m)


@kernel(_nrt=False)
def project_envelope(envelope: TissueEnvelope, axis: Vector) -> tuple[float, float]:
    """Return the box's minimum and maximum along `axis`."""
    min_m = 0.0
    max_m = 0.0
    for index in range(3):
        lower_m = axis[index] * min(envelope["lower_m"][0, index], envelope["lower_m"][1, index])
        upper_m = axis[index] * max(envelope["upper_m"][0, index], envelope["upper_m"][1, index])
        min_m += min(lower_m, upper_m)
        max_m += max(lower_m, upper_m)
    return min_m, max_m
