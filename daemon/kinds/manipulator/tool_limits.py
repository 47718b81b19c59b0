"""What an arm's limit stage knows about the continuum robot that it carries, and publishes for that robot's."""

import math

from ....models.arm.capsules import compute_segment_distance, load_segment
from ....models.arm.kinematics import Chain, compute_forward_kinematics
from ....models.geometry import ZERO, store_components, to_vector
from ....models.kernel import Array, kernel
from ...ipc.tool_topics import BACKBONE_POINT_COUNT, OBSTACLE_COUNT, ToolLimitsTopic
from ...ipc.topics import BodyTopic
from .bodies import Body
from .keep_out import CAMERA_SPHERE, KeepOutSpheres
from .link_limits import LinkLimits, compute_min_distance_m
from .rod_limits import FlangePose, approaches_obstacle, find_backbone_violation, locate_point
from .violations import Violation


@kernel(_nrt=False)
def find_carried_rod_violation(
    tool_limits: ToolLimitsTopic, body: Body, keep_out: KeepOutSpheres, chain: Chain, from_rad: Array, to_rad: Array
) -> int:
    """Check a short move of the arm against every limit on the backbone but other arms, which its capsules cover."""
    start = body["backbone_m"][:], _locate_flange(chain, from_rad)
    end = body["backbone_m"][:], _locate_flange(chain, to_rad)
    sphere_m = keep_out["spheres_m"][CAMERA_SPHERE]
    centre_m = to_vector(sphere_m)
    if sphere_m[3] and approaches_obstacle(start, end, (centre_m, centre_m), sphere_m[3] + body["rod_margin_m"]):
        return Violation.CLEARANCE.value
    return find_backbone_violation(tool_limits, start, end, body["rod_margin_m"])


@kernel(_nrt=False)
def update_tool_limits(
    tool_limits: ToolLimitsTopic, limits: LinkLimits, keep_out: KeepOutSpheres, chain: Chain, own_body: BodyTopic
) -> None:
    """Write the fields that change: the ends of the arm's path in `own_body`, and the obstacles nearest to the rod."""
    body = limits["body"]
    joints_rad = limits["step_rad"][:]
    tool_limits["stamp_ns"] = own_body["stamp_ns"]
    for pose_index in range(2):
        for joint in range(len(joints_rad)):
            joints_rad[joint] = own_body["path_rad"][-pose_index, joint]
        flange = _locate_flange(chain, joints_rad)
        store_components(tool_limits["flange_m"][pose_index], flange[0])
        store_components(tool_limits["flange_attitude"][pose_index], flange[1])
    backbone = body["backbone_m"][:], flange
    chord = locate_point(backbone, 0), locate_point(backbone, BACKBONE_POINT_COUNT - 1)

    selected_m = tool_limits["obstacles_m"]
    gaps_m = limits["gaps_m"]
    sphere_m = keep_out["spheres_m"][CAMERA_SPHERE]
    store_components(selected_m[0], to_vector(sphere_m) + to_vector(sphere_m) + (sphere_m[3],))
    for slot in range(1, OBSTACLE_COUNT):
        store_components(selected_m[slot], ZERO + ZERO + (0.0,))
        gaps_m[slot] = math.inf
    for obstacle_index in range(limits["obstacle_count"]):
        obstacle = limits["obstacles"][obstacle_index]
        min_distance_m = compute_min_distance_m(limits, keep_out, False, body["rod_index"], obstacle)
        slot = 1  # the one with the largest gap, which a nearer obstacle replaces
        for other_slot in range(2, OBSTACLE_COUNT):
            slot = other_slot if gaps_m[other_slot] > gaps_m[slot] else slot
        for pose_index in range(obstacle["pose_count"] if min_distance_m else 0):
            segment = load_segment(obstacle["ends_m"][pose_index])
            radius_m = math.hypot(min_distance_m - body["rod_margin_m"], obstacle["half_steps_m"][pose_index])
            gap_m = compute_segment_distance(chord, segment) - radius_m
            if gap_m < gaps_m[slot]:
                gaps_m[slot] = gap_m
                store_components(selected_m[slot], segment[0] + segment[1] + (radius_m,))


@kernel(_nrt=False)
def _locate_flange(chain: Chain, joints_rad: Array) -> FlangePose:
    _, attitude = compute_forward_kinematics(chain, joints_rad)
    return to_vector(chain["origins_m"][len(joints_rad)]), attitude
