import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import Rig, load_rig
from steadyhand.configs.schema import list_keys, suggest_key, validate_table

INVALID_RIGS = {
    "many keys": ("".join(f"key{index} = 1\n" for index in range(10_001)), "limit of 10,000 values"),
    "long array": ("sim.zero_counts = [" + "1," * 10_001 + "]", "limit of 10,000 values"),
    "many unknown keys": ("".join(f"key{index} = 1\n" for index in range(5000)), "and 4,990 more"),
    "decimal integer": ("rate_hz = " + "1" * 100_000, "limit of 64 bits"),
    "hexadecimal integer": ("rate_hz = 0x" + "1" * 100_000, "limit of 64 bits"),
    "dotted key": ("a." * 900 + "a = 1", "limit of 16 levels"),
    "nested array": ("rate_hz = " + "[" * 100 + "]" * 100, "limit of 16 levels"),
    "recursion": ("rate_hz = " + "[" * 100_000, "limit of 16 levels"),
    "long key": ("rate" * 100_000 + " = 1", "limit of 4,096 characters"),
    "long string": (f"driver = '{'a' * 100_000}'", "limit of 4,096 characters"),
    "no-break space": ("rate_hz =\xa0500", r"(at line 2, column 10): 'rate_hz =\xa0500'"),
    "unknown user": ("calibration = '~no-such-user/a.toml'", "~no-such-user names no user's home directory"),
    "NUL in a path": ('calibration = "a\\u0000"', "continuum.calibration: a path cannot contain a NUL"),
    "pose in degrees": ("base_rpy_rad = [180, 0, 0]", "looks like degrees; in radians that is [3.1416, 0, 0]"),
    "limit in degrees": ("limits.bend_rad = 90", "if that is in degrees, give 1.5708"),
}


@pytest.mark.parametrize("case", INVALID_RIGS)
def test_error_is_short_and_names_file_and_limit(tmp_path, case):
    text, expected = INVALID_RIGS[case]
    (tmp_path / "bench.toml").write_text("[continuum]\n" + text)
    with pytest.raises(InputError, match=r"bench\.toml") as error_info:
        load_rig(tmp_path / "bench.toml")
    assert expected in str(error_info.value)
    assert len(str(error_info.value)) < 2000


def test_limits_apply_to_overrides():
    with pytest.raises(InputError, match=r"continuum\.rate_hz: .* 64 bits"):
        load_rig("sim-lab", ["continuum.rate_hz=" + "1" * 100_000])
    with pytest.raises(InputError, match="16 levels"):
        load_rig("sim-lab").copy_with_settings({"a." * 5000 + "a": 1})


@pytest.mark.parametrize("setting", ["tissue.yaw_rad=90", "stylus.yaw_rad=-45", "arm.park_rad=[0,-97,74,-67,90,0]"])
def test_pose_in_degrees_is_refused(setting):
    with pytest.raises(InputError, match=f"{setting.partition('=')[0]}: .* looks like degrees"):
        load_rig("sim-lab", [setting])


def test_unusual_radians_load_and_recorded_degrees_validate():
    rig = load_rig("sim-lab", ["tissue.yaw_rad=7.854", "arm.upper_rad=[99,99,99,99,99,99]"])
    assert (rig.tissue.yaw_rad, rig.arm.upper_rad[0]) == (7.854, 99)
    assert (
        validate_table(Rig, {"continuum": {"base_rpy_rad": [180, 0, 0]}}, "recording").continuum.base_rpy_rad[0] == 180
    )


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("pedal", None),
        ("version", None),
        ("arm.colour", None),
        ("arm.name", None),
        ("continuum.kp", None),
        ("recording.rate_hz", None),
        ("camra", "camera"),
        ("predictor", "servo.predictor"),
        ("arm.scale", "stylus.scale"),
        ("arm.host", "arm.elite.host"),
        ("tissue.yaw_deg", "tissue.yaw_rad"),
        ("continuum.limit.tension_n", "continuum.limits.tension_n"),
        ("continuum.limits.max_tension", "continuum.limits.tension_n"),
    ],
)
def test_suggestion_is_similar_or_absent(key, expected):
    assert suggest_key(Rig, key) == expected


def test_key_with_missing_letter_suggests_itself():
    for key in [key for key in list_keys(Rig) if len(key.rpartition(".")[2]) > 8][::9]:
        assert suggest_key(Rig, key[:-6] + key[-5:]) == key
