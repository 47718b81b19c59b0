"""Forward and inverse kinematics between the bend and the tip, in the base frame."""

import cmath
import math
from typing import Annotated, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernel import Array, kernel
from ..record_fields import Float64

Bends = NDArray[np.complex128]

STRAIGHT_RAD = 0.005
_SAME_BEND_RAD = 1e-4


class Mount(TypedDict):
    world_from_base: Annotated[Float64, 3, 4]
    length_m: Float64
    marker_offset_m: Float64


def compute_joint_state(bend: complex, rate: complex) -> tuple[list[float], list[float]]:
    """Return the paper's (q1, q2) and their rates. q1 is from −π to π, and its rate is zero in the straight pose."""
    angle, plane = cmath.polar(bend)
    in_plane = rate * cmath.rect(1.0, -plane)
    return [plane, angle], [in_plane.imag / angle if angle > 1e-9 else 0.0, in_plane.real]


def find_nearest_angles(bend: complex, reference: tuple[float, float]) -> tuple[float, float]:
    """Return the (q1, q2) of `bend`, with q1 within half a turn of that of `reference`, and q2 of the same sign.

    Within `STRAIGHT_RAD` of straight, where the plane is mostly noise, q1 is the reference's.
    """
    plane, angle = reference
    if abs(bend - cmath.rect(angle, plane)) < _SAME_BEND_RAD:
        return reference
    in_plane = bend * cmath.rect(1.0, -plane)
    if abs(bend) < STRAIGHT_RAD:
        return plane, in_plane.real
    sign = math.copysign(1.0, angle)
    return plane + cmath.phase(sign * in_plane), sign * abs(bend)


@kernel
def compute_tip_position(length_m: float, bend: complex, offset_m: float) -> tuple[float, float, float]:
    """Return the point `offset_m` past the tip, along its tangent."""
    half_angle = max(0.5 * abs(bend), 1e-100)
    # half angles avoid cancellation near straight
    sinc = math.sin(half_angle) / half_angle
    cosine = math.cos(half_angle)
    lateral = (0.5 * length_m * sinc + offset_m * cosine) * sinc * bend
    return lateral.real, lateral.imag, length_m * sinc * cosine + offset_m * (2.0 * cosine * cosine - 1.0)


def convert_rpy_to_matrix(rpy_rad: tuple[float, float, float]) -> Array:
    """Roll about x, then pitch about y, then yaw about z, all of the fixed frame."""
    (cr, cp, cy) = np.cos(rpy_rad)
    (sr, sp, sy) = np.sin(rpy_rad)
    roll = [[1, 0, 0], [0, cr, -sr], [0, sr, cr]]
    pitch = [[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]]
    return np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]]) @ pitch @ roll


def compute_tip_positions(length_m: float, bends: ArrayLike) -> Array:
    """Vectorised `compute_tip_position`, without a kernel."""
    bends = np.asarray(bends)
    sinc = np.sinc(np.abs(bends) / math.tau)
    lateral = 0.5 * sinc * bends
    return length_m * sinc[..., None] * np.stack([lateral.real, lateral.imag, np.cos(np.abs(bends) / 2)], axis=-1)


def compute_bends_toward(points_m: ArrayLike) -> Bends:
    """Return the bends whose chords point at `points_m`. For reachable points, this inverts `compute_tip_positions`."""
    x, y, z = np.moveaxis(np.asarray(points_m, dtype=np.float64), -1, 0)
    return 2 * np.arctan2(np.hypot(x, y), z) * np.exp(1j * np.arctan2(y, x))


def find_nearest_tip_position(length_m: float, point_m: Array, max_bend_rad: float) -> Array:
    """Return the point of the reachable surface that is nearest to `point_m`, to 1/4000 of the workspace."""
    bends = np.linspace(0, max_bend_rad, 2001) * cmath.rect(1.0, math.atan2(point_m[1], point_m[0]))
    tips = compute_tip_positions(length_m, bends)
    scale = max(1.0, np.abs(point_m).max())  # so that nothing overflows
    return tips[np.argmin((tips**2).sum(axis=1) / scale - 2 * tips @ (point_m / scale))]


@kernel
def compute_marker_position(mount: Mount, bend: complex, world_m: Array) -> None:
    x, y, z = compute_tip_position(mount["length_m"], bend, mount["marker_offset_m"])
    pose = mount["world_from_base"]
    for i in range(3):
        world_m[i] = pose[i, 0] * x + pose[i, 1] * y + pose[i, 2] * z + pose[i, 3]
