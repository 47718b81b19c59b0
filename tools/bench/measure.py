"""Timing for every benchmark. Steadyhand and the peer alternate, so that both run under the same load."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from ...hal.clock import MonotonicClock

Call = Callable[[], object]
ROUND_COUNT = 7
_SLICES_PER_ROUND = 5  # the two alternate within a round, since a shared machine's speed varies from second to second


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    ours: float
    peer: float
    peer_name: str
    unit: str
    ratio: float
    """`peer / ours` for a cost, so that a ratio above 1 favours Steadyhand."""
    ratio_range: tuple[float, float]
    """The lowest and highest ratio of any round."""
    note: str = ""


def summarise_rounds(
    name: str, values: list[float], peer_values: list[float], peer_name: str, unit: str, note: str = ""
) -> BenchmarkResult:
    """`values` and `peer_values` have one measurement per round. Lower is better."""
    ratios = [peer_value / value for value, peer_value in zip(values, peer_values, strict=True)]
    value = statistics.median(values)
    peer_value = statistics.median(peer_values)
    return BenchmarkResult(
        name, value, peer_value, peer_name, unit, peer_value / value, (min(ratios), max(ratios)), note
    )


def compare_back_to_back(
    name: str, call: Call, peer_call: Call, peer_name: str, round_s: float = 0.1
) -> BenchmarkResult:
    """Compare the mean time per call with warm caches. Both times include Python's call overhead."""
    return _compare_calls(
        name, call, peer_call, peer_name, lambda timed_call: _measure_mean_us(timed_call, round_s / _SLICES_PER_ROUND)
    )


def compare_periodic(
    name: str,
    call: Call,
    peer_call: Call,
    peer_name: str,
    period_s: float = 0.001,
    call_count: int = 300,
    spin_s: float = 0.0,
) -> BenchmarkResult:
    """Compare the median time per call at `period_s`, so with cold caches. `spin_s` is the busy-wait before a call."""
    clock = MonotonicClock()
    period_ns = round(period_s * 1e9)
    clock.spin_ns = round(spin_s * 1e9)
    return _compare_calls(
        name,
        call,
        peer_call,
        peer_name,
        lambda timed_call: _measure_periodic_us(timed_call, clock, period_ns, call_count // _SLICES_PER_ROUND),
    )


def _compare_calls(
    name: str, call: Call, peer_call: Call, peer_name: str, timer: Callable[[Call], float]
) -> BenchmarkResult:
    call(), peer_call()

    def measure_slice(timed_call: Call) -> tuple[float, float]:
        start_s = time.perf_counter()
        start_cpu_s = time.process_time()
        return timer(timed_call), (time.process_time() - start_cpu_s) / (time.perf_counter() - start_s)

    def measure_round() -> list[float]:
        slices = [(*measure_slice(call), *measure_slice(peer_call)) for _ in range(_SLICES_PER_ROUND)]
        return [statistics.mean(column) for column in zip(*slices, strict=True)]

    rounds = [measure_round() for _ in range(ROUND_COUNT)]
    durations_us, cpu_fractions, peer_durations_us, peer_cpu_fractions = map(list, zip(*rounds, strict=True))
    note = f"On {statistics.median(cpu_fractions):.1%} and {statistics.median(peer_cpu_fractions):.1%} of a core"
    return summarise_rounds(name, durations_us, peer_durations_us, peer_name, "us", note)


def _measure_mean_us(call: Call, round_s: float) -> float:
    call_count = 0
    batch_size = 1
    start_s = time.perf_counter()
    while (elapsed_s := time.perf_counter() - start_s) < round_s:
        for _ in range(batch_size):
            call()
        call_count += batch_size
        batch_size = 1 + call_count // 4
    return elapsed_s / call_count * 1e6


def _measure_periodic_us(call: Call, clock: MonotonicClock, period_ns: int, call_count: int) -> float:
    durations_ns = []
    now_ns = clock.now_ns
    deadline_ns = clock.now_ns()
    for _ in range(call_count):
        deadline_ns = max(deadline_ns + period_ns, now_ns())
        clock.sleep_until(deadline_ns)
        start_ns = now_ns()
        call()
        durations_ns.append(now_ns() - start_ns)
    return statistics.median(durations_ns) / 1e3


def compare_with_budget(name: str, values: list[float], budget: float, unit: str, note: str = "") -> BenchmarkResult:
    """Summarise `values` that have a target, `budget`, and no peer."""
    return summarise_rounds(name, values, [budget] * len(values), "the budget", unit, note)
