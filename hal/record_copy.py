"""Copying between arrays of records whose layouts come from different versions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def copy_common_fields(destination: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy the fields that both have, at any depth, and of each array field the indices that both have."""
    if destination.dtype.names is None or source.dtype.names is None:
        common_indices = tuple(map(slice, np.minimum(destination.shape, source.shape)))
        destination[common_indices] = source[common_indices]
        return
    for name in destination.dtype.names:
        if name in source.dtype.names and _have_same_structure(destination.dtype[name], source.dtype[name]):
            copy_common_fields(destination[name], source[name])


def can_copy_fields(destination: np.dtype, source: np.dtype) -> bool:
    """Return whether each field that both have can be copied, at most with a change of length."""
    if not _have_same_structure(destination, source):
        return False
    if destination.base.names is None or source.base.names is None:
        return np.can_cast(source.base, destination.base)
    common_names = set(destination.base.names) & set(source.base.names)
    return all(can_copy_fields(destination.base[name], source.base[name]) for name in common_names)


def _have_same_structure(first: np.dtype, second: np.dtype) -> bool:
    return first.ndim == second.ndim and (first.base.names is None) == (second.base.names is None)
