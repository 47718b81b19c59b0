"""Runs one check in a subprocess, because a vendor's library may hang or crash."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from ...daemon.system import child_process, realtime
from ...hal.driver import Finding

_TIMEOUT_S = 300.0  # kernels may have to be compiled
_PREPARED = "prepared"
_LIBRARY_FIX = "See the device's page under docs/devices/ for releases of its library that are known to do this."


class CheckProcess:
    """Calls `prepare(*arguments)` at once, and iterates over its result only after `start_measuring`.

    So several checks can load together, and none measures timing while another is still loading.
    """

    def __init__(
        self, prepare: Callable[..., Iterable[Finding]], *arguments: Any, timeout_s: float = _TIMEOUT_S
    ) -> None:
        self._timeout_s = timeout_s
        self._deadline_s = time.monotonic() + timeout_s
        self._pipe, child_pipe = child_process.get_fork_context().Pipe()
        self._child = child_process.ChildProcess(_run_check, child_pipe, prepare, arguments)
        child_pipe.close()

    def wait_for_message(self) -> None:
        """Wait until the process is prepared or, after `start_measuring`, has its first finding.

        Also returns if the process has exited or timed out, which `read_findings` reports.
        """
        self._pipe.poll(max(0.0, self._deadline_s - time.monotonic()))

    def start_measuring(self) -> None:
        if self._pipe.poll():
            self._deadline_s = time.monotonic() + self._timeout_s
            with contextlib.suppress(EOFError, ConnectionError):
                self._pipe.send(self._pipe.recv())

    def read_findings(self) -> Iterator[Finding]:
        try:
            while self._pipe.poll(max(0.0, self._deadline_s - time.monotonic())):
                if (finding := self._pipe.recv()) is None:
                    return
                if finding == _PREPARED:  # after the timeout
                    break
                yield finding
            yield Finding("error", "driver", f"it hung for {self._timeout_s:g} s", _LIBRARY_FIX)
        except EOFError, ConnectionError:
            exit_status = self._child.get_exit_status(1.0) or "closed its pipe"
            yield Finding("error", "driver", f"its process {exit_status}", _LIBRARY_FIX)

    def close(self) -> None:
        self._pipe.close()
        self._child.wait_or_kill(1.0)


def _run_check(pipe: Connection, prepare: Callable[..., Iterable[Finding]], arguments: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent terminates this process
    realtime.set_process_name("check")
    findings = prepare(*arguments)
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send(_PREPARED)
        pipe.recv()
        for finding in findings:
            pipe.send(finding)
        pipe.send(None)
