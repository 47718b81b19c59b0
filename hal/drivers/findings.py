"""The optional method through which a driver adds findings to `steadyhand check`."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from ..driver import Finding


@runtime_checkable
class Inspectable(Protocol):
    """A driver that reports findings in addition to whether it opens and reads."""

    def inspect(self) -> Iterable[Finding]:
        """Called while the device is open and not enabled. May block. Must not move or power the device."""
