"""The surface tracker, against the ground truth of generated tissue."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.configs.errors import InputError
from steadyhand.models.vision.registration import make_transform
from steadyhand.models.vision.stereo import Lens, StereoModel
from steadyhand.models.vision.surface.filtering import filter_window
from steadyhand.models.vision.surface.tracker import SurfaceTracker
from steadyhand.tools.bench.tissue_video import ENDOSCOPE, generate_tissue_video


@pytest.fixture(scope="module")
def video():
    return generate_tissue_video(60, seed=20)


def measure_errors_mm(video, frames=None, stereo=ENDOSCOPE):
    """Return each frame's 3-D error, or NaN where the point is lost."""
    frames = frames or video.frames
    tracker = SurfaceTracker(stereo, frames[0], video.first_pixel)
    points = [tracker.track_frame(frame) for frame in frames]
    positions_m = [point.position_m if point else [np.nan] * 3 for point in points]
    return np.linalg.norm(positions_m - video.position_m, axis=1) * 1e3


def test_position_and_normal_match_truth_and_do_not_drift(video):
    tracker = SurfaceTracker(ENDOSCOPE, video.frames[0], video.first_pixel)
    for index in [*range(60), *range(58, 0, -1)] * 3:
        point = tracker.track_frame(video.frames[index])
        assert np.linalg.norm(point.position_m - video.position_m[index]) < 0.2e-3
        assert np.linalg.norm((point.position_m - video.position_m[index])[:2]) < 0.04e-3
        assert np.degrees(np.arccos(point.normal @ video.normal)) < 6


def test_distorted_converging_and_swapped_cameras_need_no_rectification():
    rotation = Rotation.from_rotvec([0.02, 0.1, 0.06]).as_matrix()
    left = Lens((640.0, 650.0), (170.0, 150.0), (-0.3, 0.1, 1e-3, -1e-3))
    right = Lens((600.0, 605.0), (190.0, 140.0), (-0.2, 0.05, 0.0, 1e-3))
    stereo = StereoModel(left, right, make_transform(rotation, -rotation @ (0.0055, 0.0004, 0)), (360, 288), True)
    assert measure_errors_mm(generate_tissue_video(20, 21, stereo=stereo), stereo=stereo).max() < 0.2


def test_large_images_get_a_larger_patch(video):
    lens = Lens((1950.0, 1950.0), (541.0, 433.0), (0.0,) * 4)
    stereo = replace(ENDOSCOPE, left=lens, right=lens, size_px=(1080, 864))
    large_video = video._replace(
        position_m=video.position_m[:15], first_pixel=tuple(np.multiply(video.first_pixel, 3) + 1)
    )
    frames = [cv2.resize(frame, None, fx=3, fy=3) for frame in video.frames[:15]]
    assert measure_errors_mm(large_video, frames, stereo).max() < 0.25


def test_sudden_and_uneven_changes_of_light_lose_no_frame(video):
    rng = np.random.default_rng(0)
    frames = [(frame * np.linspace(*rng.uniform(0.3, 1.5, 2), 720)).clip(0, 255).astype("u1") for frame in video.frames]
    assert measure_errors_mm(video, frames).max() < 0.25


@pytest.mark.parametrize(("seed", "crossing_frame_count"), [(22, 12), (23, 40), (24, 70)])
def test_passing_tool_loses_the_point_without_a_wrong_position(seed, crossing_frame_count):
    offsets = np.linspace(-1.2, 1.2, crossing_frame_count + 1) * (-1) ** seed
    video = generate_tissue_video(crossing_frame_count + 10, seed, dict(enumerate(offsets.tolist(), start=3)))
    errors_mm = measure_errors_mm(video)
    assert np.nanmax(errors_mm) < 0.3
    assert np.isnan(errors_mm[3 + np.flatnonzero(np.abs(offsets) < 0.05)]).all()
    assert np.isfinite(errors_mm[3 + np.flatnonzero(np.abs(offsets) > 0.65)]).all()
    assert np.isfinite(errors_mm[-6:]).all()


@pytest.mark.parametrize("columns", [slice(0, 360), slice(360, 720), slice(0, 720)])
def test_other_tissue_is_never_taken_for_the_point(video, columns):
    frames = [frame.copy() for frame in video.frames]
    for frame, other_frame in zip(frames[10:30], generate_tissue_video(20, seed=25).frames, strict=True):
        frame[:, columns] = other_frame[:, columns]
    errors_mm = measure_errors_mm(video, frames)
    assert np.isnan(errors_mm[10:30]).all()
    assert errors_mm[30:].max() < 0.2


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_blank_frames_lose_the_point(video, grey):
    tracker = SurfaceTracker(ENDOSCOPE, video.frames[0], video.first_pixel)
    assert tracker.track_frame(np.full_like(video.frames[0], grey)) is None
    assert tracker.track_frame(video.frames[30]).position_m == pytest.approx(video.position_m[30], abs=0.2e-3)


@pytest.mark.parametrize(
    ("edit_frame", "pixel", "message"),
    [
        (lambda frame: frame, (40, 40), "no texture"),
        (lambda frame: np.full_like(frame, 90), None, "no texture"),
        (lambda frame: np.full_like(frame, 255), None, "no texture"),
        (lambda frame: np.tile(frame[144], (288, 1)), None, "no texture"),
        (lambda frame: frame, (400, 100), "outside the left image"),
        (lambda frame: frame, (3, 100), "of the image's edge"),
        (lambda frame: frame[:, :360].copy(), None, "not a stereo video"),
        (lambda frame: np.tile(frame[:, :360], 2), None, "not a stereo video.*same image"),
        (lambda frame: frame[:, np.arange(720) // 2].copy(), (330, 130), "not a stereo video"),
        (lambda frame: np.roll(frame, 360, 1), (141, 144), "cameras' order"),
        (lambda frame: cv2.resize(frame, None, fx=2, fy=2), None, "another image size.*360 x 288.*720 x 576"),
    ],
)
def test_untrackable_input_is_refused_with_its_cause(video, edit_frame, pixel, message):
    with pytest.raises(InputError, match=message):
        SurfaceTracker(ENDOSCOPE, edit_frame(video.frames[0]), pixel or video.first_pixel)


@pytest.mark.parametrize("bin_px", [1, 2, 3])
def test_filter_matches_opencv(bin_px):
    image = np.random.default_rng(bin_px).integers(0, 230, (120, 240), np.uint8)[:, :120]
    binned = image.reshape(120 // bin_px, bin_px, -1, bin_px).sum((1, 3)) // bin_px**2
    smoothed = cv2.GaussianBlur(np.log(binned + 10.0), (5, 5), 0)
    expected = smoothed - cv2.blur(smoothed, (11, 11))
    window = filter_window(image, np.zeros(2), 200, bin_px)
    assert window.values[7:-7, 7:-7] == pytest.approx(expected[7:-7, 7:-7], abs=1e-4)
    assert window.u_px == window.v_px == (bin_px - 1) / 2
