"""Converts a track to the spline that an arm plays: relative to its start, at a fixed attitude, from rest to rest."""

import numpy as np
from scipy.interpolate import BSpline, CubicHermiteSpline, CubicSpline, PPoly

from ...configs.arm_model import ArmModel
from ...configs.errors import InputError
from ..geometry import add, to_vector
from ..kernel import Array, kernel
from ..tracks.track import Track
from .fitting import fit_control_points
from .kinematics import REACH_TOLERANCE_M, Chain, compute_forward_kinematics, compute_jacobian, solve_inverse_kinematics

_KNOT_S = 0.02
_LONG_GAP_S = 0.25
_TAIL_S = 0.4
_IK_ITERATIONS = 50
_MAX_FIT_DURATION_S = 1800.0


def interpolate_track(track: Track) -> PPoly:
    """Return a spline through the samples. A long gap is crossed straight, from rest to rest, to prevent overshoot."""
    time_s = track.time_s
    offsets_m = track.position_m - track.position_m[0]
    steps_s = np.diff(track.time_s)
    velocity_m_s = CubicSpline(time_s, offsets_m, bc_type="clamped")(time_s, 1)
    gaps = np.flatnonzero(steps_s > max(_LONG_GAP_S, 3 * float(np.median(steps_s))))
    velocity_m_s[gaps] = 0.0
    velocity_m_s[gaps + 1] = 0.0
    return CubicHermiteSpline(time_s, offsets_m, velocity_m_s)


def fit_track_to_limits(track: Track, arm_model: ArmModel, chain: Chain, start_rad: Array) -> PPoly:
    """Return the nearest spline that keeps every joint within the speed, acceleration and jerk of `arm_model`."""
    if track.duration_s > _MAX_FIT_DURATION_S:
        raise InputError(f"{track.name}: at most {_MAX_FIT_DURATION_S:g} s of track can be fitted to the vendor limits")
    knots_s = np.arange(np.ceil((track.duration_s + _TAIL_S) / _KNOT_S) + 1) * _KNOT_S
    points_m = interpolate_track(track)(np.minimum(knots_s, track.duration_s))
    limits = np.array([arm_model.speed_rad_s, arm_model.acceleration_rad_s2, arm_model.jerk_rad_s3])
    rad_per_m = _compute_inverse_jacobian(chain, start_rad)
    limit_fraction = 0.97
    for _ in range(5):
        # The fit assumes a constant Jacobian, so check the exact angles and tighten the limits if they are exceeded.
        control_m = fit_control_points(points_m, _KNOT_S, rad_per_m, limit_fraction * limits)
        path_m = BSpline(np.arange(-3, len(knots_s) + 3) * _KNOT_S, control_m, 3)(knots_s)
        limit_ratio = float(
            np.max(
                compute_peak_derivatives(solve_joint_path(track.name, chain, start_rad, control_m), _KNOT_S) / limits
            )
        )
        if limit_ratio <= 1:
            return CubicSpline(knots_s, path_m, bc_type="clamped")
        limit_fraction *= 0.97 / limit_ratio
    raise InputError(f"{track.name}: cannot be fitted to the vendor limits from this pose; move to the start pose")


def estimate_limit_ratio(
    spline: PPoly, arm_model: ArmModel, chain: Chain, start_rad: Array, tip_speed_m_s: float
) -> float:
    """Return the approximate maximum ratio of a speed or acceleration along `spline` to its limit."""
    rad_per_m = _compute_inverse_jacobian(chain, start_rad)
    velocity = spline(spline.x, 1)
    return max(
        np.max(np.linalg.norm(velocity, axis=1)) / tip_speed_m_s,
        np.max(np.abs(velocity @ rad_per_m.T) / arm_model.speed_rad_s),
        np.max(np.abs(spline(spline.x, 2) @ rad_per_m.T) / arm_model.acceleration_rad_s2),
    )


def _compute_inverse_jacobian(chain: Chain, joints_rad: Array) -> Array:
    return np.asarray(np.linalg.pinv(compute_jacobian(chain, joints_rad)), float)[:, :3]


def compute_peak_derivatives(joints_rad: Array, step_s: float) -> Array:
    """Return each joint's peak speed, acceleration and jerk, for angles sampled every `step_s`."""
    return np.array([np.abs(np.diff(joints_rad, n, axis=0)).max(axis=0) / step_s**n for n in (1, 2, 3)])


def solve_joint_path(name: str, chain: Chain, start_rad: Array, offsets_m: Array) -> Array:
    """Return the joint angles that move the tip through `offsets_m` from its position at `start_rad`."""
    joints_rad = np.zeros((len(offsets_m) + 1, len(start_rad)))
    joints_rad[0] = start_rad
    chain["posture_rad"] = start_rad
    if (reached_count := _solve_path_points(chain, np.ascontiguousarray(offsets_m), joints_rad, _IK_ITERATIONS)) < len(
        offsets_m
    ):
        distance_mm = 1e3 * np.linalg.norm(offsets_m[reached_count])
        raise InputError(f"{name}: a point {distance_mm:.0f} mm from its start is out of reach; check its unit")
    return joints_rad[1:]


@kernel
def _solve_path_points(chain: Chain, offsets_m: Array, joints_rad: Array, iterations: int) -> int:
    start_m, attitude = compute_forward_kinematics(chain, joints_rad[0])
    for index in range(len(offsets_m)):
        for joint in range(joints_rad.shape[1]):
            joints_rad[index + 1, joint] = joints_rad[index, joint]
        tip_m = add(start_m, to_vector(offsets_m[index]), 1.0)
        if not solve_inverse_kinematics(chain, joints_rad[index + 1], tip_m, attitude, iterations) < REACH_TOLERANCE_M:
            return index
    return len(offsets_m)
