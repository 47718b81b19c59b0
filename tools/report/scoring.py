"""Scoring trials, for the terminal, `--json` and the HTML page."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...configs.device import DeviceConfig
from ...configs.errors import InputError
from ...configs.kinds import KINDS, load_kind
from ...daemon.scoring.alert import Alert
from ...daemon.scoring.conditions import Conditions
from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import ScoringLevel
from ...daemon.scoring.subject import Subject, SubjectScore
from ...daemon.scoring.timeline import Event, Interval, clip_intervals, select_events, sum_durations
from ..progress import ProgressCallback, ignore_progress, make_stage_callback
from .alerts import find_alerts
from .conditions import ConditionHistory
from .metrics import compute_control_fractions, compute_metrics, compute_timing
from .reduction import RecordingPass, Reduction, reduce_recording
from .trials import RecordedTrial

BASELINE_CHANNEL = "without_prediction"
"""The `lab.log` channel on which `demo` and `simulate` record their baselines, each under `name_baseline_field`."""
ARM_ALONE_CHANNEL = "arm_alone"
"""The same, for the run in which an arm follows while the robot that it carries holds its joints."""

_MIN_DURATION_S = 0.05  # a shorter time at a level is attributed to the previous trial


@dataclass(frozen=True)
class TrialScore:
    trial: RecordedTrial
    reports: dict[str, DeviceReport]
    """By name, for every device."""
    subjects: dict[str, SubjectScore]
    """By name, for each device that was scored."""
    alerts: list[Alert]
    failure: Alert | None
    """The first error that affected the trial. None if it completed."""
    conditions: Conditions
    rigs: list[dict[str, Any]]
    """Each rig that was in effect while a robot moved."""
    events: list[Event]
    reduction: Reduction

    @property
    def notes(self) -> list[str]:
        """The text of each `lab.note` in the trial."""
        return [event["text"] for event in select_events(self.events, "note")]

    def find_subject_score(self, subject: Subject) -> SubjectScore | None:
        """Return None also if another recording has a device of that name, but of another kind."""
        subject_score = self.subjects.get(subject.name)
        return subject_score if subject_score and subject_score.subject == subject else None

    def resolve_keys(self, get_alias: Callable[[type[DeviceReport]], str | None]) -> dict[str, str | None]:
        """Return the device that each key of `--json` is about, or None for an alias that no device of the rig has."""
        aliases = (get_alias(load_kind(kind_name).load_report()) for kind_name in KINDS)
        keys: dict[str, str | None] = dict.fromkeys(filter(None, aliases))
        for name, report in self.reports.items():
            if report.is_primary and (alias := get_alias(type(report))):
                keys[alias] = name
            if report.subject:
                keys[name] = name
        return keys


def list_subjects(scores: Sequence[TrialScore]) -> list[Subject]:
    """Return each subject of any of the rigs of `scores`, once."""
    reports = (report for score in scores for report in score.reports.values())
    return list(dict.fromkeys(report.subject for report in reports if report.subject))


def name_baseline_field(config: DeviceConfig) -> str:
    return "rms_error_mm" if config.name == config.kind == "arm" else f"{config.name.replace('-', '_')}_rms_error_mm"


def score_trials(
    trials: Sequence[RecordedTrial], on_progress: ProgressCallback = ignore_progress, with_plots: bool = False
) -> list[TrialScore]:
    """Return a score for each trial, in order. Each recording is read once."""
    recordings = list({id(trial.recording): trial.recording for trial in trials}.values())
    scores: dict[RecordedTrial, TrialScore] = {}
    for index, recording in enumerate(recordings):
        recording_trials = [trial for trial in trials if trial.recording is recording]
        on_stage_progress = make_stage_callback(
            on_progress, index / len(recordings), (index + 1) / len(recordings), "reading"
        )
        recording_pass = reduce_recording(recording_trials, with_plots, on_stage_progress)
        span = recording.span(
            min(trial.start_s for trial in recording_trials), max(trial.end_s for trial in recording_trials)
        )
        alerts = find_alerts(recording_pass.source, recording_pass.reports, span)
        history = ConditionHistory(recording_pass.source, recording_pass.reports)
        for reduction in recording_pass.reductions:
            scores[reduction.trial] = _build_score(reduction, recording_pass, alerts, history)
    return [scores[trial] for trial in trials]


def convert_score_to_dict(score: TrialScore) -> dict[str, Any]:
    """Return one of the `parts` of `report --json`."""
    trial = score.trial
    document = {
        "name": trial.name,
        "recording": trial.recording.path,
        "start_s": trial.start_s,
        "end_s": trial.end_s,
        "completed": score.failure is None,
        "pooled": trial.is_pooled,
        "alerts": convert_alerts_to_list([score]),
        "notes": score.notes,
    }
    for key, name in score.resolve_keys(lambda report: report.REPORT_ALIAS).items():
        subject_score = score.subjects.get(name or "")
        document[key] = {"whole": {}, "scored": {}} | (convert_subject_to_dict(subject_score) if subject_score else {})
    return document | {
        "setting": trial.device_modes,
        "loops": compute_timing(score.reduction),
        "setup": score.conditions,
    }


def convert_subject_to_dict(subject: SubjectScore) -> dict[str, Any]:
    span = {
        "basis": subject.level.name.lower(),
        "start_s": subject.intervals[0][0],
        "end_s": subject.intervals[-1][1],
        "duration_s": sum_durations(subject.intervals),
    }
    baselines = {
        "uncompensated_rms_error_mm": subject.baseline_rms_mm,
        "arm_alone_rms_error_mm": subject.arm_alone_rms_mm,
    }
    baseline = {key: error_mm for key, error_mm in baselines.items() if error_mm is not None}
    metrics = {"whole": subject.overall_metrics, "scored": subject.scored_metrics}
    return metrics | {"scored_span": span, "in_control": subject.control_fractions, "notes": subject.notes} | baseline


def convert_alerts_to_list(scores: Sequence[TrialScore]) -> list[dict[str, Any]]:
    """Each alert appears once, however many of `scores` it overlaps."""
    alerts = dict.fromkeys((score.trial.recording.path, alert) for score in scores for alert in score.alerts)
    return [asdict(alert) | {"recording": path, "message": alert.format_message()} for path, alert in alerts]


def _build_score(
    reduction: Reduction, recording_pass: RecordingPass, all_alerts: Sequence[Alert], history: ConditionHistory
) -> TrialScore:
    trial = reduction.trial
    reports = recording_pass.reports
    subjects = {
        name: subject_score
        for name, report in reports.items()
        if (subject_score := _score_subject(reduction, report, history))
    }
    # If any robot moved, exclude the time in which others only held their poses.
    level = min(ScoringLevel.MOTION, max((subject.level for subject in subjects.values()), default=ScoringLevel.MOTION))
    active_names = [name for name, subject in subjects.items() if subject.level >= level]
    intervals = _merge_intervals(
        [item for name in active_names for item in _get_intervals(reports[name], trial, level)]
    )
    intervals = intervals or [(trial.start_s, trial.end_s)]
    alerts = [
        alert
        for alert in all_alerts
        if alert.time_s < trial.end_s and (alert.time_s >= trial.start_s or alert.end_s > trial.start_s)
    ]
    # Ignore a fault from the previous trial that was cleared before any motion in this one.
    errors = (item for item in alerts if item.time_s >= trial.start_s or item.end_s > intervals[0][0] + _MIN_DURATION_S)
    failure = next((alert for alert in errors if alert.severity == "error"), None)
    conditions = history.find_conditions(trial, intervals)
    events = [event for event in recording_pass.source.events if trial.start_s <= event["time_s"] < trial.end_s]
    rigs = history.find_rigs(intervals)
    return TrialScore(trial, reports, subjects, alerts, failure, conditions, rigs, events, reduction)


def _score_subject(reduction: Reduction, report: DeviceReport, history: ConditionHistory) -> SubjectScore | None:
    if not report.subject:
        return None
    trial = reduction.trial
    for level in (ScoringLevel.PATH, ScoringLevel.MOTION, ScoringLevel.ENABLED):
        if sum_durations(intervals := _get_intervals(report, trial, level)) > _MIN_DURATION_S:
            break
    else:
        return None
    paths = report.paths
    is_on_path = level == ScoringLevel.PATH
    is_following = paths is not None and paths.robot_name != report.config.name
    return SubjectScore(
        report.subject,
        level,
        intervals,
        compute_metrics(reduction, report, level),
        compute_metrics(reduction, report, ScoringLevel.ENABLED),
        compute_control_fractions(reduction, report.config.name, level),
        paths.start_s.get_value(intervals[0][0]) if paths and is_on_path else None,
        history.find_path_notes(paths.robot_name, intervals) if paths else [],
        _read_baseline(trial, BASELINE_CHANNEL, report.config) if is_following and is_on_path else None,
        _read_baseline(trial, ARM_ALONE_CHANNEL, report.config) if is_following and is_on_path else None,
    )


def _get_intervals(report: DeviceReport, trial: RecordedTrial, level: ScoringLevel) -> list[Interval]:
    return clip_intervals(report.source.intervals[report.config.name, level.name], trial.start_s, trial.end_s)


def _merge_intervals(intervals: Sequence[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start_s, end_s in sorted(intervals):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged


def _read_baseline(trial: RecordedTrial, channel: str, config: DeviceConfig) -> float | None:
    field = name_baseline_field(config)
    topic = f"log/{channel}"
    try:
        samples = trial.recording.span(trial.start_s, trial.end_s).read(topic, [field])
    except InputError:  # no such channel or field, or damage, which has its own alert
        return None
    return float(samples[field][-1]) if len(samples) else None
