"""The names of a study's measures, which are known before any trial runs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import ScoringLevel, SignalSource
from ...daemon.scoring.subject import SubjectScore
from ...daemon.scoring.timeline import Timeline
from .condition import Condition
from .tasks.execution import MEASURE_NAMES as TASK_MEASURE_NAMES

_BASELINE_KEY = "uncompensated_rms_error_mm"  # a study does not run the baseline of `simulate`


def name_measures(reports: Mapping[str, DeviceReport]) -> dict[tuple[str, str], str]:
    """Return each measure's name, by device and key. A key that several devices have is named `DEVICE.KEY`."""
    device_keys = [
        (device, key)
        for device, report in reports.items()
        if report.subject
        for key in report.select_measures(SubjectScore(report.subject, ScoringLevel.ENABLED, [], {}, {}, {}, None, []))
        if key != _BASELINE_KEY
    ]
    device_counts = Counter(key for _, key in device_keys)
    return {(device, key): f"{device}.{key}" if device_counts[key] > 1 else key for device, key in device_keys}


def list_condition_measures(condition: Condition) -> list[str]:
    """Return the measures that a trial of `condition` can have. Those of a task hold for any daemon's rig."""
    if condition.options.task:
        return list(TASK_MEASURE_NAMES)
    source = SignalSource(condition.rig, Timeline({}, ()), events=[], start_ns=0, end_s=0.0)
    reports = {
        name: load_kind(config.kind).load_report().create_report(source, config)
        for name, config in condition.rig.get_devices().items()
    }
    return list(name_measures(reports).values())


def check_measure_names(names: Sequence[str], conditions: Sequence[Condition]) -> None:
    """Raise `InputError` if no condition has one of `names`."""
    known_names = dict.fromkeys(name for condition in conditions for name in list_condition_measures(condition))
    if unknown_names := [name for name in names if name not in known_names]:
        raise InputError(f"measures: no condition has {unknown_names[0]!r}; choose from {', '.join(known_names)}")
