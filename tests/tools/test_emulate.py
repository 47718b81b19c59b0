import os
import select
import shlex
import subprocess
import sys
import time

import pytest

from steadyhand.configs.drivers import DRIVERS
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.supervisor.ring_registry import make_rings
from steadyhand.hal.driver import Fault, Setup, make_driver
from steadyhand.hal.emulators.touch import TouchEmulator
from steadyhand.hal.linux import open_pidfd
from steadyhand.tools.emulate import run_emulators

pytestmark = pytest.mark.processes


@pytest.mark.slow
def test_emulator_is_reachable_with_printed_settings_and_exits_with_parent():
    command = [sys.executable, "-m", "steadyhand", "emulate", "touch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        try:
            rig = load_rig("sim-teleop", shlex.split(parent.stdout.readline())[1::2])
            emulator = open_pidfd(int(rig.stylus.touch.library.split("/")[2]))
            driver = make_driver(Setup(rig, "stylus", {}))
            driver.open()
            print("nonsense\nuncalibrated", file=parent.stdin, flush=True)
            with pytest.raises(Fault, match="calibrat"):
                for _ in range(1000):
                    driver.enable()
                    time.sleep(0.01)
                    driver.read(time.monotonic_ns(), {})
            driver.close()
        finally:
            parent.kill()
    assert select.select([emulator], [], [], 20)[0]
    os.close(emulator)


def test_missing_compiler_error_names_install_command(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    rig = load_rig("sim-teleop", ["stylus.driver=touch"])
    with pytest.raises(InputError, match="apt install gcc"):
        TouchEmulator(Setup(rig, "stylus", {}))


def test_emulators_stop_on_context_exit():
    rig = load_rig("sim-teleop", ["stylus.driver=touch", "stylus.emulate=true"])
    with run_emulators(rig, make_rings(rig)) as emulated_rig:
        assert os.access(emulated_rig.stylus.touch.library, os.R_OK)
    assert not os.access(emulated_rig.stylus.touch.library, os.R_OK)


def test_sim_twin_differs_from_emulated_lab_only_in_drivers():
    driver_keys = {
        "driver",
        "driver_properties",
        "emulate",
        "calibration",
        "stereo_calibration",
        "hand_eye_calibration",
    }
    driver_keys |= {driver for drivers in DRIVERS.values() for driver in drivers if driver != "sim"}
    emulated = load_rig("emulated-lab")
    twin = load_rig("sim-twin")
    excluded = {"name": True, **dict.fromkeys(twin.get_devices(), driver_keys)}
    assert emulated.model_dump(exclude=excluded) == twin.model_dump(exclude=excluded)
    assert all(device.emulate and device.driver != "sim" for device in emulated.get_devices().values())
