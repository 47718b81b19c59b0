"""The released examples run unchanged. `plain_zmq.py` and `plotjuggler.xml` need the daemon of tests/manual."""

import contextlib
import os
import runpy
import select
import shutil
import subprocess
import sys

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.drivers import DRIVERS
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.recording.hosting import record
from steadyhand.hal import drivers
from steadyhand.hal.driver import Setup, make_driver
from steadyhand.hal.records import allocate_record
from steadyhand.models.prediction.curve import LEADS_S
from steadyhand.models.prediction.registry import make_predictor
from steadyhand.models.tracks.generator import generate_track


@pytest.fixture
def run_example(released_directory, tmp_path, monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(released_directory / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.fixture
def virtual_lab(make_virtual_lab, monkeypatch):
    """`Client()` connects to it."""
    virtual_lab = make_virtual_lab("sim-continuum", "recording.min_free_gb=0")
    monkeypatch.setattr(steadyhand, "Client", virtual_lab.client)
    return virtual_lab


def test_copies_equal_released_examples(released_directory):
    def run_git(*arguments):
        return subprocess.run(["git", *arguments], cwd=released_directory.parents[2], capture_output=True)

    if not shutil.which("git") or (listing := run_git("ls-tree", "--name-only", "cb889fb:examples")).returncode:
        pytest.skip("commit cb889fb is not in this clone")
    expected = {name: run_git("show", f"cb889fb:examples/{name}").stdout for name in listing.stdout.decode().split()}
    assert {path.name: path.read_bytes() for path in (released_directory / "examples").glob("*.*")} == expected


def test_sweep_gain(run_example, virtual_lab, tmp_path):
    with record(virtual_lab, tmp_path) as recorder:
        assert run_example("sweep_gain.py", 6) == f"steadyhand report {recorder.path}\n"
    trial = steadyhand.load(recorder.path, trial="6 Hz")
    assert np.hypot(*trial["truth/continuum"]["joints"][:, :2].T).max() == pytest.approx(0.3, abs=0.02)


def test_stream_setpoints(run_example, virtual_lab):
    assert "The tip ended at" in run_example("stream_setpoints.py", 1)
    bend_rad = virtual_lab.client().newest("truth/continuum")["joints"][:2]
    assert bend_rad == pytest.approx([0.4 * np.sin(np.pi / 4), 0.2], abs=0.04)


def test_compare_predictors(run_example, tmp_path):
    track = generate_track(1.0, 0)
    rows = np.c_[track.time_s, 1e3 * track.position_m]
    np.savetxt(tmp_path / "heart.csv", rows, delimiter=",", header="t,x,y,z", comments="")
    assert "steadyhand report predictors/" in run_example("compare_predictors.py", "heart.csv")
    assert list(steadyhand.load(tmp_path / "predictors").trials) == ["hold", "kalman", "adaptive"]


def test_plot_recording(run_example, released_directory, tmp_path):
    assert "tensions.png" in run_example("plot_recording.py", released_directory / "format_1/run.mcap")
    assert "Tendon 3" in (tmp_path / "tensions.svg").read_text(encoding="utf-8")


def test_controller(make_virtual_lab, released_directory):
    plugin_path = released_directory / "examples/controller.py"
    lab = make_virtual_lab("sim-continuum", f"continuum.plugin.file={plugin_path}").client()
    lab.enable()
    lab.continuum.move_jp([0.0, 0.2]).wait()
    tick = lab.newest("continuum")
    assert (tick["source"], tick["trouble"]) == (2, 0)  # as documented: the plug-in, with no fallback
    assert lab.newest("truth/continuum")["joints"][:2] == pytest.approx([0.2, 0.0], abs=0.02)


def test_predictor(released_directory):
    predictor = make_predictor(f"{released_directory}/examples/predictor.py:ConstantVelocity", 25.0)
    velocity_m_s = np.array([0.01, -0.02, 0.005])
    for index in range(100):
        position_m = velocity_m_s * index / 25
        curve_m = predictor.update(index * 40_000_000, position_m)
    assert curve_m == pytest.approx(position_m + np.outer(LEADS_S, velocity_m_s), abs=1e-5)


def test_driver_installed_as_documented(released_directory, tmp_path, monkeypatch):
    shutil.copy(released_directory / "examples/driver.py", tmp_path / "released_spools.py")
    monkeypatch.setattr(drivers, "__path__", [*drivers.__path__, str(tmp_path)])
    monkeypatch.setitem(DRIVERS["continuum"], "board", "drivers.released_spools:SpoolBoard")
    board_fd, port_fd = os.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, board_fd)
        stack.callback(os.close, port_fd)
        rig = load_rig("sim-continuum", ["continuum.driver=board", f"continuum.board.port={os.ttyname(port_fd)}"])
        driver = stack.enter_context(contextlib.closing(make_driver(Setup(rig, "continuum", {}))))
        reading = allocate_record(driver.reading_dtype)[0]
        command = allocate_record(driver.command_dtype)[0]
        command["tension_n"][:3] = (1, 2, 3)
        command["direction"][:3] = (1, -1, 1)
        driver.open()
        driver.write(1, command)
        assert os.read(board_fd, 100) == b"0.00500 -0.01000 0.01500\n"
        os.write(board_fd, b"10 -20 30\n")
        select.select([port_fd], [], [], 10)
        driver.read(7, reading)
    assert (reading["stamp_ns"], *reading["counts"][:3], *reading["sent_n"][:3]) == (7, 10, -20, 30, 1, 2, 3)
