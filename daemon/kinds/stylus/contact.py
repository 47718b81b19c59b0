"""Model-mediated force feedback: the hand feels a local spring, whose parameters are the arm's estimates of the tissue.

The spring acts on the stylus's own proxy, in the tissue's frame. No measured force reaches the hand, so neither does
the beat, and no fast loop closes through the latency.
"""

import math
from typing import Annotated, TypedDict

from ....configs.arms import StylusConfig
from ....hal.records import allocate_record
from ....hal.stylus import GRIP_BUTTON
from ....models.arm.link import Channel, make_channel, reset_channel, transmit_values
from ....models.arm.teleoperation import HandMapping
from ....models.geometry import add, dot, invert_rotation, rotate_vector, store_components, to_quaternion, to_vector
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64, build_dtype
from ...ipc.contact_topic import ContactPhase
from ...ipc.subscriptions import TopicState
from .records import ContactStylusRecord

_FADE_S = 0.05  # the time constant with which the force comes and goes
_MODEL_LAG_S = 0.3  # of each of two lags, which leave 11 % of a 1.5 Hz ripple in the estimates
# The indices of the model's values, after the three of its axis.
_STIFFNESS = 3  # 0 while there is nothing to feel
_SURFACE = 4
_HELD_FORCE = 5
_VALUE_COUNT = 6


class FeedbackState(TypedDict):
    force_scale: Float64
    period_s: Float64
    has_link: Int64
    channel: Channel
    engaged_ns: Int64
    has_model: Int64
    weight: Float64  # from 0 to 1
    packet: Annotated[Float64, _VALUE_COUNT]
    models: Annotated[Float64, 2, _VALUE_COUNT]  # after each lag


def make_feedback_state(config: StylusConfig) -> FeedbackState:
    state: FeedbackState = allocate_record(build_dtype(FeedbackState))[0]
    state["force_scale"] = config.force_scale
    state["period_s"] = 1 / config.rate_hz
    state["has_link"] = not config.link.is_ideal
    state["channel"] = make_channel(1, **config.link.model_dump())
    state["channel"]["last_period_index"] = -1
    return state


@kernel(_nrt=False)
def add_contact_force(state: FeedbackState, mapping: HandMapping, record: ContactStylusRecord) -> None:
    """Add the tissue's force to the command. Call it after `update_mapping`."""
    _receive_model(state, record)
    received = state["packet"]
    models = state["models"]
    period_s = state["period_s"]
    is_gripped = record["reading"]["buttons"] & GRIP_BUTTON != 0
    is_touching = received[_STIFFNESS] > 0 or received[_HELD_FORCE] > 0
    if is_touching:
        gain = -math.expm1(-period_s / _MODEL_LAG_S) if state["has_model"] else 1.0
        for index in range(_VALUE_COUNT):
            models[0, index] += gain * (received[index] - models[0, index])
            models[1, index] += gain * (models[0, index] - models[1, index])
    state["has_model"] = is_touching
    state["weight"] += -math.expm1(-period_s / _FADE_S) * (1.0 * (is_touching and is_gripped) - state["weight"])

    model = models[1]
    axis = to_vector(model)
    depth_m = max(0.0, dot(to_vector(mapping["offsets_m"][0]), axis) - model[_SURFACE])
    # At the hand, the spring is no stiffer than a wall, which the device renders stably.
    stiffness_n_m = min(state["force_scale"] * model[_STIFFNESS], mapping["stiffness_n_m"] / mapping["scale"])
    force_n = state["weight"] * (stiffness_n_m * depth_m + state["force_scale"] * model[_HELD_FORCE])
    stylus_axis = rotate_vector(invert_rotation(to_quaternion(mapping["world_from_stylus"])), axis)
    command_n = record["command"]["force_n"]
    store_components(command_n, add(to_vector(command_n), stylus_axis, -force_n))


@kernel(_nrt=False)
def _receive_model(state: FeedbackState, record: ContactStylusRecord) -> None:
    """Set `packet` to the model that has arrived over the link. It is zero unless the arm is in contact mode."""
    contact = record["contact"]
    packet = state["packet"][:]
    for index in range(_VALUE_COUNT):
        packet[index] = 0.0
    engaged_ns = record["guide"]["engaged_ns"]
    if engaged_ns != state["engaged_ns"]:  # the offsets of another `follow` have another origin
        state["engaged_ns"] = engaged_ns
        state["has_model"] = False
        state["weight"] = 0.0
        reset_channel(state["channel"], packet)
    phase = contact["phase"]
    is_current = record["contact_state"] == TopicState.OK.value and contact["engaged_ns"] == engaged_ns != 0
    if is_current and ContactPhase.INACTIVE.value < phase < ContactPhase.WITHDRAWING.value:
        store_components(packet, to_vector(contact["axis"]))
        if not contact["desired_force_n"]:
            packet[_STIFFNESS] = contact["stiffness_n_m"]
            packet[_SURFACE] = contact["surface_m"]
        elif phase != ContactPhase.APPROACHING.value:
            packet[_HELD_FORCE] = contact["desired_force_n"]
    if state["has_link"]:
        transmit_values(state["channel"], packet, record["due_ns"])
        for index in range(_VALUE_COUNT):
            packet[index] = state["channel"]["received"][index]
