"""What a report shows of an arm: how well it followed the tissue."""

from collections.abc import Collection, Iterator

from ....configs.arms import ArmConfig
from ....configs.markers import find_markers
from ....configs.mounting import find_mounted_robot
from ...scoring.alert import Alert
from ...scoring.device_report import DeviceReport
from ...scoring.markers import get_true_delay_s
from ...scoring.plots import FigureSpec
from ...scoring.signals import Rows, Signal, SignalSource
from ...scoring.subject import SubjectScore
from ...scoring.timeline import select_events
from .following_report import FollowingReport
from .report_force import ForceSignals, add_force_metrics, make_force_figure
from .report_signals import FollowingSignals
from .tip_report import TipFollowingReport, find_fixed_follower

_DEFINITION = (
    "Errors are of the tool against the tissue: true from the simulated plants, and measured by the camera. With "
    "compensation on, the operator's motion is subtracted. The distance error is the paper's measure: the distance "
    "between the balls, less that at rest. Throughout is whenever the arm follows."
)


class ArmReport(FollowingReport[ArmConfig]):
    @classmethod
    def create_report(cls, source: SignalSource, config: ArmConfig) -> DeviceReport[ArmConfig]:
        """The tool of an arm that carries a continuum robot is that robot's tip."""
        robot = find_mounted_robot(source.rig, config)
        arm_report_type = ContactReport if config.contact else cls
        report = TipFollowingReport(source, config, robot) if robot else arm_report_type(source, config)
        has_carrier = any(find_mounted_robot(source.rig, arm) for arm in source.rig.find_devices(ArmConfig).values())
        report.is_primary &= bool(robot or not has_carrier) and not find_fixed_follower(source)
        return report

    def __init__(self, source: SignalSource, config: ArmConfig) -> None:
        super().__init__(source, config, [config.name])
        rig = source.rig
        self.title = self.qualify_title("Arm")
        tool_marker = find_markers(rig).get("tool")
        carrier = tool_marker and tool_marker.carrier
        is_carrier = bool(carrier and carrier.name == config.name)
        self.is_primary = is_carrier if carrier else config.name == next(iter(rig.find_devices(ArmConfig)))
        cause = "the camera " + ("did not see both balls in any frame" if self.is_primary else "tracks no ball on it")
        missing_error_text = f"{self.qualify_title('The arm')} followed, but its error is unknown: {cause}."
        self.subject = self._build_subject(config.kind, config.name, _DEFINITION, missing_error_text)
        self._signals = FollowingSignals(source, config, self.paths, is_carrier, get_true_delay_s(config))

    def find_alerts(self, span_start_s: float) -> Iterator[Alert]:
        """Version 0.1.0 wrote no `goal` events, so an abandoned `follow` is inferred from the ticks."""
        name = self.config.name
        if not select_events(self.source.events, "goal", phase="started"):
            for time_s, _ in self.source.intervals[name, "abandoned"]:
                cause = f"the follow did not finish: the tissue was lost, or exceeded {name}.follow.max_excursion_m"
                yield Alert(time_s, time_s, "abandoned", name, cause)


class ContactReport(ArmReport):
    """Adds the force, for an arm that may touch the tissue."""

    def __init__(self, source: SignalSource, config: ArmConfig) -> None:
        super().__init__(source, config)
        assert self.subject
        self.subject = add_force_metrics(self.subject)
        self._force_signals = ForceSignals(source, config, self._signals.compute_levels)

    def list_fields(self) -> dict[str, list[str]]:
        fields = super().list_fields()
        for topic, names in self._force_signals.list_fields().items():
            fields[topic] = [*fields.get(topic, ()), *names]
        return fields

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        yield from super().compute_signals(rows, context)
        yield from self._force_signals.compute_signals(rows, context)

    def select_measures(self, score: SubjectScore) -> dict[str, float | None]:
        return super().select_measures(score) | {
            "rms_force_error_n": score.scored_metrics.get("true_force_rms_n"),
            "peak_force_n": score.overall_metrics.get("true_force_peak_n"),
        }

    def list_figures(self, signal_names: Collection[str]) -> Iterator[FigureSpec]:
        if "force.measured" in signal_names or "force.true" in signal_names:
            yield make_force_figure(self.title)
        yield from super().list_figures(signal_names)
