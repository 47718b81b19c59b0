"""Running a loop's step again on a recording's inputs."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.driver import Fault
from ...hal.record_copy import can_copy_fields, copy_common_fields
from ...hal.records import allocate_record, get_field_slice
from ..ipc import loop_messages
from ..kinds.replay import ReplayContext, make_replay_hooks
from ..loop.spec import make_loop_spec
from ..loop.step import ACCEPTED, STARTED, Step, TickHeader, run_step
from . import setups
from .mcap_reader import FORMAT_VERSION
from .reader import Recording, Records

_INPUT_FIELDS = (
    *(name for name in TickHeader.__annotations__ if name != "busy"),
    "reading",
    "setpoint",
    "segment",
    "path_preview",
    "overran",
)


class ReplayBatch(NamedTuple):
    rows: NDArray[np.int64]
    """The index of each tick in the loop's records."""
    recorded: Records
    replayed: Records
    """The same ticks as `recorded`, with the same dtype."""


class Replay:
    """Replays one loop's powered ticks from each enable. It is open-loop: readings are always the recorded ones."""

    def __init__(
        self, recording: Recording, loop: str, settings: Mapping[str, Any] | None = None, *, from_frames: bool = False
    ) -> None:
        """`settings` overrides rig keys. `from_frames` recomputes readings from the recorded frames."""
        self._recording = recording
        self._loop_name = loop
        self._settings = settings or {}
        events = [event for event in recording.events if event.get("loop") == loop]
        self._setups = [event for event in events if event["kind"] == "setup"]
        self._goals = {event["number"]: event["action"] for event in events if event["kind"] == "order"}
        if not self._setups:
            raise InputError(f"{recording.path} has no {loop} loop")
        self._temporary_directory = Path(tempfile.mkdtemp(prefix="steadyhand-"))
        weakref.finalize(self, shutil.rmtree, self._temporary_directory)
        rigs = [self._restore_rig(setup) for setup in self._setups]  # validates every rig before replay starts
        self._loop_spec = make_loop_spec(rigs[0], loop)

        def replay_loop(other_loop: str) -> Iterator[Records]:
            return (batch.replayed for batch in Replay(recording, other_loop, settings, from_frames=from_frames))

        context = ReplayContext(recording.path, self._settings, from_frames, recording.frames, replay_loop)
        self._input_override = make_replay_hooks(rigs[0])[loop].make_input_override(context)
        names = self._loop_spec.record_dtype.names or ()
        input_names = set(_INPUT_FIELDS)
        for subscription in self._loop_spec.subscriptions:
            input_names |= {subscription.field, subscription.state_field}
        self._input_fields = [name for name in names if name in input_names]
        self.output_fields = [name for name in names if name not in self._input_fields]
        self._record: TickHeader
        self._record, self._record_bytes = allocate_record(self._loop_spec.record_dtype)
        self._check_inputs(recording.get_dtype(loop))
        self._cached_step: tuple[Mapping[str, Any], Step] | None = None
        self._step: Step | None = None
        self._previous_record = bytes(self._record_bytes)
        self._sequence = -1
        self._input_row_count = 0
        self.skipped_tick_count = 0
        """The number of powered ticks that were not replayed, because earlier ticks since the enable are missing."""
        self.step_errors: list[tuple[float, str]] = []
        """`(time_s, message)` of each error that only the replayed step raised. Replay resumes at the next enable."""

    def __iter__(self) -> Iterator[ReplayBatch]:
        return (batch for batch in map(self.replay_records, self._recording.chunks(self._loop_name)) if len(batch.rows))

    def replay_records(self, recorded: Records) -> ReplayBatch:
        """Replays `recorded`, the loop's next records. The returned batch omits ticks that were not replayed."""
        records = np.zeros(len(recorded), self._loop_spec.record_dtype)
        copy_common_fields(records, recorded)
        if self._input_override:
            self._input_override(records)
        replayed_rows = np.array(self._run_ticks(records, recorded), int)
        first_row = self._input_row_count
        self._input_row_count += len(recorded)
        replayed = _select_rows(recorded, replayed_rows)
        copy_common_fields(replayed, _select_rows(records, replayed_rows))
        return ReplayBatch(first_row + replayed_rows, _select_rows(recorded, replayed_rows), replayed)

    def _run_ticks(self, records: Records, recorded: Records) -> list[int]:
        """Overwrites each of `records` with its replayed values. Returns the indices of the replayed rows."""
        memory = self._record_bytes
        record = self._record
        record_size = records.itemsize
        rows = records.view(np.uint8).data
        inputs = _merge_field_slices(records.dtype, self._input_fields)
        replayed_rows = []
        ticks = recorded[["sequence", "powered", "events"]].tolist()
        for index, (sequence, powered, events) in enumerate(ticks):
            row = rows[index * record_size : (index + 1) * record_size]
            previous_record = self._previous_record
            self._previous_record = bytes(row)
            if not powered or sequence != self._sequence + 1 & 0xFFFFFFFF:
                self._step = None
            self._sequence = sequence
            if events & STARTED:
                memory[:] = previous_record  # so that outputs which the step never writes also match
                self._step = self._get_step_at(int(recorded["now_ns"][index]))
            if events & ACCEPTED and int(recorded["order"][index]) not in self._goals:
                self._step = None
            if self._step is None:
                self.skipped_tick_count += powered
                continue
            for field_slice in inputs:
                memory[field_slice] = row[field_slice]
            try:
                run_step(self._step, record, events, True, self._accept_goal)
            except (Fault, InputError) as error:
                self.step_errors.append((float(recorded["time_s"][index]), str(error)))
                self._step = None
                continue
            row[:] = memory
            replayed_rows.append(index)
        return replayed_rows

    def _accept_goal(self) -> None:
        assert self._step
        goal = msgspec.convert(self._goals[int(self._record["order"])], loop_messages.LoopAction)
        self._step.accept_goal(goal, self._record)

    def _get_step_at(self, now_ns: int) -> Step:
        setup = next(
            (candidate for candidate in reversed(self._setups) if candidate["stamp_ns"] <= now_ns), self._setups[0]
        )
        if not (self._cached_step and self._cached_step[0] is setup):
            self._cached_step = setup, make_loop_spec(self._restore_rig(setup), self._loop_name).make_step()
            self._cached_step[1].has_time_budget = False
            self._cached_step[1].is_replaying = True
        return self._cached_step[1]

    def _restore_rig(self, setup: Mapping[str, Any]) -> Rig:
        rig = setups.restore_rig(self._recording, setup, self._settings, self._temporary_directory)
        if self._loop_name not in rig.get_loops():
            raise InputError(f"{self._recording.path} is damaged: its rig has no {self._loop_name} loop")
        return make_replay_hooks(rig)[self._loop_name].exclude_recorded_code(self._settings, self._recording.path)

    def _check_inputs(self, recorded: np.dtype) -> None:
        """An input that was added after the recording's format is replayed as zero."""
        is_older_format = self._recording.info["format"] < FORMAT_VERSION
        dtype = self._loop_spec.record_dtype
        for name in self._input_fields:
            is_recorded = name in (recorded.names or ())
            if not (can_copy_fields(dtype[name], recorded[name]) if is_recorded else is_older_format):
                raise InputError(
                    f"{self._recording.path} was recorded by version {self._recording.info['version']}, in whose "
                    f"{self._loop_name} loop the field `{name}` is missing or incompatible. Replay it with that version"
                )


def _select_rows(records: Records, rows: NDArray[np.int64]) -> Records:
    """Indexes as bytes, because NumPy copies structured arrays field by field."""
    return records.view((np.void, records.itemsize))[rows].view(records.dtype)


def _merge_field_slices(dtype: np.dtype, names: list[str]) -> list[slice]:
    """Returns the byte slices of the fields `names` in `dtype`, with adjacent fields merged."""
    slices: list[slice] = []
    is_adjacent = False
    for name in dtype.names or ():
        if name in names:
            field_slice = get_field_slice(dtype, name)
            slices.append(slice(slices.pop().start, field_slice.stop) if is_adjacent else field_slice)
        is_adjacent = name in names
    return slices
