"""What a report shows of a continuum robot."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ....configs.continuum import Continuum
from ....models.continuum.circle import SETTLING_S
from ...scoring.alert import Alert, Severity
from ...scoring.base_poses import list_base_fields
from ...scoring.conditions import Conditions, select_values
from ...scoring.device_report import DeviceReport
from ...scoring.plots import FigureSpec, Line, Panel, list_error_panels
from ...scoring.signals import PathTimeline, Rows, Signal, SignalSource
from ...scoring.subject import Metric, Subject, SubjectScore
from ...scoring.timeline import Interval, Timeline, build_info_timeline, clip_intervals, select_events
from .report_signals import INFO_DELAY_S, TICK_FIELDS, TRUTH_FIELDS, ContinuumSignals, name_segment_signal

_DEFINITION = (
    "Errors are of the bend against its setpoint: true from the simulated plant, and measured by the encoders. "
    "The tip error counts only the directions in which the robot can move its tip. The mean squared errors are the "
    "paper's measure. Throughout is whenever the robot is ENABLED."
)
_METRICS = (
    Metric("true_tip_rms_mm", "True tip error, RMS", "mm", "true_tip_mm", "rms"),
    Metric("mse_q1_rad2", "Mean squared error of q₁", "rad²", "q1_rad", "mean_square"),
    Metric("mse_q2_rad2", "Mean squared error of q₂", "rad²", "q2_rad", "mean_square"),
    Metric("tip_rms_mm", "Tip, camera against encoders, RMS", "mm", "tip_mm", "rms"),
)
_INFO_KEYS = {"controller_in_use": "controller", "bandwidth_in_use_hz": "bandwidth_hz"}
_MIN_ANGLE_RANGE_RAD = 0.1


class ContinuumReport(DeviceReport[Continuum]):
    REPORT_ALIAS = "continuum"
    EXPERIMENT_ALIAS = "continuum"

    def __init__(self, source: SignalSource, config: Continuum) -> None:
        super().__init__(source, config)
        name = config.name
        title = self.qualify_title("Continuum robot")
        self.subject = Subject(name, config.kind, title, "mrad", _DEFINITION, _METRICS, "the encoders", (name,))
        self.paths = PathTimeline(source, name, lambda duration_s: (min(SETTLING_S, duration_s / 2), duration_s))
        self._signals = ContinuumSignals(source, config, self.paths)
        self._infos = {key: build_info_timeline(source.events, name, field) for key, field in _INFO_KEYS.items()}
        self._fallback_reasons = build_info_timeline(source.events, name, "fallback")

    def list_fields(self) -> dict[str, list[str]]:
        name = self.config.name
        return {name: TICK_FIELDS, f"truth/{name}": TRUTH_FIELDS} | list_base_fields(self.config)

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        return self._signals.compute_signals(rows, context)

    def find_alerts(self, span_start_s: float) -> Iterator[Alert]:
        yield from self._find_controller_fallbacks(span_start_s)
        yield from self._find_missing_networks()
        yield from self._find_gain_fallbacks()

    def find_conditions(self, trial_span: Interval, intervals: Sequence[Interval]) -> Conditions:
        return {
            key: values
            for key, timeline in self._infos.items()
            if (values := [value for value in select_values(timeline, intervals) if value])
        }

    def derive_metrics(self, control_fractions: dict[str, float]) -> dict[str, float]:
        return {"network_percent": 100 * control_fractions.get("network", 0.0)}

    def select_measures(self, score: SubjectScore) -> dict[str, float | None]:
        return {
            "rms_error_mrad": score.scored_metrics.get("true_rms_mrad"),
            "measured_rms_error_mrad": score.scored_metrics.get("measured_rms_mrad"),
            "rms_tip_error_mm": score.scored_metrics.get("true_tip_rms_mm"),
            "network_share": score.control_fractions.get("network", 0.0),
        }

    def list_figures(self, signal_names: Collection[str]) -> Iterator[FigureSpec]:
        if "measured_mrad" not in signal_names:
            return
        title = self.qualify_title("Continuum robot")
        error_panels = list_error_panels("mrad", "Measured by the encoders")
        error_panels.append(Panel("Tip error (mm)", [Line("true_tip_mm", "True", "C1")], starts_at_zero=True))
        yield FigureSpec(
            "error",
            f"{title}: error",
            "The bend and the tip, less their setpoints",
            error_panels,
            shades_scored_span=True,
        )
        motion_panels = [*_list_angle_panels(signal_names), _make_tension_panel(signal_names)]
        yield FigureSpec("motion", f"{title}: motion", "The angles, and commanded tensions", motion_panels)

    def _find_controller_fallbacks(self, span_start_s: float) -> Iterator[Alert]:
        """Times come from ticks, and reasons from `info` events. Leaving the training range is only a warning."""
        name = self.config.name
        reasons = Timeline(
            ("", 0.0), ((start_s, (text, start_s)) for start_s, _, text in self._fallback_reasons if text)
        )
        severities: dict[str, Severity] = {"controller_failed": "error", "out_of_range": "warning"}
        for condition, severity in severities.items():
            for start_s, end_s in self.source.intervals[name, condition]:
                reason, reported_s = reasons.get_value(start_s + INFO_DELAY_S)
                time_s = min(start_s, reported_s) if reason and start_s < span_start_s else start_s
                yield Alert(time_s, end_s, "fallback", name, reason or "the controller failed", severity)

    def _find_missing_networks(self) -> Iterator[Alert]:
        """If the rig requests no network, the SDRE is its default controller and is not reported as a fallback."""
        name = self.config.name
        requests = Timeline(
            False, ((start_s, _requests_network(rig[name]["control"])) for start_s, _, rig in self.source.rig_tables)
        )
        for reason_start_s, reason_end_s, reason in self._fallback_reasons:
            for request_start_s, request_end_s, is_requested in requests if reason else ():
                bounds_s = max(reason_start_s, request_start_s), min(reason_end_s, request_end_s)
                for start_s, end_s in clip_intervals(self.source.intervals[name, "sdre_selected"], *bounds_s):
                    if is_requested and end_s - start_s > INFO_DELAY_S:
                        yield Alert(start_s, end_s, "fallback", name, reason)

    def _find_gain_fallbacks(self) -> Iterator[Alert]:
        name = self.config.name
        for start_s, end_s, reason in build_info_timeline(self.source.events, name, "gain_fallback"):
            if reason:
                yield Alert(start_s, min(end_s, self.source.end_s), "fallback", name, reason)
        for event in select_events(self.source.events, "tune", reverted=True):
            if any(key.partition(".")[0] == name for key in event["settings"]):
                cause = f"a tune was reverted: {event['reason']}"
                yield Alert(event["time_s"], event["time_s"], "fallback", name, cause)


def _requests_network(control: Mapping[str, Any]) -> bool:
    return control["controller"] == "network" or bool(control["model"] and not control["controller"])


def _list_angle_panels(signal_names: Collection[str]) -> Iterator[Panel]:
    segment_count = sum(name.startswith("measured_q2") for name in signal_names)
    angle_labels = {"q1": "Plane q₁ (rad)", "q2": "Bend q₂ (rad)"}
    for index, angle in itertools.product(range(segment_count), angle_labels):
        lines = [
            Line(name_segment_signal(f"measured_{angle}", index), "Measured", "#b9c2cc", 2.4),
            Line(name_segment_signal(f"true_{angle}", index), "True", "C4"),
            Line(name_segment_signal(f"setpoint_{angle}", index), "Setpoint", "C6"),
        ]
        label = f"Segment {index + 1}\n" * (segment_count > 1) + angle_labels[angle]
        yield Panel(label, lines, min_range=_MIN_ANGLE_RANGE_RAD)


def _make_tension_panel(signal_names: Collection[str]) -> Panel:
    numbers = sorted(int(name.rpartition(".")[2]) for name in signal_names if name.startswith("tension_n."))
    lines = [Line(f"tension_n.{number}", f"Tendon {number}") for number in numbers]
    return Panel("Tension (N)", lines, starts_at_zero=True)
