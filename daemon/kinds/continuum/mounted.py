"""The kernels that put the motion of the arm's flange into the models of the continuum robot that it carries."""

import math
from typing import Annotated, TypedDict

from ....models.continuum.base_motion import (
    GRAVITY_M_S2,
    BaseMotion,
    GravityTerms,
    add_pose_sample,
    compute_apparent_gravity,
    extrapolate_motion,
    set_model_gravity,
)
from ....models.continuum.chain_dynamics import ChainModel
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.geometry import (
    Vector,
    add,
    compose_rotations,
    distance,
    invert_rotation,
    norm,
    rotate_vector,
    store_components,
    to_quaternion,
    to_vector,
)
from ....models.kernel import kernel
from ....models.record_fields import Float64, UInt8
from ...ipc.centring_topic import CentringTopic
from ...ipc.subscriptions import TopicState
from ...ipc.tool_topics import BackboneTopic, ToolLimitsTopic
from ...ipc.topics import FlangeTopic
from .following import FollowingRecord, TipFollowState
from .state import ContinuumState

PERCUSSION_FRACTION = 0.75
"""The base's acceleration excites the rod's first mode as a uniform one would that has its value this far along."""
_EXCITATION_TIME_CONSTANT_S = 1.0
_MAX_RESTING_SPEED_M_S = 0.003
_MAX_GRAVITY_CHANGE_M_S2 = 0.01  # before the shape model is solved again


class MountedRecord(FollowingRecord):
    flange: FlangeTopic
    base_motion: BaseMotion  # at the last sample of `flange`. It is kept here because it outlasts a `start`
    apparent_gravity_m_s2: Annotated[Float64, 3]  # gravity less the rod's acceleration with its base, in the base frame
    centring: CentringTopic
    backbone: BackboneTopic
    tool_limits: ToolLimitsTopic
    blocked: UInt8  # the `Violation` that made the setpoint brake on this tick
    flange_state: UInt8
    tool_limits_state: UInt8


class MountState(TypedDict):
    base_m: Annotated[Float64, 3]  # the base's pose in the flange's frame
    base_attitude: Annotated[Float64, 4]
    start_base: BaseMotion  # at the arm's `start_rad`, which stands in until the arm has published its pose
    flange_interval_s: Float64
    percussion_m: Float64  # from the base, at the middle of the stage's travel
    stage_load_kg: Float64
    bend_per_acceleration: Float64  # the largest segment's static bend in rad per m/s² across the rod
    min_amplitude_rad: Float64  # of the oscillation detector, on a base at rest
    excitation_rad: Float64  # the decaying peak of the bend that the base's acceleration would cause
    gravity_terms: GravityTerms
    gravity_m_s2: Annotated[Float64, 3]  # in the base frame, as the shape models have it


@kernel(_nrt=False)
def load_base_motion(
    record: MountedRecord, state: ContinuumState, mount: MountState, follow_state: TipFollowState
) -> None:
    """Call after `load_inputs`. Sets the `base` of `follow_state` to the motion at the tick's deadline."""
    base = follow_state["base"]
    flange = record["flange"]
    estimate = record["base_motion"]
    if record["flange_state"] != TopicState.OK:
        state["inputs"]["tip_stamp_ns"] = 0  # a measurement of the tip says nothing without the base's pose
    elif flange["stamp_ns"] > estimate["stamp_ns"]:
        attitude = to_quaternion(flange["measured_attitude"])
        position_m = add(to_vector(flange["measured_m"]), rotate_vector(attitude, to_vector(mount["base_m"])), 1.0)
        attitude = compose_rotations(attitude, to_quaternion(mount["base_attitude"]))
        add_pose_sample(estimate, flange["stamp_ns"], position_m, attitude, mount["flange_interval_s"])
    apparent_m_s2 = _update_models(state, mount, estimate if estimate["stamp_ns"] else mount["start_base"], base)
    store_components(record["apparent_gravity_m_s2"], apparent_m_s2)
    _schedule_gain(state, mount, follow_state, distance(apparent_m_s2, to_vector(mount["gravity_m_s2"])))


@kernel
def _schedule_gain(
    state: ContinuumState, mount: MountState, follow_state: TipFollowState, acceleration_m_s2: float
) -> None:
    """While the base moves, keep the full gain, and take no oscillation that it can excite for instability."""
    velocity = follow_state["base"]["velocity"]
    speed_m_s = norm(to_vector(velocity[0])) + abs(mount["percussion_m"]) * norm(to_vector(velocity[1]))
    if speed_m_s > _MAX_RESTING_SPEED_M_S:
        state["schedule"]["rest_s"] = 0.0
    decayed_rad = mount["excitation_rad"] * (1.0 - state["period_s"] / _EXCITATION_TIME_CONSTANT_S)
    mount["excitation_rad"] = max(decayed_rad, mount["bend_per_acceleration"] * acceleration_m_s2 + 1e-12)
    control = follow_state["control"]
    control["min_amplitude_rad"] = mount["min_amplitude_rad"] + mount["excitation_rad"]
    state["schedule"]["min_amplitude_rad"] = control["min_amplitude_rad"] + control["ripple_rad"]


@kernel(_nrt=False)
def load_apparent_gravity(record: MountedRecord, mount: MountState, model: ChainModel) -> None:
    set_model_gravity(model, mount["gravity_terms"], to_vector(record["apparent_gravity_m_s2"]))


@kernel
def _update_models(state: ContinuumState, mount: MountState, estimate: BaseMotion, base: BaseMotion) -> Vector:
    """Return the apparent gravity."""
    tip = state["tip"]
    extrapolate_motion(estimate, state["inputs"]["stamp_ns"], mount["flange_interval_s"], base)
    attitude = to_quaternion(base["attitude"])
    store_components(tip["world_from_base"][:, 0], rotate_vector(attitude, (1.0, 0.0, 0.0)))
    store_components(tip["world_from_base"][:, 1], rotate_vector(attitude, (0.0, 1.0, 0.0)))
    store_components(tip["world_from_base"][:, 2], rotate_vector(attitude, (0.0, 0.0, 1.0)))
    store_components(tip["world_from_base"][:, 3], to_vector(base["position_m"]))

    # The static shape leaves out the acceleration, whose noise would reach the setpoint through the tip's estimate.
    gravity_m_s2 = rotate_vector(invert_rotation(attitude), GRAVITY_M_S2)
    if not distance(gravity_m_s2, to_vector(mount["gravity_m_s2"])) <= _MAX_GRAVITY_CHANGE_M_S2:
        store_components(mount["gravity_m_s2"], gravity_m_s2)
        for model in (tip["measured_shape"], tip["desired_shape"]):
            store_components(model["shape"]["gravity_m_s2"], gravity_m_s2)
            model["attempted_components"][0] = math.inf

    extrapolate_motion(estimate, state["inputs"]["due_ns"], mount["flange_interval_s"], base)
    controller = state["controller"]
    routing = controller["routing"]
    percussion_m = mount["percussion_m"]
    if state["link_count"] > state["segment_count"]:
        percussion_m += STAGE_M_PER_RAD * state["encoder_bend"][state["segment_count"]].real
        routing["rest_n"][routing["tendon_count"]] = -mount["stage_load_kg"] * gravity_m_s2[2]
    apparent_m_s2 = compute_apparent_gravity(base, (0.0, 0.0, percussion_m))
    set_model_gravity(controller["observer"]["model"], mount["gravity_terms"], apparent_m_s2)
    return apparent_m_s2
