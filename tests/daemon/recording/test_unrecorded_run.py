"""The client that called `enable` gets a `RecordingWarning` when its run is not being recorded."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from steadyhand import RecordingWarning
from steadyhand.configs.errors import InputError
from steadyhand.daemon.recording.hosting import record
from steadyhand.tools import launch


def test_each_enable_below_min_free_gb_warns_its_caller(make_virtual_lab, tmp_path):
    virtual_lab = make_virtual_lab("sim-continuum", "recording.min_free_gb=1e6")
    lab = virtual_lab.client()
    with pytest.raises(InputError, match="incomplete"), record(virtual_lab, tmp_path):
        lab.sleep(0.05)
        for _ in range(2):
            with pytest.warns(RecordingWarning, match=r"not being recorded.*min_free_gb") as caught:
                lab.enable()
            assert [warning.filename for warning in caught] == [__file__]
            lab.sleep(0.6)
            assert lab.status().state == "ENABLED"  # with no second warning, which pytest would raise


def test_recording_that_stops_during_run_warns_on_next_call(make_virtual_lab, tmp_path, monkeypatch):
    virtual_lab = make_virtual_lab("sim-continuum")
    lab = virtual_lab.client()
    with contextlib.suppress(InputError), record(virtual_lab, tmp_path):
        lab.enable()
        full_disk = shutil.disk_usage(tmp_path)._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: full_disk)
        lab.sleep(1)
        virtual_lab.client().status()
        with pytest.warns(RecordingWarning, match="not being recorded"):
            lab.status()


@pytest.mark.processes
@pytest.mark.slow
def test_enable_command_prints_warning(tmp_path):
    settings = ["daemon.watchdog_s=10", "recording.min_free_gb=1e6", f"recording.folder={tmp_path}"]
    with launch.run_daemon("sim-continuum", settings) as daemon:
        command = [sys.executable, "-m", "steadyhand", "enable", "--endpoint", daemon.endpoint]
        completed = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (completed.returncode, completed.stdout) == (0, "continuum ENABLED\n")
    assert completed.stderr.startswith("Warning: this run is not being recorded: ")
