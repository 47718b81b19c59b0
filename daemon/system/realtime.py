"""Priority, CPU affinity, memory locking and garbage collection. Each is applied if permitted, and reported."""

import gc
import math
import os
import resource
import time
from typing import NamedTuple

from ...hal.linux import libc

MAX_PRIORITY = 80
SUPERVISOR_PRIORITY = 30  # below every loop's, so that no client can delay a tick

_MCL_CURRENT = 1
_MCL_FUTURE = 2
_MCL_ONFAULT = 4
_PR_SET_NAME = 15
_PR_SET_TIMERSLACK = 29
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MAX_BURST_NS = 2_000_000
_THROTTLE_SLEEP_S = 0.00015


class Schedule(NamedTuple):
    """A loop's priority, and its position among the rig's loops that spin before their deadlines."""

    priority: int
    spinning_index: int | None = None
    """None for a loop that does not spin."""
    spinning_count: int = 1

    def select_cores(self, cores: list[int]) -> list[int]:
        """Each spinning loop gets one core, from the last one down. The other loops share the rest, at least one."""
        reserved_count = self._count_reserved_cores(len(cores))
        if self.spinning_index is None:
            return cores[:-reserved_count] or cores
        return [cores[-1 - self.spinning_index % reserved_count]]

    def compute_phase_fraction(self, core_count: int) -> float:
        """Return where in a period the deadlines fall, so that loops that spin on one core do not delay each other."""
        reserved_count = self._count_reserved_cores(core_count)
        loops_per_core = math.ceil(self.spinning_count / reserved_count)
        return ((self.spinning_index or 0) // reserved_count + 0.5) / loops_per_core

    def _count_reserved_cores(self, core_count: int) -> int:
        return max(1, min(self.spinning_count, core_count - 1))


def configure_realtime(schedule: Schedule, is_requested: bool) -> dict[str, str]:
    """Apply the real-time settings and return the status of each. Call after all loading and kernel compilation."""
    freeze_heap()
    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)  # without real-time priority, timers otherwise run 50 µs late
    if not is_requested:
        return dict.fromkeys(("priority", "cores", "memory"), "not requested")
    return {
        "priority": raise_priority(schedule.priority),
        "cores": _set_cpu_affinity(schedule),
        "memory": lock_memory(),
    }


def freeze_heap() -> None:
    """Freeze the existing objects and disable automatic collection. Afterwards only `collect_garbage` collects."""
    gc.collect()
    gc.freeze()
    gc.disable()
    # malloc retains freed memory; otherwise each copy of a frame would cause 640 page faults.
    libc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
    libc.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def collect_garbage(generation: int) -> None:
    """Call between ticks. A loop passes `generation` 0, which bounds the time regardless of what a new step loaded."""
    if gc.get_count()[0] > 1000:
        gc.collect(generation)


def raise_priority(priority: int, is_inherited: bool = True) -> str:
    policy = os.SCHED_FIFO if is_inherited else os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
    try:
        os.sched_setscheduler(0, policy, os.sched_param(priority))
    except OSError:
        return f"denied (needs LimitRTPRIO={MAX_PRIORITY} or more)"
    return f"SCHED_FIFO {priority}"


def align_between_timer_interrupts(earliest_ns: int, period_ns: int, phase_fraction: float = 0.5) -> int:
    """Return a first deadline between the kernel's timer interrupts, which delay ticks on whole milliseconds."""
    interval_ns = min(period_ns, 1_000_000)
    return earliest_ns + (int(interval_ns * phase_fraction) - earliest_ns) % interval_ns


class CpuThrottle:
    """Limits a real-time thread to half of a core, with sleeps too short to delay a stop request.

    Otherwise, under a flood of requests, the supervisor would starve the client process that needs to send the stop.
    """

    def __init__(self) -> None:
        self._budget_offset_ns = 0

    def sleep_if_over_budget(self, now_ns: int) -> None:
        excess_ns = 2 * time.thread_time_ns() - now_ns - self._budget_offset_ns
        if excess_ns > _MAX_BURST_NS:
            time.sleep(_THROTTLE_SLEEP_S)
        # Clamp the excess, so that neither a long idle period nor one long job affects later throttling.
        self._budget_offset_ns += excess_ns - min(max(excess_ns, 0), 2 * _MAX_BURST_NS)


def lower_thread_priority() -> None:
    """Set a priority below every loop's, for slow work. It stays real-time, to avoid starvation holding the GIL."""
    if os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))


def set_process_name(name: str) -> None:
    """Set the process name that `top` shows."""
    libc.prctl(_PR_SET_NAME, f"sh-{name}".encode()[:15], 0, 0, 0)


def _set_cpu_affinity(schedule: Schedule) -> str:
    cores = schedule.select_cores(sorted(os.sched_getaffinity(0)))
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        return "denied"
    return ",".join(map(str, cores))


def lock_memory() -> str:
    # Pages are locked on first access, so that shared pages stay shared and unused ring slots use no memory.
    if libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT) != 0:
        return "denied (needs LimitMEMLOCK=infinity)"
    # With a finite RLIMIT_MEMLOCK, MCL_FUTURE would make allocations fail at the limit.
    if os.geteuid() == 0 or resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY:
        libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT)
    return "locked"
