"""The pose of a continuum robot's base at any time of a recording."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.continuum import Continuum
from ...models.kernel import Array
from .signals import Rows, SignalSource, interpolate_columns


def list_base_fields(config: Continuum) -> dict[str, list[str]]:
    """Return the fields that `interpolate_base_poses` reads, by topic."""
    return {config.mounted_on: ["flange"]} if config.mounted_on else {}


def interpolate_base_poses(
    source: SignalSource, config: Continuum, context: Rows, time_s: Array
) -> tuple[Array, Rotation]:
    """Return the base's positions and attitudes in the world frame. A mounted robot's are by its arm's encoders.

    A position is NaN where the arm has no record.
    """
    attitude = Rotation.from_euler("xyz", config.base_rpy_rad)
    if not config.mounted_on:
        return np.array(config.base_position_m), attitude
    poses = np.full((len(time_s), 7), np.nan)
    if (ticks := context.get(config.mounted_on)) is not None:
        flanges = ticks["flange"][ticks["flange"]["stamp_ns"] > 0]
        columns = np.hstack([flanges["measured_m"], flanges["measured_attitude"]])
        poses = interpolate_columns(source.convert_to_seconds(flanges["stamp_ns"]), columns, time_s)
    flange_attitudes = convert_to_rotations(poses[:, 3:])
    return poses[:, :3] + flange_attitudes.apply(config.base_position_m), flange_attitudes * attitude


def convert_to_rotations(quaternions: Array) -> Rotation:
    """A row that is zero or NaN, as before a device's first sample, becomes the identity."""
    is_valid = np.linalg.norm(quaternions, axis=1, keepdims=True) > 0
    return Rotation.from_quat(np.where(is_valid, quaternions, (0.0, 0.0, 0.0, 1.0)))
