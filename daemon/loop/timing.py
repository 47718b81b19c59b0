"""A loop's tick counters and timing histograms, with constant memory and constant cost per tick."""

from array import array

import numpy as np

from ..api.messages import Percentiles

# Buckets are 1 ns wide below 64 ns. Above that there are 32 per power of two, up to 18 minutes.
_BUCKET_COUNT = 36 * 32
_TICKS, _MISSED, _CPU_NS, _WALL_NS, _MAX_LATE, _MAX_COMPUTE, _LATE = range(7)
_COMPUTE = _LATE + _BUCKET_COUNT
SNAPSHOT_BYTES = 8 * (_COMPUTE + _BUCKET_COUNT)

_BUCKET_INDICES = np.arange(_BUCKET_COUNT)
_BUCKET_SHIFTS = np.maximum(_BUCKET_INDICES // 32 - 1, 0)
_BUCKET_UPPER_BOUNDS_NS = ((_BUCKET_INDICES - 32 * _BUCKET_SHIFTS + 1) << _BUCKET_SHIFTS) - 1


class TimingHistogram:
    def __init__(self, now_ns: int, cpu_ns: int) -> None:
        self._counts = array("q", bytes(SNAPSHOT_BYTES))
        self._zero_time_count = 0
        """The ticks since the last snapshot that had no lateness or compute time, as on the virtual clock."""
        self._start_ns = now_ns
        self._start_cpu_ns = cpu_ns

    def add_tick(self, missed_count: int, late_ns: int, compute_ns: int) -> None:
        if not (compute_ns or late_ns or missed_count):
            self._zero_time_count += 1
            return
        counts = self._counts
        counts[_TICKS] += 1
        if missed_count:
            counts[_MISSED] += missed_count
        if late_ns > counts[_MAX_LATE]:
            counts[_MAX_LATE] = late_ns
        if compute_ns > counts[_MAX_COMPUTE]:
            counts[_MAX_COMPUTE] = compute_ns
        counts[_LATE + (late_ns if late_ns < 64 else _compute_bucket_index(late_ns))] += 1
        counts[_COMPUTE + (compute_ns if compute_ns < 64 else _compute_bucket_index(compute_ns))] += 1

    def take_snapshot(self, now_ns: int, cpu_ns: int) -> memoryview:
        for index in (_TICKS, _LATE, _COMPUTE):
            self._counts[index] += self._zero_time_count
        self._zero_time_count = 0
        self._counts[_CPU_NS] = cpu_ns - self._start_cpu_ns
        self._counts[_WALL_NS] = now_ns - self._start_ns
        return memoryview(self._counts).cast("B")


def _compute_bucket_index(value_ns: int) -> int:
    shift = value_ns.bit_length() - 6
    return (shift << 5) + (value_ns >> shift) if shift < 34 else _BUCKET_COUNT - 1


def summarize_snapshot(snapshot: bytes | memoryview | None) -> tuple[int, int, Percentiles, Percentiles, float]:
    """Return the tick count, missed tick count, lateness, compute time, and CPU usage as a fraction of one core."""
    if snapshot is None:
        return 0, 0, Percentiles(), Percentiles(), 0.0
    counts = np.frombuffer(snapshot, np.int64)
    tick_count, missed_count, cpu_ns, wall_ns, max_late_ns, max_compute_ns = counts[:_LATE].tolist()
    lateness = _compute_percentiles(counts[_LATE:_COMPUTE], max_late_ns)
    compute_time = _compute_percentiles(counts[_COMPUTE:], max_compute_ns)
    return tick_count, missed_count, lateness, compute_time, round(cpu_ns / max(wall_ns, 1), 4)


def compute_lateness_us(ticks: np.ndarray, rate_hz: float) -> np.ndarray:
    """Return the lateness of each record in `ticks`, measured from its first missed deadline, as in status."""
    return (ticks["now_ns"] - ticks["due_ns"]) / 1e3 + ticks["missed"] * (1e6 / rate_hz)


def _compute_percentiles(counts: np.ndarray, max_ns: int) -> Percentiles:
    cumulative_counts = counts.cumsum()
    bucket_indices = cumulative_counts.searchsorted(np.array([0.5, 0.99, 0.999]) * cumulative_counts[-1])
    p50, p99, p999 = (min(int(upper_ns), max_ns) / 1e3 for upper_ns in _BUCKET_UPPER_BOUNDS_NS[bucket_indices])
    return Percentiles(p50, p99, p999, max_ns / 1e3)
