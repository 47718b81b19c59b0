"""The other arms of a rig: where an arm's record holds their bodies, and how far its tip stays from each."""

import math
from typing import NamedTuple

from ....configs.arms import ArmConfig, ManipulatorConfig, TissueConfig
from ....configs.camera import Camera
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig

_MIN_BASE_DISTANCE_M = 0.05


class Peer(NamedTuple):
    field: str
    config: ManipulatorConfig | None
    clearance_m: float
    backbone_field: str | None = None
    """Receives the shape of the continuum robot that the peer carries, if there is one."""

    @property
    def state_field(self) -> str:
        return f"{self.field}_state"


def get_body_field(config: ManipulatorConfig) -> str:
    """Return the field in which `config`'s loop publishes its own body."""
    return f"{config.kind}_body"


def list_peers(rig: Rig, config: ManipulatorConfig) -> list[Peer]:
    """The first is the first device of the other kind, in `arm_body` or `tissue_body`, or else a peer without `config`.

    Any others are in `peer_body_1`, `peer_body_2` and so on, in the order of the rig.
    """
    other_type = TissueConfig if isinstance(config, ArmConfig) else ArmConfig
    first = next(iter(rig.find_devices(other_type).values()), None)
    peers = [Peer(f"{other_type.KIND}_body", first, _get_clearance_m(config, first) if first else 0.0)]
    for other in rig.find_devices(ManipulatorConfig).values():
        if other is not first and other.name != config.name:
            peers.append(Peer(f"peer_body_{len(peers)}", other, _get_clearance_m(config, other)))
    return [
        peer._replace(backbone_field=f"{peer.field}_backbone")
        if peer.config and find_mounted_robot(rig, peer.config)
        else peer
        for peer in peers
    ]


def get_link_clearance_m(config: ManipulatorConfig, peer: Peer) -> float:
    return max(config.link_clearance_m, peer.config.link_clearance_m if peer.config else 0.0)


def is_contact_pair(rig: Rig, *pair: ManipulatorConfig | None) -> bool:
    """Return whether one of the two is an arm, and the other is the tissue that the camera measures."""
    camera = rig.select_device(Camera)
    tissue_name = (camera and camera.tissue) or next(iter(rig.find_devices(TissueConfig)), None)
    has_arm = any(isinstance(config, ArmConfig) for config in pair)
    return has_arm and any(config and config.name == tissue_name for config in pair)


def _get_clearance_m(*pair: ManipulatorConfig) -> float:
    return max(config.clearance_m for config in [arm for arm in pair if isinstance(arm, ArmConfig)] or pair)


def check_base_pose(rig: Rig, config: ManipulatorConfig) -> None:
    """Raise `ValueError` if `config` is the first arm and not at the origin, or shares an earlier device's position."""
    for other in rig.find_devices(ManipulatorConfig).values():
        if other.name == config.name:
            break
        # A recording holds every key, and must open whatever its tissue's `base_m` was.
        is_recorded = config.model_fields_set >= {"base_m", "wrist_length_m", "latency_s", "vendor_limits"}
        if math.dist(config.base_position_m, other.base_position_m) < _MIN_BASE_DISTANCE_M and not is_recorded:
            raise ValueError(
                f"{config.name}.base_position_m: {config.name} and {other.name} both stand at "
                f"{list(other.base_position_m)}; give the position of each base in the world frame"
            )
    if config.name == next(iter(rig.find_devices(ArmConfig)), None):
        for key in ("base_position_m", "base_rpy_rad"):
            if any(getattr(config, key)):
                raise ValueError(f"{config.name}.{key}: must be zero, because the first arm's base is the world frame")
