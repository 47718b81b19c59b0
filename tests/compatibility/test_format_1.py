"""Files that release 0.1.0 wrote open whole. `expected.json` holds what that release read from them."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import loadmat

import steadyhand
from steadyhand.configs.arms import LatencyCalibration, TissueCalibration
from steadyhand.configs.camera import HandEyeCalibration, StereoCalibration
from steadyhand.configs.continuum import TendonCalibration
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import flatten_table, load_rig
from steadyhand.daemon.recording.columns import iterate_leaf_fields
from steadyhand.daemon.recording.mcap_reader import FORMAT_VERSION
from steadyhand.daemon.recording.replay import Replay
from steadyhand.hal.record_copy import copy_common_fields
from steadyhand.models.network.model_file import read_model
from steadyhand.models.prediction.registry import make_predictor
from steadyhand.tools.cli import main

DIRECTORY = Path(__file__).with_name("released") / "format_1"
RECORDING_PATH = DIRECTORY / "run.mcap"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8").replace("/tmp/bench", "DIRECTORY"))
EXPECTED_RUN = EXPECTED["recording"]
CHANGED_DEFAULTS = {
    "arm.max_tracking_error_rad",
    "tissue.max_tracking_error_rad",
    "stylus.sim.motion_m",
    "arm.elite.lookahead_s",
    "continuum.sim.noise_rad",
}
"""Each has its upgrade step in CHANGELOG.md."""


def compute_hash(data):
    return hashlib.sha256(data).hexdigest()[:16]


def run_cli(*arguments, exit_codes=(0,)):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in exit_codes, result.output
    return result.stdout


@functools.cache
def replay_loop(loop):
    """Return the recorded and the replayed records."""
    run = steadyhand.load(RECORDING_PATH)
    batch = Replay(run, loop).replay_records(run[loop])
    return batch.recorded, batch.replayed


def find_changed_values(model, expected):
    """Return `(expected, actual)` for each dotted key of `expected` that `model` lacks or has another value for."""
    actual = dict(flatten_table(json.loads(model.model_dump_json().replace(str(DIRECTORY), "DIRECTORY"))))
    pairs = {key: (value, actual.get(key, "missing")) for key, value in flatten_table(expected)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("name", EXPECTED["rigs"])
def test_rig_keeps_every_value(name):
    expected = {key: table for key, table in EXPECTED["rigs"][name].items() if table is not None}
    changes = find_changed_values(load_rig(DIRECTORY / f"{name}.toml"), expected)
    unused_driver_keys = {key for key, pair in changes.items() if pair == (None, "missing") and key.count(".") == 1}
    assert {key: changes[key] for key in changes.keys() - CHANGED_DEFAULTS - unused_driver_keys} == {}


@pytest.mark.parametrize(
    "calibration_class",
    [TendonCalibration, StereoCalibration, HandEyeCalibration, LatencyCalibration, TissueCalibration],
)
def test_calibration_keeps_every_value(calibration_class):
    name = calibration_class.KIND
    assert find_changed_values(calibration_class.load(DIRECTORY / f"{name}.toml"), EXPECTED["calibrations"][name]) == {}


@pytest.mark.parametrize("kind", ["controller", "predictor"])
def test_model_keeps_metadata(kind):
    assert read_model(DIRECTORY / f"{kind}.onnx", kind).metadata == EXPECTED["models"]["metadata"][kind]


def test_predictor_model_gives_released_forecast():
    predictor = make_predictor(str(DIRECTORY / "predictor.onnx"), 25.0).predictor
    for index, sample_m in enumerate(np.array(EXPECTED["models"]["samples_m"])):
        curve_m = predictor.update(index * 40_000_000, sample_m)
    assert curve_m == pytest.approx(np.array(EXPECTED["models"]["curve_m"]), abs=1e-6)


def test_rig_runs_with_its_calibrations_and_controller_model(make_virtual_lab):
    lab = make_virtual_lab(DIRECTORY / "bench.toml").client()
    lab.enable()
    lab.continuum.move_jp([0.0, 0.1]).wait()
    tick = lab.newest("continuum")
    assert (tick["source"], tick["trouble"]) == (1, 0)  # the network, with no fallback
    assert lab.newest("truth/continuum")["joints"][:2] == pytest.approx([0.1, 0.0], abs=0.005)
    assert lab.newest("arm")["latency_s"] == pytest.approx(0.042, abs=1e-3)


def test_recording_loads_as_released():
    run = steadyhand.load(RECORDING_PATH)
    hashes = {topic: compute_hash(str(run[topic].dtype).encode() + run[topic].tobytes()) for topic in run}
    assert hashes == EXPECTED_RUN["topics"]
    assert compute_hash(json.dumps(run.events).encode()) == EXPECTED_RUN["events"]
    assert compute_hash(json.dumps(run.rig).encode()) == EXPECTED_RUN["rig"]
    assert (run.info, run.files) == (EXPECTED_RUN["info"], EXPECTED_RUN["files"])
    assert {name: [start_s, min(end_s, run.end_s)] for name, (start_s, end_s) in run.trials.items()} == (
        EXPECTED_RUN["trials"]
    )
    assert run.complete and not run.lost and not run.losses and not list(run.frames())
    assert all(run.file(name) == (DIRECTORY / Path(name).name).read_bytes() for name in run.files)


def test_recording_members_select_same_rows():
    run = steadyhand.load(RECORDING_PATH)
    start_s, end_s = EXPECTED_RUN["trials"]["first"]
    time_s = run["arm"]["time_s"]
    expected = time_s[(start_s <= time_s) & (time_s < end_s)]
    for span in (
        run.span(start_s, end_s),
        steadyhand.load(RECORDING_PATH, trial="first"),
        steadyhand.load(RECORDING_PATH, start_s=start_s, end_s=end_s),
    ):
        scanned = [batch for _, batch in span.scan({"arm": ["powered"]})]
        for batches in ([span.read("arm", ["powered"])], list(span.chunks("arm", ["powered"])), scanned):
            assert np.array_equal(np.concatenate(batches)["time_s"], expected)


def test_recording_exports_as_released(tmp_path):
    for output in ("csv", "run.mat", "run.npz"):
        run_cli("export", RECORDING_PATH, "--output", tmp_path / output)
    assert {path.name: compute_hash(path.read_bytes()) for path in (tmp_path / "csv").iterdir()} == EXPECTED_RUN["csv"]
    variables = loadmat(tmp_path / "run.mat")
    assert {name: compute_hash(variables[name].tobytes()) for name in EXPECTED_RUN["mat"]} == EXPECTED_RUN["mat"]
    with np.load(tmp_path / "run.npz") as arrays:
        for topic, expected in EXPECTED_RUN["topics"].items():
            assert compute_hash(str(arrays[topic].dtype).encode() + arrays[topic].tobytes()) == expected


def test_recording_reports_released_measures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = json.loads(run_cli("report", RECORDING_PATH, "--json"))["parts"]
    expected_parts = EXPECTED_RUN["report"]["parts"]
    for part, expected in zip(parts, expected_parts, strict=True):
        for key in ("name", "start_s", "end_s", "setting", "loops"):
            assert part[key] == expected[key]
    # The continuum robot is PAUSED during the first trial, and reports now omit that time.
    for index, section in ((1, "following"), (2, "continuum")):
        expected = expected_parts[index][section]["whole"]
        assert {key: parts[index][section]["whole"][key] for key in expected} == pytest.approx(expected)


def test_recording_replays_every_tick():
    """The exit status may be 1, because control laws have changed and processors round differently."""
    loops = json.loads(run_cli("replay", RECORDING_PATH, "--json", exit_codes=(0, 1)))["loops"]
    for name, expected in EXPECTED_RUN["replay"].items():
        assert (loops[name]["ticks"], loops[name]["skipped"], loops[name]["raised"]) == (expected["ticks"], 0, [])


@pytest.mark.parametrize(
    ("loop", "field", "tolerance"),
    [
        ("continuum", "bend", 1e-9),
        ("continuum", "setpoint_bend", 0.002),  # moves are planned slightly slower; see CHANGELOG.md
        ("continuum", "command.tension_n", 0.2),  # its control law has changed; see CHANGELOG.md
        ("servo", "servo.tissue_m", 1e-9),
        ("arm", "command.position_rad", 1e-9),
        ("stylus", "operator.offset_m", 1e-9),
        ("tissue", "command.position_rad", 1e-9),
    ],
)
def test_replayed_output_matches_released(loop, field, tolerance):
    recorded, replayed = (dict(iterate_leaf_fields(records))[field] for records in replay_loop(loop))
    assert np.ptp(recorded, axis=0).max() > 2 * tolerance
    assert np.abs(replayed - recorded).max() < tolerance


def test_replayed_forecast_matches_released_except_for_guard_weight():
    """The guard has changed; see CHANGELOG.md. Each displacement 200 ms ahead is the same forecast times its weight."""
    recorded, replayed = replay_loop("servo")
    recorded_m, replayed_m = (
        (records["servo"]["curve_m"][:, 5] - records["servo"]["tissue_m"]) * other["predictor_say"][:, None]
        for records, other in ((recorded, replayed), (replayed, recorded))
    )
    assert np.abs(recorded_m).max() > 2e-5
    assert np.abs(replayed_m - recorded_m).max() < 1e-6


@pytest.mark.parametrize("joint_capacity", [6, 9])
def test_replay_accepts_arrays_of_other_lengths(joint_capacity):
    def resize_arrays(dtype):
        if dtype.names:
            return [(name, resize_arrays(dtype[name])) for name in dtype.names]
        return (dtype.base, (joint_capacity,)) if dtype.shape in ((6,), (12,)) else dtype

    run = steadyhand.load(RECORDING_PATH)
    records = np.zeros(len(run["arm"]), resize_arrays(run["arm"].dtype))
    copy_common_fields(records, run["arm"])
    batch = Replay(run, "arm").replay_records(records)
    assert batch.replayed.dtype == records.dtype != run["arm"].dtype
    expected = replay_loop("arm")[1]["command"]["position_rad"]
    assert np.array_equal(batch.replayed["command"]["position_rad"][:, :6], expected)


def test_missing_input_is_refused_in_current_format():
    run = steadyhand.load(RECORDING_PATH)
    run.info["format"] = FORMAT_VERSION
    with pytest.raises(InputError, match=r"the field `\w+_state` is missing"):
        Replay(run, "arm")
