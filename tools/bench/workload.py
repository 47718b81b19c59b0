"""A moving simulated lab and background load, for the benchmarks that time a whole daemon."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from ...daemon.api.client import Client
from ...models.continuum.circle import generate_circle_path
from .. import launch

_DEFAULT_DURATION_S = 600.0


@contextlib.contextmanager
def start_lab(rig: str, *settings: str) -> Iterator[tuple[launch.DaemonProcess, Client]]:
    """Yield a daemon and a client, with the robots enabled and the default recording settings."""
    with (
        tempfile.TemporaryDirectory(prefix="steadyhand-") as directory,
        launch.run_daemon(rig, (f"recording.folder={directory}", *settings)) as daemon,
        Client(daemon.endpoint) as client,
    ):
        client.enable()
        client.sleep(0.5)
        yield daemon, client


def start_motion(client: Client, duration_s: float = _DEFAULT_DURATION_S) -> None:
    client.continuum.play(generate_circle_path(duration_s))
    if "tissue" in client.status().robots:
        client.arm.follow()
        client.tissue.play(duration_s=duration_s)


@contextlib.contextmanager
def run_scripts(*sources: str) -> Iterator[None]:
    """Run each of `sources` in a Python process, and kill them when the context exits."""
    processes = [subprocess.Popen([sys.executable, "-c", source]) for source in sources]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def compute_p99(values: list[float]) -> float:
    return float(np.quantile(values, 0.99))
