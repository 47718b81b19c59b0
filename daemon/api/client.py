"""The client that scripts and tools use."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from . import messages as m
from .errors import SteadyhandError, UnknownDevice
from .robots import ArmHandle, DeviceHandle, FollowingHandle, RobotHandle, StateCommands
from .session import ClientSession, read_attachment
from .transport import SocketTransport, Transport

_MIN_LEASE_S = 0.2  # four periods of the daemon's lease challenge


class Frame(NamedTuple):
    stamp_s: float
    image: NDArray[np.uint8]
    """The left and right cameras' images, side by side."""


class Client(StateCommands):
    """A connection to a daemon. When it closes or the process exits, the daemon stops the robots that it commands."""

    def __init__(
        self,
        endpoint: str | Transport | None = None,
        *,
        timeout_s: float = 2.0,
        keys: str | Path | None = None,
        name: str | None = None,
        lease_s: float = 1.0,
    ) -> None:
        """A call raises `NoDaemon` if no reply arrives for `timeout_s`. A TCP endpoint needs a directory of `keys`.

        Status and error messages show `name`, which defaults to the script's file name and process id. Over ipc, the
        daemon stops this client's robots once its process has been suspended for `lease_s`.
        """
        if not _MIN_LEASE_S <= lease_s < math.inf:
            raise SteadyhandError(f"lease_s must be finite and at least {_MIN_LEASE_S:g}, not {lease_s}")
        if endpoint is None or isinstance(endpoint, str):
            endpoint = SocketTransport(endpoint, timeout_s, keys, name, lease_s)
        super().__init__(ClientSession(endpoint), None)
        self.continuum = FollowingHandle(self._session, "continuum")
        self.arm = ArmHandle(self._session, "arm")
        self.tissue = RobotHandle(self._session, "tissue")
        self._handles: dict[str, DeviceHandle] = {}

    def __getitem__(self, name: str) -> Any:
        """Return the handle of the device called `name`. Its class depends on the device's kind."""
        if name not in self._handles:
            from ...configs.kinds import load_kind  # deferred, so that importing the client stays fast

            tables = self.rig()
            kind_names = {
                key: table["kind"] for key, table in tables.items() if isinstance(table, dict) and "kind" in table
            }
            if name not in kind_names:
                raise UnknownDevice(f"this rig has no device {name!r}; it has {', '.join(kind_names)}")
            self._handles[name] = load_kind(kind_names[name]).HANDLE(self._session, name)
        return self._handles[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Safe to call from any thread. Calls then raise `SteadyhandError`, except `stop`, `pause` and `disable`."""
        self._session.transport.close()

    def robot(self, name: str) -> RobotHandle:
        return RobotHandle(self._session, name)

    def status(self) -> m.Status:
        return self._session.send_request(m.StatusRequest(), m.Status)

    def rig(self) -> dict[str, Any]:
        """Return the active rig, with every default filled in."""
        return self._session.send_request(m.RigRequest(), dict[str, Any])

    def now(self) -> float:
        """Return the daemon's monotonic time in seconds. Every timestamp uses that clock."""
        return self._session.send_request(m.PingRequest(), float)

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`. Unlike `time.sleep`, this also advances the virtual clock."""
        self._session.transport.sleep(seconds)

    def tune(self, settings: Mapping[str, Any]) -> None:
        """Change rig keys while not ENABLED. One value may name an ONNX or calibration file, which is attached."""
        values = {}
        file_key = None
        data = b""
        for key, value in settings.items():
            if not data and isinstance(value, str | Path) and str(value).lower().endswith((".onnx", ".toml")):
                file_key = key
                data = read_attachment(value)
                value = Path(value).name
            values[key] = value
        self._session.send_request(m.TuneRequest(settings=values, file_key=file_key), None, data)

    def watch(self, ring: str) -> Watch:
        """Subscribe to the records of a loop (`arm`), a topic (`topic/NAME`) or a simulated plant (`truth/arm`)."""
        return Watch(self._session, ring)

    def newest(self, ring: str) -> Any:
        """Return the latest record of `ring`, which is named as for `watch`, or None if it has no record yet."""
        history = self._session.send_request(m.HistoryRequest(ring=ring), m.HistoryReply)
        records = np.frombuffer(history.data, _decode_record_dtype(bytes(history.layout)))
        return records[0] if len(records) else None

    def frame(self) -> Frame:
        """Return the camera's next frame."""
        frame = self._session.send_request(m.FrameRequest(), m.FrameReply)
        return Frame(frame.stamp_s, np.frombuffer(frame.data, np.uint8).reshape(frame.height, frame.width))

    def select_point(self, u_px: float, v_px: float, frame: Frame | None = None) -> None:
        """Track the tissue at this pixel of the left image of `frame`, or else of the next frame, with no marker.

        Raises `Refused` while a robot follows, or if that point cannot be tracked. The previous point then stays.
        """
        height, width = frame.image.shape if frame else (0, 0)
        request = m.SelectPointRequest(pixel=(float(u_px), float(v_px)), height=height, width=width)
        self._session.send_request(request, None, frame.image.tobytes() if frame else b"")

    def hand(self, position: Any, rotation_vector: Any = (0, 0, 0), buttons: int = 0) -> None:
        """Set the pose and buttons of a simulated stylus."""
        self._session.send_request(
            m.HandRequest(position=position, rotation_vector=rotation_vector, buttons=int(buttons))
        )

    def reset_timing(self) -> None:
        """Reset each loop's timing counters and histograms."""
        self._session.send_request(m.ResetTimingRequest())

    def trial(self, name: str, *, frames: bool = False) -> None:
        """Begin a trial called `name` in the recording. With `frames`, record the camera's frames during it."""
        self._session.send_request(m.TrialRequest(name=name, frames=frames))

    def note(self, text: str) -> None:
        self._session.send_request(m.NoteRequest(text=text))

    def log(self, channel: str, **values: Any) -> None:
        """Append `values` to the user-defined `channel` of the recording."""
        self._session.send_request(m.LogRequest(channel=channel, values=values))


class Watch:
    """A subscription to a ring. The daemon buffers 8 s of records, so call `read` at least that often."""

    def __init__(self, session: ClientSession, ring: str) -> None:
        self._session = session
        self._ring_name = ring
        self._last_sequence_number = session.send_request(m.HistoryRequest(ring=ring), m.HistoryReply).last
        self.lost = 0
        """The number of records that were overwritten before they were read."""

    def read(self) -> NDArray[Any]:
        """Return the records since the last read, as a structured array."""
        chunks = []
        while True:
            history = self._session.send_request(
                m.HistoryRequest(ring=self._ring_name, after=self._last_sequence_number), m.HistoryReply
            )
            self._last_sequence_number = history.last
            self.lost = self.lost + history.lost
            chunks.append(history.data)
            if not history.more:
                return np.frombuffer(b"".join(chunks), _decode_record_dtype(bytes(history.layout)))


@functools.lru_cache
def _decode_record_dtype(layout: bytes) -> np.dtype:
    return np.dtype(msgspec.msgpack.decode(layout))
