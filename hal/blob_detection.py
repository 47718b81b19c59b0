"""The servo loop's driver: wraps any stereo camera, and detects blobs and the surface's point in its frames."""

from collections import deque
from typing import Annotated

import numpy as np

from ..configs.errors import InputError
from ..configs.markers import find_ball_diameters_m
from ..configs.rig import Rig
from ..models.kernel import Record
from ..models.record_fields import Float64, build_dtype
from ..models.vision.blobs import BLOBS_SHAPE, BlobDetector
from .camera import READING, CameraReading, StereoCamera, publish_frame
from .driver import Driver, Fault, Setup, make_driver
from .optics import load_optics
from .records import allocate_record
from .surface_messages import SurfaceReading


class BlobReading(CameraReading):
    spots: Annotated[Float64, *BLOBS_SHAPE]
    surface: SurfaceReading


_BLOB_READING = build_dtype(BlobReading)


class BlobDetectionDriver(Driver):
    """The reading holds blobs instead of the frame, so it is small enough to record and replay."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        camera = make_driver(setup)
        assert isinstance(camera, StereoCamera)
        self.camera = camera
        self.address = camera.address
        self.slow_s = camera.slow_s
        self.apply_tuned_rig(setup.rig)
        self._delay_queue: deque[tuple[int, BlobReading]] = deque()
        self._camera_reading, _ = allocate_record(READING)
        self._detector = None
        self._surface_detector = None
        if stereo := load_optics(setup.config).stereo:
            self._detector = BlobDetector(stereo, len(find_ball_diameters_m(setup.rig)))
            self._detector.detect_blobs(np.zeros(stereo.frame_shape, np.uint8), np.zeros(BLOBS_SHAPE))
            if setup.rig.servo.target == "surface":
                from .surface_detection import SurfaceDetector  # OpenCV is slow to import

                self._surface_detector = SurfaceDetector(stereo, setup.rig.servo, setup.rings)

    @property
    def wrapped_driver(self) -> Driver:
        return self.camera

    def apply_tuned_rig(self, rig: Rig) -> None:
        self._delay_ns = round(rig.servo.added_delay_s * 1e9)

    def open(self) -> None:
        self._delay_queue.clear()
        self.camera.open()
        self.identity = self.camera.identity

    def enable(self) -> None:
        self.camera.enable()

    def read(self, now_ns: int, reading: BlobReading) -> None:
        previous_stamp_ns = self._camera_reading["stamp_ns"]
        self.camera.read(now_ns, self._camera_reading)
        stamp_ns, index = self._camera_reading.item()
        if stamp_ns != previous_stamp_ns:
            frame = self.camera.frame
            new_reading: BlobReading = np.zeros(1, _BLOB_READING)[0]
            new_reading["stamp_ns"] = stamp_ns
            new_reading["index"] = index
            publish_frame(self.setup.rings, now_ns, stamp_ns, frame)
            try:
                if self._detector:
                    self._detector.detect_blobs(frame, new_reading["spots"])
            except InputError as error:
                raise Fault(str(error), "Run `steadyhand calibrate stereo` at this size.") from None
            if self._surface_detector:
                self._surface_detector.detect_surface(now_ns, stamp_ns, frame, new_reading["surface"])
            self._delay_queue.append((now_ns + self._delay_ns, new_reading))
        if self._delay_queue and self._delay_queue[0][0] <= now_ns:
            _, due_reading = self._delay_queue.popleft()
            for name in ("stamp_ns", "index", "spots", "surface"):
                reading[name] = due_reading[name]
        self.next_sample_ns = self.camera.next_sample_ns
        if self._delay_queue and self.next_sample_ns:
            self.next_sample_ns = min(self.next_sample_ns, max(self._delay_queue[0][0], now_ns + 1))

    def write(self, now_ns: int, command: Record) -> None:
        pass

    def safe(self, now_ns: int, command: Record, first: bool) -> bool:
        return True

    def explain_silence(self) -> Fault | None:
        return self.camera.explain_silence()

    def close(self) -> None:
        self.camera.close()
