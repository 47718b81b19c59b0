"""A plant's ground truth, on the ring `truth/DEVICE`. Simulated cameras and scoring read it; steps never do."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

import numpy as np

from ..models.kernel import Array
from ..models.record_fields import Float64, Int64
from .records import make_field_reader
from .ring import Ring


class Truth(TypedDict):
    stamp_ns: Int64
    marker_m: Annotated[Float64, 3]  # the centre of the marker, in the world frame
    joints: Annotated[Float64, "joint_count"]  # an arm's angles; for a continuum robot, the bend q2 (cos q1, sin q1)
    attitude: Annotated[Float64, 4]  # of the flange or the tip, as a quaternion x, y, z, w in the world frame


def interpolate_marker_pose(ring: Ring, stamp_ns: int) -> tuple[Array, Array] | None:
    """Return the marker's position at `stamp_ns`, and the attitude of the nearest sample. None with no samples.

    The position is interpolated linearly, and clamped at the ends.
    """
    sequence_number = ring.find_at_or_before(stamp_ns)
    if not (payload := ring.read(sequence_number) or ring.read(sequence_number + 1)):
        return None
    read_pose = _make_pose_reader(ring.dtype)
    before_ns, before_m, before_attitude = read_pose(payload)
    if before_ns >= stamp_ns or not (payload := ring.read(sequence_number + 1)):
        return np.array(before_m), np.array(before_attitude)
    after_ns, after_m, after_attitude = read_pose(payload)
    fraction = min(1.0, (stamp_ns - before_ns) / max(1, after_ns - before_ns))
    position_m = [start_m + fraction * (end_m - start_m) for start_m, end_m in zip(before_m, after_m, strict=True)]
    return np.array(position_m), np.array(before_attitude if fraction < 0.5 else after_attitude)


@functools.cache
def _make_pose_reader(dtype: np.dtype) -> Callable[[bytes], tuple[Any, ...]]:
    return make_field_reader(dtype, ("stamp_ns", "marker_m", "attitude"))


def interpolate_marker_position(ring: Ring, stamp_ns: int) -> Array | None:
    pose = interpolate_marker_pose(ring, stamp_ns)
    return pose[0] if pose else None
