"""The simulated stereo camera: renders the other plants' ground truth at the exposure time, and adds latency."""

import math

from ..camera import CameraReading, StereoCamera
from ..driver import Fault, Setup
from .camera_scene import SCENE_FAILURES, CameraScene


class SimCamera(StereoCamera):
    SIMULATED = True
    FAILURES = ("frozen", "unplugged", *SCENE_FAILURES)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings = setup.config.sim
        self._period_ns = round(1e9 / setup.config.rate_hz)
        self._video = None
        if self._settings.video:
            from .camera_video import VideoScene  # OpenCV is slow to import

            self._video = VideoScene(setup.config)
        self.scene = self._video or CameraScene(setup.rig, setup.rings, setup.generator())
        self._failure: str | None = None
        self._started_ns = 0
        self._frame_index = 0

    def fail(self, kind: str | None) -> None:
        self._failure = kind
        self.scene.failure = kind

    def open(self) -> None:
        self._check_connection()
        if self._video:
            self._video.rewind()

    def close(self) -> None:
        pass

    def read(self, now_ns: int, reading: CameraReading) -> None:
        self._check_connection()
        if not self._started_ns:
            in_flight_ns = round(self._settings.latency_s * 1e9)  # as if the stream had started before the first read
            self._started_ns = now_ns
            self._frame_index = (now_ns - in_flight_ns) // self._period_ns - 1
        delivered_index = self._frame_index
        while (arrival_ns := self._compute_frame_times_ns(self._frame_index + 1)[2]) <= now_ns:
            self._frame_index += 1
        self.next_sample_ns = arrival_ns
        if self._frame_index > delivered_index and self._failure != "frozen":
            exposure_ns, stamp_ns, _ = self._compute_frame_times_ns(self._frame_index)
            self.frame = self.scene.render_frame(exposure_ns, (exposure_ns - self._started_ns) * 1e-9)
            reading["stamp_ns"] = stamp_ns
            reading["index"] = self._frame_index

    def _compute_frame_times_ns(self, index: int) -> tuple[int, int, int]:
        """Return the true exposure time, the timestamp and the arrival time of frame `index`."""
        sim = self._settings
        exposure_ns = index * self._period_ns + round(sim.phase * self._period_ns)
        angle = 2 * math.pi * (exposure_ns - self._started_ns) * 1e-9 / sim.wander_period_s
        latency_variation = math.sin(angle + 0.6 * math.sin(0.37 * angle))  # phase-modulated, so that it is aperiodic
        stamp_error_s = sim.stamp_error_s + sim.hidden_wander_s * latency_variation
        latency_s = sim.latency_s + (sim.wander_s + sim.hidden_wander_s) * latency_variation
        return exposure_ns, exposure_ns + round(stamp_error_s * 1e9), exposure_ns + round(latency_s * 1e9)

    def _check_connection(self) -> None:
        if self._failure == "unplugged":
            raise Fault("the camera is not connected", "Check its cable, then enable.")
