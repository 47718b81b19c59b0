"""`.mat`, level 5: a variable for each field, with a row for each record.

SciPy needs two copies of a variable in memory. Here each variable is preallocated in the file, and written by columns.
"""

import math
import re
import struct
from pathlib import Path

import numpy as np

from ...configs.errors import InputError
from ...daemon.recording.columns import iterate_leaf_fields
from .job import ExportJob
from .names import make_unique_name

_MAX_VARIABLE_BYTES = 2**31 - 1024
_MAX_NAME_LENGTH = 63
_INT8 = 1
_INT32 = 5
_UINT32 = 6
_DOUBLE = 9
_MATRIX = 14
_DOUBLE_CLASS = 6


def write_mat(job: ExportJob, output: Path) -> None:
    """Writes every number as a double, as MATLAB's arithmetic expects. `_ns` stamps are exact for 104 days' uptime."""
    from scipy.io import savemat  # slow to import

    with job.create_file(output) as file:
        documents = {f"{name}_json": text for name, text in job.serialise_metadata().items()}
        savemat(file, documents)
        offsets = {}
        names = set(documents)
        end_offset = file.tell()
        for topic, dtype in job.dtypes.items():
            for field, empty_column in iterate_leaf_fields(np.empty(0, dtype)):
                shape = job.row_counts[topic], *(empty_column.shape[1:] or (1,))
                size_bytes = 8 * math.prod(shape)
                if size_bytes > _MAX_VARIABLE_BYTES:
                    raise InputError(f"{topic} exceeds MATLAB's 2 GB per variable; use --trial, --start or --end")
                file.seek(end_offset)
                file.write(_encode_matrix_header(_make_variable_name(f"{topic}_{field}", names), shape, size_bytes))
                offsets[topic, field] = file.tell()
                end_offset = file.tell() + size_bytes
        file.truncate(end_offset)
        written_row_counts = dict.fromkeys(job.dtypes, 0)
        for topic, records in job.iterate_batches():
            for field, values in iterate_leaf_fields(records):
                columns = np.ascontiguousarray(values.T, "<f8").reshape(-1, len(records))
                for column_index, column in enumerate(columns):
                    file.seek(
                        offsets[topic, field] + 8 * (column_index * job.row_counts[topic] + written_row_counts[topic])
                    )
                    file.write(column.data)
            written_row_counts[topic] += len(records)


def _make_variable_name(requested_name: str, used_names: set[str]) -> str:
    return make_unique_name(re.sub(r"\W", "_", requested_name, flags=re.ASCII), used_names, _MAX_NAME_LENGTH)


def _encode_matrix_header(name: str, shape: tuple[int, ...], size_bytes: int) -> bytes:
    """Returns the bytes of a double matrix element that precede its `size_bytes` of values."""
    fields = (
        _encode_element(_UINT32, struct.pack("<II", _DOUBLE_CLASS, 0))
        + _encode_element(_INT32, np.array(shape, "<i4").tobytes())
        + _encode_element(_INT8, name.encode())
        + struct.pack("<II", _DOUBLE, size_bytes)
    )
    return struct.pack("<II", _MATRIX, len(fields) + size_bytes) + fields


def _encode_element(data_type: int, data: bytes) -> bytes:
    return struct.pack("<II", data_type, len(data)) + data + bytes(-len(data) % 8)
