"""The table `[arm.elite]`. The emulator has an option for each behaviour that the vendor does not specify."""

from typing import Annotated, Literal

from pydantic import Field

from ....configs.section import Section
from ....configs.transport import Host, Port, Seconds


class EliteEmulation(Section):
    clock_error: Annotated[float, Field(ge=-0.1, le=0.1)] = 0.0
    """How much faster than the host's the controller's clock runs: 0.03 is 3 % fast."""
    stamps_drift: bool = True
    """The monitor's time stamps share that error."""
    reply_s: Annotated[float, Field(ge=0, le=0.1)] = 0.0005
    """The time that a request takes."""
    start_s: Seconds = 0.0
    """The additional time that opening a stream takes."""
    clear_s: Seconds = 0.0
    """After a stream is cleared, opening another is refused for this long."""
    runs_while_clearing: bool = True
    """The state is "running" during that time."""
    smooth_lookahead_s: Annotated[float, Field(ge=0, le=1)] = 0.2
    """With a shorter look-ahead than this, the arm vibrates while it moves."""
    synchronise_s: Seconds = 0.2
    """After synchronising, switching the servos on is refused for this long."""
    brakes_released: bool = True
    """If not, synchronising fails, as on V3.11.2 until the brakes are released on the pendant."""
    pipelining: bool = False
    """A request that arrives before the last has been answered is served. Otherwise it is dropped."""
    several_clients: bool = False
    """A second client of the command port is served. Otherwise its connection is closed."""
    refusal: Literal["false", "error"] = "false"
    """How a rejected request is reported: as the result false, or as a JSON-RPC error."""
    joints: Literal[6, 8] = 6
    """The length of a list of joints in a reply."""
    frame_bytes: Annotated[int, Field(ge=608, le=4096)] = 1024
    """The size of a monitor frame."""
    reports: Literal["measured", "commanded"] = "measured"
    """Which joint angles the monitor reports."""
    servo_lag_s: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    """The time constant with which the joints follow the smoothed stream."""
    precise: bool = True
    """The encoders have been calibrated since power-on. An imprecise arm refuses to stream."""
    queue_points: Annotated[int, Field(ge=10)] = 100
    """The queue's capacity. Further points are rejected."""
    underrun: Literal["resume", "wait", "end", "alarm"] = "resume"
    """On a queue underrun: resume immediately, wait for the look-ahead again, end the stream, or alarm if moving."""
    large_step: Literal["alarm", "clamp"] = "alarm"
    """The response to a point that would exceed a joint's maximum speed."""
    runs_while_streaming: bool = True
    """The state is "running" for as long as a stream is open."""
    stop_ends_stream: bool = False
    """`stop` empties the queue."""
    disconnect_ends_stream: bool = False
    """A client's disconnection empties the queue."""
    safeguard_shows: bool = True
    """The state is "paused" while the safeguard input suspends a stream."""
    stream_speed: Annotated[float, Field(ge=0.0005, le=1)] = 1.0
    """The pendant's speed setting, for a controller that applies it to streams."""


class EliteSettings(Section):
    """The real EC63's controller."""

    host: Host | None = None
    """The controller's IP address."""
    command_port: Port = 8055
    """Its JSON-RPC port."""
    monitor_port: Port = 8056
    """The port of its monitor stream."""
    lookahead_s: Annotated[float, Field(ge=0.02, le=0.4)] = 0.2
    """The duration of motion in the controller's queue, which adds to the latency. A real arm has vibrated at 0.1."""
    smoothness: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The strength of the controller's smoothing filter, from 0 (none) to 1."""
    emulator: EliteEmulation = EliteEmulation()
    """The emulated controller."""
