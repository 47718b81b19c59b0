"""The ground truth of a tool's contact with simulated tissue, on the ring `truth/SENSOR`."""

from typing import Annotated, TypedDict

from ..models.record_fields import Float64, Int64, build_dtype


class ContactTruth(TypedDict):
    """Vectors are in the world frame. With several tissues, it is of the one that the tip is deepest in or nearest."""

    stamp_ns: Int64
    force_n: Annotated[Float64, 3]  # on the tool, with friction
    normal_force_n: Float64
    depth_m: Float64  # of the tip below the undeformed surface; negative outside the tissue
    tip_m: Annotated[Float64, 3]
    surface_m: Annotated[Float64, 3]  # the tissue's point, which is the centre of its surface
    normal: Annotated[Float64, 3]  # a unit vector, out of the tissue


CONTACT_TRUTH = build_dtype(ContactTruth)
