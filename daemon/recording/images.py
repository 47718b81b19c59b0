"""Camera frames as `foxglove.RawImage`, which is lossless, so that replay can repeat marker detection."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from numpy.typing import NDArray

SCHEMA_NAME = "foxglove.RawImage"
_FIELDS = {
    "width": (2, Field.TYPE_FIXED32),
    "height": (3, Field.TYPE_FIXED32),
    "encoding": (4, Field.TYPE_STRING),
    "step": (5, Field.TYPE_FIXED32),
    "data": (6, Field.TYPE_BYTES),
    "frame_id": (7, Field.TYPE_STRING),
}


def _build_schema() -> tuple[bytes, Any]:
    files = FileDescriptorSet()
    pool = descriptor_pool.DescriptorPool()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(name="foxglove/RawImage.proto", package="foxglove", syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    fields = file.message_type.add(name="RawImage").field
    timestamp_type = ".google.protobuf.Timestamp"
    fields.add(
        name="timestamp", number=1, label=Field.LABEL_OPTIONAL, type=Field.TYPE_MESSAGE, type_name=timestamp_type
    )
    for name, (field_number, field_type) in _FIELDS.items():
        fields.add(name=name, number=field_number, label=Field.LABEL_OPTIONAL, type=field_type)
    for file in files.file:
        pool.Add(file)
    return files.SerializeToString(), message_factory.GetMessageClass(pool.FindMessageTypeByName(SCHEMA_NAME))


SCHEMA, _RawImage = _build_schema()


def encode_image(unix_ns: int, height: int, width: int, pixels: bytes) -> bytes:
    image = _RawImage(width=width, height=height, encoding="mono8", step=width, data=pixels, frame_id="camera")
    image.timestamp.FromNanoseconds(unix_ns)
    return image.SerializeToString()


def decode_image(message: bytes) -> NDArray[np.uint8]:
    image = _RawImage.FromString(message)
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width)
