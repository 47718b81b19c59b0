"""The limit that keeps a tool's shaft through its port. It depends on the rig and on past commands only.

The port is a hole in a plane. The tip may be beyond the plane only while the shaft is aligned with the port. An arm
that smooths is at a weighted mean of its recent commands, which has two consequences:

- All of those must be aligned, or all outside. So the tip enters only `delay_s` after the shaft was aligned, and the
  shaft stays aligned until `delay_s` after the tip has left.
- The aligned joint angles form a curved surface, and a mean of points on it is not on it. That error grows with the
  square of the speed, so the speed is limited.
"""

import math
from typing import Annotated, TypedDict

import numpy as np
from scipy.spatial.transform import Rotation

from ....configs.arms import ArmConfig, ManipulatorConfig
from ....configs.errors import InputError
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ....models.arm.kinematics import Chain, allocate_arm_record
from ....models.arm.remote_centre import RemoteCentre, ShaftPose, compute_shaft_pose, locate_shaft, project_joints
from ....models.geometry import Quaternion, Vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64

ENTRY_MARGIN_M = 0.005
"""The tip counts as in the port from this far before the plane."""
CAPTURE_RADIUS_M = 0.005
"""A shaft further than this from the port is not in it."""
_MAX_MISALIGNMENT_M = 0.05
"""A shaft that crosses the plane this near the port is taken to be in the body, although it is not in the port."""
_MAX_WITHDRAWAL_SLOPE = 0.25  # of such a shaft's sideways motion to its withdrawal; a move in joint space is curved
_MIN_FLANGE_DISTANCE_M = 0.01
# Fractions of the rig's `tolerance_m`. The rest is left for the arm's kinematic errors.
_COMMAND_FRACTION = 0.3
_SMOOTHING_FRACTION = 0.4
_ALIGNMENT_HYSTERESIS = 1.25
_MIN_CORRECTION_GAIN = 0.25


class PortLimit(TypedDict):
    is_enabled: Int64
    geometry: RemoteCentre
    max_offset_m: Float64  # of a command's shaft from the port
    max_smoothing_error_m: Float64
    min_tilt_cosine: Float64
    max_insertion_m: Float64
    delay_s: Float64  # within which the arm has responded to a command
    spread_s: Float64  # the standard deviation in time of its response
    aligned_s: Float64  # how long the commands have been aligned, or 0
    outside_s: Float64  # how long the commanded tip has been outside, or 0
    shaft_offset_m: Float64  # of the last command
    mean_rad: Annotated[Float64, "joint_count"]  # the commands, after a first-order lag of `spread_s`
    scratch_rad: Annotated[Float64, "joint_count"]
    step_rad: Annotated[Float64, "joint_count"]


def build_port_limit(rig: Rig, arm: ManipulatorConfig) -> PortLimit | None:
    """Return the fields that the rig sets, or None if `arm` has no port."""
    if not (isinstance(arm, ArmConfig) and (config := arm.remote_centre)):
        return None
    robot = find_mounted_robot(rig, arm)
    flange_from_shaft = Rotation.from_euler("xyz", robot.base_rpy_rad if robot else (0, 0, 0))
    axis = flange_from_shaft.apply((0, 0, 1))
    from_tip_m = np.subtract(robot.base_position_m if robot else arm.tool_m, arm.tool_m)
    overhang_m = from_tip_m @ axis + (robot.insertion.max_m if robot and robot.insertion else 0.0)
    if overhang_m > 1e-9:
        raise InputError(
            f"{arm.name}.tool_m: it is {overhang_m * 1e3:.3g} mm before the end of the shaft, which could then be in "
            "the port unconstrained. Set it to the tip of the mounted robot when that is straight"
        )
    port = allocate_arm_record(PortLimit, arm.joint_count)
    geometry = port["geometry"]
    geometry["position_m"] = config.position_m
    geometry["direction"] = np.divide(config.direction, math.hypot(*config.direction))
    geometry["flange_from_shaft"] = flange_from_shaft.as_quat()
    geometry["shaft_from_tip_m"] = from_tip_m - axis * (from_tip_m @ axis)
    port["is_enabled"] = True
    port["max_offset_m"] = _COMMAND_FRACTION * config.tolerance_m
    port["max_smoothing_error_m"] = _SMOOTHING_FRACTION * config.tolerance_m
    port["min_tilt_cosine"] = math.cos(config.max_tilt_rad)
    port["max_insertion_m"] = axis @ arm.tool_m - _MIN_FLANGE_DISTANCE_M
    return port


def is_port_settled(port: PortLimit) -> bool:
    """Return whether waiting at the last command would allow no further motion."""
    return not (0 < port["aligned_s"] < port["delay_s"] or 0 < port["outside_s"] < port["delay_s"])


@kernel(_nrt=False)
def _is_captured(shaft: ShaftPose) -> bool:
    return shaft.tilt_cosine > 0 and math.hypot(shaft.x_m, shaft.y_m) < CAPTURE_RADIUS_M


@kernel(_nrt=False)
def record_port_command(
    port: PortLimit, joints_rad: Array, tip_m: Vector, attitude: Quaternion, duration_s: float
) -> None:
    """Call with each command, and the time for which it holds. That is infinite for an arm at rest."""
    shaft = compute_shaft_pose(port["geometry"], tip_m, attitude)
    port["shaft_offset_m"] = math.hypot(shaft.x_m, shaft.y_m)
    is_within_tilt = shaft.tilt_cosine >= port["min_tilt_cosine"] - 1e-6
    is_aligned = is_within_tilt and port["shaft_offset_m"] <= _ALIGNMENT_HYSTERESIS * port["max_offset_m"]
    port["aligned_s"] = port["aligned_s"] + duration_s if is_aligned else 0.0
    port["outside_s"] = port["outside_s"] + duration_s if shaft.depth_m <= -ENTRY_MARGIN_M else 0.0
    if shaft.depth_m > -ENTRY_MARGIN_M and _is_captured(shaft):
        port["geometry"]["aims_shaft"] = True
    gain = 1 - math.exp(-duration_s / port["spread_s"])
    for joint in range(len(joints_rad)):
        port["mean_rad"][joint] += gain * (joints_rad[joint] - port["mean_rad"][joint])


@kernel(_nrt=False)
def violates_port(port: PortLimit, start: ShaftPose, end: ShaftPose) -> bool:
    """Return whether a short move from `start` to `end` is forbidden."""
    is_outside = end.depth_m <= -ENTRY_MARGIN_M
    if is_outside and port["outside_s"] >= port["delay_s"]:
        return False
    is_advancing = not is_outside and end.depth_m > start.depth_m + 1e-9
    if not _is_captured(start):
        return is_advancing or _sweeps_sideways(start, end)
    return (
        (is_advancing and port["outside_s"] > 0 and port["aligned_s"] < port["delay_s"])
        or math.hypot(end.x_m, end.y_m) > max(port["max_offset_m"], math.hypot(start.x_m, start.y_m) + 1e-9)
        or end.tilt_cosine < min(port["min_tilt_cosine"], start.tilt_cosine - 1e-12)
        or end.insertion_m > max(port["max_insertion_m"], start.insertion_m + 1e-12)
    )


@kernel(_nrt=False)
def _sweeps_sideways(start: ShaftPose, end: ShaftPose) -> bool:
    """Return whether a shaft that is in the body, but not in the port, moves further from the port."""
    offset_m = math.hypot(start.x_m, start.y_m)
    is_in_body = start.depth_m > 0 and start.tilt_cosine > 0 and offset_m < _MAX_MISALIGNMENT_M
    max_offset_m = offset_m + _MAX_WITHDRAWAL_SLOPE * (start.depth_m - end.depth_m) + 1e-9
    return is_in_body and math.hypot(end.x_m, end.y_m) > max_offset_m


@kernel(_nrt=False)
def is_port_constraining(port: PortLimit) -> bool:
    return port["is_enabled"] != 0 and port["outside_s"] < port["delay_s"] and port["shaft_offset_m"] < CAPTURE_RADIUS_M


@kernel(_nrt=False)
def steer_along_port(
    port: PortLimit, chain: Chain, position_rad: Array, goal_rad: Array, velocity_rad_s: Array, period_s: float
) -> None:
    """Bend `velocity_rad_s` toward an aligned goal so that the way there is aligned too, which a straight one is not.

    A goal that is not aligned is left to `violates_port`, because a corrected one would be a motion nobody asked for.
    """
    geometry = port["geometry"]
    goal = locate_shaft(geometry, chain, goal_rad)
    if math.hypot(goal.x_m, goal.y_m) > port["max_offset_m"]:
        return
    next_rad = port["scratch_rad"][:]
    step_rad = 0.0
    remaining_rad = 0.0
    for joint in range(len(position_rad)):
        next_rad[joint] = position_rad[joint] + velocity_rad_s[joint] * period_s
        step_rad += abs(velocity_rad_s[joint]) * period_s
        remaining_rad += abs(goal_rad[joint] - position_rad[joint])
    if step_rad:
        shaft = locate_shaft(geometry, chain, position_rad)
        gain = min(1.0, max(_MIN_CORRECTION_GAIN, step_rad / remaining_rad))
        x_m = shaft.x_m + gain * (goal.x_m - shaft.x_m)
        y_m = shaft.y_m + gain * (goal.y_m - shaft.y_m)
        project_joints(geometry, chain, next_rad, x_m, y_m)
        for joint in range(len(position_rad)):
            velocity_rad_s[joint] = (next_rad[joint] - position_rad[joint]) / period_s


@kernel(_nrt=False)
def compute_pivot_speed_ratio(
    port: PortLimit, chain: Chain, position_rad: Array, velocity_rad_s: Array, stopping_horizon_s: float
) -> float:
    """Return the ratio of `velocity_rad_s` to the speed at which smoothing or braking would leave the port.

    Up to twice the sustained speed is allowed while the commands are near their recent mean, as in an oscillation.
    """
    step_rad = port["step_rad"][:]
    for joint in range(len(position_rad)):
        step_rad[joint] = position_rad[joint] - port["mean_rad"][joint]
    lead_ratio = math.sqrt(
        _compute_curvature_error_m(port, chain, position_rad, step_rad, 1.0) / port["max_smoothing_error_m"]
    )
    sustained_ratio = compute_sustained_speed_ratio(port, chain, position_rad, velocity_rad_s)
    braking_error_m = _compute_curvature_error_m(port, chain, position_rad, velocity_rad_s, stopping_horizon_s)
    # The braking distance grows with the square of the speed, and the error with the square of that.
    return max(sustained_ratio / max(1.0, 2 - lead_ratio), (2 * braking_error_m / port["max_offset_m"]) ** 0.25)


@kernel(_nrt=False)
def compute_sustained_speed_ratio(port: PortLimit, chain: Chain, position_rad: Array, velocity_rad_s: Array) -> float:
    error_m = _compute_curvature_error_m(port, chain, position_rad, velocity_rad_s, port["spread_s"])
    return math.sqrt(error_m / port["max_smoothing_error_m"])


@kernel(_nrt=False)
def _compute_curvature_error_m(
    port: PortLimit, chain: Chain, position_rad: Array, step_rad: Array, factor: float
) -> float:
    """Return the second-order term of the shaft's offset, for a change in the joints of `factor` times `step_rad`."""
    x_m = 0.0
    y_m = 0.0
    sample_rad = port["scratch_rad"][:]
    for sign in range(-1, 2):
        for joint in range(len(position_rad)):
            sample_rad[joint] = position_rad[joint] + sign * factor * step_rad[joint]
        shaft = locate_shaft(port["geometry"], chain, sample_rad)
        weight = 0.5 if sign else -1.0
        x_m += weight * shaft.x_m
        y_m += weight * shaft.y_m
    return math.hypot(x_m, y_m)
