"""Records as protobuf, which PlotJuggler and Foxglove read.

Every field has a fixed width and is always present, so all messages of a type have the same bytes between their
values. A message is then itself a NumPy record, and a batch is encoded or decoded by one assignment.
"""

import math
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from numpy.typing import NDArray

_FIXED_64 = 1
_DELIMITED = 2
_FIXED_32 = 5
# Maps (NumPy kind, wider than 32 bits) to (wire dtype, protobuf field type).
_SCALAR_TYPES = {
    ("f", True): ("<f8", Field.TYPE_DOUBLE),
    ("f", False): ("<f4", Field.TYPE_FLOAT),
    ("i", True): ("<i8", Field.TYPE_SFIXED64),
    ("i", False): ("<i4", Field.TYPE_SFIXED32),
    ("u", True): ("<u8", Field.TYPE_FIXED64),
    ("u", False): ("<u4", Field.TYPE_FIXED32),
    ("b", False): ("<u4", Field.TYPE_FIXED32),
}


class ProtobufCodec:
    """Encodes one topic's records. Array fields are flattened in row-major order."""

    def __init__(self, topic: str, dtype: np.dtype) -> None:
        name = topic.title().replace("/", "").replace("-", "_")  # a protobuf identifier
        files = FileDescriptorSet()
        message = files.file.add(name=f"{name}.proto", package="steadyhand", syntax="proto3").message_type.add(
            name=name
        )
        self.wire_dtype, template = _build_wire_layout(dtype, message, f".steadyhand.{name}")
        """The structured dtype of an encoded message."""
        self._template = np.frombuffer(template, np.uint8)
        self.schema_name = f"steadyhand.{name}"
        self.schema = files.SerializeToString()

    def encode_records(self, records: NDArray[Any]) -> NDArray[np.uint8]:
        """Returns one row of bytes for each of `records`."""
        messages = np.tile(self._template, (len(records), 1))
        messages.view(self.wire_dtype)[:, 0] = records
        return messages


def _build_wire_layout(dtype: np.dtype, message: DescriptorProto, path: str) -> tuple[np.dtype, bytes]:
    """Adds the fields of `dtype` to `message`. Returns the wire dtype and an encoded message with all values zero."""
    formats = []
    offsets = []
    template = b""
    for field_number, name in enumerate(dtype.names or (), 1):
        field_dtype = dtype[name]
        field = message.field.add(name=name, number=field_number, label=Field.LABEL_OPTIONAL)
        if field_dtype.names:
            nested_message = message.nested_type.add(name=name.title().replace("_", ""))
            field.type = Field.TYPE_MESSAGE
            field.type_name = f"{path}.{nested_message.name}"
            wire_dtype, value = _build_wire_layout(field_dtype, nested_message, field.type_name)
        else:
            scalar, field.type = _SCALAR_TYPES[field_dtype.base.kind, field_dtype.base.itemsize > 4]
            wire_dtype = np.dtype((scalar, field_dtype.shape))
            value = bytes(wire_dtype.itemsize)
            if field_dtype.shape:
                field.label = Field.LABEL_REPEATED
        if field_dtype.names or field_dtype.shape:
            template += _encode_varint(field_number << 3 | _DELIMITED) + _encode_varint(len(value))
        else:
            template += _encode_varint(field_number << 3 | (_FIXED_64 if len(value) == 8 else _FIXED_32))
        formats.append(wire_dtype)
        offsets.append(len(template))
        template += value
    layout: Any = {"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": len(template)}
    return np.dtype(layout), template


def _encode_varint(value: int) -> bytes:
    last_index = max(1, math.ceil(value.bit_length() / 7)) - 1
    return bytes(
        value >> 7 * byte_index & 0x7F | (0x80 if byte_index < last_index else 0)
        for byte_index in range(last_index + 1)
    )
