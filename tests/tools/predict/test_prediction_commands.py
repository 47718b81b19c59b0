import json

import numpy as np
import pytest
from click.testing import CliRunner

from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.scoring.markers import MarkerPositions
from steadyhand.models.tracks.generator import generate_track
from steadyhand.tools.cli import main
from steadyhand.tools.progress import ignore_progress
from steadyhand.tools.reproduce.servo.study import make_live_runner
from steadyhand.tools.tracks import load_track


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def heart_track_path(tmp_path):
    track = generate_track(25.2, 1)
    path = tmp_path / "=heart.csv"
    np.savetxt(path, np.column_stack([track.time_s + 7, track.position_m * 1e3]), "%.6f", ",", header="t,x,y,z")
    return path


@pytest.fixture
def short_training(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("steadyhand.tools.train.predictor_networks.Tcn.iterations", 150)


def test_predict_writes_forecast_per_sample_and_scores_written_rows(heart_track_path, tmp_path):
    result = run_cli("predict", heart_track_path, "--horizon", 0.2, "--output", tmp_path / "out.csv", "--json")
    input_rows = np.loadtxt(heart_track_path, delimiter=",")
    output_rows = np.genfromtxt(tmp_path / "out.csv", delimiter=",")[1:]
    assert (tmp_path / "out.csv").read_text().startswith("t,x,y,z\n7.000000,,,\n")
    np.testing.assert_allclose(output_rows[:, 0], input_rows[:, 0])
    assert np.isnan(output_rows[:, 1]).nonzero()[0].tolist() == [0, 1, 2, 3, 4]
    error_mm = np.sqrt(((output_rows - input_rows)[600:] ** 2).sum(axis=1).mean())
    assert json.loads(result.stdout)["rms_error_mm"] == pytest.approx(error_mm, abs=1e-5)


def test_predict_rejects_invalid_options_and_preserves_input_file(heart_track_path):
    original_bytes = heart_track_path.read_bytes()
    for options, expected_message in (
        (["--horizon", 200], "in seconds"),
        (["--output", heart_track_path], "overwrite"),
    ):
        result = run_cli("predict", heart_track_path, *options)
        assert (result.exit_code, heart_track_path.read_bytes()) == (2, original_bytes)
        assert expected_message in result.stderr


def test_train_rejects_non_onnx_output_path(heart_track_path, tmp_path):
    (other_path := tmp_path / "other.csv").write_text("last week's")
    result = run_cli("train", "predictor", heart_track_path, "--output", other_path)
    assert (result.exit_code, other_path.read_text()) == (2, "last week's") and "ends in .onnx" in result.stderr


@pytest.mark.slow
def test_predict_omits_forecasts_for_training_samples(heart_track_path, tmp_path, short_training):
    run_cli("predict", heart_track_path, "--method", "tcn", "--output", tmp_path / "out.csv")
    is_empty = np.isnan(np.genfromtxt(tmp_path / "out.csv", delimiter=",")[1:, 1])
    assert (is_empty[:604].all(), is_empty[604:].any()) == (True, False)


def test_predict_accepts_trained_onnx_file(heart_track_path, tmp_path, short_training):
    trained = json.loads(
        run_cli("train", "predictor", heart_track_path, "--output", tmp_path / "tcn.onnx", "--json").stdout
    )
    predicted = json.loads(run_cli("predict", heart_track_path, "--method", tmp_path / "tcn.onnx", "--json").stdout)
    for scores in (trained, predicted):
        assert scores["rms_error_mm"] < 0.5 * scores["hold_rms_error_mm"]
    assert trained["horizon_s"] == pytest.approx(7 / 25)


def test_load_track_reads_measured_tissue_motion_from_recording(make_virtual_lab, tmp_path):
    bench = make_virtual_lab("sim-teleop")
    track = generate_track(3, 1)
    client = bench.client()
    with record(bench, tmp_path) as recorder:
        client.enable()
        client.sleep(1)
        client.tissue.play(np.column_stack([track.time_s, track.position_m])).wait()
        client.sleep(1)
    measured_track = load_track(recorder.path, None, None)
    assert (measured_track.rate_hz, measured_track.duration_s) == pytest.approx((25, 3), abs=0.5)
    np.testing.assert_allclose(measured_track.position_m.std(axis=0), track.position_m.std(axis=0), atol=2e-4)


def test_distance_error_ignores_component_perpendicular_to_marker_offset():
    tissue_m = np.zeros((2, 3))
    offset_m = np.array([0.12323, 0, 0])
    markers = MarkerPositions(np.arange(2.0), tissue_m, offset_m + np.diag([1e-3, 1e-3, 0])[:2])
    np.testing.assert_allclose(markers.compute_distance_error_m(offset_m), [1e-3, 0], atol=5e-6)
    np.testing.assert_allclose(np.linalg.norm(markers.compute_error_m(offset_m), axis=1), 1e-3)


@pytest.mark.slow
def test_reproduce_trains_on_camera_data_and_writes_figures(heart_track_path, tmp_path, short_training):
    result = run_cli(
        "reproduce",
        "servo",
        heart_track_path,
        "--seeds",
        1,
        "--method",
        "tcn",
        "--output",
        tmp_path / "paper",
        "--json",
    )
    hold, tcn = json.loads(result.stdout)["table"]
    assert tcn["true_rms_mm"] < 0.5 * hold["true_rms_mm"]
    assert tcn["measured_rms_mm"] == pytest.approx(tcn["true_rms_mm"], abs=0.08)
    assert {"figure-10.png", "figure-11.pdf"} <= {path.name for path in (tmp_path / "paper").iterdir()}
    assert "\n'=heart,hold," in (tmp_path / "paper" / "table.csv").read_text()
    (note,) = (note for note in json.loads(result.stdout)["notes"] if "without the Gluon's vendor limits" in note)
    assert note in (tmp_path / "paper" / "notes.txt").read_text()


@pytest.mark.slow
def test_live_trials_exclude_operator_return_to_start_and_abort_on_stop(make_virtual_lab):
    client = make_virtual_lab("sim-teleop").client()
    track = generate_track(12, 1)  # the guard takes about 6 s to trust a forecast in full
    with pytest.raises(InputError, match="DISABLED"):
        make_live_runner(client)
    client.enable()
    start_rad = client.arm.setpoint_js().position
    bench = make_live_runner(client)
    held, adaptive = (bench(track, name, 0, ignore_progress) for name in ("hold", "adaptive"))
    assert adaptive.measured.rms_error_m < 0.3 * held.measured.rms_error_m
    np.testing.assert_allclose(client.arm.setpoint_js().position, start_rad, atol=1e-6)
    client.stop()
    with pytest.raises(Refused, match="PAUSED"):
        bench(track, "hold", 0, ignore_progress)
