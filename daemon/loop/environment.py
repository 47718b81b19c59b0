"""What differs for a runner between a loop's own process and the virtual clock."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ...hal.clock import Clock


@dataclass(frozen=True)
class RunnerEnvironment:
    clock: Clock
    wake_supervisor: Callable[[], None]
    run_in_background: Callable[[Callable[[], Any]], Future[Any]]
    get_cpu_time_ns: Callable[[], int]
    compute_first_deadline: Callable[[int, int], int] = lambda earliest_ns, period_ns: earliest_ns
    """Sets the phase of the ticks, at the start and after a blocking driver call."""
