"""The simulated camera and the servo loop, in a lab on the virtual clock."""

from dataclasses import replace

import numpy as np
import pytest

from steadyhand.configs.camera import HandEyeCalibration
from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.daemon.api.errors import Refused
from steadyhand.daemon.kinds.camera.step import RECORD
from steadyhand.daemon.loop.spec import make_loop_spec
from steadyhand.daemon.virtual import VirtualLab
from steadyhand.hal.driver import Fault
from steadyhand.hal.optics import build_stereo_calibration
from steadyhand.hal.records import allocate_record
from steadyhand.models.vision.stereo import make_paper_stereo_model


def make_teleop_lab(*settings):
    return VirtualLab(load_rig("sim-teleop", ["stylus.sim.motion_m=0", *settings]))


def play_tissue_motion(virtual, duration_s):
    """Return the servo loop's records that have a new frame, and the tissue's ground truth."""
    client = virtual.client()
    servo = client.watch("servo")
    truth = client.watch("truth/tissue")
    client.enable()
    client.sleep(1.0)
    client.tissue.play()
    client.sleep(duration_s)
    records = servo.read()[3:]
    return records[np.diff(records["servo"]["exposure_ns"], prepend=0) > 0], truth.read()


def compute_errors_mm(topics, truth, stamp_error_s=0.0):
    stamps = topics["exposure_ns"] - stamp_error_s * 1e9
    true_m = np.column_stack([np.interp(stamps, truth["stamp_ns"], axis) for axis in truth["marker_m"].T])
    return 1e3 * np.linalg.norm(topics["tissue_m"] - true_m, axis=1)[topics["tissue_valid"] > 0]


def compute_ages_ms(records):
    return (records["now_ns"] - records["servo"]["exposure_ns"]) / 1e6


@pytest.mark.parametrize(
    ("settings", "age_ms"),
    [([], 160), (["camera.sim.swapped=true", "camera.sim.phase=0.3"], 160), (["servo.added_delay_s=0.055"], 215)],
)
def test_each_frame_reports_tissue_position_at_exposure_time(settings, age_ms):
    with make_teleop_lab(*settings) as virtual:
        records, truth = play_tissue_motion(virtual, 3.0)
    topics = records["servo"][10:]
    assert (np.diff(topics["exposure_ns"]) == 40_000_000).all() and (compute_ages_ms(records[10:]) == age_ms).all()
    assert topics["tissue_valid"].all() and topics["tool_valid"].all()
    assert np.ptp(truth["marker_m"], axis=0).max() > 0.002 and compute_errors_mm(topics, truth).max() < 0.15
    np.testing.assert_allclose(topics["curve_m"][:, 0], topics["tissue_m"], atol=3e-4)


def test_latency_variation_appears_in_stamps_unless_hidden():
    with make_teleop_lab("camera.sim.wander_s=0.08", "camera.sim.wander_period_s=4") as virtual:
        records, truth = play_tissue_motion(virtual, 4.0)
    assert (compute_ages_ms(records).min(), compute_ages_ms(records).max()) == pytest.approx((80, 240), abs=1)
    assert compute_errors_mm(records["servo"][10:], truth).max() < 0.15
    with make_teleop_lab("camera.sim.hidden_wander_s=0.08", "camera.sim.wander_period_s=4") as virtual:
        records, truth = play_tissue_motion(virtual, 4.0)
    assert (
        compute_ages_ms(records[1:]) == pytest.approx(160, abs=1e-3)
        and compute_errors_mm(records["servo"][10:], truth).max() > 0.5
    )


def test_stamp_error_delays_frame_stamps():
    with make_teleop_lab("camera.sim.stamp_error_s=0.05") as virtual:
        records, truth = play_tissue_motion(virtual, 2.0)
    assert compute_errors_mm(records["servo"][10:], truth, stamp_error_s=0.05).max() < 0.15


def test_glints_and_outliers_do_not_affect_forecast():
    with make_teleop_lab("camera.sim.glint_share=0.3", "camera.sim.occlusions_s=[[3.0, 0.2]]") as virtual:
        virtual.run(1.0)
        camera = virtual.driver("servo").camera
        client = virtual.client()
        client.enable()
        client.sleep(1.0)
        camera.fail("spikes")
        records, truth = play_tissue_motion(virtual, 6.0)
    topics = records["servo"][10:]
    assert 7 < (topics["tissue_valid"] == 0).sum() < 25 and compute_errors_mm(topics, truth).max() < 0.8
    gaps = np.flatnonzero(topics["tissue_valid"][1:] == 0)
    assert (topics["curve_m"][gaps] == topics["curve_m"][gaps + 1]).all()


def test_following_continues_after_short_occlusion_and_aborts_after_long_one():
    with make_teleop_lab("camera.sim.occlusions_s=[[2.0, 0.12], [4.0, 1.5]]") as virtual:
        client = virtual.client()
        client.enable()
        client.sleep(1.0)
        following = client.arm.follow()
        client.tissue.play()
        assert not following.wait(2.8)
        with pytest.raises(Refused):
            following.wait(1.5)
        client.sleep(2.0)
        assert "tissue" in client.status().loops["servo"].detail["markers_m"]
        assert not client.arm.setpoint_js().velocity.any()


@pytest.mark.parametrize("failure", ["frozen", "unplugged"])
def test_camera_failure_faults_arm_until_recovery(failure):
    with make_teleop_lab() as virtual:
        client = virtual.client()
        camera = virtual.driver("servo").camera
        client.enable()
        camera.fail(failure)
        client.sleep(1.5)
        assert "camera" in client.status().robots["arm"].fault.cause
        camera.fail(None)
        client.enable()
        client.sleep(0.5)
        assert client.status().state == "ENABLED" and client.newest("topic/servo")["tissue_valid"]


def test_camera_timeout_cause_appears_in_status():
    with make_teleop_lab() as virtual:
        client = virtual.client()
        camera = virtual.driver("servo").camera
        client.enable()
        camera.explain_silence = lambda: Fault("the trigger is off")
        camera.fail("frozen")
        client.sleep(1.5)
        assert "the trigger is off" in client.status().robots["arm"].fault.cause


def test_replay_of_recorded_blobs_reproduces_topic():
    with make_teleop_lab("camera.sim.glint_share=0.5") as virtual:
        client = virtual.client()
        client.sleep(1.0)
        watch = client.watch("servo")
        play_tissue_motion(virtual, 3.0)
        records = watch.read()
        step = make_loop_spec(virtual.supervisor.rig, "servo").make_step()
        record = allocate_record(RECORD)[0]
    records = records[np.flatnonzero(records["events"])[0] :]
    step.start(record)
    for recorded in records:
        for name in ("reading", "tool_marker"):
            record[name] = recorded[name]
        step.compute_command(record)
        assert record["servo"] == recorded["servo"]


@pytest.mark.parametrize("rig", ["sim-continuum", "sim-lab"])
def test_continuum_tip_is_measured_with_or_without_arms(rig):
    with VirtualLab(load_rig(rig, ["camera.driver=sim"])) as virtual:
        client = virtual.client()
        client.enable()
        client.continuum.move_jp([0.5, 0.6]).wait()
        client.sleep(1.0)
        measured = client.newest("topic/tip_marker")
        truth = client.newest("truth/continuum")
        assert client.now() - measured["exposure_ns"] * 1e-9 < 0.25
    np.testing.assert_allclose(measured["position_m"], truth["marker_m"], atol=2e-4)


def test_real_camera_requires_both_calibrations_for_same_device(tmp_path):
    def make_step(*settings):
        return make_loop_spec(load_rig("sim-teleop", ["camera.driver=opencv", *settings]), "servo").make_step()

    build_stereo_calibration(make_paper_stereo_model(), "A").save(tmp_path / "stereo.toml")
    for device in "AB":
        HandEyeCalibration(device=device, base_from_camera=np.eye(4).tolist()).save(tmp_path / f"{device}.toml")
    stereo_setting = f"camera.stereo_calibration={tmp_path}/stereo.toml"
    assert (make_step().calibrated_for, make_step().info["needs"]) == (None, "calibrate stereo")
    for other in (
        make_step(stereo_setting),
        make_step(stereo_setting, f"camera.hand_eye_calibration={tmp_path}/B.toml"),
    ):
        assert (other.calibrated_for, other.info["needs"]) == (None, "calibrate hand-eye")
    assert make_step(stereo_setting, f"camera.hand_eye_calibration={tmp_path}/A.toml").calibrated_for == "A"
    with pytest.raises(InputError, match="a stereo calibration is needed"):
        make_step(f"camera.stereo_calibration={tmp_path}/A.toml")


def test_calibration_frame_size_mismatch_faults_with_cause(tmp_path):
    build_stereo_calibration(replace(make_paper_stereo_model(), size_px=(1280, 960)), "").save(tmp_path / "stereo.toml")
    with make_teleop_lab(f"camera.stereo_calibration={tmp_path}/stereo.toml") as virtual:
        virtual.run(0.5)
        assert "2560 x 960" in virtual.client().status().robots["arm"].fault.cause


def test_added_delay_is_tunable_in_both_directions(make_teleop_lab):
    client = make_teleop_lab("no stylus").client()
    client.enable()
    client.pause()
    for added_delay_s in (0.5, 0.1):
        client.tune({"servo.added_delay_s": added_delay_s})
        client.sleep(1)
        record = client.newest("servo")
        age_s = (record["now_ns"] - record["servo"]["exposure_ns"]) * 1e-9
        assert 0.159 <= age_s - added_delay_s <= 0.201
    assert client.status().state == "PAUSED"
