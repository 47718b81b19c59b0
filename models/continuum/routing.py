"""Coupled tendon routing: between the motors' lengths and forces, and the links' bends and moments.

A segment's tendons pass through every segment before it. So they measure the sum of the bends up to their own, and
their moment acts on each of those segments. The stage's motor is the last, and its force has either sign.
"""

from collections.abc import Sequence
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Float64, Int64, RecordArray, build_dtype
from .link_algebra import Links
from .planar_algebra import dot
from .robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, Robot
from .tendons import (
    MAX_SEGMENT_TENDON_COUNT,
    TendonGeometry,
    allocate_tensions,
    compute_tendon_moment,
    fit_bend,
    pack_tendons,
)

MAX_MOTOR_COUNT = (MAX_LINK_COUNT - 1) * MAX_SEGMENT_TENDON_COUNT + 1
MotorScalars = Annotated[Float64, MAX_MOTOR_COUNT]


class TendonRouting(TypedDict):
    segment_count: Int64
    link_count: Int64
    tendon_count: Int64
    motor_count: Int64
    max_n: Float64
    stage_centre_m: Float64
    links: Annotated[RecordArray[TendonGeometry], MAX_LINK_COUNT]  # the stage has one "tendon", with a real moment arm
    rest_n: MotorScalars  # the stage's is the weight that it carries


def pack_routing(robot: Robot, pretensions_n: Sequence[float], max_tension_n: float) -> TendonRouting:
    routing: TendonRouting = np.zeros(1, build_dtype(TendonRouting))[0]
    routing["segment_count"] = robot.segment_count
    routing["link_count"] = robot.link_count
    routing["tendon_count"] = robot.tendons
    routing["motor_count"] = robot.motor_count
    routing["max_n"] = max_tension_n
    first_motor = 0
    for index, segment in enumerate(robot.segments):
        tendons = pack_tendons(segment, pretensions_n[index], max_tension_n)
        tendons["first_motor"] = first_motor
        routing["links"][index] = tendons
        routing["rest_n"][first_motor : first_motor + segment.tendons] = tendons["rest_n"][: segment.tendons]
        first_motor += segment.tendons
    if robot.stage:
        stage: TendonGeometry = routing["links"][robot.segment_count]
        stage["first_motor"] = first_motor
        stage["count"] = 1
        stage["moment_arm_m"][0] = STAGE_M_PER_RAD
        routing["stage_centre_m"] = robot.stage.centre_m
        routing["rest_n"][first_motor] = -robot.gravity_m_s2[2] * (robot.stage.mass_kg + robot.mass_kg)
    return routing


@kernel
def compute_link_moments(routing: TendonRouting, tension_n: Array, moments: Links) -> None:
    for link in range(routing["link_count"] - 1, -1, -1):
        moments[link] = compute_tendon_moment(routing["links"][link], tension_n) + get_distal_entry(
            routing, moments, link
        )


@kernel
def get_distal_entry(routing: TendonRouting, vector: Links, link: int) -> complex:
    """Return the next segment's entry. A link's moment less that is the moment of its own motors."""
    return vector[link + 1] if link + 1 < routing["segment_count"] else 0j


@kernel
def allocate_moments(routing: TendonRouting, moments: Links, tension_n: Array) -> None:
    """Set `tension_n` to produce `moments`, from the tip inward. A moment that saturates is set to what is produced."""
    for link in range(routing["segment_count"] - 1, -1, -1):
        tendons = routing["links"][link]
        distal_moment = get_distal_entry(routing, moments, link)
        if allocate_tensions(tendons, moments[link] - distal_moment, tension_n) < 1.0:
            moments[link] = distal_moment + compute_tendon_moment(tendons, tension_n)
    if routing["link_count"] > routing["segment_count"]:
        allocate_stage_force(routing, moments, tension_n)


@kernel
def allocate_stage_force(routing: TendonRouting, moments: Links, tension_n: Array) -> None:
    link = routing["segment_count"]
    force_n = min(max(moments[link].real / STAGE_M_PER_RAD, -routing["max_n"]), routing["max_n"])
    tension_n[routing["tendon_count"]] = force_n
    moments[link] = force_n * STAGE_M_PER_RAD


@kernel
def fit_bends(routing: TendonRouting, wound_m: Array, bends: Links, surplus_m: Array) -> None:
    """Set each link's least-squares bend, and each segment's surplus as `fit_bend` defines it."""
    proximal_bend = 0j
    for link in range(routing["segment_count"]):
        total_bend, surplus_m[link] = fit_bend(routing["links"][link], wound_m)
        bends[link] = total_bend - proximal_bend
        proximal_bend = total_bend
    if routing["link_count"] > routing["segment_count"]:
        stage_m = wound_m[routing["tendon_count"]] - routing["stage_centre_m"]
        bends[routing["segment_count"]] = stage_m / STAGE_M_PER_RAD


@kernel
def compute_winding(routing: TendonRouting, vector: Links, winding: Array) -> None:
    """Set `winding` to Dᵀ·`vector`: for rates, each motor's speed. The stage's is relative to its centre."""
    total = 0j
    for link in range(routing["link_count"]):
        total = vector[link] + (total if link < routing["segment_count"] else 0j)
        tendons = routing["links"][link]
        for i in range(tendons["count"]):
            winding[tendons["first_motor"] + i] = dot(tendons["moment_arm_m"][i], total)
