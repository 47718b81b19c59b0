"""One direction of an emulated network link, with delay, jitter and loss.

Each packet holds absolute values, so a loss delays motion and never accumulates. The jitter and the loss are a hash of
the packet's time, so that a recording replays exactly.
"""

from typing import Annotated, TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, build_dtype

PACKET_PERIOD_NS = 10_000_000
MAX_VALUE_COUNT = 16
_MAX_PACKET_COUNT = 256  # more than can be in flight at the largest delay and jitter


class Channel(TypedDict):
    delay_ns: Int64
    jitter_ns: Int64
    loss_fraction: Float64
    burst_ns: Int64
    seed: Int64
    last_period_index: Int64
    sent_count: Int64
    received_count: Int64  # including packets that were overtaken
    arrivals_ns: Annotated[Int64, _MAX_PACKET_COUNT]
    packets: Annotated[Float64, _MAX_PACKET_COUNT, MAX_VALUE_COUNT]
    received: Annotated[Float64, MAX_VALUE_COUNT]  # the newest packet that has arrived


def make_channel(
    direction_index: int, *, delay_s: float, jitter_s: float, loss_fraction: float, burst_s: float, seed: int
) -> Channel:
    """Channels with another `direction_index` have independent jitter and losses."""
    channel: Channel = np.zeros(1, build_dtype(Channel))[0]
    channel["delay_ns"] = round(delay_s * 1e9)
    channel["jitter_ns"] = round(jitter_s * 1e9)
    channel["loss_fraction"] = loss_fraction
    channel["burst_ns"] = round(burst_s * 1e9)
    channel["seed"] = np.random.default_rng([seed, direction_index]).integers(2**62)
    return channel


@kernel(_nrt=False)
def reset_channel(channel: Channel, values: Array) -> None:
    """Discard the packets in flight, and take `values` as received."""
    channel["received_count"] = channel["sent_count"]
    for index in range(len(values)):
        channel["received"][index] = values[index]


@kernel(_nrt=False)
def transmit_values(channel: Channel, values: Array, now_ns: int) -> None:
    """Send `values` if a packet is due, and update `channel["received"]`."""
    period_index = now_ns // PACKET_PERIOD_NS
    if period_index != channel["last_period_index"]:
        channel["last_period_index"] = period_index
        if _hash_to_fraction(channel["seed"], 2 * (now_ns // channel["burst_ns"])) >= channel["loss_fraction"]:
            slot = channel["sent_count"] % _MAX_PACKET_COUNT
            jitter_ns = int(channel["jitter_ns"] * _hash_to_fraction(channel["seed"], 2 * period_index + 1))
            channel["arrivals_ns"][slot] = now_ns + channel["delay_ns"] + jitter_ns
            for index in range(len(values)):
                channel["packets"][slot, index] = values[index]
            channel["sent_count"] += 1
    for packet_index in range(channel["sent_count"] - 1, channel["received_count"] - 1, -1):
        slot = packet_index % _MAX_PACKET_COUNT
        if channel["arrivals_ns"][slot] <= now_ns:
            for index in range(len(values)):
                channel["received"][index] = channel["packets"][slot, index]
            channel["received_count"] = packet_index + 1
            break


@kernel(_nrt=False)
def _hash_to_fraction(seed: int, counter: int) -> float:
    """Return output number `counter` of SplitMix64, from 0 up to 1."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
