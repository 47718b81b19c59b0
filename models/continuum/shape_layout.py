"""A first estimate from a log of where the tendons lie and of the log's frame, and whether the log determines them."""

import math
from dataclasses import dataclass

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array

_MIN_POSES_PER_JOINT = 12
_POSE_RESOLUTION_RAD = 0.02
_MIN_SPREAD_RAD = 0.03  # the standard deviation of the bends, in the direction that the log excites least
_MAX_BEND_RAD = 2 * math.pi
_MAX_STRETCH_RAD = 1.0  # times the tendons' radius
_SMALL_BEND_RAD = 0.7
_SLACK_RAD = 0.2
_MAX_GAIN_RATIO = 3.0
_MAX_BASE_TILT_RAD = math.radians(15)
_MAX_BASE_OFFSET_FRACTION = 0.2  # of the robot's length


@dataclass(frozen=True)
class ShapeLog:
    displacements_m: Array
    """(rows, motors), in order of time. Positive winds in."""
    tips_m: Array
    """(rows, 3), NaN where the tip was not measured."""

    @property
    def has_tip(self) -> np.ndarray:
        return np.isfinite(self.tips_m).all(axis=1)


@dataclass(frozen=True)
class TendonLayout:
    tendon_angles_rad: Array
    log_from_base: Array
    """3 x 4. Exactly the identity if the log is in the base frame."""


def estimate_layout(
    log: ShapeLog, passages: Array, encoder_map: Array, angles_rad: Array, radii_m: Array, lengths_m: Array
) -> TendonLayout:
    """Regress the tip on the bends that the rig's `angles_rad` imply, or raise `InputError` with what the log lacks."""
    wound_m = log.displacements_m[log.has_tip, : len(passages)]
    insertion_m = log.displacements_m[log.has_tip, len(passages) :]
    tips_m = log.tips_m[log.has_tip]
    bends = wound_m @ encoder_map.T
    segment_count = len(lengths_m)
    _check_pose_count(bends)
    sums = bends.reshape(-1, segment_count, 2).cumsum(axis=1)
    owners = passages.sum(axis=1).astype(int) - 1
    directions = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    surplus_rad = wound_m / radii_m - (sums[:, owners] * directions).sum(axis=2)
    _check_excitation(bends, surplus_rad)

    # Only small bends with taut tendons are linear.
    bend_squares = (sums**2).sum(axis=2)
    weights = 1 / (1 + bend_squares.max(axis=1) / _SMALL_BEND_RAD**2)
    weights /= 1 + ((surplus_rad.min(axis=1) - np.median(surplus_rad.min(axis=1))) / _SLACK_RAD) ** 2
    regressors = np.column_stack([sums.reshape(len(sums), -1), np.ones(len(sums)), bend_squares, insertion_m])
    gains = np.linalg.lstsq(weights[:, None] * regressors, weights[:, None] * tips_m)[0]
    lateral_m = gains[: 2 * segment_count]
    straight_m = gains[2 * segment_count]
    levers_m = (lengths_m + np.append(lengths_m[1:], 0.0)) / 2  # the tip's motion per sum of bends
    _check_gains(np.linalg.norm(lateral_m.reshape(segment_count, 6), axis=1) / math.sqrt(2) / levers_m)

    z_axis = np.linalg.svd(lateral_m)[2][-1]
    shortening_m = gains[2 * segment_count + 1 : 3 * segment_count + 1].sum(axis=0)
    z_axis *= -math.copysign(1.0, shortening_m @ z_axis)  # bending draws the tip toward the base
    origin_m = straight_m - lengths_m.sum() * z_axis
    is_base_frame = (
        z_axis[2] > math.cos(_MAX_BASE_TILT_RAD)
        and np.linalg.norm(origin_m) < _MAX_BASE_OFFSET_FRACTION * lengths_m.sum()
    )
    log_from_base = np.eye(3, 4)
    if not is_base_frame:  # the first tendon keeps the rig's angle
        first_axis = directions[0] @ lateral_m[:2]
        first_axis -= first_axis @ z_axis * z_axis
        first_axis /= np.linalg.norm(first_axis)
        x_axis = directions[0, 0] * first_axis - directions[0, 1] * np.cross(z_axis, first_axis)
        log_from_base = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis, origin_m])

    # The nearest rotation or reflection of each segment's tendons.
    left, _, right = np.linalg.svd((lateral_m @ log_from_base[:, :2]).reshape(segment_count, 2, 2))
    fitted = np.einsum("ti,tij->tj", directions, (left @ right)[owners])
    return TendonLayout(np.arctan2(fitted[:, 1], fitted[:, 0]), log_from_base)


def _check_pose_count(bends: Array) -> None:
    max_bend_rad = np.abs(bends).max(initial=0.0)
    if max_bend_rad > _MAX_BEND_RAD or 0 < max_bend_rad < _MIN_SPREAD_RAD:
        raise InputError(
            f"the displacements imply bends of up to {max_bend_rad:.2g} rad, where about 1 rad is needed; check their "
            "unit and tendons.radius_m"
        )
    pose_count = len(np.unique(np.rint(bends / _POSE_RESOLUTION_RAD) + 0.0, axis=0))
    if pose_count < (min_count := _MIN_POSES_PER_JOINT * bends.shape[1]):
        raise InputError(
            f"it has {pose_count} distinct poses with a measured tip, and {min_count} are needed to determine the model"
        )


def _check_excitation(bends: Array, surplus_rad: Array) -> None:
    if surplus_rad.max() > _MAX_STRETCH_RAD and surplus_rad.max() > -2 * surplus_rad.min():
        raise InputError(
            "a segment's tendons all wind in by more than they can stretch; positive must wind in, and the columns "
            "must go segment by segment"
        )
    for segment in range(bends.shape[1] // 2):
        spreads_rad = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(bends[:, 2 * segment : 2 * segment + 2].T))))
        if spreads_rad[0] < _MIN_SPREAD_RAD:
            extent = "in only one plane" if spreads_rad[1] >= _MIN_SPREAD_RAD else "hardly at all"
            raise InputError(
                f"segment {segment + 1} bends {extent}, which does not determine the model; bend it in every direction"
            )
    variances, directions = np.linalg.eigh(np.cov(bends.T))
    if variances[0] < _MIN_SPREAD_RAD**2:
        first, second = sorted(np.argsort(np.hypot(*directions[:, 0].reshape(-1, 2).T))[-2:] + 1)
        raise InputError(
            f"segments {first} and {second} only bend together, which does not determine the model; bend each alone"
        )


def _check_gains(gain_ratios: Array) -> None:
    for segment, ratio in enumerate(gain_ratios):
        if not 1 / _MAX_GAIN_RATIO < ratio < _MAX_GAIN_RATIO:
            raise InputError(
                f"the tendons of segment {segment + 1} move the tip {ratio:.2g} times as far as the rig predicts; "
                "check the units, the order of the columns, backbone.length_m and tendons.radius_m, and include rows "
                "in which all tendons are taut"
            )
