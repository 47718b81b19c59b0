"""The rig's `[daemon]` table."""

from typing import Annotated

from pydantic import Field

from .section import File, Section


class DaemonConfig(Section):
    realtime: bool = True
    """Use real-time priority, CPU affinity and locked memory where the system permits them."""
    spin_s: Annotated[float, Field(ge=0, le=0.001)] = 0.00015
    """How long before each deadline the powered continuum loop spins. Never more than half of its period."""
    watchdog_s: Annotated[float, Field(ge=0.03, le=10)] = 0.08
    """A loop or supervisor with no heartbeat for this long is stalled. One that is starved of CPU gets 2 s more."""
    keys: File | None = None
    """A directory made by `steadyhand keys`. A TCP endpoint needs one."""
    status_endpoint: str | None = None
    """Where status is published, unencrypted, as for PlotJuggler. By default, an ipc endpoint plus `.status`."""

    def compute_spin_ns(self, period_ns: int) -> int:
        return min(round(self.spin_s * 1e9), period_ns // 2)
