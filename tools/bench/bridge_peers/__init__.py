"""Independent peers of the bridges, for their tests and benchmark. They never leave loopback."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ... import launch

_DIRECTORY = Path(__file__).resolve().parent
_IGTL_INCLUDE_DIRECTORY = Path("/usr/include/openigtlink")
_START_TIMEOUT_S = 120.0
ROS_PEER_PATH = _DIRECTORY / "ros_peer.py"


class PeerUnavailableError(Exception):
    """The message says what to install."""


class PeerProcess:
    """A process that takes lines as input. Its output goes to a file, so that it never waits for a reader."""

    def __init__(self, *arguments: str | Path) -> None:
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=self._output, text=True, bufsize=1)

    def send_line(self, line: str) -> None:
        print(line, file=self.process.stdin)

    def read_lines(self) -> list[str]:
        """Return every complete line so far."""
        return Path(self._output.name).read_text().split("\n")[:-1]

    def close(self) -> None:
        with self.process, self._output:
            self.process.kill()


def build_igtl_peer(output_directory: Path) -> Path:
    if not (_IGTL_INCLUDE_DIRECTORY.is_dir() and shutil.which("g++")):
        raise PeerUnavailableError("the OpenIGTLink peer needs the Debian packages g++ and libopenigtlink-dev")
    path = output_directory / "igtl_peer"
    options = ["-isystem", str(_IGTL_INCLUDE_DIRECTORY), "-lOpenIGTLink", "-pthread"]
    subprocess.run(["g++", _DIRECTORY / "igtl_peer.cxx", "-o", path, *options], check=True)
    return path


@contextlib.contextmanager
def isolate_ros(output_directory: Path) -> Iterator[Path]:
    """Yield a wrapper of STEADYHAND_ROS_PYTHON whose processes share a private loopback network and /dev/shm."""
    python = os.environ.get("STEADYHAND_ROS_PYTHON")
    if not python:
        raise PeerUnavailableError("STEADYHAND_ROS_PYTHON is not set to a Python that has rclpy (see docs/ros.md)")
    script = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && echo ready && exec cat"
    arguments = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", script]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            raise PeerUnavailableError("the ROS peer needs iproute2, and permission to create a network namespace")
        path = output_directory / "ros-python"
        path.write_text(
            "#!/bin/sh\n"
            f"export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_HOME={shlex.quote(str(output_directory))}\n"
            f"exec nsenter --target {holder.pid} --user --net --mount --preserve-credentials "
            f'{shlex.quote(str(Path(python).absolute()))} "$@"\n'
        )
        path.chmod(0o700)
        yield path


@contextlib.contextmanager
def run_bridge(*arguments: str) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """Yield the process of a `steadyhand` bridge once it is ready, and the port or node that it has announced."""
    with tempfile.NamedTemporaryFile() as log_file, launch.run_command(*arguments, output=log_file) as process:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not (
            match := re.search(r"(?:Listening on \S+:|Running as )(\S+),", log := Path(log_file.name).read_text())
        ):
            if process.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"the bridge did not start: {log}")
            time.sleep(0.02)
        yield process, match[1]
