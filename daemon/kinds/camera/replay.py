"""Recording and replaying the camera's loop: its predictor, and its frames."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....configs.camera import Camera
from ....configs.errors import InputError
from ....configs.markers import find_ball_diameters_m
from ....configs.referenced_files import PREDICTOR_KEY, find_predictor_file
from ....configs.rig import Rig
from ....hal.blob_detection import BlobReading
from ....hal.optics import load_optics
from ....hal.surface_messages import SurfaceReading
from ....models.prediction.registry import is_plugin_spec
from ....models.vision.blobs import BLOBS_SHAPE, BlobDetector
from ....models.vision.stereo import StereoFrame
from ..replay import InputOverride, ReplayContext, ReplayHooks


class CameraReplayHooks(ReplayHooks[Camera]):
    OPTION = "predictor"

    def list_data_files(self) -> dict[str, Path]:
        paths = super().list_data_files() | self._list_predictor_files(is_code=False)
        paths.pop(f"{self.config.name}.sim.video", None)  # only the driver reads it, and it may be of any size
        return paths

    def list_code_files(self) -> dict[str, Path]:
        return super().list_code_files() | self._list_predictor_files(is_code=True)

    def exclude_recorded_code(self, settings: Mapping[str, Any], source: object) -> Rig:
        if is_plugin_spec(self.rig.servo.predictor) and PREDICTOR_KEY not in settings:
            raise InputError(
                f"{source} was made with the predictor {self.rig.servo.predictor!r}, which is code. "
                "To run code that you trust, name it with --predictor"
            )
        return self.rig

    def parse_option(self, value: str) -> dict[str, Any]:
        return {PREDICTOR_KEY: value}

    def make_input_override(self, context: ReplayContext) -> InputOverride | None:
        return _BlobOverride(context, self.rig, self.config) if context.from_frames else None

    def get_frame_stamps(self, records: NDArray[Any]) -> NDArray[np.int64]:
        return records["reading"]["stamp_ns"]

    def _list_predictor_files(self, is_code: bool) -> dict[str, Path]:
        path = find_predictor_file(self.rig)
        return {PREDICTOR_KEY: path} if path and is_plugin_spec(self.rig.servo.predictor) == is_code else {}


class _BlobOverride:
    """Repeats blob detection and surface tracking in each recorded frame."""

    def __init__(self, context: ReplayContext, rig: Rig, config: Camera) -> None:
        self._frames = context.read_frames()
        self._next_frame = next(self._frames, None)
        stereo = load_optics(config).stereo
        if not (self._next_frame and stereo):
            raise InputError(f"{context.path} has no frames of a calibrated camera; see trial(name, frames=True)")
        self._detector = BlobDetector(stereo, len(find_ball_diameters_m(rig)))
        self._detection_stamp_ns = -1
        self._blobs = np.zeros(BLOBS_SHAPE)
        self._stereo = stereo
        self._patch_px = rig.servo.patch_px
        self._selected_ns = 0

    def __call__(self, records: NDArray[Any]) -> None:
        reading: BlobReading
        for reading in records["reading"]:
            while self._next_frame and self._next_frame[0] <= reading["stamp_ns"]:
                self._detection_stamp_ns = self._next_frame[0]
                self._blobs = np.zeros(BLOBS_SHAPE)
                self._detector.detect_blobs(self._next_frame[1].copy(), self._blobs)
                if self._detection_stamp_ns == reading["stamp_ns"] and reading["surface"]["selected_ns"]:
                    self._track_surface(self._next_frame[1].copy(), reading["surface"])
                self._surface = reading["surface"].copy()
                self._next_frame = next(self._frames, None)
            if self._detection_stamp_ns == reading["stamp_ns"]:
                reading["spots"] = self._blobs
                reading["surface"] = self._surface

    def _track_surface(self, frame: StereoFrame, reading: SurfaceReading) -> None:
        """Each selected point is tracked from its recorded pixel in the first recorded frame that shows it."""
        from ....hal.surface_detection import store_surface_point  # OpenCV is slow to import
        from ....models.vision.surface.tracker import SurfaceTracker

        if reading["valid"] and reading["selected_ns"] != self._selected_ns:
            with contextlib.suppress(InputError):  # a tool may cover part of the patch
                self._tracker = SurfaceTracker(self._stereo, frame, tuple(reading["pixel"]), self._patch_px)
                self._selected_ns = reading["selected_ns"]
        if reading["selected_ns"] == self._selected_ns:
            store_surface_point(reading, self._tracker.track_frame(frame))
