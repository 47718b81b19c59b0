import math

import numpy as np

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.ipc.subscriptions import Subscription, TopicReader, TopicState, get_topic_ring_name
from steadyhand.hal.records import allocate_record
from steadyhand.hal.ring import Ring

TOPIC = np.dtype([("flag", "u1"), ("count", "i8"), ("inner", [("values", "f4", 3)]), ("last", "f8")], align=True)
RECORD = np.dtype([("input", TOPIC), ("input_state", "u1")], align=True)


def test_state_follows_presence_validity_and_age():
    publisher = load_rig("sim-continuum", ["left.kind=continuum", "left.rate_hz=100"]).get_devices()["left"]
    ring = Ring(get_topic_ring_name(publisher, "output"), TOPIC, 4)
    record, record_bytes = allocate_record(RECORD)
    reader = TopicReader(Subscription("input", publisher, "output"), {"topic/left/output": ring}, RECORD, record_bytes)

    def read_state(now_ms, sample_ms=None, value=1.0, last=2.0):
        if sample_ms is not None:
            # The bits of -1 are a NaN, so this also checks that integers are not read as floats.
            ring.write(sample_ms * 10**6, np.array((1, -1, ([0, 0, value],), last), TOPIC).tobytes())
        reader.update(now_ms * 10**6)
        return TopicState(record["input_state"])

    assert read_state(1000) == TopicState.ABSENT
    assert read_state(1001, sample_ms=0) == TopicState.ABSENT
    assert read_state(1002, sample_ms=1002) == TopicState.OK
    assert read_state(1003, sample_ms=1003, value=math.nan) == TopicState.INVALID
    assert read_state(1004, sample_ms=1004, last=math.inf) == TopicState.INVALID
    assert read_state(1005, sample_ms=1005, last=7.0) == TopicState.OK
    assert read_state(1135) == TopicState.OK
    assert read_state(1136) == TopicState.STALE
    assert read_state(1137, sample_ms=1005, last=7.0) == TopicState.STALE  # the loop runs, and its device is silent
    assert record["input"]["last"] == 7.0
    assert read_state(1138, sample_ms=1138) == TopicState.OK
    assert read_state(1139, sample_ms=0) == TopicState.ABSENT  # the publisher was restarted, and has no sample yet
    assert read_state(2000) == TopicState.ABSENT
