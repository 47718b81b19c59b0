"""A goal's life cycle: its result, and its events in the journal."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..ipc.errors import StoppedError
from ..loop.trajectory import TrajectoryWriter
from .journal import Journal

GoalResult = Literal["reached", "replaced", "cancelled", "abandoned"]
"""A client's request or disconnection cancels a goal. The daemon abandons one that it cannot continue."""


@dataclass(eq=False)
class TrackedGoal:
    """A move, play or follow, from its request until its result."""

    number: int
    robot: str
    activity: str
    details: dict[str, Any] = field(default_factory=dict)
    """Additional fields of the `started` event."""
    trajectory_writer: TrajectoryWriter | None = None
    request_number: int = 0
    """The sequence number of the `LoopRequest`, once the loop has accepted it."""
    result: GoalResult | None = None
    reason: str = ""
    """The reason for ending early. Empty if `result` is None or "reached"."""
    desired_force_n: float | None = None
    """Of a follow in contact. It counts as reached once the force is, but has no result until it ends."""
    is_cancel_requested: bool = False
    linked_goal: TrackedGoal | None = field(default=None, repr=False)
    """The other robot's part of a combined follow. When either part ends, the other ends with the same result."""

    def check_not_cancelled(self) -> None:
        if self.is_cancel_requested:
            raise StoppedError(f"the {self.activity} was cancelled before it began")

    def record_start(self, journal: Journal) -> None:
        self._add_event(journal, phase="started", **self.details)

    def record_end(self, journal: Journal, result: GoalResult, reason: str) -> None:
        self.result = result
        self.reason = reason
        self.trajectory_writer = None
        self._add_event(journal, phase="ended", result=result, reason=reason)

    def _add_event(self, journal: Journal, **fields: Any) -> None:
        journal.add_event("goal", robot=self.robot, goal=self.number, activity=self.activity, **fields)
