"""The description of a serial arm, whether it comes from a vendor's table or from a URDF file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class LinkCapsule(NamedTuple):
    """The points within `radius_m` of a line segment."""

    link_index: int
    """The row of `ArmModel.link_offsets_m`, in whose frame the ends are: the base's, or a joint's once rotated."""
    start_m: Array
    end_m: Array
    radius_m: float


@dataclass(frozen=True)
class ArmModel:
    """Revolute joints, each about the z axis of its own frame, with a rigid link before and after each."""

    link_offsets_m: Array
    """Row 0 is from the base to the first joint, and row i from joint i, once rotated, to the next or to the flange."""
    link_rotations: Array
    """The rotation at the end of each of those offsets, as a quaternion (x, y, z, w)."""
    zero_rad: Array
    """Added to the controller's joint angle to give the rotation about z."""
    singular_rad: Array
    """The arm is singular, whatever its other joints, at this angle plus any multiple of π. NaN for no such angle."""
    lower_rad: Array
    upper_rad: Array
    speed_rad_s: Array
    acceleration_rad_s2: Array
    jerk_rad_s3: Array
    capsules: tuple[LinkCapsule, ...] = ()
    """Together they enclose the links."""
    joint_names: tuple[str, ...] = ()
    """Empty unless the model comes from a URDF file."""

    @property
    def joint_count(self) -> int:
        return len(self.zero_rad)
