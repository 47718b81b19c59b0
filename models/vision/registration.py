"""Rigid transforms as 4 x 4 matrices, each named `target_from_source`."""

import numpy as np
from numpy.typing import ArrayLike

from ..kernel import Array


def make_transform(rotation: ArrayLike, translation_m: ArrayLike) -> Array:
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = translation_m
    return transform


def invert_transform(transform: Array) -> Array:
    return make_transform(transform[:3, :3].T, -transform[:3, 3] @ transform[:3, :3])


def transform_points(target_from_source: Array, points_m: ArrayLike) -> Array:
    """Points lie along the last axis."""
    return np.asarray(points_m) @ target_from_source[:3, :3].T + target_from_source[:3, 3]


def find_nearest_rotation(matrix: Array) -> Array:
    """Return the nearest proper rotation. A plain SVD can return a reflection for coplanar or noisy points."""
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1.0, 1.0, np.linalg.det(u @ vt)]) @ vt


def fit_rigid_transform(source_m: Array, target_m: Array) -> Array:
    """Return the least-squares `target_from_source` for corresponding rows of points (Kabsch)."""
    source_centre = source_m.mean(axis=0)
    target_centre = target_m.mean(axis=0)
    rotation = find_nearest_rotation((target_m - target_centre).T @ (source_m - source_centre))
    return make_transform(rotation, target_centre - rotation @ source_centre)


def compute_rotation_angle(first: Array, second: Array) -> float:
    """Return the rotation angle in rad between `first` and `second`, each a transform or a rotation matrix."""
    chord = np.linalg.norm(first[:3, :3] - second[:3, :3]) / np.sqrt(8)
    return float(2 * np.arcsin(min(chord, 1.0)))


def make_look_at_transform(position_m: ArrayLike, target_m: ArrayLike) -> Array:
    """`world_from_camera` of an upright camera (x right, y down, z forward) in a world whose z is up."""
    forward = np.subtract(target_m, position_m, dtype=float)
    right = np.cross(forward, (0.0, 0.0, 1.0)) if forward[:2].any() else np.array([1.0, 0.0, 0.0])
    axes = np.column_stack([right, np.cross(forward, right), forward])
    return make_transform(axes / np.linalg.norm(axes, axis=0), position_m)
