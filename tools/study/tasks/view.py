"""What a participant is shown, which is also all that the operator model sees."""

from msgspec import Struct

from ....models.kernel import Array


class TaskView(Struct, kw_only=True):
    """Positions are in the task's frame: to the operator's right, away from them, and up from the task's surface."""

    kind: str
    is_contact: bool
    instructions: str
    extent_m: float
    """The largest distance of a target or the path from the origin."""
    radius_m: float
    countdown_s: float
    """The time until the task appears. Until then, there are no `points_m`."""
    elapsed_s: float
    timeout_s: float
    tool_m: tuple[float, float, float]
    """Relative to the tissue."""
    tissue_m: tuple[float, float]
    """How far the tissue, and so everything else, is drawn from the centre."""
    force_n: float | None
    force_band_n: tuple[float, float] | None
    points_m: Array
    """A row for each target, or for each point of the path."""
    goal_index: int
    """The point that is to be reached next. Those before it are done."""
    is_on_goal: bool
    dwell_fraction: float
    progress_fraction: float
