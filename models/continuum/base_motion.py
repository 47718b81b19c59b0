"""The motion of a continuum robot's base, estimated from sampled poses, and the apparent gravity that it causes."""

import math
from dataclasses import replace
from typing import Annotated, TypedDict

import numpy as np

from ..geometry import (
    ZERO,
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    clamp_norm,
    compute_rotation_vector,
    cross,
    invert_rotation,
    rotate_vector,
    scale,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ..kernel import kernel
from ..record_fields import Float64, Int64, build_dtype
from .chain_dynamics import ChainModel
from .dynamics import SERIES_TERM_COUNT, pack_model
from .robot import STAGE_M_PER_RAD, Robot

Motion = tuple[Vector, Vector, Vector]
"""A point's position, velocity and acceleration."""

GRAVITY_M_S2 = (0.0, 0.0, -9.81)
_POLE = 0.25  # of the fading-memory filter, for each nominal sample interval
_ACCELERATION_LAG_INTERVALS = 1.0 + 3.0 * _POLE / (1.0 - _POLE)
_JERK_POLE = 0.5
_MAX_EXTRAPOLATED_INTERVALS = 4.0  # without a sample for this long, the base is taken to be at rest
_MAX_ACCELERATIONS = (20.0, 100.0)  # m/s² and rad/s², which only a jump of the encoders exceeds
_LINEAR = 0
_ANGULAR = 1


class BaseMotion(TypedDict):
    """In the world frame. Each pair of vectors is linear and then angular."""

    stamp_ns: Int64  # 0 until the pose has been measured
    position_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    velocity: Annotated[Float64, 2, 3]
    acceleration: Annotated[Float64, 2, 3]
    jerk: Annotated[Float64, 2, 3]  # only to make up for the lag of `acceleration`


class GravityTerms(TypedDict):
    """The constants with which `set_model_gravity` updates a `ChainModel`."""

    weightless_series: Annotated[Float64, SERIES_TERM_COUNT]  # of one segment's stiffness
    series_per_gravity: Annotated[Float64, SERIES_TERM_COUNT]
    carriage_kg: Float64


def pack_gravity_terms(robot: Robot) -> GravityTerms:
    terms: GravityTerms = np.zeros(1, build_dtype(GravityTerms))[0]
    weightless, unit = (pack_model(replace(robot, gravity_m_s2=(0.0, 0.0, z)))["series"][:, 2] for z in (0.0, 1.0))
    terms["weightless_series"] = weightless
    terms["series_per_gravity"] = unit - weightless
    terms["carriage_kg"] = robot.stage.mass_kg if robot.stage else 0.0
    return terms


@kernel(_nrt=False)
def set_model_gravity(model: ChainModel, terms: GravityTerms, gravity_m_s2: Vector) -> None:
    """`gravity_m_s2` is in the base frame."""
    x, y, z = gravity_m_s2
    store_components(model["gravity_m_s2"], gravity_m_s2)
    model["carriage_weight_nm"] = -terms["carriage_kg"] * z * STAGE_M_PER_RAD
    segment = model["single_segment"]
    segment["lateral_gravity"] = complex(x, y)
    for power in range(SERIES_TERM_COUNT):
        segment["series"][power, 2] = terms["weightless_series"][power] + z * terms["series_per_gravity"][power]


@kernel
def add_pose_sample(
    estimate: BaseMotion, stamp_ns: int, position_m: Vector, attitude: Quaternion, nominal_interval_s: float
) -> None:
    """Advance `estimate` to a later sample, with a critically damped third-order filter."""
    interval_s = (stamp_ns - estimate["stamp_ns"]) * 1e-9
    is_first = estimate["stamp_ns"] == 0 or interval_s > 3 * _MAX_EXTRAPOLATED_INTERVALS * nominal_interval_s
    estimate["stamp_ns"] = stamp_ns
    if is_first:
        store_components(estimate["position_m"], position_m)
        store_components(estimate["attitude"], attitude)
        _stop_motion(estimate)
        return
    _advance_motion(estimate, interval_s, estimate)
    linear_error = subtract(position_m, to_vector(estimate["position_m"]))
    angular_error = compute_rotation_vector(to_quaternion(estimate["attitude"]), attitude)
    pole = math.pow(_POLE, interval_s / nominal_interval_s)
    store_components(estimate["position_m"], add(position_m, linear_error, -(pole**3)))
    store_components(estimate["attitude"], apply_rotation_vector(attitude, scale(angular_error, -(pole**3))))
    velocity_gain = 1.5 * (1.0 - pole) ** 2 * (1.0 + pole) / interval_s
    acceleration_gain = (1.0 - pole) ** 3 / interval_s**2
    for row in range(2):
        error = angular_error if row == _ANGULAR else linear_error
        last_acceleration = to_vector(estimate["acceleration"][row])
        acceleration = clamp_norm(add(last_acceleration, error, acceleration_gain), _MAX_ACCELERATIONS[row])
        jerk = scale(to_vector(estimate["jerk"][row]), _JERK_POLE)
        jerk = add(jerk, subtract(acceleration, last_acceleration), (1.0 - _JERK_POLE) / nominal_interval_s)
        store_components(estimate["jerk"][row], jerk)
        store_components(estimate["velocity"][row], add(to_vector(estimate["velocity"][row]), error, velocity_gain))
        store_components(estimate["acceleration"][row], acceleration)


@kernel
def extrapolate_motion(estimate: BaseMotion, stamp_ns: int, nominal_interval_s: float, result: BaseMotion) -> None:
    age_s = (stamp_ns - estimate["stamp_ns"]) * 1e-9
    max_age_s = _MAX_EXTRAPOLATED_INTERVALS * nominal_interval_s
    _advance_motion(estimate, min(max(age_s, -max_age_s), max_age_s), result)
    result["stamp_ns"] = stamp_ns
    lead_s = max(age_s, 0.0) + _ACCELERATION_LAG_INTERVALS * nominal_interval_s
    for row in range(2):
        acceleration = add(to_vector(estimate["acceleration"][row]), to_vector(estimate["jerk"][row]), lead_s)
        store_components(result["acceleration"][row], clamp_norm(acceleration, _MAX_ACCELERATIONS[row]))
    if age_s > max_age_s:
        _stop_motion(result)


@kernel
def _stop_motion(motion: BaseMotion) -> None:
    for row in range(2):
        store_components(motion["velocity"][row], ZERO)
        store_components(motion["acceleration"][row], ZERO)
        store_components(motion["jerk"][row], ZERO)


@kernel
def _advance_motion(motion: BaseMotion, duration_s: float, result: BaseMotion) -> None:
    """`result` may be `motion`."""
    for row in range(2):
        velocity = to_vector(motion["velocity"][row])
        acceleration = to_vector(motion["acceleration"][row])
        change = scale(add(velocity, acceleration, 0.5 * duration_s), duration_s)
        if row == _LINEAR:
            store_components(result["position_m"], add(to_vector(motion["position_m"]), change, 1.0))
        else:
            store_components(result["attitude"], apply_rotation_vector(to_quaternion(motion["attitude"]), change))
        store_components(result["velocity"][row], add(velocity, acceleration, duration_s))
        store_components(result["acceleration"][row], acceleration)


@kernel
def convert_to_world(base: BaseMotion, point_m: Vector) -> Vector:
    return add(to_vector(base["position_m"]), rotate_vector(to_quaternion(base["attitude"]), point_m), 1.0)


@kernel
def convert_motion_to_base(base: BaseMotion, motion: Motion) -> Motion:
    """Return the motion of a point in the world frame, as it appears in the moving base frame."""
    angular_velocity = to_vector(base["velocity"][_ANGULAR])
    lever_m = subtract(motion[0], to_vector(base["position_m"]))
    rotation_m_s = cross(angular_velocity, lever_m)
    velocity = subtract(subtract(motion[1], to_vector(base["velocity"][_LINEAR])), rotation_m_s)
    acceleration = subtract(motion[2], to_vector(base["acceleration"][_LINEAR]))
    acceleration = subtract(acceleration, cross(to_vector(base["acceleration"][_ANGULAR]), lever_m))
    acceleration = subtract(acceleration, cross(angular_velocity, add(rotation_m_s, velocity, 2.0)))
    base_from_world = invert_rotation(to_quaternion(base["attitude"]))
    return (
        rotate_vector(base_from_world, lever_m),
        rotate_vector(base_from_world, velocity),
        rotate_vector(base_from_world, acceleration),
    )


@kernel
def compute_apparent_gravity(base: BaseMotion, point_m: Vector) -> Vector:
    """Return gravity less the acceleration of `point_m`, which is fixed to the base. Both are in the base frame."""
    attitude = to_quaternion(base["attitude"])
    lever_m = rotate_vector(attitude, point_m)
    velocity = add(to_vector(base["velocity"][_LINEAR]), cross(to_vector(base["velocity"][_ANGULAR]), lever_m), 1.0)
    return convert_motion_to_base(base, (convert_to_world(base, point_m), velocity, GRAVITY_M_S2))[2]
