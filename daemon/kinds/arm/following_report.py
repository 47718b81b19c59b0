"""What a report shows of any tool that follows the tissue."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar

from ....configs.arms import ArmConfig, TissueConfig
from ....configs.camera import Camera
from ....configs.device import DeviceConfig
from ....configs.mounting import find_stylus
from ...scoring.conditions import MIN_OVERLAP_S, Conditions, select_values
from ...scoring.device_report import DeviceReport
from ...scoring.markers import find_tracked_tissue
from ...scoring.plots import FigureSpec, Line, Panel, list_error_panels
from ...scoring.signals import Records, Rows, Signal, SignalSource
from ...scoring.subject import Metric, Subject, SubjectScore
from ...scoring.timeline import Interval, Timeline, clip_intervals, select_events, sum_durations
from ..tissue.report import build_track_timeline
from .port_signals import PORT_METRICS, PortSignals
from .report_signals import FollowingSignals

FOLLOWING_METRICS = (
    Metric("distance_lowest_mm", "Distance error, lowest", "mm", "distance_mm", "min"),
    Metric("distance_highest_mm", "Distance error, highest", "mm", "distance_mm", "max"),
    Metric("distance_rms_mm", "Distance error, RMS", "mm", "distance_mm", "rms"),
    *PORT_METRICS,
)
_MIN_POSITION_RANGE_MM = 1.0


class FollowingReport[Config: DeviceConfig](DeviceReport[Config]):
    """A subclass sets `subject`, `title` and `_signals`."""

    REPORT_ALIAS = "following"
    EXPERIMENT_ALIAS = "servo"
    TOOL_NOUN: ClassVar[str] = "tool"

    title: str
    _signals: FollowingSignals

    def __init__(self, source: SignalSource, config: Config, follower_names: Sequence[str]) -> None:
        """`follower_names` are the robots whose `follow` moves the tool."""
        super().__init__(source, config)
        rig = source.rig
        tissue = find_tracked_tissue(rig)
        stylus = find_stylus(rig, rig.get_devices()[follower_names[0]])
        self.follower_names = follower_names
        self._port_signals = (
            PortSignals(source, config) if isinstance(config, ArmConfig) and config.remote_centre else None
        )
        self.input_names = [*rig.find_devices(Camera), *(device.name for device in (tissue, stylus) if device)]
        self.paths = build_track_timeline(source, tissue) if tissue else None
        follow_requests = [
            request
            for request in select_events(source.events, "request", op="follow")
            if request.get("robot", config.kind) in follower_names
        ]
        self._keeps_learned = Timeline(
            False, ((request["time_s"], request.get("keep_learned", False)) for request in follow_requests)
        )

    def _build_subject(self, kind: str, follower_name: str, definition: str, missing_error_text: str) -> Subject:
        """Call once `title` is set. `follower_name` is the robot whose true position is scored."""
        return Subject(
            self.config.name,
            kind,
            f"{self.title} following the tissue",
            "mm",
            definition,
            FOLLOWING_METRICS,
            sensor="the camera, with its noise",
            true_device_names=(follower_name, self.paths.robot_name if self.paths else TissueConfig.KIND),
            path_noun="track",
            motion_noun="following",
            missing_error_text=missing_error_text,
        )

    def list_fields(self) -> dict[str, list[str]]:
        fields = self._signals.list_fields()
        for topic, names in self._port_signals.list_fields().items() if self._port_signals else ():
            fields[topic] = [*fields.get(topic, ()), *names]
        return fields

    def find_history_start_s(self, read_first_records: Callable[[str, list[str]], Records | None]) -> float | None:
        """The error counts from where following began, which may be long before the span."""
        first_ticks = (read_first_records(name, ["guide"]) for name in self.follower_names)
        stamps_ns = [ticks["guide"]["engaged_ns"][0] for ticks in first_ticks if ticks is not None]
        return min(
            (float(self.source.convert_to_seconds(stamp_ns)) for stamp_ns in stamps_ns if stamp_ns), default=None
        )

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        yield from self._signals.compute_signals(rows, context)
        if self._port_signals:
            yield from self._port_signals.compute_signals(rows, context)

    def find_conditions(self, trial_span: Interval, intervals: Sequence[Interval]) -> Conditions:
        values = [
            value
            for condition, value in (("compensating", True), ("not_compensating", False))
            if sum_durations(clip_intervals(self.source.intervals[self.config.name, condition], *trial_span))
            > MIN_OVERLAP_S
        ]
        return {"compensate": values, "keep_learned": select_values(self._keeps_learned, intervals)} if values else {}

    def select_measures(self, score: SubjectScore) -> dict[str, float | None]:
        port_measures = {"max_port_distance_mm": score.scored_metrics.get("true_port_peak_mm")}
        return {
            **(port_measures if self._port_signals else {}),
            "rms_error_mm": score.scored_metrics.get("true_rms_mm"),
            "measured_rms_error_mm": score.scored_metrics.get("measured_rms_mm"),
            "scored_from_s": score.path_start_s,
            "uncompensated_rms_error_mm": score.baseline_rms_mm,
        }

    def list_figures(self, signal_names: Collection[str]) -> Iterator[FigureSpec]:
        if "true_port_mm" in signal_names:
            panel = Panel("Distance (mm)", [Line("true_port_mm", "True", "C1")], starts_at_zero=True)
            yield FigureSpec("port", "Shaft: distance from the port", "The shaft's axis against the port", [panel])
        if not (kind := next((kind for kind in ("measured", "true") if f"{kind}_mm" in signal_names), None)):
            return
        title = self.title
        distance_panel = Panel("Distance error (mm)", [Line("distance_mm", "Distance between the balls", "C0")])
        yield FigureSpec(
            "error",
            f"{title}: compensation error",
            f"The {self.TOOL_NOUN}'s error against the tissue",
            [*list_error_panels("mm", "Measured by the camera"), distance_panel],
            shades_scored_span=True,
        )
        motion_panels = [
            Panel(
                f"{axis} (mm)",
                [
                    Line(f"{kind}_tissue.{axis}", f"Tissue, {kind}", "C5", 2.0),
                    Line(f"{kind}_tool.{axis}", f"{self.TOOL_NOUN.capitalize()}, {kind}", "C6", 0.6),
                ],
                min_range=_MIN_POSITION_RANGE_MM,
            )
            for axis in "xyz"
        ]
        caption = "Both balls, from where following began"
        yield FigureSpec("motion", f"{title}: compensation motion", caption, motion_panels)
