"""Any side-by-side UVC stereo camera, or a video file of one, through OpenCV."""

import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, field_validator

from ....configs.section import File, Section
from ...driver import Fault, Finding, Setup
from ..capture import CapturingCamera, Image

log = logging.getLogger(__name__)

# V4L2's menu values
_MANUAL_EXPOSURE = 1
_AUTOMATIC_EXPOSURE = 3
_EXPOSURE_STEP_S = 1e-4
_MAX_EXPOSURE_S = 0.5
_FIRST_FRAME_TIMEOUT_S = 5.0
_FIRST_FRAME_RETRY_S = 0.1
_MAX_STAMP_AGE_NS = 5_000_000_000
_BY_ID_DIRECTORY = Path("/dev/v4l/by-id")


class OpenCvSettings(Section):
    """A side-by-side UVC camera."""

    source: File | None = None
    """A camera under /dev/v4l/by-id/, or a side-by-side video file."""
    size_px: tuple[Annotated[int, Field(ge=2, le=4096)], Annotated[int, Field(ge=1, le=2048)]] | None = None
    """Width and height of the side-by-side frame. Required for a camera; read from the file for a video."""
    pixel_format: Annotated[str, Field(min_length=4, max_length=4)] = "MJPG"
    """A camera's four-character code. Over USB 2, uncompressed YUYV is too slow for large frames."""
    exposure_s: Annotated[float, Field(ge=1e-4, le=_MAX_EXPOSURE_S)] | None = 0.002
    """A camera's exposure time, or "auto". Automatic exposure saturates bright markers, and varies the latency."""
    transfer_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The time from the end of a camera's exposure to the first byte of its frame."""
    repeat: bool = False
    """Start a file again when it ends. Otherwise its end is a fault."""

    @field_validator("exposure_s", mode="before")
    @classmethod
    def _parse_auto_exposure(cls, exposure_s: object) -> object:
        return None if exposure_s == "auto" else exposure_s


class OpenCvCamera(CapturingCamera):
    SETTINGS = OpenCvSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._key = setup.config.settings_key
        self._settings: OpenCvSettings = setup.settings
        source = self._settings.source
        self.address = os.path.realpath(source) if source and source.is_char_device() else None
        self._video: cv2.VideoCapture | None = None
        self._exposure_s: float | None = None
        """As the camera reports it. None if it is automatic or unknown."""

    def connect(self) -> tuple[int, int]:
        source = self._settings.source
        if source is None or not source.exists():
            cameras = ", ".join(map(str, sorted(_BY_ID_DIRECTORY.glob("*index0")))) or "none"
            raise Fault(
                f"{source} does not exist" if source else f"{self._key}.source is not set",
                f"Check the cable, and set {self._key}.source to a video file or a camera. Connected: {cameras}.",
            )
        self.live = source.is_char_device()
        if not (self.live or source.is_file()):
            raise Fault(f"{source} is neither a camera nor a file", f"Correct {self._key}.source.")
        if not os.access(source, os.R_OK | os.W_OK if self.live else os.R_OK):
            raise Fault(
                f"no permission to use {source}", "For a camera: sudo usermod -aG video $USER, and log in again."
            )
        self._video = video = self._open_camera(source) if self.live else cv2.VideoCapture(source, cv2.CAP_FFMPEG)
        # A camera may ignore the size that it has just confirmed, so take the size from a frame.
        deadline_s = time.monotonic() + _FIRST_FRAME_TIMEOUT_S
        has_frame, raw_frame = video.read()
        while self.live and not has_frame and time.monotonic() < deadline_s:  # a camera may be slow to start
            time.sleep(_FIRST_FRAME_RETRY_S)
            has_frame, raw_frame = video.read()
        if not has_frame:
            remedy = "Close any program that has the camera." if self.live else "Is it a video that FFmpeg can play?"
            raise Fault(f"{source} returns no frames", remedy)
        self._shape = height, width = raw_frame.shape[:2]
        if self._settings.size_px not in (None, (width, height)):
            raise Fault(
                f"{source} returns {width} x {height}, but {self._key}.size_px = {self._settings.size_px}",
                "`v4l2-ctl --list-formats-ext` lists a camera's sizes for each pixel format.",
            )
        if self.live:
            self._set_exposure(video)  # again, since a camera may reset it when its stream starts
            self._exposure_s = _read_exposure_s(video)
            if finding := self._check_exposure():
                log.warning("%s: the exposure %s. %s", source, finding.text, finding.fix)
        else:
            video.set(cv2.CAP_PROP_POS_FRAMES, 0)
            self._next_frame_ns = time.monotonic_ns()
            self._played_count = 0
            rate_hz = video.get(cv2.CAP_PROP_FPS)
            self._file_period_ns = round(1e9 / rate_hz) if 0 < rate_hz <= 1000 else self.period_ns
        return height, width

    def capture(self) -> None:
        assert self._video
        stamp_ns, delay_ns = self._grab_camera_frame(self._video) if self.live else self._grab_file_frame(self._video)
        if not self.wanted(stamp_ns, delay_ns):
            return
        try:
            has_frame, raw_frame = self._video.retrieve()
        except cv2.error:  # a corrupt JPEG
            return
        if has_frame and raw_frame.shape[:2] == self._shape:
            image = self.spare()
            _convert_to_grey(raw_frame, image)
            if not self.live:
                self.closing.wait((stamp_ns - time.monotonic_ns()) * 1e-9)
            self.offer(stamp_ns, image)

    def disconnect(self) -> None:
        if self._video:
            self._video.release()
            self._video = None

    def inspect(self) -> Iterator[Finding]:
        if self.live and self._settings.source and self._settings.source.parent != _BY_ID_DIRECTORY:
            text = "this device path may refer to another camera after reconnecting"
            yield Finding("warning", "source", text, f"Use the camera's name under {_BY_ID_DIRECTORY}.")
        if self.live and self._settings.exposure_s is None:
            yield Finding(
                "warning",
                "exposure",
                "it is automatic",
                f"Set {self._key}.exposure_s, such as 0.002.",
            )
        if self.live and (finding := self._check_exposure()):
            yield finding
        yield from super().inspect()

    def _check_exposure(self) -> Finding | None:
        """Return a warning if the camera did not apply the manual exposure that the rig sets."""
        requested_s = self._settings.exposure_s
        if requested_s is None or abs((self._exposure_s or math.inf) - requested_s) < _EXPOSURE_STEP_S:
            return None
        actual = f"{self._exposure_s:g} s" if self._exposure_s else "automatic or unknown"
        text = f"reads back as {actual}, but {self._key}.exposure_s = {requested_s:g}"
        return Finding("warning", "exposure", text, "Set a value that `v4l2-ctl --list-ctrls` shows to be in range.")

    def _set_exposure(self, video: cv2.VideoCapture) -> None:
        video.set(cv2.CAP_PROP_AUTO_EXPOSURE, _MANUAL_EXPOSURE if self._settings.exposure_s else _AUTOMATIC_EXPOSURE)
        if self._settings.exposure_s:
            video.set(cv2.CAP_PROP_EXPOSURE, round(self._settings.exposure_s / _EXPOSURE_STEP_S))

    def _open_camera(self, source: Path) -> cv2.VideoCapture:
        if self._settings.size_px is None:
            raise Fault(
                f"{self._key}.size_px is not set",
                "`v4l2-ctl --list-formats-ext` lists the camera's sizes.",
            )
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "1")  # or a stalled camera blocks for 10 s
        video = cv2.VideoCapture(str(source), cv2.CAP_V4L2)
        # The order matters: each setting limits the choices for the next.
        video.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*self._settings.pixel_format))
        video.set(cv2.CAP_PROP_FRAME_WIDTH, self._settings.size_px[0])
        video.set(cv2.CAP_PROP_FRAME_HEIGHT, self._settings.size_px[1])
        video.set(cv2.CAP_PROP_FPS, self.rate_hz)
        video.set(cv2.CAP_PROP_BUFFERSIZE, 2)  # one buffer can halve the rate
        self._set_exposure(video)
        # The by-id name contains the serial number, if the camera has one.
        names = [link.name for link in sorted(_BY_ID_DIRECTORY.glob("*")) if link.resolve() == source.resolve()]
        self.identity = f"UVC {names[0] if names else source}"
        return video

    def _grab_camera_frame(self, video: cv2.VideoCapture) -> tuple[int, int]:
        if not video.grab():
            raise Fault(f"{self._settings.source} has stopped sending frames", "Check its cable, then enable.")
        arrival_ns = time.monotonic_ns()
        first_byte_ns = round(video.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        # The kernel's timestamp of the frame's first byte. Some builds return zero, and some drivers use another clock.
        if not (first_byte_ns and 0 <= arrival_ns - first_byte_ns < _MAX_STAMP_AGE_NS):
            first_byte_ns = arrival_ns
        exposure_offset_s = self._settings.transfer_s + (self._exposure_s or 0.0) / 2
        return first_byte_ns - round(exposure_offset_s * 1e9), arrival_ns - first_byte_ns - self.period_ns

    def _grab_file_frame(self, video: cv2.VideoCapture) -> tuple[int, int]:
        """A file plays at its own frame rate. If decoding is too slow, playback slows down and drops no frames."""
        if not video.grab() and not (self._settings.repeat and video.set(cv2.CAP_PROP_POS_FRAMES, 0) and video.grab()):
            self.closing.wait(2 / self.rate_hz)  # let the loop read the last frame
            raise Fault(f"{self._settings.source} ended after {self._played_count} frames", "Enable to play it again.")
        self._played_count += 1
        self._next_frame_ns = max(self._next_frame_ns + self._file_period_ns, time.monotonic_ns())
        return self._next_frame_ns, 0


def _read_exposure_s(video: cv2.VideoCapture) -> float | None:
    """OpenCV returns -1 or 0 for a control that the camera lacks."""
    exposure_s = video.get(cv2.CAP_PROP_EXPOSURE) * _EXPOSURE_STEP_S
    is_manual = video.get(cv2.CAP_PROP_AUTO_EXPOSURE) == _MANUAL_EXPOSURE
    return exposure_s if is_manual and 0 < exposure_s <= _MAX_EXPOSURE_S else None


def _convert_to_grey(raw_frame: np.ndarray, grey: Image) -> None:
    if raw_frame.ndim == 2:
        grey[:] = raw_frame
    else:
        cv2.cvtColor(raw_frame, cv2.COLOR_BGR2GRAY, grey)
