"""Starved processes against stalled ones. The process state is injected, so no test depends on the machine's load."""

import os
import signal
import subprocess
import sys

import msgspec
import pytest
import waiting

from steadyhand.daemon.system import watchdog
from steadyhand.daemon.system.watchdog import ProcessState, Watchdog, read_process_state

pytestmark = pytest.mark.real_clock
NS_PER_MS = 1_000_000


def measure_detection_ms(get_state, interval_ms=5):
    """Return the time to detect a stall. `get_state` is called with the elapsed silence in ms."""
    silent_ms = 0
    subject = Watchdog(80 * NS_PER_MS, NS_PER_MS, lambda: get_state(silent_ms))
    while True:
        silent_ms += interval_ms
        if subject.add_silence(interval_ms * NS_PER_MS):
            return silent_ms


@pytest.mark.parametrize(
    ("get_state", "expected_ms"),
    [
        pytest.param(lambda ms: ProcessState(False, 0), 80, id="stopped, blocked or real-time"),
        pytest.param(lambda ms: None, 80, id="exited"),
        pytest.param(lambda ms: ProcessState(True, ms * NS_PER_MS), 80, id="spinning"),
        pytest.param(lambda ms: ProcessState(True, 4 * ms * NS_PER_MS), 80, id="spinning in four threads"),
        pytest.param(lambda ms: ProcessState(True, ms * NS_PER_MS // 5), 300, id="spinning on a fifth of a core"),
        pytest.param(lambda ms: ProcessState(True, 0), 2080, id="starved"),
        pytest.param(lambda ms: ProcessState(ms <= 1000, 0), 1055, id="starved, then blocked"),
    ],
)
def test_detection_time_depends_on_process_state(get_state, expected_ms):
    assert measure_detection_ms(get_state) == expected_ms


def test_state_is_not_read_within_usual_period():
    subject = Watchdog(80 * NS_PER_MS, 33 * NS_PER_MS, lambda: pytest.fail("the state was read"))
    for _ in range(10):
        assert not subject.add_silence(30 * NS_PER_MS)
        subject.reset()


@pytest.mark.parametrize(
    ("is_starvable", "gap_s", "expected_state"), [(True, 1.9, "ENABLED"), (True, 2.2, "FAULT"), (False, 0.1, "FAULT")]
)
def test_supervisor_allows_starved_loop_two_seconds(make_virtual_lab, monkeypatch, is_starvable, gap_s, expected_state):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    lab.enable()
    proxy = virtual_lab.supervisor.proxies["continuum"]
    proxy.ready_event = msgspec.structs.replace(proxy.ready_event, pid=1234)
    monkeypatch.setattr(
        "steadyhand.daemon.supervisor.loop_proxy.read_process_state", {1234: ProcessState(is_starvable, 0)}.get
    )
    virtual_lab.stall_loop("continuum", gap_s)
    virtual_lab.run(gap_s + 0.2)
    assert lab.status().state == expected_state


def test_kernel_reports_spinning_blocked_stopped_and_exited_process(monkeypatch):
    source = "import threading; input(); threading.Thread(target=exec, args=['while True: pass']).start(); input()"
    with subprocess.Popen([sys.executable, "-S", "-c", source], stdin=subprocess.PIPE, bufsize=0) as child:

        def wait_for_state(condition):
            waiting.wait_until(lambda: condition(read_process_state(child.pid)), timeout_s=30, poll_interval_s=0.005)

        try:
            wait_for_state(lambda state: not state.is_starvable)
            start_cpu_ns = read_process_state(child.pid).cpu_ns
            child.stdin.write(b"\n")
            wait_for_state(lambda state: state.is_starvable and state.cpu_ns > start_cpu_ns + 50 * NS_PER_MS)
            os.sched_setscheduler(child.pid, os.SCHED_BATCH, os.sched_param(0))
            with monkeypatch.context() as patch:  # a real-time policy needs a privilege, and this one does not
                patch.setattr(watchdog.os, "SCHED_FIFO", os.SCHED_BATCH)
                assert not read_process_state(child.pid).is_starvable
            child.send_signal(signal.SIGSTOP)
            wait_for_state(lambda state: not state.is_starvable)
        finally:
            child.kill()
    assert read_process_state(child.pid) is None
