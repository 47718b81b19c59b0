"""The error and timing metrics of a score."""

from typing import Any

from ...daemon.scoring.device_report import DeviceReport
from ...daemon.scoring.signals import ScoringLevel
from .reduction import Reduction
from .series import DurationHistogram

PERCENTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999}
_CONTROL_PREFIX = "control."


def compute_metrics(reduction: Reduction, report: DeviceReport, level: ScoringLevel) -> dict[str, float]:
    """Return each measure of the device that has samples at `level` or above."""
    name = report.config.name
    values = {}
    for metric in report.subject.metrics if report.subject else ():
        if statistics := reduction.statistics.get((name, metric.signal, level)):
            values[metric.key] = getattr(statistics, metric.statistic)
    return values and values | report.derive_metrics(compute_control_fractions(reduction, name, level))


def compute_control_fractions(reduction: Reduction, device_name: str, level: ScoringLevel) -> dict[str, float]:
    """Return the fraction for which each controller or predictor was in control, the largest first."""
    totals = {
        signal_name.removeprefix(_CONTROL_PREFIX): statistics.total
        for (name, signal_name, signal_level), statistics in reduction.statistics.items()
        if (name, signal_level) == (device_name, level) and signal_name.startswith(_CONTROL_PREFIX) and statistics.total
    }
    return {name: totals[name] / sum(totals.values()) for name in sorted(totals, key=totals.__getitem__, reverse=True)}


def get_durations(reduction: Reduction, kind: str) -> dict[str, DurationHistogram]:
    """Return each loop's `late_us` or `work_us`."""
    loops = reduction.trial.rig.get_loops()
    return {loop: reduction.timing[loop, kind] for loop in loops if (loop, kind) in reduction.timing}


def compute_timing(reduction: Reduction) -> dict[str, dict[str, Any]]:
    """Return each loop's timing, with the keys that `status` uses. On the virtual clock, the percentiles are None."""
    loops: dict[str, dict[str, Any]] = {}
    for key, kind in (("lateness_us", "late_us"), ("compute_us", "work_us")):
        for loop, durations in get_durations(reduction, kind).items():
            counts = {"ticks": durations.count, "missed": round(reduction.timing[loop, "missed"].total)}
            percentiles = {name: durations.compute_percentile(fraction) for name, fraction in PERCENTILES.items()}
            loops.setdefault(loop, counts)[key] = (
                percentiles | {"max": durations.max} if reduction.trial.is_real_time else None
            )
    return loops
