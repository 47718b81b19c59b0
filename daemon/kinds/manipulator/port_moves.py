"""Point-to-point moves of an arm that has a port: their goals' attitudes, and paths that keep the shaft aligned."""

import math

from ....models.arm.kinematics import Chain
from ....models.arm.moves import Move, evaluate_minimum_jerk, sample_move
from ....models.arm.remote_centre import align_shaft, compute_shaft_pose, locate_shaft, project_joints
from ....models.geometry import Quaternion, Vector
from ....models.kernel import Array, kernel
from .port import CAPTURE_RADIUS_M, ENTRY_MARGIN_M, PortLimit, is_port_constraining

APPROACH_DISTANCE_M = 0.05
"""A goal that is this near the port, and from which the tool can enter it, aligns the shaft."""


@kernel(_nrt=False)
def choose_goal_attitude(port: PortLimit, tip_m: Vector, attitude: Quaternion) -> Quaternion:
    """Return the attitude for a goal that gives only `tip_m`. `attitude` is the one that the move starts with."""
    aligned_attitude = align_shaft(port["geometry"], tip_m, attitude)
    shaft = compute_shaft_pose(port["geometry"], tip_m, aligned_attitude)
    is_approach = shaft.insertion_m >= -APPROACH_DISTANCE_M - 1e-6 and shaft.tilt_cosine >= port["min_tilt_cosine"]
    is_entering = port["outside_s"] > 0 and (is_approach or shaft.depth_m > -ENTRY_MARGIN_M)
    return aligned_attitude if is_entering or is_port_constraining(port) else attitude


@kernel(_nrt=False)
def route_through_port(port: PortLimit, chain: Chain, move: Move) -> None:
    """Make `move` keep the shaft aligned, if it is so at both ends and the tip is in the port at either."""
    start = locate_shaft(port["geometry"], chain, move["start_rad"][:])
    end = locate_shaft(port["geometry"], chain, move["end_rad"][:])
    move["is_through_port"] = (
        (is_port_constraining(port) or end.depth_m > -ENTRY_MARGIN_M)
        and math.hypot(start.x_m, start.y_m) < CAPTURE_RADIUS_M
        and math.hypot(end.x_m, end.y_m) < CAPTURE_RADIUS_M
    )
    offsets_m = move["shaft_offsets_m"]
    offsets_m[0, 0] = start.x_m
    offsets_m[0, 1] = start.y_m
    offsets_m[1, 0] = end.x_m
    offsets_m[1, 1] = end.y_m


@kernel(_nrt=False)
def route_stop_through_port(port: PortLimit, chain: Chain, move: Move) -> None:
    """For a move that only brakes: also shift its end, so that the shaft's offset stays as it is."""
    if is_port_constraining(port):
        start = locate_shaft(port["geometry"], chain, move["start_rad"][:])
        project_joints(port["geometry"], chain, move["end_rad"][:], start.x_m, start.y_m)
        route_through_port(port, chain, move)


@kernel(_nrt=False)
def sample_routed_move(port: PortLimit, chain: Chain, move: Move, elapsed_s: float, joints_rad: Array) -> None:
    sample_move(move, elapsed_s, joints_rad)
    if move["is_through_port"]:
        fraction = evaluate_minimum_jerk(elapsed_s / move["duration_s"])
        offsets_m = move["shaft_offsets_m"]
        x_m = offsets_m[0, 0] + fraction * (offsets_m[1, 0] - offsets_m[0, 0])
        y_m = offsets_m[0, 1] + fraction * (offsets_m[1, 1] - offsets_m[0, 1])
        project_joints(port["geometry"], chain, joints_rad, x_m, y_m)
