"""The angles that calibration mode moves: an arm's joints, or a continuum robot's spools.

It takes no rig, so that `jog` starts without importing numba and SciPy.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ...models.kernel import Array, Record


class SpoolEncoders(NamedTuple):
    motor_count: int
    counts_per_turn: int


def compute_joint_angles_rad(reading: Record, encoders: SpoolEncoders | None) -> Array:
    """Return the angles in the driver's `reading`. They need no calibration. Empty for a device without joints."""
    if encoders:
        return reading["counts"][: encoders.motor_count] * math.tau / encoders.counts_per_turn
    return reading["position_rad"].copy() if "position_rad" in reading.dtype.names else np.zeros(0)
