"""The main function of a loop's own process."""

import contextlib
import functools
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...hal.clock import MonotonicClock
from ...hal.ring import Rings
from ..ipc import loop_messages
from ..system import logs, realtime
from ..system.watchdog import Watchdog, read_process_state
from .environment import RunnerEnvironment
from .runner import LoopRunner
from .shutdown import compute_settle_timeout_s
from .spec import make_schedule

log = logging.getLogger(__name__)

_MAX_HEARTBEAT_INTERVAL_NS = 15_000_000  # exceeds the supervisor's poll period


def run_loop_process(rig: Rig, name: str, rings: Rings, seed: int, wakeup_pipe: Connection) -> None:
    realtime.set_process_name(name)
    logs.start_logging()
    received_signals: list[int] = []
    # SIGINT and SIGHUP go to the whole process group. Only the supervisor handles them, so that it orders the shutdown.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.setswitchinterval(0.0001)  # so that ticks get the GIL while a background thread builds a new step
    os.set_blocking(wakeup_pipe.fileno(), False)

    def wake_supervisor() -> None:
        with contextlib.suppress(OSError):  # a full pipe is readable already, and a closed one has no reader
            os.write(wakeup_pipe.fileno(), b"\0")

    clock = MonotonicClock()
    schedule = make_schedule(rig, name)
    is_spinning = schedule.spinning_index is not None
    environment = RunnerEnvironment(clock, wake_supervisor, _run_in_background, time.process_time_ns)
    if is_spinning:
        phase_fraction = schedule.compute_phase_fraction(len(os.sched_getaffinity(0)))
        align_deadline = functools.partial(realtime.align_between_timer_interrupts, phase_fraction=phase_fraction)
        environment = replace(environment, compute_first_deadline=align_deadline)
    try:
        runner = LoopRunner(rig, name, rings, seed, environment)
    except InputError as error:
        rings[f"{name}/events"].write(
            clock.now_ns(), loop_messages.encode_message(loop_messages.LoopBuildFailed(str(error)[:2000]))
        )
        return
    settle_timeout_s = compute_settle_timeout_s(rig.get_loops()[name])
    signal.signal(signal.SIGTERM, lambda number, frame: received_signals.append(number))
    for ring_name in rings.keys() & {name, f"truth/{name}"}:
        rings[ring_name].prefault_pages()
    runner.open(os.getpid(), lambda: realtime.configure_realtime(schedule, rig.daemon.realtime))
    spin_ns = rig.daemon.compute_spin_ns(runner.period_ns) if is_spinning else 0
    try:
        _run_ticks(
            runner, clock, rings["heartbeat"].head, round(rig.daemon.watchdog_s * 1e9), spin_ns, received_signals
        )
    finally:
        runner.begin_shutdown()
        settle_deadline_ns = clock.now_ns() + round(max(settle_timeout_s, runner.device.driver.SETTLE_TIMEOUT_S) * 1e9)
        while not runner.device.is_settled and clock.now_ns() < settle_deadline_ns:
            runner.tick(clock.sleep_until(runner.deadline_ns))
            realtime.collect_garbage(0)
        realtime.lower_thread_priority()  # closing and exiting take long, and other loops are still braking
        runner.device.close()
        logs.stop_logging()


def _run_ticks(
    runner: LoopRunner,
    clock: MonotonicClock,
    heartbeat: memoryview,
    watchdog_ns: int,
    spin_ns: int,
    received_signals: list[int],
) -> None:
    tick = runner.tick
    sleep_until = clock.sleep_until
    supervisor = multiprocessing.parent_process()
    assert supervisor and supervisor.pid
    last_heartbeat = 0
    last_tick_ns = clock.now_ns()
    timeout_ns = max(watchdog_ns, 2 * runner.period_ns)
    watchdog = Watchdog(timeout_ns, _MAX_HEARTBEAT_INTERVAL_NS, functools.partial(read_process_state, supervisor.pid))
    # If the whole machine was paused, the supervisor did not run either, so bound the time counted against it.
    max_elapsed_ns = max(watchdog_ns // 4, runner.period_ns)
    while not received_signals:
        now_ns = sleep_until(runner.deadline_ns)
        if heartbeat[0] != last_heartbeat:
            last_heartbeat = heartbeat[0]
            watchdog.reset()
        else:
            has_stalled = watchdog.add_silence(min(now_ns - last_tick_ns, max_elapsed_ns))
            if (has_stalled and heartbeat[0] == last_heartbeat) or (
                watchdog.silent_ns > _MAX_HEARTBEAT_INTERVAL_NS and not supervisor.is_alive()
            ):
                log.error("the supervisor's heartbeat stopped, so the %s loop goes to its safe state", runner.name)
                return
        last_tick_ns = now_ns
        tick(now_ns)
        clock.spin_ns = spin_ns if runner.is_powered else 0  # spinning uses about a third of a core
        realtime.collect_garbage(0)


def _run_in_background(job: Callable[[], Any]) -> Future[Any]:
    pool = ThreadPoolExecutor(1, initializer=realtime.lower_thread_priority)
    future = pool.submit(job)
    pool.shutdown(wait=False)
    return future
