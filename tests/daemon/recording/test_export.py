import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from scipy.io import loadmat

import steadyhand
from steadyhand.daemon.recording.columns import iterate_leaf_fields
from steadyhand.tools.export import csv_file, job, matlab


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(job, "_BATCH_BYTES", 50_000)


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_csv_round_trips_every_number_exactly(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--output", tmp_path / "run")
    for topic, records in steadyhand.load(full_lab_recording.path).items():
        header, *rows = read_csv_rows(tmp_path / "run" / f"{topic.replace('/', '_')}.csv")
        expected = np.column_stack([values.reshape(len(records), -1) for _, values in iterate_leaf_fields(records)])
        np.testing.assert_array_equal(np.array(rows, float), expected)
        assert len(header) == len(set(header)) == expected.shape[1]
    assert "command.tension_n[2]" in read_csv_rows(tmp_path / "run" / "continuum.csv")[0]
    assert json.loads((tmp_path / "run" / "rig.json").read_text())["name"] == "sim-lab"


def test_csv_escapes_spreadsheet_formulas(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--output", tmp_path, "--topic=log/probe")
    assert read_csv_rows(tmp_path / "log_probe.csv")[0][3] == "'=tip µm[0]"
    header, *events = read_csv_rows(tmp_path / "events.csv")
    notes = [row[header.index("text")] for row in events if row[1] == "note"]
    assert notes == ['\'=HYPERLINK("x"), then 5 µm\nand more']


def test_csv_distinguishes_infinity_from_nan():
    records = np.array([(-np.inf, np.nan, 2**60 + 1)], [("a", "f8"), ("b", "f8"), ("c", "i8")])
    assert b"".join(csv_file._encode_rows(records)) == b"-Inf,NaN,1152921504606846977\n"


def test_single_topic_export_writes_one_file(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--output", tmp_path / "arm.csv", "--topic=arm", "--trial=third")
    assert [path.name for path in tmp_path.iterdir()] == ["arm.csv"]
    times_s = [float(row[0]) for row in read_csv_rows(tmp_path / "arm.csv")[1:]]
    assert times_s == steadyhand.load(full_lab_recording.path, trial="third")["arm"]["time_s"].tolist()


def test_npz_arrays_equal_loaded_arrays(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--output", tmp_path / "run.npz")
    recording = steadyhand.load(full_lab_recording.path)
    with np.load(tmp_path / "run.npz") as arrays:
        for topic, records in recording.items():
            assert arrays[topic].dtype == records.dtype and arrays[topic].tobytes() == records.tobytes()
        assert json.loads(str(arrays["events"])) == recording.events


def test_scipy_reads_mat_export(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--output", tmp_path / "run.MAT")
    recording = steadyhand.load(full_lab_recording.path)
    variables = loadmat(tmp_path / "run.MAT")
    for topic in ("continuum", "servo", "arm", "stylus", "tissue", "truth/arm"):
        for name, values in iterate_leaf_fields(recording[topic]):
            actual = variables[f"{topic}_{name}".replace("/", "_").replace(".", "_")]
            np.testing.assert_array_equal(actual, values[:, None] if values.ndim == 1 else values)
    assert variables["log_probe__tip__m"].shape == (10, 2)
    assert json.loads(variables["events_json"][0]) == recording.events


def test_colliding_matlab_names_are_made_unique():
    used_names = set()
    names = [matlab._make_variable_name(name, used_names) for name in ("a.b", "a_b", "a b", "x" * 70, "x" * 71)]
    assert len(set(names)) == 5 and all(name.isidentifier() and len(name) <= 63 for name in names)


def test_frames_export_as_lossless_png(full_lab_recording, run_cli, tmp_path):
    run_cli("export", full_lab_recording.path, "--format=png", "--output", tmp_path)
    frames = dict(steadyhand.load(full_lab_recording.path).frames())
    assert {int(path.stem) for path in tmp_path.iterdir()} == set(frames)
    path = min(tmp_path.iterdir())
    assert (cv2.imread(str(path), cv2.IMREAD_UNCHANGED) == frames[int(path.stem)]).all()


def test_mcap_copy_of_truncated_recording_has_summary(full_lab_recording, run_cli, tmp_path):
    (crashed := tmp_path / "crashed.mcap").write_bytes(truncated := full_lab_recording.path.read_bytes()[:1_000_000])
    assert "cut short" in run_cli("export", crashed, "--output", tmp_path / "copy.mcap").stderr
    with (tmp_path / "copy.mcap").open("rb") as file:
        assert make_reader(file).get_summary().statistics.message_count > 1000
    assert crashed.read_bytes() == truncated


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output=run.mcap"], "never overwritten"),
        (["--format=mcap"], "never overwritten"),
        (["--output=run.xlsx"], "no xlsx export"),
        (["--output=run.mat", "--format=npz"], "does not match"),
        (["--output=run.mcap/inside.npz"], "cannot write"),
        (["--topic=arms"], "no topic 'arms'; it has continuum"),
        (["--start=100"], "before --start 100"),
        (["--start=2", "--end=1"], "is empty"),
        (["--format=png", "--end=0.5"], "has no frames"),
    ],
)
def test_rejected_export_creates_no_files(full_lab_recording, run_cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(full_lab_recording.path, "run.mcap")
    assert message in run_cli("export", "run.mcap", *options, status=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["run.mcap"]
    assert steadyhand.load("run.mcap").complete


def test_failed_export_keeps_existing_file(full_lab_recording, run_cli, tmp_path, monkeypatch):
    (tmp_path / "run.mat").write_text("older")
    monkeypatch.setattr(matlab, "_MAX_VARIABLE_BYTES", 50_000)
    assert "2 GB" in run_cli("export", full_lab_recording.path, "--output", tmp_path / "run.mat", status=2).output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]
