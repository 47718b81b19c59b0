"""The frames of a continuum robot on an arm, as 4 x 4 transforms. No kernel is called, so any process may use them."""

import numpy as np
from scipy.spatial.transform import Rotation

from ..configs.arm_defaults import make_base_transform
from ..configs.arm_geometry import compute_link_poses
from ..configs.arms import ArmConfig
from ..configs.continuum import Continuum
from ..configs.mounting import find_carrier
from ..configs.rig import Rig
from ..models.kernel import Array
from .arm import build_arm_model


def _build_base_transform(config: ArmConfig | Continuum) -> Array:
    return make_base_transform(config.base_position_m, config.base_rpy_rad).as_matrix()


def build_flange_from_base(config: Continuum) -> Array:
    """Return the pose of a mounted robot's base in the flange's frame."""
    return _build_base_transform(config)


def compute_start_flange_pose(arm: ArmConfig) -> Array:
    """Return the pose of the flange in the world frame, at `arm.start_rad`."""
    poses = compute_link_poses(build_arm_model(arm), np.array([arm.start_rad]))
    arm_from_flange = np.eye(4)
    arm_from_flange[:3, :3] = poses.flange_rotation[0]
    arm_from_flange[:3, 3] = poses.origins_m[0, -1]
    return _build_base_transform(arm) @ arm_from_flange


def fix_base_at_start_pose(rig: Rig, config: Continuum) -> Continuum:
    """Return the robot with a fixed base that equals `config` while its arm is at `start_rad`."""
    arm = find_carrier(rig, config)
    return fix_base_at_flange_pose(config, compute_start_flange_pose(arm)) if arm else config


def fix_base_at_flange_pose(config: Continuum, world_from_flange: Array) -> Continuum:
    """Return the robot with a fixed base that equals the mounted `config` while the flange has that pose."""
    world_from_base = world_from_flange @ build_flange_from_base(config)
    rpy_rad = Rotation.from_matrix(world_from_base[:3, :3]).as_euler("xyz", suppress_warnings=True)
    return config.model_copy(
        update={
            "mounted_on": None,
            "base_position_m": tuple(world_from_base[:3, 3].tolist()),
            "base_rpy_rad": tuple(rpy_rad.tolist()),
            "sim": config.sim.model_copy(update={"plant": "rod"}),
        }
    )
