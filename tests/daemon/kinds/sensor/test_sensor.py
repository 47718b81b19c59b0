import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand import Refused
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig

TRACKER = ("aurora.kind=sensor", "aurora.base_position_m=[0.3, -0.2, 0.1]", "aurora.base_rpy_rad=[0.4, -0.7, 2.0]")
NO_NOISE = ("aurora.sim.position_noise_m=0", "aurora.sim.attitude_noise_rad=0")


def test_pose_is_delayed_truth_in_world_frame(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum", *TRACKER, *NO_NOISE, "aurora.attached_to=continuum").client()
    truth_watch = lab.watch("truth/continuum")
    lab.enable()
    lab.continuum.move_jp([0.7, 0.8])
    lab.sleep(0.8)
    pose = lab["aurora"].measured_cp()
    truth = truth_watch.read()
    expected_m = [np.interp(pose.stamp_s, truth["stamp_ns"] / 1e9, truth["marker_m"][:, axis]) for axis in range(3)]
    assert pose.position == pytest.approx(expected_m, abs=1e-7)
    assert np.linalg.norm(pose.position - truth["marker_m"][-1]) > 1e-4
    expected_reading_m = Rotation.from_euler("xyz", [0.4, -0.7, 2.0]).inv().apply(pose.position - [0.3, -0.2, 0.1])
    assert lab.newest("aurora")["reading"]["position_m"] == pytest.approx(expected_reading_m)


def test_unattached_sensor_has_rig_position_and_world_attitude(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum", *TRACKER, *NO_NOISE, "aurora.sim.position_m=[0.1, 0.2, 0.3]").client()
    lab.sleep(0.05)
    pose = lab["aurora"].measured_cp()
    assert pose.position == pytest.approx([0.1, 0.2, 0.3])
    assert pose.rotation == pytest.approx(np.eye(3))
    with pytest.raises(Refused, match="aurora has no measured_cf"):
        lab["aurora"].measured_cf()


def test_force_has_configured_mean_and_noise(make_virtual_lab):
    settings = ('sensor.measures=["force"]', "sensor.rate_hz=1000", "sensor.sim.force_n=[0, 1, -2]")
    lab = make_virtual_lab("sim-continuum", *settings).client()
    watch = lab.watch("sensor")
    lab.sleep(1)
    forces_n = watch.read()["wrench"]["force_n"]
    assert forces_n.mean(axis=0) == pytest.approx([0, 1, -2], abs=0.001)
    assert forces_n.std(axis=0) == pytest.approx(0.005, rel=0.1)
    assert lab["sensor"].measured_cf().force == pytest.approx(forces_n[-1])


def test_lost_sensor_gives_no_pose_and_silent_sensor_faults_its_robot(make_virtual_lab):
    virtual_lab = make_virtual_lab("sim-continuum", "right.kind=continuum", *TRACKER, "aurora.attached_to=right")
    lab = virtual_lab.client()
    lab.enable()
    virtual_lab.driver("aurora").fail("lost")
    lab.sleep(0.3)
    with pytest.raises(Refused, match="aurora is not being tracked"):
        lab["aurora"].measured_cp()
    assert lab.status().loops["aurora"].detail == {"position_m": None}
    assert lab.status().robots["right"].state == "ENABLED"
    virtual_lab.driver("aurora").fail("silent")
    lab.sleep(0.3)
    robots = lab.status().robots
    assert (robots["right"].state, robots["continuum"].state) == ("FAULT", "PAUSED")
    assert "aurora has sent nothing new" in robots["right"].fault.cause


def test_unknown_carrier_is_refused():
    with pytest.raises(InputError, match=r"aurora\.attached_to: .* 'arm'; choose from continuum"):
        load_rig("sim-continuum", [*TRACKER, "aurora.attached_to=arm"])


@pytest.mark.parametrize("failure", ["silent", "unplugged"])
def test_failed_sensor_gives_no_old_measurement(make_virtual_lab, failure):
    virtual_lab = make_virtual_lab("sim-continuum", 'sensor.measures=["pose", "force"]')
    lab = virtual_lab.client()
    lab.sleep(0.05)
    virtual_lab.driver("sensor").fail(failure)
    lab.sleep(0.2)
    assert lab.status().loops["sensor"].detail == {"position_m": None, "force_n": None}
    for query in (lab["sensor"].measured_cp, lab["sensor"].measured_cf):
        with pytest.raises(Refused, match=r"sensor .* has no"):
            query()
