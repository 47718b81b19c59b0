"""A continuum robot on a fixed base follows the tissue and a stylus, on the virtual clock."""

import contextlib

import numpy as np
import pytest
from helpers.tip_following import follow_track, play_track, read_truth

from steadyhand.configs.continuum import Continuum
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.stylus import GRIP_BUTTON
from steadyhand.models.tracks.generator import generate_track

HEARTBEAT = generate_track(8, 11, heart_hz=1.2, heart_m=0.0015, breath_m=0, variation=0)
FAST_STAGE = "continuum.insertion={speed_m_s=0.2,acceleration_m_s2=5}"


@pytest.fixture
def start_lab():
    """`sim-lab` without its arm, and without the devices in `removed`, enabled."""
    with contextlib.ExitStack() as stack:

        def start(*settings, rig="sim-lab", removed=("stylus",), rest_s=0.5):
            loaded = load_rig(rig, ["camera.sim.latency_s=0.04", "tissue.driver=sim", *settings])
            absent = {name: None for name in ("arm", *removed) if name in loaded.get_devices()}
            virtual = stack.enter_context(VirtualLab(loaded.copy_with_settings(absent)))
            lab = virtual.client()
            lab.sleep(0.15)
            lab.enable()
            lab.sleep(rest_s)
            return virtual, lab

        yield start


def measure_travel_m(virtual, lab, duration_s):
    start_m = read_truth(virtual, "continuum")["tip_m"]
    lab.sleep(duration_s)
    return np.linalg.norm(read_truth(virtual, "continuum")["tip_m"] - start_m)


def test_one_segment_follows_across_its_axis_and_stops(start_lab, tmp_path):
    virtual, lab = start_lab()
    log = follow_track(virtual, lab, HEARTBEAT, tmp_path)
    assert log.compute_rms_error_m(slice(2)) < 0.15e-3 < 0.2 * np.linalg.norm(log.tissue_m[:, :2].std(axis=0))
    assert virtual.runners["continuum"].step.info["gain_fallback"] is None
    lab.continuum.stop()
    lab.sleep(0.15)
    assert measure_travel_m(virtual, lab, 0.3) < 0.1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rig", "settings", "axes", "max_error_mm"),
    [
        ("sim-three-segment", [], slice(2), 0.25),
        ("sim-three-segment", [FAST_STAGE, "continuum.sim.tendon_friction=0.1"], slice(3), 0.25),
        ("sim-lab", [FAST_STAGE, "continuum.base_rpy_rad=[0,1.5708,0]"], slice(3), 0.4),
        ("sim-twin", [], slice(2), 0.6),
    ],
)
def test_other_robots_follow(start_lab, tmp_path, rig, settings, axes, max_error_mm):
    virtual, lab = start_lab(*settings, rig=rig, rest_s=2)
    assert follow_track(virtual, lab, HEARTBEAT, tmp_path).compute_rms_error_m(axes) < max_error_mm * 1e-3


def test_engaging_before_first_tip_measurement_does_not_move_tip(start_lab):
    virtual, lab = start_lab("camera.sim.registration_error_m=0.004")
    lab.continuum.stop()
    lab.tune({"continuum.follow.max_gap_s": 0.4})  # the new step has no measurement yet
    lab.continuum.resume()
    goal = lab.continuum.follow()
    assert measure_travel_m(virtual, lab, 0.7) < 0.3e-3
    assert not goal.wait(0)


def test_lost_tissue_ends_following_and_refuses_more(start_lab):
    virtual, lab = start_lab("camera.sim.occlusions_s=[[0.8,9]]")
    with pytest.raises(Refused, match=r"lost the tissue for more than 0\.3 s"):
        lab.continuum.follow().wait(1)
    with pytest.raises(Refused, match=r"not detected within continuum\.follow\.max_gap_s"):
        lab.continuum.follow()
    assert not virtual.runners["continuum"].record["guide"]["engaged_ns"]
    assert lab.continuum.move_jp([0, 0.02]).wait()


def test_excursion_ends_following(start_lab, tmp_path):
    virtual, lab = start_lab("continuum.follow.max_excursion_m=0.001")
    goal = lab.continuum.follow()
    play_track(lab, generate_track(3, 11, heart_m=0.004), tmp_path)
    with pytest.raises(Refused, match=r"continuum\.follow\.max_excursion_m = 0\.001 m"):
        goal.wait(2)
    lab.sleep(0.2)
    assert measure_travel_m(virtual, lab, 0.2) < 0.1e-3


def test_stylus_steers_tip_without_camera(start_lab):
    virtual, lab = start_lab("stylus.sim.motion_m=0", removed=("camera", "tissue"), rest_s=1)
    with pytest.raises(Refused, match=r"needs a \[camera\]"):
        lab.continuum.follow()
    start_m = read_truth(virtual, "continuum")["tip_m"]
    lab.continuum.follow(compensate=False)
    for fraction in np.linspace(0, 1, 30):
        lab["stylus"].hand([0.02 * fraction, -0.01 * fraction, 0], buttons=GRIP_BUTTON)
        lab.sleep(0.01)
    lab.sleep(0.5)
    assert (read_truth(virtual, "continuum")["tip_m"] - start_m)[:2] == pytest.approx([0.004, -0.002], abs=2e-4)


def test_real_robot_refuses_simulated_camera(start_lab, monkeypatch):
    virtual, lab = start_lab(rest_s=0.1)
    lab.continuum.stop()
    monkeypatch.setattr(Continuum, "is_real", True)
    lab.tune({"continuum.follow.max_gap_s": 0.4})
    lab.continuum.resume()
    with pytest.raises(Refused, match="a simulated camera would steer the real continuum"):
        lab.continuum.follow()
    assert not virtual.runners["continuum"].record["busy"]


def test_rig_without_tissue_refuses(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    with pytest.raises(Refused, match=r"needs a \[camera\]"):
        lab.continuum.follow()
