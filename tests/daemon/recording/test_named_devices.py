"""Recordings of several devices of each kind, under names and with files of a lab's own."""

import json
import shutil

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from helpers.urdf_arms import UR5E
from mcap.reader import make_reader
from scipy.io import loadmat

import steadyhand
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording import setups
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.tracks import load_track

RIG = """
left-1 = { kind = "continuum", driver = "board.py:Board", driver_settings = { firmware = "firmware.toml" } }
truth_left-1 = { kind = "continuum", base_position_m = [0.3, 0.3, 0.0] }
eye = { kind = "camera", arm = "ec", continuum = "left-1" }
ec = { kind = "arm" }
ur-5e = { kind = "arm", model = "arm.urdf", base_position_m = [0.0, 2.0, 0.0] }
phantom = { kind = "tissue" }
probe = { kind = "sensor" }
recording = { min_free_gb = 0 }
"""
DRIVER_SOURCE = """
import pathlib
from steadyhand.configs.section import File, Section
from steadyhand.hal.sim.tendons import SimTendons

pathlib.Path(__file__).with_name("imported").touch()

class Settings(Section):
    firmware: File | None = None

class Board(SimTendons):
    SETTINGS = Settings
"""
LOOPS = ["left-1", "truth_left-1", "servo", "ec", "ur-5e", "phantom", "probe"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Of the lab's files, only the driver remains afterwards."""
    directory = tmp_path_factory.mktemp("named")
    (directory / "rig.toml").write_text(RIG)
    (directory / "board.py").write_text(DRIVER_SOURCE)
    (directory / "firmware.toml").write_text("key = 'secret'")
    shutil.copy(UR5E, directory / "arm.urdf")
    with VirtualLab(load_rig(directory / "rig.toml")) as virtual_lab, record(virtual_lab, directory) as recorder:
        lab = virtual_lab.client()
        lab.enable()
        lab["left-1"].move_jp([0.5, 0.1])
        lab["truth_left-1"].move_jp([-1.0, 0.05])
        lab["ur-5e"].move_jr([0.01, 0, 0, 0, 0, 0])
        lab["phantom"].play()
        lab.sleep(0.3)
        lab["ec"].follow()
        lab.sleep(1.2)
    for name in ("rig.toml", "firmware.toml", "arm.urdf", "imported"):
        (directory / name).unlink()
    return steadyhand.load(recorder.path)


@pytest.fixture(autouse=True)
def check_driver_is_not_imported(recording, monkeypatch):
    monkeypatch.setattr("steadyhand.configs.plugins._loaded_files", {})  # as in a new process
    yield
    assert not recording.path.with_name("imported").exists()


def test_urdf_and_driver_source_are_attached(recording):
    contents = {name.partition("/")[2]: recording.file(name) for name in recording.files}
    assert contents.keys() == {"arm.urdf", "board.py", "students.onnx"}
    assert (contents["arm.urdf"], contents["board.py"]) == (UR5E.read_bytes(), DRIVER_SOURCE.encode())


def test_every_loop_replays_identically(recording, run_cli):
    result = json.loads(run_cli("replay", recording.path, "--json").stdout)
    assert result["identical"] and list(result["loops"]) == LOOPS
    for name, loop in result["loops"].items():
        assert loop["ticks"] == recording[name]["powered"].sum() > 20


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--controller=sdre", {"left-1", "truth_left-1"}),
        ("--set=left-1.control.controller=sdre", {"left-1"}),
        ("--set=eye.position_m=[0.46, -0.7, 0.23]", {"servo", "ec"}),
    ],
)
@pytest.mark.slow
def test_override_changes_only_dependent_loops(recording, run_cli, option, expected):
    loops = json.loads(run_cli("replay", recording.path, "--json", option).stdout)["loops"]
    assert {name for name, loop in loops.items() if loop["differing"]} == expected


def test_override_of_absent_table_lists_devices(recording, run_cli):
    assert "its devices are left-1, " in run_cli("replay", recording.path, "--set=arm.latency_s=0.1", status=2).output


def test_recorded_driver_is_not_restored_as_a_setting(recording, tmp_path):
    setup = next(event for event in recording.events if event["kind"] == "setup")
    assert setup["files"]["left-1.driver"].endswith("/board.py")
    rig = setups.restore_rig(recording, setup, {}, tmp_path)
    assert rig.get_devices()["left-1"].is_simulated
    assert [path.suffix for path in tmp_path.iterdir()] == [".urdf"]


def test_driver_is_imported_if_user_names_it(recording, run_cli):
    driver_path = recording.path.with_name("board.py")
    run_cli("replay", recording.path, "--loop=left-1", f"--set=left-1.driver={driver_path}:Board")
    assert recording.path.with_name("imported").exists()
    recording.path.with_name("imported").unlink()


def test_topic_state_is_replayed_as_an_input(recording):
    assert "servo_state" not in Replay(recording, "ec").output_fields


def test_report_covers_every_loop(recording, run_report):
    assert run_report(recording.path)["loops"].keys() == set(LOOPS)


def test_exports_keep_similar_topics_apart(recording, run_cli, tmp_path):
    for output in ("csv", "run.npz", "run.mat"):
        run_cli("export", recording.path, "--output", tmp_path / output)
    with np.load(tmp_path / "run.npz") as arrays:
        assert all(arrays[topic].tobytes() == recording[topic].tobytes() for topic in recording)
    variables = loadmat(tmp_path / "run.mat")
    assert np.array_equal(variables["ur_5e_command_position_rad"], recording["ur-5e"]["command"]["position_rad"])
    assert np.array_equal(variables["truth_left_1_bend"], recording["truth_left-1"]["bend"])
    for topic, stem in (("truth_left-1", "truth_left_1"), ("truth/left-1", "truth_left_1_2"), ("ur-5e", "ur_5e")):
        rows = np.loadtxt(tmp_path / "csv" / f"{stem}.csv", delimiter=",", skiprows=1, usecols=(0, 2))
        records = recording[topic]
        assert np.array_equal(rows, np.c_[records["time_s"], records[records.dtype.names[2]]])


def test_schemas_are_valid_protobuf(recording):
    pool = descriptor_pool.DescriptorPool()
    with recording.path.open("rb") as file:
        schemas = [
            schema for schema in make_reader(file).get_summary().schemas.values() if schema.encoding == "protobuf"
        ]
    for schema in schemas:
        pool.Add(*descriptor_pb2.FileDescriptorSet.FromString(schema.data).file)
    assert len({pool.FindMessageTypeByName(schema.name) for schema in schemas}) == len(recording)


def test_track_is_read_from_named_camera(recording):
    track = load_track(recording.path, None, None)
    assert np.isin(track.position_m, recording["servo"]["servo"]["tissue_m"]).all() and len(track.time_s) > 5
