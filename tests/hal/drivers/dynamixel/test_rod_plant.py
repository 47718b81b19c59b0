import pytest
from helpers.memory_wires import EmulatedLab, make_driver_rig

from steadyhand.hal.sim.rod.plant import RodPlant


def test_emulated_dynamixels_bend_the_rod(make_emulated_lab):
    lab = make_emulated_lab("dynamixel", _sim__plant="rod")
    assert isinstance(lab.emulator.robot.plant, RodPlant)
    lab.api_client.enable()
    lab.robot.move_jp([0.0, 0.3]).wait()
    assert lab.run_and_sample_joints(0.3)[-1, :2] == pytest.approx([0.3, 0], abs=0.02)


@pytest.mark.slow
def test_emulated_rod_moves_with_true_flange(tmp_path, monkeypatch):
    rig = make_driver_rig("dynamixel", tmp_path, _emulate=True)
    rig = rig.copy_with_settings({"arm": {}, "continuum.mounted_on": "arm"})
    with EmulatedLab(rig, "dynamixel", monkeypatch) as lab:
        client = lab.api_client
        client.enable()
        client.sleep(0.5)
        start_m = client.newest("truth/continuum")["tip_m"].copy()
        client.arm.move_cr([0.02, 0, 0.01]).wait()
        client.sleep(0.5)
        assert client.newest("truth/continuum")["tip_m"] - start_m == pytest.approx([0.02, 0, 0.01], abs=5e-4)
