import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.scoring.markers import compute_true_positions
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track
from steadyhand.tools.cli import main
from steadyhand.tools.experiment import run
from steadyhand.tools.experiment.baselines import make_baseline_rig


@pytest.mark.slow
def test_in_vivo_recording_meets_targets_of_both_papers(data_directory):
    rig = load_rig("sim-lab")
    track = read_track(data_directory / "heart/invivo.csv")
    scores = run.simulate_experiments(rig, track).convert_to_dict()
    baseline_scores = run.simulate_experiments(make_baseline_rig(rig), track).convert_to_dict()
    assert scores["continuum"]["rms_error_mrad"] < 1
    assert scores["continuum"]["network_share"] > 0.99
    assert scores["servo"]["scored_from_s"] == pytest.approx(24)
    assert scores["servo"]["rms_error_mm"] < baseline_scores["servo"]["rms_error_mm"] / 2


def record_experiments(directory, rig, track, seed=0):
    with (
        VirtualLab(rig.copy_with_settings({"recording.min_free_gb": 0}), seed) as virtual_lab,
        record(virtual_lab, directory),
    ):
        run.run_experiments(virtual_lab.client(), rig, track)
    return steadyhand.load(directory)


def test_arm_lags_track_by_about_200_ms_without_prediction(tmp_path):
    recording = record_experiments(tmp_path, make_baseline_rig(load_rig("sim-teleop")), generate_track(6, 3))
    delay_s = recording.rig["arm"]["sim"]["delay_s"]
    markers = compute_true_positions(
        recording["arm"], recording["truth/arm"], recording["truth/tissue"], delay_s, recording.start_ns
    )
    offset_m = (markers.tool_m - markers.tissue_m)[np.argmax(markers.time_s > 1)]
    is_in_window = (markers.time_s > 3.5) & (markers.time_s < 7.2)

    def compute_residual_m(delay_s):
        earlier = [
            np.interp(markers.time_s[is_in_window] - delay_s, markers.time_s, axis) for axis in markers.tissue_m.T
        ]
        return np.linalg.norm(markers.tool_m[is_in_window] - offset_m - np.transpose(earlier))

    # Holding a frame for 40 ms and crossfading to the next add up to 40 ms more.
    assert 0.2 <= min(np.arange(0.1, 0.4, 0.005), key=compute_residual_m) <= 0.245


@pytest.mark.slow
def test_seed_determines_run(tmp_path):
    rig = load_rig("sim-lab")
    track = generate_track(1.5, 0)
    first, repeated, other = (record_experiments(tmp_path, rig, track, seed) for seed in (1, 1, 2))
    assert np.array_equal(first["truth/arm"], repeated["truth/arm"])
    assert np.array_equal(first["truth/continuum"], repeated["truth/continuum"])
    assert not np.array_equal(first["truth/arm"], other["truth/arm"])


def test_simulate_prints_one_json_document():
    result = CliRunner().invoke(main, ["simulate", "sim-continuum", "--duration", "3", "--json"])
    assert json.loads(result.stdout)["continuum"]["rms_error_mrad"] < 1


def test_track_note_names_file_once(tmp_path):
    np.savetxt(path := tmp_path / "timeless.csv", 1e3 * generate_track(0.5).position_m, delimiter=",")
    result = CliRunner().invoke(main, ["simulate", "--track", str(path)])  # too short to run
    assert result.stderr.splitlines()[0].count("timeless.csv") == 1 and "--rate" in result.stderr


def test_help_of_offline_command_imports_no_large_library():
    names = "demo,simulate,predict,report,replay,export,dashboard,train controller,train predictor,reproduce servo"
    script = (
        "import sys; from steadyhand.tools.cli import main\n"
        "for name in sys.argv[1:]: main([*name.split(), '--help'], standalone_mode=False)\n"
        "assert not {'numba', 'scipy', 'onnx', 'matplotlib', 'torch', 'cv2', 'aiohttp'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script, *names.split(","), "reproduce continuum"], check=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("simulate --track absent.csv", "absent.csv: No such file"),
        ("simulate --duration nan", "not a finite number"),
        ("simulate --duration 1e9", "--duration must be"),
        ("simulate sim-continuum --track a.csv", "--track needs"),
        ("simulate --set arm.ratehz=5", "did you mean arm.rate_hz"),
        ("demo --set camera.driver=mindvision", "camera"),
        ("move arm", "Give either GOAL"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, expected):
    result = CliRunner().invoke(main, arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr
