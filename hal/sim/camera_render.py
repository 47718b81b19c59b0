"""Renders stereo frames: spheres, glints and sensor noise, with lens distortion.

Generating noise for every whole frame would cost more than the rest of the simulation. A pool of noisy frames is
therefore reused in rotation, and only the patches that contain or contained an object are rendered again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...models.geometry import Vector, add, dot, norm, store_components, to_vector
from ...models.kernel import Array, kernel
from ...models.record_fields import RecordArray
from ...models.vision.stereo import (
    CameraModel,
    StereoFrame,
    StereoModel,
    project_ray,
    transform_to_camera,
    unproject_pixel,
)

_FRAME_POOL_SIZE = 3
_MARKER_GREY = 200.0
_BACKGROUND_GREY = 24.0
_EDGE_BLUR_PX = 1.25  # half the width over which the lens and the pixel blur an edge
_NOISE_TABLE_LENGTH = 1 << 18
_NOISE_STEP = 0.25  # grey levels per count of the noise table
_RAY_CACHE_SPHERE_COUNT = 4
_RAY_CACHE_WIDTH_PX = 64

NoiseSource = tuple[NDArray[np.int16], int]
"""The noise table, and this frame's start offset in it."""


class RenderedSphere(NamedTuple):
    centre_m: ArrayLike
    """In the camera frame."""
    diameter_m: float = 0.015
    reflectance: float = 1.0
    """A low value makes the sphere an occluder."""
    disparity_error_px: float = 0.0
    """Shifts the sphere in the right image only, which causes a depth error."""


class Glint(NamedTuple):
    """A saturated streak in one camera's image."""

    side: int
    u_px: float
    v_px: float
    length_px: float = 6.0
    width_px: float = 2.0
    angle_rad: float = 0.0


class Layer(NamedTuple):
    """Grey levels that are added to the background of one camera's image. It lies within that image."""

    grey: NDArray[np.float32]
    left_px: int
    top_px: int


NO_LAYERS = (Layer(np.zeros((0, 0), np.float32), 0, 0),) * 2


class FrameRenderer:
    def __init__(self, stereo: StereoModel, rng: np.random.Generator, noise_grey: float = 4.0) -> None:
        self._cameras = stereo.cameras
        self._rng = rng
        counts = np.rint(rng.standard_normal(_NOISE_TABLE_LENGTH, np.float32) * (noise_grey / _NOISE_STEP))
        self._noise_table = np.resize(
            counts.astype(np.int16), _NOISE_TABLE_LENGTH + stereo.frame_shape[1]
        )  # a row may wrap round
        self._frames = np.empty((_FRAME_POOL_SIZE, *stereo.frame_shape), np.uint8)
        self._frame_brightnesses = [math.nan] * _FRAME_POOL_SIZE
        self._patches = [np.zeros((2, 0, 4), np.int64)] * _FRAME_POOL_SIZE
        self._pool_index = 0
        self._ray_cache = np.full((2, _RAY_CACHE_SPHERE_COUNT, _RAY_CACHE_WIDTH_PX, _RAY_CACHE_WIDTH_PX, 5), np.nan)
        self._row_greys = np.empty(stereo.frame_shape[1])

    def render_frame(
        self,
        spheres: Sequence[RenderedSphere],
        glints: Sequence[Glint] = (),
        light: float = 1.0,
        layers: Sequence[Layer] = NO_LAYERS,
    ) -> StereoFrame:
        """Return a frame that stays valid for two more calls. `light` scales everything except `glints` and noise.

        `layers` has one for each camera, behind the spheres.
        """
        pool_index = self._pool_index = (self._pool_index + 1) % _FRAME_POOL_SIZE
        frame = self._frames[pool_index]
        stale_patches = self._patches[pool_index]
        if light != self._frame_brightnesses[pool_index]:
            width = self._cameras[0]["width"]
            height = self._cameras[0]["height"]
            self._frame_brightnesses[pool_index] = light
            stale_patches = np.array([[[0, width, 0, height]]] * 2)
        rows = [(*np.asarray(sphere.centre_m).tolist(), *sphere[1:]) for sphere in spheres]
        far_to_near = np.array(sorted(rows, key=lambda row: -row[2]), float).reshape(-1, 6)
        glint_rows = np.array(glints, float).reshape(-1, 6)
        self._patches[pool_index] = patches = np.zeros((2, len(spheres) + len(glints) + 1, 4), np.int64)
        noise = self._sample_noise()
        scene = far_to_near, glint_rows, tuple(layers), light
        _render_patches(self._cameras, self._ray_cache, self._row_greys, *scene, noise, stale_patches, patches, frame)
        return frame

    def expose_image(self, image: NDArray[np.float32], light: float) -> StereoFrame:
        """Return the noiseless `image` scaled by `light`, with sensor noise and quantization."""
        frame = np.empty(image.shape, np.uint8)
        _expose_image(image, light, self._sample_noise(), frame)
        return frame

    def _sample_noise(self) -> NoiseSource:
        return self._noise_table, int(self._rng.integers(_NOISE_TABLE_LENGTH))


@kernel(_nrt=False)
def _render_patches(
    cameras: RecordArray[CameraModel],
    ray_cache: Array,
    row_greys: Array,
    spheres: Array,
    glints: Array,
    layers: tuple[Layer, ...],
    light: float,
    noise: NoiseSource,
    stale_patches: NDArray[np.int64],
    patches: NDArray[np.int64],
    frame: StereoFrame,
) -> None:
    for side in range(2):
        camera = cameras[side]
        boxes = patches[side]
        for k in range(len(spheres)):
            centre = transform_to_camera(camera, to_vector(spheres[k]))
            # Far off the axis, a distortion polynomial folds points back into the image.
            if centre[2] > max(spheres[k, 3], math.hypot(centre[0], centre[1])):
                u, v = project_ray(camera, centre)
                radius_px = camera["focal_px"][0] * spheres[k, 3] / 2 * norm(centre) / centre[2] ** 2
                _set_bounding_box(camera, u + side * spheres[k, 5], v, 1.05 * radius_px + 4, boxes[k])
        for k in range(len(glints)):
            if glints[k, 0] == side:
                _set_bounding_box(
                    camera, glints[k, 1], glints[k, 2], 2 * max(glints[k, 3], glints[k, 4]), boxes[len(spheres) + k]
                )
        for k in range(stale_patches.shape[1]):
            _clear_patch(camera, stale_patches[side, k], light, noise, frame)
        layer = layers[side]
        boxes[-1, 0] = layer.left_px
        boxes[-1, 1] = layer.left_px + layer.grey.shape[1]
        boxes[-1, 2] = layer.top_px
        boxes[-1, 3] = layer.top_px + layer.grey.shape[0]
        for v in range(boxes[-1, 2], boxes[-1, 3]):
            for u in range(boxes[-1, 0], boxes[-1, 1]):
                grey = light * _compute_backdrop_grey(camera, layer, u, v)
                _store_pixel(frame, noise, v, camera["first_column"] + u, grey)
        for k in range(len(boxes) - 1):
            start_u = boxes[k, 0]
            end_u = boxes[k, 1]
            for v in range(boxes[k, 2], boxes[k, 3]):
                for u in range(start_u, end_u):
                    row_greys[u] = _compute_backdrop_grey(camera, layer, u, v)
                for index in range(len(spheres)):
                    box = boxes[index]
                    if box[2] <= v < box[3]:
                        rays = ray_cache[side, index % _RAY_CACHE_SPHERE_COUNT]
                        _shade_row(
                            camera, rays, side, spheres[index], max(start_u, box[0]), min(end_u, box[1]), v, row_greys
                        )
                for u in range(start_u, end_u):
                    grey = light * row_greys[u] + _compute_glint_grey(side, glints, u, v)
                    _store_pixel(frame, noise, v, camera["first_column"] + u, grey)


@kernel(_nrt=False)
def _expose_image(image: NDArray[np.float32], light: float, noise: NoiseSource, frame: StereoFrame) -> None:
    for row in range(frame.shape[0]):
        for column in range(frame.shape[1]):
            _store_pixel(frame, noise, row, column, light * image[row, column])


@kernel
def _set_bounding_box(camera: CameraModel, u: float, v: float, radius_px: float, box: NDArray[np.int64]) -> None:
    box[0] = max(0, int(u - radius_px))
    box[1] = min(camera["width"], int(u + radius_px) + 2)
    box[2] = max(0, int(v - radius_px))
    box[3] = min(camera["height"], int(v + radius_px) + 2)


@kernel
def _clear_patch(
    camera: CameraModel, box: NDArray[np.int64], light: float, noise: NoiseSource, frame: StereoFrame
) -> None:
    for v in range(box[2], box[3]):
        grey = light * _compute_background_grey(camera, v)
        for column in range(camera["first_column"] + box[0], camera["first_column"] + box[1]):
            _store_pixel(frame, noise, v, column, grey)


@kernel
def _compute_background_grey(camera: CameraModel, v: int) -> float:
    """Return the background level, which increases with the row `v`."""
    return _BACKGROUND_GREY * (0.5 + v / camera["height"])


@kernel(forceinline=True)
def _compute_backdrop_grey(camera: CameraModel, layer: Layer, u: int, v: int) -> float:
    row = v - layer.top_px
    column = u - layer.left_px
    is_on_layer = 0 <= row < layer.grey.shape[0] and 0 <= column < layer.grey.shape[1]
    return _compute_background_grey(camera, v) + (layer.grey[row, column] if is_on_layer else 0.0)


@kernel(_nrt=False, forceinline=True)
def _shade_row(
    camera: CameraModel, ray_cache: Array, side: int, sphere: Array, start_u: int, end_u: int, v: int, greys: Array
) -> None:
    """Blend `sphere` into `greys[start_u:end_u]`, which is row `v` of the image."""
    centre = transform_to_camera(camera, to_vector(sphere))
    distance_m = norm(centre)
    radius_m = sphere[3] / 2
    marker_grey = _MARKER_GREY * sphere[4]
    shift_px = side * sphere[5]
    focal_px = camera["focal_px"][0]
    cached_row = ray_cache[v % _RAY_CACHE_WIDTH_PX]
    for u in range(start_u, end_u):
        ray = _look_up_ray(camera, cached_row[u % _RAY_CACHE_WIDTH_PX], u - shift_px, float(v))
        radius_fraction = norm(add(centre, ray, -dot(centre, ray))) / radius_m
        inside_px = (1 - radius_fraction) * radius_m / distance_m * focal_px
        ramp = min(max(0.5 + inside_px / (2 * _EDGE_BLUR_PX), 0.0), 1.0)
        surface = marker_grey * (1 - 0.15 * min(radius_fraction, 1.0) ** 2)  # dimmer toward the limb
        greys[u] += (surface - greys[u]) * ramp * ramp * (3 - 2 * ramp)


@kernel(_nrt=False, forceinline=True)
def _look_up_ray(camera: CameraModel, entry: Array, u: float, v: float) -> Vector:
    """`entry` caches a ray, and then its u and v. Undistortion iterates, and a sphere moves little between frames."""
    if entry[3] != u or entry[4] != v:
        store_components(entry, unproject_pixel(camera, u, v))
        entry[3] = u
        entry[4] = v
    return to_vector(entry)


@kernel(forceinline=True)
def _compute_glint_grey(side: int, glints: Array, u: int, v: int) -> float:
    grey = 0.0
    for k in range(len(glints)):
        if glints[k, 0] == side:
            du = u - glints[k, 1]
            dv = v - glints[k, 2]
            cos = math.cos(glints[k, 5])
            sin = math.sin(glints[k, 5])
            distance_squared = ((du * cos + dv * sin) / glints[k, 3]) ** 2 + ((dv * cos - du * sin) / glints[k, 4]) ** 2
            grey += 600 * math.exp(-2 * distance_squared)
    return grey


@kernel(forceinline=True)
def _store_pixel(frame: StereoFrame, noise: NoiseSource, row: int, column: int, grey: float) -> None:
    table, start = noise
    noise_count = table[np.uint64((start + row * frame.shape[1]) % _NOISE_TABLE_LENGTH + column)]
    frame[row, np.uint64(column)] = min(max(grey + _NOISE_STEP * noise_count + 0.5, 0.0), 255.0)
