"""The environment's work on each step. NumPy would take longer for it than the loop takes for its tick."""

import math
from typing import Annotated, TypedDict

from ...daemon.kinds.continuum.record import ContinuumRecord
from ...daemon.kinds.continuum.state import ContinuumState
from ...daemon.loop.step import JP, Setpoint
from ...hal.tendon_truth import ContinuumTruth
from ...models.continuum.controller import fill_external_inputs
from ...models.continuum.routing import MAX_MOTOR_COUNT
from ...models.geometry import add, distance, multiply_matrix, to_vector
from ...models.kernel import kernel
from ...models.record_fields import Bool, Float32, Float64, Int64

MAX_OBSERVATION_SIZE = MAX_MOTOR_COUNT + 64


class ActionState(TypedDict):
    """The first `size` entries of each vector are used."""

    size: Int64
    requested: Annotated[Float64, MAX_MOTOR_COUNT]  # the last action, as it was given
    applied: Annotated[Float64, MAX_MOTOR_COUNT]  # the last finite action, clipped to ±1
    centres: Annotated[Float64, MAX_MOTOR_COUNT]
    half_ranges: Annotated[Float64, MAX_MOTOR_COUNT]


class ObservationState(TypedDict):
    is_feedback: Bool
    has_truth: Bool
    goal_m: Annotated[Float64, 3]
    bounds: Annotated[Float32, MAX_OBSERVATION_SIZE]  # on the magnitude of each of `values`
    values: Annotated[Float32, MAX_OBSERVATION_SIZE]


@kernel(_nrt=False)
def _clip_action(action: ActionState) -> bool:
    """Return whether `requested` is finite. If it is not, `applied` is unchanged."""
    for index in range(action["size"]):
        if not math.isfinite(action["requested"][index]):
            return False
    for index in range(action["size"]):
        action["applied"][index] = min(max(action["requested"][index], -1.0), 1.0)
    return True


@kernel(_nrt=False)
def _scale_action(action: ActionState, index: int) -> float:
    return float(action["centres"][index] + action["half_ranges"][index] * action["applied"][index])


@kernel(_nrt=False)
def encode_setpoint(action: ActionState, setpoint: Setpoint, stamp_ns: int) -> bool:
    """Set the stamp and values of `setpoint`, and return whether the action is finite."""
    is_finite = _clip_action(action)
    values = setpoint["values"]
    setpoint["stamp_ns"] = stamp_ns
    for index in range(action["size"]):
        values[index] = _scale_action(action, index)
    if setpoint["space"] == JP:
        for index in range(0, action["size"] - 1, 2):
            x = values[index]
            y = values[index + 1]
            values[index] = math.atan2(y, x)
            values[index + 1] = min(math.sqrt(x * x + y * y), action["half_ranges"][index])
    return is_finite


@kernel(_nrt=False)
def store_feedback(action: ActionState, state: ContinuumState) -> bool:
    """Set the moment as a plug-in does, and return whether the action is finite."""
    is_finite = _clip_action(action)
    for link in range(state["link_count"]):
        y = _scale_action(action, 2 * link + 1) if link < state["segment_count"] else 0.0
        state["controller"]["external_moment"][link] = complex(_scale_action(action, 2 * link), y)
    return is_finite


@kernel(_nrt=False)
def _store_value(observation: ObservationState, index: int, value: float) -> None:
    bound = observation["bounds"][index]
    observation["values"][index] = min(max(value, -bound), bound) if math.isfinite(value) else 0.0


@kernel(_nrt=False)
def update_observation(
    observation: ObservationState, record: ContinuumRecord, state: ContinuumState, truth: ContinuumTruth
) -> float:
    """Set `values`, and return the distance in m from the tip to its goal, or with feedback to its setpoint."""
    joint_count = len(record["bend"])
    goal_m = to_vector(record["setpoint_tip_m"] if observation["is_feedback"] else observation["goal_m"])
    if observation["is_feedback"]:
        fill_external_inputs(state["controller"])
        for row in range(4):
            for joint in range(joint_count):
                link = state["controller"]["external_inputs"][row, joint >> 1]
                _store_value(observation, row * joint_count + joint, link.imag if joint & 1 else link.real)
    else:
        for joint in range(joint_count):
            _store_value(observation, joint, record["bend"][joint])
            _store_value(observation, joint_count + joint, record["rate"][joint])
        for axis in range(3):
            _store_value(observation, 2 * joint_count + axis, record["tip_m"][axis])
            _store_value(observation, 2 * joint_count + 3 + axis, goal_m[axis] - record["tip_m"][axis])
        for motor in range(state["controller"]["routing"]["motor_count"]):
            _store_value(observation, 2 * joint_count + 6 + motor, record["reading"]["sent_n"][motor])
    if not observation["has_truth"]:
        return distance(goal_m, to_vector(record["tip_m"]))
    world_from_base = state["tip"]["world_from_base"]
    world_goal_m = add(multiply_matrix(world_from_base, goal_m), to_vector(world_from_base[:, 3]), 1.0)
    return distance(world_goal_m, to_vector(truth["tip_m"]))
