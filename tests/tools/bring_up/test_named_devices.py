"""The bring-up and calibration commands, on rigs with several devices of a kind."""

import contextlib
import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.lab_drivers import write_gauge

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.loop.device import DeviceLifecycle
from steadyhand.daemon.loop.spec import make_loop_spec
from steadyhand.daemon.supervisor.ring_registry import make_rings
from steadyhand.hal.driver import Setup, make_driver
from steadyhand.hal.records import allocate_record
from steadyhand.tools.bring_up import jog
from steadyhand.tools.calibrate import gluon, latency, tendons
from steadyhand.tools.cli import main
from steadyhand.tools.emulate import run_emulators


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_rig(path, *options):
    result = run_cli("init", path, *options)
    assert result.exit_code == 0, result.output
    return path


@pytest.fixture
def connect_lab(make_virtual_lab, monkeypatch, tmp_path):
    """Start the lab that `init` writes for the options, and have the commands connect to it."""

    def start_lab(*options, settings=()):
        virtual_lab = make_virtual_lab(write_rig(tmp_path / "rig.toml", *options), *settings)
        for module in (jog, gluon, latency, tendons):
            monkeypatch.setattr(module, "Client", lambda endpoint: virtual_lab.client())
        monkeypatch.chdir(tmp_path)
        virtual_lab.run(0.1)
        return virtual_lab.client()

    return start_lab


def test_init_writes_lab_driver_relative_to_rig(tmp_path, monkeypatch):
    write_gauge(tmp_path / "drivers")
    (tmp_path / "rigs").mkdir()
    monkeypatch.chdir(tmp_path)
    path = write_rig(tmp_path / "rigs/rig.toml", "--continuum=sim", "--sensor=gauge=drivers/gauge.py:Gauge")
    assert "[gauge.driver_settings]\n## Multiplies each reading.\n# gain = 1.0" in path.read_text()
    monkeypatch.chdir("/")
    assert load_rig(path).get_devices()["gauge"].load_driver_settings().gain == 1


def test_init_refuses_two_devices_with_one_name(tmp_path):
    result = run_cli("init", tmp_path / "rig.toml", "--arm=sim", "--arm=elite")
    assert result.exit_code == 2 and "--arm second=elite" in result.stderr


@pytest.mark.slow
def test_jog_and_tendon_calibration_move_only_named_robot(connect_lab, tmp_path):
    client = connect_lab(
        "--continuum=left=sim", "--continuum=right=sim", settings=["left.rate_hz=100", "right.rate_hz=250"]
    )
    result = run_cli("calibrate", "tendons", "--yes")
    assert result.exit_code == 2 and "--device is required" in result.stderr
    assert "choose from left, right" in run_cli("jog", "continuum", 1, 5, "--yes").stderr
    assert run_cli("jog", "right", 2, 10, "--yes").exit_code == 0
    assert run_cli("calibrate", "tendons", "--device", "right", "--slack-mm", 1, "--yes").exit_code == 0
    assert (tmp_path / "right-tendons.toml").exists()
    assert [bool(client.rig()[name]["calibration"]) for name in ("left", "right")] == [False, True]
    assert not np.any(jog.read_angles_rad(client, "left"))


def test_latency_calibration_refuses_arm_without_marker(connect_lab):
    client = connect_lab("--arm=first=sim", "--arm=second=sim", "--camera=stereo=sim", "--tissue=heart=sim")
    result = run_cli("calibrate", "latency", "--device", "second", "--yes")
    assert result.exit_code == 2 and 'stereo.arm = "second"' in result.stderr
    assert "heart is simulated" in run_cli("release", "--yes").stderr
    assert latency.check_arm_ready(client) == ""


@pytest.mark.processes
def test_check_reports_each_device_under_its_name(tmp_path):
    table = write_gauge(tmp_path / "drivers")
    (tmp_path / "drivers/offset.txt").unlink()
    path = write_rig(tmp_path / "rig.toml", "--arm=ec=elite", "--stylus=pen=touch", "--camera=stereo=opencv")
    path.write_text(path.read_text() + table)
    findings = json.loads(run_cli("check", path, "--json").stdout)["findings"]
    errors = {finding["part"]: finding["text"] for finding in findings if finding["level"] == "error"}
    assert "ec.elite.host" in errors["ec"] and "pen.touch.name" in errors["pen"]
    assert "stereo.opencv.source" in errors["stereo"]
    assert "FileNotFoundError" in errors["gauge"]


def test_stylus_steers_only_arm_beside_several_continuum_robots(tmp_path):
    options = ["--continuum=left=sim", "--continuum=right=sim", "--arm=sim", "--stylus=sim"]
    assert load_rig(write_rig(tmp_path / "rig.toml", *options)).stylus.continuum is None


@pytest.mark.processes
def test_two_emulated_devices_of_each_kind_are_open_together(tmp_path):
    drivers = {"continuum": "dynamixel", "arm": "elite", "stylus": "touch", "tissue": "gluon"}
    options = [f"--{kind}={kind}{number}={driver}" for kind, driver in drivers.items() for number in (1, 2)]
    path = write_rig(tmp_path / "rig.toml", *options)
    text = path.read_text().replace("# emulate = false", "emulate = true")
    for name, y_m in (("arm2", 2), ("tissue2", -2)):
        text = text.replace(f"[{name}]\n", f"[{name}]\nbase_position_m = [0, {y_m}, 0]\n")
    path.write_text(text)
    rig = load_rig(path)
    addresses = set()
    with run_emulators(rig, make_rings(rig)) as emulated_rig, contextlib.ExitStack() as stack:
        for name in rig.get_devices():
            record = allocate_record(make_loop_spec(rig, name).record_dtype)[0]
            device = DeviceLifecycle(make_driver(Setup(emulated_rig, name, {})), record, 1, lambda timeout_s: None)
            stack.callback(device.close)
            device.open()
            addresses.add(device.driver.address)
    assert len(addresses) == 8
