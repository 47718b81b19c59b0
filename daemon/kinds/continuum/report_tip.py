"""The error of a continuum robot's true tip against the desired one."""

import numpy as np

from ....configs.continuum import Continuum
from ....models.continuum.kinematics import Bends, compute_tip_positions
from ....models.kernel import Array

_DIFFERENCE_STEP_RAD = 1e-5


def compute_tip_error_m(config: Continuum, setpoint_bends: Bends, desired_tips_m: Array, true_tips_m: Array) -> Array:
    """Return the norm of each tip's error in the directions in which the robot can move it.

    `setpoint_bends` has a column for each segment. The tips are in the base frame.
    The tip of one segment without a stage moves on a surface, so the error along its normal is omitted.
    """
    error_m = true_tips_m - desired_tips_m
    if setpoint_bends.shape[1] > 1 or config.insertion:
        return np.linalg.norm(error_m, axis=1)
    bends = setpoint_bends[:, 0]
    tips = compute_tip_positions(1.0, bends)
    x_tangents, y_tangents = (
        compute_tip_positions(1.0, bends + _DIFFERENCE_STEP_RAD * axis) - tips for axis in (1, 1j)
    )
    normals = np.cross(x_tangents, y_tangents)
    return np.linalg.norm(np.cross(error_m, normals), axis=1) / np.linalg.norm(normals, axis=1)
