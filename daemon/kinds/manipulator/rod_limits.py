"""The limits on the backbone of a continuum robot that an arm carries. The limit stages of both apply them."""

from ....models.arm.capsules import Segment, compute_segment_distance, load_segment, load_vector
from ....models.geometry import Quaternion, Vector, add, dot, norm, rotate_vector, scale, subtract
from ....models.kernel import Array, kernel
from ...ipc.tool_topics import OBSTACLE_COUNT, ToolLimitsTopic
from .violations import Violation

FlangePose = tuple[Vector, Quaternion]
PlacedBackbone = tuple[Array, FlangePose]
"""Points from the base to the tip in the flange's frame, and the flange's pose in the world frame."""

_MAX_PORT_OFFSET_M = 0.002
"""Of a backbone that is in the port itself, as while it enters."""
_EPSILON_M = 1e-9


@kernel(_nrt=False)
def find_rod_violation(limits: ToolLimitsTopic, from_points_m: Array, to_points_m: Array) -> int:
    """Return the `Violation` of the limit that a change of shape penetrates further, at either pose of the flange."""
    for pose_index in range(2 if limits["stamp_ns"] else 0):
        attitude = limits["flange_attitude"][pose_index]
        x, y, z = load_vector(attitude, 0)
        flange = load_vector(limits["flange_m"][pose_index], 0), (x, y, z, attitude[3] * 1.0)
        start = from_points_m[:], flange
        end = to_points_m[:], flange
        violation = find_backbone_violation(limits, start, end, 0.0)
        if violation:
            return violation
        for index in range(OBSTACLE_COUNT):
            obstacle_m = limits["obstacles_m"][index]
            if obstacle_m[6] and approaches_obstacle(start, end, load_segment(obstacle_m), obstacle_m[6] * 1.0):
                return Violation.CLEARANCE.value
    return Violation.NONE.value


@kernel(_nrt=False)
def find_backbone_violation(
    limits: ToolLimitsTopic, start: PlacedBackbone, end: PlacedBackbone, margin_m: float
) -> int:
    """Check the workspace, the table and the port, for every point within `margin_m` of the backbone."""
    for index in range(len(end[0])):
        start_m = locate_point(start, index)
        end_m = locate_point(end, index)
        if end_m[2] < min(limits["table_m"] + margin_m, start_m[2] - _EPSILON_M):
            return Violation.TABLE.value
        for axis in range(3):
            is_below = end_m[axis] < min(limits["lower_m"][axis] + margin_m, start_m[axis] - _EPSILON_M)
            if is_below or end_m[axis] > max(limits["upper_m"][axis] - margin_m, start_m[axis] + _EPSILON_M):
                return Violation.WORKSPACE.value
    if (
        _compute_port_penetration_m(limits, end, margin_m)
        > _compute_port_penetration_m(limits, start, margin_m) + _EPSILON_M
    ):
        return Violation.PORT.value
    return Violation.NONE.value


@kernel(_nrt=False)
def approaches_obstacle(start: PlacedBackbone, end: PlacedBackbone, obstacle: Segment, min_distance_m: float) -> bool:
    """Return whether a part of the backbone ends within `min_distance_m` of `obstacle`, and nearer than it starts."""
    for index in range(len(end[0]) - 1):
        distance_m = compute_segment_distance(_locate_segment(end, index), obstacle)
        if distance_m < min_distance_m and (
            distance_m < compute_segment_distance(_locate_segment(start, index), obstacle) - _EPSILON_M
        ):
            return True
    return False


@kernel(_nrt=False)
def _compute_port_penetration_m(limits: ToolLimitsTopic, backbone: PlacedBackbone, margin_m: float) -> float:
    """The backbone may cross the port's plane only at the port, and its base keeps `margin_m` from that plane."""
    direction = load_vector(limits["port_direction"], 0)
    if not norm(direction):
        return 0.0
    port_m = load_vector(limits["port_m"], 0)
    penetration_m = max(0.0, margin_m - abs(dot(subtract(locate_point(backbone, 0), port_m), direction)))
    for index in range(len(backbone[0]) - 1):
        first_m = subtract(locate_point(backbone, index), port_m)
        second_m = subtract(locate_point(backbone, index + 1), port_m)
        first_depth_m = dot(first_m, direction)
        second_depth_m = dot(second_m, direction)
        if (first_depth_m > 0) != (second_depth_m > 0):
            weighted_m2 = add(scale(first_m, second_depth_m), second_m, -first_depth_m)
            offset_m = norm(weighted_m2) / abs(second_depth_m - first_depth_m)
            penetration_m = max(penetration_m, offset_m - _MAX_PORT_OFFSET_M)
    return penetration_m


@kernel(_nrt=False)
def locate_point(backbone: PlacedBackbone, index: int) -> Vector:
    points_m, flange = backbone
    return add(flange[0], rotate_vector(flange[1], load_vector(points_m[index], 0)), 1.0)


@kernel(_nrt=False)
def _locate_segment(backbone: PlacedBackbone, index: int) -> Segment:
    return locate_point(backbone, index), locate_point(backbone, index + 1)
