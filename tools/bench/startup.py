"""Start-up time and memory use of the whole simulated lab."""

import os
import tempfile
import time
from unittest import mock

from .. import launch
from . import workload
from .measure import BenchmarkResult, compare_with_budget


def run() -> list[BenchmarkResult]:
    _measure_startup_s()  # fills the kernel cache
    warm_s = [_measure_startup_s() for _ in range(5)]
    with (
        tempfile.TemporaryDirectory(prefix="steadyhand-") as cache_directory,
        mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory),
    ):
        cold_s = _measure_startup_s()
    with workload.start_lab("sim-lab") as (daemon, client):
        workload.start_motion(client, 60)
        client.sleep(10)  # until every ring has wrapped around
        memory_mb = daemon.measure_memory_mb()
    return [
        compare_with_budget("startup", warm_s, 2, "s"),
        compare_with_budget("startup, first run", [cold_s], 20, "s"),
        compare_with_budget("memory", [memory_mb], 1000, "MB", "Of every process, with shared pages counted once"),
    ]


def _measure_startup_s() -> float:
    start_s = time.perf_counter()
    with launch.run_daemon("sim-lab"):
        return time.perf_counter() - start_s
