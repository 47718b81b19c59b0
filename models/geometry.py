"""Vectors and unit quaternions (x, y, z, w) as tuples, which kernels keep in registers."""

import math

from .kernel import Array, kernel

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

ZERO = (0.0, 0.0, 0.0)
IDENTITY = (0.0, 0.0, 0.0, 1.0)


@kernel
def to_vector(array: Array) -> Vector:
    return array[0], array[1], array[2]


@kernel
def to_quaternion(array: Array) -> Quaternion:
    return array[0], array[1], array[2], array[3]


@kernel
def store_components(array: Array, values: tuple[float, ...]) -> None:
    for index in range(len(values)):
        array[index] = values[index]


@kernel
def add(a: Vector, b: Vector, weight: float) -> Vector:
    """a + weight * b"""
    return a[0] + weight * b[0], a[1] + weight * b[1], a[2] + weight * b[2]


@kernel
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@kernel
def normalise(a: Vector) -> Vector:
    return scale(a, 1.0 / norm(a))


@kernel
def distance(a: Vector, b: Vector) -> float:
    return norm(subtract(a, b))


@kernel
def clamp_norm(a: Vector, max_norm: float) -> Vector:
    length = norm(a)
    return scale(a, max_norm / length) if length > max_norm else a


@kernel
def multiply_matrix(matrix: Array, a: Vector) -> Vector:
    """Return `matrix[:3, :3] @ a`."""
    return dot(to_vector(matrix[0]), a), dot(to_vector(matrix[1]), a), dot(to_vector(matrix[2]), a)


@kernel
def compose_rotations(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return the rotation `b` followed by `a`."""
    return (
        a[3] * b[0] + a[0] * b[3] + a[1] * b[2] - a[2] * b[1],
        a[3] * b[1] - a[0] * b[2] + a[1] * b[3] + a[2] * b[0],
        a[3] * b[2] + a[0] * b[1] - a[1] * b[0] + a[2] * b[3],
        a[3] * b[3] - a[0] * b[0] - a[1] * b[1] - a[2] * b[2],
    )


@kernel
def invert_rotation(a: Quaternion) -> Quaternion:
    return -a[0], -a[1], -a[2], a[3]


@kernel
def rotate_vector(a: Quaternion, v: Vector) -> Vector:
    axis = (a[0], a[1], a[2])
    double_cross = scale(cross(axis, v), 2.0)
    return add(add(v, double_cross, a[3]), cross(axis, double_cross), 1.0)


@kernel
def compute_rotation_vector(start: Quaternion, end: Quaternion) -> Vector:
    """Return the shortest rotation vector, in the fixed frame, from `start` to `end`."""
    x, y, z, w = compose_rotations(end, invert_rotation(start))
    sine = norm((x, y, z))
    if sine == 0.0:
        return ZERO
    return scale((x, y, z), math.copysign(2.0 * math.atan2(sine, abs(w)) / sine, w))


@kernel
def apply_rotation_vector(start: Quaternion, rotation_rad: Vector) -> Quaternion:
    """Return `start` rotated by `rotation_rad`, a rotation vector in the fixed frame."""
    angle = norm(rotation_rad)
    if angle == 0.0:
        return start
    x, y, z = scale(rotation_rad, math.sin(angle / 2) / angle)
    return compose_rotations((x, y, z, math.cos(angle / 2)), start)


def to_matrix(a: Quaternion) -> list[list[float]]:
    """Return the rotation matrix. Not a kernel, because the supervisor calls it to answer queries."""
    x, y, z, w = a
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]


@kernel
def from_matrix(m: Array) -> Quaternion:
    """Return the quaternion, from the row of its outer product with the largest diagonal, which is most precise."""
    xy = m[0, 1] + m[1, 0]
    xz = m[0, 2] + m[2, 0]
    yz = m[1, 2] + m[2, 1]
    xw = m[2, 1] - m[1, 2]
    yw = m[0, 2] - m[2, 0]
    zw = m[1, 0] - m[0, 1]
    trace = m[0, 0] + m[1, 1] + m[2, 2]
    max_diagonal = max(m[0, 0], m[1, 1], m[2, 2], trace)
    diagonal = 1 + 2 * max_diagonal - trace
    if max_diagonal == m[0, 0]:
        x = diagonal
        y = xy
        z = xz
        w = xw
    elif max_diagonal == m[1, 1]:
        x = xy
        y = diagonal
        z = yz
        w = yw
    elif max_diagonal == m[2, 2]:
        x = xz
        y = yz
        z = diagonal
        w = zw
    else:
        x = xw
        y = yw
        z = zw
        w = diagonal
    length = math.sqrt(x * x + y * y + z * z + w * w)
    return x / length, y / length, z / length, w / length
