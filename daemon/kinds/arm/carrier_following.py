"""How an arm follows together with the continuum robot that it carries."""

from typing import Annotated, TypedDict

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.continuum import Continuum
from ....hal.mounting import build_flange_from_base
from ....hal.records import allocate_record
from ....hal.tendon_reach import compute_reachable_bend
from ....hal.tendon_rig import compute_link_limits
from ....models.arm.compensation import Compensation
from ....models.arm.frequency_split import FrequencySplit, compute_arm_share
from ....models.arm.kinematics import Chain
from ....models.arm.moves import evaluate_minimum_jerk
from ....models.arm.remote_centre import aim_shaft
from ....models.continuum.robot import STAGE_M_PER_RAD, compute_levers_m
from ....models.geometry import add, rotate_vector, store_components, subtract, to_quaternion, to_vector
from ....models.kernel import Array, kernel
from ....models.record_fields import Float64, build_dtype
from ...ipc.centring_topic import CentringTopic
from ..manipulator.limits import LimiterState
from ..manipulator.step import JointGoal
from .following import FollowState, command_follow_pose, update_follow_goal
from .records import ArmRecord

_BEND_RANGE_FRACTION = 0.5  # within which the tip's motion is nearly across the shaft


class SharedFollowState(TypedDict):
    # In the flange's frame.
    axis: Annotated[Float64, 3]  # of the shaft
    pivot_m: Annotated[Float64, 3]  # the robot's tip at the middle of its range, less the arm's `tool_m`
    centring: CentringTopic  # as it was at engagement
    split: FrequencySplit


def pack_shared_state(arm: ArmConfig, robot: Continuum, fixed_robot: Continuum) -> SharedFollowState:
    """`fixed_robot` is `robot` with its base fixed at the arm's start pose."""
    shared: SharedFollowState = allocate_record(build_dtype(SharedFollowState))[0]
    flange_from_base = build_flange_from_base(robot)
    length_m = sum(segment.backbone.length_m for segment in robot.resolve_segments())
    length_m += (robot.insertion.min_m + robot.insertion.max_m) / 2 if robot.insertion else 0.0
    shared["axis"] = flange_from_base[:3, 2]
    shared["pivot_m"] = flange_from_base[:3, 3] + length_m * shared["axis"] - arm.tool_m
    shared["split"]["capacity"] = _compute_tip_capacity(fixed_robot)
    return shared


def _compute_tip_capacity(robot: Continuum) -> Array:
    """Return `FrequencySplit.capacity`. The segments share a motion in proportion to their levers."""
    limits = compute_link_limits(robot)
    lengths_m = [segment.backbone.length_m for segment in robot.resolve_segments()]
    levers_m = compute_levers_m(lengths_m)
    bend_limits = np.array([_BEND_RANGE_FRACTION * compute_reachable_bend(robot), *limits[0, 1:]])
    axial = STAGE_M_PER_RAD * limits[-1] if robot.insertion else np.zeros(3)
    return np.array([bend_limits * (levers_m @ levers_m) / levers_m[0], axial])


@kernel(_nrt=False)
def compute_shared_command(
    shared: SharedFollowState,
    follow_state: FollowState,
    compensation: Compensation,
    chain: Chain,
    limiter_state: LimiterState,
    goal: JointGoal,
    record: ArmRecord,
) -> int:
    """As `compute_follow_command` while engaged. The robot's tip is the point that is steered, and turned about."""
    now_ns = record["due_ns"]
    offset_m, attitude = update_follow_goal(follow_state, compensation, limiter_state, record)
    last_attitude = to_quaternion(follow_state["desired_attitude"])
    share_m = to_vector(record["compensation_m"])
    if follow_state["compensating"]:
        axis = rotate_vector(last_attitude, to_vector(shared["axis"]))
        share_m = compute_arm_share(shared["split"], compensation, share_m, axis, now_ns, limiter_state["period_s"])
        store_components(record["compensation_m"], share_m)
    centring = shared["centring"]
    progress = evaluate_minimum_jerk((now_ns - follow_state["engaged_ns"]) * 1e-9 / centring["duration_s"])
    offset_m = add(offset_m, to_vector(centring["offset_m"]), progress)

    pivot_m = to_vector(shared["pivot_m"])
    home_pivot_m = rotate_vector(to_quaternion(follow_state["home_attitude"]), pivot_m)
    goal_m = add(add(add(to_vector(follow_state["home_m"]), home_pivot_m, 1.0), share_m, 1.0), offset_m, 1.0)
    # `aim_shaft` takes a point that is as far from the shaft as the arm's `tool_m`.
    port = limiter_state["port"]["geometry"]
    attitude = aim_shaft(
        port, subtract(goal_m, rotate_vector(last_attitude, to_vector(port["shaft_from_tip_m"]))), attitude
    )
    offset_m = add(offset_m, subtract(home_pivot_m, rotate_vector(attitude, pivot_m)), 1.0)
    return command_follow_pose(follow_state, chain, limiter_state, goal, offset_m, attitude, record)
