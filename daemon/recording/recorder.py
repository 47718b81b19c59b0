"""Starting, ending and naming recordings, on either the monotonic or the virtual clock."""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ...configs.rig import Rig
from ...hal.clock import Clock
from ...hal.records import parse_record
from ...hal.ring import Rings
from ..loop.step import TickHeader
from ..supervisor.states import POWERED_STATES
from . import setups
from .ring_readers import Event, EventReader
from .store import RecordingStore

_FLUSH_INTERVAL_NS = 400_000_000
_PRE_TRIGGER_NS = 200_000_000
_POST_DISABLE_NS = 2_000_000_000  # covers the robots' transition to their safe states
_MAX_PENDING_EVENT_AGE_NS = 60_000_000_000
_RETRY_INTERVAL_NS = 5_000_000_000
_MAX_PENDING_BYTES = 2**25
_NOTES_FILE_LABEL = "notes-only"
_USER_EVENT_KINDS = ("trial", "note", "log")


class Recorder:
    """Writes one file per run: from a loop's power-on until `_POST_DISABLE_NS` after the last robot is disabled."""

    def __init__(
        self,
        rig: Rig,
        rings: Rings,
        clock: Clock,
        output_directory: Path,
        seed: int,
        states: Mapping[str, str],
        previous_exit_reason: str = "",
    ) -> None:
        """`states` maps each robot to its current state. `previous_exit_reason` is set if this recorder is a restart.

        A restarted recorder resumes from the status that the previous one last published.
        """
        self._rings = rings
        self._get_time_ns = clock.now_ns
        self._seed = seed
        self._states = dict(states)
        previous_status = msgspec.msgpack.decode(rings["recorder"].read_latest() or b"\x80")
        self._written_ns: int = previous_status.get("process", {}).get("written_ns", 0)
        self._restart_count: int = previous_status.get("restarts", 0) + bool(previous_exit_reason)
        self._restart_message = (
            f"the previous recorder {previous_exit_reason}; recording continues in a new file"
            if previous_exit_reason
            else ""
        )
        self._store = RecordingStore(output_directory, rig, rings, clock)
        self._store.lost_count = previous_status.get("lost", 0)
        self._event_reader = EventReader(rig, rings, self._written_ns)
        self._pending_events = _PendingEventQueue()
        setup = {"kind": "setup", "stamp_ns": 0, "setup": setups.capture_setup(rig)}
        self._preamble_events = {("setup", loop): {**setup, "loop": loop} for loop in rig.get_loops()}
        """Each loop's latest `setup` and `info` events, which are written at the start of every file."""
        self._trial: Event = {}
        self._next_trial: Event = {}
        self._is_run_active = False
        self._disabled_ns = 0
        """When the last robot was disabled, or 0 once another is powered."""
        self._last_active_ns = 0
        self._next_flush_ns = 0
        self._next_retry_ns = 0
        if previous_status.get("trial") or previous_status.get("frames"):
            trial = {"name": previous_status.get("trial", ""), "frames": previous_status.get("frames", False)}
            self._handle_event({"kind": "trial", "stamp_ns": self._written_ns, **trial})
        if previous_status.get("state") == "recording" or any(state in POWERED_STATES for state in states.values()):
            self._begin_run(self._written_ns or self._get_time_ns())

    @property
    def path(self) -> Path | None:
        """The latest file."""
        return self._store.path

    @property
    def error_message(self) -> str:
        return self._store.error_message

    def poll_rings(self) -> None:
        """Call about every 20 ms. Blocks on disk I/O."""
        now_ns = self._get_time_ns()
        store = self._store
        for event in self._event_reader.read_events(now_ns):
            self._handle_event(event)
        store.write_frames()
        if now_ns < self._next_flush_ns:
            return
        self._next_flush_ns = now_ns + _FLUSH_INTERVAL_NS
        if any(state != "DISABLED" for state in self._states.values()) or self._list_powered_loops():
            self._last_active_ns = now_ns
        if self._is_run_active and now_ns - self._last_active_ns > _POST_DISABLE_NS:
            self._end_run(now_ns)
        store.flush_file(now_ns)
        if store.error_message and not self._next_retry_ns:
            self._next_retry_ns = now_ns + _RETRY_INTERVAL_NS
        if now_ns >= self._next_retry_ns:
            self._next_retry_ns = 0
            if store.check_free_space() and self._is_run_active and not store.file:
                self._open_file(now_ns)
        self._written_ns = now_ns
        self._publish_status()

    def record_crash(self) -> None:
        """Add a `crash` event at the supervisor's last heartbeat."""
        self.poll_rings()
        heartbeat = self._rings["heartbeat"]
        cause = "the supervisor's process was killed or crashed, which ended every goal"
        self._handle_event({"kind": "crash", "stamp_ns": heartbeat.read_stamp_ns(heartbeat.head[0]), "cause": cause})

    def close(self) -> None:
        self.poll_rings()
        self._end_run(self._get_time_ns(), "the daemon stopped")
        if self._pending_events.has_notes():  # notes or log samples that were sent after the last run
            self._open_file(self._get_time_ns(), _NOTES_FILE_LABEL)
            self._end_run(self._get_time_ns(), "the daemon stopped")

    def _handle_event(self, event: Event) -> None:
        if event["kind"] == "trial":
            self._store.frame_collector.set_enabled(event["stamp_ns"], event["frames"])
        match event:
            case {"kind": "powered"}:
                return self._begin_run(event["stamp_ns"])
            case {"kind": "state", "robot": robot, "state": state}:
                self._states[robot] = state
                if state in POWERED_STATES:
                    self._begin_run(event["stamp_ns"])
                elif all(state == "DISABLED" for state in self._states.values()):
                    self._disabled_ns = self._last_active_ns = event["stamp_ns"]
            case {"kind": "trial"} if self._is_run_active and self._disabled_ns:
                self._next_trial = event  # applies to the next run, not to the one that is ending
            case {"kind": "trial"}:
                self._trial = event
            case {"kind": "gap", "topic": "journal"}:  # the lost messages may include state changes
                self._states = {
                    robot: "ENABLED" if robot in self._list_powered_loops() else "DISABLED" for robot in self._states
                }
            case {"kind": "setup" | "info" as kind, "loop": loop}:
                previous_event = self._preamble_events.get((kind, loop), {})
                self._preamble_events[kind, loop] = event
                if not self._store.file or {**previous_event, "stamp_ns": event["stamp_ns"]} == event:
                    return None
        if self._store.file and not (self._next_trial and event["kind"] in _USER_EVENT_KINDS):
            return self._store.write_event(event)
        return self._pending_events.append_event(event)

    def _begin_run(self, stamp_ns: int) -> None:
        start_ns = stamp_ns - _PRE_TRIGGER_NS
        if self._is_run_active and self._disabled_ns:
            start_ns = max(start_ns, self._disabled_ns)
            self._end_run(start_ns)
        self._last_active_ns = max(self._last_active_ns, stamp_ns)
        self._disabled_ns = 0
        if not self._is_run_active:
            self._is_run_active = True
            self._open_file(start_ns)

    def _end_run(self, until_ns: int, reason: str = "every robot was disabled") -> None:
        self._store.finish_file(until_ns, reason)
        self._is_run_active = False
        self._trial = self._next_trial
        self._next_trial = {}
        self._restart_message = ""
        self._store.frame_collector.set_enabled(until_ns, self._trial.get("frames", False))

    def _open_file(self, start_ns: int, name: str = "") -> None:
        """The file is named after `name`, or else the trial, or else the rig."""
        rig = self._event_reader.rig
        store = self._store
        info = {"seed": self._seed, "rig": rig.model_dump(mode="json")}
        store.open_file(name or self._trial.get("name") or rig.name, start_ns, info)
        if store.file:
            pending_events, dropped_count = self._pending_events.drain_events()
            for event in (*self._preamble_events.values(), *pending_events):
                if (
                    event["kind"] in (*_USER_EVENT_KINDS, "setup", "info")
                    or event["stamp_ns"] > start_ns - _MAX_PENDING_EVENT_AGE_NS
                ):
                    store.write_event(event)
            store.record_gap("journal", dropped_count)
        self._next_flush_ns = 0

    def _list_powered_loops(self) -> list[str]:
        """Uses each loop's latest record. One older than `_POST_DISABLE_NS`, as from a dead loop, is ignored."""
        rings = [self._rings[loop] for loop in self._event_reader.rig.get_loops()]
        since_ns = self._get_time_ns() - _POST_DISABLE_NS
        latest_records: dict[str, TickHeader] = {
            ring.name: parse_record(payload, ring.dtype) for ring in rings if (payload := ring.read_latest())
        }
        return [loop for loop, record in latest_records.items() if record["powered"] and record["now_ns"] > since_ns]

    def _publish_status(self) -> None:
        store = self._store
        optional_fields = {
            "file": store.path and str(store.path),
            "trial": self._trial.get("name"),
            "frames": self._trial.get("frames"),
            "megabytes": store.file and round(store.file.size_bytes / 1e6),
            "restarts": self._restart_count,
            "problem": store.error_message or self._restart_message,
        }
        status = {
            "state": "stopped" if store.error_message else "recording" if store.file else "waiting",
            **{key: value for key, value in optional_fields.items() if value},
            "lost": store.lost_count,
            "free_gb": round(store.free_gb, 1),
            "process": {"pid": os.getpid(), "written_ns": self._written_ns},
        }
        self._rings["recorder"].write(self._get_time_ns(), msgspec.msgpack.encode(status))


class _PendingEventQueue:
    """Buffers events while no file is open. Above `_MAX_PENDING_BYTES`, the oldest are dropped."""

    def __init__(self) -> None:
        self._events: deque[tuple[str, bytes]] = deque()
        self._byte_count = 0
        self._dropped_count = 0

    def append_event(self, event: Event) -> None:
        self._events.append((event["kind"], encoded := msgspec.msgpack.encode(event)))
        self._byte_count += len(encoded)
        while self._byte_count > _MAX_PENDING_BYTES:
            kind, encoded = self._events.popleft()
            self._byte_count -= len(encoded)
            self._dropped_count += kind in _USER_EVENT_KINDS

    def has_notes(self) -> bool:
        return any(kind in ("note", "log") for kind, _ in self._events)

    def drain_events(self) -> tuple[list[Event], int]:
        """Empties the queue. Returns its events, and the number of dropped events of `_USER_EVENT_KINDS`."""
        result = [msgspec.msgpack.decode(encoded) for _, encoded in self._events], self._dropped_count
        self._events.clear()
        self._byte_count = 0
        self._dropped_count = 0
        return result
