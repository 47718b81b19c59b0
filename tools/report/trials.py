"""Selecting the trials to score and compare. Each is a span of one recording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...daemon.recording.loading import load
from ...daemon.recording.reader import Recording
from ...daemon.recording.setups import validate_recorded_rig
from ...daemon.scoring.timeline import select_events
from ..device_modes import describe_device_modes

MAX_PLOTTED_COUNT = 24
MAX_TRIAL_COUNT = 200


@dataclass(frozen=True, eq=False)
class RecordedTrial:
    """From one call of `lab.trial` to the next, or else a whole recording, clipped to `--start` and `--end`."""

    name: str
    recording: Recording
    """The whole file."""
    rig: Rig
    """At the start of the file."""
    start_s: float
    end_s: float
    is_named: bool = False
    """`name` is from `lab.trial`, and not from the file."""
    is_plotted: bool = True
    """False if the whole recording that contains it is plotted."""
    is_pooled: bool = False
    """A whole recording whose trials are scored separately. It is plotted, and never compared."""

    @property
    def is_real_time(self) -> bool:
        return self.recording.info["clock"] != "virtual"

    @property
    def device_modes(self) -> str:
        return describe_device_modes(self.rig.get_devices().values())


def select_trials(
    paths: Sequence[Path],
    names: Sequence[str] = (),
    start_s: float = -math.inf,
    end_s: float = math.inf,
    with_contained: bool = True,
) -> list[RecordedTrial]:
    """Return the trials of each recording that have these `names`. Without any: each recording, then their trials."""
    if len(paths) * max(1, len(names)) > MAX_PLOTTED_COUNT:
        raise InputError(f"a report takes at most {MAX_PLOTTED_COUNT} recordings or named trials")
    recordings = [load(path) for path in paths]
    has_unique_stems = len({recording.path.stem for recording in recordings}) == len(recordings)

    rigs = {recording.path: validate_recorded_rig(recording, recording.rig) for recording in recordings}

    def make_trial(name: str, recording: Recording, span: tuple[float, float], **flags: bool) -> RecordedTrial:
        last_s = min(span[1], end_s, recording.end_s + 1e-6)
        return RecordedTrial(name, recording, rigs[recording.path], max(span[0], start_s, 0.0), last_s, **flags)

    plotted = []
    contained = []
    for recording in recordings:
        label = recording.path.stem if has_unique_stems else str(recording.path)
        prefix = f"{label}: " if len(recordings) > 1 else ""
        for name in dict.fromkeys(names):
            plotted.append(make_trial(prefix + name, recording, recording.get_trial_span(name), is_named=True))
        if not names:
            spans = recording.trials.items() if with_contained and _has_separate_trials(recording) else ()
            recording_trials = [
                make_trial(prefix + name, recording, span, is_named=True, is_plotted=False) for name, span in spans
            ]
            recording_trials = [trial for trial in recording_trials if trial.start_s < trial.end_s]
            plotted.append(make_trial(label, recording, (0.0, math.inf), is_pooled=bool(spans and recording_trials)))
            contained += recording_trials
    if empty_trial := next((trial for trial in plotted if not trial.start_s < trial.end_s), None):
        raise InputError(f"{empty_trial.name} has nothing from {start_s:g} to {end_s:g} s")
    if len(contained) > MAX_TRIAL_COUNT:
        return plotted
    return plotted + contained


def _has_separate_trials(recording: Recording) -> bool:
    """A single trial that was named before the robots were enabled is the whole recording."""
    trial_events = select_events(recording.events, "trial")
    if len(trial_events) != 1:
        return bool(trial_events)
    enable_events = select_events(recording.events, "state", state="ENABLED")
    return bool(enable_events) and enable_events[0]["stamp_ns"] <= trial_events[0]["stamp_ns"]
