"""The recorder's cursor counts only overwritten messages as lost."""

from steadyhand.daemon.recording.ring_readers import RingCursor
from steadyhand.hal.ring import Ring


def test_cursor_stops_at_slot_that_is_not_visible_yet():
    ring = Ring("journal", 8, 4)
    cursor = RingCursor(ring, 0)
    ring.write(1, b"first")
    ring.head[0] = 2  # as on a weakly ordered processor, where the head can be visible before its slot
    assert cursor.read_messages() == ({1: b"first"}, 0)
    ring.head[0] = 1
    ring.write(2, b"second")
    assert cursor.read_messages() == ({2: b"second"}, 0)


def test_cursor_counts_overwritten_messages():
    ring = Ring("journal", 8, 4)
    cursor = RingCursor(ring, 0)
    for sequence_number in range(1, 8):
        ring.write(sequence_number, bytes([sequence_number]))
    assert cursor.read_messages() == ({sequence_number: bytes([sequence_number]) for sequence_number in range(4, 8)}, 3)
    assert cursor.read_messages() == ({}, 0)
