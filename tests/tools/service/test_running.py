"""The daemon as the unit runs it: without root, from a read-only install, and with a notification socket."""

import contextlib
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import steadyhand
from steadyhand.models.kernel_cache import CACHE_DIRECTORY
from steadyhand.tools.service import unit

pytestmark = [pytest.mark.processes, pytest.mark.skipif(os.geteuid() != 0, reason="only root can become nobody")]
NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": [], "cwd": "/"}
COMPILED_KERNEL = "is_resting"


@pytest.fixture
def service_directory():
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def make_environment(directory):
    """Return the environment that systemd would set, including the unit's `Environment` lines."""
    text = (unit.TEMPLATE_DIRECTORY / unit.NAME).read_text()
    for letter, name in {"t": "run", "S": "state", "C": "cache"}.items():
        (directory / name / "steadyhand").mkdir(parents=True)
        os.chown(directory / name / "steadyhand", NOBODY.pw_uid, NOBODY.pw_gid)
        text = text.replace(f"%{letter}/", f"{directory / name}/")
    unit_variables = dict(
        pair.split("=", 1) for line in re.findall(r"(?m)^Environment=(.*)", text) for pair in line.split()
    )
    return unit_variables | {
        "STATE_DIRECTORY": str(directory / "state/steadyhand"),
        "NOTIFY_SOCKET": str(directory / "notify"),
        "PYTHONPATH": f"{directory / 'install'}:{sysconfig.get_path('platlib')}",
    }


def copy_kernels(cache_directory):
    """Compiling every kernel takes a minute, so the service has to compile only `COMPILED_KERNEL`."""
    cache_directory.mkdir()
    for path in CACHE_DIRECTORY.glob("*.kernel"):
        if not path.name.startswith(COMPILED_KERNEL):
            shutil.copyfile(path, cache_directory / path.name)
    for path in (cache_directory, *cache_directory.iterdir()):
        os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)


def find_python_for_nobody(variables):
    """Return a Python that the user `nobody` can run. `sys.executable` may be in root's home directory."""
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-c", "import zmq"], env=variables, check=True, capture_output=True, **AS_NOBODY)
            return python
    return pytest.skip("the user `nobody` cannot run a Python of this version with its packages")


def wait_for_notification(listener, text):
    while text not in (message := listener.recv(4096).decode()):
        pass
    return message


def test_service_starts_records_notifies_watchdog_and_stops(service_directory):
    package = Path(steadyhand.__file__).parent
    shutil.copytree(package, service_directory / "install/steadyhand", ignore=shutil.ignore_patterns("__pycache__"))
    installed = sorted((service_directory / "install").rglob("*"))
    variables = make_environment(service_directory)
    copy_kernels(Path(variables["NUMBA_CACHE_DIR"]))
    command = [
        find_python_for_nobody(variables),
        "-m",
        "steadyhand",
        "run",
        "sim-continuum",
        "--set=daemon.watchdog_s=10",
    ]
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind(variables["NOTIFY_SOCKET"])
        listener.settimeout(600)
        Path(variables["NOTIFY_SOCKET"]).chmod(0o666)
        journal = stack.enter_context(tempfile.TemporaryFile("a+"))
        variables["JOURNAL_STREAM"] = f"{os.fstat(journal.fileno()).st_dev}:{os.fstat(journal.fileno()).st_ino}"
        options = {"env": variables, "umask": 0o027, "start_new_session": True, "stderr": journal}
        daemon = stack.enter_context(
            subprocess.Popen([*command, "--set=recording.min_free_gb=0"], **options, **AS_NOBODY)
        )
        stack.callback(daemon.kill)
        assert "STATUS=continuum DISABLED" in wait_for_notification(listener, "READY=1")
        with steadyhand.Client(variables["STEADYHAND_ENDPOINT"], timeout_s=30) as client:
            assert client.status().ready
            client.enable()
            assert client.continuum.move_jp([0.2, 0.1]).wait()
            wait_for_notification(listener, "ENABLED\nWATCHDOG=1")
            loop_pid = client.status().loops["continuum"].pid
            os.kill(loop_pid, signal.SIGSTOP)
            try:
                while "WATCHDOG=1" in wait_for_notification(listener, "STATUS="):
                    pass
                assert client.status().loops["continuum"].pid == loop_pid  # the supervisor responds, but no loop ticks
            finally:
                os.kill(loop_pid, signal.SIGCONT)
            wait_for_notification(listener, "WATCHDOG=1")
            os.killpg(daemon.pid, signal.SIGTERM)
            wait_for_notification(listener, "STOPPING=1")
            daemon.wait(timeout=60)
            journal.seek(0)
            log = journal.read()
    assert daemon.returncode == 0 and log and all(re.match(r"<\d>", line) for line in log.splitlines()), log
    recording = steadyhand.load(service_directory / "state/steadyhand/recordings")
    assert recording.complete and recording.path.stat().st_mode & 0o777 == 0o640
    assert (
        list((service_directory / "cache").rglob(f"{COMPILED_KERNEL}-*.kernel"))
        and sorted((service_directory / "install").rglob("*")) == installed
    )
