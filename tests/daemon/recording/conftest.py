import contextlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.tools.cli import main

LOOPS = ("continuum", "servo", "arm", "stylus", "tissue")


@pytest.fixture
def run_cli():
    def invoke_cli(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke_cli


@pytest.fixture
def run_report(run_cli, tmp_path, monkeypatch):
    """Returns the first part of `report --json`. It omits the figures, which take seconds to draw."""
    monkeypatch.setattr("steadyhand.tools.report.figures.draw_trial", lambda *arguments: ())
    return lambda path: json.loads(run_cli("report", path, "--json", "--output", tmp_path / "run.html").stdout)[
        "parts"
    ][0]


@pytest.fixture
def make_recorded_lab(make_virtual_lab, tmp_path):
    """`with make_recorded_lab(*settings) as (lab, virtual_lab)` starts a virtual lab that records into `tmp_path`."""

    @contextlib.contextmanager
    def start_recording(*settings, rig="sim-continuum"):
        virtual_lab = make_virtual_lab(rig, "recording.min_free_gb=0", *settings)
        with record(virtual_lab, tmp_path):
            yield virtual_lab.client(), virtual_lab

    return start_recording


@pytest.fixture(scope="session")
def full_lab_recording(tmp_path_factory):
    """A recording of all five loops with every kind of command, and the records that a client watched during it."""
    rig = load_rig("sim-lab", ["recording.min_free_gb=0"])
    with VirtualLab(rig, 3) as virtual_lab, record(virtual_lab, tmp_path_factory.mktemp("run")) as recorder:
        lab = virtual_lab.client()
        lab.sleep(0.3)
        watches = {name: lab.watch(name) for name in (*LOOPS, "truth/arm")}
        lab.trial("first")
        lab.enable()
        lab.note('=HYPERLINK("x"), then 5 µm\nand more')
        lab.continuum.move_jp([0.5, 0.2])
        lab.tissue.play()
        lab.sleep(0.3)
        lab.arm.follow()
        for step in range(10):
            lab.hand([step * 1e-3, 0, 0], buttons=3)
            lab.log("probe", force_n=step / 10, **({"=tip µm": [1.0, step]} if step >= 5 else {}))
            lab.sleep(0.1)
        lab.stop()
        lab.tune({"continuum.control.controller": "sdre", "servo.predictor": "kalman", "stylus.scale": 0.1})
        lab.resume()
        lab.trial("second", frames=True)
        lab.sleep(0.15)
        lab.trial("third")
        lab.arm.move_jr([0.01, 0, 0, 0, 0, 0])
        lab.continuum.play(np.array([[0, 0.5, 0.2], [0.3, 0.5, 0.22], [0.6, 0.6, 0.25]]), space="jp")
        lab.sleep(0.8)
        for step in range(10):
            lab.continuum.servo_jp([0.6, 0.25 + step * 1e-3])
            lab.sleep(0.01)
        lab.disable()
        watched_records = {name: watch.read() for name, watch in watches.items()}
        lab.sleep(0.1)
    return SimpleNamespace(path=recorder.path, seen=watched_records)
