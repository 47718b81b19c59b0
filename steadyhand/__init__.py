"""Real-time control for a surgical-robotics bench."""

import importlib
from typing import TYPE_CHECKING, Any

from .daemon.api.errors import NoDaemon, RecordingWarning, Refused, SteadyhandError

if TYPE_CHECKING:
    from .daemon.api.client import Client
    from .daemon.recording.loading import load

__all__ = ["Client", "NoDaemon", "RecordingWarning", "Refused", "SteadyhandError", "load"]

# Imported on first use: a client needs neither MCAP nor protobuf, and `run` starts its fork server before NumPy loads.
_LAZY_MODULES = {"Client": ".daemon.api.client", "load": ".daemon.recording.loading"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_MODULES]
