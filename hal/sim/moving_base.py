"""Moves a simulated rod's base with the true flange of the arm that carries it.

The arm's plant publishes a pose at its own rate, which is lower than the rod's. The pose is extrapolated from the last
three samples. The acceleration is continuous, and ramps to its own extrapolation so that it does not lag.
"""

from typing import Annotated, TypedDict

from ...configs.arms import ArmConfig
from ...configs.continuum import Continuum
from ...models.geometry import (
    ZERO,
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    clamp_norm,
    compose_rotations,
    compute_rotation_vector,
    cross,
    from_matrix,
    invert_rotation,
    rotate_vector,
    scale,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ...models.kernel import compile_entry_point, kernel
from ...models.record_fields import Float64, Int64, build_dtype
from ..mounting import build_flange_from_base
from ..records import allocate_record
from ..ring import Ring
from ..truth import Truth
from .rod.records import GRAVITY_M_S2, Rod

_MIN_INTERVAL_S = 0.004  # an emulated arm publishes more often than its path has waypoints
_MAX_EXTRAPOLATED_INTERVALS = 3.0  # without a sample for this long, the base is at rest
_MAX_ACCELERATIONS = (50.0, 250.0)  # m/s² and rad/s², which only a restarted plant's jump exceeds


class _BaseMotion(TypedDict):
    """Each pair of vectors is linear and then angular, in the world frame."""

    base_from_marker_m: Annotated[Float64, 3]  # in the flange's frame
    flange_from_base: Annotated[Float64, 4]
    nominal_interval_s: Float64
    # The latest sample, and the finite differences that end at it.
    sample_ns: Int64
    position_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    interval_s: Float64
    mean_velocity: Annotated[Float64, 2, 3]
    mean_acceleration: Annotated[Float64, 2, 3]
    # The acceleration that the rod gets.
    stamp_ns: Int64
    acceleration: Annotated[Float64, 2, 3]
    target_acceleration: Annotated[Float64, 2, 3]
    ramp_s: Float64  # the time that remains until `target_acceleration`


class MovingBase:
    """Until `arm_truth_ring` has a sample, `rod` keeps the base pose that it was built with."""

    def __init__(self, config: Continuum, arm: ArmConfig, arm_truth_ring: Ring, rod: Rod) -> None:
        assert arm_truth_ring.dtype is not None
        self._ring = arm_truth_ring
        self._rod = rod
        self._sequence_number = 0
        self._sample, self._sample_bytes = allocate_record(arm_truth_ring.dtype)
        self._motion: _BaseMotion = allocate_record(build_dtype(_BaseMotion))[0]
        flange_from_base = build_flange_from_base(config)
        self._motion["base_from_marker_m"] = flange_from_base[:3, 3] - arm.marker_m
        self._motion["flange_from_base"] = from_matrix(flange_from_base)
        self._motion["nominal_interval_s"] = max(1 / arm.rate_hz, _MIN_INTERVAL_S)
        self._add_sample = compile_entry_point(_add_sample, self._motion, self._sample)
        self._move_base = compile_entry_point(_move_base, self._motion, rod, 0)

    def advance_to(self, stamp_ns: int) -> None:
        """Set the rod's base pose and inertial loads to those at `stamp_ns`."""
        ring = self._ring
        head = ring.head[0]
        if head != self._sequence_number and ring.read_stamp_ns(self._sequence_number + 1) <= stamp_ns:
            sequence_number = head if ring.read_stamp_ns(head) <= stamp_ns else ring.find_at_or_before(stamp_ns)
            if payload := ring.read(sequence_number):
                self._sequence_number = sequence_number
                self._sample_bytes[:] = payload
                self._add_sample(self._motion, self._sample)
        self._move_base(self._motion, self._rod, stamp_ns)


@kernel(_nrt=False)
def _add_sample(motion: _BaseMotion, sample: Truth) -> None:
    interval_s = (sample["stamp_ns"] - motion["sample_ns"]) * 1e-9
    if interval_s < 0.7 * motion["nominal_interval_s"]:
        return
    flange_attitude = to_quaternion(sample["attitude"])
    base_from_marker_m = rotate_vector(flange_attitude, to_vector(motion["base_from_marker_m"]))
    position_m = add(to_vector(sample["marker_m"]), base_from_marker_m, 1.0)
    attitude = compose_rotations(flange_attitude, to_quaternion(motion["flange_from_base"]))
    if motion["sample_ns"] == 0:
        interval_s = motion["nominal_interval_s"]
        motion["stamp_ns"] = sample["stamp_ns"]
    else:
        _update_differences(motion, 0, subtract(position_m, to_vector(motion["position_m"])), interval_s)
        _update_differences(motion, 1, compute_rotation_vector(to_quaternion(motion["attitude"]), attitude), interval_s)
    motion["sample_ns"] = sample["stamp_ns"]
    motion["interval_s"] = interval_s
    motion["ramp_s"] = motion["nominal_interval_s"]
    store_components(motion["position_m"], position_m)
    store_components(motion["attitude"], attitude)


@kernel(_nrt=False)
def _update_differences(motion: _BaseMotion, row: int, displacement: Vector, interval_s: float) -> None:
    velocity = scale(displacement, 1 / interval_s)
    velocity_change = subtract(velocity, to_vector(motion["mean_velocity"][row]))
    acceleration = clamp_norm(scale(velocity_change, 2 / (interval_s + motion["interval_s"])), _MAX_ACCELERATIONS[row])
    # The second difference is one interval old, and the ramp ends one interval from now.
    acceleration_change = subtract(acceleration, to_vector(motion["mean_acceleration"][row]))
    store_components(motion["target_acceleration"][row], add(acceleration, acceleration_change, 2.0))
    store_components(motion["mean_acceleration"][row], acceleration)
    store_components(motion["mean_velocity"][row], velocity)


@kernel(_nrt=False)
def _move_base(motion: _BaseMotion, rod: Rod, stamp_ns: int) -> None:
    if motion["sample_ns"] == 0:
        return
    age_s = (stamp_ns - motion["sample_ns"]) * 1e-9
    max_age_s = _MAX_EXTRAPOLATED_INTERVALS * motion["nominal_interval_s"]
    is_moving = age_s <= max_age_s
    step_s = max(0.0, (stamp_ns - motion["stamp_ns"]) * 1e-9)
    fraction = step_s / motion["ramp_s"] if step_s < motion["ramp_s"] else 1.0
    motion["ramp_s"] = max(0.0, motion["ramp_s"] - step_s)
    motion["stamp_ns"] = stamp_ns
    for row in range(2):
        acceleration = to_vector(motion["acceleration"][row])
        target = to_vector(motion["target_acceleration"][row]) if is_moving else ZERO
        store_components(motion["acceleration"][row], add(acceleration, subtract(target, acceleration), fraction))
    age_s = min(age_s, max_age_s)
    position_m = add(to_vector(motion["position_m"]), _extrapolate_displacement(motion, 0, age_s), 1.0)
    attitude = apply_rotation_vector(to_quaternion(motion["attitude"]), _extrapolate_displacement(motion, 1, age_s))
    velocity_age_s = age_s + motion["interval_s"] / 2
    angular_velocity = add(
        to_vector(motion["mean_velocity"][1]), to_vector(motion["mean_acceleration"][1]), velocity_age_s
    )
    _store_base_motion(rod, motion, position_m, attitude, angular_velocity if is_moving else ZERO)


@kernel(_nrt=False)
def _extrapolate_displacement(motion: _BaseMotion, row: int, age_s: float) -> Vector:
    """Evaluate the parabola through the last three samples, relative to the last."""
    displacement = scale(to_vector(motion["mean_velocity"][row]), age_s)
    return add(displacement, to_vector(motion["mean_acceleration"][row]), age_s * (age_s + motion["interval_s"]) / 2)


@kernel(_nrt=False)
def _store_base_motion(
    rod: Rod, motion: _BaseMotion, position_m: Vector, attitude: Quaternion, world_rad_s: Vector
) -> None:
    pose = rod["world_from_base"]
    store_components(pose[:, 0], rotate_vector(attitude, (1.0, 0.0, 0.0)))
    store_components(pose[:, 1], rotate_vector(attitude, (0.0, 1.0, 0.0)))
    store_components(pose[:, 2], rotate_vector(attitude, (0.0, 0.0, 1.0)))
    store_components(pose[:, 3], position_m)
    base_from_world = invert_rotation(attitude)
    base_rad_s = rotate_vector(base_from_world, world_rad_s)
    base_rad_s2 = rotate_vector(base_from_world, to_vector(motion["acceleration"][1]))
    # The rod's root slides along the base's z, so it also has Euler, centripetal and Coriolis accelerations.
    root_m = (0.0, 0.0, rod["position"][rod["bending_count"]])
    root_m_s = (0.0, 0.0, rod["velocity"][rod["bending_count"]])
    root_m_s2 = add(cross(base_rad_s2, root_m), cross(base_rad_s, add(cross(base_rad_s, root_m), root_m_s, 2.0)), 1.0)
    gravity_m_s2 = rotate_vector(base_from_world, subtract(GRAVITY_M_S2, to_vector(motion["acceleration"][0])))
    store_components(rod["gravity_m_s2"], subtract(gravity_m_s2, root_m_s2))
    store_components(rod["base_rad_s"], base_rad_s)
    store_components(rod["base_rad_s2"], base_rad_s2)
