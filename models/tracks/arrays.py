"""Reads NumPy, MATLAB and C3D files. Each library is imported only for its own files."""

import contextlib
import io
import math
import struct
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...configs.errors import InputError
from ..kernel import Array
from .limits import MAX_VARIABLE_COUNT, check_cell_count

_C3D_KEY = 0x50
_C3D_BLOCK_BYTES = 512
_C3D_PROCESSORS = {b"\x54": ("<", 15), b"\x55": ("<", 13), b"\x56": (">", 12)}
"""For Intel, DEC and MIPS: the byte order, and the offset of the byte with the sign of the header's scale."""
_LABEL_NAMES = {"labels", "names", "marker_names"}


class ArrayTable(NamedTuple):
    values: Array
    header_rows: list[list[str]]
    properties: dict[str, str]


def is_array_file(data: bytes) -> bool:
    return is_numpy_file(data) or is_mat_file(data) or _is_c3d_file(data)


def read_array_file(data: bytes) -> ArrayTable:
    if _is_c3d_file(data):
        return _read_c3d_file(data)
    return _build_table(load_mat_arrays(data) if is_mat_file(data) else load_numpy_arrays(data))


def is_mat_file(data: bytes) -> bool:
    return data.startswith(b"MATLAB") and data[126:128] in (b"IM", b"MI")


def is_numpy_file(data: bytes) -> bool:
    is_archive = data.startswith(b"PK\x03\x04") and data[30 : 30 + int.from_bytes(data[26:28], "little")].endswith(
        b".npy"
    )
    return is_archive or data.startswith(b"\x93NUMPY")


def _is_c3d_file(data: bytes) -> bool:
    if len(data) < _C3D_BLOCK_BYTES or data[1] != _C3D_KEY or 0 not in data[:_C3D_BLOCK_BYTES]:
        return False
    return _get_c3d_processor(data) in _C3D_PROCESSORS


def _get_c3d_processor(data: bytes) -> bytes:
    """The first byte is the number of the parameter block, whose fourth byte is the processor type."""
    offset = (data[0] - 1) * _C3D_BLOCK_BYTES + 3
    return data[offset : offset + 1]


@contextlib.contextmanager
def _convert_errors(format_name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:  # a corrupt file raises many exception types
        raise InputError(f"not a readable {format_name} file: {error}") from None


@contextlib.contextmanager
def _write_temporary_file(data: bytes) -> Iterator[str]:
    """Yield a path to `data`, for a library that reads only paths."""
    with tempfile.NamedTemporaryFile(prefix="steadyhand-") as file:
        file.write(data)
        file.flush()
        yield file.name


def load_numpy_arrays(data: bytes) -> dict[str, np.ndarray]:
    with _convert_errors("NumPy"):
        contents = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(contents, np.ndarray):
            names = contents.dtype.names
            return {name: contents[name] for name in names} if names else {"": contents}
        check_cell_count(sum(entry.file_size for entry in contents.zip.infolist()) // 8)
        return {name: np.asarray(array) for name, array in contents.items()}


def load_mat_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Return every array. A field of a struct, an object or a table is named `variable.field`."""
    with _convert_errors("MATLAB"), _write_temporary_file(data) as path:
        import matio  # here, because importing it makes pandas warn

        if data.startswith(b"MATLAB 7.3"):
            _normalize_classes(path)
        else:
            _check_variable_count(data)
        # Check the sizes first, because a small compressed file can hold a huge matrix.
        check_cell_count(sum(math.prod(shape) for shape, _ in matio.whosmat(path).values()))
        return dict(_flatten_variable("", matio.load_from_mat(path)))


def _normalize_classes(path: str) -> None:
    """A script that writes v7.3 through HDF5 often omits `MATLAB_class`, or stores it as another type of string."""
    import h5py

    with h5py.File(path, "r+") as file:
        for name in file:
            if not name.startswith("#") and isinstance(file.get(name, getlink=True), h5py.HardLink):
                attributes = file[name].attrs
                attributes["MATLAB_class"] = np.bytes_(attributes.get("MATLAB_class", "double"))


def _flatten_variable(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    value = getattr(value, "properties", value)  # a MATLAB object
    if isinstance(value, Mapping) or hasattr(value, "columns"):  # a MATLAB table is a pandas DataFrame
        for key, child in value.items():
            if not key.startswith("__"):
                yield from _flatten_variable(f"{name}.{key}" if name else key, child)
        return
    array = np.asarray(value)
    if array.dtype.names and array.size == 1:
        yield from _flatten_variable(name, {field: array[field].item() for field in array.dtype.names})
    elif array.dtype.kind != "O":
        yield name, array
    elif all(np.asarray(cell).dtype.kind == "U" for cell in array.flat):
        yield name, np.array(["".join(np.ravel(cell)) for cell in array.flat], str)
    elif array.ndim:
        for index, cell in enumerate(array.flat, 1):
            yield from _flatten_variable(f"{name}.{index}", cell)


def _check_variable_count(data: bytes) -> None:
    """After the 128-byte header, each variable is a 4-byte type, a 4-byte length and that many bytes."""
    offset = 128
    for _ in range(MAX_VARIABLE_COUNT):
        offset += 8 + int.from_bytes(data[offset + 4 : offset + 8], "little" if data[126:128] == b"IM" else "big")
    if offset < len(data):
        raise InputError(f"holds more than the limit of {MAX_VARIABLE_COUNT:,} variables")


def _read_c3d_file(data: bytes) -> ArrayTable:
    import ezc3d

    _check_c3d_size(data)
    with _convert_errors("C3D"), _write_temporary_file(data) as path:
        contents = ezc3d.c3d(path)
        parameters = contents["parameters"]["POINT"]
        points = contents["data"]["points"][:3].T  # (frame, marker, axis), NaN where a marker is lost
        labels = [label for key in parameters if key.startswith("LABELS") for label in parameters[key]["value"]]
        properties = {
            "rate": str(contents["header"]["points"]["frame_rate"]),
            "unit": "".join(parameters["UNITS"]["value"][:1]),
        }
    if not points.size:
        raise InputError("the C3D file holds no marker positions")
    names = [*labels, *[""] * points.shape[1]][: points.shape[1]]
    return ArrayTable(
        points.reshape(len(points), -1), _build_header([(name, axis) for name in names for axis in "xyz"]), properties
    )


def _check_c3d_size(data: bytes) -> None:
    """Compare the size with the header's counts, because ezc3d crashes or invents values on a truncated file."""
    byte_order, scale_sign_offset = _C3D_PROCESSORS[_get_c3d_processor(data)]
    point_count, analog_count, first_frame, last_frame, _, _, _, data_block = struct.unpack_from(
        f"{byte_order}8H", data, 2
    )
    value_bytes = 4 if data[scale_sign_offset] & 0x80 else 2  # a negative scale means floats
    frame_bytes = (4 * point_count + analog_count) * value_bytes
    expected_bytes = (data_block - 1) * _C3D_BLOCK_BYTES + (last_frame - first_frame + 1) * frame_bytes
    if len(data) < expected_bytes:
        raise InputError(f"the C3D file is truncated: it has {len(data):,} of {expected_bytes:,} bytes")


def _build_table(arrays: dict[str, np.ndarray]) -> ArrayTable:
    """A vector becomes a column with its name. Several matrices, or a three-dimensional array, become markers."""
    check_cell_count(sum(array.size for array in arrays.values()))
    properties = {name.rpartition(".")[2]: str(array.item()) for name, array in arrays.items() if array.size == 1}
    blocks = {
        name: _orient_samples(array.squeeze()).astype(float, copy=False)
        for name, array in arrays.items()
        if array.dtype.kind in "iuf" and array.size > 1 and array.squeeze().ndim <= 3
    }
    sample_count = max(map(len, blocks.values()), default=0)
    blocks = {name: block for name, block in blocks.items() if len(block) > 4 or sample_count <= 4}  # not a transform
    if {len(block) for block in blocks.values()} != {sample_count}:
        shapes = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())[:200]
        raise InputError(f"expected arrays of real numbers, of one length, but found {shapes or 'nothing numeric'}")
    vectors = {name: block for name, block in blocks.items() if block.ndim == 1}
    matrices = {name: block for name, block in blocks.items() if block.ndim > 1}
    labels = [
        array.ravel().tolist() for name, array in arrays.items() if name.rpartition(".")[2].lower() in _LABEL_NAMES
    ]
    is_time_vector = len(vectors) == 1 and "frame" not in "".join(vectors).lower()  # whatever its name
    columns = [("", f"time {name}" if is_time_vector else name) for name in vectors]
    for name, block in matrices.items():
        if block.ndim == 3:
            names = next((names for names in labels if len(names) == block.shape[1]), [""] * block.shape[1])
            columns += [(str(marker_name), axis) for marker_name in names for axis in "xyz"]
        else:
            columns += [(name, axis) for axis in ("xyz" if block.shape[1] == 3 else [""] * block.shape[1])]
    parts = [block.reshape(sample_count, -1) for block in (*vectors.values(), *matrices.values())]
    is_one_matrix = [block.ndim for block in matrices.values()] == [2]
    is_positional = is_one_matrix and (not vectors or parts[-1].shape[1] != 3)
    values = np.hstack(parts) if len(parts) > 1 else parts[0]
    return ArrayTable(values, [] if is_positional else _build_header(columns), properties)


def _build_header(columns: list[tuple[str, str]]) -> list[list[str]]:
    """Return a row of marker names above a row of column names, from each column's pair."""
    return [list(row) for row in zip(*columns, strict=True)]


def _orient_samples(array: np.ndarray) -> np.ndarray:
    """Put samples on the first axis. Three dimensions become (sample, marker, x y z)."""
    if array.ndim < 3:
        # Samples run along the longer side, except that two or three rows of up to four values are samples.
        # A few rows of joint angles are samples too, if only the first column rises like time.
        is_wide = array.shape[-1] > max(len(array), 4)
        if is_wide and array.ndim == 2 and 1 < len(array) < array.shape[1] <= 10:
            is_wide = (np.diff(array[0]) > 0).all() or not (np.diff(array[:, 0]) > 0).all()
        return array.T if is_wide else array
    array = np.moveaxis(array, int(np.argmax(array.shape)), 0)
    if array.shape[1:] in ((3, 4), (4, 4)) and _is_pose_sequence(array):
        return array[:, :3, -1]
    if array.shape[1:] == (3, 3):
        raise InputError("an array of n x 3 x 3 is ambiguous, as either axis could be x, y, z; reshape it to n x 9")
    for length in (3, 4):  # a fourth value is a residual
        if length in array.shape[1:]:
            return (array if array.shape[2] == length else array.mT)[:, :, :3]
    raise InputError(f"an array of shape {array.shape} has no axis of x, y, z")


def _is_pose_sequence(array: np.ndarray) -> bool:
    rotations = array[:100, :3, :3]
    return bool(np.isclose(rotations @ rotations.mT, np.eye(3), atol=0.01).all(axis=(1, 2)).any())
