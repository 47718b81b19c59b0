"""The daemon depends on no temporary file, and SIGKILL leaves no file or process."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from waiting import wait_until

from steadyhand import Client
from steadyhand.tools import launch

pytestmark = pytest.mark.processes


def read_parent_pid(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("kills_all", [False, True], ids=["supervisor", "all processes"])
@pytest.mark.slow
def test_sigkill_leaves_only_the_endpoints_files(tmp_path_factory, monkeypatch, kills_all):
    temporary_directory = tmp_path_factory.mktemp("tmp")
    runtime_directory = tmp_path_factory.mktemp("run")  # `mktemp` has also fixed this process's own TMPDIR
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    endpoint = f"ipc://{runtime_directory}/command"
    with launch.run_daemon("sim-continuum", ["daemon.watchdog_s=1"], endpoint=endpoint) as daemon:
        if kills_all:  # first replace the fork server, whose successor must have no file either
            with Client(endpoint, timeout_s=30) as client:
                loop_pid = client.status().loops["continuum"].pid
                os.kill(read_parent_pid(loop_pid), signal.SIGKILL)
                os.kill(loop_pid, signal.SIGKILL)
                wait_until(lambda: client.status().loops["continuum"].pid not in (loop_pid, None), 60)
        mapped_paths = set()
        for pid in daemon.list_pids():
            with contextlib.suppress(OSError):
                mapped_paths.update(Path(f"/proc/{pid}/maps").read_text().split())
        (os.killpg if kills_all else os.kill)(daemon.process.pid, signal.SIGKILL)
        wait_until(lambda: not daemon.list_pids(), 60)
    assert list(temporary_directory.iterdir()) == []
    assert {path.name for path in runtime_directory.iterdir()} <= {"command", "command.lock", "command.status"}
    assert not [path for path in mapped_paths if path.startswith("/dev/shm/") and Path(path).exists()]
