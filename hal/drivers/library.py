"""Loads a native library, and sets the scheduling of the thread that calls it."""

import contextlib
import ctypes
import os
from collections.abc import Collection, Mapping
from typing import Any

from ..driver import Fault

Signatures = Mapping[str, tuple[Any, ...]]
"""For each function, its result type and then its argument types."""


def load(name: str, signatures: Signatures, remedy: str, optional: Collection[str] = ()) -> ctypes.CDLL:
    """Every call releases the GIL. Without `signatures`, ctypes would truncate pointers and handles to 32 bits."""
    try:
        library = ctypes.CDLL(name)
    except OSError as error:  # the loader's text names a missing dependency too
        raise Fault(f"cannot load {name}: {error}", remedy) from None
    for symbol, (result_type, *argument_types) in signatures.items():
        if hasattr(library, symbol):
            function = getattr(library, symbol)
            function.restype = result_type
            function.argtypes = argument_types
        elif symbol not in optional:
            raise Fault(f"{name} has no function {symbol}, so it is the wrong library or too old", remedy)
    return library


def copy_scheduling_to_thread(thread_id: int) -> None:
    """Copy this thread's priority and CPU affinity to `thread_id`, which could otherwise be preempted holding the GIL.

    A loop sets its priority only after opening its device, so `thread_id` has not inherited it.
    """
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(thread_id) == os.SCHED_OTHER:
            os.sched_setaffinity(thread_id, os.sched_getaffinity(0))
            os.sched_setscheduler(thread_id, os.sched_getscheduler(0), os.sched_getparam(0))
