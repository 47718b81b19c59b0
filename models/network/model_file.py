"""ONNX files, and Steadyhand's metadata in them: a format version, a kind and the training parameters."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ...configs.errors import InputError
from ...configs.files import check_format, read_file_with_limit
from .external_data import MAX_MODEL_BYTES, embed_external_data

FORMAT_VERSION = 1
# Old enough for every onnxruntime that we support, whatever version of onnx writes the file.
_OPSET = 17
_IR_VERSION = 8
_METADATA_PREFIX = "steadyhand."


@dataclass(frozen=True)
class ModelFile:
    source: str
    """The model's name in error messages."""
    proto: onnx.ModelProto
    metadata: dict[str, Any]
    """Each `steadyhand.NAME` metadata entry, decoded from JSON. Empty for a graph that another tool made."""

    def to_bytes(self) -> bytes:
        return self.proto.SerializeToString()


def make_model(graph: onnx.GraphProto, kind: str, metadata: Mapping[str, Any]) -> ModelFile:
    """Wrap a graph with its metadata. Save it with `write_atomically(path, model.to_bytes())`."""
    proto = onnx.helper.make_model(
        graph, producer_name="steadyhand", ir_version=_IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", _OPSET)]
    )
    entries = {"format": FORMAT_VERSION, "kind": kind, **metadata}
    onnx.helper.set_model_props(proto, {_METADATA_PREFIX + name: json.dumps(value) for name, value in entries.items()})
    onnx.checker.check_model(proto)
    return ModelFile(graph.name, proto, _decode_metadata(graph.name, proto))


def read_model(path: Path, kind: str) -> ModelFile:
    """Read a Steadyhand model of this `kind`, or a third-party graph, which has no metadata."""
    data = embed_external_data(path, read_file_with_limit(path, MAX_MODEL_BYTES))
    try:
        proto = onnx.load_model_from_string(data)
        _convert_to_float32(proto.graph)
    except DecodeError, ValueError, TypeError, OSError, onnx.checker.ValidationError:
        raise InputError(f"{path}: not an ONNX model, or truncated") from None
    if not proto.graph.node:
        raise InputError(f"{path}: not an ONNX model: it holds no graph")
    metadata = _decode_metadata(str(path), proto)
    if metadata:
        check_format(path, metadata.get("format"), FORMAT_VERSION)
        if metadata.get("kind") != kind:
            raise InputError(f"{path} holds a {metadata.get('kind')}, but a {kind} is needed here")
    return ModelFile(str(path), proto, metadata)


def make_float_tensor_info(name: str, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    """Describe a graph's input or output. A string in `shape` names a dynamic axis."""
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _decode_metadata(source: str, proto: onnx.ModelProto) -> dict[str, Any]:
    metadata = {}
    for entry in proto.metadata_props:
        if isinstance(entry.key, str) and entry.key.startswith(_METADATA_PREFIX):  # a key of invalid UTF-8 is bytes
            try:
                metadata[entry.key.removeprefix(_METADATA_PREFIX)] = json.loads(entry.value)
            except ValueError, RecursionError:
                raise InputError(f"{source}: the metadata entry {entry.key} is not JSON") from None
    return metadata


def _convert_to_float32(graph: onnx.GraphProto) -> None:
    """Convert a float64 graph in place. The kernel works in float32, and onnxruntime lacks many float64 operators."""
    tensors = list(graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.DOUBLE:
                attribute.i = onnx.TensorProto.FLOAT
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
            elif attribute.HasField("g"):
                _convert_to_float32(attribute.g)
    for tensor in tensors:
        if tensor.data_type == onnx.TensorProto.DOUBLE:
            with np.errstate(all="ignore"):
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for tensor_info in (*graph.input, *graph.output, *graph.value_info):
        if tensor_info.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE:
            tensor_info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
