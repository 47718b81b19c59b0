"""A stereo camera emulated by a looping video file of the simulated bench at rest."""

import os

from ..driver import Setup
from ..linux import create_memory_file
from ..sim.camera_scene import CameraScene
from .base import Emulator
from .static_truth import make_static_truth_rings

_FRAME_COUNT = 5


class VideoEmulator(Emulator):
    FAILURES = ("unplugged", "corrupt")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        scene = CameraScene(setup.rig, make_static_truth_rings(setup.rig), setup.generator())
        height, width = scene.stereo.frame_shape
        # Y4M is a header and raw frames: lossless, and cheap to decode.
        header = f"YUV4MPEG2 W{width} H{height} F{round(setup.config.rate_hz * 1000)}:1000 Cmono XCOLORRANGE=FULL\n"
        self._clip = header.encode() + b"".join(
            b"FRAME\n" + scene.render_frame(0, 0.0).tobytes() for _ in range(_FRAME_COUNT)
        )
        self._fd = create_memory_file("video")
        self.settings = {"opencv.source": f"/proc/{os.getpid()}/fd/{self._fd}", "opencv.repeat": True}
        self.fail(None)

    def serve(self, now_ns: int) -> int:
        return now_ns + 60_000_000_000

    def fail(self, kind: str | None) -> None:
        contents = {"unplugged": b"", "corrupt": self._clip.replace(b"FRAME\n", b"?????\n")}.get(kind or "", self._clip)
        os.pwrite(self._fd, contents, 0)
        os.ftruncate(self._fd, len(contents))

    def close(self) -> None:
        os.close(self._fd)


emulator = VideoEmulator
