"""An arm's modes, and the one table of its transitions."""

from enum import IntEnum, auto
from typing import NamedTuple


class ArmMode(IntEnum):
    HOLDING = auto()
    MOVING = auto()
    STOPPING = auto()
    """Decelerating smoothly to rest, after which the goal ends as aborted."""
    STREAMING = auto()
    FOLLOWING = auto()
    PLAYING = auto()


class ModeEvent(IntEnum):
    HALTED = auto()
    MOVE_ACCEPTED = auto()
    FOLLOW_ACCEPTED = auto()
    TRACK_ACCEPTED = auto()
    SETPOINT_RECEIVED = auto()
    STREAM_EXPIRED = auto()
    SETTLED = auto()
    LIMIT_VIOLATED = auto()
    TISSUE_LOST = auto()
    EXCURSION_EXCEEDED = auto()


class Transition(NamedTuple):
    sources: frozenset[ArmMode]
    target: ArmMode


_ALL_MODES = frozenset(ArmMode)
_PLANNED_MODES = frozenset({ArmMode.MOVING, ArmMode.STOPPING, ArmMode.PLAYING})

TRANSITIONS = {
    ModeEvent.HALTED: Transition(_ALL_MODES, ArmMode.HOLDING),
    ModeEvent.MOVE_ACCEPTED: Transition(_ALL_MODES, ArmMode.MOVING),
    ModeEvent.FOLLOW_ACCEPTED: Transition(_ALL_MODES, ArmMode.FOLLOWING),
    ModeEvent.TRACK_ACCEPTED: Transition(_ALL_MODES, ArmMode.PLAYING),
    ModeEvent.SETPOINT_RECEIVED: Transition(_ALL_MODES - {ArmMode.STREAMING}, ArmMode.STREAMING),
    ModeEvent.STREAM_EXPIRED: Transition(frozenset({ArmMode.STREAMING}), ArmMode.HOLDING),
    ModeEvent.SETTLED: Transition(_PLANNED_MODES, ArmMode.HOLDING),
    ModeEvent.LIMIT_VIOLATED: Transition(_PLANNED_MODES, ArmMode.HOLDING),  # the other modes wait at the limit
    ModeEvent.TISSUE_LOST: Transition(frozenset({ArmMode.FOLLOWING}), ArmMode.STOPPING),
    ModeEvent.EXCURSION_EXCEEDED: Transition(frozenset({ArmMode.FOLLOWING}), ArmMode.HOLDING),
}
"""An event has no effect in a mode that is not among its sources."""

BUSY_MODES = _PLANNED_MODES | {ArmMode.FOLLOWING}
"""The modes that carry out a goal."""
