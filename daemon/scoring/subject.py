"""The declaration of a device's error measures, and their values in one trial."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .signals import ScoringLevel
from .timeline import Interval


class Metric(NamedTuple):
    key: str
    label: str
    unit: str
    signal: str
    statistic: str
    """One of "rms", "mean_square", "min" and "max"."""


@dataclass(frozen=True)
class Subject:
    """A scored device. Trials of different recordings are compared where its name and kind are equal."""

    name: str
    kind: str
    title: str = field(compare=False)
    unit: str = field(compare=False)
    """Trials are ranked by the signal `true_UNIT`, or else by `measured_UNIT`."""
    definition: str = field(compare=False)
    """What the errors are, for the page."""
    other_metrics: tuple[Metric, ...] = field(default=(), compare=False)
    sensor: str = field(default="its sensors", compare=False)
    """What the measured error comes from."""
    true_device_names: tuple[str, ...] = field(default=(), compare=False)
    """The devices whose truth the true error needs."""
    path_noun: str = field(default="path", compare=False)
    motion_noun: str = field(default="motion", compare=False)
    missing_error_text: str = field(default="", compare=False)
    """Shown if the device moved, but has neither a true nor a measured error."""

    @property
    def metrics(self) -> list[Metric]:
        unit = self.unit
        error_metrics = [
            Metric(f"{kind}_{key}_{unit}", f"{kind.capitalize()} error, {label}", unit, f"{kind}_{unit}", statistic)
            for kind in ("true", "measured")
            for key, label, statistic in (("rms", "RMS", "rms"), ("peak", "peak", "max"))
        ]
        return [*error_metrics, *self.other_metrics]


@dataclass(frozen=True)
class SubjectScore:
    subject: Subject
    level: ScoringLevel
    """The highest level that the trial reached, which selects the scored samples."""
    intervals: list[Interval]
    """The time intervals of the scored samples."""
    scored_metrics: dict[str, float]
    overall_metrics: dict[str, float]
    """The same metrics, over all samples at `ScoringLevel.ENABLED` or above."""
    control_fractions: dict[str, float]
    """For each controller or predictor, the fraction of the scored samples for which it was in control."""
    path_start_s: float | None
    """At `ScoringLevel.PATH`: the start of scoring, relative to the start of the path."""
    notes: list[str]
    """`Goal.notes` of the paths played during `intervals`: what was assumed, and which limits applied."""
    baseline_rms_mm: float | None = None
    """The true error of the same run without prediction."""
    arm_alone_rms_mm: float | None = None
    """The true error of the same run with the mounted robot holding its joints."""
