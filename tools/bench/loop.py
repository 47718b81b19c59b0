"""The continuum loop's lateness and missed ticks in a running daemon, against empty loops in C and in Python."""

import os
import shutil
from collections.abc import Callable, Mapping

import numpy as np

from ...configs.errors import InputError
from ...daemon.api.messages import LoopStatus
from . import workload
from .loop_peers import PeerTiming, measure_c_loop, measure_cyclictest, measure_sleep_loop
from .measure import BenchmarkResult, summarise_rounds

_ROUND_COUNT = 5
_ROUND_DURATION_S = 3
_C_LOOP_NAME = "an empty C loop that waits the same way"
_CPU_LOAD_SCRIPT = "import time\nend = time.monotonic() + 600\nwhile time.monotonic() < end: pass"

type Peers = Mapping[str, Callable[[int, int], PeerTiming]]
"""By name, a function that takes the period in ns and the tick count."""


def run() -> list[BenchmarkResult]:
    if not shutil.which("cc"):
        raise InputError("bench loop needs a C compiler for its peer: sudo apt install gcc libc6-dev")
    compiled_peers = {_C_LOOP_NAME: measure_c_loop}
    if shutil.which("cyclictest"):
        compiled_peers["cyclictest"] = measure_cyclictest
    rows = _compare_lateness("loop", {**compiled_peers, "time.sleep to the same deadlines": measure_sleep_loop})
    with workload.run_scripts(*[_CPU_LOAD_SCRIPT] * len(os.sched_getaffinity(0))):
        rows += _compare_lateness("loop, every core loaded", compiled_peers)
    return rows + [_compare_missed_ticks(rate_hz) for rate_hz in (5000, 10_000)]


def _compare_lateness(name: str, peers: Peers) -> list[BenchmarkResult]:
    statuses, peer_timings = _measure_rounds("sim-lab", 1000, peers)
    return [
        summarise_rounds(
            name,
            [status.lateness_us.p99 for status in statuses],
            [timing.p99_lateness_us for timing in timings],
            peer_name,
            "us p99",
            _describe_rounds(statuses, timings),
        )
        for peer_name, timings in peer_timings.items()
    ]


def _compare_missed_ticks(rate_hz: int) -> BenchmarkResult:
    statuses, peer_timings = _measure_rounds("sim-continuum", rate_hz, {_C_LOOP_NAME: measure_c_loop})
    timings = peer_timings[_C_LOOP_NAME]
    min_fraction = 1 / (_ROUND_DURATION_S * rate_hz)  # one tick, so that every ratio is finite
    return summarise_rounds(
        f"loop at {rate_hz} Hz",
        [100 * max(_compute_missed_fraction([status]), min_fraction) for status in statuses],
        [100 * max(timing.missed_fraction, min_fraction) for timing in timings],
        _C_LOOP_NAME,
        "% missed",
        _describe_rounds(statuses, timings),
    )


def _measure_rounds(rig_name: str, rate_hz: int, peers: Peers) -> tuple[list[LoopStatus], dict[str, list[PeerTiming]]]:
    """Each peer runs alone. The daemon runs with every robot moving, and recording."""
    statuses = []
    peer_timings: dict[str, list[PeerTiming]] = {name: [] for name in peers}
    for _ in range(_ROUND_COUNT):
        for name, measure_peer in peers.items():
            peer_timings[name].append(measure_peer(10**9 // rate_hz, _ROUND_DURATION_S * rate_hz))
        with workload.start_lab(rig_name, f"continuum.rate_hz={rate_hz}") as (_, client):
            workload.start_motion(client, 60)
            client.sleep(0.5)
            client.reset_timing()
            client.sleep(_ROUND_DURATION_S)
            status = client.status()
        assert status.state == "ENABLED", status.robots
        statuses.append(status.loops["continuum"])
    return statuses, peer_timings


def _compute_missed_fraction(statuses: list[LoopStatus]) -> float:
    return sum(status.missed for status in statuses) / sum(status.ticks + status.missed for status in statuses)


def _describe_rounds(statuses: list[LoopStatus], timings: list[PeerTiming]) -> str:
    return (
        f"In all, ours missed {_compute_missed_fraction(statuses):.3%} and the peer "
        f"{np.mean([timing.missed_fraction for timing in timings]):.3%}. Ours used "
        f"{np.mean([status.cpu_share for status in statuses]):.0%} of a core, "
        f"with priority {statuses[0].realtime['priority']}"
    )
