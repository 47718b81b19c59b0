"""Every fault, crash, fallback, unfinished goal and loss of data in a recording, with its time and cause."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from ...daemon.recording.mcap_reader import FRAMES_TOPIC
from ...daemon.recording.reader import Recording
from ...daemon.scoring.alert import Alert
from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import SignalSource
from ...daemon.scoring.timeline import Event, Timeline, build_state_timeline, select_events
from ...daemon.supervisor.states import POWERED_STATES

_SAME_CAUSE_S = 0.05  # a goal that ends this close to a fault was ended by it
_UNSCORED_CHANNELS = (FRAMES_TOPIC, "log")


def find_alerts(source: SignalSource, reports: Mapping[str, DeviceReport], span: Recording) -> list[Alert]:
    """Return the alerts sorted by time. `reports` have read `span`; outside it, only alerts from events are found."""
    alerts = itertools.chain(
        _find_faults(source),
        _find_crashes(source, span),
        _find_unfinished_goals(source, reports),
        *(report.find_alerts(span.start_s) for report in reports.values()),
        _find_losses(span),
    )
    return sorted(alerts, key=lambda alert: alert.time_s)


def describe_alerts(alerts: Sequence[Alert]) -> Iterator[tuple[Alert, str]]:
    """Yield the first alert of each cause with its text. Repeats are counted, except that every fault is yielded."""
    groups: dict[object, list[Alert]] = {}
    for index, alert in enumerate(alerts):
        groups.setdefault(index if alert.kind == "fault" else (alert.kind, alert.device, alert.cause), []).append(alert)
    for first, *repeats in groups.values():
        times = ", ".join(f"{alert.time_s:.2f}" for alert in repeats[:5])
        remainder = f", and {len(repeats) - 5:,} more times" if len(repeats) > 5 else ""
        yield first, first.format_message() + (f" Also at {times} s{remainder}." if repeats else "")


def _find_faults(source: SignalSource) -> Iterator[Alert]:
    events = source.events
    states = select_events(events, "state")
    abandoned_goals = select_events(events, "goal", result="abandoned")
    for fault in select_events(events, "fault"):
        later_states = (
            event for event in states if event["robot"] == fault["robot"] and event["time_s"] > fault["time_s"]
        )
        end_s = next((event["time_s"] for event in later_states if event["state"] != "FAULT"), source.end_s)
        goals = [
            f"the {goal['activity']} of {goal['robot']}" for goal in abandoned_goals if _is_simultaneous(goal, fault)
        ]
        cause = fault["cause"].rstrip(".") + (f". It ended {', '.join(goals)}" if goals else "")
        yield Alert(fault["time_s"], max(end_s, fault["time_s"]), "fault", fault["robot"], cause)


def _find_crashes(source: SignalSource, recording: Recording) -> Iterator[Alert]:
    if crashes := select_events(source.events, "crash"):
        yield from (Alert(event["time_s"], source.end_s, "crash", None, event["cause"]) for event in crashes)
        return
    # Version 0.1.0 wrote no `crash` event. In a clean shutdown, the daemon disables every robot first.
    powered = [
        robot
        for robot in source.rig.get_devices()
        if build_state_timeline(source.events, robot).get_value(math.inf) in POWERED_STATES
    ]
    if powered and recording.info["clock"] != "virtual" and recording.end_reason == "the daemon stopped":
        ends_s = [intervals[-1][1] for intervals in source.intervals.values() if intervals]
        cause = f"it ended without disabling {', '.join(powered)}"
        yield Alert(max(ends_s, default=source.end_s), source.end_s, "crash", None, cause)


def _find_unfinished_goals(source: SignalSource, reports: Mapping[str, DeviceReport]) -> Iterator[Alert]:
    """A replaced goal is not an alert. A cancelled `follow`, which is unbounded, is one only while a track plays."""
    faults = select_events(source.events, "fault")
    trial_indices = Timeline(
        -1, ((event["time_s"], event["stamp_ns"]) for event in select_events(source.events, "trial"))
    )
    starts_s = {goal["goal"]: goal["time_s"] for goal in select_events(source.events, "goal", phase="started")}
    playing_goals = {name: _build_play_timeline(source, report) for name, report in reports.items()}
    playing_goals |= {
        report.follower_names[-1]: playing_goals[name] for name, report in reports.items() if report.follower_names
    }
    for goal in select_events(source.events, "goal", phase="ended"):
        time_s: float = goal["time_s"]
        cause = f"the {goal['activity']} did not finish: {goal['reason']}"
        if goal["result"] == "abandoned" and not any(_is_simultaneous(goal, fault) for fault in faults):
            yield Alert(time_s, time_s, "abandoned", goal["robot"], cause)
        elif goal["result"] == "cancelled":
            goal_id = goal["goal"]
            if goal["activity"] == "follow":
                tracks = playing_goals[goal["robot"]]
                goal_id = tracks.get_value(time_s)
                if goal_id is None or goal_id != tracks.get_value(time_s + _SAME_CAUSE_S):
                    continue
                cause = f"the follow ended before the track: {goal['reason']}"
            # A track that spans several trials belongs to none of them, so cancelling it is only a warning.
            is_same_trial = trial_indices.get_value(starts_s.get(goal_id, time_s)) == trial_indices.get_value(time_s)
            yield Alert(time_s, time_s, "cancelled", goal["robot"], cause, "error" if is_same_trial else "warning")


def _build_play_timeline(source: SignalSource, report: DeviceReport) -> Timeline[int | None]:
    """The ID of the goal that plays the path on which the device is scored, or None."""
    goals = select_events(source.events, "goal", robot=report.paths.robot_name, activity="play") if report.paths else []
    return Timeline(None, ((goal["time_s"], goal["goal"] if goal["phase"] == "started" else None) for goal in goals))


def _find_losses(span: Recording) -> Iterator[Alert]:
    for loss in span.losses:
        is_unscored = (loss.channel or "").partition("/")[0] in _UNSCORED_CHANNELS
        yield Alert(loss.start_s, loss.end_s, "loss", loss.channel, loss.cause, "warning" if is_unscored else "error")


def _is_simultaneous(first: Event, second: Event) -> bool:
    return abs(first["time_s"] - second["time_s"]) < _SAME_CAUSE_S
