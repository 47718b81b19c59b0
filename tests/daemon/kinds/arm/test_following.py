"""Motion compensation, closed through the simulated camera on the virtual clock."""

import functools

import numpy as np
import pytest
from helpers.teleop_rigs import load_teleop_rig

from steadyhand.daemon.api.errors import Refused
from steadyhand.models.tracks.generator import generate_track
from steadyhand.models.tracks.reader import read_track
from steadyhand.tools.experiment.run import simulate_experiments

NO_FEEDBACK = ("arm.follow.track_latency=false", "arm.follow.correct_registration=false")
MISREGISTERED = ("camera.sim.registration_error_rad=0.035", "camera.sim.registration_error_m=0.005")


@functools.cache
def simulate_rms_error_mm(*settings):
    """Return the error on a periodic heartbeat, whose forecast error is small enough to expose any other error."""
    track = generate_track(16, 3, heart_hz=1.4, heart_m=0.002, breath_m=0, variation=0)
    return simulate_experiments(load_teleop_rig("no stylus", *settings), track).servo.convert_to_dict()["rms_error_mm"]


def start_following(teleop, *settings, rest_s=1.0):
    lab = teleop("no stylus", *settings)
    client = lab.client()
    client.enable()
    client.sleep(rest_s)
    return lab, client, client.arm.follow()


@pytest.mark.parametrize(("name", "target_mm"), [("invivo", 0.45), ("phantom", 0.15)])
@pytest.mark.slow
def test_recorded_heart_motion_is_followed_during_teleoperation(data_directory, name, target_mm):
    rig = load_teleop_rig("camera.sim.phase=0.3")
    outcome = simulate_experiments(rig, read_track(data_directory / "heart" / f"{name}.csv"))
    assert outcome.servo.convert_to_dict()["rms_error_mm"] < target_mm


@pytest.mark.slow
def test_feedback_adds_no_error_in_nominal_conditions():
    assert simulate_rms_error_mm() < 1.02 * simulate_rms_error_mm(*NO_FEEDBACK)


@pytest.mark.slow
def test_registration_error_is_corrected():
    assert (
        simulate_rms_error_mm(*MISREGISTERED)
        < 1.1 * simulate_rms_error_mm()
        < simulate_rms_error_mm(*MISREGISTERED, *NO_FEEDBACK)
    )


def test_latency_far_from_configured_value_is_estimated():
    assert simulate_rms_error_mm("arm.sim.delay_s=0.12") < 1.25 * simulate_rms_error_mm()


@pytest.mark.slow
def test_varying_latency_absent_from_timestamps_is_tracked():
    hidden = "camera.sim.hidden_wander_s=0.08"
    assert simulate_rms_error_mm(hidden) < 0.25 * simulate_rms_error_mm(hidden, *NO_FEEDBACK)


def test_engaging_on_moving_tissue_is_continuous(make_teleop_lab):
    client = make_teleop_lab("no stylus").client()
    client.enable()
    client.tissue.play(duration_s=5)
    client.sleep(3.1)
    watch = client.watch("arm")
    client.arm.follow()
    client.sleep(1.5)
    tips_m = watch.read()["poses"]["setpoint_m"]
    assert np.ptp(tips_m[:6], axis=0).max() < 1e-5
    assert np.ptp(tips_m, axis=0).max() > 1e-3


def test_status_reports_whether_following_compensates(make_teleop_lab):
    client = make_teleop_lab().client()
    client.enable()
    client.sleep(0.5)
    observed = []
    for request in (lambda: client.arm.follow(compensate=False), client.arm.follow, client.stop):
        request()
        client.sleep(0.02)
        observed.append(client.status().loops["arm"].detail["compensating"])
    assert observed == [False, True, False]


def test_following_continues_through_short_occlusion(make_teleop_lab):
    lab, client, goal = start_following(make_teleop_lab)
    client.tissue.play(duration_s=8)
    client.sleep(6)
    watch = client.watch("arm")
    lab.driver("servo").camera.fail("tissue_hidden")
    client.sleep(0.2)
    lab.driver("servo").camera.fail(None)
    assert not goal.wait(1)
    records = watch.read()
    occluded_records = records[records["servo"]["tissue_valid"] == 0]
    assert len(occluded_records) >= 20
    assert np.abs(occluded_records["command"]["velocity_rad_s"]).max(axis=1).min() > 0


@pytest.mark.parametrize("failure", ["tissue_hidden", "frozen"])
def test_long_occlusion_stops_arm_without_resuming(make_teleop_lab, failure):
    lab, client, goal = start_following(make_teleop_lab)
    client.tissue.play(duration_s=6)
    client.sleep(3)
    lab.driver("servo").camera.fail(failure)
    client.sleep(0.25)
    watch = client.watch("arm")
    with pytest.raises(Refused, match="lost the tissue"):
        goal.wait(0.5)
    with pytest.raises(Refused, match="not detected within"):
        client.arm.follow()
    lab.driver("servo").camera.fail(None)
    client.sleep(1)
    records = watch.read()
    velocities = records["command"]["velocity_rad_s"][records["guide"]["engaged_ns"] == 0]
    assert np.abs(np.diff(velocities, axis=0)).max() * 125 < 7.6
    assert not velocities[40:].any()


def test_following_aborts_beyond_max_excursion(make_teleop_lab):
    _, client, goal = start_following(make_teleop_lab, "arm.follow.max_excursion_m=0.01", rest_s=0)
    client.tissue.move_cr([0, 0, 0.04], duration_s=2)
    with pytest.raises(Refused, match="max_excursion_m"):
        goal.wait(3)
    assert 0.005 < client.arm.measured_cp().position[2] - 0.18 < 0.013


def test_following_continues_without_tool_marker(make_teleop_lab):
    _, client, goal = start_following(make_teleop_lab, "servo.tool_ball_m=0")
    client.tissue.move_cr([0, 0.005, 0]).wait()
    assert not goal.wait(3)
    assert client.newest("arm")["compensation_m"] == pytest.approx([0, 0.005, 0], abs=3e-4)


def test_feedback_does_not_move_idle_arm(make_teleop_lab):
    client = make_teleop_lab(*MISREGISTERED).client()
    client.enable()
    watch = client.watch("arm")
    client.tissue.play(duration_s=3).wait()
    records = watch.read()
    assert np.linalg.norm(records["registration_m"][-1]) > 0.004
    assert not records["command"]["velocity_rad_s"].any()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("no camera", r"needs a \[camera\]"),
        ("camera.sim.registration_error_m=0.035", "hand-eye"),
        ("servo.added_delay_s=0.5", "forecast horizon"),
    ],
)
def test_follow_is_refused_if_preconditions_fail(make_teleop_lab, setting, cause):
    with pytest.raises(Refused, match=cause):
        start_following(make_teleop_lab, setting)
