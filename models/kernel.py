"""`@kernel`: numba compilation, with fast record arguments and a cache that never returns stale code."""

import ctypes
import hashlib
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, overload

import numba
import numpy as np
from numba.core import boxing, bytecode, cgutils, pythonapi, types  # noqa: F401  (boxing registers numba's unboxers)
from numpy.typing import NDArray

from ..configs.errors import InputError
from . import kernel_indexing, kernel_linking

Array = NDArray[np.float64]
Record = Any
"""One element of a structured array: a mutable view, read as `record["field"]` in Python and in kernels."""

_DATA_POINTER_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
"""In NumPy's public PyVoidScalarObject, the data pointer follows PyObject_VAR_HEAD."""
_SOURCE_PATHS = (__file__, kernel_indexing.__file__, kernel_linking.__file__)
_SOURCE_DIGEST = hashlib.sha256(b"".join(Path(path).read_bytes() for path in _SOURCE_PATHS)).digest()
"""Part of every cache key, because `_unbox_record` is compiled into the kernels, and the others decide their code."""
_DEFAULT_OPTIONS = {"error_model": "numpy", "fastmath": False, "forceinline": False}
"""numba would otherwise inherit these from the first caller, and results would depend on the order of compilation."""


def check_data_pointer_offset(offset: int) -> None:
    """Raise `InputError` unless a record object holds the address of its data `offset` bytes from its start."""
    records = np.zeros(2, [("flag", "u1"), ("inner", [("value", "f8")])])
    record = records[1]["inner"]
    if ctypes.c_void_p.from_address(id(record) + offset).value != records["inner"][1:].ctypes.data:
        raise InputError(
            f"NumPy {np.__version__} does not store a record's data pointer at byte {offset}, so kernels would access "
            "the wrong memory. Reinstall Steadyhand, to get the versions of NumPy and numba that it requires."
        )


def _unbox_record(record_type: Any, scalar: Any, call: Any) -> Any:
    pointer_type = call.context.get_value_type(record_type).as_pointer()
    pointer = cgutils.pointer_add(call.builder, scalar, _DATA_POINTER_OFFSET, pointer_type)
    return pythonapi.NativeValue(call.builder.load(pointer))


# numba uses the buffer protocol, for which NumPy formats every field: up to 9 µs per call, against 0.2 µs this way.
check_data_pointer_offset(_DATA_POINTER_OFFSET)
pythonapi._unboxers.functions[types.Record] = _unbox_record

# A symbol's name holds a per-process counter, and the linker keeps the first symbol of each name. So a cached kernel
# could call a callee that another process compiled for another record layout. Random identifiers are unique.
bytecode.FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(63), None)


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first call. Division by zero returns inf or NaN, for the limit stage to detect, and does not raise."""

    def compile_cached(function: Callable[..., Any]) -> Any:
        return kernel_linking.KernelDispatcher(function, _DEFAULT_OPTIONS | options, _SOURCE_DIGEST)

    return compile_cached(function) if function else compile_cached


def get_python_function[Function](function: Function) -> Function:
    """Return the Python function of a kernel that calls no other. For the supervisor, which must not block on numba."""
    return cast(Any, function).py_func


def compile_entry_point[Function](function: Function, *arguments: Any) -> Function:
    """Compile `function` for the types of `arguments`, and return an entry point that skips numba's type dispatch.

    Dispatch takes a third of a short call's time. The caller must always pass exactly the same types.
    """
    return cast(Any, function).compile(tuple(map(numba.typeof, arguments)))
