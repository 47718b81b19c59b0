"""Vectors of one complex number for each link, and real matrices with two rows and columns for each link."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernel import Array, kernel
from ..record_fields import Complex128, Float64
from .dense_algebra import BLOCK_SIZE
from .planar_algebra import dot
from .robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, Robot

Links = NDArray[np.complex128]
LinkScalars = Annotated[Float64, MAX_LINK_COUNT]
LinkVector = Annotated[Complex128, MAX_LINK_COUNT]
_MATRIX_SIZE = math.ceil(2 * MAX_LINK_COUNT / BLOCK_SIZE) * BLOCK_SIZE
LinkMatrix = Annotated[Float64, _MATRIX_SIZE, _MATRIX_SIZE]


@kernel
def multiply_row(matrix: Array, vector: Links, link: int, link_count: int) -> complex:
    """Return the entry for `link` of matrix·vector."""
    x = 0.0
    y = 0.0
    for other in range(link_count):
        value = vector[other]
        x += matrix[2 * link, 2 * other] * value.real + matrix[2 * link, 2 * other + 1] * value.imag
        y += matrix[2 * link + 1, 2 * other] * value.real + matrix[2 * link + 1, 2 * other + 1] * value.imag
    return complex(x, y)


@kernel
def compute_max_magnitude(vector: Links, link_count: int) -> float:
    """Return the magnitude of the largest entry, or NaN if any is NaN."""
    max_squared = 0.0
    for link in range(link_count):
        squared = dot(vector[link], vector[link])
        if squared > max_squared or math.isnan(squared):
            max_squared = squared
    return math.sqrt(max_squared)


@kernel
def compute_max_distance(a: Links, b: Links, link_count: int) -> float:
    max_squared = 0.0
    for link in range(link_count):
        max_squared = max(max_squared, dot(a[link] - b[link], a[link] - b[link]))
    return math.sqrt(max_squared)


@kernel
def compute_inner_product(a: Links, b: Links, link_count: int) -> float:
    product = 0.0
    for link in range(link_count):
        product += dot(a[link], b[link])
    return product


@kernel
def copy_vector(out: Links, vector: Links, link_count: int) -> None:
    for link in range(link_count):
        out[link] = vector[link]


@kernel
def clear_vector(vector: Links) -> None:
    for link in range(len(vector)):
        vector[link] = 0j


def pad_matrix(matrix: ArrayLike) -> Array:
    """Return a square `matrix` as a `LinkMatrix`."""
    values = np.asarray(matrix, np.float64)
    return np.pad(values, (0, _MATRIX_SIZE - len(values)))


def expand_to_planes(matrix: ArrayLike) -> Array:
    """Return the `LinkMatrix` that applies `matrix`, which has a row for each segment, to both x and y."""
    return pad_matrix(np.kron(np.asarray(matrix), np.eye(2)))


def convert_joints_to_links(robot: Robot, joints: ArrayLike) -> Links:
    """Return the links for `joints`: (x, y) of each segment's bend, and then the insertion in m, on the last axis."""
    scale, offset = compute_joint_scaling(robot)
    components = np.zeros((*np.shape(joints)[:-1], 2 * robot.link_count))
    components[..., : robot.joint_count] = (np.asarray(joints) - offset) / scale
    return components.view(np.complex128)


def compute_joint_scaling(robot: Robot) -> tuple[Array, Array]:
    """Return `scale` and `offset`, such that joints in rad and m are scale·(the links' components) + offset."""
    scale = np.ones(robot.joint_count)
    offset = np.zeros(robot.joint_count)
    if robot.stage:
        scale[-1] = STAGE_M_PER_RAD
        offset[-1] = robot.stage.centre_m
    return scale, offset
