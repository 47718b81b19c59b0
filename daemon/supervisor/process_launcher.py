"""Starts and stops the daemon's processes. Blocking calls run in worker threads, so the supervisor never blocks."""

import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ...configs.rig import Rig
from ...hal.ring import Rings
from ..loop import process
from ..system import jobs
from ..system.child_process import ChildProcess, get_fork_context

_LAST_CHILD_TIMEOUT_S = 10.0


class ProcessLauncher:
    """The real-time implementation of `LoopLauncher`."""

    def __init__(self, rings: Rings, seed: int, upload_directory: Path) -> None:
        self._rings = rings
        self._seed = seed
        self.upload_directory = upload_directory
        self.wakeup_pipe, self._wakeup_pipe_writer = get_fork_context().Pipe(duplex=False)
        """Readable when a loop has written an event."""
        self._spawn_executor = ThreadPoolExecutor(1)
        self._job_executor = ThreadPoolExecutor(1)
        self._children: dict[str, Future[ChildProcess]] = {}

    def start_loop(self, name: str, rig: Rig) -> None:
        self.spawn_process(name, process.run_loop_process, rig, name, self._rings, self._seed, self._wakeup_pipe_writer)

    def spawn_process(self, name: str, target: Callable[..., None], *arguments: Any) -> None:
        def replace_child(old_child: Future[ChildProcess] | None) -> ChildProcess:
            if old_child and not old_child.exception():
                old_child.result().wait_or_kill()  # a ring has one writer, and a device one owner
            return ChildProcess(target, *arguments)

        self._children[name] = self._spawn_executor.submit(replace_child, self._children.get(name))

    def get_exit_status(self, name: str) -> str | None:
        child = self._children[name]
        if not child.done():
            return None
        return f"failed ({child.exception()})" if child.exception() else child.result().get_exit_status()

    def submit_job(self, job: Callable[..., Any], data: bytes, *arguments: Any) -> Future[Any]:
        return self._job_executor.submit(jobs.run_in_subprocess, job, data, arguments)

    def close(self, exit_timeout_s: float, last_child_name: str = "") -> None:
        """Terminate every loop, which first reaches its safe state, and then the child named `last_child_name`."""
        self._spawn_executor.shutdown()
        self._job_executor.shutdown(wait=False, cancel_futures=True)
        children = {name: child.result() for name, child in self._children.items() if not child.exception()}
        last_children = [children.pop(last_child_name)] if last_child_name in children else []
        for group, timeout_s in ((list(children.values()), exit_timeout_s), (last_children, _LAST_CHILD_TIMEOUT_S)):
            for child in group:
                child.send_signal(signal.SIGTERM)
            deadline_s = time.monotonic() + timeout_s
            for child in group:
                child.wait_or_kill(max(0.0, deadline_s - time.monotonic()))
