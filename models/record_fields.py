"""Declaring a record's fields once, as a `TypedDict`, so that mypy rejects a misspelt field and NumPy gets its dtype.

    class Reading(TypedDict):
        stamp_ns: Int64
        position_rad: Annotated[Float64, "joint_count"]
        rotation: Annotated[Float64, 3, 3]

    dtype = build_dtype(Reading, joint_count=7)

A field's type is one of the aliases below or another such class. Further metadata is its shape, in which a string
names a size that `build_dtype` is given. mypy checks the names only, since a field is read as a NumPy scalar or view
and assigned from anything that broadcasts to it.
"""

import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Protocol, overload

import numpy as np

Bool = Annotated[Any, np.bool_]
Int8 = Annotated[Any, np.int8]
UInt8 = Annotated[Any, np.uint8]
Int32 = Annotated[Any, np.int32]
Int64 = Annotated[Any, np.int64]
Float32 = Annotated[Any, np.float32]
Float64 = Annotated[Any, np.float64]
Complex128 = Annotated[Any, np.complex128]


class RecordArray[Fields](Protocol):
    """A one-dimensional array of records. As a field, it is declared as in `Annotated[RecordArray[Reading], 4]`."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Fields]: ...
    @overload
    def __getitem__(self, index: int, /) -> Fields: ...
    @overload
    def __getitem__(self, index: slice, /) -> Any: ...
    @overload
    def __getitem__(self, index: str, /) -> Any: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...


def build_dtype(fields: type, *extra_fields: tuple[Any, ...], **sizes: int) -> np.dtype:
    """Return the dtype of `fields`, aligned as in C. `extra_fields` are NumPy tuples, for names that a rig sets."""
    return _intern_dtype(np.dtype([*_list_fields(fields, **sizes), *extra_fields], align=True))


@functools.cache
def _intern_dtype(dtype: np.dtype) -> np.dtype:
    """Return one object for all equal dtypes. Otherwise numba compares them field by field on each call of a kernel."""
    return dtype


@functools.cache
def _list_fields(fields: type, **sizes: int) -> tuple[tuple[Any, ...], ...]:
    descriptions = []
    for name, annotation in typing.get_type_hints(fields, include_extras=True).items():
        element, *dimensions = typing.get_args(annotation) or (annotation,)
        if typing.get_origin(element) is RecordArray:
            (element,) = typing.get_args(element)
        element_dtype = dimensions.pop(0) if element is Any else build_dtype(element, **sizes)
        shape = tuple(sizes[size] if isinstance(size, str) else size for size in dimensions)
        descriptions.append((name, element_dtype, shape))
    return tuple(descriptions)
