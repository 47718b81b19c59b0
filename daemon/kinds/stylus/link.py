"""The emulated link between the stylus and the arm. A rig without `[stylus.link]` never builds it."""

import math
from typing import Annotated, TypedDict

from ....configs.arms import StylusConfig
from ....hal.records import allocate_record
from ....models.arm.link import PACKET_PERIOD_NS, Channel, make_channel, reset_channel, transmit_values
from ....models.geometry import (
    add,
    apply_rotation_vector,
    clamp_norm,
    compute_rotation_vector,
    scale,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ....models.kernel import kernel
from ....models.record_fields import Float64, Int64, build_dtype
from .records import StylusRecord

_SMOOTHING_S = PACKET_PERIOD_NS * 1e-9


class _LinkState(TypedDict):
    commands: Channel
    period_s: Float64
    speed_m_s: Float64
    angular_speed_rad_s: Float64
    engaged_ns: Int64
    packet: Annotated[Float64, 7]
    offset_m: Annotated[Float64, 3]
    turn: Annotated[Float64, 4]


class OperatorLink:
    def __init__(self, config: StylusConfig) -> None:
        state: _LinkState = allocate_record(build_dtype(_LinkState))[0]
        self._state = state
        state["commands"] = make_channel(0, **config.link.model_dump())
        state["period_s"] = 1 / config.rate_hz
        state["speed_m_s"] = config.max_speed_m_s
        state["angular_speed_rad_s"] = config.max_turn_rad_s
        self.reset()

    def reset(self) -> None:
        self._state["engaged_ns"] = -1
        self._state["commands"]["last_period_index"] = -1

    def delay_commands(self, record: StylusRecord) -> None:
        """Replace the offset and the turn in `record["operator"]` with those that the arm's end has received."""
        _delay_commands(self._state, record)


@kernel(_nrt=False)
def _delay_commands(state: _LinkState, record: StylusRecord) -> None:
    operator = record["operator"]
    channel = state["commands"]
    packet = state["packet"][:]
    store_components(packet[:3], to_vector(operator["offset_m"]))
    store_components(packet[3:], to_quaternion(operator["turn"]))
    if operator["engaged_ns"] != state["engaged_ns"]:  # a command in flight must not reach a later `follow`
        state["engaged_ns"] = operator["engaged_ns"]
        reset_channel(channel, packet)
        store_components(state["offset_m"], to_vector(packet))
        store_components(state["turn"], to_quaternion(packet[3:]))
    transmit_values(channel, packet, record["due_ns"])

    # A first-order lag within the stylus's speed limits, so that the packet after an outage causes no jump.
    period_s = state["period_s"]
    gain = -math.expm1(-period_s / _SMOOTHING_S)
    offset_m = to_vector(state["offset_m"])
    step_m = scale(subtract(to_vector(channel["received"]), offset_m), gain)
    store_components(state["offset_m"], add(offset_m, clamp_norm(step_m, state["speed_m_s"] * period_s), 1.0))
    turn = to_quaternion(state["turn"])
    step_rad = scale(compute_rotation_vector(turn, to_quaternion(channel["received"][3:])), gain)
    store_components(
        state["turn"], apply_rotation_vector(turn, clamp_norm(step_rad, state["angular_speed_rad_s"] * period_s))
    )
    store_components(operator["offset_m"], to_vector(state["offset_m"]))
    store_components(operator["turn"], to_quaternion(state["turn"]))
