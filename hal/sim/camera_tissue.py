"""Renders a disc of generated tissue: textured, curved and deforming, with glints, and a tool that can pass over it.

Its geometry is in the tissue's frame: the origin is the tracked point, z is the normal there, and the unit is the
disc's radius. It shares no code with the tracker: rays come from OpenCV, and the deformation is not a polynomial.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from ...models.kernel import Array
from ...models.vision.registration import invert_transform, transform_points
from ...models.vision.stereo import Lens, StereoModel
from .camera_render import Layer

FloatImage = NDArray[np.float32]

_GRID_PX = 8  # the geometry is exact on a grid of this spacing, and interpolated between
_TEXTURE_SIZE = 384
_TEXTURE_RADIUS = 1.25
_MEAN_GREY = 75.0
_STROKE_M = 0.004
_TILT_RAD = 0.22  # of the normal, from the optical axis toward the top of the image
_TOOL_HALF_WIDTH = 0.13
_TOOL_HEIGHT = 0.15
_TOOL_DIRECTION = (math.cos(0.4), math.sin(0.4))  # across the shaft
_GLINT_GREY = 900.0


class TissueRenderer:
    def __init__(self, stereo: StereoModel, rng: np.random.Generator, radius_m: float) -> None:
        self._radius_m = radius_m
        self._texture = _generate_texture(rng)
        self._phases = rng.uniform(0, 2 * math.pi, 4)
        self._wave_vectors = rng.normal(0, 1, (4, 3))
        self._wave_vectors /= np.linalg.norm(self._wave_vectors, axis=1, keepdims=True)
        cos = math.cos(_TILT_RAD)
        sin = math.sin(_TILT_RAD)
        self._tissue_from_camera = np.array([[1, 0, 0], [0, -cos, sin], [0, -sin, -cos]])
        self._views = []
        for lens, pose in ((stereo.left, np.eye(4)), (stereo.right, stereo.right_from_left)):
            camera_from_lens = invert_transform(pose)
            rays = _compute_grid_rays(lens, stereo.size_px) @ (self._tissue_from_camera @ camera_from_lens[:3, :3]).T
            self._views.append((lens, pose, camera_from_lens[:3, 3], np.moveaxis(rays, 2, 0).astype(np.float32)))

    def compute_normal(self) -> Array:
        """Return the true unit normal at the tracked point, in the camera frame."""
        return self._tissue_from_camera[2]

    def render_layers(self, centre_m: Array, tool_offset: float | None = None) -> list[Layer]:
        """Render the tissue with its tracked point at `centre_m`, in the camera frame, for the left and right cameras.

        The deformation is a function of `centre_m`, and goes through its range in about `_STROKE_M` of travel.
        A tool covers the point when `tool_offset` is 0.
        """
        strains = np.sin(self._wave_vectors @ centre_m * (2 / _STROKE_M) + self._phases).tolist()
        light = self._tissue_from_camera @ -centre_m / self._radius_m  # at the left camera, as on an endoscope
        layers = []
        for lens, pose, origin_m, rays in self._views:
            x_m, y_m, z_m = transform_points(pose, centre_m).tolist()
            centre_px = np.add(lens.centre_px, np.multiply(lens.focal_px, (x_m, y_m)) / max(z_m, self._radius_m))
            radius_px = 1.15 * lens.focal_px[0] * self._radius_m / max(z_m, self._radius_m)
            bounds = np.add.outer((-radius_px, radius_px + _GRID_PX), centre_px) // _GRID_PX
            (left, top), (right, bottom) = bounds.clip(0, rays.shape[:0:-1]).astype(int).tolist()
            grey = np.zeros((0, 0), np.float32)
            if left < right and top < bottom and z_m > 2 * self._radius_m:
                origin = self._tissue_from_camera @ (origin_m - centre_m) / self._radius_m
                grey = self._render_view(origin.tolist(), rays[:, top:bottom, left:right], light, strains, tool_offset)
            layers.append(Layer(grey, left * _GRID_PX, top * _GRID_PX))
        return layers

    def _render_view(
        self, origin: list[float], rays: FloatImage, light: Array, strains: list[float], tool_offset: float | None
    ) -> FloatImage:
        def intersect_rays(height: float | FloatImage) -> tuple[FloatImage, FloatImage]:
            distance = (height - origin[2]) / rays[2]
            return origin[0] + distance * rays[0], origin[1] + distance * rays[1]

        def upsample_grid(grid: np.ndarray) -> FloatImage:
            return np.asarray(cv2.resize(grid, None, fx=_GRID_PX, fy=_GRID_PX), np.float32)

        stretch, shear, twist, bulge = strains
        x, y = intersect_rays(0.0)
        for _ in range(3):
            height, slope_x, slope_y = _compute_shape(x, y, bulge)
            x, y = intersect_rays(height)
        material_x = x + 0.07 * stretch * x + (0.04 * shear - 0.05 * twist) * y + 0.012 * bulge * (np.cos(3 * y) - 1)
        material_y = y - 0.05 * stretch * y + 0.05 * twist * x + 0.01 * shear * np.sin(4 * x + 2 * y)
        texels = (np.dstack([material_x, material_y]) + _TEXTURE_RADIUS) * (_TEXTURE_SIZE / 2 / _TEXTURE_RADIUS)
        albedo, gloss = cv2.split(cv2.remap(self._texture, upsample_grid(texels), None, cv2.INTER_LINEAR))

        # A glint is where the normal bisects the directions to the light and to this camera.
        half_x, half_y, half_z = (light / np.linalg.norm(light) + np.divide(origin, math.hypot(*origin))).tolist()
        glint = np.exp(-((slope_x + half_x / half_z) ** 2 + (slope_y + half_y / half_z) ** 2) / 0.06**2)
        shading = (1 + 0.15 * stretch * x + 0.1 * twist) / np.sqrt(1 + slope_x**2 + slope_y**2)
        opacity = np.clip(8 * (1 - np.hypot(material_x, material_y)), 0, 1)
        grey = albedo * upsample_grid(shading * opacity) + gloss * upsample_grid(glint * opacity)
        if tool_offset is None:
            return grey
        x, y = intersect_rays(_TOOL_HEIGHT)
        across = upsample_grid((x * _TOOL_DIRECTION[0] + y * _TOOL_DIRECTION[1] - tool_offset) / _TOOL_HALF_WIDTH)
        shaft_grey = (25 + 130 * np.exp(-8 * (across - 0.3) ** 2)) * upsample_grid(opacity)
        return grey + (shaft_grey - grey) * np.clip(8 * (1 - np.abs(across)), 0, 1)


def _compute_shape(x: FloatImage, y: FloatImage, bulge: float) -> tuple[FloatImage, FloatImage, FloatImage]:
    """Return the height of a dome with ripples, and its slopes along x and y. All are 0 at the origin."""
    dome = 0.3 + 0.08 * bulge
    ripple = 0.012 * bulge
    height = ripple * (np.cos(5 * x) - 1) - 0.5 * dome * (x * x + 2.5 * y * y)
    return height, -5 * ripple * np.sin(5 * x) - dome * x, -2.5 * dome * y


def _compute_grid_rays(lens: Lens, size_px: tuple[int, int]) -> Array:
    """Return the ray through the centre of each block of `_GRID_PX` x `_GRID_PX` pixels."""
    columns, rows = (np.arange(size // _GRID_PX) * _GRID_PX + (_GRID_PX - 1) / 2 for size in size_px)
    pixels = np.dstack(np.meshgrid(columns, rows))
    points = cv2.undistortPoints(pixels.reshape(-1, 1, 2), lens.matrix, np.array(lens.distortion)).reshape(pixels.shape)
    return np.dstack([points, np.ones(pixels.shape[:2])])


def _generate_texture(rng: np.random.Generator) -> FloatImage:
    """Return two channels: the diffuse grey level, with mottling and vessels, and the grey level of a full glint."""

    def generate_noise(sigma: float) -> FloatImage:
        noise = cv2.GaussianBlur(rng.standard_normal((_TEXTURE_SIZE,) * 2, np.float32), (0, 0), sigma)
        return (noise - noise.mean()) / noise.std()

    mottling = 0.07 * generate_noise(2) + 0.08 * generate_noise(5) + 0.08 * generate_noise(14)
    vessels = 0.35 * np.exp(-((generate_noise(16) / 0.12) ** 2))
    gloss = _GLINT_GREY * np.clip(generate_noise(2.5) + 0.3, 0, 1)
    return np.dstack([_MEAN_GREY * np.exp(mottling - vessels), gloss]).astype(np.float32)
