import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import steadyhand
from steadyhand.configs.continuum import TendonCalibration
from steadyhand.daemon.kinds.continuum.limits import TendonLimits
from steadyhand.daemon.recording.replay import Replay
from steadyhand.models.continuum.student import DEFAULT_MODEL_PATH

CONTROLLER_SOURCE = """
import pathlib, time
pathlib.Path(__file__).with_name("ran").touch()

class Controller:
    def __init__(self, robot):
        self.calls = 0

    def feedback(self, bend, rate, error, error_rate):
        self.calls += 1
        if self.calls == 600 and pathlib.Path(__file__).with_name("slow").exists():
            time.sleep(0.01)
        return -0.5 * error - 0.005 * error_rate
"""
PREDICTOR_SOURCE = """
import pathlib
from steadyhand.models.prediction.predictor import Hold
pathlib.Path(__file__).with_name("ran").touch()
"""


@pytest.fixture
def run_replay(run_cli):
    return lambda *arguments, status=0: json.loads(run_cli("replay", "--json", *arguments, status=status).stdout)


def get_differing_loops(result):
    return {name for name, loop in result["loops"].items() if loop["differing"]}


def test_documented_script_runs(make_recorded_lab, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs" / "recording.md").read_text(encoding="utf-8")
    with make_recorded_lab() as (lab, _):
        monkeypatch.setattr(steadyhand, "Client", lambda: lab)
        exec(manual.split("```python")[1].partition("```")[0], {})
    assert capsys.readouterr().out.endswith("[0.42]\n")


def test_all_loops_replay_identically(full_lab_recording, run_replay):
    result = run_replay(full_lab_recording.path)
    recording = steadyhand.load(full_lab_recording.path)
    assert result["identical"] and len(result["loops"]) == 5
    for name, loop in result["loops"].items():
        assert (loop["ticks"], loop["skipped"]) == (recording[name]["powered"].sum(), 0) and loop["ticks"] > 50


def test_first_differing_tick_is_reported(full_lab_recording, run_replay, run_cli, monkeypatch):
    records = steadyhand.load(full_lab_recording.path)["continuum"]
    apply = TendonLimits.apply_limits

    def apply_with_perturbation(self, record):
        apply(self, record)
        if record["due_ns"] == records["due_ns"][700]:
            record["command"]["tension_n"][1] = np.nextafter(record["command"]["tension_n"][1], 100)

    monkeypatch.setattr(TendonLimits, "apply_limits", apply_with_perturbation)
    first_difference = run_replay(full_lab_recording.path, "--loop=continuum", status=1)["loops"]["continuum"][
        "first_difference"
    ]
    assert (first_difference["tick"], first_difference["field"]) == (700, "command.tension_n[1]")
    assert first_difference["recorded"] == records["command"]["tension_n"][700, 1] < first_difference["replayed"]
    assert "first at tick 700" in run_cli("replay", full_lab_recording.path, "--loop=continuum", status=1).stdout


def test_override_changes_only_dependent_loops(full_lab_recording, run_replay):
    assert get_differing_loops(run_replay(full_lab_recording.path, "--controller=sdre")) == {"continuum"}
    overridden = run_replay(full_lab_recording.path, "--predictor=hold")
    assert (
        get_differing_loops(overridden) == {"servo", "arm"}
        and "command.position_rad" in overridden["loops"]["arm"]["largest"]
    )


def test_override_with_same_predictor_replays_identically(make_recorded_lab, run_replay, tmp_path):
    with make_recorded_lab(rig="sim-teleop") as (lab, _):
        for _ in range(2):
            lab.enable()
            lab.sleep(0.3)
            lab.tissue.play()
            lab.arm.follow()
            lab.sleep(1)
            lab.arm.disable()
    assert run_replay(tmp_path, "--predictor=adaptive")["identical"]


def test_markers_are_redetected_in_recorded_frames(full_lab_recording):
    recording = steadyhand.load(full_lab_recording.path)
    batches = list(Replay(recording, "servo", from_frames=True))
    recorded_ticks, replayed_ticks = (
        np.concatenate([getattr(batch, side) for batch in batches]) for side in ("recorded", "replayed")
    )
    changed = (
        (recorded_ticks["reading"]["spots"] != replayed_ticks["reading"]["spots"])
        .reshape(len(recorded_ticks), -1)
        .any(axis=1)
    )
    assert changed.any() and set(recorded_ticks["reading"]["stamp_ns"][changed].tolist()) <= set(
        dict(recording.frames())
    )
    assert np.abs(recorded_ticks["servo"]["tissue_m"] - replayed_ticks["servo"]["tissue_m"]).max() < 1e-4


def test_faults_overruns_kills_and_rejected_requests_replay_identically(make_recorded_lab, run_replay, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.continuum.move_jp([1.0, 0.4])
        lab.sleep(0.5)
        virtual_lab.stall_loop("continuum", 0.013)
        with pytest.raises(steadyhand.Refused):
            lab.continuum.move_jp([0.0, 3.0])
        for inject_fault in (
            lambda: virtual_lab.driver("continuum").fail("silent"),
            lambda: virtual_lab.kill_loop("continuum"),
        ):
            inject_fault()
            lab.sleep(0.3)
            assert lab.status().state == "FAULT"
            virtual_lab.driver("continuum").fail(None)
            lab.enable()
            lab.continuum.move_jp([-1.0, 0.2])
            lab.sleep(0.5)
    result = run_replay(tmp_path)
    assert result["identical"] and result["loops"]["continuum"]["ticks"] > 1500


def test_replay_skips_from_gap_to_next_step_start(make_recorded_lab, run_replay, tmp_path):
    with make_recorded_lab() as (lab, virtual_lab):
        lab.enable()
        lab.sleep(0.5)
        poll_recorder = virtual_lab.poll_callbacks.pop()
        lab.continuum.move_jp([1.0, 0.4])
        lab.sleep(9)
        virtual_lab.poll_callbacks.append(poll_recorder)
        lab.pause()
        lab.tune({"continuum.control.controller": "sdre"})
        lab.sleep(1)
    result = run_replay(tmp_path)
    assert result["identical"] and result["loops"]["continuum"]["skipped"] >= 8000
    assert result["loops"]["continuum"]["ticks"] > 1000 and result["lost"]["continuum"]


def test_replay_uses_attachments_when_files_are_changed_or_deleted(make_recorded_lab, run_replay, tmp_path):
    model = tmp_path / "own.onnx"
    calibration = tmp_path / "tendons.toml"
    shutil.copy(DEFAULT_MODEL_PATH, model)
    TendonCalibration(directions=(1, 1, 1), zero_counts=(0, 0, 0), stiffness_nm=0.3).save(calibration)
    with make_recorded_lab(f"continuum.control.model={model}", f"continuum.calibration={calibration}") as (lab, _):
        lab.sleep(0.1)
        TendonCalibration(directions=(1, 1, 1), zero_counts=(0, 0, 0), stiffness_nm=0.1).save(calibration)
        model.unlink()
        lab.enable()
        lab.continuum.move_jp([0.3, 0.1])
        lab.sleep(0.7)
    assert run_replay(tmp_path)["identical"]


@pytest.mark.real_clock
def test_controller_plugin_requires_option_and_reproduces_overruns(
    make_recorded_lab, run_replay, run_report, run_cli, tmp_path
):
    (plugin := tmp_path / "own.py").write_text(CONTROLLER_SOURCE)
    (tmp_path / "slow").touch()
    with make_recorded_lab(f"continuum.plugin.file={plugin}") as (lab, virtual_lab):
        virtual_lab.runners["continuum"].step.has_time_budget = True  # as in real time
        lab.enable()
        lab.sleep(1.2)
    for marker in ("ran", "slow"):
        (tmp_path / marker).unlink()
    assert steadyhand.load(tmp_path)["continuum"]["overran"].any()
    assert "name its file with --controller" in run_cli("replay", tmp_path, status=2).output
    assert not run_replay(tmp_path, "--controller=sdre")["identical"]
    assert run_report(tmp_path)["loops"]["continuum"]["ticks"] > 1000
    assert not (tmp_path / "ran").exists()
    assert run_replay(tmp_path, f"--controller={plugin}")["identical"]


def test_predictor_plugin_requires_option(make_recorded_lab, run_replay, run_report, run_cli, tmp_path):
    (plugin := tmp_path / "own.py").write_text(PREDICTOR_SOURCE)
    with make_recorded_lab(f"servo.predictor={plugin}:Hold", rig="sim-teleop") as (lab, _):
        lab.enable()
        lab.sleep(0.3)
    (tmp_path / "ran").unlink()
    for options in ((), ("--loop=arm", "--set=servo.tool_ball_m=0.02")):
        assert "name it with --predictor" in run_cli("replay", tmp_path, *options, status=2).output
    assert run_report(tmp_path)["loops"]["servo"]["ticks"] > 5
    assert run_replay(tmp_path, "--loop=arm")["identical"] and not (tmp_path / "ran").exists()
    assert run_replay(tmp_path, f"--predictor={plugin}:Hold")["identical"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--predictor=kalman", "has no [camera]"),
        ("--controller=pid", "expected network, sdre"),
        ("--loop=arm", "has no arm loop"),
        ("--set=continuum.control.bandwith_hz=3", "did you mean continuum.control.bandwidth_hz"),
    ],
)
def test_invalid_replay_options_are_rejected(make_recorded_lab, run_cli, tmp_path, option, message):
    with make_recorded_lab() as (lab, _):
        lab.enable()
    assert message in run_cli("replay", tmp_path, option, status=2).output


def test_recording_without_enable_is_rejected(make_recorded_lab, run_cli, tmp_path):
    with make_recorded_lab() as (lab, _):
        lab.note("never enabled")
    assert "nothing to replay" in run_cli("replay", tmp_path, status=2).output
