"""A failing controller falls back to the SDRE, and a hardware failure ends in the safe state with its cause."""

from pathlib import Path

import numpy as np
import pytest
from helpers.continuum_harness import ContinuumHarness
from onnx import TensorProto, helper, numpy_helper, save

from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused
from steadyhand.models.continuum.setpoint_filter import FeedbackSource
from steadyhand.models.continuum.student import DEFAULT_MODEL_PATH

EXAMPLE_PATH = Path(__file__).parents[4] / "examples" / "controller.py"
PLUGIN_TEMPLATE = """
import time
import numpy as np

class Controller:
    def __init__(self, robot):
        pass

    def feedback(self, bend, rate, error, error_rate):
        if bend[0] > 0.3:
            {failure}
        return -0.2 * error - 0.004 * error_rate
"""


def write_plugin(tmp_path, text):
    (tmp_path / "mine.py").write_text(text)
    return f"continuum.plugin.file={tmp_path / 'mine.py'}"


def test_example_controller_runs_without_fallback(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, f"continuum.plugin.file={EXAMPLE_PATH}", "continuum.rate_hz=500")
    harness.robot.move_jp([1, 0.8]).wait()
    assert (harness.status_detail["controller"], harness.status_detail["fallback"]) == ("plugin", None)
    assert harness.plant.bend == pytest.approx(0.8 * np.exp(1j), abs=0.004)


@pytest.mark.parametrize(
    ("failure", "expected_reason"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("raise SystemExit", "raised SystemExit"),
        ("return np.nan, 0", "not a finite, plausible moment"),
        ("return 1e9, 0", "not a finite, plausible moment"),
        ("return None", "not a finite, plausible moment"),
        ("return 0.2 * error", "error grew"),
        ("time.sleep(60)", "overran"),
        ("while True: pass", "overran"),
    ],
)
@pytest.mark.real_clock
def test_failing_plugin_falls_back_without_tension_step(
    make_virtual_lab, tmp_path, monkeypatch, failure, expected_reason
):
    monkeypatch.setattr("steadyhand.daemon.kinds.continuum.plugin.CALL_TIMEOUT_S", 0.3)
    harness = ContinuumHarness(make_virtual_lab, write_plugin(tmp_path, PLUGIN_TEMPLATE.format(failure=failure)))
    trace = harness.start_trace()
    goal = harness.robot.move_jp([0, 0.5], duration_s=1.5)
    trace.collect_records(2.5)
    assert goal.wait(0)
    assert harness.status_detail["controller"] == "sdre"
    assert expected_reason in harness.status_detail["fallback"]
    [switch] = np.flatnonzero(np.diff(trace.records["source"]))
    assert trace.setpoint[switch].real > 0.25
    assert trace.tension_n[switch + 1] == pytest.approx(trace.tension_n[switch], abs=1e-9)
    assert np.abs(trace.bend - trace.setpoint).max() < 0.15

    harness.client.disable()
    harness.client.sleep(4)
    harness.client.enable()
    harness.client.sleep(0.1)
    assert harness.status_detail["controller"] == "plugin"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("def (", "SyntaxError"), ("x = 1", "no class Controller"), ("class Controller: ...", "feedback method")],
)
def test_invalid_plugin_is_reported_at_start_up(make_virtual_lab, tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"mine\.py.*{cause}"):
        make_virtual_lab("sim-continuum", write_plugin(tmp_path, text))


@pytest.mark.parametrize("last_operator", ["Identity", "Sin"])
def test_third_party_onnx_controller_runs_without_fallback(make_virtual_lab, tmp_path, last_operator):
    gains = np.kron([[0], [0], [-0.2], [-0.004]], np.eye(2)).astype(np.float32)
    io_tensors = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])] for name, size in (("x", 8), ("u", 2))
    ]
    nodes = [helper.make_node("MatMul", ["x", "k"], ["y"]), helper.make_node(last_operator, ["y"], ["u"])]
    graph = helper.make_graph(nodes, "pd", *io_tensors, [numpy_helper.from_array(gains, "k")])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "pd.onnx")
    harness = ContinuumHarness(make_virtual_lab, f"continuum.control.model={tmp_path / 'pd.onnx'}")
    harness.robot.move_jp([0, 0.4]).wait()
    assert (harness.status_detail["controller"], harness.status_detail["fallback"]) == ("network", None)


@pytest.mark.parametrize(
    ("settings", "expected_reason"),
    [((), "no network for this rig"), ((f"continuum.control.model={DEFAULT_MODEL_PATH}",), "length_m is 0.2")],
)
def test_robot_mismatch_falls_back_to_sdre_with_reason(make_virtual_lab, settings, expected_reason):
    harness = ContinuumHarness(make_virtual_lab, "continuum.backbone.length_m=0.25", *settings)
    assert harness.status_detail["controller"] == "sdre"
    assert expected_reason in harness.status_detail["fallback"]


def test_network_falls_back_outside_training_range_and_recovers(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.limits.bend_rad=2.2")
    trace = harness.start_trace()
    harness.robot.move_jp([0, 2.1]).wait()
    assert "training range" in harness.status_detail["fallback"]
    harness.robot.move_jp([0, 1.0]).wait()
    assert (harness.status_detail["controller"], harness.status_detail["fallback"]) == ("network", None)
    sources = trace.collect_records(0.01).records["source"]
    assert sources[np.flatnonzero(np.diff(sources)) + 1].tolist() == [FeedbackSource.SDRE, FeedbackSource.NETWORK]
    assert np.abs(trace.bend - trace.setpoint).max() < 0.01


def test_non_finite_sdre_output_holds_last_moment(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.control.controller=sdre")
    harness.robot.move_jp([0, 0.4]).wait()
    harness.virtual_lab.runners["continuum"].step._controller["weights"] = np.nan
    trace = harness.start_trace().collect_records(0.2)
    assert harness.status_detail["controller"] == "hold"
    assert np.ptp(trace.tension_n, axis=0).max() == 0
    assert np.abs(trace.bend - 0.4).max() < 0.03


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("unplugged", "unplugged"),
        ("silent", "nothing new"),
        ("frozen encoders", "frozen"),
        ("broken tendon", "broken"),
        ("dead motor", "slack|load"),
    ],
)
def test_hardware_failure_is_reported_and_recoverable(make_virtual_lab, rig, failure, cause):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 0.2]).wait()
    trace = harness.start_trace()
    goal = harness.robot.move_jp([0, 0.8], duration_s=3)
    harness.driver.fail(failure)
    with pytest.raises(Refused, match=cause):
        goal.wait()
    trace.collect_records(3)
    assert harness.client.status().state == "FAULT"
    assert np.abs(trace.bend).max() < 1.2
    assert np.abs(harness.plant.wound_m).max() < 0.02  # no spool ran away

    harness.driver.fail(None)
    harness.client.sleep(3)
    harness.client.enable()
    harness.robot.move_jp([2, 0.3]).wait()


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-geared"])
@pytest.mark.parametrize("duration_s", [None, 6])
def test_frozen_encoders_are_detected_within_bounded_travel(make_virtual_lab, rig, duration_s):
    harness = ContinuumHarness(make_virtual_lab, rig=rig)
    harness.robot.move_jp([0, 0.2]).wait()
    harness.robot.move_jp([0, 1.2], duration_s)
    harness.client.sleep(0.3)
    trace = harness.start_trace()
    frozen_bend_rad = abs(harness.plant.bend)
    harness.driver.fail("frozen encoders")
    trace.collect_records(2)
    assert "frozen" in harness.fault_cause
    assert np.abs(trace.bend).max() < frozen_bend_rad + 0.2


@pytest.mark.parametrize(
    ("rig", "settings"),
    [
        ("sim-geared", ()),
        ("sim-geared", ("sim.friction_factor=0.7",)),
        ("sim-geared", ("rate_hz=100", "control.delay_s=0.02", "sim.command_delay_s=0.019")),
        ("sim-continuum", ("motors.counts_per_turn=512",)),
        ("sim-continuum", ("base_rpy_rad=[0, 1.57, 0]", "tip_mass_kg=0.01")),
    ],
)
def test_stiction_delay_and_coarse_counts_cause_no_frozen_encoder_fault(make_virtual_lab, rig, settings):
    harness = ContinuumHarness(make_virtual_lab, *(f"continuum.{setting}" for setting in settings), rig=rig)
    for plane in np.arange(0, 6, 0.9):
        harness.robot.move_jp([plane, 0.5]).wait()
        harness.robot.move_jr([0, 0.004], duration_s=1).wait()
        harness.robot.move_jr([0, -0.004]).wait()
        harness.client.sleep(1)
        harness.robot.servo_jp([plane + 3, 1])
        harness.client.sleep(0.5)
    assert harness.fault_cause is None


@pytest.mark.parametrize("bend", [0, 0.2, -0.8])
def test_broken_tendon_releases_remaining_tendons(make_virtual_lab, bend):
    harness = ContinuumHarness(make_virtual_lab)
    harness.robot.move_jp([0, bend]).wait()
    trace = harness.start_trace()
    harness.driver.fail("broken tendon")
    trace.collect_records(12)
    assert "broken" in harness.fault_cause
    assert np.abs(trace.bend).max() < abs(bend) + 0.2
    assert not trace.tension_n[-1].any()


def test_small_load_is_compensated_and_large_load_faults(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab)
    harness.plant.set_external_moment(0.004j)
    harness.client.sleep(1.5)
    assert abs(harness.plant.bend) < 0.002
    harness.driver.fail("pushed")
    harness.client.sleep(0.5)
    assert harness.fault_cause


def test_enable_winds_in_slack_first(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.sim.slack_m=0.004", rig="sim-geared")
    assert harness.status_detail["mode"] == "tensioning"
    harness.robot.move_jp([1, 0.3]).wait()
    assert harness.plant.bend == pytest.approx(0.3 * np.exp(1j), abs=0.005)


def test_reversed_spool_faults_before_unwinding(make_virtual_lab):
    harness = ContinuumHarness(make_virtual_lab, "continuum.sim.directions=[1, -1, 1]", rig="sim-geared")
    harness.client.sleep(4)
    assert "wrong way" in harness.fault_cause
    assert np.abs(harness.plant.wound_m).max() < 0.01
