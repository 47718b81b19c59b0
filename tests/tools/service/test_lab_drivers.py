"""The service's copy of a lab's own driver."""

import shutil
from pathlib import Path

import pytest
from helpers.lab_drivers import write_gauge_rig

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.tools.service import unit
from steadyhand.tools.service.driver_copy import locate_driver_packages
from steadyhand.tools.service.installation import plan_installation


def test_copy_runs_without_original_files(make_virtual_lab, tmp_path, monkeypatch):
    path = write_gauge_rig(tmp_path / "lab")
    (tmp_path / "lab/drivers/unrelated.py").touch()
    (tmp_path / "lab/table.csv").write_text("1, 2")
    monkeypatch.chdir(tmp_path / "lab")
    key = "gauge.driver_settings.extra_files"
    installation = plan_installation(tmp_path / "etc", str(path), [f'{key}=["table.csv"]'], [])
    assert installation.origin.settings[key] == f'{key}=["{tmp_path}/lab/table.csv"]'
    assert "unrelated.py" not in {file.name for file in installation.files}
    for file, data in installation.files.items():
        (tmp_path / "etc" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "etc" / file).write_bytes(data)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path / "lab")

    virtual_lab = make_virtual_lab(tmp_path / "etc/rig.toml")
    virtual_lab.run(0.1)
    assert virtual_lab.client().newest("gauge")["reading"]["force_n"][0] == 6.5
    assert virtual_lab.driver("gauge").setup.settings.extra_files[0].read_text() == "1, 2"
    assert plan_installation(tmp_path / "etc", None, [], []).files == installation.files


def test_missing_setting_file_names_key(tmp_path):
    path = write_gauge_rig(tmp_path)
    (tmp_path / "drivers/offset.txt").unlink()
    with pytest.raises(InputError, match=r"gauge\.driver_settings\.offset_file: "):
        plan_installation(tmp_path / "etc", str(path), [], [])


def test_module_that_service_cannot_import_is_refused(tmp_path, monkeypatch):
    (tmp_path / "path_probe.py").write_text("from steadyhand.hal.sim.sensor import SimSensor")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"sensor\.driver: .*No module named 'path_probe'"):
        locate_driver_packages(load_rig("sim-continuum", ["sensor.driver=path_probe:SimSensor"]))


def test_unit_exposes_driver_package_in_home_directory():
    assert 'BindReadOnlyPaths="/home/ada/spools"' in unit.render_unit(None, None, [Path("/home/ada/spools")])
