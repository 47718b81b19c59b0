from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.daemon.system import realtime
from steadyhand.daemon.system.realtime import Schedule, align_between_timer_interrupts
from steadyhand.hal import clock

pytestmark = pytest.mark.real_clock


@given(st.integers(0, 2**60), st.sampled_from([100, 250, 500, 1000, 2000, 5000, 10_000]))
def test_deadlines_have_max_distance_from_whole_milliseconds(earliest_ns, rate_hz):
    period_ns = 10**9 // rate_hz
    first_ns = align_between_timer_interrupts(earliest_ns, period_ns)
    assert 0 <= first_ns - earliest_ns < period_ns
    phases_ns = [(first_ns + tick * period_ns) % 10**6 for tick in range(20)]
    assert min(min(phase_ns, 10**6 - phase_ns) for phase_ns in phases_ns) == min(period_ns, 10**6) // 2


@pytest.mark.parametrize(("spin_ns", "expected_sleep_count"), [(0, 1), (150_000, 9)])
def test_clock_sleeps_until_spin_interval_and_never_wakes_early(monkeypatch, spin_ns, expected_sleep_count):
    class FakeTime:
        now_ns = 0
        slept_ns = ()

        def monotonic_ns(self):
            self.now_ns += 50
            return self.now_ns

        def sleep(self, duration_s):
            self.slept_ns = [*self.slept_ns, round(duration_s * 1e9)]
            self.now_ns += self.slept_ns[-1]

    monkeypatch.setattr(clock, "time", time := FakeTime())
    monotonic_clock = clock.MonotonicClock()
    monotonic_clock.spin_ns = spin_ns
    assert 10**6 <= monotonic_clock.sleep_until(10**6) <= 10**6 + 100
    assert len(time.slept_ns) == expected_sleep_count
    assert sum(time.slept_ns) == pytest.approx(10**6 - spin_ns, abs=1000)


@pytest.mark.parametrize(("wait_ns", "expected_fraction"), [(0, 0.5), (60_000, 0.25)])
def test_throttle_limits_only_thread_above_half_of_cpu_time(monkeypatch, wait_ns, expected_fraction):
    fake_time = SimpleNamespace(wall_ns=10**13, cpu_ns=10**9)

    def sleep(duration_s):
        fake_time.wall_ns += round(duration_s * 1e9)

    monkeypatch.setattr(realtime, "time", SimpleNamespace(sleep=sleep, thread_time_ns=lambda: fake_time.cpu_ns))
    cpu_throttle = realtime.CpuThrottle()
    for _ in range(20_000):
        fake_time.wall_ns = fake_time.wall_ns + wait_ns + 20_000
        fake_time.cpu_ns = fake_time.cpu_ns + 20_000
        cpu_throttle.sleep_if_over_budget(fake_time.wall_ns)
    assert (fake_time.cpu_ns - 10**9) / (fake_time.wall_ns - 10**13) == pytest.approx(expected_fraction, abs=0.005)


@pytest.mark.parametrize("core_count", [1, 2, 3, 8])
@pytest.mark.parametrize("spinning_count", [1, 2, 3])
def test_spinning_loops_differ_in_core_or_phase(core_count, spinning_count):
    cores = list(range(4, 4 + core_count))
    schedules = [Schedule(80, index, spinning_count) for index in range(spinning_count)]
    slots = {(*schedule.select_cores(cores), schedule.compute_phase_fraction(core_count)) for schedule in schedules}
    shared_cores = Schedule(60, None, spinning_count).select_cores(cores)
    assert len(slots) == spinning_count
    assert all(0 < phase_fraction < 1 for _, phase_fraction in slots)
    assert shared_cores and (core_count == 1 or not {core for core, _ in slots} & set(shared_cores))
