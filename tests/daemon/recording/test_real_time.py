"""The recorder process when it is killed, stopped or orphaned."""

import functools
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import waiting
from mcap.reader import make_reader

import steadyhand
from steadyhand.tools import launch

pytestmark = pytest.mark.processes


def launch_daemon(rig, output_directory):
    return launch.run_daemon(
        rig, [f"recording.folder={output_directory}", "recording.min_free_gb=0", "daemon.watchdog_s=5"]
    )


wait_until = functools.partial(waiting.wait_until, timeout_s=60)


def is_process_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
def test_real_time_run_of_several_devices_of_every_kind_replays_identically(tmp_path, run_cli):
    with (
        launch_daemon("sim-multi", tmp_path) as running_daemon,
        steadyhand.Client(running_daemon.endpoint, timeout_s=30) as lab,
    ):
        lab.enable()
        wait_until(lambda: "tissue" in lab.status().loops["servo"].detail["markers_m"])
        lab.arm.follow()
        lab.tissue.play()
        panda_start_m = lab["panda"].measured_cp().position
        goals = [lab["left"].move_jp([0.5, 0.3]), lab["right"].move_jp([-1, 0.2]), lab["panda"].move_cr([0, 0, 0.02])]
        assert all(goal.wait() for goal in goals)
        assert lab["panda"].measured_cp().position - panda_start_m == pytest.approx([0, 0, 0.02], abs=0.001)
        assert lab["tracker"].measured_cp().position == pytest.approx(lab.newest("truth/right")["marker_m"], abs=0.002)
        lab.pause()
        lab.tune({"servo.predictor": "kalman", "left.control.controller": "sdre"})
        lab.resume()
        lab["left"].move_jp([0.5, 0.2]).wait()
        os.killpg(running_daemon.process.pid, signal.SIGTERM)  # every process at once, as systemd does it
        assert running_daemon.process.wait(60) == 0
    recording = steadyhand.load(tmp_path)
    assert recording.complete and not recording.lost and not recording["left"]["powered"][-1]
    assert run_cli("replay", tmp_path).stdout.count("ticks, identical") == 8


@pytest.mark.slow
def test_control_survives_recorder_kill_and_recorder_finishes_after_supervisor_kill(tmp_path):
    with (
        launch_daemon("sim-continuum", tmp_path) as running_daemon,
        steadyhand.Client(running_daemon.endpoint, timeout_s=30) as lab,
    ):

        def wait_for_recorder_status(**expected):
            return wait_until(lambda: (status := lab.status().recording).items() >= expected.items() and status)

        lab.trial("kills")
        lab.enable()
        move = lab.continuum.move_jp([0.5, 0.3], 600)
        first_status = wait_for_recorder_status(state="recording")
        pid = first_status["process"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        assert "control is not affected" in wait_for_recorder_status(state="silent")["problem"]
        os.kill(pid, signal.SIGKILL)
        second_status = wait_for_recorder_status(state="recording", restarts=1)
        assert "continues in a new file" in second_status["problem"] and second_status["trial"] == "kills"
        assert lab.status().state == "ENABLED" and not move.wait(0)
        running_daemon.process.kill()
        wait_until(lambda: not is_process_alive(second_status["process"]["pid"]))

    truncated_recording = steadyhand.load(first_status["file"])
    last_recording = steadyhand.load(second_status["file"])
    assert not truncated_recording.complete and last_recording.complete and list(last_recording.trials) == ["kills"]
    with truncated_recording.path.open("rb") as file:
        assert make_reader(file).get_summary().statistics.message_count
    ticks = np.union1d(truncated_recording["continuum"]["sequence"], last_recording["continuum"]["sequence"])
    assert (np.diff(ticks) == 1).all() or last_recording.lost[
        "continuum"
    ]  # on a machine so busy that the rings wrapped
    assert last_recording["continuum"]["powered"].any() and not last_recording["continuum"]["powered"][-1]
