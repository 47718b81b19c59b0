"""`train controller` and `reproduce continuum`, as a user runs them."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.tendon_rig import build_continuum_model, design_gains
from steadyhand.models.continuum.student import CONTROLLER_KIND, get_default_model_path, load_student
from steadyhand.models.network.model_file import read_model
from steadyhand.tools.cli import main
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.reproduce.continuum.live import run_live_comparison
from steadyhand.tools.reproduce.continuum.results import write_live_results


@pytest.fixture
def run_cli():
    pytest.importorskip("torch")
    return lambda *arguments: CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.mark.slow
def test_trained_network_controls_its_rig(run_cli, make_virtual_lab, tmp_path):
    uneven = "continuum.tendons.angles_rad=[0, 1.4, 3.0, 4.2]"
    path = tmp_path / "new" / "mine.onnx"
    result = run_cli("train", "controller", "sim-geared", "--set", uneven, "--steps", 1000, "--output", path, "--json")
    assert result.exit_code == 0, result.output
    metadata = read_model(path, CONTROLLER_KIND).metadata
    assert metadata["frame"] == "base"  # geared motors on uneven tendons have no symmetry to use
    assert metadata["robot"]["tendon_angles_rad"] == [0, 1.4, 3.0, 4.2]
    assert metadata["scores"] == json.loads(result.stdout)["scores"]

    client = make_virtual_lab("sim-geared", uneven, f"continuum.control.model={path}").client()
    client.enable()
    client.continuum.move_jp([0.5, 0.35]).wait()
    assert client.status().loops["continuum"].detail["controller"] == "network"


@pytest.mark.slow
def test_failed_validation_keeps_old_model_file(run_cli, tmp_path):
    (path := tmp_path / "mine.onnx").write_bytes(b"last week's")
    result = run_cli("train", "controller", "sim-continuum", "--steps", 4, "--output", path)
    assert result.exit_code == 1
    assert "FAIL" in result.stdout and "was not written" in result.stderr
    assert path.read_bytes() == b"last week's"


@pytest.mark.parametrize(("name", "cause"), [("rig.toml", "ends in .onnx"), ("rig.toml/m.onnx", "cannot write")])
def test_invalid_output_path_is_rejected_before_training(run_cli, tmp_path, name, cause):
    (tmp_path / "rig.toml").write_text("")
    result = run_cli("train", "controller", "sim-continuum", "--output", tmp_path / name)
    assert result.exit_code == 2
    assert cause in result.stderr and "Training" not in result.stderr


@pytest.mark.slow
def test_without_torch_inference_works_and_training_names_missing_extra(tmp_path):
    script = """import sys; sys.modules["torch"] = None
from steadyhand.models.continuum import student
from steadyhand.tools.cli import main
print(student.Network(student.read_model(student.DEFAULT_MODEL_PATH, student.CONTROLLER_KIND)).engine)
main(["train", "controller", "--output", "m.onnx"])"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("numba\n", 2)
    assert "'.[train]'" in result.stderr


def test_onnxruntime_telemetry_is_disabled(tmp_path):
    script = "import steadyhand.models.network.session, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    result = subprocess.run([sys.executable, "-c", script], env={"HOME": tmp_path}, capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_quick_reproduction_writes_the_table_and_figures(run_cli, tmp_path):
    result = run_cli("reproduce", "continuum", "--quick", "--output", tmp_path, "--json")
    assert result.exit_code == 0, result.output
    rows = {(row["name"], row["output"]): row for row in json.loads(result.stdout)["table"]}
    assert len(rows) == 11 == len(list(csv.DictReader((tmp_path / "table-4.csv").read_text().splitlines())))
    assert rows["case 4", "torques"]["parameters"] == 2 * 4130  # the paper's counts
    assert rows["case 2", "torques"]["parameters"] == 2 * (26_953 + 51)  # which exclude a teacher's output layer
    for row in rows.values():  # even with 4 % of the training, each network tracks the circle
        assert 0 < row["mse_q1"] < 0.01 and 0 < row["mse_q2"] < 0.01
    assert {path.stem for path in tmp_path.glob("*.png")} == {f"figure-{number}" for number in range(5, 10)}


@pytest.mark.slow
def test_live_scores_each_controller_and_restores_the_daemon(make_virtual_lab, tmp_path):
    client = make_virtual_lab("sim-continuum", "continuum.control.controller=sdre").client()
    client.enable()
    runs = run_live_comparison(client, 3.0, ignore_progress)
    sdre, network = (run.score for run in runs)
    assert (sdre.controller, sdre.share, network.controller, network.share) == ("sdre", 1, "network", 1)
    assert 0 < sdre.rms_error_mrad < 1 and 0 < network.rms_error_mrad < 1
    assert 0 < network.mse_q2 < 6.525e-6
    assert (client.status().state, client.rig()["continuum"]["control"]["controller"]) == ("PAUSED", "sdre")
    assert all(path.stat().st_size for path in write_live_results(runs, "simulated", tmp_path))


@pytest.mark.slow
def test_live_scores_plugin_and_scores_tip_only_when_detected(make_virtual_lab, monkeypatch):
    monkeypatch.setattr(
        "steadyhand.daemon.loop.step.Step.has_time_budget", False
    )  # a busy machine would overrun its budget
    plugin = Path(__file__).parents[3] / "examples/controller.py"
    virtual_lab = make_virtual_lab("sim-lab", f"continuum.plugin.file={plugin}")
    client = virtual_lab.client()
    camera = virtual_lab.driver("servo").camera
    client.enable()

    def hide_tip_in_plugin_run(fraction, note):
        camera.fail("tip_hidden" if note.startswith("plugin") else None)

    sdre, network, plugin_score = (run.score for run in run_live_comparison(client, 3.0, hide_tip_in_plugin_run))
    assert (plugin_score.controller, plugin_score.share, plugin_score.fallback) == ("plugin", 1, None)
    assert 0 < plugin_score.rms_error_mrad < 2 and plugin_score.mse_q2 > 0
    assert 0 < sdre.tip_error_mm < 1 and 0 < network.tip_error_mm < 1 and plugin_score.tip_error_mm is None
    assert client.rig()["continuum"]["control"]["controller"] is None


def test_live_reports_network_fallback(make_virtual_lab):
    client = make_virtual_lab("sim-geared").client()
    client.enable()
    network = run_live_comparison(client, 2.5, ignore_progress)[1].score
    assert network.share == 0
    assert "no network for this rig" in network.fallback


def test_live_neither_enables_nor_resumes(make_virtual_lab):
    client = make_virtual_lab("sim-continuum").client()
    with pytest.raises(InputError, match=r"DISABLED.*steadyhand enable"):
        run_live_comparison(client, 3.0, ignore_progress)
    assert client.status().state == "DISABLED"
    client.enable()
    client.stop()
    with pytest.raises(InputError, match=r"PAUSED.*steadyhand resume"):
        run_live_comparison(client, 3.0, ignore_progress)
    assert client.status().state == "PAUSED"


def test_live_rejects_busy_robot(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    other_client = virtual_lab.client()
    other_client.enable()
    goal = other_client.continuum.move_jp([0, 0.3], 2.0)
    with pytest.raises(InputError, match="busy"):
        run_live_comparison(virtual_lab.client(), 3.0, ignore_progress)
    assert goal.wait()


def test_stop_aborts_live_run(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum")
    other_client = virtual_lab.client()
    other_client.enable()
    with pytest.raises(Refused):
        run_live_comparison(virtual_lab.client(), 3.0, lambda fraction, note: other_client.stop())
    assert other_client.status().state == "PAUSED"


def test_stop_between_controllers_aborts_live_run(make_virtual_lab, monkeypatch):
    virtual_lab = make_virtual_lab("sim-continuum")
    client = virtual_lab.client()
    other_client = virtual_lab.client()
    client.enable()
    tune = client.tune
    monkeypatch.setattr(client, "tune", lambda settings: (tune(settings), other_client.stop()))
    with pytest.raises(Refused, match="stopped between"):
        run_live_comparison(client, 3.0, ignore_progress)


@pytest.mark.parametrize("name", ["sim-lab", "sim-continuum", "sim-twin", "emulated-lab", "sim-three-segment"])
def test_built_in_rigs_match_their_networks(name):
    config = load_rig(name).continuum
    robot = build_continuum_model(config)
    path = config.control.model or get_default_model_path(robot.segment_count)
    student = load_student(path, robot, design_gains(config).weights)
    assert student.network.engine == "numba"
