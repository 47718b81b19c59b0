"""Two lenses in OpenCV's model, and the geometry between their pixels and points in space.

The camera frame is the left camera's: x right, y down, z forward. Pixel (0, 0) is the centre of an image's first pixel.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..geometry import Vector, add, dot, multiply_matrix, norm, normalise, subtract, to_vector
from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, RecordArray, build_dtype
from .registration import invert_transform, make_transform

StereoFrame = NDArray[np.uint8]
"""Both cameras' greyscale images, side by side."""


class CameraModel(TypedDict):
    focal_px: Annotated[Float64, 2]
    centre_px: Annotated[Float64, 2]
    distortion: Annotated[Float64, 8]
    lens_from_camera: Annotated[Float64, 3, 3]
    camera_from_lens: Annotated[Float64, 3, 3]
    origin_m: Annotated[Float64, 3]
    first_column: Int64
    width: Int64
    height: Int64


@dataclass(frozen=True)
class Lens:
    focal_px: tuple[float, float]
    centre_px: tuple[float, float]
    distortion: tuple[float, ...]
    """k1, k2, p1, p2, then optionally k3, then optionally k4, k5, k6."""

    @classmethod
    def from_opencv(cls, matrix: Array, distortion: Array) -> Lens:
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        return cls((fx, fy), (cx, cy), tuple(distortion.ravel().tolist()))

    @property
    def matrix(self) -> Array:
        (fx, fy) = self.focal_px
        (cx, cy) = self.centre_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])


@dataclass(frozen=True, eq=False)
class StereoModel:
    left: Lens
    right: Lens
    right_from_left: Array
    size_px: tuple[int, int]
    """The width and height of one camera's image."""
    swapped: bool = False
    """The left camera's image is the right half of the frame."""

    @property
    def baseline_m(self) -> float:
        return float(np.linalg.norm(self.right_from_left[:3, 3]))

    def order_left_first(self) -> StereoModel:
        """Return the model with the cameras exchanged and `swapped` toggled, if `right` is physically on the left."""
        if self.right_from_left[0, 3] <= 0:
            return self
        return StereoModel(
            self.right, self.left, invert_transform(self.right_from_left), self.size_px, not self.swapped
        )

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.size_px[1], 2 * self.size_px[0]

    def split_frame(self, frame: StereoFrame) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Return views of the left camera's image and the right camera's."""
        first_half = frame[:, : self.size_px[0]]
        second_half = frame[:, self.size_px[0] :]
        return (second_half, first_half) if self.swapped else (first_half, second_half)

    @cached_property
    def cameras(self) -> RecordArray[CameraModel]:
        """The left and right cameras as records, for kernels."""
        cameras = np.zeros(2, build_dtype(CameraModel))
        for side, (lens, pose) in enumerate([(self.left, np.eye(4)), (self.right, self.right_from_left)]):
            distortion = np.pad(lens.distortion, (0, 8 - len(lens.distortion)))
            extrinsics = (
                pose[:3, :3],
                pose[:3, :3].T,
                invert_transform(pose)[:3, 3],
                self.size_px[0] * (side ^ self.swapped),
            )
            cameras[side] = (lens.focal_px, lens.centre_px, distortion, *extrinsics, *self.size_px)
        return cameras


def make_paper_stereo_model(swapped: bool = False) -> StereoModel:
    """Return the paper's intrinsics (Eq 1). It omits the pose, taken from a similar camera, and the distortion."""
    cos = math.cos(math.radians(7.7))
    sin = math.sin(math.radians(7.7))
    rotation = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    return StereoModel(
        Lens((1157.3, 1156.6), (638.0, 484.6), (-0.11, 0.14, 4e-4, -3e-4, -0.03)),
        Lens((1153.7, 1153.6), (654.9, 451.0), (-0.10, 0.12, -2e-4, 5e-4, -0.02)),
        make_transform(rotation, -rotation @ (0.165, 0.0, 0.0)),
        (1280, 1024),
        swapped,
    )


@kernel(forceinline=True)
def _compute_distortion(camera: CameraModel, x: float, y: float) -> Vector:
    """Return the radial factor and the tangential shift."""
    k = camera["distortion"]
    r2 = x * x + y * y
    radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))
    return radial, 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x), k[2] * (r2 + 2 * y * y) + 2 * k[3] * x * y


@kernel(forceinline=True)
def project_ray(camera: CameraModel, ray: Vector) -> tuple[float, float]:
    """Return the pixel of `ray`, a direction in the frame of `camera`."""
    x = ray[0] / ray[2]
    y = ray[1] / ray[2]
    radial, dx, dy = _compute_distortion(camera, x, y)
    focal = camera["focal_px"]
    centre = camera["centre_px"]
    return centre[0] + focal[0] * (x * radial + dx), centre[1] + focal[1] * (y * radial + dy)


@kernel
def unproject_pixel(camera: CameraModel, u: float, v: float) -> Vector:
    """Return the unit direction of pixel (u, v), in the frame of `camera`."""
    focal = camera["focal_px"]
    centre = camera["centre_px"]
    x = distorted_x = (u - centre[0]) / focal[0]
    y = distorted_y = (v - centre[1]) / focal[1]
    for _ in range(50):
        radial, dx, dy = _compute_distortion(camera, x, y)
        last_x = x
        last_y = y
        x = (distorted_x - dx) / radial
        y = (distorted_y - dy) / radial
        if abs(x - last_x) + abs(y - last_y) < 1e-8:
            break
    return normalise((x, y, 1.0))


@kernel
def transform_to_camera(camera: CameraModel, point_m: Vector) -> Vector:
    """Transform `point_m` from the left camera's frame to the frame of `camera`."""
    return multiply_matrix(camera["lens_from_camera"], subtract(point_m, to_vector(camera["origin_m"])))


@kernel
def triangulate_rays(
    right_camera: CameraModel, left_ray: Vector, right_ray: Vector
) -> tuple[Vector, float, float, float]:
    """Return the midpoint of two unit rays' closest approach, each camera's range to it, and the rays' distance."""
    origin = to_vector(right_camera["origin_m"])
    rotated_ray = multiply_matrix(right_camera["camera_from_lens"], right_ray)
    cos = dot(left_ray, rotated_ray)
    left_range = (dot(origin, left_ray) - cos * dot(origin, rotated_ray)) / (1 - cos * cos)
    right_range = left_range * cos - dot(origin, rotated_ray)
    right_point = add(origin, rotated_ray, right_range)
    gap = add(right_point, left_ray, -left_range)
    return add(right_point, gap, -0.5), left_range, right_range, norm(gap)
