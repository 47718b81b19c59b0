"""The Elite EC controller's two protocols: JSON-RPC lines, and the monitor's binary frames. No I/O."""

import json
import struct
from enum import IntEnum
from typing import Any, NamedTuple

REMOTE_MODE = 2
EC63_SUBTYPE = 3
UNKNOWN_METHOD = -32601
REFUSED = -32693
FRAME_BYTES = 1024

_FRAME_TRAILER = bytes.fromhex("EC8056EC")
# Size, time, angles, state, servo, synchronised, mode, collision, emergency stop and speeds, at their offsets.
_FRAME = struct.Struct(">IQx6d176xiii32xi80xB96xB8x6d")


class EliteState(IntEnum):
    STOPPED = 0
    PAUSED = 1
    EMERGENCY_STOP = 2
    RUNNING = 3
    ALARM = 4
    COLLISION = 5


class RpcReply(NamedTuple):
    id: int | None
    result: Any = None
    error_code: int | None = None
    error: str = ""


class MonitorFrame(NamedTuple):
    stamp_ms: int
    """By the controller's clock."""
    position_deg: tuple[float, ...]
    speed_deg_s: tuple[float, ...]
    state: int
    servo_on: int
    synchronised: int
    mode: int
    collision: int
    emergency_stop: int


def _encode_line(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def encode_request(request_id: int, method: str, parameters: dict[str, Any]) -> bytes:
    return _encode_line({"method": method, "params": parameters, "jsonrpc": "2.0", "id": request_id})


def encode_reply(response: RpcReply) -> bytes:
    if response.error_code is not None:
        return _encode_line(
            {"jsonrpc": "2.0", "error": {"code": response.error_code, "message": response.error}, "id": response.id}
        )
    return _encode_line(
        {"jsonrpc": "2.0", "result": json.dumps(response.result, separators=(",", ":")), "id": response.id}
    )


def parse_reply(line: bytes) -> RpcReply | None:
    """Return None if `line` is malformed. The result is JSON, encoded inside a JSON string."""
    try:
        message = json.loads(line)
        if "error" in message:
            return RpcReply(message["id"], None, int(message["error"]["code"]), str(message["error"]["message"]))
        return RpcReply(message["id"], json.loads(message["result"]))
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        return None


def pack_frame(frame: MonitorFrame, size: int = FRAME_BYTES) -> bytes:
    """Fields that the driver does not read are zero."""
    stamp_ms, position_deg, speed_deg_s, *flags = frame
    packed_fields = _FRAME.pack(size, stamp_ms, *position_deg, *flags, *speed_deg_s)
    return packed_fields.ljust(size - 4, b"\0") + (_FRAME_TRAILER if size == FRAME_BYTES else bytes(4))


class MonitorFrameParser:
    """Incremental parser that accepts any chunking of the byte stream. The first frame's size applies to all."""

    def __init__(self) -> None:
        self._pending = b""
        self._size_field = b""

    def feed(self, data: bytes) -> list[MonitorFrame]:
        data = self._pending + data
        frames = []
        offset = 0
        while not self._size_field and offset + 4 <= len(data):
            if _FRAME.size <= int.from_bytes(data[offset : offset + 4]) <= 4 * FRAME_BYTES:
                self._size_field = data[offset : offset + 4]
            else:
                offset += 1
        size = int.from_bytes(self._size_field)
        while size:
            start = data.find(self._size_field, offset)
            offset = start if start >= 0 else max(offset, len(data) - 3)
            if start < 0 or start + size > len(data):
                break
            if size == FRAME_BYTES and not data.startswith(_FRAME_TRAILER, start + size - 4):
                offset += 1
                continue
            values = _FRAME.unpack_from(data, start)
            offset = start + size
            if all(abs(value) < 1e4 for value in values[2:8] + values[14:]):
                frames.append(MonitorFrame(values[1], values[2:8], values[14:], *values[8:14]))
        self._pending = data[offset:]
        return frames
