"""Reads the frames of a video file."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..configs.errors import InputError

ColourImage = NDArray[np.uint8]
"""Blue, green and red."""


class VideoReader:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        self._capture = cv2.VideoCapture(path.absolute(), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"{path}: not a video that FFmpeg can read")
        self.rate_hz = self._capture.get(cv2.CAP_PROP_FPS)
        self.declared_frame_count = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))

    def __iter__(self) -> Iterator[tuple[float, ColourImage]]:
        """Yield each frame with its timestamp, in s since the first."""
        start_ms = None
        while (image := self._capture.read()[1]) is not None:
            stamp_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC)
            start_ms = stamp_ms if start_ms is None else start_ms
            yield (stamp_ms - start_ms) / 1e3, np.asarray(image, np.uint8)

    def close(self) -> None:
        self._capture.release()


def convert_to_grey(image: ColourImage) -> NDArray[np.uint8]:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)
