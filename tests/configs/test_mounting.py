"""`mounted_on`, and the robot that a stylus steers."""

import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.mounting import find_steered_robot, find_stylus
from steadyhand.configs.rig import load_rig

MOUNTED = '[arm]\n[continuum]\nmounted_on = "arm"\n'


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        path = tmp_path / "rig.toml"
        path.write_text(f"format = 1\n{text}")
        return load_rig(path)

    return load


def test_mounted_base_defaults_to_flange_and_selects_rod_plant(load_text):
    rig = load_text(MOUNTED)
    assert rig.continuum.base_position_m == rig.continuum.base_rpy_rad == (0, 0, 0)
    assert rig.continuum.simulates_rod
    unmounted = rig.copy_with_settings({"continuum.mounted_on": None}).continuum
    assert unmounted.base_position_m == load_rig("sim-continuum").continuum.base_position_m


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[continuum]\nmounted_on = "arm"', "continuum.mounted_on: the rig has no arm called 'arm'; it has none"),
        ('[arm]\n[tissue]\n[continuum]\nmounted_on = "tissue"', "no arm called 'tissue'; choose from arm"),
        ('[arm]\n[continuum]\nmounted_on = "continuum"', "no arm called 'continuum'"),
        ('[arm]\n[continuum]\nmounted_on = ""', "no arm called ''"),
        (MOUNTED + '[left]\nkind = "continuum"\nmounted_on = "arm"', "left.mounted_on: arm carries continuum already"),
        (MOUNTED + 'sim.plant = "ideal"', "cannot simulate .* `mounted_on`"),
        (MOUNTED + "backbone.length_m = 0.11\n[camera]", "arm.marker_m: .* 0 mm .* overlap"),
        (MOUNTED + '[stylus]\narm = "arm"\ncontinuum = "continuum"', "not both"),
        (MOUNTED + '[stylus]\n[pen]\nkind = "stylus"\ncontinuum = "continuum"', "steers arm already"),
    ],
)
def test_invalid_mounting_names_its_cause(load_text, text, expected):
    with pytest.raises(InputError, match=expected):
        load_text(text)


@pytest.mark.parametrize(
    ("text", "expected_publisher", "expected_steered"),
    [
        ("[continuum]\n[stylus]", "continuum", {"continuum"}),
        ("[arm]\n[continuum]\n[stylus]", "arm", {"arm"}),
        ('[arm]\n[continuum]\n[stylus]\ncontinuum = "continuum"', "continuum", {"continuum"}),
        (MOUNTED + "[stylus]", "arm", {"arm", "continuum"}),
        (MOUNTED + '[stylus]\ncontinuum = "continuum"', "arm", {"arm", "continuum"}),
    ],
)
def test_stylus_steers_expected_robots(load_text, text, expected_publisher, expected_steered):
    rig = load_text(text)
    assert find_steered_robot(rig, rig.stylus).name == expected_publisher
    assert {name for name, device in rig.get_devices().items() if find_stylus(rig, device)} == expected_steered
