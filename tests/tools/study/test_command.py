import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from waiting import wait_until

from steadyhand.tools.cli import main
from steadyhand.tools.study.plan import load_study
from steadyhand.tools.study.trial import run_trial

# It misbehaves in a trial, after the ticks that check the condition.
DRIVER = """
import ctypes, os, pathlib, resource, signal
from steadyhand.hal.sim.arm import SimArm

class Faulty(SimArm):
    read_count = 0

    def read(self, *arguments):
        Faulty.read_count += 1
        if Faulty.read_count == 200:
            print("output of a plug-in", flush=True)
            self.fail()
        return super().read(*arguments)

class Raising(Faulty):
    def fail(self):
        raise RuntimeError("a broken cable")

class Dying(Faulty):
    def fail(self):
        os.kill(os.getpid(), signal.SIGKILL)

class FillingDisk(Faulty):
    def fail(self):
        if not pathlib.Path(__file__).with_name("has_space").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

class Editing(Faulty):
    def fail(self):
        pathlib.Path(__file__).write_text("# edited")

class Hanging(Faulty):
    def fail(self):
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).pause()  # holds the interpreter lock
"""


def write_study(directory, driver_names, header=""):
    (directory / "faulty.py").write_text(DRIVER)
    drivers = [name if name == "sim" else f"faulty.py:{name}" for name in driver_names]
    path = directory / "study.toml"
    path.write_text(f'rig = "sim-teleop"\nduration_s = 1\n{header}\n[conditions]\n"arm.driver" = {drivers}')
    return path


def invoke_json(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def list_trial_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("trials/*.json")}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


def test_measures_equal_those_of_simulate_and_more_seeds_reuse_stored_trials(tmp_path):
    path = tmp_path / "study.toml"
    text = 'rig = "sim-continuum"\nduration_s = 1\nmeasures = ["rms_tip_error_mm"]\n'
    text += "[settings]\ncontinuum.sim.tip_load_kg = 0.002"
    path.write_text(f"seed_count = 1\n{text}")
    invoke_json("study", path, "--output", tmp_path / "output")
    first_files = list_trial_files(tmp_path / "output")
    path.write_text(f"seed_count = 3\n{text}")
    trials = invoke_json("study", path, "--output", tmp_path / "output", "--jobs", 1)["trials"]
    assert len(first_files) == 1
    assert first_files.items() < list_trial_files(tmp_path / "output").items()
    assert len({trial["rms_tip_error_mm"] for trial in trials}) == 3

    options = "--duration=1", "--seed=2", "--set=continuum.sim.tip_load_kg=0.002"
    expected = invoke_json("simulate", "sim-continuum", *options)["continuum"]
    row = list(csv.DictReader((tmp_path / "output/trials.csv").read_text().splitlines()))[2]
    for name in ("rms_error_mrad", "measured_rms_error_mrad", "rms_tip_error_mm", "network_share"):
        assert float(row[name]) == expected[name]


@pytest.mark.slow
def test_follow_options_reach_the_arm(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('rig = "sim-teleop"\nduration_s = 2\n[conditions]\nfollow.compensate = [true, false]')
    results = [run_trial(condition, 0, lambda *_: None) for condition in load_study(path).conditions]
    assert results[0].measures["rms_error_mm"] != pytest.approx(results[1].measures["rms_error_mm"], rel=0.01)


@pytest.mark.slow
def test_unloadable_model_is_refused_before_any_trial(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('rig = "sim-teleop"\n[conditions]\nservo.predictor = ["hold", "absent.onnx"]')
    result = CliRunner().invoke(main, ["study", str(path), "--output", str(tmp_path / "output"), "--jobs=1"])
    assert result.exit_code == 2
    assert "with servo.predictor = absent.onnx" in result.stderr
    assert not list_trial_files(tmp_path / "output")


@pytest.mark.real_clock
def test_dead_worker_fails_only_its_trial(tmp_path):
    path = write_study(tmp_path, ["Dying", "sim"], "seed_count = 1")
    document = invoke_json("study", path, "--output", tmp_path / "output")
    dying, healthy = document["trials"]
    assert "SIGKILL" in dying["failure"]
    assert healthy["status"] == "completed"
    assert [row["count"] for row in document["summary"] if row["measure"] == "rms_error_mm"] == [0, 1]


@pytest.mark.slow
def test_hung_trial_is_killed_and_module_state_reaches_no_other_trial(tmp_path):
    path = write_study(tmp_path, ["Hanging", "Raising", "sim"], "seed_count = 2\ntimeout_s = 5")
    trials = invoke_json("study", path, "--output", tmp_path / "output", "--jobs=1")["trials"]
    assert [trial["status"] for trial in trials] == ["failed"] * 4 + ["completed"] * 2
    assert "timeout_s = 5" in trials[0]["failure"]
    assert "a broken cable" in trials[3]["failure"]
    assert not is_running((tmp_path / "pid").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_interruption_keeps_finished_trials_and_leaves_no_worker(tmp_path, signal_number, exit_code):
    path = write_study(tmp_path, ["sim", "Hanging"], "seed_count = 1")
    arguments = "study", path, "--output", tmp_path / "output", "--jobs=1"
    with subprocess.Popen([sys.executable, "-m", "steadyhand", *arguments], start_new_session=True) as process:
        try:
            wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), 600)
        finally:
            os.killpg(process.pid, signal_number)
    assert process.returncode == exit_code
    wait_until(lambda: not is_running((tmp_path / "pid").read_text()), 10)
    saved_files = list_trial_files(tmp_path / "output")
    assert len(saved_files) == 1

    write_study(tmp_path, ["sim"], "seed_count = 2")
    assert [trial["status"] for trial in invoke_json(*arguments)["trials"]] == ["completed"] * 2
    assert saved_files.items() < list_trial_files(tmp_path / "output").items()
    assert not (tmp_path / "output/.temporary").exists()


@pytest.mark.slow
def test_write_error_ends_study_without_failing_a_trial(tmp_path):
    path = write_study(tmp_path, ["sim", "FillingDisk"], "seed_count = 1")
    arguments = "study", str(path), "--output", str(tmp_path / "output"), "--jobs=1"
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "File too large" in result.stderr
    assert len(list_trial_files(tmp_path / "output")) == 1
    (tmp_path / "has_space").touch()
    assert [trial["status"] for trial in invoke_json(*arguments)["trials"]] == ["completed"] * 2


@pytest.mark.slow
def test_file_that_changes_during_the_study_stops_it(tmp_path):
    path = write_study(tmp_path, ["Editing"], "seed_count = 1")
    result = CliRunner().invoke(main, ["study", str(path), "--output", str(tmp_path / "output")])
    assert "arm.driver changed while the study ran" in result.stderr
    assert not list_trial_files(tmp_path / "output")
