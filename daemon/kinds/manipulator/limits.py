"""The limit stage of every arm: finite values, speed, acceleration, joint range, workspace, table, clearance and port.

A command is sent only if braking immediately after it would end within all limits. Otherwise the arm brakes on this
tick, which the previous tick verified to be safe. An arm that is already beyond a limit may move, provided that the
penetration does not increase.

Record fields are passed as `field[:]`, a plain array, so that the kinematics are compiled for one type only.
"""

import math
from collections.abc import Sequence
from typing import Annotated, TypedDict

import numpy as np

from ....configs.arm_model import ArmModel
from ....configs.arms import ManipulatorConfig
from ....hal.arm import build_kinematic_chain
from ....models.arm.kinematics import Chain, allocate_arm_record, compute_forward_kinematics, compute_marker_position
from ....models.arm.limiter import compute_desired_velocity, compute_max_limit_ratio, limit_acceleration
from ....models.arm.records import ArmCommand, ArmReading
from ....models.arm.remote_centre import locate_shaft
from ....models.arm.tracking import Tracking, detect_tracking_error
from ....models.geometry import Vector, norm, scale, store_components, subtract, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, Int64
from ...ipc.tool_topics import ToolLimitsTopic
from ...ipc.topics import BodyTopic
from .contact_bounds import ContactBounds, compute_approach_speed_ratio, exceeds_depth
from .delays import compute_max_delay_s
from .keep_out import KeepOutSpheres, approaches_sphere, initialise_spheres
from .link_limits import LinkLimits, find_link_violation, write_pending_path
from .port import (
    PortLimit,
    compute_pivot_speed_ratio,
    is_port_constraining,
    record_port_command,
    steer_along_port,
    violates_port,
)
from .tool_limits import find_carried_rod_violation
from .violations import Violation

CALIBRATING_SPEED_RAD_S = 0.25
CALIBRATING_TIP_SPEED_M_S = 0.05
CALIBRATING_TRAVEL_RAD = 0.8
_DISPLACED_TIMEOUT_S = 0.15  # lets a driver report the cause first, such as a joint that has lost power


class Poses(TypedDict):
    """The tip's position and the flange's attitude, for queries."""

    measured_m: Annotated[Float64, 3]
    measured_attitude: Annotated[Float64, 4]
    setpoint_m: Annotated[Float64, 3]
    setpoint_attitude: Annotated[Float64, 4]
    setpoint_rad: Annotated[Float64, "joint_count"]
    blocked: Int64  # the `Violation` that made the arm brake on this tick


class LimiterState(TypedDict):
    chain: Chain
    period_s: Float64
    speed_rad_s: Annotated[Float64, "joint_count"]
    acceleration_rad_s2: Annotated[Float64, "joint_count"]
    tip_speed_m_s: Float64
    lower_m: Annotated[Float64, 3]
    upper_m: Annotated[Float64, 3]
    table_m: Float64
    tracking: Tracking
    displaced_s: Float64  # duration of the tracking error from a constant setpoint
    # The last command.
    position_rad: Annotated[Float64, "joint_count"]
    velocity_rad_s: Annotated[Float64, "joint_count"]
    tip_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    marker_m: Annotated[Float64, 3]
    desired_rad_s: Annotated[Float64, "joint_count"]
    trial_rad: Annotated[Float64, "joint_count"]
    keep_out: KeepOutSpheres
    port: PortLimit
    contact: ContactBounds
    tool_limits: ToolLimitsTopic
    links: LinkLimits


def make_limiter_state(
    config: ManipulatorConfig,
    arm_model: ArmModel,
    peer_clearances_m: Sequence[float],
    latency_s: float,
    calibrating: bool,
    joints_rad: Array,
    spread_s: float = 0.0,
) -> LimiterState:
    """Return the limiter state of an arm at rest at `joints_rad`."""
    limiter_state = allocate_arm_record(LimiterState, config.joint_count)
    limiter_state["chain"] = build_kinematic_chain(config, arm_model)
    limiter_state["period_s"] = 1 / config.rate_hz
    limiter_state["speed_rad_s"] = np.minimum(arm_model.speed_rad_s, CALIBRATING_SPEED_RAD_S if calibrating else np.inf)
    limiter_state["acceleration_rad_s2"] = arm_model.acceleration_rad_s2
    limiter_state["tip_speed_m_s"] = min(config.max_tip_speed_m_s, CALIBRATING_TIP_SPEED_M_S if calibrating else np.inf)
    limiter_state["lower_m"] = config.workspace_lower_m
    limiter_state["upper_m"] = config.workspace_upper_m
    limiter_state["table_m"] = config.table_m
    initialise_spheres(limiter_state["keep_out"], config.clearance_m, peer_clearances_m, latency_s)
    limiter_state["position_rad"] = joints_rad
    tracking = limiter_state["tracking"]
    tracking["period_ns"] = round(1e9 / config.rate_hz)
    tracking["max_delay_ns"] = round(1e9 * compute_max_delay_s(config, latency_s, spread_s, calibrating))
    tracking["max_jitter_s"] = config.driver_properties["max_jitter_s"]
    tracking["max_error_m"] = config.max_tracking_error_m
    tracking["max_error_rad"] = config.max_tracking_error_rad
    _update_commanded_pose(limiter_state)
    return limiter_state


def start_port_limit(limiter_state: LimiterState, port: PortLimit, spread_s: float) -> None:
    """Add the result of `build_port_limit` to the state of an arm at rest."""
    limiter_state["port"] = port
    limiter_state["port"]["delay_s"] = limiter_state["tracking"]["max_delay_ns"] * 1e-9
    limiter_state["port"]["spread_s"] = spread_s
    _record_port_command(limiter_state, math.inf)


def reset_velocity(limiter_state: LimiterState) -> None:
    """Call after a gap in the ticks that was long enough for the arm to stop."""
    limiter_state["velocity_rad_s"] = 0.0


@kernel(_nrt=False)
def apply_limits(
    limiter_state: LimiterState,
    reading: ArmReading,
    command: ArmCommand,
    poses: Poses,
    own_body: BodyTopic,
    now_ns: int,
) -> int:
    """Replace the goal in `command` with a setpoint. Returns a `Violation`."""
    position = limiter_state["position_rad"]
    velocity = limiter_state["velocity_rad_s"]
    desired_velocity = limiter_state["desired_rad_s"]
    period_s = limiter_state["period_s"]
    acceleration = limiter_state["acceleration_rad_s2"]
    fault = _detect_fault(limiter_state, reading, command, now_ns)
    if fault:
        return fault

    compute_desired_velocity(
        position, command["position_rad"], command["velocity_rad_s"], acceleration, period_s, desired_velocity
    )
    if is_port_constraining(limiter_state["port"]):
        _adapt_velocity_to_port(limiter_state, command["position_rad"][:])
    previous_tip_m = to_vector(limiter_state["tip_m"])
    trial_rad = limiter_state["trial_rad"][:]
    limit_acceleration(velocity, desired_velocity, _compute_speed_fraction(limiter_state), acceleration, period_s)
    _extrapolate_joints(limiter_state, _compute_stopping_horizon_s(limiter_state))
    violation, stop_m = find_limit_violation(limiter_state, position[:], trial_rad)
    if violation:
        limit_acceleration(velocity, desired_velocity, 0.0, acceleration, period_s)
        _extrapolate_joints(limiter_state, _compute_stopping_horizon_s(limiter_state))
        stop_m = compute_forward_kinematics(limiter_state["chain"], trial_rad)[0]

    for joint in range(len(limiter_state["position_rad"])):
        velocity[joint] = command["velocity_rad_s"][joint] = desired_velocity[joint]
        position[joint] = command["position_rad"][joint] = position[joint] + desired_velocity[joint] * period_s
    _write_poses(limiter_state, reading, poses, own_body)
    if limiter_state["port"]["is_enabled"]:
        _record_port_command(limiter_state, period_s)
    own_body["lifts_clearance"] = limiter_state["contact"]["lifts_clearance"]
    write_pending_path(own_body, limiter_state["tracking"], position[:], velocity[:], trial_rad)
    braking_s = compute_max_limit_ratio(velocity, acceleration) + 2 * period_s
    own_body["settled_ns"] = now_ns + limiter_state["tracking"]["max_delay_ns"] + round(1e9 * braking_s)
    store_components(own_body["stop_m"], stop_m)
    own_body["margin_m"] = 3 * norm(subtract(to_vector(limiter_state["tip_m"]), previous_tip_m))
    poses["blocked"] = violation
    return violation


@kernel(_nrt=False)
def update_unpowered_state(limiter_state: LimiterState, reading: ArmReading, poses: Poses, own_body: BodyTopic) -> None:
    """Replaces `apply_limits` while the arm is unpowered: the setpoint is set to the measured position."""
    for joint in range(len(limiter_state["position_rad"])):
        limiter_state["position_rad"][joint] = reading["position_rad"][joint]
    _write_poses(limiter_state, reading, poses, own_body)
    if reading["stamp_ns"] > own_body["settled_ns"]:  # until then, it still executes commands that are in flight
        store_components(own_body["stop_m"], to_vector(own_body["tip_m"]))
        own_body["margin_m"] = 0.0
        path_rad = own_body["path_rad"]
        for pose_index in range(1, len(path_rad)):
            for joint in range(len(limiter_state["position_rad"])):
                path_rad[pose_index, joint] = path_rad[0, joint]
    poses["blocked"] = Violation.NONE.value


@kernel
def find_limit_violation(limiter_state: LimiterState, from_rad: Array, to_rad: Array) -> tuple[int, Vector]:
    """Return the `Violation` of the limit that a short move penetrates further, and the tip at its end."""
    start_m, start_penetration = _compute_penetration(limiter_state, from_rad)
    end_m, end_penetration = _compute_penetration(limiter_state, to_rad)
    for limit_index in range(3):
        if end_penetration[limit_index] > start_penetration[limit_index] + 1e-12:
            return Violation.JOINT_LIMIT.value + limit_index, end_m
    contact = limiter_state["contact"]
    keep_out = limiter_state["keep_out"]
    lifts_clearance = contact["lifts_clearance"] != 0
    if approaches_sphere(keep_out, start_m, end_m, lifts_clearance):
        return Violation.CLEARANCE.value, end_m
    if exceeds_depth(contact, start_m, end_m):
        return Violation.CONTACT_DEPTH.value, end_m
    port = limiter_state["port"]
    chain = limiter_state["chain"]
    if port["is_enabled"] and violates_port(
        port, locate_shaft(port["geometry"], chain, from_rad), locate_shaft(port["geometry"], chain, to_rad)
    ):
        return Violation.PORT.value, end_m
    links = limiter_state["links"]
    violation = find_link_violation(links, keep_out, lifts_clearance, chain, from_rad, to_rad)
    if links["body"]["rod_index"] and not violation:
        tool_limits = limiter_state["tool_limits"]
        violation = find_carried_rod_violation(tool_limits, links["body"], keep_out, chain, from_rad, to_rad)
    return violation, end_m


@kernel(_nrt=False)
def _compute_speed_fraction(limiter_state: LimiterState) -> float:
    """Return the fraction of `desired_rad_s` that is within the speed limits of the joints and of the tip."""
    period_s = limiter_state["period_s"]
    fraction = 1 / max(1.0, compute_max_limit_ratio(limiter_state["desired_rad_s"], limiter_state["speed_rad_s"]))
    _extrapolate_joints(limiter_state, fraction * period_s)
    tip_m, _ = compute_forward_kinematics(limiter_state["chain"], limiter_state["trial_rad"][:])
    step_m = subtract(tip_m, to_vector(limiter_state["tip_m"]))
    approach_ratio = compute_approach_speed_ratio(limiter_state["contact"], scale(step_m, 1 / period_s))
    return fraction / max(1.0, norm(step_m) / period_s / limiter_state["tip_speed_m_s"], approach_ratio)


@kernel(_nrt=False)
def _adapt_velocity_to_port(limiter_state: LimiterState, goal_rad: Array) -> None:
    """Slow `desired_rad_s` to the speed that the port allows, and bend it along the aligned poses."""
    port = limiter_state["port"]
    chain = limiter_state["chain"]
    position = limiter_state["position_rad"][:]
    desired_velocity = limiter_state["desired_rad_s"][:]
    _scale_velocity(desired_velocity, _compute_speed_fraction(limiter_state))
    horizon_s = _compute_stopping_horizon_s(limiter_state)
    speed_ratio = compute_pivot_speed_ratio(port, chain, position, desired_velocity, horizon_s)
    _scale_velocity(desired_velocity, 1 / max(1.0, speed_ratio))
    steer_along_port(port, chain, position, goal_rad, desired_velocity, limiter_state["period_s"])


@kernel(_nrt=False)
def _scale_velocity(velocity_rad_s: Array, factor: float) -> None:
    for joint in range(len(velocity_rad_s)):
        velocity_rad_s[joint] *= factor


@kernel(_nrt=False)
def _record_port_command(limiter_state: LimiterState, duration_s: float) -> None:
    tip_m = to_vector(limiter_state["tip_m"])
    attitude = to_quaternion(limiter_state["attitude"])
    record_port_command(limiter_state["port"], limiter_state["position_rad"][:], tip_m, attitude, duration_s)


@kernel
def _compute_penetration(limiter_state: LimiterState, joints_rad: Array) -> tuple[Vector, Vector]:
    """Return the tip's position, and the penetration of the joint limits, the workspace and the table."""
    chain = limiter_state["chain"]
    tip_m, _ = compute_forward_kinematics(chain, joints_rad)
    joint_penetration_rad = 0.0
    workspace_penetration_m = 0.0
    table_penetration_m = max(0.0, limiter_state["table_m"] - tip_m[2])
    for joint in range(len(limiter_state["position_rad"])):
        joint_penetration_rad += max(
            0.0, chain["lower_rad"][joint] - joints_rad[joint], joints_rad[joint] - chain["upper_rad"][joint]
        )
        table_penetration_m += max(0.0, limiter_state["table_m"] - chain["origins_m"][joint + 1, 2])
    for axis in range(3):
        workspace_penetration_m += max(
            0.0, limiter_state["lower_m"][axis] - tip_m[axis], tip_m[axis] - limiter_state["upper_m"][axis]
        )
    return tip_m, (joint_penetration_rad, workspace_penetration_m, table_penetration_m)


@kernel
def _compute_stopping_horizon_s(limiter_state: LimiterState) -> float:
    """Return the distance of one tick at `desired_rad_s` followed by full braking, divided by that velocity."""
    braking_ticks = (
        compute_max_limit_ratio(limiter_state["desired_rad_s"], limiter_state["acceleration_rad_s2"])
        / limiter_state["period_s"]
    )
    whole_ticks = math.floor(braking_ticks)
    return limiter_state["period_s"] * (
        1 + whole_ticks - whole_ticks * (whole_ticks + 1) / (2 * max(braking_ticks, 1.0))
    )


@kernel
def _extrapolate_joints(limiter_state: LimiterState, duration_s: float) -> None:
    for joint in range(len(limiter_state["position_rad"])):
        limiter_state["trial_rad"][joint] = (
            limiter_state["position_rad"][joint] + limiter_state["desired_rad_s"][joint] * duration_s
        )


@kernel(_nrt=False)
def _detect_fault(limiter_state: LimiterState, reading: ArmReading, command: ArmCommand, now_ns: int) -> int:
    for joint in range(len(limiter_state["position_rad"])):
        if not math.isfinite(reading["position_rad"][joint] - limiter_state["position_rad"][joint]):
            return Violation.NON_FINITE_READING.value
        if not math.isfinite(command["position_rad"][joint] + command["velocity_rad_s"][joint]):
            return Violation.NON_FINITE_GOAL.value
    tracking = limiter_state["tracking"]
    if not detect_tracking_error(tracking, limiter_state["chain"], reading, limiter_state["position_rad"][:], now_ns):
        limiter_state["displaced_s"] = max(0.0, limiter_state["displaced_s"] - limiter_state["period_s"] / 4)
        return Violation.NONE.value
    limiter_state["displaced_s"] += limiter_state["period_s"]
    return (
        Violation.NONE.value
        if tracking["settled"] and limiter_state["displaced_s"] < _DISPLACED_TIMEOUT_S
        else Violation.TRACKING_ERROR.value
    )


@kernel(_nrt=False)
def _update_commanded_pose(limiter_state: LimiterState) -> None:
    tip_m, attitude = compute_forward_kinematics(limiter_state["chain"], limiter_state["position_rad"][:])
    store_components(limiter_state["tip_m"], tip_m)
    store_components(limiter_state["attitude"], attitude)
    store_components(limiter_state["marker_m"], compute_marker_position(limiter_state["chain"], tip_m, attitude))


@kernel
def _write_poses(limiter_state: LimiterState, reading: ArmReading, poses: Poses, own_body: BodyTopic) -> None:
    _update_commanded_pose(limiter_state)
    tip_m, attitude = compute_forward_kinematics(limiter_state["chain"], reading["position_rad"][:])
    store_components(poses["measured_m"], tip_m)
    store_components(poses["measured_attitude"], attitude)
    store_components(poses["setpoint_m"], to_vector(limiter_state["tip_m"]))
    store_components(poses["setpoint_attitude"], to_quaternion(limiter_state["attitude"]))
    for joint in range(len(limiter_state["position_rad"])):
        poses["setpoint_rad"][joint] = limiter_state["position_rad"][joint]
    if math.isfinite(norm(tip_m)):  # otherwise the other arm keeps its clearance from the last finite position
        own_body["stamp_ns"] = reading["stamp_ns"]
        store_components(own_body["tip_m"], tip_m)
        own_body["has_path"] = True
        for joint in range(len(limiter_state["position_rad"])):
            own_body["path_rad"][0, joint] = reading["position_rad"][joint]
