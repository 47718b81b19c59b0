"""The step, which computes a record's outputs from its inputs, and the fields that every loop's record has."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Annotated, Any, TypedDict

from ...configs.errors import InputError
from ...models.kernel import Record
from ...models.record_fields import Float64, Int32, Int64, UInt8, build_dtype
from ..api.messages import FollowRequest, MoveRequest
from ..ipc.loop_messages import Path


class TickHeader(TypedDict):
    """A loop's record subclasses this, and adds `reading`, `command`, its topics and the step's other outputs.

    A robot's also has `setpoint` and, to play paths, `segment` and `path_origin_ns`. Every field is recorded on every
    tick, so a step keeps its working state elsewhere.
    """

    due_ns: Int64  # this tick's deadline: evenly spaced, apart from missed ticks
    now_ns: Int64  # when the tick began
    order: Int64  # the sequence number of the last `LoopRequest` that was read
    compute_ns: Int32
    missed: Int32  # the number of ticks skipped just before this one
    powered: UInt8  # the robot is ENABLED or PAUSED
    calibrating: UInt8  # only slow, bounded moves are allowed
    events: UInt8  # which of the step's methods ran, as the flags below
    busy: UInt8  # the step sets it on accepting a goal, and clears it when the goal ends


class NoCommand(TypedDict):
    """The `command` of a device without actuators."""

    unused: UInt8


HEADER_STRUCT = struct.Struct("<qqqiiBBB")  # the fields that the runner writes: all but `busy`
STARTED = 1
HALTED = 2
ACCEPTED = 4
STREAMED = 8
MAX_GAP_NS = 100_000_000
"""A robot halts if its loop has not run for longer than this."""

SERVO = 0
INTERPOLATE = 1
JP = 0
CP = 1
JF = 2


class Setpoint(TypedDict):
    stamp_ns: Int64
    stops: Int64  # the number of stops sent before it
    level: Int32  # SERVO or INTERPOLATE
    space: Int32  # JP, CP or JF
    count: Int64  # how many of `values` are used
    values: Annotated[Float64, "value_count"]


SETPOINT_HEADER_STRUCT = struct.Struct("<qqiiq")
DEFAULT_VALUE_COUNT = 12
"""The `value_count` of every robot that needs no more, so that they share compiled kernels."""
SETPOINT = build_dtype(Setpoint, value_count=DEFAULT_VALUE_COUNT)


class SafePhase(IntEnum):
    """The progress of an unpowered robot toward its safe state."""

    BRAKING = 0  # the step is braking or relaxing the robot
    HOLDING = 1  # the step holds it still, and a new `start` may take over
    DRIVER = 2  # the driver's `safe` continues from the last command


class Step(ABC):
    """Estimates, controls and limits. It does no I/O and reads no clock, so a recording replays exactly.

    The constructor loads models and calibrations, raises `InputError` for a bad one, and compiles every kernel. Any
    other method may raise `Fault`. A step keeps no state from before its `start`, except in the record.
    """

    info: Mapping[str, Any] = {}
    """Text for status, such as the active controller and why. Assign a new mapping to change it."""
    calibrated_for: str | None = None
    """The `device` of the loaded calibration. It must match a real driver's identity, except while calibrating."""
    has_time_budget = True
    """False in replay and on the virtual clock, where a lab's code has no time budget and `overran` is an input."""
    is_replaying = False

    @abstractmethod
    def estimate_state(self, record: Record) -> None:
        """One tick while unpowered, which keeps queries and topics current.

        Change `command` only to withdraw a setpoint that the robot has not reached.
        """

    @abstractmethod
    def start(self, record: Record) -> None:
        """Reset all state, and hold the robot's position. A retuned step also takes over through this."""

    @abstractmethod
    def compute_command(self, record: Record) -> None:
        """One tick while powered: estimate the state, and fill in `command`."""

    @abstractmethod
    def limit_command(self, record: Record) -> None:
        """The last stage: make `command` finite and within every limit."""

    def compute_safe_command(self, record: Record, relax: bool) -> SafePhase:
        """Fill in `command` for a safe state that needs feedback. Called after `estimate_state`, once power has ended.

        With `relax`, release the pose. After returning `SafePhase.DRIVER`, it is not called until the next `start`.
        """
        return SafePhase.DRIVER

    def is_steady(self) -> bool:
        """Whether a retuned step can start from the last command."""
        return True

    def check_takeover(self, record: Record) -> None:  # noqa: B027
        """Raise `InputError` if this retuned step would fault on taking over the powered robot."""

    def check_stability(self) -> bool:
        """Whether the gains have proved stable since `start`. Raises `InputError` if they have proved unstable."""
        return True

    def close(self) -> None:  # noqa: B027
        """End any process that the step started. Garbage collection does that too, but later."""

    def halt_motion(self, record: Record) -> None:  # noqa: B027
        """Drop the goal or stream and brake smoothly, from this tick on."""

    def accept_goal(self, goal: MoveRequest | FollowRequest | Path, record: Record) -> None:
        """Replace the goal within one tick and set `busy`, or change nothing and raise `InputError`.

        For a `Path`, `segment` holds the first segment; set `path_origin_ns` to the time of the path's start.
        """
        raise InputError(f"this robot cannot {goal.__struct_config__.tag}")

    def accept_setpoint(self, record: Record) -> None:  # noqa: B027
        """`setpoint` is new, and replaces any goal. The stream must expire into a smooth stop."""

    def get_abort_reason(self, record: Record) -> str | None:
        """Called when `busy` clears. Return why the goal was aborted, or None if it was reached."""
        return None


def run_step(step: Step, record: Record, event_flags: int, is_powered: bool, accept_goal: Callable[[], None]) -> None:
    """Run one tick of `step`. The runner and replay both use this, so the order of calls is the same."""
    if event_flags:
        if event_flags & STARTED:
            step.start(record)
        if event_flags & HALTED:
            step.halt_motion(record)
        if event_flags & ACCEPTED:
            accept_goal()
        if event_flags & STREAMED:
            step.accept_setpoint(record)
    if is_powered:
        step.compute_command(record)
        step.limit_command(record)
    else:
        step.estimate_state(record)
