"""Concatenating arrays of nested records, and naming their columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from .reader import Records


def concatenate_records(batches: Sequence[Records]) -> Records:
    """Concatenates as bytes, because NumPy concatenates structured arrays field by field."""
    return np.concatenate([batch.view(np.uint8) for batch in batches]).view(batches[0].dtype)


def iterate_leaf_fields(records: Records, prefix: str = "") -> Iterator[tuple[str, Records]]:
    """Yields each field that has no subfields, with a dotted name such as `command.tension_n`."""
    for name in records.dtype.names or ():
        if records.dtype[name].names:
            yield from iterate_leaf_fields(records[name], f"{prefix}{name}.")
        else:
            yield prefix + name, records[name]


def list_element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [name + "".join(f"[{axis_index}]" for axis_index in index) for index in np.ndindex(shape)]
