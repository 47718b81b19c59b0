"""Imported once by the fork server, so that no child process repeats these imports."""

import gc
import importlib

from ..configs.kinds import KINDS, load_kind


def _load_libraries() -> None:
    from ..models.kernel import kernel
    from .loop import process  # noqa: F401
    from .supervisor import request_dispatcher  # noqa: F401

    for kind_name in KINDS:
        importlib.import_module("..step", load_kind(kind_name).__module__)
    kernel(_warm_up_numba)(0.0)  # numba builds its type registries on the first call of any kernel


def _warm_up_numba(value: float) -> float:
    return value


gc.disable()  # imports create little garbage, and searching for it would take a quarter of their time
_load_libraries()
gc.freeze()  # a garbage collection in a child would otherwise trigger copy-on-write of every shared page
gc.enable()
