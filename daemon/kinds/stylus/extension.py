"""The stylus's part of the supervisor: a client sets the pose of a simulated stylus."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arms import StylusConfig
from ....configs.errors import InputError
from ....hal.stylus import HAND
from ...api.messages import HandRequest
from ...ipc.errors import StateError
from ...supervisor.client_connection import ClientConnection
from ...supervisor.extension import RequestHandler, SupervisorExtension
from ...supervisor.motion_requests import check_finite


class StylusExtension(SupervisorExtension):
    def get_handlers(self) -> Mapping[type, RequestHandler]:
        return {HandRequest: self._set_hand_pose}

    def _set_hand_pose(self, request: HandRequest, client: ClientConnection) -> None:
        supervisor = self.supervisor
        config = supervisor.rig.select_device(StylusConfig, request.stylus, "the stylus's name")
        if config is None or config.is_real:
            raise InputError(f"{config.name} is no simulated stylus" if config else "this rig has no simulated stylus")
        arm = supervisor.robots[supervisor.proxies[config.name].robot_name]
        if arm.find_owner() not in (None, client):
            raise StateError(f"another client commands {arm.name}, and the stylus steers it")
        check_finite("the hand's pose", request.position + request.rotation_vector)
        now_ns = supervisor.clock.now_ns()
        rotation = Rotation.from_rotvec(request.rotation_vector).as_matrix()
        hand = np.array((now_ns, request.position, rotation, request.buttons), HAND)
        supervisor.rings[config.qualify_name("hand")].write(now_ns, hand.tobytes())
