"""The command socket's messages, encoded as MessagePack maps. docs/protocol.md specifies them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

MAX_MESSAGE_BYTES = 65_536
MAX_ATTACHMENT_BYTES = 512 * 2**20  # an hour of track at 1 kHz
"""A request's `data` may follow it as a separate frame, which the supervisor forwards without parsing."""

State = Literal["DISABLED", "ENABLED", "PAUSED", "FAULT"]
Verb = Literal["enable", "pause", "resume", "disable", "stop"]
HALTING_VERBS = ("stop", "pause", "disable")
Name = Annotated[str, Meta(max_length=1024)]
Values = Annotated[list[float], Meta(max_length=1024)]


def _derive_op(class_name: str) -> str:
    return class_name.removesuffix("Request").lower()


class Request(Struct, tag_field="op", tag=_derive_op, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: int = 0
    """Echoed in the reply."""


class PingRequest(Request):
    """Returns the daemon's monotonic time in seconds."""

    waiting: bool = False
    """The client awaits another reply. If none is pending, it was lost with an earlier connection, and this fails."""


class StatusRequest(Request, tag="status"):
    """Returns a `Status`."""


class RigRequest(Request, tag="rig"):
    """Returns the active rig, with every default filled in."""


class OperateRequest(Request):
    """Changes the state of one robot, or of all."""

    verb: Verb
    robot: Name | None = None
    calibrating: bool = False
    """With `enable`: the operator has confirmed slow, bounded moves, which need no calibration."""


class MoveRequest(Request):
    """Moves to one goal. Returns a `GoalReply`."""

    robot: Name
    space: Literal["jp", "jr", "cp", "cr"]
    goal: Values
    """Joint angles, or x, y, z followed by an optional rotation vector."""
    duration_s: float | None = None
    """The minimum duration."""


class StreamRequest(Request):
    """One setpoint of a stream, which expires unless another follows."""

    robot: Name
    level: Literal["servo", "interpolate"]
    space: Literal["jp", "cp", "jf"]
    values: Values


class PlayRequest(Request):
    """Plays the trajectory file in `data`, whose format is inferred from `name`. Returns a `GoalReply`."""

    robot: Name
    name: Name = ""
    data: bytes = b""
    """If empty, the tissue plays a generated heartbeat."""
    space: Literal["jp", "cp"] | None = None
    rate_hz: float | None = None
    unit: Name | None = None
    duration_s: float | None = None
    """The maximum duration."""
    seed: int = 0
    marker: Name | None = None
    """A name, or a number from 1."""
    columns: list[Name] | None = None
    """Time and then the values, each a name or a number from 1."""


class FollowRequest(Request):
    """The arm follows the stylus and, with `compensate`, the tissue. Returns a `GoalReply`."""

    robot: Name = "arm"
    compensate: bool = True
    predictor: Name | None = None
    """A built-in predictor, or the name of the ONNX file in `data`. It applies to this goal only."""
    data: bytes = b""
    keep_learned: bool = False
    """Do not reset the predictor at the start of this goal, or at a trial during it."""
    contact: bool = False
    """Enter contact mode, in which the tool may touch the tissue. The rig must allow it."""
    force_n: float | None = None
    """With `contact`: approach and hold this force. A `wait` returns true once it is reached, and the goal goes on."""


class WaitRequest(Request):
    """Returns true when `goal` is reached, or false after `timeout_s`. Fails if `goal` was cancelled."""

    goal: int
    timeout_s: Annotated[float, Meta(ge=0, le=60)] = 0.0


class CancelRequest(Request):
    """Cancels one of this client's goals and brakes, unless it has ended. Other goals are unaffected."""

    goal: int | None = None
    request: int | None = None
    """Instead of `goal`, the `id` of the request that submitted it, whose reply may not have arrived."""


class QueryRequest(Request):
    """Returns a `JointStateReply`, a `PoseReply` or a `WrenchReply`. `robot` may also name a sensor."""

    robot: Name
    what: Literal["measured_js", "setpoint_js", "measured_cp", "setpoint_cp", "measured_cf"]


class HistoryRequest(Request, tag="history"):
    """Returns a `HistoryReply` with the records of a loop, a topic, or a simulated device's ground truth."""

    ring: Name
    after: int | None = None
    """The `last` of the previous reply. If None, only the latest record is returned."""


class FrameRequest(Request, tag="frame"):
    """Returns the camera's next frame as a `FrameReply`."""


class SelectPointRequest(Request, tag="select_point"):
    """Tracks the surface at `pixel` of the left image of the frame in `data`, or else of the next frame."""

    pixel: tuple[float, float]
    height: Annotated[int, Meta(ge=0, le=8192)] = 0
    width: Annotated[int, Meta(ge=0, le=16384)] = 0
    data: bytes = b""


class TuneRequest(Request):
    """Changes rig keys between trials."""

    settings: Annotated[dict[Name, Any], Meta(max_length=100)]
    file_key: Name | None = None
    """The setting that names the file in `data`."""
    data: bytes = b""


class ServiceRequest(Request):
    """Runs a maintenance `action`, confirmed by the operator, on a DISABLED robot's driver."""

    robot: Name
    action: Name
    confirm: bool = False


class HandRequest(Request):
    """Sets the pose and buttons of a simulated stylus."""

    position: tuple[float, float, float]
    rotation_vector: tuple[float, float, float] = (0.0, 0.0, 0.0)
    buttons: Annotated[int, Meta(ge=0, le=3)] = 0
    stylus: Name | None = None
    """Required if the rig has several."""


class ZeroRequest(Request):
    """Zeroes a force sensor whose tool touches nothing. Returns its bias as a `WrenchReply`."""

    sensor: Name
    confirm: bool = False
    """The operator sees that the tool touches nothing."""


class ResetTimingRequest(Request, tag="reset_timing"):
    """Resets each loop's timing counters and histograms."""


class TrialRequest(Request):
    """Begins a trial called `name` in the recording."""

    name: Name
    frames: bool = False


class NoteRequest(Request):
    """Adds text to the recording."""

    text: Annotated[str, Meta(max_length=4000)]


class LogRequest(Request):
    """Appends `values` to a user-defined `channel` of the recording."""

    channel: Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,30}\Z")]
    values: Annotated[dict[Name, float | Annotated[list[float], Meta(max_length=256)]], Meta(max_length=64)]


AnyRequest = (
    PingRequest
    | StatusRequest
    | RigRequest
    | OperateRequest
    | MoveRequest
    | StreamRequest
    | PlayRequest
    | FollowRequest
    | WaitRequest
    | CancelRequest
    | QueryRequest
    | HistoryRequest
    | FrameRequest
    | SelectPointRequest
    | TuneRequest
    | ServiceRequest
    | HandRequest
    | ZeroRequest
    | ResetTimingRequest
    | TrialRequest
    | NoteRequest
    | LogRequest
)


class Reply(Struct, omit_defaults=True):
    id: int = 0
    result: Raw = Raw(b"\xc0")
    error: str | None = None
    warning: str | None = None
    """Sent once to a client that enabled a robot: its run is not being recorded."""


class GoalReply(Struct):
    goal: int
    duration_s: float | None = None
    notes: list[str] = []
    """What was assumed about a file, or changed to fit the robot."""


class JointStateReply(Struct):
    """SI units. For the continuum robot, position is (q1, q2) and effort is the tendon tensions."""

    stamp_s: float
    position: list[float]
    velocity: list[float]
    effort: list[float] = []


class PoseReply(Struct):
    """In the world frame for an arm, and in the base frame for the continuum robot."""

    stamp_s: float
    position: list[float]
    rotation: list[list[float]]


class WrenchReply(Struct):
    """In N and N·m, in the sensor's frame."""

    stamp_s: float
    force: list[float]
    torque: list[float]


class HistoryReply(Struct):
    layout: Raw
    """The NumPy dtype description of one record."""
    data: bytes
    last: int
    lost: int
    more: bool


class FrameReply(Struct):
    stamp_s: float
    height: int
    width: int
    data: bytes


class Percentiles(Struct):
    """Each is at most 3 % above the exact percentile, and never below it."""

    p50: float = 0.0
    p99: float = 0.0
    p999: float = 0.0
    max: float = 0.0


class LoopStatus(Struct):
    rate_hz: float
    ticks: int
    missed: int
    lateness_us: Percentiles
    compute_us: Percentiles
    cpu_share: float
    driver: str
    simulated: bool
    """The device is a simulator or an emulator."""
    device: str | None
    pid: int | None
    realtime: dict[str, str]
    """What the system granted: priority, core and memory lock."""
    detail: dict[str, Any]
    kind: str = ""
    robot: str = ""
    """The robot whose state the loop shares."""
    emulated: bool = False
    """A real driver is connected to an emulator that the daemon started."""


class FaultReport(Struct):
    cause: str
    remedy: str


class RobotStatus(Struct):
    state: State
    calibrating: bool
    activity: str | None
    """move, play, follow or stream."""
    shortfall: str | None
    """The reason that the last goal ended early. The next goal, stream, enable or disable clears it."""
    owned: bool
    interruptions: int
    """The count of stops, pauses, disables and faults. A script that pauses can detect another client's stop by it."""
    fault: FaultReport | None
    owner: str | None = None
    """The client that commands the robot, such as "sweep_gain.py (pid 4242)"."""
    pause_reason: str | None = None
    """While PAUSED: who stopped the robot, or why the daemon did."""


class Status(Struct):
    state: State
    ready: bool
    """Start-up has finished."""
    rig: str
    stamp_s: float
    robots: dict[str, RobotStatus]
    loops: dict[str, LoopStatus]
    recording: dict[str, Any]
