"""What a kind declares for the dashboard and the report to show, and the controls that the dashboard offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray

from ...configs.device import DeviceConfig
from ...configs.rig import Rig
from ..api.client import Client
from ..api.robots import Goal

AXES = ("x", "y", "z")
PLAY_DURATION_S = 600.0
"""The duration of a built-in motion that a button plays."""


class SignalPlot(NamedTuple):
    """Signals of one unit that share a plot against time."""

    title: str
    unit: str
    labels: tuple[str, ...]
    fields: tuple[str, ...]
    """The top-level fields of the loop's record that `compute_values` reads."""
    compute_values: Callable[[NDArray[Any]], NDArray[Any]]
    """From an array of records to a row for each record and a column for each label. NaN marks a gap."""
    min_range: float = 1.0
    """In `unit`: a live plot's axis reaches at least this far from zero, so that noise at rest does not fill it."""
    has_offset: bool = False
    """The values vary little compared with their size, so a live plot shows each about its mean."""


class LivePlot(NamedTuple):
    """A plot that only the dashboard shows. Its rows come from `DeviceDisplay.compute_live_rows`."""

    title: str
    unit: str
    labels: tuple[str, ...] = ()
    min_range: float = 1.0
    has_vectors: bool = False
    """Each label has three columns, x, y and z. The plot shows the axis on which the first varies most."""


class Outline(NamedTuple):
    """A device in the bench view."""

    points_m: ArrayLike
    """Rows of x, y, z in the world frame, from the base to the tip. A sensor has one."""
    has_links: bool = False
    """Rigid links join the points, and the last one is a tool. Otherwise they lie on a curve."""
    port_m: Sequence[float] | None = None
    """The port that the tool's shaft passes through."""


class MotionButton(NamedTuple):
    label: str
    """Unique among a robot's buttons."""
    start_motion: Callable[[Client], Goal]
    tooltip: str = ""
    plays_track: bool = False
    """The motion is relative to the pose at its start, so the robot first returns to where the last one began."""


class MotionControls(NamedTuple):
    """What a robot's card offers besides the changes of state."""

    motions: Sequence[MotionButton] = ()
    jog_rows: Sequence[Sequence[MotionButton]] = ()
    file_units: Sequence[str] = ()
    """The units of a file that it can play. With none, it plays no file."""
    plays_tracks: bool = False
    """As `MotionButton.plays_track`, for a file."""
    move_hand: Callable[[Client, Sequence[float], bool], None] | None = None
    """Sets the position in m, and whether the clutch is closed, of the simulated stylus that steers the robot."""


class DeviceDisplay:
    """One device in one page of the dashboard. The defaults suit any kind."""

    def __init__(self, rig: Rig, config: DeviceConfig) -> None:
        self.title = config.kind.capitalize()
        self.live_plots: Sequence[LivePlot] = ()
        self.pad_title: str | None = None
        """If set, the page has a pad that shows the live rows of this title, which are x, y, z in mm."""

    def compute_outline(self, record: Any) -> Outline | None:
        """Return the outline at the loop's `record`, or None if it is unknown."""
        return None

    def compute_live_rows(self, records: NDArray[Any]) -> Mapping[str, list[list[float]]]:
        """Return rows of a time in s and then values, by title. Each call's `records` follow the last call's."""
        return {}

    def build_controls(self) -> MotionControls:
        """Each result has its own state, and one thread uses it."""
        return MotionControls()


def build_jog_buttons(
    axis_names: Sequence[str], tooltip: str, start_jog: Callable[[Client, int, int], Goal]
) -> list[MotionButton]:
    """Return two buttons for each axis. They call `start_jog(client, axis_index, sign)`."""

    def build_button(label: str, axis_index: int, sign: int) -> MotionButton:
        return MotionButton(label, lambda client: start_jog(client, axis_index, sign), tooltip)

    return [
        build_button(symbol + axis_name, axis_index, sign)
        for axis_index, axis_name in enumerate(axis_names)
        for symbol, sign in (("\N{MINUS SIGN}", -1), ("+", 1))
    ]
