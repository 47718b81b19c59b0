"""A cache of numba's type for each record layout."""

import functools
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import typeof_impl
from numba.np.numpy_support import from_dtype


@functools.cache
def _convert_dtype(dtype: np.dtype, is_aligned: bool) -> Any:
    """`is_aligned` is part of numba's type, but not of a dtype's equality."""
    return from_dtype(dtype)


@typeof_impl.register(np.void)
def _get_record_type(record: np.void, context: Any) -> Any:
    """numba converts a nested layout anew for each value, which took most of the time of starting a virtual lab."""
    return _convert_dtype(record.dtype, record.dtype.isalignedstruct) if record.dtype.names else None


# numba takes a layout that extends another for its subtype, and warns when a kernel has been compiled for both.
types.Record.can_convert_to = lambda *arguments: None  # type: ignore[method-assign]
