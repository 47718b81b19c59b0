"""Blob detection and marker tracking on rendered frames."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyhand.configs.errors import InputError
from steadyhand.hal.sim.camera_render import FrameRenderer, Glint, RenderedSphere
from steadyhand.models.vision.blobs import BLOBS_SHAPE, BlobDetector
from steadyhand.models.vision.stereo import make_paper_stereo_model, project_ray, transform_to_camera
from steadyhand.models.vision.tracker import MarkerTracker

TISSUE_M = np.array([0.06, 0.0, 0.7])
TOOL_M = np.array([-0.06, 0.0, 0.7])


class TrackingHarness:
    def __init__(self, swapped=False):
        self.stereo = make_paper_stereo_model(swapped)
        self.renderer = FrameRenderer(self.stereo, np.random.default_rng(1))
        self.detector = BlobDetector(self.stereo, 2)
        self.blobs = np.zeros(BLOBS_SHAPE)
        self.now_s = 0.0
        self.tracker = MarkerTracker(self.stereo, [(0.015, False), (0.015, True)])
        self.tissue, self.tool = self.tracker.markers.view(np.recarray)

    def render_and_track(self, *spheres, expected=TOOL_M, **conditions):
        self.track_frame(
            self.renderer.render_frame(
                [sphere if isinstance(sphere, RenderedSphere) else RenderedSphere(sphere) for sphere in spheres],
                **conditions,
            ),
            expected,
        )

    def track_frame(self, frame, expected=TOOL_M):
        self.now_s += 0.04
        self.detector.detect_blobs(frame, self.blobs)
        self.tool["expected_m"] = expected
        self.tracker.update_markers(self.now_s, self.blobs)

    def project_point(self, side, point):
        return np.array(
            project_ray(self.stereo.cameras[side], transform_to_camera(self.stereo.cameras[side], tuple(point)))
        )


@pytest.fixture
def tracking_harness():
    return TrackingHarness()


def compute_error_mm(marker, truth):
    return 1e3 * np.linalg.norm(marker.position_m - truth) if marker.valid else np.nan


def generate_heartbeat(frame_count):
    """Return motion as fast as the phantom heart's: up to 3.4 mm between frames, mostly in depth."""
    phase = 2 * np.pi * 1.5 * 0.04 * np.arange(frame_count)
    return np.outer(np.sin(phase) + 0.5 * np.sin(2 * phase + 1) + 0.15 * np.sin(4 * phase), (0.001, 0.0015, 0.004))


@pytest.mark.parametrize("swapped", [False, True])
def test_clean_fast_motion_is_measured_in_every_frame_to_fifty_microns(swapped):
    bench = TrackingHarness(swapped)
    errors = []
    for offset in generate_heartbeat(200):
        bench.render_and_track(TISSUE_M + offset, TOOL_M - offset)
        errors += [compute_error_mm(bench.tissue, TISSUE_M + offset), compute_error_mm(bench.tool, TOOL_M - offset)]
    assert np.sqrt(np.mean(np.square(errors))) < 0.05


@settings(max_examples=30)
@given(x=st.floats(-0.15, 0.4), y=st.floats(-0.33, 0.38), depth=st.floats(0.35, 1.2))
def test_marker_is_acquired_anywhere_in_one_frame(x, y, depth):
    bench = TrackingHarness()
    position_m = depth * np.array([x + 0.03 / depth, y * 0.95, 1])
    bench.render_and_track(position_m, expected=position_m)
    assert compute_error_mm(bench.tool, position_m) < 0.5 * depth**2


@pytest.mark.parametrize(("blur_px", "dimmest"), [(0.7, 1.0), (2.5, 1.0), (0.7, 0.5)])
def test_independently_rendered_marker_is_detected_with_blur_or_side_lighting(tracking_harness, blur_px, dimmest):
    frame = np.full((1024, 2560), 20, np.uint8)
    centre = np.array([40.31, 39.75])
    y, x = ((np.mgrid[:640, :640] + 0.5) / 8 - 0.5 - centre[::-1, None, None]) / 14
    facing = (0.24 * x - 0.56 * y + 0.8 * np.sqrt((1 - x * x - y * y).clip(0))).clip(0)
    fine = np.where(x * x + y * y < 1, 220 * (dimmest + (1 - dimmest) * facing), 20)
    frame[440:520, 600:680] = cv2.GaussianBlur(fine.reshape(80, 8, 80, 8).mean(axis=(1, 3)), (0, 0), blur_px).round()
    tracking_harness.track_frame(frame)
    np.testing.assert_allclose(
        tracking_harness.blobs[0, 0, :2] - (600, 440), centre, atol=0.02 if dimmest == 1 else 0.2
    )


def test_clutter_and_noise_produce_no_detections(tracking_harness):
    rng = np.random.default_rng(0)
    frame = tracking_harness.renderer.render_frame([]).copy()
    for u, v, length in rng.integers((0, 0, 8), (2500, 1000, 200), (60, 3)).tolist():
        cv2.rectangle(frame, (u, v), (u + length, v + 20), 230, -1)
    for image in (frame, rng.integers(0, 256, frame.shape, np.uint8), 0 * frame, 0 * frame + 255):
        tracking_harness.track_frame(image)
        assert not len(tracking_harness.tracker.detections_m)


def test_wrong_frame_size_is_rejected(tracking_harness):
    with pytest.raises(InputError, match=r"1280 x 480 px.*2560 x 1024"):
        tracking_harness.track_frame(np.zeros((480, 1280), np.uint8))


def test_association_tolerates_30_mm_registration_error(tracking_harness):
    tracking_harness.render_and_track(TISSUE_M, TOOL_M, expected=TOOL_M + np.array([0.03, 0, 0]))
    assert (
        compute_error_mm(tracking_harness.tissue, TISSUE_M) < 0.2
        and compute_error_mm(tracking_harness.tool, TOOL_M) < 0.2
    )


def test_ambiguous_detections_are_not_associated(tracking_harness):
    tracking_harness.render_and_track(TISSUE_M, TOOL_M, expected=(TISSUE_M + TOOL_M) / 2)
    assert not tracking_harness.tissue.valid and not tracking_harness.tool.valid
    tracking_harness.detector.reset()
    tracking_harness.render_and_track(TISSUE_M, TOOL_M, (0.0, 0.1, 0.7))
    assert (
        tracking_harness.tool.valid
        and not tracking_harness.tissue.valid
        and len(tracking_harness.tracker.detections_m) == 3
    )


def test_tissue_marker_near_occluded_tool_is_reassociated_when_tool_appears(tracking_harness):
    tissue = TOOL_M + np.array([0.05, 0, 0])
    for _ in range(5):
        tracking_harness.render_and_track(tissue)
        assert not tracking_harness.tissue.valid
    tracking_harness.render_and_track(tissue, TOOL_M)
    assert (
        compute_error_mm(tracking_harness.tissue, tissue) < 0.2
        and compute_error_mm(tracking_harness.tool, TOOL_M) < 0.2
    )


@pytest.mark.parametrize("behind_m", [-0.1, -0.02, 0.02, 0.1])
@pytest.mark.parametrize("below_m", [0.0, 0.004])
@pytest.mark.parametrize("step_m", [0.0007, 0.004])
def test_association_is_preserved_when_markers_cross_in_both_images(tracking_harness, behind_m, below_m, step_m):
    errors = []
    for x in np.arange(-0.02, 0.14, step_m):
        tool = np.array([x, below_m, 0.7 + behind_m])
        tracking_harness.render_and_track(TISSUE_M, tool, expected=tool)
        errors.append(
            (compute_error_mm(tracking_harness.tissue, TISSUE_M), compute_error_mm(tracking_harness.tool, tool))
        )
    assert np.nanmax(errors) < 1.0 and max(errors[-1]) < 0.2
    assert np.isnan(errors).mean() < 0.25


def test_glints_cause_no_position_error_or_track_loss(tracking_harness):
    rng = np.random.default_rng(2)
    errors = []
    for frame, offset in enumerate(generate_heartbeat(400)):
        pixel = tracking_harness.project_point(frame % 2, TISSUE_M + offset) + rng.uniform(-20, 20, 2)
        glint = Glint(frame % 2, *pixel, *rng.uniform((3, 1.5, 0), (10, 4, np.pi)))
        tracking_harness.render_and_track(TISSUE_M + offset, TOOL_M, glints=[glint])
        errors.append(compute_error_mm(tracking_harness.tissue, TISSUE_M + offset))
    assert np.sqrt(np.nanmean(np.square(errors))) < 0.1 and np.nanmax(errors) < 0.8
    assert np.isnan(errors).mean() < 0.03


def test_partly_occluded_marker_is_accurate_or_invalid(tracking_harness):
    errors = []
    for x in np.arange(0.01, 0.13, 0.0005):
        tracking_harness.render_and_track(TISSUE_M, TOOL_M, RenderedSphere((x, 0.002, 0.6), 0.025, reflectance=0.1))
        errors.append(compute_error_mm(tracking_harness.tissue, TISSUE_M))
    assert np.nanmax(errors) < 1.0 and 0.1 < np.isnan(errors).mean() < 0.5 and errors[-1] < 0.2


def test_occluded_marker_is_not_associated_with_clutter(tracking_harness):
    clutter_m = TISSUE_M + np.array([0, 0.025, 0])
    moved = TISSUE_M + np.array([0.02, -0.02, 0])
    tracking_harness.render_and_track(TISSUE_M, TOOL_M)
    for _ in range(15):
        tracking_harness.render_and_track(TISSUE_M, TOOL_M, clutter_m)
    for _ in range(200):
        tracking_harness.render_and_track(TOOL_M, clutter_m)
        assert tracking_harness.tool.valid and not tracking_harness.tissue.valid
    for _ in range(13):
        tracking_harness.render_and_track(moved, TOOL_M, clutter_m)
    assert compute_error_mm(tracking_harness.tissue, moved) < 0.2


def test_tool_moved_during_dark_frames_is_reacquired_at_expected_position(tracking_harness):
    tracking_harness.render_and_track(TISSUE_M, TOOL_M)
    for _ in range(25):
        tracking_harness.render_and_track(light=0.0)
    new_tool_m = TISSUE_M + np.array([0.03, 0, 0])
    tracking_harness.render_and_track(TISSUE_M, new_tool_m, expected=new_tool_m)
    assert (
        compute_error_mm(tracking_harness.tissue, TISSUE_M) < 0.2
        and compute_error_mm(tracking_harness.tool, new_tool_m) < 0.2
    )


def test_tracking_tolerates_brightness_steps(tracking_harness):
    errors = []
    for offset, light in zip(generate_heartbeat(100), np.repeat([1.0, 0.3, 2.0, 0.5, 1.0], 20), strict=True):
        tracking_harness.render_and_track(TISSUE_M + offset, TOOL_M, light=light)
        errors.append(compute_error_mm(tracking_harness.tissue, TISSUE_M + offset))
    assert np.nanmax(errors) < 0.6 and np.isnan(errors).sum() <= 12


@pytest.mark.parametrize("slip_px", [-4.0, -1.0, 1.0, 4.0])
def test_only_single_frame_depth_outliers_are_rejected(tracking_harness, slip_px):
    outlier_frames = {*range(30, 200, 13), 96}
    rejected_frames = set()
    for frame, offset in enumerate(generate_heartbeat(200)):
        tracking_harness.render_and_track(
            RenderedSphere(TISSUE_M + offset, disparity_error_px=slip_px * (frame in outlier_frames)), TOOL_M
        )
        if not tracking_harness.tissue.valid:
            rejected_frames.add(frame)
    assert rejected_frames == outlier_frames


def test_real_depth_step_is_delayed_by_one_frame(tracking_harness):
    stepped = TISSUE_M + np.array([0, 0, 0.008])
    valid = []
    for frame in range(40):
        tracking_harness.render_and_track(stepped if frame >= 30 else TISSUE_M, TOOL_M)
        valid.append(tracking_harness.tissue.valid)
    assert [frame for frame in range(40) if not valid[frame]] == [30]
