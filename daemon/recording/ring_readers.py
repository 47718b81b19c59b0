"""The recorder's read position in each ring, and the conversion of supervisor and loop messages to events."""

import bisect
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...configs.rig import Rig
from ...hal.ring import Ring, Rings
from ..ipc import loop_messages
from . import setups

Event = dict[str, Any]

_FRAME_REQUEST_TTL_NS = 2_000_000_000


class RingCursor:
    def __init__(self, ring: Ring, after_ns: int) -> None:
        self.ring = ring
        self.last_sequence_number = 0
        if ring.head[0]:
            self.last_sequence_number = ring.find_at_or_before(after_ns)
            oldest_ns = ring.read_stamp_ns(self.last_sequence_number)
            head = ring.head[0]
            if ring.dtype and after_ns < oldest_ns < ring.read_stamp_ns(head):
                # Records after `after_ns` were overwritten. Estimate how many from the rate, to count them as lost.
                overwritten_count = (
                    (oldest_ns - after_ns)
                    * (head - self.last_sequence_number)
                    // (ring.read_stamp_ns(head) - oldest_ns)
                )
                self.last_sequence_number = max(1, self.last_sequence_number - overwritten_count)
            self.last_sequence_number -= oldest_ns > after_ns

    def read_messages(self, until_ns: int | None = None) -> tuple[dict[int, bytes], int]:
        """Returns the new messages by sequence number, and the number that were overwritten before they were read."""
        ring = self.ring
        previous_sequence_number = self.last_sequence_number
        if ring.head[0] == previous_sequence_number:
            return {}, 0
        self.last_sequence_number = (
            ring.head[0] if until_ns is None else max(previous_sequence_number, ring.find_at_or_before(until_ns))
        )
        messages = {}
        for sequence_number in range(
            max(previous_sequence_number, self.last_sequence_number - ring.slot_count) + 1,
            self.last_sequence_number + 1,
        ):
            if (message := ring.read(sequence_number)) is not None:
                messages[sequence_number] = message
            elif not ring.is_overwritten(sequence_number):  # its slot is not visible yet, so the next call starts there
                self.last_sequence_number = sequence_number - 1
                break
        return messages, self.last_sequence_number - previous_sequence_number - len(messages)


class FrameCollector:
    """Collects the camera frames that are exposed during a trial with `frames=True`."""

    def __init__(self, rings: Rings) -> None:
        self._rings = rings
        self._toggle_times_ns: list[int] = []  # on, off, on, and so on
        self.reset_position(0)

    def set_enabled(self, stamp_ns: int, is_enabled: bool) -> None:
        if "frames" in self._rings and is_enabled != len(self._toggle_times_ns) % 2:
            self._toggle_times_ns.append(max([stamp_ns, *self._toggle_times_ns[-1:]]))

    def reset_position(self, start_ns: int) -> None:
        """Resets the read position for a new file that starts at `start_ns`."""
        self._start_ns = self._counted_until_ns = start_ns
        self._recorded_stamps_ns = set[int]()
        self._last_sequence_number = 0

    def renew_request(self, now_ns: int) -> None:
        """The request expires after `_FRAME_REQUEST_TTL_NS`, so the loop stops copying if the recorder dies."""
        if self._is_requested(now_ns):
            self._rings["frames/recorded"].write(now_ns, (now_ns + _FRAME_REQUEST_TTL_NS).to_bytes(8, "little"))

    def read_frames(self) -> list[bytes]:
        if not self._toggle_times_ns:
            return []
        ring = self._rings["frames"]
        frames = []
        previous_sequence_number = self._last_sequence_number
        self._last_sequence_number = ring.head[0]
        for sequence_number in range(
            max(previous_sequence_number, self._last_sequence_number - ring.slot_count) + 1,
            self._last_sequence_number + 1,
        ):
            if self._is_requested(stamp_ns := ring.read_stamp_ns(sequence_number)) and (
                message := ring.read(sequence_number)
            ):
                self._recorded_stamps_ns.add(stamp_ns)
                frames.append(message)
        return frames

    def count_missing_frames(self, frame_stamps_ns: NDArray[np.int64], lost_tick_count: int) -> int:
        """Returns how many requested frames were not recorded, of `frame_stamps_ns` and `lost_tick_count` before them.

        The stamps come from the loop's records, because a frame whose request came too late is in no ring.
        """
        stamps_ns = np.unique(frame_stamps_ns[frame_stamps_ns > self._counted_until_ns]).tolist()
        missing_count = lost_tick_count * self._is_requested(self._counted_until_ns + 1)
        missing_count += sum(
            self._is_requested(stamp_ns) and stamp_ns not in self._recorded_stamps_ns for stamp_ns in stamps_ns
        )
        self._counted_until_ns = max([self._counted_until_ns, *stamps_ns])
        self._recorded_stamps_ns = {
            stamp_ns for stamp_ns in self._recorded_stamps_ns if stamp_ns > self._counted_until_ns
        }
        return missing_count

    def _is_requested(self, stamp_ns: int) -> bool:
        return stamp_ns > self._start_ns and bisect.bisect_right(self._toggle_times_ns, stamp_ns) % 2 == 1


class EventReader:
    """Merges the journal with `order`, `powered`, `info`, `setup` and `gap` events derived from the loops' rings."""

    def __init__(self, rig: Rig, rings: Rings, after_ns: int) -> None:
        self.rig = rig
        self._cursors = [RingCursor(rings["journal"], after_ns)]
        for loop in rig.get_loops():
            # Loop events are read from the start of their ring, to get the latest device and controller info.
            self._cursors += [RingCursor(rings[f"{loop}/requests"], after_ns), RingCursor(rings[f"{loop}/events"], 0)]
        self._pending_requests: dict[tuple[str, int], tuple[int, loop_messages.LoopAction]] = {}
        self._ready_setup: setups.SetupSnapshot | None = None
        """Shared by the loops that became ready since the last read, because a capture covers the whole rig."""

    def read_events(self, now_ns: int) -> list[Event]:
        if all(cursor.last_sequence_number == cursor.ring.head[0] for cursor in self._cursors):
            return []
        events: list[Event] = []
        self._ready_setup = None
        # Read in reverse order, so that no response is read without its request.
        batches = [(cursor, *cursor.read_messages()) for cursor in reversed(self._cursors)]
        for cursor, messages, lost_count in reversed(batches):
            loop, _, kind = cursor.ring.name.partition("/")
            if lost_count:
                events.append({"kind": "gap", "stamp_ns": now_ns, "topic": cursor.ring.name, "count": lost_count})
            for sequence_number, message in messages.items():
                if not kind:
                    events.append(event := msgspec.msgpack.decode(message))
                    if event["kind"] == "tune":
                        self.rig = Rig.model_validate(event["rig"])
                    continue
                stamp_ns = cursor.ring.read_stamp_ns(sequence_number)
                converted_events = (
                    self._convert_request(loop, sequence_number, stamp_ns, message)
                    if kind == "requests"
                    else self._convert_loop_event(loop, message)
                )
                events += [{"stamp_ns": stamp_ns, "loop": loop, **event} for event in converted_events]
        return sorted(events, key=lambda event: event["stamp_ns"])

    def _convert_request(self, loop: str, sequence_number: int, stamp_ns: int, message: bytes) -> Iterator[Event]:
        action = loop_messages.decode_request(message).action
        if isinstance(action, loop_messages.PowerOn | loop_messages.Retune):
            self._pending_requests[loop, sequence_number] = stamp_ns, action
        else:
            yield {"kind": "order", "number": sequence_number, "action": msgspec.to_builtins(action)}

    def _convert_loop_event(self, loop: str, message: bytes) -> Iterator[Event]:
        match loop_messages.decode_event(message):
            case loop_messages.LoopReady():
                self._ready_setup = self._ready_setup or setups.capture_setup(self.rig)
                yield {"kind": "setup", "setup": self._ready_setup}
            case loop_messages.LoopInfo(device, step):
                yield {"kind": "info", "device": device, "step": step}
            case loop_messages.LoopResponse(request_number, error_code) if (
                loop,
                request_number,
            ) in self._pending_requests:
                sent_ns, action = self._pending_requests.pop((loop, request_number))
                if error_code:
                    return
                if isinstance(action, loop_messages.Retune):
                    # Stamped before the tick on which the new step starts, as replay expects.
                    yield {
                        "kind": "setup",
                        "stamp_ns": sent_ns,
                        "setup": setups.capture_setup(Rig.model_validate(action.rig)),
                    }
                else:
                    yield {"kind": "powered"}
