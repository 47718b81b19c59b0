"""The limits on a mounted robot's shape, and the backbone that it publishes for the arms' limit stages.

The tensions' limit stage cannot keep a shape out of a region. So each step of the setpoint is checked here: if the rod
would stop further inside a limit than it is, the step is replaced by braking.
"""

from typing import Annotated, TypedDict

from ....configs.continuum import Continuum
from ....hal.records import allocate_record
from ....hal.tendon_rig import build_calibrated_shape
from ....models.continuum.link_algebra import LinkScalars, LinkVector
from ....models.continuum.robot import STAGE_M_PER_RAD, compute_levers_m
from ....models.continuum.routing import compute_link_moments
from ....models.continuum.setpoint_filter import ContinuumMode, brake_setpoints, clamp_magnitude
from ....models.continuum.shape import MAX_JOINTS, Shape, evaluate_shape, update_backbone
from ....models.geometry import add, rotate_vector, store_components, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, RecordArray, build_dtype
from ...ipc.subscriptions import TopicState
from ...ipc.tool_topics import BACKBONE_POINT_COUNT
from ..manipulator.rod_limits import find_rod_violation
from ..manipulator.violations import Violation
from .mounted import MountedRecord, MountState
from .state import ContinuumState

_MAX_PULL_LEAD_RAD = 0.05  # how far toward the equilibrium of streamed tensions the check looks
_TRACKING_MODES = (
    ContinuumMode.MOVING.value,
    ContinuumMode.PLAYING.value,
    ContinuumMode.STREAMING.value,
    ContinuumMode.FOLLOWING.value,
)


class ShapeLimiter(TypedDict):
    levers_m: LinkScalars  # the most that any point moves per rad of each link
    # Each pair is the pose now, and where the robot would stop.
    shapes: Annotated[RecordArray[Shape], 2]
    points_m: Annotated[Float64, 2, BACKBONE_POINT_COUNT, 3]  # in the flange's frame
    # The workspace.
    travel: LinkVector
    joints: Annotated[Float64, MAX_JOINTS]


def pack_shape_limiter(config: Continuum) -> ShapeLimiter:
    limiter: ShapeLimiter = allocate_record(build_dtype(ShapeLimiter))[0]
    lengths_m = [segment.backbone.length_m for segment in config.resolve_segments()]
    limiter["levers_m"][: len(lengths_m)] = compute_levers_m(lengths_m)
    limiter["levers_m"][len(lengths_m)] = STAGE_M_PER_RAD
    shape = build_calibrated_shape(config)
    for pose in range(2):
        limiter["shapes"][pose] = shape
    return limiter


@kernel(_nrt=False)
def publish_backbone(record: MountedRecord, state: ContinuumState, mount: MountState, limiter: ShapeLimiter) -> None:
    backbone = record["backbone"]
    backbone["stamp_ns"] = state["stamp_ns"]
    _store_backbone(state["tip"]["measured_shape"]["shape"], mount, backbone["points_m"])
    _compute_stopping_travel(state, limiter)
    margin_m = 0.0
    for link in range(state["link_count"]):
        margin_m += limiter["levers_m"][link] * abs(limiter["travel"][link])
    backbone["margin_m"] = margin_m


@kernel(_nrt=False)
def limit_setpoint(record: MountedRecord, state: ContinuumState, mount: MountState, limiter: ShapeLimiter) -> int:
    """Call after `update_setpoint`. Returns a `Violation`, after which streamed tensions must be ended."""
    if not (_is_pulling(state) or state["mode"] in _TRACKING_MODES) or not _compute_stopping_travel(state, limiter):
        return Violation.NONE.value
    violation = Violation.UNKNOWN_PEER.value
    if record["tool_limits_state"] == TopicState.OK and record["flange_state"] == TopicState.OK:
        _evaluate_poses(state, mount, limiter)
        violation = find_rod_violation(record["tool_limits"], limiter["points_m"][0], limiter["points_m"][1])
    if violation and not _is_pulling(state) and not state["sample_timed_out"]:
        for link in range(state["link_count"]):
            setpoint = state["setpoints"][link]
            setpoint["bend"] -= state["dt_s"] * setpoint["rate"]
            setpoint["rate"] -= state["dt_s"] * setpoint["acceleration"]
        brake_setpoints(state["setpoints"], state["link_count"], state["dt_s"])
    return violation


@kernel
def _is_pulling(state: ContinuumState) -> bool:
    return bool(state["mode"] == ContinuumMode.PULLING or state["has_pending_tensions"])


@kernel
def _compute_stopping_travel(state: ContinuumState, limiter: ShapeLimiter) -> bool:
    """Set `travel` to each link's motion if all brake together. Return whether any moves."""
    controller = state["controller"]
    observer = controller["observer"]
    travel = limiter["travel"]
    is_pulling = _is_pulling(state)
    if is_pulling:
        compute_link_moments(controller["routing"], state["streamed_n"], travel)
    braking_s = 0.0
    for link in range(state["link_count"]):
        rate = observer["rate"][link] if is_pulling else state["setpoints"][link]["rate"]
        braking_s = max(braking_s, abs(rate) / state["setpoints"][link]["max_acceleration_rad_s2"])
    for link in range(state["link_count"]):
        if is_pulling and link < state["segment_count"]:
            lead = (travel[link] - observer["steady_moment"][link]) / observer["model"]["stiffness_nm"][link]
            travel[link] = 0.5 * braking_s * observer["rate"][link] + clamp_magnitude(lead, _MAX_PULL_LEAD_RAD)
        else:
            travel[link] = (0.5 * braking_s + state["period_s"]) * state["setpoints"][link]["rate"]
    return is_pulling or braking_s > 0.0


@kernel
def _evaluate_poses(state: ContinuumState, mount: MountState, limiter: ShapeLimiter) -> None:
    joints = limiter["joints"]
    for pose in range(2):
        for link in range(state["link_count"]):
            bend = state["setpoints"][link]["bend"] + pose * limiter["travel"][link]
            if link < state["segment_count"]:
                joints[2 * link] = bend.real
                joints[2 * link + 1] = bend.imag
            else:
                joints[2 * link] = state["controller"]["routing"]["stage_centre_m"] + STAGE_M_PER_RAD * bend.real
        shape = limiter["shapes"][pose]
        store_components(shape["gravity_m_s2"], to_vector(mount["gravity_m_s2"]))
        evaluate_shape(shape, joints)
        _store_backbone(shape, mount, limiter["points_m"][pose])


@kernel
def _store_backbone(shape: Shape, mount: MountState, points_m: Array) -> None:
    stride = (update_backbone(shape) - 1) // (BACKBONE_POINT_COUNT - 1)
    for index in range(BACKBONE_POINT_COUNT):
        is_tip = index == BACKBONE_POINT_COUNT - 1
        point_m = to_vector(shape["tip_m"]) if is_tip else to_vector(shape["backbone_m"][index * stride])
        point_m = rotate_vector(to_quaternion(mount["base_attitude"]), point_m)
        store_components(points_m[index], add(to_vector(mount["base_m"]), point_m, 1.0))
