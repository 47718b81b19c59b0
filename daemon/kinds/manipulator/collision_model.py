"""Keeps the bodies in an arm's limit stage current: its own, and those of the peers that it can reach."""

import math
from collections.abc import Sequence

from ....configs.arm_model import ArmModel
from ....configs.arms import ArmConfig, ManipulatorConfig
from ....configs.errors import InputError
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ....hal.arm import build_arm_model, build_kinematic_chain
from ....models.arm.kinematics import allocate_arm_record
from ...ipc.subscriptions import TopicState
from .bodies import build_body, update_backbone
from .keep_out import CAMERA_SPHERE, update_peer_spheres
from .limits import LimiterState
from .link_limits import MAX_OBSTACLE_COUNT, PeerBody, update_obstacles
from .peers import Peer, get_link_clearance_m, is_contact_pair
from .records import RecordViews
from .surface_extent import SurfaceExtent, make_surface_extent
from .tool_limits import update_tool_limits

_INVALID = TopicState.INVALID.value


class CollisionModel:
    def __init__(self, rig: Rig, config: ManipulatorConfig, arm_model: ArmModel, peers: Sequence[Peer]) -> None:
        chain = build_kinematic_chain(config, arm_model)
        self._peers = peers
        self._is_contact_pair = [is_contact_pair(rig, config, peer.config) for peer in peers]
        self._surfaces = _build_surfaces(rig, config, peers)
        self._link_clearances_m = [get_link_clearance_m(config, peer) for peer in peers]
        self._body = build_body(config, arm_model, chain, find_mounted_robot(rig, config))
        self.carries_rod = bool(self._body["rod_index"])
        self._obstacle_count = 0
        self._peer_bodies: dict[int, PeerBody] = {}
        for peer_index, peer in enumerate(peers):
            if peer.config is None:
                continue
            peer_body = _build_peer_body(rig, peer.config)
            range_m = self._body["reach_m"] + peer_body["body"]["reach_m"]
            gap_m = math.dist(chain["base_m"], peer_body["chain"]["base_m"]) - range_m
            if gap_m < max(peer.clearance_m, self._link_clearances_m[peer_index]):
                peer_body["peer_index"] = peer_index
                peer_body["first_obstacle"] = self._obstacle_count
                self._obstacle_count += peer_body["body"]["count"]
                self._peer_bodies[peer_index] = peer_body
        if self._obstacle_count > MAX_OBSTACLE_COUNT:
            raise InputError(
                f"{config.name}: the {len(self._peer_bodies)} arms within its reach have {self._obstacle_count} "
                f"capsules, and the limit is {MAX_OBSTACLE_COUNT}"
            )

    def start(self, limiter_state: LimiterState) -> None:
        """Add the bodies to a new `limiter_state`, which must already have its port, and forget where peers were."""
        self._keep_out = limiter_state["keep_out"]
        self._keep_out["is_contact_pair"][: len(self._peers)] = self._is_contact_pair
        for index, surface in self._surfaces.items():
            self._keep_out["surfaces"][index] = surface
        self._limits = limits = limiter_state["links"]
        self._obstacles = limits["obstacles"]
        limits["body"] = self._body
        self._own_body = limits["body"]
        self._chain = limiter_state["chain"]
        limits["link_clearances_m"][: len(self._peers)] = self._link_clearances_m
        limits["obstacle_count"] = self._obstacle_count
        for peer_body in self._peer_bodies.values():
            peer_body["has_reported"] = False
        self._tool_limits = tool_limits = limiter_state["tool_limits"]
        tool_limits["lower_m"] = limiter_state["lower_m"]
        tool_limits["upper_m"] = limiter_state["upper_m"]
        tool_limits["table_m"] = limiter_state["table_m"] + self._body["radii_m"][self._body["rod_index"]]
        tool_limits["port_m"] = limiter_state["port"]["geometry"]["position_m"]
        tool_limits["port_direction"] = limiter_state["port"]["geometry"]["direction"]

    def read_topics(self, views: RecordViews) -> None:
        """Call before the limit stage runs or checks a move."""
        if self.carries_rod:
            assert views.backbone
            update_backbone(self._own_body, views.backbone.message, views.backbone.state[0])
        for peer_index, (message, state_view), backbone in views.peer_bodies:
            topic_state = state_view[0]
            if topic_state != _INVALID:
                update_peer_spheres(self._keep_out, peer_index, message)
            if (peer_body := self._peer_bodies.get(peer_index)) is not None:
                if backbone:
                    update_backbone(peer_body["body"], backbone.message, backbone.state[0])
                update_obstacles(self._obstacles, peer_body, message, topic_state)

    def publish_tool_limits(self, views: RecordViews) -> None:
        """Call after the limit stage of an arm that carries a continuum robot."""
        update_tool_limits(self._tool_limits, self._limits, self._keep_out, self._chain, views.own_body)
        views.record["tool_limits"] = self._tool_limits  # type: ignore[typeddict-unknown-key]


def _build_surfaces(rig: Rig, config: ManipulatorConfig, peers: Sequence[Peer]) -> dict[int, SurfaceExtent]:
    """Return the extents that are not points, by their index in `KeepOutSpheres.surfaces`."""
    surfaces = {}
    if isinstance(config, ArmConfig) and config.contact:
        surfaces[CAMERA_SPHERE] = make_surface_extent(config.contact, config.contact.surface_offset_m)
    for index, peer in enumerate(peers, 1):
        arm = config if isinstance(config, ArmConfig) else peer.config
        if (
            isinstance(arm, ArmConfig)
            and arm.contact
            and peer.clearance_m
            and is_contact_pair(rig, config, peer.config)
        ):
            surfaces[index] = make_surface_extent(arm.contact)
            if arm is not config:  # the tissue's point keeps out of the mirror image, around the tool's tip
                surfaces[index]["normal"] *= -1
    return surfaces


def _build_peer_body(rig: Rig, config: ManipulatorConfig) -> PeerBody:
    arm_model = build_arm_model(config)
    peer_body = allocate_arm_record(PeerBody, config.joint_count)
    peer_body["chain"] = build_kinematic_chain(config, arm_model)
    peer_body["body"] = build_body(config, arm_model, peer_body["chain"], find_mounted_robot(rig, config))
    return peer_body
