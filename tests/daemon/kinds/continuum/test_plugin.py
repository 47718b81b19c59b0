"""Calling a plug-in controller: its time limits, and the description of each failure."""

import numpy as np
import pytest

from steadyhand.configs.continuum import Plugin
from steadyhand.configs.errors import InputError
from steadyhand.daemon.kinds.continuum import plugin
from steadyhand.daemon.kinds.continuum.plugin import PluginController, SupervisedFeedback, TimeBudget
from steadyhand.models.continuum.controller import FallbackReason
from steadyhand.models.continuum.robot import Robot

pytestmark = pytest.mark.real_clock
PLUGIN_TEMPLATE = """import time
import numpy as np
class Controller:
    def __init__(self, robot):
        {constructor}
    def feedback(self, bend, rate, error, error_rate):
        if {condition}:
            {statement}
        return 0.25, 0.5
"""


@pytest.fixture
def call_plugin(tmp_path, monkeypatch):
    """Returns the controller's fields after one tick, with `overran` and the error message among them."""
    monkeypatch.setattr(plugin, "CALL_TIMEOUT_S", 0.3)

    def run_one_tick(statement, *, budget=TimeBudget.IGNORED, condition="bend[0]", constructor="pass"):
        path = tmp_path / "mine.py"
        path.write_text(PLUGIN_TEMPLATE.format(statement=statement, condition=condition, constructor=constructor))
        supervised = SupervisedFeedback(PluginController(Plugin(file=path), Robot()), 1, 0.0008, device_name="left")
        supervised.reset_state()
        controller = {
            "external_inputs": np.array([[1], [0], [1], [0]], complex),
            "external_moment": np.zeros(1, complex),
            "fallback_reason": FallbackReason.NONE,
        }
        overran = supervised.compute_feedback(controller, budget)
        return {**controller, "overran": overran, "error": supervised.error_message}

    return run_one_tick


def test_slow_call_overruns_only_in_real_time(call_plugin):
    untimed = call_plugin("time.sleep(0.02)")
    assert (untimed["fallback_reason"], untimed["overran"], untimed["external_moment"][0]) == (
        FallbackReason.NONE,
        False,
        0.25 + 0.5j,
    )
    for statement in ("time.sleep(0.02)", "while True: pass"):
        timed = call_plugin(statement, budget=TimeBudget.ENFORCED)
        assert (timed["fallback_reason"], timed["overran"]) == (FallbackReason.OVERRAN, True)


def test_call_that_never_returns_times_out_without_a_budget(call_plugin, tmp_path):
    result = call_plugin("while True: pass")
    assert result["fallback_reason"] == FallbackReason.OVERRAN
    assert result["error"] == f"feedback did not return within 0.3 s ({tmp_path}/mine.py, line 8)"


@pytest.mark.parametrize(("options", "line"), [({"condition": "True"}, 8), ({"constructor": "time.sleep(60)"}, 5)])
def test_start_up_that_never_returns_is_an_error(call_plugin, monkeypatch, options, line):
    monkeypatch.setattr(plugin, "START_TIMEOUT_S", 0.3)
    with pytest.raises(InputError, match=rf"did not return within 0.3 s \(.*mine.py, line {line}\)"):
        call_plugin("time.sleep(60)", **options)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("np.linalg.inv(np.zeros((2, 2)))", "LinAlgError: Singular matrix"), ("raise SystemExit", "SystemExit")],
)
def test_exception_is_described_by_type_message_file_and_line(call_plugin, tmp_path, statement, expected):
    result = call_plugin(statement, condition="True")
    assert (result["fallback_reason"], result["error"]) == (
        FallbackReason.RAISED,
        f"{expected} ({tmp_path}/mine.py, line 8)",
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("np.ones(3)", "an array of shape (3,): [1.0, 1.0, 1.0]"),
        ("np.array([1j, 2])", "an array of shape (2,): [1j, (2+0j)]"),
        ("None", "None of type NoneType"),
        ("0.5", "0.5 of type float"),
        ("'12'", "'12' of type str"),
        ("{0: 0.1, 1: 0.2}", "{0: 0.1, 1: 0.2} of type dict"),
    ],
)
def test_invalid_output_is_described_with_what_is_expected(call_plugin, output, expected):
    result = call_plugin(f"return {output}")
    assert np.isnan(result["external_moment"][0])
    assert result["error"] == f"feedback returned {expected}; expected 2 real numbers, the moment (x, y) in N·m"
