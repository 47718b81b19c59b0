"""From a frame to two markers in 3-D, on rendered frames of beating markers."""

import itertools
from collections.abc import Callable

import cv2
import numpy as np

from ...hal.sim.camera_render import FrameRenderer, RenderedSphere
from ...models.kernel import Array
from ...models.prediction.history import compute_resampling_step_s
from ...models.prediction.kernel_regression import MAX_SAMPLE_COUNT
from ...models.tracks.generator import generate_track
from ...models.vision.blobs import BLOBS_SHAPE, BlobDetector
from ...models.vision.stereo import StereoFrame, StereoModel, make_paper_stereo_model
from ...models.vision.tracker import MarkerTracker
from . import workload
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic, compare_with_budget

_FRAME_COUNT = 30
_RATE_HZ = 120
_ROUND_COUNT = 5
_ROUND_S = 3.0
_TISSUE_M = (0.06, 0.01, 0.7)
_TOOL_M = (-0.06, -0.01, 0.7)
Locate = Callable[[StereoFrame], object]


def run() -> list[BenchmarkResult]:
    stereo = make_paper_stereo_model()
    renderer = FrameRenderer(stereo, np.random.default_rng(0))
    truth_m = generate_track(2.0).position_m[:_FRAME_COUNT, None] + [_TOOL_M, _TISSUE_M]
    frames = [renderer.render_frame([RenderedSphere(centre) for centre in pair]).copy() for pair in truth_m]
    rectifying_locator = _make_rectifying_locator(stereo)
    searching_locator = _make_searching_locator(stereo)
    for locate_markers in (
        _make_tracking_locator(stereo),
        _make_tracking_locator(stereo, reset_each_frame=True),
        rectifying_locator,
        searching_locator,
    ):
        error_m = np.abs(np.array([locate_markers(frame) for frame in frames]) - truth_m).max()
        if not error_m < 0.001:
            raise RuntimeError(f"{locate_markers.__qualname__} is {error_m * 1e3:.2f} mm from the rendered markers")

    def make_playback_call(locate_markers: Locate) -> Callable[[], object]:
        frame_cycle = itertools.cycle(
            frames + frames[-2:0:-1]
        )  # forward, then in reverse, so that the motion is continuous
        return lambda: locate_markers(next(frame_cycle))

    peer_name = "OpenCV whole-frame search"
    return [
        compare_back_to_back(
            "vision",
            make_playback_call(_make_tracking_locator(stereo)),
            make_playback_call(rectifying_locator),
            "OpenCV rectify, then search",
        ),
        compare_back_to_back(
            "vision, unrectified",
            make_playback_call(_make_tracking_locator(stereo)),
            make_playback_call(searching_locator),
            peer_name,
        ),
        compare_periodic(
            f"vision, at {_RATE_HZ} frames/s",
            make_playback_call(_make_tracking_locator(stereo)),
            make_playback_call(searching_locator),
            peer_name,
            1 / _RATE_HZ,
            40,
        ),
        compare_back_to_back(
            "vision, acquiring",
            make_playback_call(_make_tracking_locator(stereo, reset_each_frame=True)),
            make_playback_call(searching_locator),
            peer_name,
        ),
        _measure_servo_loop(),
    ]


def _measure_servo_loop() -> BenchmarkResult:
    """Time the servo loop of a daemon whose arm is following. The time includes rendering and the forecast."""
    learning_s = MAX_SAMPLE_COUNT * compute_resampling_step_s(
        _RATE_HZ
    )  # the forecast costs most once its memory is full
    with workload.start_lab("sim-teleop", f"camera.rate_hz={_RATE_HZ}") as (_, client):
        follow_goal = client.arm.follow()
        client.tissue.play(duration_s=learning_s + _ROUND_COUNT * _ROUND_S + 10)
        client.sleep(learning_s)
        client.reset_timing()
        watch = client.watch("servo")
        rounds = []
        for _ in range(_ROUND_COUNT):
            client.sleep(_ROUND_S)
            records = watch.read()
            rounds.append(records[np.unique(records["reading"]["index"], return_index=True)[1]])
        follow_goal.wait(0)  # raises if the goal was aborted
        loops = client.status().loops
    frames = np.concatenate(rounds)
    indices = np.unique(frames["reading"]["index"])
    sent_count = np.ptp(indices) + 1
    note = (
        f"Simulated. Missed {sent_count - len(indices)} of {sent_count} frames, and saw the tissue in "
        f"{frames['servo']['tissue_valid'].mean():.1%} of the rest, with a median of "
        f"{np.median(frames['compute_ns']) / 1e3:.0f} us, on {loops['servo'].cpu_share:.0%} of a core. "
        f"The arm's tick took {loops['arm'].compute_us.p50:.0f} us, and {loops['arm'].compute_us.p99:.0f} at p99"
    )
    compute_us = [workload.compute_p99(records["compute_ns"] / 1e3) for records in rounds]
    return compare_with_budget(f"servo loop, at {_RATE_HZ} frames/s", compute_us, 1e6 / _RATE_HZ, "us p99", note)


def _make_tracking_locator(stereo: StereoModel, reset_each_frame: bool = False) -> Locate:
    detector = BlobDetector(stereo, expected_count=2)
    tracker = MarkerTracker(stereo, [(0.015, True), (0.015, False)])
    tool_expected_m = tracker.markers["expected_m"][0]
    positions_m = tracker.markers["position_m"]
    blobs = np.zeros(BLOBS_SHAPE)
    times_s = itertools.count(0.0, 0.04)

    def locate_markers(frame: StereoFrame) -> object:
        if reset_each_frame:
            detector.reset()
            tracker.reset()
        detector.detect_blobs(frame, blobs)
        tool_expected_m[:] = _TOOL_M
        tracker.update_markers(next(times_s), blobs)
        return positions_m.copy()

    return locate_markers


def _make_rectifying_locator(stereo: StereoModel) -> Locate:
    lenses = [(lens.matrix, np.array(lens.distortion)) for lens in (stereo.left, stereo.right)]
    rotation = stereo.right_from_left[:3, :3]
    translation = stereo.right_from_left[:3, 3:]
    *rectifying_rotations, left, right = cv2.stereoRectify(
        *lenses[0], *lenses[1], stereo.size_px, rotation, translation
    )[:4]
    maps = [
        cv2.initUndistortRectifyMap(*lens, rectifying_rotation, projection, stereo.size_px, cv2.CV_16SC2)
        for lens, rectifying_rotation, projection in zip(lenses, rectifying_rotations, (left, right), strict=True)
    ]

    rectified = np.empty(stereo.frame_shape, np.uint8)
    mask = np.empty(stereo.frame_shape, np.uint8)

    def locate_markers(frame: StereoFrame) -> object:
        for half, (integer_map, fraction_map), target in zip(
            np.hsplit(frame, 2), maps, np.hsplit(rectified, 2), strict=True
        ):
            cv2.remap(half, integer_map, fraction_map, cv2.INTER_LINEAR, target)
        return _triangulate_points(left, right, *_find_centroids(rectified, mask)) @ rectifying_rotations[0]

    return locate_markers


def _make_searching_locator(stereo: StereoModel) -> Locate:
    lenses = [(lens.matrix, np.array(lens.distortion)) for lens in (stereo.left, stereo.right)]
    left = np.eye(4)[:3]
    right = stereo.right_from_left[:3]
    mask = np.empty(stereo.frame_shape, np.uint8)

    def locate_markers(frame: StereoFrame) -> object:
        rays = [cv2.undistortPoints(pixels, *lenses[side]) for side, pixels in enumerate(_find_centroids(frame, mask))]
        return _triangulate_points(left, right, *rays)

    return locate_markers


def _find_centroids(frame: StereoFrame, mask: StereoFrame) -> Array:
    """Return each camera's centroids, left to right. Contours, one pass and a reused `mask` are OpenCV's fastest."""
    cv2.threshold(frame, 100, 255, cv2.THRESH_BINARY, mask)
    moments = map(cv2.moments, cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
    centres = np.reshape(
        sorted(
            (moment["m10"] / moment["m00"], moment["m01"] / moment["m00"]) for moment in moments if moment["m00"] > 50
        ),
        (2, 2, 2),
    )
    centres[1, :, 0] -= frame.shape[1] // 2
    return centres[:, :, None]


def _triangulate_points(
    left: np.ndarray, right: np.ndarray, left_points: np.ndarray, right_points: np.ndarray
) -> Array:
    points = cv2.triangulatePoints(left, right, left_points, right_points)
    return np.asarray((points[:3] / points[3]).T, float)
