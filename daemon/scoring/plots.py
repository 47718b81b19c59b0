"""The declaration of a figure of signals against time. A line or a panel that has no samples is omitted."""

from collections.abc import Sequence
from typing import NamedTuple


class Line(NamedTuple):
    signal: str
    label: str
    colour: str | None = None
    """In Matplotlib's notation, where "C0" to "C6" are the project's palette. By default, the next of those."""
    width: float = 0.8


class Panel(NamedTuple):
    label: str
    lines: Sequence[Line]
    starts_at_zero: bool = False
    min_range: float = 0.0
    """Of the vertical axis. A constant signal would otherwise be scaled up until its rounding errors fill it."""


class FigureSpec(NamedTuple):
    name: str
    """The end of its file's name."""
    title: str
    caption: str
    panels: Sequence[Panel]
    shades_scored_span: bool = False
    has_panel_legends: bool = False
    """Each panel has its own legend, in place of one for the figure."""


def list_error_panels(unit: str, measured_label: str) -> list[Panel]:
    """The error after a failure has its own panel, since it can be a thousand times larger."""
    return [
        Panel(
            f"{label} ({unit})",
            [Line(template.format("measured"), measured_label, "C5"), Line(template.format("true"), "True", "C1")],
            starts_at_zero=True,
        )
        for label, template in (("Error", f"{{}}_{unit}"), ("After failure", "after_failure.{}"))
    ]
