"""A private daemon for a tool or a test. It terminates when its parent process does."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..configs.errors import InputError
from ..daemon.api.client import Client
from ..daemon.api.errors import NoDaemon
from ..daemon.system.child_process import EXIT_TIMEOUT_S
from ..hal.linux import libc
from ..hal.ring import Ring, SharedFile
from .progress import ProgressCallback, ignore_progress

_PR_SET_PDEATHSIG = 1
_START_TIMEOUT_S = 600.0
_STOP_TIMEOUT_S = EXIT_TIMEOUT_S + 15.0  # the daemon waits for its loops, and then for the recorder


@dataclass(frozen=True)
class DaemonProcess:
    endpoint: str
    process: subprocess.Popen[bytes]
    log_file: IO[bytes]

    def read_log(self) -> str:
        return Path(self.log_file.name).read_text(encoding="utf-8", errors="replace")

    def list_pids(self) -> list[int]:
        """Return the PID of every live process in the daemon's session, which includes orphans."""
        pids = []
        for stat_path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, _, session = stat_path.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.process.pid and state != "Z":
                    pids.append(int(stat_path.parent.name))
        return pids

    def measure_memory_mb(self) -> float:
        """Return the total proportional set size (PSS) of the daemon's processes."""
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.list_pids())
        return sum(int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups) * 1024 / 1e6

    def attach_ring(self, template: Ring) -> Ring:
        """Map the daemon's ring with the name and shape of `template`. It stays readable if any process dies."""
        for path in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if str(path.readlink()) == f"/memfd:steadyhand-{template.name} (deleted)":
                    return Ring(
                        template.name,
                        template.dtype or template.capacity,
                        template.slot_count,
                        SharedFile(os.open(path, os.O_RDWR)),
                    )
        raise LookupError(template.name)


@contextlib.contextmanager
def run_daemon(
    rig: str | Path,
    settings: Iterable[str] = (),
    *,
    seed: int = 0,
    endpoint: str | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Iterator[DaemonProcess]:
    """Start `steadyhand run`, and yield once it is ready."""
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory, Path(directory, "log").open("wb") as log_file:
        endpoint = endpoint or f"ipc://{directory}/command"
        options = [f"--endpoint={endpoint}", f"--seed={seed}", *(f"--set={setting}" for setting in settings)]
        with run_command("run", *options, "--", str(rig), output=log_file) as process:
            daemon_process = DaemonProcess(endpoint, process, log_file)
            _wait_until_ready(daemon_process, on_progress)
            yield daemon_process


@contextlib.contextmanager
def run_command(*arguments: str, output: IO[Any] | int) -> Iterator[subprocess.Popen[bytes]]:
    """Run a `steadyhand` command, which gets SIGTERM when the block or this process ends."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "steadyhand", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_until_ready(daemon_process: DaemonProcess, on_progress: ProgressCallback) -> None:
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    with Client(daemon_process.endpoint, timeout_s=0.2) as client:
        while daemon_process.process.poll() is None and time.monotonic() < deadline_s:
            # Until this daemon logs that it holds the endpoint, a response may come from another daemon.
            with contextlib.suppress(NoDaemon):
                if "starting" in daemon_process.read_log():
                    status = client.status()
                    if status.ready:
                        return
                    pending_loops = [name for name, loop in status.loops.items() if loop.pid is None]
                    note = f"waiting for {', '.join(pending_loops)} (a first run compiles kernels)"
                    on_progress(1 - len(pending_loops) / len(status.loops), note)
            time.sleep(0.03)
    raise InputError(f"the daemon did not start: {daemon_process.read_log().rpartition('Error: ')[2].strip()}")
