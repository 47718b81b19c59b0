"""A tendon robot of one or more constant-curvature segments, as plain parameters.

The straight robot lies along +z of its base frame. A segment's shape is its *bend* θ = q2·exp(i·q1), where q1 is the
paper's bending plane (from +x) and q2 its total bend. Unlike (q1, q2), θ is smooth through the straight pose.

The *links* are the segments, from the base outward, and then the insertion stage. Kernels hold a vector as one complex
number for each link. The stage's is real: its distance from the middle of its travel, over `STAGE_M_PER_RAD`.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..kernel import Array

MAX_LINK_COUNT = 5
STAGE_M_PER_RAD = 0.02
"""Scales the insertion like a bend, so that one tolerance in rad serves every link."""
_SHARED_FIELDS = ("gravity_m_s2", "spool_radius_m", "motor_inertia_kg_m2", "motor_damping_nms", "motor_friction_nm")


@dataclass(frozen=True)
class InsertionStage:
    """A carriage that moves the base along its z. Its mass, damping and friction exclude its motor's."""

    min_m: float
    max_m: float
    mass_kg: float
    damping_ns_m: float
    friction_n: float

    @property
    def centre_m(self) -> float:
        return (self.min_m + self.max_m) / 2


@dataclass(frozen=True)
class Robot:
    """The defaults are the built-in robot: a nitinol rod with ten disks, upright, on ideal motors.

    The fields of the backbone, disks and tendons describe the first segment. `segments` lists every segment.
    """

    length_m: float = 0.2
    backbone_radius_m: float = 0.0007
    backbone_bore_radius_m: float = 0.0
    youngs_modulus_pa: float = 54e9
    density_kg_m3: float = 6450.0
    damping_nms: float = 0.0
    disks: int = 10
    disk_mass_kg: float = 0.0012
    disk_radius_m: float = 0.0125
    disk_thickness_m: float = 0.002
    tip_mass_kg: float = 0.0
    gravity_m_s2: tuple[float, float, float] = (0.0, 0.0, -9.81)
    tendon_radius_m: float = 0.01
    tendon_angles_rad: tuple[float, ...] = (0.0, 2 * math.pi / 3, 4 * math.pi / 3)
    tendon_stiffness_n_m: float = math.inf
    spool_radius_m: float = 0.005
    # Of one motor, at its spool: after the gearbox.
    motor_inertia_kg_m2: float = 0.0
    motor_damping_nms: float = 0.0
    motor_friction_nm: float = 0.0
    distal_segments: tuple[Robot, ...] = ()
    """The segments after the first. Only the fields of their backbone, disks and tendons are used."""
    stage: InsertionStage | None = None

    @functools.cached_property
    def segments(self) -> tuple[Robot, ...]:
        """Each segment as a robot of its own, with this robot's motors and gravity. The last has the tip mass."""
        shared = {name: getattr(self, name) for name in _SHARED_FIELDS}
        shared.update(distal_segments=(), stage=None)
        *proximal, last = (replace(segment, **shared, tip_mass_kg=0.0) for segment in (self, *self.distal_segments))
        return *proximal, replace(last, tip_mass_kg=self.tip_mass_kg)

    @property
    def segment_count(self) -> int:
        return 1 + len(self.distal_segments)

    @property
    def link_count(self) -> int:
        return self.segment_count + (self.stage is not None)

    @property
    def joint_count(self) -> int:
        """Two for each segment, and one for the stage."""
        return self.segment_count + self.link_count

    @property
    def tendons(self) -> int:
        """The tendon count of all segments."""
        return sum(len(segment.tendon_angles_rad) for segment in (self, *self.distal_segments))

    @property
    def stretch_m_n(self) -> list[float]:
        """The compliance of each tendon."""
        return [1 / segment.tendon_stiffness_n_m for segment in self.segments for _ in segment.tendon_angles_rad]

    @property
    def motor_count(self) -> int:
        return self.tendons + (self.stage is not None)

    @property
    def stage_friction_n(self) -> float:
        """The dry friction of the stage and its motor."""
        return self.stage.friction_n + self.motor_friction_nm / self.spool_radius_m if self.stage else 0.0

    @property
    def backbone_mass_kg(self) -> float:
        """Of the first segment's rod, without its disks."""
        area_m2 = math.pi * (self.backbone_radius_m**2 - self.backbone_bore_radius_m**2)
        return self.density_kg_m3 * area_m2 * self.length_m

    @property
    def mass_kg(self) -> float:
        """Of all segments and the tip."""
        return self.tip_mass_kg + sum(one.backbone_mass_kg + one.disks * one.disk_mass_kg for one in self.segments)

    @property
    def disk_inertia_kg_m2(self) -> float:
        """Of one disk, about a diameter."""
        return self.disk_mass_kg * (self.disk_radius_m**2 / 4 + self.disk_thickness_m**2 / 12)

    @property
    def second_moment_m4(self) -> float:
        return math.pi / 4 * (self.backbone_radius_m**4 - self.backbone_bore_radius_m**4)

    @property
    def bending_stiffness_nm(self) -> float:
        """EI/l, per radian of bend."""
        return self.youngs_modulus_pa * self.second_moment_m4 / self.length_m

    @property
    def moment_arms_m(self) -> Array:
        """D, two rows for each segment: tensions F produce the moments D·F, and bends θ shorten the tendons by Dᵀ·θ.

        A tendon acts on its own segment and on every one before it.
        """
        arms = [
            segment.tendon_radius_m * np.array([np.cos(segment.tendon_angles_rad), np.sin(segment.tendon_angles_rad)])
            for segment in (self, *self.distal_segments)
        ]
        return np.block([[arm * (last >= index) for last, arm in enumerate(arms)] for index in range(len(arms))]) + 0.0

    @property
    def friction_moment_nm(self) -> float:
        """A bound on the moment at the base that the dry friction of all tendons' motors resists."""
        total_arm_m = sum(segment.tendons * segment.tendon_radius_m for segment in self.segments)
        return total_arm_m * self.motor_friction_nm / self.spool_radius_m

    @property
    def is_symmetric(self) -> bool:
        """Whether M and C, and so the Riccati gains, are invariant under rotation of the bending plane."""
        evenly_spread = abs(np.exp(2j * np.array(self.tendon_angles_rad)).sum()) < 1e-3
        is_symmetric = bool(evenly_spread) or not (self.motor_inertia_kg_m2 or self.motor_damping_nms)
        return is_symmetric and all(segment.is_symmetric for segment in self.segments[1:])

    def mismatched(self, stiffness: float = 1.0, mass: float = 1.0, tip_load_kg: float = 0.0) -> Robot:
        """Return a copy with model error: stiffness times `stiffness`, masses times `mass`, and `tip_load_kg` added."""
        return replace(
            self,
            youngs_modulus_pa=self.youngs_modulus_pa * stiffness,
            density_kg_m3=self.density_kg_m3 * mass,
            disk_mass_kg=self.disk_mass_kg * mass,
            motor_inertia_kg_m2=self.motor_inertia_kg_m2 * mass,
            tip_mass_kg=self.tip_mass_kg * mass + tip_load_kg,
            distal_segments=tuple(segment.mismatched(stiffness, mass) for segment in self.distal_segments),
            stage=self.stage and replace(self.stage, mass_kg=self.stage.mass_kg * mass),
        )

    def without_motors(self) -> Robot:
        return replace(self, motor_inertia_kg_m2=0.0, motor_damping_nms=0.0, motor_friction_nm=0.0)


def compute_levers_m(lengths_m: Sequence[float]) -> Array:
    """Return how far the tip of a straight robot moves for 1 rad of each segment's bend."""
    return np.cumsum(lengths_m[::-1])[::-1] - np.divide(lengths_m, 2)
