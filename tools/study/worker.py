"""The process that runs trials, one at a time."""

import errno
import fcntl
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from numba.core import event

from ...configs.errors import InputError
from ...configs.plugins import describe_exception
from ...daemon.api.errors import SteadyhandError
from ...daemon.recording.hosting import RecordingError
from . import trial
from .condition import Condition
from .result import TrialResult


class Job(NamedTuple):
    condition: Condition
    seed: int | None
    """None checks the condition, and runs no trial."""


@dataclass(frozen=True)
class Heartbeat:
    fraction: float
    is_compiling: bool = False


JobOutcome = TrialResult | InputError | None
"""An `InputError` ends the study. None is the outcome of a check that found no invalid input."""


def run_worker(connection: Connection, temporary_directory: Path) -> None:
    """Receive each `Job`, and send its `Heartbeat`s and then its `JobOutcome`."""
    _request_kill_on_parent_exit()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a plug-in's output must not corrupt `--json`
    sys.stdout = sys.stderr
    tempfile.tempdir = str(temporary_directory)
    with (temporary_directory / "compiler.lock").open("rb") as lock_file:
        while True:
            job = connection.recv()
            monitor = _JobMonitor(connection, lock_file.fileno() if job.seed is None else None)
            with event.install_listener("numba:compiler_lock", monitor):
                outcome = _run_job(job, monitor)
            connection.send(outcome)
            gc.collect()  # a lab has reference cycles, which hold its rings' memory and descriptors


def _request_kill_on_parent_exit() -> None:
    """Have the kernel kill this process and its children, even if a native call never releases the interpreter lock.

    The parent's exit closes the sentinel pipe, which signals the owner of its read end. `PR_SET_PDEATHSIG` would refer
    to the fork server, which outlives its children.
    """
    parent = multiprocessing.parent_process()
    assert parent
    os.setsid()  # Ctrl-C then reaches only the parent
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


class _JobMonitor(event.Listener):
    """Sends heartbeats. With `lock_fd`, one worker compiles at a time, and the others then load its cached kernels."""

    def __init__(self, connection: Connection, lock_fd: int | None) -> None:
        self._connection = connection
        self._lock_fd = lock_fd
        self._fraction = 0.0
        self._lock_depth = 0

    def report_progress(self, fraction: float, note: str) -> None:
        if fraction > self._fraction:
            self._fraction = fraction
            self._connection.send(Heartbeat(fraction))

    def on_start(self, lock_event: Any) -> None:
        self._lock_depth += 1
        if self._lock_depth == 1:
            self._set_compiling(True)

    def on_end(self, lock_event: Any) -> None:
        self._lock_depth -= 1
        if self._lock_depth == 0:
            self._set_compiling(False)

    def _set_compiling(self, is_compiling: bool) -> None:
        self._connection.send(Heartbeat(self._fraction, is_compiling))
        if self._lock_fd is not None:
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX if is_compiling else fcntl.LOCK_UN)


def _run_job(job: Job, monitor: _JobMonitor) -> JobOutcome:
    condition, seed = job
    try:
        if seed is None:
            trial.check_condition(condition)
            return None
        return trial.run_trial(condition, seed, monitor.report_progress)
    except Exception as error:  # a plug-in may raise anything
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_disk_full or isinstance(error, RecordingError):
            return InputError(f"cannot write in {tempfile.tempdir}: {error}. Run the same command again to resume")
        if seed is None:
            return InputError(f"with {condition.label}: {error}") if isinstance(error, InputError) else None
        if isinstance(error, SteadyhandError | InputError):
            return TrialResult(condition.levels, seed, failure=str(error))
        return TrialResult(condition.levels, seed, failure=f"Crash: {describe_exception(error)}", is_retryable=True)
