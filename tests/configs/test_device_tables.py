import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import Rig, load_rig
from steadyhand.configs.schema import validate_table


def write_rig(tmp_path, text):
    path = tmp_path / "rig.toml"
    path.write_text(text)
    return path


@pytest.mark.parametrize("exclude_unset", [False, True])
def test_named_devices_keep_kind_and_order_through_dump(tmp_path, exclude_unset):
    text = '[zed]\nkind="camera"\ncontinuum="json"\n[right-1]\nkind="continuum"\n[json]\nkind="continuum"\nrate_hz=500'
    rig = load_rig(write_rig(tmp_path, text))
    copy = validate_table(Rig, rig.model_dump(mode="json", exclude_unset=exclude_unset), "copy")
    loops = [(loop_name, device.name, device.kind, device.rate_hz) for loop_name, device in copy.get_loops().items()]
    assert loops == [
        ("right-1", "right-1", "continuum", 1000),
        ("json", "json", "continuum", 500),
        ("servo", "zed", "camera", 25),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[left]", r"unknown key left; a device's table needs a `kind`, one of continuum, camera"),
        ("[contnuum]", r"unknown key contnuum; did you mean continuum\?"),
        ('[left]\nkind="snake"', r"left\.kind: must be one of continuum, .*, not 'snake'"),
        ("[left]\nkind=[1]", r"left\.kind: must be one of"),
        ('[left]\nkind="continuum"\nrate=5', r"unknown key left\.rate; did you mean left\.rate_hz\?"),
        ('[left]\nkind="continuum"\nrate_hz=5', r"left\.rate_hz: must be greater than or equal to 50"),
        ('[left]\nkind="continuum"\nname="x"', r"unknown key left\.name"),
        ('[arm]\nkind="continuum"', r"arm\.kind: .* cannot be named after another kind"),
        ("arm=3", r"arm: must be a table"),
        *(
            (f'[{name}]\nkind="continuum"', f"{name}: that name is reserved")
            for name in ("hand", "journal", "Recorder", "servo", "daemon", "name")
        ),
        ('["a/b"]\nkind="continuum"', r"'a/b': a device's name is a letter followed by"),
        ('[a_b]\nkind="continuum"\n[A-b]\nkind="sensor"', r"a_b and A-b: names must differ"),
        ('[tracker]\nkind="sensor"', r"there is no robot"),
        ('[continuum]\n[camera]\n[zed]\nkind="camera"', r"camera and zed: a rig has at most one camera"),
        ('[continuum]\n[left]\nkind="continuum"\n[camera]', r"camera\.continuum is required, .*: continuum, left"),
        ('[arm]\n[stylus]\narm="ur"', r"stylus\.arm: the rig has no arm called 'ur'; choose from arm"),
        ('[arm]\n[stylus]\n[pen]\nkind="stylus"', r"pen\.arm: stylus steers arm already"),
        ("".join(f'[s{index}]\nkind="sensor"\n' for index in range(101)), r"101 devices, and the limit is 100"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_device_table_is_refused_with_key_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_rig(write_rig(tmp_path, text))
