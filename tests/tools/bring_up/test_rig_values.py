import re

import numpy as np
import pytest

from steadyhand.configs.continuum import Motors
from steadyhand.configs.rig import BUILT_IN_RIGS, load_rig
from steadyhand.tools.bring_up.init import format_rig
from steadyhand.tools.bring_up.motors import check_motor_constants
from steadyhand.tools.bring_up.rig_values import check_rig_values


def collect_findings(rig):
    return [finding for device in rig.get_devices() for finding in check_rig_values(rig, device)]


@pytest.mark.parametrize("name", BUILT_IN_RIGS)
def test_built_in_rig_has_no_problem(name):
    assert [finding for finding in collect_findings(load_rig(name)) if finding.level != "ok"] == []


@pytest.mark.parametrize(
    ("key", "value", "level", "expected"),
    [
        ("continuum.base_rpy_rad", [0, 10, 0], "error", "[0, 0.17453, 0]"),
        ("stylus.yaw_rad", -9, "error", "-0.15708"),
        ("arm.max_tracking_error_rad", 3, "error", "0.05236"),
        ("arm.upper_rad", [90] * 6, "warning", "1.5708]"),
        ("tissue.move_speed_rad_s", 30, "warning", "0.5236"),
    ],
)
def test_degrees_are_reported_with_value_in_radians(key, value, level, expected):
    (finding,) = [item for item in collect_findings(load_rig("sim-lab", [f"{key}={value}"])) if item.level != "ok"]
    assert (finding.level, finding.subject) == (level, key)
    assert finding.text.endswith(expected)


def test_init_writes_rate_and_motor_constants_of_emulated_dynamixel_rig(tmp_path):
    (tmp_path / "rig.toml").write_text(format_rig({"continuum": "dynamixel"}))
    rig = load_rig(tmp_path / "rig.toml")
    expected = load_rig("emulated-lab").continuum
    assert (rig.continuum.rate_hz, rig.continuum.motors) == (expected.rate_hz, expected.motors)
    assert [finding for finding in collect_findings(rig) if finding.level != "ok"] == []


@pytest.mark.parametrize(
    ("model", "inertia_kg_m2", "expected"),
    [
        ("XL330-M288", 0, [("error", True)]),
        ("XL330-M288", 1.81e-3, []),
        ("XM430-W350", 0, [("error", False)]),
        ("XM430-W350", 1.81e-3, [("warning", False)]),
        ("XM430-W350", 0.01, []),
    ],
)
def test_inertia_is_compared_with_detected_model(model, inertia_kg_m2, expected):
    findings = check_motor_constants(Motors(inertia_kg_m2=inertia_kg_m2), f"{model} motors 1, 2, 3 on ttyUSB0", "left")
    assert [(finding.level, "inertia_kg_m2 = 0.00181" in finding.fix) for finding in findings] == expected


def test_unreachable_bend_limit_is_error_and_suggested_limit_is_reached(make_virtual_lab):
    settings = ["continuum.backbone.length_m=0.15", "continuum.limits.tension_n=20"]
    (finding,) = collect_findings(load_rig("sim-geared", settings))
    bend_rad = float(re.search(r"reaches only (\S+) of 1.6 rad", finding.text)[1])
    assert finding.level == "error" and f"bend_rad to {bend_rad:.2f}" in finding.fix

    settings.append(f"continuum.limits.bend_rad={bend_rad}")
    assert [item.level for item in collect_findings(load_rig("sim-geared", settings))] == ["ok"]
    client = make_virtual_lab("sim-geared", *settings).client()
    client.enable()
    assert client.continuum.move_jp([0, bend_rad]).wait()
    assert np.hypot(*client.newest("truth/continuum")["joints"][:2]) == pytest.approx(bend_rad, abs=0.05)
