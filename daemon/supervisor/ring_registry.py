"""Creates every ring of a rig."""

import math
from collections.abc import Iterator

import msgspec

from ...configs.device import DeviceConfig
from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.linux import create_memory_file
from ...hal.ring import Ring, Rings, RingSpec, SharedFile
from ..api.messages import MAX_MESSAGE_BYTES
from ..ipc import loop_messages
from ..ipc.subscriptions import get_topic_ring_name
from ..loop import timing, trajectory
from ..loop.spec import LoopSpec, make_loop_spec

HISTORY_S = 8
"""How far a client or the recorder may fall behind before it loses records."""
MAX_JOURNAL_EVENT_BYTES = 2 * MAX_MESSAGE_BYTES
_MAX_TRUTH_RATE_HZ = 1000


def make_rings(rig: Rig) -> Rings:
    """A loop's records have a file of their own. The other rings share one, since a child inherits at most 250."""
    rings = {}
    # A `tune` event and a `Retune` request each contain the rig.
    rig_bytes = len(msgspec.msgpack.encode(rig.model_dump(mode="json")))
    ring_specs = [
        RingSpec("heartbeat", 0, 2),
        RingSpec("journal", MAX_JOURNAL_EVENT_BYTES + rig_bytes, 512),
        RingSpec("recorder", 4096, 4),  # the recorder's status
    ]
    for loop_name, config in rig.get_loops().items():
        loop_spec = make_loop_spec(rig, loop_name)
        slot_count = max(256, math.ceil(config.rate_hz * HISTORY_S))
        rings[loop_name] = Ring(loop_name, loop_spec.record_dtype, slot_count)
        ring_specs += _list_loop_rings(config, loop_spec, slot_count, rig_bytes)
    shared_file = SharedFile(create_memory_file("shared/rings"))
    for ring_spec in ring_specs:
        if ring_spec.name in rings:
            raise InputError(f"two devices use the ring {ring_spec.name!r}; rename one of them")
        rings[ring_spec.name] = Ring(*ring_spec, shared_file, offset=None)
    return rings


def _list_loop_rings(config: DeviceConfig, spec: LoopSpec, slot_count: int, rig_bytes: int) -> Iterator[RingSpec]:
    """Yield the rings of `LoopRings` other than `records`, then the topics, the truth and the kind's own."""
    name = config.loop_name
    yield RingSpec(f"{name}/events", loop_messages.MAX_EVENT_BYTES, 256)
    yield RingSpec(f"{name}/timing", timing.SNAPSHOT_BYTES, 3)
    yield RingSpec(f"{name}/tick_start", 0, 2)
    yield RingSpec(f"{name}/stops", loop_messages.STOP_STRUCT.size, 4)
    yield RingSpec(f"{name}/requests", loop_messages.MAX_REQUEST_BYTES + rig_bytes, 128)
    yield RingSpec(f"{name}/setpoint", spec.setpoint_dtype, 4)
    yield RingSpec(f"{name}/path", spec.segment_dtype, trajectory.SEGMENT_SLOT_COUNT)
    for topic in spec.published_topics:
        yield RingSpec(get_topic_ring_name(config, topic), spec.record_dtype[topic], 4)
    if spec.truth_dtype is not None:
        yield RingSpec(f"truth/{name}", spec.truth_dtype, max(slot_count, _MAX_TRUTH_RATE_HZ * HISTORY_S))
    yield from spec.extra_rings
