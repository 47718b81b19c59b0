"""The kernels with which an arm follows: the tissue's forecast, plus the operator's offset."""

import math
from typing import Annotated

from ....models.arm.cartesian import IkResult
from ....models.arm.compensation import (
    Compensation,
    apply_inverse,
    compute_displacement,
    forecast_tissue,
    get_selected_feedback,
)
from ....models.arm.feedback import OFFSET, ROTATION
from ....models.arm.history import append_sample
from ....models.arm.inverse import adapt_acceleration_penalty
from ....models.arm.kinematics import CHARACTERISTIC_LENGTH_M, Chain, compute_marker_position
from ....models.arm.remote_centre import aim_shaft
from ....models.arm.response import compute_moments_s
from ....models.arm.teleoperation import VirtualFixtures, clamp_to_box
from ....models.geometry import (
    IDENTITY,
    ZERO,
    Quaternion,
    Vector,
    add,
    compose_rotations,
    compute_rotation_vector,
    distance,
    norm,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64
from ..following import TissueMonitor, update_tissue_status
from ..manipulator.keep_out import MAX_REGISTRATION_ERROR_M, find_nearest_peer
from ..manipulator.limits import LimiterState
from ..manipulator.step import JointGoal, command_tip_pose
from .records import ArmRecord

_MIN_FOLLOWING_ERROR_M = 0.001


class FollowState(TissueMonitor):
    last_due_ns: Int64
    has_tissue_position: Int64
    tissue_m: Annotated[Float64, 3]  # the forecast, corrected by the registration
    wall_margin_m: Float64
    home_m: Annotated[Float64, 3]
    home_attitude: Annotated[Float64, 4]
    desired_m: Annotated[Float64, 3]
    desired_attitude: Annotated[Float64, 4]


@kernel(_nrt=False)
def process_camera_frame(follow_state: FollowState, compensation: Compensation, record: ArmRecord) -> int:
    """Process the latest frame if it is new. Returns a `TissueStatus`."""
    status = update_tissue_status(follow_state, compensation, record["servo"], record["due_ns"])
    estimate = get_selected_feedback(compensation)["estimate"]
    store_components(record["registration_m"], to_vector(estimate[OFFSET:]))
    store_components(record["registration_rad"], to_vector(estimate[ROTATION:]))
    return status


@kernel(_nrt=False)
def compute_follow_command(
    follow_state: FollowState,
    compensation: Compensation,
    chain: Chain,
    limiter_state: LimiterState,
    goal: JointGoal,
    record: ArmRecord,
) -> int:
    """Update the forecast and, while engaged, write the command. Returns an `IkResult`."""
    offset_m, attitude = update_follow_goal(follow_state, compensation, limiter_state, record)
    if not follow_state["engaged_ns"]:
        return IkResult.SOLVED.value
    return command_follow_pose(follow_state, chain, limiter_state, goal, offset_m, attitude, record)


@kernel(_nrt=False)
def update_follow_goal(
    follow_state: FollowState, compensation: Compensation, limiter_state: LimiterState, record: ArmRecord
) -> tuple[Vector, Quaternion]:
    """Update the forecast and the record's `compensation_m`. Return the operator's offset, and the goal's attitude."""
    now_ns = record["due_ns"]
    operator = record["operator"]
    append_sample(compensation["command_history"], follow_state["last_due_ns"], to_vector(limiter_state["marker_m"]))
    follow_state["last_due_ns"] = now_ns
    store_components(record["tool_marker"], to_vector(limiter_state["marker_m"]))
    forecast_m = forecast_tissue(compensation, now_ns, limiter_state["period_s"])
    registration_m = to_vector(record["registration_m"])
    if compensation["crossfade"]["count"] and norm(registration_m) < MAX_REGISTRATION_ERROR_M:
        store_components(follow_state["tissue_m"], subtract(forecast_m, registration_m))
        follow_state["has_tissue_position"] = True
    record["latency_s"], record["response_spread_s"] = compute_moments_s(
        compensation["weights"][:], compensation["latency_s"]
    )
    record["guide"]["engaged_ns"] = follow_state["engaged_ns"]
    record["compensating"] = follow_state["engaged_ns"] != 0 and follow_state["compensating"] != 0

    tissue_displacement_m = ZERO
    compensation_m = ZERO
    operator_offset_m = ZERO
    operator_rotation = IDENTITY
    if follow_state["engaged_ns"]:
        if follow_state["compensating"]:
            tissue_displacement_m = compute_displacement(compensation, now_ns, forecast_m)
            compensation_m = compute_displacement(compensation, now_ns, apply_inverse(compensation, now_ns, forecast_m))
            if not record["poses"]["blocked"]:
                limiting_error_m = distance(to_vector(follow_state["desired_m"]), to_vector(limiter_state["tip_m"]))
                adapt_acceleration_penalty(compensation["inverse"], limiting_error_m, limiter_state["period_s"])
        _update_virtual_fixtures(follow_state, limiter_state, tissue_displacement_m, record["guide"]["walls"])
        if operator["engaged_ns"] == follow_state["engaged_ns"]:
            operator_offset_m = to_vector(operator["offset_m"])
            operator_rotation = to_quaternion(operator["turn"])
    store_components(record["compensation_m"], compensation_m)
    store_components(record["operator_m"], ZERO)
    follow_state["excursion_m"] = norm(tissue_displacement_m)
    return operator_offset_m, compose_rotations(operator_rotation, to_quaternion(follow_state["home_attitude"]))


@kernel(_nrt=False)
def command_follow_pose(
    follow_state: FollowState,
    chain: Chain,
    limiter_state: LimiterState,
    goal: JointGoal,
    offset_m: Vector,
    attitude: Quaternion,
    record: ArmRecord,
) -> int:
    """Command the tip to its home, plus the record's `compensation_m`, plus `offset_m`. Returns an `IkResult`."""
    home_m = to_vector(follow_state["home_m"])
    tip_m = add(add(home_m, to_vector(record["compensation_m"]), 1.0), offset_m, 1.0)
    tip_m = clamp_to_box(tip_m, limiter_state["lower_m"], limiter_state["upper_m"], home_m)
    attitude = aim_shaft(limiter_state["port"]["geometry"], tip_m, attitude)
    store_components(follow_state["desired_m"], tip_m)
    store_components(follow_state["desired_attitude"], attitude)
    home_marker_m = compute_marker_position(chain, ZERO, to_quaternion(follow_state["home_attitude"]))
    store_components(record["operator_m"], subtract(compute_marker_position(chain, offset_m, attitude), home_marker_m))
    return command_tip_pose(chain, goal, tip_m, attitude, record["due_ns"], record["command"])


@kernel
def _update_virtual_fixtures(
    follow_state: FollowState, limiter_state: LimiterState, displacement_m: Vector, fixtures: VirtualFixtures
) -> None:
    """Express the fixtures as operator offsets. The sphere moves with the tissue, so no heartbeat reaches the hand."""
    home_m = to_vector(follow_state["home_m"])
    margin_m = follow_state["wall_margin_m"]
    for axis in range(3):
        fixtures["lower_m"][axis] = limiter_state["lower_m"][axis] + margin_m - home_m[axis]
        fixtures["upper_m"][axis] = limiter_state["upper_m"][axis] - margin_m - home_m[axis]
    fixtures["lower_m"][2] = max(fixtures["lower_m"][2], limiter_state["table_m"] + margin_m - home_m[2])
    # The camera's forecast stands for the first peer, which is the tissue, and any other peer may be nearer.
    keep_out = limiter_state["keep_out"]
    has_forecast = follow_state["has_tissue_position"] != 0 and keep_out["clearance_m"] > 0
    centre_m, clearance_m = find_nearest_peer(
        keep_out,
        1 if has_forecast else 0,
        to_vector(limiter_state["tip_m"]),
        to_vector(follow_state["tissue_m"]),
        keep_out["clearance_m"] if has_forecast else -math.inf,
    )
    store_components(fixtures["centre_m"], subtract(subtract(centre_m, home_m), displacement_m))
    fixtures["radius_m"] = max(0.0, clearance_m + margin_m)
    following_error_m = subtract(to_vector(follow_state["desired_m"]), to_vector(limiter_state["tip_m"]))
    following_error_rad = compute_rotation_vector(
        to_quaternion(limiter_state["attitude"]), to_quaternion(follow_state["desired_attitude"])
    )
    store_components(
        fixtures["shortfall_m"], following_error_m if norm(following_error_m) > _MIN_FOLLOWING_ERROR_M else ZERO
    )
    store_components(
        fixtures["shortfall_rad"],
        following_error_rad if norm(following_error_rad) > _MIN_FOLLOWING_ERROR_M / CHARACTERISTIC_LENGTH_M else ZERO,
    )
