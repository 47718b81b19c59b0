"""Runs the surface tracker on the servo loop's frames, and serves requests to select its point."""

import logging

import cv2
import numpy as np

from ..configs.camera import Servo
from ..configs.errors import InputError
from ..models.vision.stereo import StereoFrame, StereoModel
from ..models.vision.surface.tracker import SurfacePoint, SurfaceTracker, compile_kernels
from .camera import parse_frame
from .ring import Rings
from .surface_messages import (
    SELECTION_REQUEST,
    SELECTION_REQUEST_RING,
    SELECTION_RESPONSE,
    SELECTION_RESPONSE_RING,
    SurfaceReading,
)

log = logging.getLogger(__name__)

_RETRY_INTERVAL_NS = 250_000_000
_LOGGED_ATTEMPT = 8  # the first frames may be blank, or precede a simulated tissue


class SurfaceDetector:
    """The selected point stays until another is selected, also while the camera is reopened."""

    def __init__(self, stereo: StereoModel, servo: Servo, rings: Rings) -> None:
        cv2.setNumThreads(0)  # a real-time loop must not wait for a pool of other threads
        compile_kernels()
        self._stereo = stereo
        self._servo = servo
        self._request_ring = rings[SELECTION_REQUEST_RING.name]
        self._response_ring = rings[SELECTION_RESPONSE_RING.name]
        self._request_number = self._request_ring.head[0]
        self._tracker: SurfaceTracker | None = None
        self._selected_ns = 0
        self._retry_due_ns = 0
        self._failed_attempt_count = 0

    def detect_surface(self, now_ns: int, stamp_ns: int, frame: StereoFrame, reading: SurfaceReading) -> None:
        point = None
        if self._request_ring.head[0] != self._request_number:
            point = self._serve_request(now_ns, stamp_ns, frame)
        elif not self._tracker and self._servo.point_px and now_ns >= self._retry_due_ns:
            point = self._select_rig_point(self._servo.point_px, now_ns, stamp_ns, frame)
        if self._tracker:
            reading["selected_ns"] = self._selected_ns
            store_surface_point(reading, point or self._tracker.track_frame(frame))

    def _select_rig_point(
        self, pixel: tuple[float, float], now_ns: int, stamp_ns: int, frame: StereoFrame
    ) -> SurfacePoint | None:
        try:
            return self._select_point(pixel, frame, stamp_ns, frame)
        except InputError as error:
            self._failed_attempt_count += 1
            if self._failed_attempt_count == _LOGGED_ATTEMPT:
                log.warning("servo.point_px is not selected yet: %s", error)
            self._retry_due_ns = now_ns + _RETRY_INTERVAL_NS
            return None

    def _serve_request(self, now_ns: int, stamp_ns: int, frame: StereoFrame) -> SurfacePoint | None:
        request_number = self._request_ring.head[0]
        if not (payload := self._request_ring.read(request_number)):
            return None  # the head is visible before its slot
        self._request_number = request_number
        expiry_ns, u_px, v_px = SELECTION_REQUEST.unpack_from(payload)
        if now_ns > expiry_ns:
            return None
        selection_frame = np.array(parse_frame(payload[SELECTION_REQUEST.size :]))
        try:
            point = self._select_point((u_px, v_px), selection_frame, stamp_ns, frame)
        except InputError as error:
            self._response_ring.write(now_ns, SELECTION_RESPONSE.pack(request_number, 0) + str(error).encode())
            return None
        self._response_ring.write(now_ns, SELECTION_RESPONSE.pack(request_number, stamp_ns))
        return point

    def _select_point(
        self, pixel: tuple[float, float], selection_frame: StereoFrame, stamp_ns: int, frame: StereoFrame
    ) -> SurfacePoint:
        """Track `pixel` of `selection_frame` from `frame` on, or raise `InputError` and keep the previous point."""
        tracker = SurfaceTracker(self._stereo, selection_frame, pixel, self._servo.patch_px)
        tracker.require_reacquisition()
        if not (point := tracker.track_frame(frame)):
            raise InputError(f"the point {pixel[0]:g},{pixel[1]:g} is no longer in view; select it in a newer frame")
        self._tracker = tracker
        self._selected_ns = stamp_ns
        return point


def store_surface_point(reading: SurfaceReading, point: SurfacePoint | None) -> None:
    reading["valid"] = point is not None
    if point:
        reading["position_m"] = point.position_m
        reading["normal"] = point.normal
        reading["pixel"] = point.left_warp[:, 0]
