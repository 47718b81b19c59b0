"""`steadyhand contract`, on a lab's own drivers."""

import subprocess
import sys

import pytest
from helpers.lab_drivers import write_gauge_rig

pytestmark = pytest.mark.processes

# Not SIMULATED, so it counts as real. It logs each call that would power it.
REAL_ARM_SOURCE = """
from pathlib import Path
from steadyhand.hal.arm import Arm

class Logged(Arm):
    address = identity = __file__
    def open(self):
        self.position_rad = getattr(self, "position_rad", self.config.start_rad)
    def close(self): ...
    def enable(self):
        Path(__file__).with_name("powered").touch()
    def read(self, now_ns, reading):
        reading["stamp_ns"] = now_ns
        reading["position_rad"] = reading["sent_rad"] = self.position_rad
    def write(self, now_ns, command):
        self.enable()
        self.position_rad = command["position_rad"].copy()
"""


def run_contract(path, *options):
    command = [sys.executable, "-m", "steadyhand", "contract", path, *options]
    return subprocess.run(command, capture_output=True, text=True, cwd=path.parent, timeout=120)


def test_real_robot_is_powered_only_with_allow_motion(tmp_path):
    (tmp_path / "arm.py").write_text(REAL_ARM_SOURCE)
    (path := tmp_path / "rig.toml").write_text('[ur]\nkind = "arm"\ndriver = "arm.py:Logged"')
    result = run_contract(path)
    assert result.returncode == 0 and "1 passed" in result.stdout and "--allow-motion" in result.stdout, result.stdout
    assert not (tmp_path / "powered").exists()
    result = run_contract(path, "--allow-motion")
    assert result.returncode == 0 and "2 passed" in result.stdout, result.stdout
    assert (tmp_path / "powered").exists()


def test_driver_with_wrong_clock_fails(tmp_path):
    path = write_gauge_rig(tmp_path)
    driver_path = tmp_path / "drivers/gauge.py"
    driver_path.write_text(driver_path.read_text().replace("= now_ns", "= now_ns + 10**12"))
    result = run_contract(path, "--device", "gauge")
    assert result.returncode == 1 and "monotonic clock" in result.stdout, result.stdout
    assert "continuum" not in result.stdout
