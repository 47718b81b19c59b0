"""A recorded stereo video, which a simulated camera shows in place of its scene."""

import math

from ...configs.camera import Camera
from ...configs.errors import InputError
from ...models.vision.stereo import StereoFrame
from ...models.vision.surface.selection import check_frame_size
from ..driver import Fault
from ..optics import load_optics
from ..video_file import VideoReader, convert_to_grey


class VideoScene:
    """Shows the frame whose time in the video is the time since the first frame was requested."""

    def __init__(self, config: Camera) -> None:
        assert config.sim.video
        self._path = config.sim.video
        self._rate_hz = config.rate_hz
        self.failure: str | None = None
        self.rewind()
        if not math.isclose(self._reader.rate_hz, config.rate_hz, rel_tol=0.002):
            raise InputError(f"{self._path} has {self._reader.rate_hz:g} frames/s; set {config.name}.rate_hz to that")
        stereo = load_optics(config).stereo
        assert stereo
        try:
            check_frame_size(stereo, self.render_frame(0, 0.0))
        except (InputError, Fault) as error:
            raise InputError(f"{config.name}.sim.video: {error}") from None
        self.rewind()

    def rewind(self) -> None:
        self._reader = VideoReader(self._path)
        self._images = iter(self._reader)
        self._read_count = 0
        self._start_s: float | None = None

    def render_frame(self, exposure_ns: int, elapsed_s: float) -> StereoFrame:
        if self._start_s is None:
            self._start_s = elapsed_s
        while self._read_count <= round((elapsed_s - self._start_s) * self._rate_hz):
            if not (stamped_image := next(self._images, None)):
                raise Fault(f"{self._path} ended after {self._read_count} frames", "Enable to play it again.")
            self._frame = convert_to_grey(stamped_image[1])
            self._read_count += 1
        return self._frame
