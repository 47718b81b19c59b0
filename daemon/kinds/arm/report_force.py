"""The force with which an arm that may touch the tissue pressed, and its error while it held one."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.force_sensor import find_force_sensor
from ....models.kernel import Array
from ...ipc.contact_topic import ContactPhase
from ...scoring.plots import FigureSpec, Line, Panel
from ...scoring.signals import Rows, Signal, SignalSource
from ...scoring.subject import Metric, Subject
from .report_signals import sample_latest

_DEFINITION = (
    " The force error is the force along the surface's normal less that of hold_force, from when that is first reached."
    " The peak force includes friction and, throughout, the approach and the withdrawal."
)
_METRICS = tuple(
    metric
    for kind in ("true", "measured")
    for metric in (
        Metric(f"{kind}_force_rms_n", f"{kind.capitalize()} force error, RMS", "N", f"force_error.{kind}", "rms"),
        Metric(f"{kind}_force_peak_n", f"{kind.capitalize()} force, peak", "N", f"force.{kind}", "max"),
    )
)


class ForceSignals:
    def __init__(self, source: SignalSource, config: ArmConfig, compute_levels: Callable[[Array, Rows], Array]) -> None:
        """`compute_levels(time_s, context)` returns the scoring level of each time, as for the position's error."""
        sensor = find_force_sensor(source.rig, config)
        assert sensor
        self._source = source
        self._arm_name = config.name
        self._sensor_name = sensor.name
        self._compute_levels = compute_levels

    def list_fields(self) -> dict[str, list[str]]:
        return {
            self._arm_name: ["powered", "contact"],
            self._sensor_name: ["tool_force"],
            f"truth/{self._sensor_name}": ["stamp_ns", "force_n", "normal_force_n"],
        }

    def compute_signals(self, rows: Rows, context: Rows) -> Iterator[Signal]:
        if (truth := rows.get(f"truth/{self._sensor_name}")) is not None:
            yield from self._score_force("true", truth["stamp_ns"], truth["force_n"], truth["normal_force_n"], context)
        if self._sensor_name in rows:
            samples = rows[self._sensor_name]["tool_force"]
            samples = samples[samples["valid"] > 0]
            yield from self._score_force(
                "measured", samples["stamp_ns"], samples["force_n"], samples["axial_force_n"], context
            )
        if (ticks := rows.get(self._arm_name)) is not None:
            desired_n = ticks["contact"]["desired_force_n"]
            yield Signal("force.desired", ticks["time_s"][desired_n > 0], desired_n[desired_n > 0])

    def _score_force(
        self, kind: str, stamp_ns: np.ndarray, force_n: Array, pressing_force_n: Array, context: Rows
    ) -> Iterator[Signal]:
        time_s = self._source.convert_to_seconds(stamp_ns)
        levels = self._compute_levels(time_s, context)
        desired_n = np.zeros(len(time_s))
        if (ticks := context.get(self._arm_name)) is not None:
            contact = ticks["contact"]
            is_holding = (contact["phase"] == ContactPhase.HOLDING) & (ticks["powered"] > 0)
            desired_n = sample_latest(ticks["time_s"], contact["desired_force_n"] * is_holding, time_s)
        yield Signal(f"force.{kind}", time_s, np.linalg.norm(force_n, axis=1), levels)
        mask = desired_n > 0
        yield Signal(f"force_error.{kind}", time_s[mask], (pressing_force_n - desired_n)[mask], levels[mask])


def add_force_metrics(subject: Subject) -> Subject:
    return dataclasses.replace(
        subject, definition=subject.definition + _DEFINITION, other_metrics=subject.other_metrics + _METRICS
    )


def make_force_figure(title: str) -> FigureSpec:
    def list_lines(prefix: str) -> list[Line]:
        return [Line(f"{prefix}.measured", "Measured by the sensor", "C5"), Line(f"{prefix}.true", "True", "C1")]

    panels = [
        Panel("Force (N)", [*list_lines("force"), Line("force.desired", "Desired", "C0")], starts_at_zero=True),
        Panel("Force error (N)", list_lines("force_error")),
    ]
    caption = "The force on the tool, and its error while a force is held"
    return FigureSpec("force", f"{title}: contact force", caption, panels, shades_scored_span=True)
