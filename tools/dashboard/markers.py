"""The positions of the tracked markers in the camera's frames."""

import contextlib
from typing import Any

import numpy as np

from ...configs.camera import Camera
from ...configs.errors import InputError
from ...hal.optics import Optics, load_optics
from ...models.vision.registration import invert_transform, transform_points
from ...models.vision.stereo import project_ray, transform_to_camera


class MarkerProjector:
    def __init__(self, config: Camera) -> None:
        self.loop_name = config.loop_name
        self._optics: Optics | None = None
        with contextlib.suppress(InputError):  # its calibration files may be on another machine
            self._optics = load_optics(config)

    @property
    def is_swapped(self) -> bool:
        return bool(self._optics and self._optics.stereo and self._optics.stereo.swapped)

    def project_markers(self, markers_m: dict[str, list[float]]) -> list[dict[str, Any]]:
        """Return each marker's position in each camera's image, as fractions of the frame's width and height."""
        if not (self._optics and (stereo := self._optics.stereo)):
            return []
        (height, width) = stereo.frame_shape
        labels = []
        for name, world_m in markers_m.items():
            x, y, z = transform_points(invert_transform(self._optics.world_from_camera), np.array(world_m)).tolist()
            for side, camera in enumerate(stereo.cameras):
                u, v = project_ray(camera, transform_to_camera(camera, (x, y, z)))
                labels.append({"name": name, "x": u / width + 0.5 * (side != stereo.swapped), "y": v / height})
        return labels
