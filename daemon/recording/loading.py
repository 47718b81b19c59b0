"""Selects the recording, and the span of it, that a user's path and options refer to."""

import math
from pathlib import Path

from ...configs.errors import InputError
from .directory import list_recordings_latest_first
from .mcap_reader import LOG_TOPIC_PREFIX
from .reader import Recording


def load(
    path: str | Path, *, trial: str | None = None, start_s: float = -math.inf, end_s: float = math.inf
) -> Recording:
    """Open a recording, or the latest run in a directory, limited to `trial` and to `start_s` <= `time_s` < `end_s`."""
    path = Path(path).expanduser()
    recording = _open_latest_run(path) if path.is_dir() else Recording(path)
    if trial is not None:
        trial_start_s, trial_end_s = recording.get_trial_span(trial)
        start_s = max(start_s, trial_start_s)
        end_s = min(end_s, trial_end_s)
    if not start_s < end_s:
        raise InputError(f"the span from {start_s:g} to {end_s:g} s is empty")
    return recording.span(start_s, end_s)


def _open_latest_run(directory: Path) -> Recording:
    """A finished file in which no robot was powered, such as one with only a note, is opened only if no run exists."""
    paths = list_recordings_latest_first(directory)
    for recording in map(Recording, paths):
        if not recording.complete or _has_powered_tick(recording):
            return recording
    return Recording(paths[0])


def _has_powered_tick(recording: Recording) -> bool:
    topics = [topic for topic in recording if not topic.startswith(LOG_TOPIC_PREFIX)]
    loops = {topic: ["powered"] for topic in topics if "powered" in (recording.get_dtype(topic).names or ())}
    try:
        return any(batch["powered"].any() for _, batch in recording.scan(loops))
    except InputError:  # do not skip a damaged run in favour of an older one
        return True
