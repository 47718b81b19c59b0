"""Maps hand motion on the stylus to the operator's offset, and virtual fixtures to a force.

A virtual spring couples the hand to a proxy, which cannot cross a fixture or exceed a speed limit. The spring's
deflection sets the force, and the proxy's position after the tremor filter is the offset. There is no filter or other
process between the hand and the force, so the fixtures are as stable as a simple spring.
"""

import math
from typing import Annotated, TypedDict

from ..geometry import (
    IDENTITY,
    ZERO,
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    clamp_norm,
    compute_rotation_vector,
    dot,
    invert_rotation,
    norm,
    rotate_vector,
    scale,
    store_components,
    subtract,
    to_quaternion,
    to_vector,
)
from ..kernel import Array, kernel
from ..record_fields import Float64

# The hand may lead the proxy by this much, so that the speed limits discard no motion from a reading that is stepped.
_MIN_DEFLECTION_LIMIT_M = 0.003
_MAX_DEFLECTION_RAD = 0.1


class VirtualFixtures(TypedDict):
    # The offset's allowed region: inside a box and outside a sphere.
    lower_m: Annotated[Float64, 3]
    upper_m: Annotated[Float64, 3]
    centre_m: Annotated[Float64, 3]
    radius_m: Float64
    # The arm's following error, as at a joint limit or the end of its reach. Usually zero.
    shortfall_m: Annotated[Float64, 3]
    shortfall_rad: Annotated[Float64, 3]


class HandMapping(TypedDict):
    world_from_stylus: Annotated[Float64, 4]
    scale: Float64
    attitude_scale: Float64
    speed_m_s: Float64
    angular_speed_rad_s: Float64
    tremor_hz: Float64
    stiffness_n_m: Float64
    force_n: Float64
    hand_m: Annotated[Float64, 3]
    hand_attitude: Annotated[Float64, 4]
    deflection_m: Annotated[Float64, 3]  # spring deflection, from the proxy to the hand's target, at the tool's scale
    deflection_rad: Annotated[Float64, 3]
    # The proxy, then each stage of the tremor filter. The last is the operator's offset.
    offsets_m: Annotated[Float64, 3, 3]
    rotations: Annotated[Float64, 3, 4]


@kernel
def reset_mapping(mapping: HandMapping) -> None:
    store_components(mapping["deflection_m"], ZERO)
    store_components(mapping["deflection_rad"], ZERO)
    for stage in range(3):
        store_components(mapping["offsets_m"][stage], ZERO)
        store_components(mapping["rotations"][stage], IDENTITY)


@kernel
def update_mapping(
    mapping: HandMapping,
    fixtures: VirtualFixtures,
    hand_m: Vector,
    hand_attitude: Quaternion,
    is_gripped: bool,
    period_s: float,
) -> Vector:
    """Process one hand sample, and return the force on the hand. Motion counts only while `is_gripped`."""
    offsets = mapping["offsets_m"]
    rotations = mapping["rotations"]
    to_world = to_quaternion(mapping["world_from_stylus"])
    deflection_m = ZERO
    deflection_rad = ZERO
    if is_gripped:
        hand_travel_m = rotate_vector(to_world, subtract(hand_m, to_vector(mapping["hand_m"])))
        deflection_m = add(to_vector(mapping["deflection_m"]), hand_travel_m, mapping["scale"])
        previous_proxy_m = to_vector(offsets[0])
        store_components(
            offsets[0],
            constrain_step(fixtures, previous_proxy_m, clamp_norm(deflection_m, mapping["speed_m_s"] * period_s)),
        )
        # Deflection beyond the maximum force is discarded, so that the tool does not jump once it is unconstrained.
        max_deflection_m = mapping["scale"] * max(
            mapping["force_n"] / mapping["stiffness_n_m"], _MIN_DEFLECTION_LIMIT_M
        )
        deflection_m = clamp_norm(
            subtract(deflection_m, subtract(to_vector(offsets[0]), previous_proxy_m)), max_deflection_m
        )
        rotation_rad = rotate_vector(
            to_world, compute_rotation_vector(to_quaternion(mapping["hand_attitude"]), hand_attitude)
        )
        deflection_rad = add(to_vector(mapping["deflection_rad"]), rotation_rad, mapping["attitude_scale"])
        deflection_rad = _remove_blocked_component(
            clamp_norm(deflection_rad, _MAX_DEFLECTION_RAD), to_vector(fixtures["shortfall_rad"])
        )
        rotation_rad = clamp_norm(deflection_rad, mapping["angular_speed_rad_s"] * period_s)
        store_components(rotations[0], apply_rotation_vector(to_quaternion(rotations[0]), rotation_rad))
        deflection_rad = subtract(deflection_rad, rotation_rad)
    store_components(mapping["deflection_m"], deflection_m)
    store_components(mapping["deflection_rad"], deflection_rad)
    store_components(mapping["hand_m"], hand_m)
    store_components(mapping["hand_attitude"], hand_attitude)

    # Two first-order lags, which unlike a sharper filter never overshoot into a fixture.
    filter_gain = -math.expm1(-2 * math.pi * mapping["tremor_hz"] * period_s)
    for stage in range(1, 3):
        offset = to_vector(offsets[stage])
        attitude = to_quaternion(rotations[stage])
        store_components(offsets[stage], add(offset, subtract(to_vector(offsets[stage - 1]), offset), filter_gain))
        store_components(
            rotations[stage],
            apply_rotation_vector(
                attitude, scale(compute_rotation_vector(attitude, to_quaternion(rotations[stage - 1])), filter_gain)
            ),
        )
    return rotate_vector(invert_rotation(to_world), scale(deflection_m, -mapping["stiffness_n_m"] / mapping["scale"]))


@kernel
def constrain_step(fixtures: VirtualFixtures, start_m: Vector, step_m: Vector) -> Vector:
    """Return the end of `step_m`, sliding along the fixtures. One already penetrated blocks, but never pushes out."""
    step_m = _remove_blocked_component(step_m, to_vector(fixtures["shortfall_m"]))
    centre = to_vector(fixtures["centre_m"])
    end = add(start_m, step_m, 1.0)
    radius_m = min(fixtures["radius_m"], norm(subtract(start_m, centre)))
    outward = subtract(end, centre)
    if 0 < norm(outward) < radius_m:
        end = add(centre, outward, radius_m / norm(outward))
    end = clamp_to_box(end, fixtures["lower_m"], fixtures["upper_m"], start_m)
    return end if norm(subtract(end, centre)) > radius_m - 1e-9 else start_m  # blocked by both sphere and box


@kernel
def _remove_blocked_component(step: Vector, blocked_direction: Vector) -> Vector:
    return (
        add(step, blocked_direction, -dot(step, blocked_direction) / dot(blocked_direction, blocked_direction))
        if dot(step, blocked_direction) > 0
        else step
    )


@kernel
def clamp_to_box(point: Vector, lower: Array, upper: Array, included_point: Vector) -> Vector:
    """Return the point of the box that is nearest to `point`. The box is first widened to hold `included_point`."""
    return (
        min(max(point[0], min(lower[0], included_point[0])), max(upper[0], included_point[0])),
        min(max(point[1], min(lower[1], included_point[1])), max(upper[1], included_point[1])),
        min(max(point[2], min(lower[2], included_point[2])), max(upper[2], included_point[2])),
    )
