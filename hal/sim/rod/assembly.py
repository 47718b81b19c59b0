"""Builds the rod's records from a rig, with the model errors and extras of `[continuum.sim]`."""

import math

import numpy as np

from ....configs.continuum import Continuum
from ....models.record_fields import build_dtype
from .mechanics import GAUSS_POINTS
from .records import FIRST_GUIDE, LOWER_SPEED, TENDON, UPPER_SPEED, Constraint, Element, Motor, Records, Rod

_BASIS_SIZES = {1: 6, 2: 5, 3: 4, 4: 4}  # by segment count
_RIGID_N_M = 1e8
_MIN_MOTOR_KG = 1e-5  # an ideal motor's mass, which keeps the constraints regular
_CREEP_M_NS = 1e-8  # the compliance of dry friction and stops, for the same reason
_OVERTRAVEL_M = 0.005  # from each end of the stage's travel to its end stop


def build_rod(config: Continuum) -> Rod:
    """Return the straight rod, with only the damping of `backbone.damping_nms`."""
    segments = config.resolve_segments()
    sim = config.sim
    basis_size = _BASIS_SIZES[len(segments)]
    bending_count = 2 * basis_size * len(segments)
    rod: Rod = np.zeros(1, build_dtype(Rod))[0]
    rod["basis_size"] = basis_size
    rod["bending_count"] = bending_count
    rod["coordinate_count"] = bending_count + (config.insertion is not None)
    rod["tendon_count"] = config.tendon_count
    rod["carriage_kg"] = config.insertion.mass_kg * sim.mass_factor if config.insertion else 0.0
    rod["guide_friction"] = sim.tendon_friction
    rod["backlash_m"] = sim.backlash_rad * config.motors.spool_radius_m
    rod["top_speed_m_s"] = sim.top_speed_rad_s * config.motors.spool_radius_m
    rod["marker_offset_m"] = config.marker_offset_m
    backbones = [segment.backbone for segment in segments]
    bending_stiffnesses_nm = [
        tube.youngs_modulus_pa * math.pi / 4 * (tube.radius_m**4 - tube.bore_radius_m**4) / tube.length_m
        for tube in backbones
    ]
    basis_norms = np.tile(1 / (2 * np.arange(basis_size) + 1), 2)
    rod["stiffness"][:bending_count] = sim.stiffness_factor * np.kron(bending_stiffnesses_nm, basis_norms)
    rod["damping"][:bending_count, :bending_count] = np.diag(
        np.kron([tube.damping_nms for tube in backbones], basis_norms)
    )
    return rod


def build_elements(config: Continuum, basis_size: int) -> Records:
    pieces = []
    for segment_index, (backbone, disks, _) in enumerate(config.resolve_segments()):
        elements_per_gap = math.ceil((2 * basis_size - 2) / disks.count)
        element_count = elements_per_gap * disks.count
        indices = np.arange(element_count)
        piece = np.zeros(element_count, build_dtype(Element))
        piece["segment"] = segment_index
        piece["length_m"] = backbone.length_m / element_count
        hinge_fractions = np.add.outer(indices, GAUSS_POINTS) / element_count
        basis = np.polynomial.legendre.legvander(2 * hinge_fractions - 1, basis_size - 1)
        piece["hinge_weights"][..., :basis_size] = basis / (2 * element_count)
        piece["has_disk"] = (indices + 1) % elements_per_gap == 0
        piece["guide_fraction"] = (indices // elements_per_gap + 0.5) / disks.count
        area_m2 = math.pi * (backbone.radius_m**2 - backbone.bore_radius_m**2)
        piece["mass_kg"] = backbone.density_kg_m3 * area_m2 * piece["length_m"]
        pieces.append((piece, disks))
    elements = np.concatenate([piece for piece, _ in pieces], dtype=build_dtype(Element))

    # Half of each element's backbone is lumped at each of its ends.
    elements["mass_kg"] = (elements["mass_kg"] + np.append(elements["mass_kg"][1:], 0.0)) / 2
    for segment_index, (_, disks) in enumerate(pieces):
        is_disk = elements["has_disk"] & (elements["segment"] == segment_index)
        elements["mass_kg"][is_disk] += disks.mass_kg
        elements["inertia_kg_m2"][is_disk] = disks.mass_kg * (disks.radius_m**2 / 4 + disks.thickness_m**2 / 12)
    elements["mass_kg"][-1] += config.tip_mass_kg
    elements["mass_kg"] *= config.sim.mass_factor
    elements["inertia_kg_m2"] *= config.sim.mass_factor
    elements["mass_kg"][-1] += config.sim.tip_load_kg
    return elements


def build_motors(config: Continuum, elements: Records) -> Records:
    spool_radius_m = config.motors.spool_radius_m
    sim = config.sim
    motors = np.zeros(config.motor_count, build_dtype(Motor))
    motors["mass_kg"] = max(sim.mass_factor * config.motors.inertia_kg_m2 / spool_radius_m**2, _MIN_MOTOR_KG)
    motors["damping_ns_m"] = config.motors.damping_nms / spool_radius_m**2
    motors["friction_n"] = config.motors.friction_nm / spool_radius_m
    motors["travel_m"] = -math.inf, math.inf
    motors["stiffness_n_m"] = _RIGID_N_M
    constraint_counts = np.full(len(motors), FIRST_GUIDE)
    first = 0
    for segment_index, (_, _, tendons) in enumerate(config.resolve_segments()):
        selection = slice(first, first + len(tendons.angles_rad))
        first = selection.stop
        passed = elements[elements["segment"] <= segment_index]
        angles_rad = tendons.angles_rad
        motors["hole_m"][selection] = tendons.radius_m * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
        motors["element_count"][selection] = len(passed)
        motors["straight_length_m"][selection] = passed["length_m"].sum()
        motors["stiffness_n_m"][selection] = min(tendons.stiffness_n_m or _RIGID_N_M, _RIGID_N_M)
        constraint_counts[selection] += segment_index + 1 if sim.tendon_friction else 0
    if insertion := config.insertion:
        motors["damping_ns_m"][-1] += insertion.damping_ns_m
        motors["friction_n"][-1] += insertion.friction_n
        motors["travel_m"][-1] = insertion.min_m - _OVERTRAVEL_M, insertion.max_m + _OVERTRAVEL_M
    motors["friction_n"] *= sim.friction_factor
    motors["first_constraint"] = np.cumsum(constraint_counts) - constraint_counts
    return motors


def build_constraints(rod: Rod, elements: Records, motors: Records) -> Records:
    has_stage = len(motors) > rod["tendon_count"]
    last_guide_count = elements["segment"][-1] + 1 if rod["guide_friction"] and not has_stage else 0
    first = motors["first_constraint"]
    constraints = np.zeros(first[-1] + FIRST_GUIDE + last_guide_count, build_dtype(Constraint))
    constraints["compliance"] = _CREEP_M_NS
    constraints["motor"] = -1
    constraints["acts_on_rod"] = True
    for offset in range(FIRST_GUIDE):
        constraints["motor"][first + offset] = np.arange(len(motors))
        constraints["acts_on_rod"][first + offset] = offset == TENDON
    constraints["max_n"][first + TENDON] = math.inf
    constraints["max_n"][first + UPPER_SPEED] = math.inf
    constraints["min_n"][first + LOWER_SPEED] = -math.inf
    constraints["active_bound"][first + UPPER_SPEED] = -1
    constraints["active_bound"][first + LOWER_SPEED] = 1
    if has_stage:  # its belt is a tendon that can also push
        constraints["min_n"][first[-1] + TENDON] = -math.inf
        constraints["gradient"][first[-1] + TENDON, rod["bending_count"]] = -1.0
    return constraints
