"""One pass through a recording, which reduces its signals to each trial's statistics and plots."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...daemon.loop.timing import compute_lateness_us
from ...daemon.recording.columns import concatenate_records
from ...daemon.recording.mcap_reader import FRAMES_TOPIC
from ...daemon.recording.reader import Recording, Records
from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import Rows, ScoringLevel, Signal, SignalSource
from ...daemon.scoring.timeline import Timeline, select_events, separate_from_trials
from ..progress import ProgressCallback
from .device_plots import DevicePlots
from .series import DurationHistogram, MinMaxEnvelope, RunningStatistics
from .trials import RecordedTrial

_BATCH_S = 10.0
_CONTEXT_S = 2.0
_BIN_COUNT = 800
_TIMING_FIELDS = ["due_ns", "now_ns", "compute_ns", "missed"]


@dataclass
class Reduction:
    trial: RecordedTrial
    is_plotted: bool
    statistics: defaultdict[tuple[str, str, ScoringLevel], RunningStatistics] = field(
        default_factory=lambda: defaultdict(RunningStatistics)
    )
    """By device, signal and level, of the samples at that level or above."""
    timing: defaultdict[tuple[str, str], DurationHistogram] = field(
        default_factory=lambda: defaultdict(DurationHistogram)
    )
    """By loop and signal."""
    envelopes: defaultdict[str, dict[str, MinMaxEnvelope]] = field(default_factory=lambda: defaultdict(dict))
    """By device and then by signal."""

    def add_timing(self, loop_name: str, signal: Signal) -> None:
        if len(indices := self._select_samples(signal)):
            self.timing[loop_name, signal.name].add_samples(signal.values[indices])

    def add_signal(self, device_name: str, signal: Signal) -> None:
        if not len(indices := self._select_samples(signal)):
            return
        values = signal.values[indices]
        if self.is_plotted and signal.is_plotted:
            envelopes = self.envelopes[device_name]
            if signal.name not in envelopes:
                envelopes[signal.name] = MinMaxEnvelope(self.trial.start_s, self.trial.end_s, _BIN_COUNT)
            envelopes[signal.name].add_samples(signal.time_s[indices], values)
        if signal.levels is not None:
            levels = signal.levels[indices]
            for level in (ScoringLevel.ENABLED, ScoringLevel.MOTION, ScoringLevel.PATH):
                if len(selected_values := values[levels >= level.value]):
                    self.statistics[device_name, signal.name, level].add_samples(selected_values)

    def _select_samples(self, signal: Signal) -> np.ndarray:
        """Return the indices of the finite samples within the trial."""
        first_index, end_index = signal.time_s.searchsorted([self.trial.start_s, self.trial.end_s])
        return first_index + np.flatnonzero(np.isfinite(signal.values[first_index:end_index]))


class RecordingPass:
    """The state of one pass through the recording that all of `trials` are from."""

    def __init__(self, trials: Sequence[RecordedTrial], with_plots: bool) -> None:
        self._recording = recording = trials[0].recording
        rig = trials[0].rig
        tunes = ((event["time_s"], event["rig"]) for event in select_events(recording.events, "tune"))
        events = separate_from_trials(recording.events)
        self.source = SignalSource(rig, Timeline(recording.rig, tunes), events, recording.start_ns, recording.end_s)
        self.reports: dict[str, DeviceReport] = {
            name: load_kind(config.kind).load_report().create_report(self.source, config)
            for name, config in rig.get_devices().items()
        }
        self._plots = {name: DevicePlots(rig, config) for name, config in rig.get_devices().items() if with_plots}
        self.reductions = [Reduction(trial, with_plots and trial.is_plotted) for trial in trials]

    def extend_span(self, start_s: float, end_s: float) -> Recording:
        """Return the span with the earlier and later records that its signals depend on."""
        span = self._recording.span(start_s, end_s)

        def read_first_records(topic: str, fields: list[str]) -> Records | None:
            return next(span.chunks(topic, fields), None) if topic in span else None

        for report in self.reports.values():
            if (history_start_s := report.find_history_start_s(read_first_records)) is not None:
                start_s = min(start_s, history_start_s)
        return span.span(start_s - _CONTEXT_S, end_s + _CONTEXT_S)

    def read_spans(self, spans: Sequence[Recording], on_progress: ProgressCallback) -> None:
        for rows, context in _read_batches(spans, self._list_fields()):
            start_s = min(records["time_s"][0] for records in rows.values())
            end_s = max(records["time_s"][-1] for records in rows.values())
            reductions = [
                reduction
                for reduction in self.reductions
                if start_s - _CONTEXT_S < reduction.trial.end_s and reduction.trial.start_s <= end_s + _CONTEXT_S
            ]
            for name, report in self.reports.items():
                loop_name = report.config.loop_name
                ticks = rows.get(loop_name)
                for signal in _compute_timing_signals(ticks, report.config.rate_hz):
                    for reduction in reductions:
                        reduction.add_timing(loop_name, signal)
                plot_signals = self._plots[name].compute_signals(ticks) if self._plots and ticks is not None else ()
                for signal in itertools.chain(report.compute_signals(rows, context), plot_signals):
                    for reduction in reductions:
                        reduction.add_signal(name, signal)
            fraction = (end_s - spans[0].start_s) / max(spans[-1].end_s - spans[0].start_s, 1e-3)
            on_progress(fraction, self._recording.path.name)

    def _list_fields(self) -> dict[str, list[str]]:
        """Return the fields that the signals use, of those that this recording has."""
        fields: defaultdict[str, set[str]] = defaultdict(set)
        for name, report in self.reports.items():
            plot_fields = self._plots[name].list_fields() if self._plots else []
            fields[report.config.loop_name].update(_TIMING_FIELDS, plot_fields)
            for topic, names in report.list_fields().items():
                fields[topic].update(names)
        return {
            topic: [name for name in self._recording.get_dtype(topic).names or () if name in names]
            for topic, names in fields.items()
            if topic in self._recording
        }


def reduce_recording(trials: Sequence[RecordedTrial], with_plots: bool, on_progress: ProgressCallback) -> RecordingPass:
    """`trials` are all of one recording. Damaged parts of the file are skipped."""
    start_s = min(trial.start_s for trial in trials)
    end_s = max(trial.end_s for trial in trials)
    recording_pass = RecordingPass(trials, with_plots)
    try:
        recording_pass.read_spans([recording_pass.extend_span(start_s, end_s)], on_progress)
    except InputError:  # locating damage needs an extra pass, which is skipped for an intact file
        recording_pass = RecordingPass(trials, with_plots)
        recording_pass.read_spans(list(_find_intact_spans(trials[0].recording, end_s)), on_progress)
    return recording_pass


def _compute_timing_signals(ticks: Records | None, rate_hz: float) -> Iterator[Signal]:
    if ticks is not None:
        yield Signal("late_us", ticks["time_s"], compute_lateness_us(ticks, rate_hz))
        yield Signal("work_us", ticks["time_s"], ticks["compute_ns"] / 1e3)
        yield Signal("missed", ticks["time_s"], ticks["missed"].astype(float))


def _find_intact_spans(recording: Recording, end_s: float) -> Iterator[Recording]:
    start_s = -math.inf
    for loss in recording.span(end_s=end_s + _CONTEXT_S).losses:
        if not loss.record_count and loss.start_s < loss.end_s and loss.channel != FRAMES_TOPIC:
            if start_s < loss.start_s:
                yield recording.span(start_s, loss.start_s)
            start_s = max(start_s, loss.end_s + 1e-6)
    if start_s < end_s:
        yield recording.span(start_s, end_s + _CONTEXT_S)


def _read_batches(spans: Sequence[Recording], fields: Mapping[str, list[str]]) -> Iterator[tuple[Rows, Rows]]:
    """Yield each batch with its context: that batch and the adjacent ones, which interpolation needs."""
    chunks = itertools.chain.from_iterable(span.scan(fields) for span in spans)
    batch_start_s = -math.inf

    def get_batch_key(chunk: tuple[str, Records]) -> float:
        nonlocal batch_start_s
        if chunk[1]["time_s"][0] > batch_start_s + _BATCH_S:
            batch_start_s = chunk[1]["time_s"][0]
        return batch_start_s

    batches = (_JoinedRows(group) for _, group in itertools.groupby(chunks, get_batch_key))
    previous: Rows = {}
    current: Rows = {}
    for next_batch in itertools.chain(batches, [{}]):
        if current:
            context = itertools.chain(previous.items(), current.items(), next_batch.items())
            yield current, _JoinedRows(context)
        previous = current
        current = next_batch


class _JoinedRows(Mapping[str, Records]):
    """Concatenates a topic's chunks on first access, since most topics need no context."""

    def __init__(self, chunks: Iterable[tuple[str, Records]]) -> None:
        self._chunks: dict[str, list[Records]] = {}
        for topic, chunk in chunks:
            self._chunks.setdefault(topic, []).append(chunk)

    def __getitem__(self, topic: str) -> Records:
        chunks = self._chunks[topic]
        if len(chunks) > 1:
            chunks[:] = [concatenate_records(chunks)]
        return chunks[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._chunks)

    def __len__(self) -> int:
        return len(self._chunks)
