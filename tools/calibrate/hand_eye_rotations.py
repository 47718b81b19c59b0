"""The conventions in which robots report a flange's rotation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ...models.kernel import Array


@dataclass(frozen=True)
class RotationConvention:
    value_count: int
    description: str
    convert: Callable[[Array], Rotation]


def _convert_quaternions(values: Array, scalar_first: bool) -> Rotation:
    if not np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.02):
        raise InputError("the quaternions do not have length 1")
    return Rotation.from_quat(values, scalar_first=scalar_first)


def _convert_matrices(values: Array, is_transposed: bool) -> Rotation:
    matrices = values.reshape(-1, 3, 3)
    if not (np.allclose(matrices @ matrices.mT, np.eye(3), atol=0.02) and (np.linalg.det(matrices) > 0).all()):
        raise InputError("the matrices are not rotations")
    return Rotation.from_matrix(matrices.mT if is_transposed else matrices)


ROTATION_CONVENTIONS = {
    "rpy": RotationConvention(3, "roll, pitch, yaw: R = Rz Ry Rx", partial(Rotation.from_euler, "xyz")),
    "rotvec": RotationConvention(3, "a rotation vector", Rotation.from_rotvec),
    "zyx": RotationConvention(3, "yaw, pitch, roll: R = Rz Ry Rx", partial(Rotation.from_euler, "ZYX")),
    "xyz": RotationConvention(3, "Euler angles with R = Rx Ry Rz", partial(Rotation.from_euler, "XYZ")),
    "zyz": RotationConvention(3, "Euler angles with R = Rz Ry Rz", partial(Rotation.from_euler, "ZYZ")),
    "xyzw": RotationConvention(4, "a quaternion x, y, z, w", partial(_convert_quaternions, scalar_first=False)),
    "wxyz": RotationConvention(4, "a quaternion w, x, y, z", partial(_convert_quaternions, scalar_first=True)),
    "rows": RotationConvention(9, "a matrix by rows", partial(_convert_matrices, is_transposed=False)),
    "columns": RotationConvention(9, "a matrix by columns", partial(_convert_matrices, is_transposed=True)),
}

ROTATION_COLUMNS = (
    ("rx ry rz", "rpy"),
    ("roll pitch yaw", "rpy"),
    ("qx qy qz qw", "xyzw"),
    ("q0 qx qy qz", "wxyz"),
    ("q0 q1 q2 q3", "wxyz"),
    ("q1 q2 q3 q4", "wxyz"),
    ("r11 r12 r13 r21 r22 r23 r31 r32 r33", "rows"),
    ("r00 r01 r02 r10 r11 r12 r20 r21 r22", "rows"),
    ("a b c", "zyx"),  # KUKA
    ("w p r", "rpy"),  # FANUC
)
"""Column names, and the convention that they usually have."""
