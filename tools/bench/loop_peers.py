"""Empty periodic loops, each run alone with the continuum loop's priority and core."""

import ctypes
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...configs.service import DaemonConfig
from ...daemon.system import jobs, realtime
from ...hal.clock import MAX_SLEEP_NS

_FIRST_DEADLINE_DELAY_NS = 10_000_000


class PeerTiming(NamedTuple):
    p99_lateness_us: float
    missed_fraction: float


def measure_c_loop(period_ns: int, tick_count: int) -> PeerTiming:
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        library_path = Path(directory, "spin_loop.so")
        source_path = Path(__file__).with_name("spin_loop.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source_path, "-o", library_path], check=True)
        lateness_ns = jobs.run_in_subprocess(_run_c_loop, b"", (library_path, period_ns, tick_count))
    return _summarise_lateness(lateness_ns, period_ns)


def measure_sleep_loop(period_ns: int, tick_count: int) -> PeerTiming:
    return _summarise_lateness(jobs.run_in_subprocess(_run_sleep_loop, b"", (period_ns, tick_count)), period_ns)


def measure_cyclictest(period_ns: int, tick_count: int) -> PeerTiming:
    with tempfile.TemporaryDirectory(prefix="steadyhand-") as directory:
        result_path = Path(directory, "result.json")
        command = [
            "cyclictest",
            "--quiet",
            "--mlockall",
            "--histogram=50000",
            f"--priority={realtime.MAX_PRIORITY}",
            f"--affinity={max(os.sched_getaffinity(0))}",
            f"--loops={tick_count}",
            f"--interval={period_ns // 1000}",
            f"--json={result_path}",
        ]
        subprocess.run(command, check=True, capture_output=True)
        histogram = json.loads(result_path.read_text())["thread"]["0"]["histogram"]
    lateness_ns = np.repeat([1000 * int(lateness_us) for lateness_us in histogram], list(histogram.values()))
    return _summarise_lateness(lateness_ns, period_ns)


def _summarise_lateness(lateness_ns: NDArray[np.int64], period_ns: int) -> PeerTiming:
    missed_count = int(np.sum(lateness_ns // period_ns))
    return PeerTiming(float(np.quantile(lateness_ns, 0.99)) / 1e3, missed_count / (len(lateness_ns) + missed_count))


def _configure_realtime() -> None:
    realtime.configure_realtime(realtime.Schedule(realtime.MAX_PRIORITY, 0), is_requested=True)


def _run_c_loop(data: bytes, library_path: Path, period_ns: int, tick_count: int) -> NDArray[np.int64]:
    run_ticks = ctypes.CDLL(library_path).run_ticks
    run_ticks.argtypes = [*[ctypes.c_int64] * 5, ctypes.c_void_p]
    lateness_ns = np.full(tick_count, -1, np.int64)  # not zeros, whose pages would fault during the run
    spin_ns = DaemonConfig().compute_spin_ns(period_ns)
    _configure_realtime()
    deadline_ns = realtime.align_between_timer_interrupts(time.monotonic_ns() + _FIRST_DEADLINE_DELAY_NS, period_ns)
    run_ticks(deadline_ns, period_ns, spin_ns, MAX_SLEEP_NS, tick_count, lateness_ns.ctypes.data)
    return lateness_ns


def _run_sleep_loop(data: bytes, period_ns: int, tick_count: int) -> NDArray[np.int64]:
    _configure_realtime()
    lateness_ns = []
    deadline_ns = time.monotonic_ns() + _FIRST_DEADLINE_DELAY_NS
    for _ in range(tick_count):
        time.sleep(max(0, deadline_ns - time.monotonic_ns()) / 1e9)
        lateness_ns.append(time.monotonic_ns() - deadline_ns)
        deadline_ns += (1 + lateness_ns[-1] // period_ns) * period_ns
    return np.array(lateness_ns)
