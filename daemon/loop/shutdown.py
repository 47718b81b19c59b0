"""The timeouts of a shutdown, which must outlast the slowest safe state that the rig allows."""

from ...configs.device import DeviceConfig
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ..system.child_process import EXIT_TIMEOUT_S

_BRAKING_TIMEOUT_S = 10.0
_CLOSE_TIMEOUT_S = 10.0


def compute_settle_timeout_s(config: DeviceConfig) -> float:
    """Return how long a loop that is ending needs to relax its robot, or 0 if it does not relax."""
    duration_s = load_kind(config.kind).compute_max_relax_duration_s(config)
    return _BRAKING_TIMEOUT_S + duration_s if duration_s else 0.0


def compute_exit_timeout_s(rig: Rig) -> float:
    """Return the time within which every loop has reached its safe state and exited."""
    return max(EXIT_TIMEOUT_S, _CLOSE_TIMEOUT_S + max(map(compute_settle_timeout_s, rig.get_loops().values())))
