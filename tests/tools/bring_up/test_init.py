import json
import re

import pytest
from click.testing import CliRunner

from steadyhand.configs.rig import load_rig
from steadyhand.tools.bring_up.rig_values import check_rig_values
from steadyhand.tools.cli import main

REAL_DRIVERS = {"continuum": "dynamixel", "camera": "mindvision", "arm": "elite", "stylus": "touch", "tissue": "gluon"}


def run_init(*arguments):
    return CliRunner().invoke(main, ["init", *map(str, arguments)])


def test_default_rig_is_simulated_lab(tmp_path):
    path = tmp_path / "sim-lab.toml"
    assert json.loads(run_init(path, "--json").stdout)["ok"]
    assert load_rig(path).model_dump() == load_rig("sim-lab", ["stylus.sim.motion_m=0"]).model_dump()


@pytest.mark.parametrize(
    "devices", [REAL_DRIVERS, dict.fromkeys(REAL_DRIVERS, "sim"), {"tissue": "gluon", "camera": "opencv"}]
)
def test_rig_has_only_selected_devices_and_commented_defaults_match_schema(tmp_path, devices):
    path = tmp_path / "rig.toml"
    assert run_init(path, *(f"--{name}={driver}" for name, driver in devices.items())).exit_code == 0
    written = load_rig(path)
    assert {name: device.driver for name, device in written.get_devices().items()} == devices

    tables = [table for table in path.read_text().split("\n\n") if not re.search(r"^# \[", table, re.MULTILINE)]
    uncommented = re.sub(r"^# (\w+ = .+)$", r"\1", "\n\n".join(tables), flags=re.MULTILINE)
    assert uncommented != "\n\n".join(tables)
    path.write_text(uncommented)
    assert load_rig(path).model_dump() == written.model_dump()


def test_existing_file_is_replaced_only_with_force(tmp_path):
    (path := tmp_path / "rig.toml").write_text("mine")
    result = run_init(path)
    assert (result.exit_code, path.read_text()) == (2, "mine") and "--force" in result.stderr
    assert run_init(path, "--force").exit_code == 0 and load_rig(path).arm


def test_devices_without_robot_are_rejected(tmp_path):
    result = run_init(tmp_path / "rig.toml", "--camera=opencv")
    assert result.exit_code == 2 and "no robot" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("driver", ["sim", "dynamixel"])
@pytest.mark.parametrize("segment_count", [1, 2, 3, 4])
def test_rig_of_segments_on_a_stage_passes_value_checks(tmp_path, driver, segment_count):
    path = tmp_path / "rig.toml"
    assert run_init(path, "--continuum", f"left={driver}", "--segments", segment_count, "--insertion").exit_code == 0
    rig = load_rig(path)
    assert (len(rig.left.resolve_segments()), rig.left.motor_count) == (segment_count, 3 * segment_count + 1)
    assert {finding.level for finding in check_rig_values(rig, "left")} == {"ok"}


def test_segments_without_continuum_robot_are_rejected(tmp_path):
    result = run_init(tmp_path / "rig.toml", "--arm=sim", "--segments=2")
    assert result.exit_code == 2 and "add --continuum" in result.stderr
