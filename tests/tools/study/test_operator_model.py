"""Tasks done by the operator model on the virtual clock."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers.task_studies import SHORT_TASK, write_task_study

from steadyhand.configs.errors import InputError
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.study import trial
from steadyhand.tools.study.plan import load_study
from steadyhand.tools.study.task_trial import make_condition_setup
from steadyhand.tools.study.tasks import execution
from steadyhand.tools.study.tasks.operator_model import OperatorModel

SHIPPED_STUDY = Path(__file__).parents[3] / "examples/studies/operator.toml"
BROKEN_PREDICTOR = """
import numpy as np
from steadyhand.models.prediction.curve import LEADS_S

class Broken:
    def __init__(self, rate_hz):
        self.reset()

    def reset(self):
        self.count = 0

    def update(self, stamp_ns, position_m):
        self.count += 1
        if self.count > 20:
            raise ValueError("defect")
        return np.tile(position_m, (len(LEADS_S), 1))
"""
STILL_TISSUE = "[track]\nheart_m = 0.0\nbreath_m = 0.0\n"


def run_trials(study, seed=0):
    return [trial.run_trial(condition, seed, ignore_progress) for condition in study.conditions]


def run_with_callback(condition, make_callback):
    """`make_callback` receives the client and the setup. Returns the outcome."""
    setup = make_condition_setup(condition, condition.rig)
    with VirtualLab(condition.rig) as virtual_lab:
        client = virtual_lab.client()
        client.enable()
        client.hand([0, 0, 0])
        follow_options = condition.options.follow.model_dump()
        return execution.run_task(
            client, setup, condition.make_track(0), follow_options, 0, make_callback(client, setup)
        )


def record_instances(base, instances):
    class Recorded(base):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            instances.append(self)

    return Recorded


def test_trial_is_labelled_as_model_and_repeats_for_its_seed(tmp_path):
    study = write_task_study(tmp_path)
    (result,) = run_trials(study)
    assert result.status == "completed"
    assert result.labels == {"operator": "model", "measured_by": "truth"}
    assert "model of the operator" in trial.describe_provenance(study)
    assert run_trials(study) == [result]
    assert run_trials(study, seed=1)[0].measures != result.measures


@pytest.mark.parametrize("source", ["truth", "sensors", "encoders"])
def test_error_of_resting_tool_is_that_of_track_and_timeout_is_reported(tmp_path, monkeypatch, source):
    task = 'kind = "touch"\npoints_m = [[0.001, 0]]\nradius_m = 0.02\ndwell_s = 10\nwarm_up_s = 0\ntimeout_s = 2'
    tables = "[follow]\ncompensate = false\n" + '[conditions]\n"servo.tool_ball_m" = [0.0]' * (source == "encoders")
    (condition,) = write_task_study(tmp_path, tables, task).conditions
    if source != "truth":
        monkeypatch.setattr(execution.TruthObserver, "is_available", lambda setup: False)
    outcome = run_with_callback(condition, lambda client, setup: lambda now_s, view: None)
    track = condition.make_track(0)
    distances_m = np.linalg.norm(track.position_m - track.position_m[0] + [0.001, 0, 0], axis=1)
    assert outcome.measured_by == ("truth" if source == "truth" else "sensors")
    assert outcome.has_timed_out
    assert outcome.measures["time_s"] == 2
    assert outcome.measures["rms_error_mm"] == pytest.approx(1e3 * np.sqrt(np.mean(distances_m[:45] ** 2)), rel=0.05)


def test_hand_waits_for_reaction_time_and_delayed_view(tmp_path):
    tables = '[operator]\nreaction_time_s = 0.4\nvariation = 0\n[conditions]\n"stylus.link.delay_s" = [0.2]\n'
    task = SHORT_TASK.replace("warm_up_s = 0", "warm_up_s = 0.1").replace("timeout_s = 4", "timeout_s = 1")
    (condition,) = write_task_study(tmp_path, tables + STILL_TISSUE, task).conditions
    samples = []

    def make_callback(client, setup):
        model = OperatorModel(client, setup, condition.options.operator, 0)

        def on_view(now_s, view):
            model.update_hand(now_s, view)
            samples.append((now_s, client.newest("hand")["position_m"].any()))

        return on_view

    run_with_callback(condition, make_callback)
    onset_s = next(time_s for time_s, has_moved in samples if has_moved) - samples[0][0]
    assert onset_s == pytest.approx(0.1 + 0.2 + 0.4, abs=0.025)


@pytest.mark.slow
def test_model_uses_clutch_and_operator_frame(tmp_path):
    task = SHORT_TASK.replace("[0.004, 0]", "[0, 0.012]").replace("timeout_s = 4", "timeout_s = 6")
    tables = STILL_TISSUE + '[conditions]\n"stylus.scale" = [0.1]\n"stylus.yaw_rad" = [2.0]'
    assert run_trials(write_task_study(tmp_path, tables, task))[0].status == "completed"


@pytest.mark.slow
def test_model_holds_force_and_sensor_agrees_with_truth(tmp_path, monkeypatch):
    task = 'kind = "hold_force"\nhold_s = 1\nwarm_up_s = 0\ntimeout_s = 15'
    study = write_task_study(tmp_path, STILL_TISSUE, task, "sim-contact")
    sensor_measures = {}
    compute_errors = execution._compute_errors
    observers = []
    monkeypatch.setattr(execution, "SensorObserver", record_instances(execution.SensorObserver, observers))

    def compute_both_errors(setup, task, truth):
        sensor_measures.update(compute_errors(setup, task, observers[0]))
        return compute_errors(setup, task, truth)

    monkeypatch.setattr(execution, "_compute_errors", compute_both_errors)
    (result,) = run_trials(study)
    assert (result.status, result.labels["measured_by"]) == ("completed", "truth")
    assert 0.8 < result.measures["peak_force_n"] < 1.2
    assert 0 < result.measures["rms_force_error_n"] < 0.2
    # Four times the force sensor's noise, and the camera's noise on two markers.
    for name, tolerance in {"peak_force_n": 0.02, "rms_force_error_n": 0.02, "rms_error_mm": 0.15}.items():
        assert sensor_measures[name] == pytest.approx(result.measures[name], abs=tolerance)


@pytest.mark.parametrize(
    ("task", "rig", "message"),
    [
        ('kind = "hold_force"', "sim-teleop", "needs contact"),
        ('kind = "touch"', "sim-surface", r"\[stylus\]"),
        ('kind = "touch"\npoints_m = [[0.1, 0]]\n[settings]\n"arm.clearance_m" = 0.03', "sim-teleop", "clearance_m"),
    ],
)
def test_impossible_task_is_refused_before_any_trial(tmp_path, task, rig, message):
    path = tmp_path / "task.toml"
    path.write_text(f'rig = "{rig}"\n[task]\n{task}')
    with pytest.raises(InputError, match=message):
        trial.check_condition(load_study(path).conditions[0])


@pytest.mark.slow
def test_failing_predictor_is_reported_as_warning(tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN_PREDICTOR)
    (result,) = run_trials(write_task_study(tmp_path, '[conditions]\n"servo.predictor" = ["broken.py:Broken"]'))
    assert "defect" in result.warnings[0]


def test_track_that_ends_before_timeout_is_refused(tmp_path):
    (condition,) = write_task_study(tmp_path, "[conditions]\nduration_s = [3]").conditions
    with pytest.raises(InputError, match="the track lasts 3 s"):
        trial.check_condition(condition)


def test_shipped_study_needs_no_external_data():
    study = load_study(SHIPPED_STUDY)
    assert {condition.options.follow.compensate for condition in study.conditions} == {False, True}
    assert not any(condition.file_track for condition in study.conditions)


@pytest.mark.slow
def test_compensation_reduces_error_and_peak_force_in_shipped_study():
    results = run_trials(load_study(SHIPPED_STUDY), seed=100)
    for uncompensated, compensated in itertools.batched(results, 2, strict=True):
        assert compensated.status == "completed"
        for measure in ("rms_error_mm", "peak_force_n"):
            assert compensated.measures[measure] < uncompensated.measures[measure]
