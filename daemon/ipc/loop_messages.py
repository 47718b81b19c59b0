"""The messages between the supervisor and a loop: stops and requests one way, and events the other."""

import struct
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..api.messages import FollowRequest, MoveRequest
from .errors import ErrorCode

MAX_REQUEST_BYTES = 32_768
"""In addition to the rig that a `Retune` contains."""
MAX_EVENT_BYTES = 8192
STOP_STRUCT = struct.Struct("<II")
"""The payload of a stop: the counts so far of disables, and of those that also relax the robot."""
RESTART_REMEDY = "It is started again. Enable when ready."


class _LoopMessage(Struct, tag_field="op", tag=str.lower):
    pass


class PowerOn(_LoopMessage):
    calibrating: bool


class Path(_LoopMessage):
    """Play the segments on the loop's `path` ring, from number `first` on."""

    first: int
    space: Literal["jp", "cp"]
    duration_s: float


class Retune(_LoopMessage):
    rig: dict[str, Any]
    recalibrated: bool


class VerifyStability(_LoopMessage):
    """Succeeds once the gains of the last `Retune` have proved stable, and fails if they prove unstable."""


class Service(_LoopMessage):
    action: str


class ResetTiming(_LoopMessage):
    pass


LoopAction = PowerOn | MoveRequest | FollowRequest | Path | Retune | VerifyStability | Service | ResetTiming


class LoopRequest(Struct):
    """The counts are those at the time of sending, so that a request overtaken by a stop or a disable is dropped."""

    stops: int
    disables: int
    action: LoopAction


class LoopReady(_LoopMessage):
    pid: int | None
    realtime: dict[str, str]
    first_record: int
    """The sequence number of this process's first record. Earlier ones are from the process that it replaces."""
    first_timing: int
    """The same, on the `timing` ring."""


class LoopBuildFailed(_LoopMessage):
    """The loop could not be built."""

    cause: str


class WatchdogSuspended(_LoopMessage):
    """A lack of ticks before `until_ns` is no stall."""

    until_ns: int


class LoopResponse(_LoopMessage):
    request_number: int
    error_code: ErrorCode | None = None
    """None if the request succeeded."""
    error_message: str = ""


class GoalFinished(_LoopMessage):
    request_number: int
    abort_reason: str | None
    """None if the goal was reached."""


class MotionInterrupted(_LoopMessage):
    """The loop did not run for so long that it has dropped its goal or stream."""

    reason: str


class LoopFaulted(_LoopMessage):
    cause: str
    remedy: str
    is_exiting: bool = False
    """The loop ticks until its device is in the safe state, and then exits."""


class LoopInfo(_LoopMessage):
    device: str | None
    step: dict[str, Any]


LoopEvent = (
    LoopReady
    | LoopBuildFailed
    | WatchdogSuspended
    | LoopResponse
    | GoalFinished
    | MotionInterrupted
    | LoopFaulted
    | LoopInfo
)

encode_message = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(LoopRequest).decode
decode_event = msgspec.msgpack.Decoder(LoopEvent).decode
