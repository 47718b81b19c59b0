"""Loading an hour of track at 1 kHz, against `numpy.loadtxt` on the same file."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...models.tracks.generator import generate_track
from ...models.tracks.reader import read_track
from . import workload
from .measure import BenchmarkResult, summarise_rounds

_DURATION_S = 3600
_RATE_HZ = 1000
_ROUND_COUNT = 3
_LOADTXT_SCRIPT = "import sys, numpy; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)"
_COMMAND_SCRIPT = (
    "import pathlib, sys, steadyhand.tools.cli, steadyhand.tools.tracks as tracks; "
    "tracks.load_track(pathlib.Path(sys.argv[1]), None, None)"
)


def run() -> list[BenchmarkResult]:
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        path = Path(directory, "hour.csv")
        _write_track(path)

        def load_with_numpy() -> np.ndarray:
            return np.loadtxt(path, delimiter=",", skiprows=1)

        def run_script(script: str) -> None:
            subprocess.run([sys.executable, "-c", script, path], check=True)

        np.testing.assert_allclose(read_track(path).position_m, load_with_numpy()[:, 1:] / 1e3)
        results = [
            _compare_durations("tracks", lambda: read_track(path), load_with_numpy, ""),
            _compare_durations(
                "tracks-command",
                lambda: run_script(_COMMAND_SCRIPT),
                lambda: run_script(_LOADTXT_SCRIPT),
                "Each in a new process, up to where a command has its track",
            ),
        ]
        with workload.start_lab("sim-teleop") as (_, client):

            def play_track() -> None:
                client.tissue.play(path).cancel()

            return [*results, _compare_durations("tracks-play", play_track, load_with_numpy, "Until the robot moves")]


def _write_track(path: Path) -> None:
    track = generate_track(_DURATION_S)
    time_s = np.arange(_DURATION_S * _RATE_HZ) / _RATE_HZ
    rows = np.column_stack([time_s, *(1e3 * np.interp(time_s, track.time_s, axis_m) for axis_m in track.position_m.T)])
    path.write_text("t,x,y,z\n" + "%.3f,%.4f,%.4f,%.4f\n" * len(rows) % tuple(rows.ravel().tolist()))


def _compare_durations(
    name: str, call: Callable[[], object], peer_call: Callable[[], object], note: str
) -> BenchmarkResult:
    durations_s = [_measure_duration_s(timed_call) for _ in range(_ROUND_COUNT) for timed_call in (call, peer_call)]
    return summarise_rounds(name, durations_s[::2], durations_s[1::2], "numpy.loadtxt", "s", note)


def _measure_duration_s(call: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    call()
    return time.perf_counter() - start_s
