"""The two clocks that a loop can run on. Every timestamp is in integer nanoseconds."""

import time
from typing import Protocol

# After a longer sleep, a core is in a deep idle state or descheduled by the hypervisor, and wakes too late for the
# busy-wait. /dev/cpu_dma_latency would prevent that too, but it keeps every core busy, which a hypervisor throttles.
MAX_SLEEP_NS = 100_000


class Clock(Protocol):
    def now_ns(self) -> int: ...

    def sleep_until(self, deadline_ns: int) -> int:
        """Return the wake-up time in ns, which is never before `deadline_ns`."""


class MonotonicClock:
    """CLOCK_MONOTONIC, which every process shares and NTP never steps."""

    now_ns = staticmethod(time.monotonic_ns)

    def __init__(self) -> None:
        self.spin_ns = 0
        """The duration of the busy-wait before each deadline. The kernel wakes a thread tens of microseconds late."""

    def sleep_until(self, deadline_ns: int) -> int:
        read_clock_ns = time.monotonic_ns
        spin_ns = self.spin_ns
        while (sleep_ns := deadline_ns - spin_ns - read_clock_ns()) > 0:
            time.sleep((MAX_SLEEP_NS if spin_ns and sleep_ns > MAX_SLEEP_NS else sleep_ns) * 1e-9)
        while (now_ns := read_clock_ns()) < deadline_ns:
            pass
        return now_ns


class VirtualClock:
    """Advances only in `sleep_until`. It starts at 1 s, because timestamp 0 means "never"."""

    def __init__(self) -> None:
        self._now_ns = 1_000_000_000

    def now_ns(self) -> int:
        return self._now_ns

    def sleep_until(self, deadline_ns: int) -> int:
        if deadline_ns > self._now_ns:
            self._now_ns = deadline_ns
        return self._now_ns
