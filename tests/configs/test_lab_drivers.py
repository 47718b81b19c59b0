"""A lab's own driver, from a file, a module or an entry point."""

import importlib.metadata
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.lab_drivers import write_gauge, write_gauge_rig

from steadyhand import Client
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.tools import launch

CLASS_HEADER = "from steadyhand.hal.sim.sensor import SimSensor\nclass Probe(SimSensor):\n"


def read_force_n(client, name="gauge"):
    client.sleep(0.1)
    return client.newest(name)["reading"]["force_n"][0]


def write_probe_rig(directory, source, driver="probe.py:Probe", settings=""):
    (directory / "probe.py").write_text(source)
    (directory / "rig.toml").write_text(f'[continuum]\n[tip]\nkind = "sensor"\ndriver = "{driver}"\n{settings}')
    return directory / "rig.toml"


def test_drivers_with_equal_file_and_sibling_names_stay_separate(make_virtual_lab, tmp_path):
    tables = write_gauge(tmp_path / "a", "first", scale=3) + write_gauge(tmp_path / "b", "second", scale=5)
    (tmp_path / "rig.toml").write_text(f"[continuum]\n{tables}")
    client = make_virtual_lab(tmp_path / "rig.toml").client()
    assert (read_force_n(client, "first"), read_force_n(client, "second")) == (6.5, 10.5)


def test_edited_sibling_is_used_by_next_load(make_virtual_lab, tmp_path):
    load_rig(path := write_gauge_rig(tmp_path))
    (tmp_path / "drivers/scaling.py").write_text("SCALE = 10")
    (tmp_path / "drivers/units.py").write_text("NEWTONS_PER_UNIT = 10")
    assert read_force_n(make_virtual_lab(path).client()) == 200.5


def test_default_path_setting_is_relative_to_rig(make_virtual_lab, tmp_path):
    path = write_gauge_rig(tmp_path)
    path.write_text(path.read_text().replace(', offset_file = "drivers/offset.txt"', ""))
    (tmp_path / "offset.txt").write_text("1")
    assert read_force_n(make_virtual_lab(path).client()) == 7


@pytest.mark.parametrize("driver", ["lab_probe:Probe", "lab-probe"])
def test_driver_loads_from_module_or_entry_point(make_virtual_lab, tmp_path, monkeypatch, driver):
    metadata_directory = tmp_path / "site/lab_probe-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: lab-probe\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[steadyhand.drivers]\nlab-probe = lab_probe:Probe\n")
    (tmp_path / "site/lab_probe.py").write_text(f"{CLASS_HEADER}    pass")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert importlib.metadata.version("lab-probe")
    virtual_lab = make_virtual_lab(write_probe_rig(tmp_path, "", driver))
    assert type(virtual_lab.driver("tip")) is sys.modules.pop("lab_probe").Probe


@pytest.mark.parametrize(
    ("source", "driver", "expected"),
    [
        ("", "absent.py:Probe", "absent.py: no such Python file"),
        ("", "probe.py", "name the class too"),
        ("", "probe.py:Probe", "has no class Probe"),
        ("", "absent_module:Probe", "No module named 'absent_module'"),
        ("", "absent", "no driver is called 'absent'"),
        ("\nimport absent_library", "probe.py:Probe", "No module named 'absent_library'.* at probe.py:2"),
        ("class Probe(:", "probe.py:Probe", "SyntaxError"),
        ("raise SystemExit(3)", "probe.py:Probe", "SystemExit"),
        ("class Probe: ...", "probe.py:Probe", "subclass steadyhand.hal.sensor.Sensor"),
        ("from steadyhand.hal.arm import Arm as Probe", "probe.py:Probe", "subclass steadyhand.hal.sensor.Sensor"),
        ("from steadyhand.hal.sensor import Sensor as Probe", "probe.py:Probe", "does not define close, open, read"),
        (f"{CLASS_HEADER}    SETTINGS = dict", "probe.py:Probe", "SETTINGS .* must be a subclass"),
        (f"{CLASS_HEADER}    get_properties = None", "probe.py:Probe", "raised TypeError"),
        (f"{CLASS_HEADER}    def __init__(self, setup): 1 / 0", "probe.py:Probe", "ZeroDivisionError.* at probe.py:3"),
    ],
)
def test_bad_driver_error_names_key_and_cause(make_virtual_lab, tmp_path, source, driver, expected):
    with pytest.raises(InputError, match=rf"tip\.driver: .*{expected}"):
        make_virtual_lab(write_probe_rig(tmp_path, source, driver))


def test_sibling_named_like_installed_module_is_refused(tmp_path):
    (tmp_path / "serial.py").touch()
    with pytest.raises(InputError, match=r"tip\.driver: .*serial\.py has the name of an installed module"):
        load_rig(write_probe_rig(tmp_path, "import serial"))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("gain=high", r"gauge\.driver_settings\.gain: must be a valid number"),
        ("gian=1", r"unknown key gauge\.driver_settings\.gian; did you mean gauge\.driver_settings\.gain"),
    ],
)
def test_bad_setting_error_names_key(tmp_path, setting, expected):
    with pytest.raises(InputError, match=expected):
        load_rig(write_gauge_rig(tmp_path), [f"gauge.driver_settings.{setting}"])


def test_mujoco_rod_runs_unchanged_on_virtual_clock(make_virtual_lab, tmp_path, monkeypatch):
    driver_path = Path(__file__).parents[1] / "cases/rod.py"
    (path := tmp_path / "rig.toml").write_text(f'[continuum]\ndriver = "{driver_path}:Rod"')
    monkeypatch.setenv("ROD_RIG", str(path))
    virtual_lab = make_virtual_lab(path)
    client = virtual_lab.client()
    client.enable()
    client.sleep(0.02)
    assert client.status().state == "ENABLED"
    assert np.allclose(virtual_lab.driver("continuum").tips_m[-1], [0, 0, 0.2], atol=1e-3)


@pytest.mark.processes
def test_lab_drivers_run_and_retune_in_loop_processes(tmp_path):
    path = write_gauge_rig(tmp_path)
    path.write_text(path.read_text() + write_gauge(tmp_path / "other", "second", scale=5))
    (tmp_path / "spools.py").write_text(
        "from steadyhand.hal.sim.tendons import SimTendons\nclass Spools(SimTendons): ..."
    )
    settings = [f"continuum.driver={tmp_path}/spools.py:Spools", "daemon.watchdog_s=10", "recording.enabled=false"]
    with launch.run_daemon(str(path), settings) as daemon, Client(daemon.endpoint, timeout_s=60) as client:
        client.tune({"continuum.control.controller": "sdre"})
        assert client.status().loops["continuum"].detail["controller"] == "sdre"
        assert (read_force_n(client), read_force_n(client, "second")) == (6.5, 10.5)


@pytest.mark.parametrize("files", [("vendor_a/__init__.py", "vendor_a/codec.py"), ("vendor_b/codec.py",)])
def test_driver_imports_package_beside_it(make_virtual_lab, tmp_path, files):
    package_name = Path(files[0]).parent.name
    (tmp_path / package_name).mkdir()
    for file in files:
        (tmp_path / file).write_text("BAUD = 9600")
    source = f"from {package_name}.codec import BAUD\n{CLASS_HEADER}    baud = BAUD"
    assert make_virtual_lab(write_probe_rig(tmp_path, source)).driver("tip").baud == 9600
