"""Running jobs in worker processes. A worker that dies or hangs fails only its own trial, and is replaced."""

import contextlib
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Self

from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...daemon.system.child_process import ChildProcess
from .fingerprint import has_user_code
from .result import TrialResult
from .worker import Heartbeat, Job, JobOutcome, run_worker

_POLL_INTERVAL_S = 0.25
_START_TIMEOUT_S = 60.0
_COMPILE_TIMEOUT_S = 3600.0


class _Worker:
    def __init__(self, temporary_directory: Path, timeout_s: float) -> None:
        self.connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            self._process = ChildProcess(run_worker, child_connection, temporary_directory)
        self._timeout_s = timeout_s
        self._silence_s = -_START_TIMEOUT_S
        self.heartbeat = Heartbeat(0.0)

    def submit_job(self, job: Job) -> None:
        self.heartbeat = Heartbeat(0.0)
        with contextlib.suppress(ConnectionError):  # `poll_outcome` reports the exit
            self.connection.send(job)

    def poll_outcome(self, is_readable: bool, elapsed_s: float) -> JobOutcome | Heartbeat:
        """Return the latest heartbeat while the job runs. Raises `ChildProcessError` if the worker died or hung."""
        self._silence_s += elapsed_s
        try:
            while is_readable and self.connection.poll():
                message = self.connection.recv()
                self._silence_s = 0.0
                if not isinstance(message, Heartbeat):
                    return message
                self.heartbeat = message
        except EOFError, OSError:
            raise ChildProcessError(f"Crash: its process {self._process.get_exit_status(1.0) or 'exited'}.") from None
        if self._silence_s > (_COMPILE_TIMEOUT_S if self.heartbeat.is_compiling else self._timeout_s):
            raise ChildProcessError(f"Hang: it made no progress within timeout_s = {self._timeout_s:g} s.")
        return self.heartbeat

    def close(self) -> None:
        self._process.wait_or_kill()
        self.connection.close()


class WorkerPool:
    def __init__(self, worker_count: int, temporary_directory: Path, timeout_s: float) -> None:
        write_atomically(temporary_directory / "compiler.lock", b"")
        self._worker_count = worker_count
        self._temporary_directory = temporary_directory.absolute()
        self._timeout_s = timeout_s
        self._idle_workers: list[_Worker] = []
        self._running_jobs: dict[_Worker, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in [*self._idle_workers, *self._running_jobs]:
            worker.close()

    def run_jobs(
        self, jobs: Iterable[Job], on_poll: Callable[[float], None]
    ) -> Iterator[tuple[Job, TrialResult | None]]:
        """Yield each job as it ends. `on_poll` receives the sum of the completed fractions of the running jobs.

        Raises `InputError` if a condition is invalid or the disk is full.
        """
        pending_jobs = deque(jobs)
        while pending_jobs or self._running_jobs:
            while pending_jobs and len(self._running_jobs) < self._worker_count:
                self._start_job(pending_jobs.popleft())
            start_s = time.monotonic()
            readable = wait([worker.connection for worker in self._running_jobs], _POLL_INTERVAL_S)
            elapsed_s = min(time.monotonic() - start_s, 2 * _POLL_INTERVAL_S)  # a suspended machine is no hang
            for worker, job in list(self._running_jobs.items()):
                outcome = self._poll_worker(worker, job, worker.connection in readable, elapsed_s)
                if isinstance(outcome, InputError):
                    raise outcome
                if not isinstance(outcome, Heartbeat):
                    yield job, outcome
            on_poll(sum(worker.heartbeat.fraction for worker in self._running_jobs))

    def _start_job(self, job: Job) -> None:
        worker = self._idle_workers.pop() if self._idle_workers else _Worker(self._temporary_directory, self._timeout_s)
        self._running_jobs[worker] = job
        worker.submit_job(job)

    def _poll_worker(self, worker: _Worker, job: Job, is_readable: bool, elapsed_s: float) -> JobOutcome | Heartbeat:
        try:
            outcome = worker.poll_outcome(is_readable, elapsed_s)
            if isinstance(outcome, Heartbeat):
                return outcome
            # The module-level state of a lab's own code must not reach another trial.
            is_reusable = not has_user_code(job.condition.fingerprint)
        except ChildProcessError as error:
            is_reusable = False
            outcome = None
            if job.seed is not None:
                outcome = TrialResult(job.condition.levels, job.seed, failure=str(error), is_retryable=True)
        if is_reusable:
            self._idle_workers.append(worker)
        else:
            worker.close()
        del self._running_jobs[worker]
        return outcome
