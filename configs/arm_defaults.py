"""The defaults of an arm's table that depend on its model and on its base pose."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from .arm_geometry import compute_link_poses, compute_workspace, find_park_pose, find_start_pose
from .arm_model import ArmModel, Array
from .section import Vector3

_DECIMAL_COUNT = 5


def make_base_transform(position_m: Vector3, rpy_rad: Vector3) -> RigidTransform:
    return RigidTransform.from_components(position_m, Rotation.from_euler("xyz", rpy_rad))


def transform_workspace(world_from_base: RigidTransform, lower_m: Vector3, upper_m: Vector3) -> dict[str, Any]:
    """Return the keys of the world's box that bounds a box in the base's frame."""
    corners_m = world_from_base.apply(list(itertools.product(*zip(lower_m, upper_m, strict=True))))
    return _round_values(workspace_lower_m=corners_m.min(axis=0), workspace_upper_m=corners_m.max(axis=0))


def derive_defaults(
    model: ArmModel,
    world_from_base: RigidTransform,
    tool_m: Vector3,
    table_m: float,
    given: Mapping[str, Sequence[float]],
) -> dict[str, Any]:
    """Return the poses and the workspace of `model`. `given` holds the joint angles that the table sets, by key."""
    model = dataclasses.replace(
        model,
        lower_rad=np.maximum(model.lower_rad, given.get("lower_rad", -np.inf)),
        upper_rad=np.minimum(model.upper_rad, given.get("upper_rad", np.inf)),
    )
    start_rad = np.array(given.get("start_rad") or find_start_pose(model, np.array(tool_m)))
    park_rad = np.array(given.get("park_rad") or find_park_pose(model, start_rad))
    poses = compute_link_poses(model, np.array([start_rad, park_rad]))
    tips_m = world_from_base.apply(poses.origins_m[:, -1] + poses.flange_rotation @ tool_m)
    points_m = np.vstack([tips_m[0], world_from_base.apply(poses.origins_m[0, 1:])])
    if "start_rad" not in given and points_m[:, 2].min() < table_m:
        raise ValueError(f"the default start pose is below table_m = {table_m:g}")
    lower_m, upper_m = compute_workspace(model, tips_m, table_m)
    return _round_values(start_rad=start_rad, park_rad=park_rad, workspace_lower_m=lower_m, workspace_upper_m=upper_m)


def _round_values(**arrays: Array) -> dict[str, Any]:
    return {key: tuple((array.round(_DECIMAL_COUNT) + 0.0).tolist()) for key, array in arrays.items()}
