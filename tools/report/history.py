"""The events and the set-up, as HTML."""

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from ...daemon.scoring.timeline import Event
from .conditions import format_value
from .markup import Markup, join_markup, render_download_link, render_row, render_table, render_tag
from .scoring import TrialScore

_EVENT_KINDS_BY_PRIORITY = (
    ("fault", "crash", "gap"),
    ("note", "trial", "tune"),
    ("state", "goal"),
    ("info", "request"),
)
_PRIORITIES = {kind: priority for priority, kinds in enumerate(_EVENT_KINDS_BY_PRIORITY) for kind in kinds}
_MAX_EVENT_BYTES = 2_000_000
_HIDDEN_FIELDS = ("kind", "time_s", "stamp_ns", "robot", "loop", "op", "verb", "id", "client", "rig")
_MAX_OPEN_EVENT_COUNT = 40


def render_events(events: Sequence[Event]) -> Markup:
    """If there are too many, requests are omitted first and faults last."""
    described_events = [
        (event, text) for event in events if event["kind"] in _PRIORITIES and (text := _describe_event(event))
    ]
    rows = {}
    size_bytes = 0
    for index, (event, text) in sorted(enumerate(described_events), key=lambda item: _PRIORITIES[item[1][0]["kind"]]):
        cells = f"{event['time_s']:.3f}", event["kind"], event.get("robot") or event.get("loop") or "", text
        markup = render_row(cells, class_="abandoned" if event.get("result") == "abandoned" else event["kind"])
        if (size_bytes := size_bytes + len(markup.encode(errors="replace"))) > _MAX_EVENT_BYTES:
            break
        rows[index] = markup
    title = (
        f"{len(rows):,} events"
        if len(rows) == len(described_events)
        else f"{len(rows):,} of {len(described_events):,} events. steadyhand export writes them all"
    )
    event_table = render_table(("Time (s)", "Kind", "Of", "What"), (rows[index] for index in sorted(rows)), "events")
    return render_tag(
        "details",
        render_tag("summary", title),
        event_table,
        **({"open": ""} if len(rows) <= _MAX_OPEN_EVENT_COUNT else {}),
    )


def render_setup(score: TrialScore) -> Markup:
    recording = score.trial.recording
    info = recording.info
    metadata = {
        "Recording": recording.path.name,
        "Began": f"{info['started']} on {info['host']}",
        "Steadyhand": f"{info['version']}, code {info.get('code', 'unknown')}",
        "Clock": f"{info['clock']}, with seed {info['seed']}",
        "Devices": score.trial.device_modes,
    }
    rows = [render_row(pair) for pair in metadata.items()]
    for key, values in score.conditions.items():
        for file in (value for value in values if isinstance(value, dict) and "sha256" in value):
            digest = [render_tag("code", f"SHA-256 {file['sha256']}")] if file["sha256"] else []
            rows.append(render_row((key, join_markup([file["name"], *digest]))))
    text = tomlkit.dumps(_remove_none(score.rigs[0]))
    tuning_note = " It was tuned later, as the events say." if len(score.rigs) > 1 else ""
    description = render_tag(
        "p",
        f"As it was at the first motion.{tuning_note} ",
        render_download_link("rig", "toml", text.encode()),
        class_="quiet",
    )
    rig = render_tag(
        "details", render_tag("summary", "The rig, with every default"), description, render_tag("pre", text)
    )
    return join_markup([render_table((), rows, "facts"), rig])


def _describe_event(event: Event) -> str:
    """Return "" for an event that has no row."""
    match event["kind"]:
        case "fault" | "crash":
            return f"{event['cause']}\n{event.get('remedy', '')}".strip()
        case "gap":
            return f"the recorder found that {event['count']:,} earlier records of {event['topic']} were lost"
        case "note" | "trial" | "state" as kind:
            return event[{"note": "text", "trial": "name", "state": "state"}[kind]]
        case "tune":
            reverted = f"reverted, because {event['reason']}: " if event.get("reverted") else ""
            return reverted + _format_fields(event["settings"])
        case "info":
            return _format_fields({"device": event["device"], **event["step"]})
        case "goal" if event["phase"] == "ended":
            return ": ".join(filter(None, (f"{event['activity']} {event['result']}", event["reason"])))
        case "goal":  # its request has a row
            return ""
    fields = {
        key: value for key, value in event.items() if key not in _HIDDEN_FIELDS and (value or key == "compensate")
    }
    return ": ".join(filter(None, (event.get("verb") or event["op"], _format_fields(fields))))


def _format_fields(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {format_value(value)}" for key, value in fields.items() if value is not None)


def _remove_none(value: Any) -> Any:
    """Return `value` without the keys that are None, in tables at any depth."""
    if isinstance(value, Mapping):
        return {key: _remove_none(item) for key, item in value.items() if item is not None}
    return list(map(_remove_none, value)) if isinstance(value, list) else value
