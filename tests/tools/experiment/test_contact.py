import json

import numpy as np
import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.cli import main
from steadyhand.tools.experiment import run
from steadyhand.tools.experiment.outcome import ExperimentOutcome
from steadyhand.tools.report.scoring import score_trials
from steadyhand.tools.report.trials import select_trials


def test_force_measures_are_of_true_force_in_scored_span(tmp_path):
    # The sensor's noise must not reach the measures.
    settings = ["recording.min_free_gb=0", "stylus.rate_hz=100", "sensor.sim.force_noise_n=0.015"]
    rig = load_rig("sim-contact", [*settings, "arm.contact.max_approach_speed_m_s=0.06"])
    with VirtualLab(rig) as virtual_lab, record(virtual_lab, tmp_path):
        run.run_experiments(virtual_lab.client(), rig, generate_track(2, 0))
    (score,) = score_trials(select_trials([tmp_path]))
    measures = ExperimentOutcome(score).convert_to_dict()["arm"]
    truth = steadyhand.load(tmp_path).read("truth/sensor")
    span = measures["scored_span"]
    errors_n = truth["normal_force_n"][(truth["time_s"] >= span["start_s"]) & (truth["time_s"] <= span["end_s"])] - 1
    assert span["duration_s"] == pytest.approx(1, abs=0.05)
    assert measures["rms_force_error_n"] == pytest.approx(np.sqrt(np.mean(errors_n**2)), rel=0.02)
    assert measures["peak_force_n"] == pytest.approx(np.linalg.norm(truth["force_n"], axis=1).max())
    assert truth["depth_m"][-1] < -0.02


@pytest.mark.slow
def test_simulate_scores_both_controllers_on_same_part_of_track(tmp_path):
    def simulate(*arguments):
        result = CliRunner().invoke(main, ["simulate", "sim-contact", "--json", *arguments])
        return json.loads(result.stdout)["arm"]

    forecast = simulate("--output", str(tmp_path))
    baseline = simulate("--set", "arm.contact.feedforward=false")
    assert forecast["scored_span"] == baseline["scored_span"]
    assert forecast["rms_force_error_n"] < baseline["rms_force_error_n"] / 2
    assert "True force error, RMS" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "report-figures" / "following-force.svg").exists()
