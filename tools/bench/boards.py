"""Generates any number of input images for `calibrate stereo`."""

from pathlib import Path

import cv2
import numpy as np

from ...hal.sim.camera_board import BoardRenderer
from ...models.vision.stereo import make_paper_stereo_model

_NOISE_GREY_LEVELS = 4.0


def write_board_images(output_directory: Path, image_count: int) -> None:
    """Write simulated stereo frames (165 mm baseline) of a 9 x 6 board of 25 mm squares, each in a new pose."""
    rng = np.random.default_rng(0)
    scene = BoardRenderer(make_paper_stereo_model(), rng)
    output_directory.mkdir(parents=True, exist_ok=True)
    for index in range(image_count):
        image = scene.get_image(index)
        noisy_image = image + _NOISE_GREY_LEVELS * rng.standard_normal(image.shape, np.float32)
        cv2.imwrite(str(output_directory / f"frame{index:04}.png"), noisy_image.clip(0, 255).astype(np.uint8))
