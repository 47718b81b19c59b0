"""OpenIGTLink messages, whose lengths are in mm. Every function here takes and returns SI units.

Header version 1 is written, and versions 1 and 2 are read.
"""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from fastcrc import crc64
from numpy.typing import ArrayLike

from ....models.kernel import Array

MAX_NAME_BYTES = 20
_HEADER = struct.Struct(">H12s20sQQQ")  # version, type, device name, time in 2**-32 s, body size, CRC
_EXTENDED_HEADER = struct.Struct(">HHII")  # its size, the sizes of the metadata's header and body, message id
_METADATA_ENTRY = struct.Struct(">HHI")  # key size, encoding, value size
_TRANSFORM = struct.Struct(">12f")  # the rotation's columns, and the translation
_STRING_HEADER = struct.Struct(">HH")  # encoding, length
_SENSOR_HEADER = struct.Struct(">BBQ")  # value count, status, unit
_POINT = struct.Struct(">100x3f24x")
_MAX_BODY_BYTES = 2**16
_ASCII_ENCODING = 3
_NEWTON_UNIT = 0x0B << 54 | 1 << 50  # the first of six pairs of a unit and its exponent
_PREFIX_SHIFT = 60
_PREFIX_FACTORS = {0x0: 1.0, 0x1: 1e1, 0x3: 1e3, 0xA: 1e-2, 0xB: 1e-3, 0xC: 1e-6}
_ROTATION_TOLERANCE = 0.01


class ProtocolError(ValueError):
    """The bytes are not OpenIGTLink, or a message's content is not what its type requires."""


class Message(NamedTuple):
    type_name: str
    device_name: str
    stamp_ns: int
    """Unix time on the sender's clock, or 0."""
    content: bytes
    metadata: dict[str, str]


class MessageParser:
    def __init__(self, is_selected: Callable[[str, str], bool]) -> None:
        """A body is discarded unless `is_selected(type_name, device_name)`, so images cost no memory or checksum."""
        self._is_selected = is_selected
        self._buffer = bytearray()
        self._skip_count = 0

    def parse(self, data: bytes) -> Iterator[Message]:
        """Yield the selected messages that `data` completes. After a `ProtocolError`, the stream is unusable."""
        buffer = self._buffer
        buffer += data
        while True:
            skipped_count = min(self._skip_count, len(buffer))
            del buffer[:skipped_count]
            self._skip_count -= skipped_count
            if len(buffer) < _HEADER.size:
                return
            version, type_field, name_field, stamp, body_size, checksum = _HEADER.unpack_from(buffer)
            if version not in (1, 2):
                raise ProtocolError(f"expected an OpenIGTLink header of version 1 or 2, not {bytes(buffer[:14])!r}")
            type_name = _decode_text(type_field)
            device_name = _decode_text(name_field)
            message_size = _HEADER.size + body_size
            if not self._is_selected(type_name, device_name):
                self._skip_count = message_size
                continue
            if body_size > _MAX_BODY_BYTES:
                raise ProtocolError(f"{type_name} {device_name!r} has {body_size} bytes, over {_MAX_BODY_BYTES}")
            if len(buffer) < message_size:
                return
            body = bytes(buffer[_HEADER.size : message_size])
            self._skip_count = message_size
            if crc64.ecma_182(body) != checksum:
                raise ProtocolError(f"{type_name} {device_name!r} has a wrong CRC")
            content, metadata = _split_body(body) if version == 2 else (body, {})
            yield Message(type_name, device_name, stamp * 10**9 >> 32, content, metadata)


def _decode_text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _unpack(layout: struct.Struct | str, data: bytes, offset: int = 0) -> tuple:
    try:
        return struct.unpack_from(layout if isinstance(layout, str) else layout.format, data, offset)
    except struct.error:
        raise ProtocolError(f"a message of {len(data)} bytes is too short for its type") from None


def _split_body(body: bytes) -> tuple[bytes, dict[str, str]]:
    header_size, entries_size, values_size, _ = _unpack(_EXTENDED_HEADER, body)
    content_end = len(body) - entries_size - values_size
    if content_end < header_size:
        raise ProtocolError(f"a body of {len(body)} bytes declares {entries_size + values_size} bytes of metadata")
    metadata = {}
    offset = content_end + entries_size
    for index in range(_unpack(">H", body, content_end)[0] if entries_size else 0):
        key_size, _, value_size = _unpack(_METADATA_ENTRY, body, content_end + 2 + index * _METADATA_ENTRY.size)
        key, value = _unpack(f">{key_size}s{value_size}s", body, offset)
        metadata[_decode_text(key)] = _decode_text(value)
        offset += key_size + value_size
    return body[header_size:content_end], metadata


def decode_transform(message: Message) -> tuple[Array, Array] | None:
    """Return the position in m and the rotation matrix, or None if the transform is marked as invalid.

    PLUS sends the identity for a tool that it has lost, and only header version 2 has a status. The identity is also
    the value of a new node in 3D Slicer.
    """
    values = _unpack(_TRANSFORM, message.content)
    is_identity = values == (1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0)
    if not _is_status_ok(message, default=not is_identity) or not math.isfinite(sum(values)):
        return None
    columns = np.array(values).reshape(4, 3)
    rotation = np.ascontiguousarray(columns[:3].T)
    if np.abs(columns[:3] @ rotation - np.eye(3)).max() > _ROTATION_TOLERANCE or np.linalg.det(rotation) < 0:
        raise ProtocolError(f"TRANSFORM {message.device_name!r} is not rigid: it scales, shears or mirrors")
    return columns[3] * 1e-3, rotation


def decode_position(message: Message) -> tuple[Array, Sequence[float]] | None:
    """Return the position in m and the quaternion x, y, z, w, which is zero if absent. None is as for a transform."""
    value_count = len(message.content) // 4
    if value_count not in (3, 6, 7):
        raise ProtocolError(f"POSITION {message.device_name!r} has {value_count} values, not 3, 6 or 7")
    values = _unpack(f">{value_count}f", message.content)
    if not _is_status_ok(message, default=values != (0, 0, 0, 0, 0, 0, 1)):
        return None
    attitude = values[3:] or (0.0,) * 4
    if value_count == 6:
        attitude += (math.sqrt(max(0.0, 1 - math.sumprod(attitude, attitude))),)
    return np.array(values[:3]) * 1e-3, attitude


def _is_status_ok(message: Message, default: bool) -> bool:
    status = message.metadata.get("TransformStatus", message.metadata.get("Status"))
    return default if status is None else status == "OK"


def decode_point(message: Message) -> Array:
    """Return the position in m of the only point of a POINT message."""
    if len(message.content) != _POINT.size:
        raise ProtocolError(f"POINT {message.device_name!r} has {len(message.content) // _POINT.size} points, not 1")
    return np.array(_POINT.unpack(message.content)) * 1e-3


def decode_string(message: Message) -> str:
    _, length = _unpack(_STRING_HEADER, message.content)
    return _decode_text(_unpack(f">{length}s", message.content, _STRING_HEADER.size)[0])


def decode_wrench(message: Message) -> Array:
    """Return a SENSOR message's force in N and torque in N·m. With three values, the torque is zero."""
    value_count, _, unit = _unpack(_SENSOR_HEADER, message.content)
    if value_count not in (3, 6):
        raise ProtocolError(f"SENSOR {message.device_name!r} has {value_count} values, not 3 or 6")
    prefix, base_unit = divmod(unit, 1 << _PREFIX_SHIFT)
    if base_unit not in (0, _NEWTON_UNIT) or prefix not in _PREFIX_FACTORS:
        raise ProtocolError(f"SENSOR {message.device_name!r} has the unit {unit:#018x}, which is not newtons")
    values = _unpack(f">{value_count}d", message.content, _SENSOR_HEADER.size)
    return np.array(values + (0.0,) * (6 - value_count)) * _PREFIX_FACTORS[prefix]


def _encode_message(type_name: bytes, device_name: str, unix_ns: int, body: bytes) -> bytes:
    stamp = (unix_ns << 32) // 10**9
    return _HEADER.pack(1, type_name, device_name.encode(), stamp, len(body), crc64.ecma_182(body)) + body


def encode_transform(
    device_name: str, unix_ns: int, position_m: Sequence[float], rotation: Sequence[Sequence[float]]
) -> bytes:
    columns = (value for column in zip(*rotation, strict=True) for value in column)
    body = _TRANSFORM.pack(*columns, *(1e3 * value for value in position_m))
    return _encode_message(b"TRANSFORM", device_name, unix_ns, body)


def encode_polyline(device_name: str, unix_ns: int, points_m: ArrayLike) -> bytes:
    """Return a POLYDATA message with one line through `points_m`."""
    points_mm = (1e3 * np.asarray(points_m)).astype(">f4")
    point_count = len(points_mm)
    line = struct.pack(f">{point_count + 1}I", point_count, *range(point_count))
    header = struct.pack(">10I", point_count, 0, 0, 1, len(line), 0, 0, 0, 0, 0)
    return _encode_message(b"POLYDATA", device_name, unix_ns, header + points_mm.tobytes() + line)


def encode_string(device_name: str, unix_ns: int, text: str) -> bytes:
    data = text.encode("ascii", "backslashreplace")[:4096]
    return _encode_message(b"STRING", device_name, unix_ns, _STRING_HEADER.pack(_ASCII_ENCODING, len(data)) + data)


def encode_wrench(device_name: str, unix_ns: int, force_n: Sequence[float], torque_nm: Sequence[float]) -> bytes:
    body = _SENSOR_HEADER.pack(6, 0, _NEWTON_UNIT) + struct.pack(">6d", *force_n, *torque_nm)
    return _encode_message(b"SENSOR", device_name, unix_ns, body)
