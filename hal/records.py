"""Records: fixed-layout values that Python, kernels and rings all share without conversion."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..models.kernel import Record


def allocate_record(dtype: np.dtype) -> tuple[Record, memoryview]:
    """A record of zeros, and the same memory as flat bytes for a ring."""
    memory = bytearray(dtype.itemsize)
    return np.frombuffer(memory, dtype)[0], memoryview(memory)


def parse_record(payload: bytes, dtype: np.dtype | None) -> Record:
    """A read-only record over a ring's message."""
    return np.frombuffer(payload, dtype)[0]


def get_field_slice(dtype: np.dtype, field: str) -> slice:
    """Where a field lies in a record's bytes."""
    assert dtype.fields
    field_dtype, offset = dtype.fields[field][:2]
    return slice(offset, offset + field_dtype.itemsize)


def get_field_view(record: Record, field: str) -> memoryview[Any]:
    """Return a flat view of a numeric field. Indexing it takes a tenth of the time of `record[field]`."""
    field_bytes = np.asarray(record).reshape(1).view(np.uint8)[get_field_slice(record.dtype, field)]
    return field_bytes.view(record.dtype[field].base).data


def cache_views[Views](make_views: Callable[[Record], Views]) -> Callable[[Record], Views]:
    """Return `make_views`, with its result cached for the last record. For fields that Python accesses on every tick.

    `make_views` must return views of the record's memory, such as array fields and those of `get_field_view`.
    """
    last_record = None
    views: Views

    def get_views(record: Record) -> Views:
        nonlocal last_record, views
        if record is not last_record:
            views = make_views(record)
            last_record = record
        return views

    return get_views


def make_field_reader(dtype: np.dtype, field_paths: Sequence[str]) -> Callable[[bytes], tuple[Any, ...]]:
    """Reads two or more dotted fields from a record's bytes, as numbers and flat lists, without NumPy's overhead."""
    locations = {path: _locate_field(dtype, path) for path in field_paths}
    struct_format = "@"
    end_offset = 0
    value_count = 0
    indices = dict[str, int | slice]()
    for path, (offset, field_dtype) in sorted(locations.items(), key=lambda item: item[1][0]):
        element_count = math.prod(field_dtype.shape)
        struct_format += f"{offset - end_offset}x{element_count}{field_dtype.base.char}"
        indices[path] = slice(value_count, value_count + element_count) if field_dtype.shape else value_count
        end_offset = offset + field_dtype.itemsize
        value_count = value_count + element_count
    unpack = struct.Struct(struct_format).unpack_from
    group_values = operator.itemgetter(*(indices[path] for path in field_paths))
    return lambda payload: group_values(list(unpack(payload)))


def _locate_field(dtype: np.dtype, path: str) -> tuple[int, np.dtype]:
    offset = 0
    for name in path.split("."):
        offset = offset + get_field_slice(dtype, name).start
        dtype = dtype[name]
    return offset, dtype


def convert_to_dict(record: Record) -> dict[str, Any]:
    """As dictionaries, lists and numbers."""
    return {
        name: convert_to_dict(record[name]) if record.dtype[name].names else record[name].tolist()
        for name in record.dtype.names
    }


def describe_dtype(dtype: np.dtype) -> Any:
    """A type in plain values, from which `np.dtype` makes it again."""
    if not dtype.fields:
        return f"{dtype.shape}{dtype.base.str}" if dtype.shape else dtype.str
    return {
        "names": list(dtype.fields),
        "formats": [describe_dtype(field[0]) for field in dtype.fields.values()],
        "offsets": [field[1] for field in dtype.fields.values()],
        "itemsize": dtype.itemsize,
    }
