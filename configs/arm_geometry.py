"""Properties of an arm that are derived once, while a rig is validated: its singular angles and its default poses.

These use NumPy on batches of poses, because validation runs in processes that must not wait for a kernel to compile.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from .arm_model import ArmModel, Array

_SINGULARITY_SAMPLE_COUNT = 720
_MAX_SINGULAR_RATIO = 0.02
_Z_AXIS = np.array([0.0, 0.0, 1.0])
_START_DIRECTIONS = (-_Z_AXIS, np.array([0.8, 0.0, -0.6]))
_SEED_COUNT = 48
_ITERATION_COUNT = 70
_CENTRING_ITERATION_COUNT = 45
_MAX_STEP_RAD = 0.4
_JOINT_MARGIN_RAD = 0.2
_MIN_SINGULAR_VALUE = 0.03
# Lengths below are fractions of the arm's length.
_START_FLANGE_POSITION = (0.45, 0.0, 0.2)
_MIN_TIP_HEIGHT = 0.05
_PARK_LIFT = 0.12
_WORKSPACE_HALF_SIZE = (0.3, 0.4, 0.4)
_TABLE_MARGIN_M = 0.02


class LinkPoses(NamedTuple):
    """For a batch of joint angles, in the base's frame."""

    origins_m: Array
    """Of each joint, and then the flange."""
    flange_rotation: Array
    jacobian: Array
    """The flange's linear velocity in arm lengths, and then its angular velocity."""


def compute_arm_length_m(model: ArmModel) -> float:
    """Return the sum of the links' lengths from the second joint on."""
    return float(np.linalg.norm(model.link_offsets_m[2:], axis=1).sum())


def compute_link_poses(model: ArmModel, joints_rad: Array) -> LinkPoses:
    """`joints_rad` has shape (pose_count, joint_count)."""
    link_rotations = Rotation.from_quat(model.link_rotations).as_matrix()
    rotation = np.tile(link_rotations[0], (len(joints_rad), 1, 1))
    origins = [np.tile(model.link_offsets_m[0], (len(joints_rad), 1))]
    axes = []
    for link, angles_rad in enumerate((joints_rad + model.zero_rad).T, 1):
        axes.append(rotation[:, :, 2])
        rotation = rotation @ Rotation.from_rotvec(np.outer(angles_rad, _Z_AXIS)).as_matrix()
        origins.append(origins[-1] + rotation @ model.link_offsets_m[link])
        rotation = rotation @ link_rotations[link]
    origins_m = np.stack(origins, axis=1)
    angular = np.stack(axes, axis=1)
    linear = np.cross(angular, origins_m[:, -1:] - origins_m[:, :-1]) / compute_arm_length_m(model)
    return LinkPoses(origins_m, rotation, np.concatenate([linear, angular], axis=2).mT)


def find_singular_angles(model: ArmModel) -> Array:
    """Return `ArmModel.singular_rad`: where the manipulability vanishes in each of several arbitrary poses."""
    angles_rad = np.linspace(0, 2 * np.pi, _SINGULARITY_SAMPLE_COUNT, endpoint=False)
    poses_rad = np.random.default_rng(0).uniform(-np.pi, np.pi, (4, 1, model.joint_count))
    singular_rad = np.full(model.joint_count, np.nan)
    for joint in range(1, model.joint_count - 1):  # the first and the last do not change the manipulability
        joints_rad = np.where(np.arange(model.joint_count) == joint, angles_rad[:, None], poses_rad)
        jacobian = compute_link_poses(model, joints_rad.reshape(-1, model.joint_count)).jacobian
        manipulability = np.sqrt(np.abs(np.linalg.det(jacobian @ jacobian.mT))).reshape(len(poses_rad), -1)
        if manipulability.max() < 1e-6:
            raise ValueError("its joints cannot move the flange in all six directions; check their axes and origins")
        ratios = manipulability / manipulability.max(axis=1, keepdims=True)
        ratios = ratios.reshape(-1, _SINGULARITY_SAMPLE_COUNT // 2).max(axis=0)
        if ratios.min() < _MAX_SINGULAR_RATIO:
            singular_rad[joint] = angles_rad[ratios.argmin()]
    return singular_rad


def find_start_pose(model: ArmModel, tool_m: Array) -> Array:
    """Return joint angles with the flange along the base's x, elbow up and away from every limit.

    The flange's z points down if it can. Otherwise the last joint's axis does, or either points forward and down.
    """
    length_m = compute_arm_length_m(model)
    flange_m = model.link_offsets_m[0] + length_m * np.array(_START_FLANGE_POSITION)
    flange_m[2] = max(flange_m[2], model.link_offsets_m[0, 2] + tool_m[2] + _MIN_TIP_HEIGHT * length_m)
    centre_rad = _compute_range_centre(model)
    seeds_rad = centre_rad + np.random.default_rng(0).uniform(-2, 2, (_SEED_COUNT, model.joint_count))
    last_axis = Rotation.from_quat(model.link_rotations[-1]).apply(_Z_AXIS, inverse=True)
    for direction, axis in itertools.product(_START_DIRECTIONS, (_Z_AXIS, last_axis, -last_axis)):
        joints_rad, residuals = _solve_flange_pose(model, seeds_rad, centre_rad, flange_m, axis, direction)
        poses = compute_link_poses(model, joints_rad)
        heights = (poses.origins_m[:, 1:, 2] - model.link_offsets_m[0, 2]) / length_m
        min_singular_values = np.linalg.svd(poses.jacobian, compute_uv=False)[:, -1]
        is_usable = (residuals < 1e-3) & (heights.min(axis=1) > -0.01) & (min_singular_values > _MIN_SINGULAR_VALUE)
        if is_usable.any():
            distances_rad = np.linalg.norm(joints_rad - centre_rad, axis=1)
            scores = 4 * heights.mean(axis=1) + min_singular_values - 0.1 * distances_rad
            return joints_rad[np.where(is_usable, scores.round(3), -np.inf).argmax()]
    raise ValueError("no pose in front of its base was found within the joint limits")


def find_park_pose(model: ArmModel, start_rad: Array) -> Array:
    """Return joint angles that raise the tool along the base's z from `start_rad`, as far as the limits allow."""
    start = compute_link_poses(model, start_rad[None])
    flange_m = start.origins_m[0, -1] + _PARK_LIFT * compute_arm_length_m(model) * _Z_AXIS
    return _solve_flange_pose(model, start_rad[None], start_rad, flange_m, _Z_AXIS, start.flange_rotation[0, :, 2])[0][
        0
    ]


def compute_workspace(model: ArmModel, tips_m: Array, table_m: float) -> tuple[Array, Array]:
    """Return the corners of a box around the first of `tips_m` that holds them all, and is above the table."""
    half_size_m = compute_arm_length_m(model) * np.array(_WORKSPACE_HALF_SIZE)
    lower_m = tips_m[0] - half_size_m
    lower_m[2] = max(lower_m[2], table_m + _TABLE_MARGIN_M)
    margin_m = half_size_m / 10
    upper_m = np.maximum(tips_m[0] + half_size_m, tips_m.max(axis=0) + margin_m)
    return np.minimum(lower_m, tips_m.min(axis=0) - margin_m), upper_m


def _compute_range_centre(model: ArmModel) -> Array:
    return (np.maximum(model.lower_rad, -2 * np.pi) + np.minimum(model.upper_rad, 2 * np.pi)) / 2


def _solve_flange_pose(
    model: ArmModel, joints_rad: Array, preferred_rad: Array, flange_m: Array, axis: Array, direction: Array
) -> tuple[Array, Array]:
    """Move each row of `joints_rad` until the flange is at `flange_m` with its `axis` along `direction`.

    The remaining freedom brings the joints near `preferred_rad`. Returns the angles and their residual errors.
    """
    margin_rad = np.minimum(_JOINT_MARGIN_RAD, (model.upper_rad - model.lower_rad) / 4)
    for iteration in range(_ITERATION_COUNT):
        poses = compute_link_poses(model, joints_rad)
        axes = poses.flange_rotation @ axis
        position_errors = (flange_m - poses.origins_m[:, -1]) / compute_arm_length_m(model)
        errors = np.hstack([position_errors, direction - axes])[:, :, None]
        axis_jacobian = np.cross(poses.jacobian[:, 3:], axes[:, :, None], axis=1)
        jacobian = np.concatenate([poses.jacobian[:, :3], axis_jacobian], axis=1)
        centring_rad = 0.3 * (iteration < _CENTRING_ITERATION_COUNT) * (preferred_rad - joints_rad)[:, :, None]
        normal_matrix = jacobian.mT @ jacobian + 1e-3 * np.eye(model.joint_count)
        step_rad = centring_rad + np.linalg.solve(normal_matrix, jacobian.mT @ (errors - jacobian @ centring_rad))
        step_rad /= np.maximum(1, np.abs(step_rad).max(axis=1, keepdims=True) / _MAX_STEP_RAD)
        joints_rad = np.clip(joints_rad + step_rad[:, :, 0], model.lower_rad + margin_rad, model.upper_rad - margin_rad)
    return joints_rad, np.linalg.norm(errors[:, :, 0], axis=1)
