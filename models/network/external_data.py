"""Makes an ONNX file self-contained. PyTorch's exporter puts the weights in a second file by default."""

from pathlib import Path

from ...configs.errors import InputError

MAX_MODEL_BYTES = 64 * 2**20


def embed_external_data(path: Path, data: bytes) -> bytes:
    """Return `data`, the contents of `path`, with any external weights inside. Any other file is returned unchanged."""
    if path.suffix.lower() != ".onnx" or b"\n\x08location" not in data:  # the key of external data
        return data
    import onnx  # slow to import
    from google.protobuf.message import DecodeError
    from onnx import external_data_helper

    try:
        proto = onnx.load_model_from_string(data)
        tensors = filter(external_data_helper.uses_external_data, proto.graph.initializer)
        names = {external_data_helper.ExternalDataInfo(tensor).location for tensor in tensors}
        size_bytes = sum((path.parent / name).stat().st_size for name in names)
        if size_bytes <= MAX_MODEL_BYTES:
            external_data_helper.load_external_data_for_model(proto, str(path.parent))
    except DecodeError:
        raise InputError(f"{path}: not an ONNX model, or truncated") from None
    except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: cannot read the weights in its external data file: {error}") from None
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(f"{path}: its weights are larger than the limit of {MAX_MODEL_BYTES / 2**20:g} MiB")
    return proto.SerializeToString()
