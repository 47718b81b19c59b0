import pickle

import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import Rig, load_rig

RIG = """
[continuum]
backbone = { radius_m = 0.002, length_m = 0.1 }
tendons = { stiffness_n_m = 5000 }
insertion = {}

[[continuum.segments]]

[[continuum.segments]]
backbone = { bore_radius_m = 0.001, length_m = 0.2 }
tendons = { angles_rad = [0, 1.57, 3.14, 4.71] }
"""


@pytest.fixture
def rig(tmp_path):
    (tmp_path / "rig.toml").write_text(RIG)
    return load_rig(tmp_path / "rig.toml")


def test_segments_inherit_key_by_key(rig):
    first, second = rig.continuum.resolve_segments()
    assert first == (rig.continuum.backbone, rig.continuum.disks, rig.continuum.tendons)
    assert (second.backbone.length_m, second.backbone.radius_m, second.backbone.bore_radius_m) == (0.2, 0.002, 0.001)
    assert second.tendons.stiffness_n_m == 5000
    assert (rig.continuum.tendon_count, rig.continuum.motor_count) == (7, 8)


def test_rig_without_segments_has_one():
    config = load_rig("sim-continuum").continuum
    assert config.resolve_segments() == ((config.backbone, config.disks, config.tendons),)
    assert config.motor_count == 3


@pytest.mark.parametrize("options", [{}, {"exclude_unset": True}, {"exclude_none": True}])
def test_inheritance_survives_round_trip(rig, options):
    copy = Rig.model_validate(pickle.loads(pickle.dumps(rig)).model_dump(mode="json", **options))
    assert copy.continuum.resolve_segments() == rig.continuum.resolve_segments()
    assert copy.continuum.motor_count == 8
    changed = copy.copy_with_settings({"continuum.backbone.length_m": 0.15})
    assert [segment.backbone.length_m for segment in changed.continuum.resolve_segments()] == [0.15, 0.2]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("segments", [{}] * 5, "at most 4"),
        ("segments", [{}, {"backbone": {"bore_radius_m": 0.003}}], r"segments\[1\].backbone: bore_radius_m must be"),
        ("segments", [{"tendons": {"angles_rad": [0, 120, 240]}}], r"segments\[0\].tendons.angles_rad: .* degrees"),
        ("segments", [{"backbone": {"length_m": 60}}], r"segments\[0\].backbone.length_m: must be less"),
        ("segments", [{"backbone": {"lenght_m": 0.1}}], "did you mean continuum.segments.backbone.length_m"),
        ("segments", [{"backbone": {"length_m": 0.01}}], "tendons.radius_m is too large"),
        ("insertion", {"min_m": 0, "max_m": 0}, "max_m must exceed min_m"),
        ("sim.directions", [1] * 7, "7 entries, for 7 tendons and the insertion stage"),
    ],
)
def test_invalid_table_is_refused(rig, key, value, message):
    with pytest.raises(InputError, match=message):
        rig.copy_with_settings({f"continuum.{key}": value})
