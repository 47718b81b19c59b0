"""The bounds that replace the clearance from the followed tissue while an arm is in contact mode."""

from typing import Annotated, TypedDict

from ....models.geometry import Vector, dot, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64


class ContactBounds(TypedDict):
    """All zero outside contact mode."""

    lifts_clearance: Int64  # between the tool and the followed tissue, for both of their limit stages
    direction: Annotated[Float64, 3]  # a unit vector into the tissue, in the world frame; zero disables the bounds
    max_speed_m_s: Float64  # of the tip along `direction`
    max_depth_m: Float64  # of the tip's position along `direction`, from the world's origin


@kernel(_nrt=False)
def compute_approach_speed_ratio(bounds: ContactBounds, tip_velocity_m_s: Vector) -> float:
    speed_m_s = dot(to_vector(bounds["direction"]), tip_velocity_m_s)
    return speed_m_s / bounds["max_speed_m_s"] if speed_m_s > 1e-9 else 0.0


@kernel(_nrt=False)
def exceeds_depth(bounds: ContactBounds, start_m: Vector, end_m: Vector) -> bool:
    """Return whether a move of the tip ends beyond `max_depth_m`, and deeper than it starts."""
    direction = to_vector(bounds["direction"])
    return dot(direction, end_m) > max(bounds["max_depth_m"], dot(direction, start_m) + 1e-12)
