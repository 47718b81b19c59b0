"""Writes a video that shows the tracked patch."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...configs.errors import InputError
from ...hal.video_file import ColourImage
from ...models.geometry import add, norm
from ...models.vision.stereo import StereoModel, project_ray, transform_to_camera
from ...models.vision.surface.alignment import compute_outline
from ...models.vision.surface.tracker import SurfacePoint

_CODECS = {".avi": "MJPG", ".mp4": "mp4v"}
_TRACKED_COLOUR = (80, 255, 80)  # blue, green, red
_NORMAL_COLOUR = (255, 255, 0)
_LOST_COLOUR = (0, 255, 255)
_NORMAL_LENGTH_PX = 60  # if it were parallel to the image


@contextlib.contextmanager
def open_video_writer(path: Path, rate_hz: float, image: ColourImage) -> Iterator[cv2.VideoWriter]:
    """Yield a writer of frames of the size of `image`. `path` is replaced only on success."""
    if not (codec := _CODECS.get(path.suffix.lower())):
        raise InputError(f"--output-video {path} must end in {' or '.join(_CODECS)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".steadyhand-", dir=path.parent) as directory:
        temporary_path = Path(directory, f"video{path.suffix}").absolute()
        writer = cv2.VideoWriter(temporary_path, cv2.VideoWriter.fourcc(*codec), rate_hz, image.shape[1::-1])
        if not writer.isOpened():
            raise InputError(f"cannot write {path}: OpenCV has no {codec} encoder for this size and frame rate")
        try:
            yield writer
        finally:
            writer.release()
        temporary_path.replace(path)


def draw_result(image: ColourImage, stereo: StereoModel, time_s: float, point: SurfacePoint | None) -> ColourImage:
    """Draw the patch's outline, its centre and its normal in both halves of `image`, and return `image`."""
    thickness = max(1, round(len(image) / 400))
    caption = "lost"
    if point:
        caption = "x {:.2f}  y {:.2f}  z {:.2f} mm".format(*(value * 1e3 for value in point.position_m))
        normal_length_m = _NORMAL_LENGTH_PX * thickness * norm(point.position_m) / stereo.left.focal_px[0]
        normal_end_m = add(point.position_m, point.normal, normal_length_m)
        for camera, warp in zip(stereo.cameras, (point.left_warp, point.right_warp), strict=True):
            pixels: list[Any] = [
                warp[:, 0],
                project_ray(camera, transform_to_camera(camera, normal_end_m)),
                *compute_outline(warp),
            ]
            centre, normal_end, *outline = np.rint(np.add(pixels, (camera["first_column"], 0))).astype(int).tolist()
            cv2.polylines(image, [np.array(outline)], True, _TRACKED_COLOUR, thickness, cv2.LINE_AA)
            cv2.line(image, centre, normal_end, _NORMAL_COLOUR, thickness, cv2.LINE_AA)
            cv2.circle(image, centre, 3 * thickness, _TRACKED_COLOUR, thickness, cv2.LINE_AA)
    cv2.rectangle(image, (0, 0), (300 * thickness, 20 * thickness), (0, 0, 0), cv2.FILLED)
    colour = _TRACKED_COLOUR if point else _LOST_COLOUR
    origin = (4 * thickness, 15 * thickness)
    cv2.putText(image, f"{time_s:.2f} s  {caption}", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * thickness, colour)
    return image
