"""The part of the limit stage that only an arm has: the clearance from the tissue that the camera measures."""

import math

from ....models.arm.kinematics import compute_forward_kinematics, compute_marker_position
from ....models.geometry import norm
from ....models.kernel import kernel
from ...ipc.subscriptions import TopicState
from ..manipulator.keep_out import CameraRegistration, update_camera_sphere
from ..manipulator.limits import LimiterState
from .records import ArmRecord


@kernel(_nrt=False)
def update_camera_limit(limiter_state: LimiterState, registration: CameraRegistration, record: ArmRecord) -> None:
    """Call before `apply_limits`. Of `record`, it reads the time, the reading and the topic `servo`."""
    chain = limiter_state["chain"]
    reading = record["reading"]
    tip_m, attitude = compute_forward_kinematics(chain, reading["position_rad"][:])
    marker_m = compute_marker_position(chain, tip_m, attitude)
    if math.isfinite(norm(marker_m)) and record["servo_state"] != TopicState.INVALID.value:
        update_camera_sphere(
            limiter_state["keep_out"], registration, record["servo"], reading["stamp_ns"], marker_m, record["due_ns"]
        )
