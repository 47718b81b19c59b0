"""A plug-in controller with `rate_hz` and `preview_count`: its timing, its fallback, and its replay."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.replay import Replay
from steadyhand.models.continuum.controller import FallbackReason
from steadyhand.models.continuum.setpoint_filter import FeedbackSource
from steadyhand.tools import launch

pytestmark = pytest.mark.real_clock
MPC_PATH = Path(__file__).parents[3] / "examples/mpc.py"
MPC_SETTINGS = (
    f"continuum.plugin.file={MPC_PATH}",
    "continuum.plugin.rate_hz=200",
    "continuum.plugin.preview_count=15",
)
PLUGIN_SOURCE = """import os, pathlib, time
class Controller:
    def __init__(self, robot):
        self.previews = []
    def feedback(self, bend, rate, error, error_rate, *preview):
        self.previews += preview
        self.output = -0.4 * error - 0.008 * error_rate
        exec(pathlib.Path(__file__).with_name("statement").read_text())
        return self.output
"""


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "statement").touch()
    return tmp_path / "own.py"


def make_path(duration_s):
    time_s = np.linspace(0, duration_s, round(duration_s * 100) + 1)
    return np.column_stack([time_s, np.zeros_like(time_s), 0.1 + 0.1 * np.sin(np.pi * time_s / duration_s) ** 4])


def check_replay(directory, plugin_path):
    batches = list(Replay(steadyhand.load(directory), "continuum", {"continuum.plugin.file": str(plugin_path)}))
    assert sum(len(batch.rows) for batch in batches) > 500
    assert all(batch.recorded.tobytes() == batch.replayed.tobytes() for batch in batches)


def test_preview_is_the_future_setpoint_of_moves_and_paths(make_virtual_lab, plugin_path):
    virtual_lab = make_virtual_lab(
        "sim-continuum", f"continuum.plugin.file={plugin_path}", "continuum.plugin.preview_count=50"
    )
    lab = virtual_lab.client()
    previews = virtual_lab.runners["continuum"].step._python_feedback._feedback._instance.previews
    lab.enable()
    lab.sleep(0.4)
    watch = lab.watch("continuum")
    for start_goal in (lambda: lab.continuum.move_jp([1, 0.1]), lambda: lab.continuum.play(make_path(0.8))):
        watch.read()
        previews.clear()
        start_goal().wait()
        records = watch.read()
        first_row = records["busy"].argmax()
        windows = np.lib.stride_tricks.sliding_window_view(records[first_row:], 51)
        bends, rates, periods_s, delays_s = map(np.array, zip(*previews[first_row:][: len(windows)], strict=True))
        assert np.abs(bends[:, -1] - bends[:, 0]).max() > 0.01
        np.testing.assert_allclose(bends, windows["setpoint_bend"], atol=5e-4)
        np.testing.assert_allclose(rates, windows["setpoint_rate"], atol=0.03)
        assert (set(periods_s), set(delays_s)) == ({0.001}, {0.0})


def test_late_moments_fall_back_recover_and_replay(make_recorded_lab, tmp_path):
    missing_replies = []

    def read_reply(number):
        return missing_replies.pop() if missing_replies else wait_for_reply(number)

    def run_with_lateness(tick_count, duration_s):
        missing_replies.extend([None] * tick_count)
        lab.sleep(duration_s)
        return watch.read()

    with make_recorded_lab(*MPC_SETTINGS) as (lab, virtual_lab):
        step = virtual_lab.runners["continuum"].step
        step.has_time_budget = True  # as in real time, where `read_reply` does not wait
        wait_for_reply = step._python_feedback._worker.wait_for_reply
        step._python_feedback._worker = mock.Mock(
            wraps=step._python_feedback._worker, read_reply=read_reply, has_exited=False
        )
        lab.enable()
        lab.sleep(0.35)
        lab.continuum.play(make_path(0.6))
        watch = lab.watch("continuum")
        records = run_with_lateness(3, 0.1)
        assert records["overran"].sum() == 3 and (records["source"] == FeedbackSource.PLUGIN).all()
        records = run_with_lateness(20, 0.2)
        assert records["source"][-1] == FeedbackSource.SDRE and records["trouble"][-1] == FallbackReason.OVERRAN
        assert "no moment 5 ms after its sample" in lab.status().loops["continuum"].detail["fallback"]
        records = run_with_lateness(0, 0.6)
        assert (records["source"][100:] == FeedbackSource.PLUGIN).all()
        assert np.abs(records["bend"] - records["setpoint_bend"]).max() < 0.01
    check_replay(tmp_path, MPC_PATH)


CALL_FAILURES = [
    ("1 / 0", "raised ZeroDivisionError"),
    ("self.output = 'text'", "expected 2 real numbers"),
    ("self.output[0] = float('nan')", "not a finite"),
]
PROCESS_FAILURES = [("os._exit(1)", "its process has exited"), ("", None)]


@pytest.mark.parametrize(
    "failures", [CALL_FAILURES, pytest.param(PROCESS_FAILURES, marks=pytest.mark.slow)], ids=["call", "process"]
)
def test_failures_fall_back_until_the_next_enable(make_virtual_lab, plugin_path, failures):
    settings = (f"continuum.plugin.file={plugin_path}", "continuum.plugin.rate_hz=250")
    lab = make_virtual_lab("sim-continuum", *settings).client()
    for statement, expected in failures:
        plugin_path.with_name("statement").write_text("")
        lab.enable()
        lab.sleep(0.35)
        assert lab.status().loops["continuum"].detail["controller"] == "plugin"
        plugin_path.with_name("statement").write_text(statement)
        lab.sleep(0.05)
        detail = lab.status().loops["continuum"].detail
        assert detail["controller"] == ("sdre" if expected else "plugin")
        assert expected in detail["fallback"] if expected else not detail["fallback"]
        assert lab.status().state == "ENABLED"
        lab.disable()
        lab.sleep(0.1)


@pytest.mark.slow
def test_result_on_virtual_clock_does_not_depend_on_speed(make_virtual_lab, plugin_path):
    results = []
    for statement in ("", "time.sleep(0.012)"):
        plugin_path.with_name("statement").write_text(statement)
        settings = (f"continuum.plugin.file={plugin_path}", "continuum.plugin.rate_hz=250")
        lab = make_virtual_lab("sim-continuum", *settings).client()
        watch = lab.watch("continuum")
        lab.enable()
        lab.continuum.move_jp([0, 0.1]).wait()
        results.append(watch.read())
    assert results[0].tobytes() == results[1].tobytes() and results[0]["source"][-1] == FeedbackSource.PLUGIN


@pytest.mark.slow
def test_load_error_is_reported(make_virtual_lab, plugin_path):
    with pytest.raises(InputError, match="has no class Other"):
        make_virtual_lab("sim-continuum", f"continuum.plugin={{file='{plugin_path}', name='Other', rate_hz=100}}")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("rate_hz=300", "must divide the loop's 1000 Hz"),
        ("delay_s=0.001", "needs plugin.rate_hz"),
        ("rate_hz=100, delay_s=0.011", "cannot exceed its period"),
        ("rate_hz=10, preview_count=11", "exceed 1 s"),
    ],
)
def test_bad_timing_is_refused(keys, expected):
    with pytest.raises(InputError, match=expected):
        load_rig("sim-continuum", [f"continuum.plugin={{file='{MPC_PATH}', {keys}}}"])


@pytest.mark.slow
@pytest.mark.processes
def test_real_time_run_of_a_python_plugin_replays_identically(plugin_path, tmp_path):
    plugin_path.with_name("statement").write_text(
        "end_s = time.thread_time() + 0.003\nwhile time.thread_time() < end_s: pass"
    )
    settings = [f"continuum.plugin.file={plugin_path}", *MPC_SETTINGS[1:], "daemon.watchdog_s=2"]
    settings += ["recording.min_free_gb=0", f"recording.folder={tmp_path / 'runs'}"]
    with launch.run_daemon("sim-continuum", settings) as daemon, steadyhand.Client(daemon.endpoint) as lab:
        lab.enable()
        lab.continuum.play(make_path(2)).wait()
    assert (steadyhand.load(tmp_path / "runs")["continuum"]["source"] == FeedbackSource.PLUGIN).any()
    plugin_path.with_name("statement").write_text("")
    check_replay(tmp_path / "runs", plugin_path)
