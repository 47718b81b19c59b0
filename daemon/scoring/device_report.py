"""What a report shows of one device."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import ClassVar

from ...configs.device import DeviceConfig
from .alert import Alert
from .conditions import Conditions
from .plots import FigureSpec
from .signals import PathTimeline, Records, Rows, Signal, SignalSource
from .subject import Subject, SubjectScore
from .timeline import Interval


class DeviceReport[Config: DeviceConfig]:
    """An instance lasts for one pass through a recording. `Kind.load_report` returns the class.

    Without a subclass, a device has its timing, faults, events, set-up and a figure of `Kind.list_plots`.
    """

    PATH_KEY: ClassVar[str] = "path"
    """The set-up lists each file that the device played as `DEVICE.PATH_KEY`."""
    REPORT_ALIAS: ClassVar[str | None] = None
    """A key of `report --json` that every rig has. It repeats the measures of the device that `is_primary`."""
    EXPERIMENT_ALIAS: ClassVar[str | None] = None
    """The same, for `demo --json` and `simulate --json`."""

    @classmethod
    def create_report(cls, source: SignalSource, config: Config) -> DeviceReport[Config]:
        """Return an instance, which may be of another class if the device's role in the rig calls for that."""
        return cls(source, config)

    def __init__(self, source: SignalSource, config: Config) -> None:
        self.source = source
        self.config = config
        self.subject: Subject | None = None
        """Set if the device has an error. `compute_signals` then calls `source.mark_levels`."""
        self.paths: PathTimeline | None = None
        """The paths on which `ScoringLevel.PATH` is scored, which another robot may play."""
        self.follower_names: Sequence[str] = ()
        """The robots whose `follow` it scores."""
        self.input_names: list[str] = []
        """Other devices that its figures cover, so that they need none of their own while it has any."""
        self._is_only_of_kind = len(source.rig.find_devices(type(config))) == 1
        self.is_primary = config.name == config.kind or self._is_only_of_kind

    def qualify_title(self, title: str) -> str:
        """Return `title`, with the device's name unless it is the only one of its kind and is named after that."""
        name = self.config.name
        return title if name == self.config.kind and self._is_only_of_kind else f"{title} “{name}”"

    def list_fields(self) -> dict[str, list[str]]:
        """Return the top-level fields that `compute_signals` reads, by topic. The recording may lack any of them."""
        return {}

    def find_history_start_s(self, read_first_records: Callable[[str, list[str]], Records | None]) -> float | None:
        """Return an earlier time from which a span must be read, given `read_first_records(topic, fields)` of it."""
        return None

    def compute_signals(self, rows: Rows, context: Rows) -> Iterable[Signal]:
        """Called for each batch of `rows`, in order. `context` is `rows` with the previous and next batches.

        A signal `control.NAME` is the weight with which the controller NAME was in control.
        """
        return ()

    def find_alerts(self, span_start_s: float) -> Iterable[Alert]:
        """Return alerts other than faults and unfinished goals, once the signals from `span_start_s` are computed."""
        return ()

    def find_conditions(self, trial_span: Interval, intervals: Sequence[Interval]) -> Conditions:
        """Return what was in effect during `intervals` besides the rig, by key without the device's name.

        A key that contains `_in_use` is the effective value of the rig key `control.KEY` without it.
        """
        return {}

    def derive_metrics(self, control_fractions: dict[str, float]) -> dict[str, float]:
        """Return metrics that are no statistic of a signal."""
        return {}

    def select_measures(self, score: SubjectScore) -> dict[str, float | None]:
        """Return the device's measures for `demo --json` and `simulate --json`."""
        return dict(score.scored_metrics)

    def list_figures(self, signal_names: Collection[str]) -> Iterable[FigureSpec]:
        """`signal_names` are the plotted signals that have samples in the trial."""
        return ()
