"""The surface tracker in the servo loop, on the virtual clock, against the plants' ground truth."""

import cv2
import numpy as np
import pytest

import steadyhand
from steadyhand import Refused
from steadyhand.configs.errors import InputError
from steadyhand.daemon.api.client import Frame
from steadyhand.daemon.kinds.camera.extension import CameraExtension
from steadyhand.daemon.recording.hosting import record
from steadyhand.daemon.recording.replay import Replay
from steadyhand.hal.optics import build_stereo_calibration
from steadyhand.tools.bench.tissue_video import ENDOSCOPE, generate_tissue_video

OTHER_PIXEL = (812, 462)  # 17 mm from the rig's point


def get_true_position_m(client, name):
    return client.newest(f"truth/{name}")["marker_m"]


@pytest.fixture
def client(make_virtual_lab):
    client = make_virtual_lab("sim-surface").client()
    client.enable()
    client.sleep(0.6)
    return client


def test_arm_follows_surface_and_recording_replays(make_virtual_lab, tmp_path):
    lab = make_virtual_lab("sim-surface", "recording.min_free_gb=0")
    client = lab.client()
    with record(lab, tmp_path):
        client.enable()
        client.sleep(0.6)
        surface = client.newest("topic/surface")
        assert surface["position_m"] == pytest.approx(get_true_position_m(client, "tissue"), abs=0.6e-3)
        assert surface["normal"] == pytest.approx([0, -0.97, 0.25], abs=0.08)  # toward the camera, and tilted up
        client.select_point(*surface["pixel"])
        client.sleep(0.4)
        offset_m = get_true_position_m(client, "arm") - get_true_position_m(client, "tissue")
        client.arm.follow()
        client.tissue.move_cr([0.004, 0.003, -0.003], 1.0).wait()
        client.trial("frames", frames=True)
        client.sleep(0.8)
        final_offset_m = get_true_position_m(client, "arm") - get_true_position_m(client, "tissue")
        assert final_offset_m == pytest.approx(offset_m, abs=0.7e-3)
    recording = steadyhand.load(next(tmp_path.glob("*.mcap")))
    for loop_name, field in (("servo", "servo"), ("servo", "surface"), ("arm", "command")):
        batches = list(Replay(recording, loop_name))
        assert batches
        assert all(np.array_equal(batch.replayed[field], batch.recorded[field]) for batch in batches)
    batch = list(Replay(recording, "servo", from_frames=True))[-1]
    differences_m = np.abs(batch.replayed["surface"]["position_m"] - batch.recorded["surface"]["position_m"])
    assert 0 < differences_m.max() < 0.4e-3


def test_tool_ends_following_and_the_same_point_returns(make_virtual_lab):
    lab = make_virtual_lab("sim-surface")
    client = lab.client()
    client.enable()
    client.sleep(0.6)
    goal = client.arm.follow()
    lab.driver("camera").fail("tissue_hidden")
    with pytest.raises(Refused, match="lost the tissue"):
        goal.wait(2)
    client.tissue.move_cr([0.01, 0.0, 0.005], 0.5).wait()
    assert not client.newest("topic/surface")["valid"]
    lab.driver("camera").fail(None)
    client.sleep(0.3)
    assert client.newest("topic/surface")["position_m"] == pytest.approx(
        get_true_position_m(client, "tissue"), abs=6e-4
    )


def test_selection_is_refused_while_following_and_a_follow_right_after_one_does_not_move(client):
    start_m = get_true_position_m(client, "arm")
    arm_truth = client.watch("truth/arm")
    client.select_point(*OTHER_PIXEL)
    assert client.newest("topic/surface")["pixel"] == pytest.approx(OTHER_PIXEL, abs=0.3)
    goal = client.arm.follow()
    with pytest.raises(Refused, match="arm is following"):
        client.select_point(782, 486)
    assert not goal.wait(1.0)
    assert np.abs(arm_truth.read()["marker_m"] - start_m).max() < 1e-3


def test_arm_loop_ends_following_if_the_point_changes(client, monkeypatch):
    start_m = get_true_position_m(client, "arm")
    goal = client.arm.follow()
    client.sleep(0.6)
    arm_truth = client.watch("truth/arm")
    monkeypatch.setattr(CameraExtension, "_find_followers", lambda self: [])  # as if the selection had raced the follow
    client.select_point(*OTHER_PIXEL)
    with pytest.raises(Refused, match="another point"):
        goal.wait(1.0)
    client.sleep(0.4)
    assert np.abs(arm_truth.read()["marker_m"] - start_m).max() < 1e-3


def test_pixel_of_an_earlier_frame_selects_the_tissue_that_was_there(client):
    frame = client.frame()
    client.tissue.move_cr([0.015, 0.0, 0.0], 0.5).wait()
    client.sleep(0.3)
    client.select_point(782.3, 486.2, frame)
    assert client.newest("topic/surface")["position_m"] == pytest.approx(
        get_true_position_m(client, "tissue"), abs=6e-4
    )


def test_refused_selection_keeps_the_point(client):
    small_frame = Frame(0.0, np.zeros((10, 20), np.uint8))
    for arguments, message in [
        ((200, 200), "no texture"),
        ((2000, 485), "outside the left image"),
        ((np.nan, 485), "finite"),
        ((5, 5, small_frame), "calibration"),
    ]:
        with pytest.raises(Refused, match=message):
            client.select_point(*arguments)
    client.sleep(0.1)
    surface = client.newest("topic/surface")
    assert surface["valid"]
    assert surface["pixel"] == pytest.approx([782.3, 486.2], abs=0.3)


def test_marker_rig_refuses_a_selection(make_virtual_lab):
    with pytest.raises(Refused, match=r"servo\.target"):
        make_virtual_lab("sim-teleop").client().select_point(782, 486)


def test_recorded_video_stands_in_for_the_camera(make_virtual_lab, tmp_path):
    video = generate_tissue_video(25, seed=40)
    build_stereo_calibration(ENDOSCOPE, "").save(tmp_path / "stereo.toml")
    writer = cv2.VideoWriter(tmp_path / "heart.avi", cv2.VideoWriter.fourcc(*"FFV1"), 25, (720, 288), False)
    for frame in video.frames:
        writer.write(frame)
    writer.release()
    settings = (
        f"camera.sim.video={tmp_path / 'heart.avi'}",
        f"camera.stereo_calibration={tmp_path / 'stereo.toml'}",
        f"servo.point_px={list(video.first_pixel)}",
        "servo.tool_ball_m=0",
    )
    client = make_virtual_lab("sim-surface", *settings).client()
    watch = client.watch("servo")
    client.enable()
    client.sleep(1.5)
    readings = watch.read()["reading"]
    readings = readings[np.unique(readings["index"], return_index=True)[1]]
    assert readings["surface"]["position_m"][-24:] == pytest.approx(video.position_m[-24:], abs=0.2e-3)
    assert "ended after 25 frames" in client.status().robots["arm"].fault.cause
    with pytest.raises(InputError, match="25 frames/s"):
        make_virtual_lab("sim-surface", *settings, "camera.rate_hz=50")
