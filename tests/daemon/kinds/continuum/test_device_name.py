"""A continuum robot whose table is not called `continuum`."""

import pytest

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.hal.tendon_rig import design_gains


@pytest.fixture
def rig_path(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text('format = 1\n[left]\nkind = "continuum"\n')
    return path


def test_truth_ring_refusals_and_faults_use_device_name(make_virtual_lab, rig_path):
    virtual_lab = make_virtual_lab(rig_path)
    client = virtual_lab.client()
    client.enable()
    client["left"].move_jp([0, 0.3]).wait()
    assert client.newest("truth/left")["joints"][:2] == pytest.approx([0.3, 0], abs=0.005)
    with pytest.raises(Refused, match=r"left\.limits\.bend_rad"):
        client["left"].move_jp([0, 2])
    with pytest.raises(Refused, match="left takes 3 tensions"):
        client["left"].servo_jf([1, 1])
    virtual_lab.driver("left").fail("pushed")
    client.sleep(0.5)
    assert "left.limits." in client.status().robots["left"].fault.cause


@pytest.mark.parametrize(("key", "value"), [("left.control.bandwidth_hz", 150), ("left.limits.tension_n", 0.55)])
def test_invalid_setting_is_reported_under_device_name(rig_path, key, value):
    with pytest.raises(InputError, match=f"^{key}"):
        design_gains(load_rig(rig_path, [f"{key}={value}"]).get_devices()["left"])
