"""The scores of a continuum robot's tip that follows, against errors that are computed here from the truth."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.mounted_rigs import load_mounted_rig
from scipy.spatial.transform import Rotation

import steadyhand
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.mounting import compute_start_flange_pose
from steadyhand.tools.cli import main
from steadyhand.tools.report.scoring import score_trials
from steadyhand.tools.report.trials import select_trials

SCRIPTED_OPERATOR = "stylus.sim.motion_m=0.015"
TIME_S = np.linspace(0, 1, 26)
TRACK = np.column_stack([TIME_S, np.outer(1 - np.cos(2 * np.pi * TIME_S), [0.001, -0.0005, 0.0005])])


def invoke_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def record_following(directory, rig, robot_names):
    """Record a trial for each robot, in which it follows while the tissue plays."""
    with VirtualLab(rig) as virtual, record(virtual, directory):
        lab = virtual.client()
        lab.enable()
        for name in robot_names:
            lab.sleep(0.5)
            lab.trial(name)
            goal = lab[name].follow("hold")
            lab.tissue.play(TRACK).wait()
            lab.sleep(0.1)
            goal.cancel()
        lab.disable()
    return steadyhand.load(directory)


def compute_true_error_mm(recording, robot_name, intervals):
    def interpolate_truth(name, field, time_s):
        truth = recording[f"truth/{name}"]
        truth_s = (truth["stamp_ns"] - recording.start_ns) * 1e-9
        return np.column_stack([np.interp(time_s, truth_s, axis) for axis in truth[field].T])

    ((start_s, end_s),) = intervals
    ticks = recording[robot_name]
    engaged_ns = ticks["guide"]["engaged_ns"][ticks["time_s"].searchsorted(start_s)]
    time_s = np.r_[(engaged_ns - recording.start_ns) * 1e-9, np.arange(start_s, end_s, 0.001)]
    offsets_m = interpolate_truth("continuum", "tip_m", time_s) - interpolate_truth("tissue", "marker_m", time_s)
    stylus = recording["stylus"]
    command_s = time_s[1:] - (0.2 if robot_name == "arm" else 0.0)  # the arm's latency
    operator_m = np.transpose(
        [np.interp(command_s, stylus["time_s"], axis) for axis in stylus["operator"]["offset_m"].T]
    )
    assert np.abs(operator_m).max() > 0.0002
    offsets_m[1:] -= operator_m
    return 1e3 * np.sqrt(np.mean(np.sum((offsets_m[1:] - offsets_m[0]) ** 2, axis=1)))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    rig = load_mounted_rig(SCRIPTED_OPERATOR)
    port_m = compute_start_flange_pose(rig.arm)[:3] @ [0, 0, rig.continuum.base_position_m[2] / 2, 1]
    rig = rig.copy_with_settings({"arm.remote_centre.position_m": port_m.tolist()})
    return record_following(tmp_path_factory.mktemp("mounted"), rig, ["continuum", "arm"])


@pytest.fixture(scope="module")
def scores(recording):
    return {score.trial.name: score for score in score_trials(select_trials([recording.path]))}


@pytest.mark.parametrize("name", ["continuum", "arm"])
def test_true_and_measured_errors_are_those_of_tip_whichever_robot_follows(recording, scores, name):
    assert scores[name].failure is None
    subject = scores[name].subjects["arm"]
    expected_mm = compute_true_error_mm(recording, name, subject.intervals)
    assert expected_mm > 0.1
    assert subject.scored_metrics["true_rms_mm"] == pytest.approx(expected_mm, rel=0.02)
    assert subject.scored_metrics["measured_rms_mm"] == pytest.approx(expected_mm, abs=0.2)
    assert scores[name].subjects["continuum"].scored_metrics["true_tip_rms_mm"] < 0.5  # the flange has moved 2 mm


def test_port_distance_is_that_of_true_shaft(recording, scores):
    rig = load_mounted_rig()
    truth = recording["truth/arm"]
    attitudes = Rotation.from_quat(truth["attitude"])
    axes = attitudes.apply([0, 0, 1])
    flanges_m = truth["marker_m"] - attitudes.apply(rig.arm.marker_m)
    nominal_port_m = np.array(recording.rig["arm"]["remote_centre"]["position_m"])
    true_port_m = flanges_m[0] + axes[0] * (axes[0] @ (nominal_port_m - flanges_m[0]))  # the shaft starts in the port
    trial = scores["arm"].trial
    is_in_trial = (truth["time_s"] >= trial.start_s) & (truth["time_s"] < trial.end_s)
    metrics = scores["arm"].subjects["arm"].scored_metrics
    for key, port_m in (("true_port_peak_mm", true_port_m), ("nominal_port_peak_mm", nominal_port_m)):
        expected_mm = 1e3 * np.linalg.norm(np.cross(flanges_m - port_m, axes), axis=1)[is_in_trial].max()
        assert metrics[key] == pytest.approx(expected_mm, abs=0.03)


def test_recording_replays_exactly_and_exports_flange(recording, tmp_path):
    assert json.loads(invoke_command("replay", recording.path, "--json"))["identical"]
    invoke_command("export", recording.path, "--topic", "arm", "--output", tmp_path / "run")
    assert "flange.measured_m" in next((tmp_path / "run").glob("*.csv")).read_text().partition("\n")[0]


@pytest.mark.slow
def test_fixed_base_robot_is_scored_under_camera(tmp_path):
    settings = "continuum.base_position_m=[0.4, 0, 0.26]", "continuum.base_rpy_rad=[3.1416, 0, 0]"
    rig = load_mounted_rig(SCRIPTED_OPERATOR, *settings).copy_with_settings({"continuum.mounted_on": None, "arm": None})
    recording = record_following(tmp_path, rig, ["continuum"])
    part = json.loads(invoke_command("report", recording.path, "--output", tmp_path / "r.html", "--json"))["parts"][-1]
    span = part["following"]["scored_span"]
    expected_mm = compute_true_error_mm(recording, "continuum", [(span["start_s"], span["end_s"])])
    assert part["following"] == part["camera"]
    assert part["following"]["scored"]["true_rms_mm"] == pytest.approx(expected_mm, rel=0.01)


@pytest.mark.slow
@pytest.mark.processes
def test_simulate_reports_arm_alone_beside_combined_error():
    servo = json.loads(invoke_command("simulate", "sim-macro-micro", "--duration", 12, "--json"))["servo"]
    assert servo["rms_error_mm"] < servo["arm_alone_rms_error_mm"]
    assert servo["rms_error_mm"] < servo["uncompensated_rms_error_mm"]
    assert servo["max_port_distance_mm"] < 0.5
