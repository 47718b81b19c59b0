"""The configuration in effect while a trial's robots moved, and its differences between trials."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ...configs.rig import flatten_table
from ...daemon.scoring.conditions import Conditions, select_values
from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import SignalSource
from ...daemon.scoring.timeline import Event, Interval, Timeline, select_events
from .trials import RecordedTrial

NOT_SET = "not set"
BANDWIDTH_KEY = "bandwidth_in_use_hz"
_IN_USE = "_in_use"
_PROVENANCE_KEYS = ("seed", "clock", "version", "code")
_SHOWN_DIGEST_LENGTH = 8


class ConditionHistory:
    """Every condition of one recording, over time."""

    def __init__(self, source: SignalSource, reports: Mapping[str, DeviceReport]) -> None:
        self._source = source
        self._reports = reports
        events = source.events
        self._files: dict[str, Timeline[dict[str, str]]] = {
            loop: Timeline(
                {}, ((event["time_s"], event["files"]) for event in select_events(events, "setup", loop=loop))
            )
            for loop in source.rig.get_loops()
        }
        self._paths = {name: _build_path_timeline(events, name) for name in reports}
        self._path_notes = {name: _build_notes_timeline(events, name) for name in reports}

    def find_path_notes(self, robot: str, intervals: Sequence[Interval]) -> list[str]:
        """Return the distinct notes of the paths that `robot` played during `intervals`."""
        return list(dict.fromkeys(itertools.chain(*select_values(self._path_notes[robot], intervals))))

    def find_rigs(self, intervals: Sequence[Interval]) -> list[dict[str, Any]]:
        return select_values(self._source.rig_tables, intervals)

    def find_conditions(self, trial: RecordedTrial, intervals: Sequence[Interval]) -> Conditions:
        """Return the conditions in effect during the sorted `intervals` of `trial`."""
        conditions: Conditions = {}
        for rig in self.find_rigs(intervals):
            # A format 1 rig has no `kind`. A driver's properties follow from its other keys.
            devices = {
                name: {**rig[name], "kind": report.config.kind, "driver_properties": {}}
                for name, report in self._reports.items()
            }
            for key, value in flatten_table({**rig, **devices, "recording": {}}):
                _append_value(conditions, key, value)
        for key, loaded_files in self._find_files(intervals).items():
            settings = [setting for setting in conditions.get(key, ()) if setting]
            # A built-in predictor may have been used besides a file.
            conditions[key] = [setting for setting in settings if not PurePath(setting).is_absolute()] + loaded_files
            if class_names := [setting.rpartition(":")[2] for setting in settings if ".py:" in setting]:
                conditions[f"{key}_class"] = class_names
        for name, report in self._reports.items():
            if paths := [path for path in select_values(self._paths[name], intervals) if path]:
                conditions[f"{name}.{report.PATH_KEY}"] = paths
            device_conditions = report.find_conditions((trial.start_s, trial.end_s), intervals)
            conditions |= {f"{name}.{key}": values for key, values in device_conditions.items()}
        return conditions | {key: [trial.recording.info.get(key)] for key in _PROVENANCE_KEYS}

    def _find_files(self, intervals: Sequence[Interval]) -> Conditions:
        files: Conditions = {}
        for loop, config in self._source.rig.get_loops().items():
            for loaded in select_values(self._files[loop], intervals):
                for key, name in loaded.items():
                    if key.partition(".")[0] in (loop, config.name):  # each event lists other loops' files too
                        digest, _, file_name = name.partition("/")
                        _append_value(files, key, {"name": file_name, "sha256": digest})
        return files


def find_device_kinds(conditions: Conditions) -> dict[str, str]:
    """Return the kind of each device of a trial, by name."""
    return {key.partition(".")[0]: values[0] for key, values in conditions.items() if key.partition(".")[2] == "kind"}


def find_differences(all_conditions: Sequence[Conditions]) -> Iterator[tuple[str, list[str]]]:
    """Yield each key whose value differs, with its text in each trial. User settings precede derived values."""
    all_devices = [find_device_kinds(conditions) for conditions in all_conditions]
    device_names = dict.fromkeys(itertools.chain(*all_devices))
    for name in device_names:  # if some rig lacks a device, one row replaces all of the device's keys
        if not all(name in devices for devices in all_devices):
            yield name, ["present" if name in devices else "absent" for devices in all_devices]
    keys = dict.fromkeys(itertools.chain(*all_conditions))
    tables = {key.rpartition(".")[0] for key in keys} - set(_PROVENANCE_KEYS)
    for key in sorted(keys, key=lambda key: is_derived_key(key) or key in ("name", "clock", "version", "code")):
        # An optional table that is not set has a row for each of its keys.
        if key in tables or all(is_value_as_requested(conditions, key) for conditions in all_conditions):
            continue
        table, separator, _ = key.partition(".")
        is_device_key = bool(separator) and table in device_names
        texts = [
            "" if is_device_key and table not in devices else _format_values(conditions.get(key))
            for conditions, devices in zip(all_conditions, all_devices, strict=True)
        ]
        if len(set(texts) - {""}) > 1:
            yield key, texts


def is_derived_key(key: str) -> bool:
    """Return whether `key` is the value in use of a rig key, and no setting itself."""
    return _IN_USE in key.partition(".")[2]


def is_value_as_requested(conditions: Conditions, key: str) -> bool:
    """Return whether the value in use under `key` equals that of the rig key which requests it."""
    device_name, _, leaf = key.partition(".")
    request_key = f"{device_name}.control.{leaf.replace(_IN_USE, '')}"
    return is_derived_key(key) and conditions.get(key) == conditions.get(request_key)


def format_value(value: Any) -> str:
    if value is None:
        return NOT_SET
    if isinstance(value, dict) and "sha256" in value:
        digest = f" (SHA-256 {value['sha256'][:_SHOWN_DIGEST_LENGTH]})" if value["sha256"] else ""
        return value["name"] + digest
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_values(values: Sequence[Any] | None) -> str:
    return " → ".join(map(format_value, values or [None]))


def _append_value(conditions: Conditions, key: str, value: Any) -> None:
    if value not in conditions.setdefault(key, []):
        conditions[key].append(value)


def _build_path_timeline(events: Sequence[Event], robot: str) -> Timeline[dict[str, Any] | None]:
    """The file that `robot` is playing, or None. Version 0.1.0 wrote only requests, which have no hash."""
    goals = select_events(events, "goal", robot=robot, activity="play")
    requests = [event for event in select_events(events, "request", robot=robot) if event["op"] in ("play", "move")]
    return Timeline(None, ((event["time_s"], _describe_path(event)) for event in goals or requests))


def _build_notes_timeline(events: Sequence[Event], robot: str) -> Timeline[list[str]]:
    goals = select_events(events, "goal", robot=robot, activity="play")
    return Timeline([], ((event["time_s"], event.get("notes", [])) for event in goals))


def _describe_path(event: Mapping[str, Any]) -> dict[str, Any] | None:
    if "seed" not in event:
        return None
    return {"name": event["name"] or f"generated with seed {event['seed']}", "sha256": event.get("sha256")}
