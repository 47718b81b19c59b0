"""Point-to-point moves: a minimum-jerk path in joint space, from any velocity to rest."""

from typing import Annotated, TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Float64, Int64


class Move(TypedDict):
    start_rad: Annotated[Float64, "joint_count"]
    start_rad_s: Annotated[Float64, "joint_count"]
    end_rad: Annotated[Float64, "joint_count"]
    stopping_s: Float64  # the initial velocity decays to zero over this time, superimposed on the move
    duration_s: Float64
    # For a path that is bent so that the shaft stays in a port: `ShaftPose.x_m` and `y_m` at its start and its end.
    is_through_port: Int64
    shaft_offsets_m: Annotated[Float64, 2, 2]


_PEAK_SPEED = 15 / 8
"""Of a move of unit length and duration."""
_PEAK_ACCELERATION = 10 / np.sqrt(3)
_MIN_STOP_DURATION_S = 0.1
_MIN_MOVE_DURATION_S = 0.35  # which keeps the jerk of a short move within the Gluon's limit


def compute_stopping_time_s(velocity_rad_s: Array, acceleration_rad_s2: Array) -> float:
    return max(_MIN_STOP_DURATION_S, 1.5 * float(np.max(np.abs(velocity_rad_s) / acceleration_rad_s2)))


def compute_move_duration_s(travel_rad: Array, speed_rad_s: Array, acceleration_rad_s2: Array) -> float:
    """Return the minimum duration of a move from rest that keeps within both limits."""
    speed_limited_s = _PEAK_SPEED * np.max(np.abs(travel_rad) / speed_rad_s)
    acceleration_limited_s = np.sqrt(_PEAK_ACCELERATION * np.max(np.abs(travel_rad) / acceleration_rad_s2))
    return float(max(speed_limited_s, acceleration_limited_s, _MIN_MOVE_DURATION_S))


@kernel
def evaluate_minimum_jerk(fraction: float) -> float:
    """Return the minimum-jerk profile from 0 to 1, which has zero speed and acceleration at both ends."""
    s = min(max(fraction, 0.0), 1.0)
    return s * s * s * (10 + s * (6 * s - 15))


@kernel
def sample_move(move: Move, elapsed_s: float, joints_rad: Array) -> None:
    stopping_s = move["stopping_s"]
    s = min(elapsed_s / stopping_s, 1.0)
    stopping_profile = s * (1 + s * s * (s / 2 - 1))
    move_profile = evaluate_minimum_jerk(elapsed_s / move["duration_s"])
    for joint in range(len(move["end_rad"])):
        start = move["start_rad"][joint]
        stopping_scale_rad = move["start_rad_s"][joint] * stopping_s
        joints_rad[joint] = (
            start
            + stopping_profile * stopping_scale_rad
            + move_profile * (move["end_rad"][joint] - start - stopping_scale_rad / 2)
        )
