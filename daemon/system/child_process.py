"""Child processes, forked from a server that has the libraries loaded."""

import contextlib
import functools
import multiprocessing
import multiprocessing.forkserver
import os
import select
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.context import ForkServerContext
from typing import Any

from ...hal.linux import open_pidfd, send_signal

EXIT_TIMEOUT_S = 60.0
"""The minimum exit timeout of a loop, which covers its safe state and its driver's `close`."""
KILL_TIMEOUT_S = 10.0
"""Exit timeout after SIGKILL, since the process may be in an uninterruptible system call."""

_POLL_EXIT_FLAGS = os.WEXITED | os.WNOHANG | os.WNOWAIT
_server_lock = threading.Lock()


@functools.cache
def get_fork_context() -> ForkServerContext:
    """Return the fork server's context. It preloads the libraries, so children start quickly and share its pages."""
    # BLAS worker threads would busy-wait beside the loops, and the matrices are too small to benefit.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    fork_context = multiprocessing.get_context("forkserver")
    fork_context.set_forkserver_preload(["steadyhand.daemon.preload"])
    _ensure_server_running()
    return fork_context


def _ensure_server_running() -> None:
    """Start the fork server with no socket file, which would remain after SIGKILL or be deleted by a /tmp cleaner.

    The socket is unlinked immediately and addressed through a descriptor of its inode. Unlike an abstract socket, it is
    then inaccessible to other users. multiprocessing has no public API to set the address.
    """
    server: Any = multiprocessing.forkserver._forkserver
    config = vars(multiprocessing.current_process())["_config"]
    with _server_lock:
        if server._forkserver_pid and not os.waitid(os.P_PID, server._forkserver_pid, _POLL_EXIT_FLAGS):
            return
        with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory, contextlib.ExitStack() as stack:
            directory_fd = os.open(directory, os.O_PATH)
            stack.callback(os.close, directory_fd)
            stack.callback(config.update, tempdir=config.get("tempdir"))
            config["tempdir"] = f"/proc/self/fd/{directory_fd}"  # a socket's path is limited to 107 bytes
            server.ensure_running()
            server._forkserver_address = f"/proc/self/fd/{os.open(server._forkserver_address, os.O_PATH)}"


def exit_with_parent() -> None:
    """Exit as soon as the parent process exits. Only for a child that has no device to put in its safe state."""

    def wait_for_parent_exit() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


class ChildProcess:
    """A child process, referenced by a pidfd so that no signal can reach another process that reuses its pid."""

    def __init__(self, target: Callable[..., None], *arguments: Any) -> None:
        self._process = get_fork_context().Process(target=target, args=arguments)
        _ensure_server_running()
        self._process.start()
        assert self._process.pid
        self._pidfd: int | None = None
        with contextlib.suppress(ProcessLookupError):
            self._pidfd = open_pidfd(self._process.pid)

    def get_exit_status(self, timeout_s: float = 0.0) -> str | None:
        if self._pidfd is not None and not select.select([self._pidfd], [], [], timeout_s)[0]:
            return None
        self._process.join(1.0 if timeout_s else 0.005)  # the fork server reports the status shortly after the exit
        exit_code = self._process.exitcode
        return f"was killed by {signal.Signals(-exit_code).name}" if exit_code and exit_code < 0 else "exited"

    def send_signal(self, signal_number: int) -> None:
        if self._pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                send_signal(self._pidfd, signal_number)

    def wait_or_kill(self, timeout_s: float = 0.0) -> None:
        """Wait up to `timeout_s` for the process to exit, and then send SIGKILL."""
        if not self.get_exit_status(timeout_s):
            self.send_signal(signal.SIGKILL)
            self.get_exit_status(KILL_TIMEOUT_S)
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None
