"""Distinguishes a stalled process from one that is starved on a loaded machine."""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...hal.linux import libc

STARVATION_ALLOWANCE_NS = 2_000_000_000
"""Added to the timeout of a process that has no real-time priority and is waiting for a core or the disk."""

_STATE_INDEX = 0  # in /proc/PID/stat, counted from the field after the command name
_POLICY_INDEX = 38


class ProcessState(NamedTuple):
    is_starvable: bool
    """It has no real-time priority, and a thread is runnable or in uninterruptible sleep."""
    cpu_ns: int
    """The processor time of all its threads."""


def read_process_state(pid: int) -> ProcessState | None:
    """Returns None if the process has exited. Every thread counts, since a starved one may hold the GIL."""
    clock_id = ctypes.c_int()
    if libc.clock_getcpuclockid(pid, ctypes.byref(clock_id)):
        return None
    try:
        cpu_ns = time.clock_gettime_ns(clock_id.value)
        if int(_read_stat_fields(pid, pid)[_POLICY_INDEX]) in (os.SCHED_FIFO, os.SCHED_RR):
            return ProcessState(False, cpu_ns)
        thread_ids = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
    except OSError:
        return None
    for thread_id in thread_ids:
        with contextlib.suppress(OSError):  # the thread has exited
            if _read_stat_fields(pid, int(thread_id))[_STATE_INDEX] in (b"R", b"D"):
                return ProcessState(True, cpu_ns)
    return ProcessState(False, cpu_ns)


def _read_stat_fields(pid: int, thread_id: int) -> list[bytes]:
    return Path(f"/proc/{pid}/task/{thread_id}/stat").read_bytes().rpartition(b")")[2].split()


class Watchdog:
    """Counts the time that a silent process spends asleep, stopped or computing against `timeout_ns`."""

    def __init__(self, timeout_ns: int, period_ns: int, read_state: Callable[[], ProcessState | None]) -> None:
        """`period_ns` is the usual interval between signs of progress, within which `read_state` is not called."""
        self._timeout_ns = timeout_ns
        self._sample_after_ns = max(timeout_ns // 4, period_ns)
        self._read_state = read_state
        self.reset()

    def reset(self) -> None:
        """Call on each sign of progress."""
        self.silent_ns = 0
        self._stalled_ns = 0
        self._last_state: ProcessState | None = None

    def add_silence(self, elapsed_ns: int) -> bool:
        """Returns whether the process has now stalled."""
        self.silent_ns += elapsed_ns
        state = self._read_state() if self.silent_ns > self._sample_after_ns else None
        if state and self._last_state and state.is_starvable:
            self._stalled_ns += state.cpu_ns - self._last_state.cpu_ns
        else:
            self._stalled_ns += elapsed_ns
        self._last_state = state
        if self.silent_ns < self._timeout_ns:  # several threads can use more processor time than has elapsed
            return False
        return self._stalled_ns >= self._timeout_ns or self.silent_ns >= self._timeout_ns + STARVATION_ALLOWANCE_NS
