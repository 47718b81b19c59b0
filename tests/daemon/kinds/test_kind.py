import ast
from pathlib import Path

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.kinds import KINDS
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay

DAEMON_DIRECTORY = Path(__file__).parents[3] / "daemon"


def test_toy_kind_needs_one_directory_and_one_line(make_virtual_lab, monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "gripper", "helpers.gripper_kind.kind:GripperKind")
    virtual_lab = make_virtual_lab("sim-continuum", "jaws.kind=gripper", "jaws.speed_m_s=0.1")
    with record(virtual_lab, tmp_path) as recorder, virtual_lab.client() as lab:
        lab["jaws"].enable()
        start_s = lab.now()
        lab["jaws"].open_jaws(0.02).wait()
        assert lab.now() - start_s == pytest.approx(0.2, abs=0.02)
        assert lab["jaws"].measured_js().position == [0.02]
        status = lab.status()
        assert (status.robots["jaws"].state, status.robots["continuum"].state) == ("ENABLED", "DISABLED")
        assert (status.loops["jaws"].kind, status.loops["jaws"].detail) == ("gripper", {"width_m": 0.02})
    recording = steadyhand.load(recorder.path)
    assert recording["jaws"]["reading"]["width_m"].max() == 0.02
    batches = list(Replay(recording, "jaws"))
    assert sum(len(batch.rows) for batch in batches) >= 40
    assert all(np.array_equal(batch.recorded, batch.replayed) for batch in batches)


def test_kind_name_finds_the_only_robot_of_that_kind(make_virtual_lab, tmp_path):
    (tmp_path / "rig.toml").write_text('[left]\nkind = "continuum"')
    lab = make_virtual_lab(tmp_path / "rig.toml").client()
    lab.continuum.enable()
    lab.continuum.move_jp([0, 0.1]).wait()
    assert lab["left"].measured_js().position[1] == pytest.approx(0.1, abs=0.005)
    with pytest.raises(steadyhand.Refused, match="no device 'right'; it has left"):
        lab["right"]


def test_core_names_no_device_or_driver():
    directories = ("loop", "supervisor", "ipc", "system", "recording")
    paths = [path for name in directories for path in (DAEMON_DIRECTORY / name).rglob("*.py")]
    names = {*KINDS, "sim"}
    literals = [
        f"{path.name}: {node.value}"
        for path in (*paths, *DAEMON_DIRECTORY.glob("*.py"))
        if path.name != "images.py"  # Foxglove's `frame_id` is a frame of reference, and no device
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.split(".")[0] in names
    ]
    assert len(paths) > 40
    assert literals == []
