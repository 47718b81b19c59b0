"""Chooses the posture that resolves a seventh joint's redundancy, so that it neither drifts nor jumps."""

import numpy as np

from ....models.arm.kinematics import Chain, compute_forward_kinematics, solve_inverse_kinematics
from ....models.kernel import Array

_MAX_SELF_MOTION_RAD = 0.01
_IK_ITERATIONS = 20


def select_posture(chain: Chain, posture_rad: Array | None, joints_rad: Array) -> None:
    """Set the posture of `chain` for a Cartesian goal that starts at `joints_rad`.

    `posture_rad` is that of the last goal, or None if that was in joint space. It is kept unless it would move the
    joints although the tip stays still, as it can after an interrupted move.
    """
    if posture_rad is not None:
        chain["posture_rad"] = posture_rad
        solved_rad = joints_rad.copy()
        solve_inverse_kinematics(chain, solved_rad, *compute_forward_kinematics(chain, solved_rad), _IK_ITERATIONS)
        if np.abs(solved_rad - joints_rad).max() < _MAX_SELF_MOTION_RAD:
            return
    chain["posture_rad"] = joints_rad
