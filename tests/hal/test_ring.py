import functools
import operator
import os
import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.daemon.loop import timing
from steadyhand.hal.records import (
    allocate_record,
    convert_to_dict,
    describe_dtype,
    make_field_reader,
)
from steadyhand.hal.ring import Ring


@given(st.lists(st.binary(max_size=40), max_size=30), st.integers(2, 9), st.integers(0, 30))
def test_read_since_returns_retained_messages_and_lost_count(messages, slot_count, after_number):
    ring = Ring("test", 40, slot_count)
    for stamp, message in enumerate(messages):
        ring.write(stamp, message)
    after_number = min(after_number, len(messages))
    expected_messages = messages[max(after_number, len(messages) - slot_count) :]
    assert ring.read_since(after_number, 100) == (
        expected_messages,
        len(messages),
        len(messages) - after_number - len(expected_messages),
    )
    assert ring.read(len(messages) + 1) is None
    assert ring.read_latest() == (messages[-1] if messages else None)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40), st.integers(0, 1200))
def test_message_is_found_by_timestamp(gaps, query_ns):
    ring = Ring("test", 1, 16)
    stamps = np.cumsum(gaps).tolist()
    for stamp in stamps:
        ring.write(stamp, b"x")
    oldest_number = max(1, len(stamps) - 14)  # the slot before it is the next to be overwritten
    assert ring.find_at_or_before(query_ns) == max(oldest_number, sum(stamp <= query_ns for stamp in stamps))


@given(st.integers(0, 32 + 15), st.integers(0, 7))
def test_read_latest_returns_previous_message_after_bit_flip(byte, bit):
    ring = Ring("test", 16, 4)
    ring.write(5, b"the older record")
    ring.write(6, b"the newer record")
    if 16 <= byte < 24:  # a length past the slot's end changes nothing that is read
        byte += 8
    ring._memory[64 + 2 * 64 + byte] ^= 1 << bit
    assert ring.read_latest() == b"the older record"


def test_oversized_message_raises_and_keeps_adjacent_slot():
    ring = Ring("test", 4, 4)
    ring.write(1, b"kept")
    with pytest.raises(ValueError, match="exceeds capacity"):
        ring.write(2, bytes(100))
    assert ring.read_latest() == b"kept"


@pytest.mark.processes
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_concurrent_writer_causes_no_torn_read_and_killing_it_does_not_block_ring():
    ring = Ring("test", 4096, 2)
    if (writer_pid := os.fork()) == 0:
        try:
            for count in range(50_000_000):
                ring.write(count, bytes([count % 251]) * 4096)
        finally:
            os._exit(0)
    try:
        seen = set()
        deadline_s = time.monotonic() + 20
        while len(seen) < 200 and time.monotonic() < deadline_s:
            if message := ring.read_latest():
                assert message == message[:1] * 4096
                seen.add(message[0])
    finally:
        os.kill(writer_pid, signal.SIGKILL)
        os.waitpid(writer_pid, 0)
    assert len(seen) >= 200
    ring.write(0, b"the next writer")
    assert ring.read_latest() == b"the next writer"


def test_record_dtype_round_trips_through_description():
    dtype = np.dtype(
        [("flag", "u1"), ("inner", np.dtype([("n", "i4"), ("m", "f8", (2, 3))], align=True)), ("v", "f4", 3)],
        align=True,
    )
    assert np.dtype(describe_dtype(dtype)) == dtype
    record, _ = allocate_record(dtype)
    record["inner"]["m"][1, 2] = 7
    assert convert_to_dict(record) == {"flag": 0, "inner": {"n": 0, "m": [[0, 0, 0], [0, 0, 7]]}, "v": [0, 0, 0]}


@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=300))
def test_percentiles_are_upper_bounds_within_one_bucket(values_ns):
    histogram = timing.TimingHistogram(0, 0)
    for value in values_ns:
        histogram.add_tick(2, value, 0)
    ticks, missed, lateness, _, _ = timing.summarize_snapshot(histogram.take_snapshot(1, 0))
    assert (ticks, missed, lateness.max) == (len(values_ns), 2 * len(values_ns), max(values_ns) / 1e3)
    for quantile, actual_us in ((0.5, lateness.p50), (0.99, lateness.p99), (0.999, lateness.p999)):
        exact_us = np.quantile(values_ns, quantile, method="inverted_cdf") / 1e3
        assert exact_us <= actual_us <= exact_us * (1 + 1 / 32)


@given(st.binary(min_size=64, max_size=64), st.permutations(["flag", "inner.counts", "inner.stamp_ns", "grid"]))
def test_field_reader_matches_numpy(payload, paths):
    dtype = np.dtype(
        [
            ("flag", "u1"),
            ("inner", np.dtype([("counts", "i4", 3), ("stamp_ns", "i8")], align=True)),
            ("grid", "f8", (2, 2)),
        ],
        align=True,
    )
    for path, actual in zip(paths, make_field_reader(dtype, paths)(payload), strict=True):
        expected = functools.reduce(operator.getitem, path.split("."), np.frombuffer(payload, dtype)[0])
        np.testing.assert_array_equal(actual, expected.ravel() if expected.shape else expected)
