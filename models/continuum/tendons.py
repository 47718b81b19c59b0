"""Tendon geometry: from tendon lengths to a bend, and from a moment to positive tensions."""

import functools
import math
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Complex128, Float64, Int64, build_dtype
from .planar_algebra import dot
from .robot import Robot

MAX_SEGMENT_TENDON_COUNT = 8
_CAPACITY_STEP = 8


class TendonGeometry(TypedDict):
    """The tendons that end at one segment. Arrays of all motors hold them from `first_motor` on."""

    first_motor: Int64
    count: Int64
    moment_arm_m: Annotated[Complex128, MAX_SEGMENT_TENDON_COUNT]  # the columns of D
    bend_per_m: Annotated[Complex128, MAX_SEGMENT_TENDON_COUNT]  # the columns of (D·Dᵀ)⁻¹·D
    next_index: Annotated[Int64, MAX_SEGMENT_TENDON_COUNT]  # the next tendon anticlockwise
    # The minimum tensions with zero net moment and none below the pretension.
    rest_n: Annotated[Float64, MAX_SEGMENT_TENDON_COUNT]
    max_n: Float64


def compute_tendon_capacity(tendon_count: int) -> int:
    """Return the length of a record's per-tendon arrays. It is rounded up, so that most rigs share compiled kernels."""
    return math.ceil(tendon_count / _CAPACITY_STEP) * _CAPACITY_STEP


@functools.cache
def build_tendon_dtype(fields: type, tendon_count: int) -> np.dtype:
    """Return the dtype of `fields`, whose per-tendon arrays have the size "tendon_capacity"."""
    return build_dtype(fields, tendon_capacity=compute_tendon_capacity(tendon_count))


def pack_tendons(robot: Robot, pretension_n: float, max_tension_n: float) -> TendonGeometry:
    """Adjacent tendons must be less than half a turn apart."""
    tendons: TendonGeometry = np.zeros(1, build_dtype(TendonGeometry))[0]
    tendon_count = robot.tendons
    moment_arms = robot.moment_arms_m
    order = np.argsort(np.mod(robot.tendon_angles_rad, math.tau))
    tendons["count"] = tendon_count
    tendons["max_n"] = math.inf
    tendons["moment_arm_m"][:tendon_count] = [1, 1j] @ moment_arms
    tendons["bend_per_m"][:tendon_count] = [1, 1j] @ np.linalg.solve(moment_arms @ moment_arms.T, moment_arms)
    tendons["next_index"][order] = np.roll(order, -1)
    tendons["rest_n"][:tendon_count] = pretension_n
    balanced = np.zeros_like(tendons["rest_n"])
    allocate_tensions(tendons, -compute_tendon_moment(tendons, tendons["rest_n"].copy()), balanced)
    tendons["rest_n"] = balanced
    tendons["max_n"] = max_tension_n
    return tendons


@kernel
def allocate_tensions(tendons: TendonGeometry, moment: complex, tension_n: Array) -> float:
    """Set `tension_n` to the resting tensions, plus `moment` split between the two tendons adjacent to its direction.

    A moment that would exceed `max_n` is scaled down, keeping its direction. Returns the fraction that was allocated.
    """
    rest_n = tendons["rest_n"]
    moment_arms = tendons["moment_arm_m"]
    first = tendons["first_motor"]
    for i in range(tendons["count"]):
        tension_n[first + i] = rest_n[i]
    for i in range(tendons["count"]):
        j = tendons["next_index"][i]
        determinant = dot(1j * moment_arms[i], moment_arms[j])
        first_tension_n = dot(1j * moment, moment_arms[j]) / determinant
        second_tension_n = dot(1j * moment_arms[i], moment) / determinant
        if first_tension_n >= 0.0 and second_tension_n >= 0.0:
            saturation_ratio = max(
                first_tension_n / (tendons["max_n"] - rest_n[i]), second_tension_n / (tendons["max_n"] - rest_n[j])
            )
            fraction = 1.0 / max(1.0, saturation_ratio)
            tension_n[first + i] = min(rest_n[i] + fraction * first_tension_n, tendons["max_n"])
            tension_n[first + j] = min(rest_n[j] + fraction * second_tension_n, tendons["max_n"])
            return fraction
    return 0.0


@kernel
def compute_tendon_moment(tendons: TendonGeometry, tension_n: Array) -> complex:
    moment = 0j
    for i in range(tendons["count"]):
        moment += tension_n[tendons["first_motor"] + i] * tendons["moment_arm_m"][i]
    return moment


@kernel
def fit_bend(tendons: TendonGeometry, wound_m: Array) -> tuple[complex, float]:
    """Return the least-squares bend, and the surplus: the wound length that no bend explains.

    Stretch causes a small positive surplus. A larger one means a broken or slipping tendon; a negative one, slack.
    """
    bend = 0j
    surplus_m = 0.0
    max_rest_n = 0.0
    for i in range(tendons["count"]):
        length_m = wound_m[tendons["first_motor"] + i]
        bend += length_m * tendons["bend_per_m"][i]
        surplus_m += length_m * tendons["rest_n"][i]  # balanced tensions do no work in any bend
        max_rest_n = max(max_rest_n, tendons["rest_n"][i])
    return bend, surplus_m / max_rest_n
