"""The rod's kinematics, forces, mass matrix and tendon paths, by Newton-Euler recursion over its elements."""

import math

import numpy as np

from ....models.geometry import ZERO, Vector, add, cross, dot, norm, scale, store_components, subtract, to_vector
from ....models.kernel import Array, kernel
from .records import FIRST_GUIDE, MAX_BASIS_SIZE, TENDON, Constraint, Element, Motor, Records, Rod

_HingeMoments = tuple[float, float, float, float]
"""Toward x and toward y at an element's first hinge, and then at its second."""

GAUSS_POINTS = (0.5 - math.sqrt(3) / 6, 0.5 + math.sqrt(3) / 6)
_SPAN_FRACTIONS = (GAUSS_POINTS[0], GAUSS_POINTS[1] - GAUSS_POINTS[0], GAUSS_POINTS[0])


@kernel(_nrt=False)
def update_kinematics(rod: Rod, elements: Records) -> None:
    """Compute the pose and the velocity-dependent acceleration of every element."""
    basis_size = rod["basis_size"]
    x_axis = (1.0, 0.0, 0.0)
    y_axis = (0.0, 1.0, 0.0)
    tangent = (0.0, 0.0, 1.0)
    point_m = ZERO
    acceleration = ZERO
    angular_velocity = to_vector(rod["base_rad_s"])
    angular_acceleration = to_vector(rod["base_rad_s2"])
    for element_index in range(len(elements)):
        element: Element = elements[element_index]
        first = 2 * basis_size * element["segment"]
        for hinge in range(3):
            span_m = scale(tangent, _SPAN_FRACTIONS[hinge] * element["length_m"])
            point_m = add(point_m, span_m, 1.0)
            acceleration = add(acceleration, cross(angular_acceleration, span_m), 1.0)
            acceleration = add(acceleration, cross(angular_velocity, cross(angular_velocity, span_m)), 1.0)
            if hinge == 2:
                break
            x_rad = 0.0
            y_rad = 0.0
            x_rad_s = 0.0
            y_rad_s = 0.0
            for order in range(basis_size):
                weight = element["hinge_weights"][hinge, order]
                x_rad += weight * rod["position"][first + order]
                y_rad += weight * rod["position"][first + basis_size + order]
                x_rad_s += weight * rod["extrapolated_velocity"][first + order]
                y_rad_s += weight * rod["extrapolated_velocity"][first + basis_size + order]
            # Cayley's formula is an exact rotation for any angle. `ratio` is the series of tan(angle / 2) / angle.
            angle_squared = x_rad * x_rad + y_rad * y_rad
            ratio = 0.5 + angle_squared * (1 / 24 + angle_squared * (1 / 240))
            sine_ratio = 2.0 * ratio / (1.0 + ratio * ratio * angle_squared)
            deflection = add(scale(x_axis, x_rad), y_axis, y_rad)
            axis_change = scale(add(tangent, deflection, ratio), -sine_ratio)
            x_hinge_axis = add(y_axis, axis_change, 0.5 * y_rad)
            y_hinge_axis = scale(add(x_axis, axis_change, 0.5 * x_rad), -1.0)
            x_axis = add(x_axis, axis_change, x_rad)
            y_axis = add(y_axis, axis_change, y_rad)
            tangent = add(scale(tangent, 1.0 - sine_ratio * ratio * angle_squared), deflection, sine_ratio)
            hinge_velocity = add(scale(x_hinge_axis, x_rad_s), y_hinge_axis, y_rad_s)
            angular_acceleration = add(angular_acceleration, cross(angular_velocity, hinge_velocity), 1.0)
            angular_velocity = add(angular_velocity, hinge_velocity, 1.0)
            store_components(element["hinge_m"][hinge], point_m)
            store_components(element["hinge_axes"][hinge, 0], x_hinge_axis)
            store_components(element["hinge_axes"][hinge, 1], y_hinge_axis)
        store_components(element["end_m"], point_m)
        store_components(element["end_axes"][0], x_axis)
        store_components(element["end_axes"][1], y_axis)
        store_components(element["end_axes"][2], tangent)
        store_components(element["bias_m_s2"], acceleration)
        store_components(element["bias_rad_s2"], angular_acceleration)


@kernel(_nrt=False)
def update_forces(rod: Rod, elements: Records) -> None:
    """Set `rod["force"]` to the generalised force of elasticity, gravity, the tip's load and the bias accelerations."""
    for index in range(rod["coordinate_count"]):
        rod["force"][index] = -rod["stiffness"][index] * rod["position"][index]
    basis_size = rod["basis_size"]
    gravity = to_vector(rod["gravity_m_s2"])
    force_n = to_vector(rod["tip_force_n"])
    moment_nm = add(to_vector(rod["tip_moment_nm"]), cross(to_vector(elements[-1]["end_m"]), force_n), 1.0)
    for element_index in range(len(elements) - 1, -1, -1):
        element: Element = elements[element_index]
        node_force_n = scale(subtract(gravity, to_vector(element["bias_m_s2"])), element["mass_kg"])
        force_n = add(force_n, node_force_n, 1.0)
        moment_nm = add(moment_nm, cross(to_vector(element["end_m"]), node_force_n), 1.0)
        moment_nm = add(moment_nm, to_vector(element["bias_rad_s2"]), -element["inertia_kg_m2"])
        _add_hinge_moments(rod["force"], element, basis_size, _project_wrench(element, force_n, moment_nm), 1.0)
    if rod["coordinate_count"] > rod["bending_count"]:
        rod["force"][rod["bending_count"]] = force_n[2] + rod["carriage_kg"] * gravity[2]


@kernel(_nrt=False, forceinline=True)
def _project_wrench(element: Element, force_n: Vector, root_moment_nm: Vector) -> _HingeMoments:
    first_nm = subtract(root_moment_nm, cross(to_vector(element["hinge_m"][0]), force_n))
    second_nm = subtract(root_moment_nm, cross(to_vector(element["hinge_m"][1]), force_n))
    axes = element["hinge_axes"]
    return (
        dot(to_vector(axes[0, 0]), first_nm),
        dot(to_vector(axes[0, 1]), first_nm),
        dot(to_vector(axes[1, 0]), second_nm),
        dot(to_vector(axes[1, 1]), second_nm),
    )


@kernel(_nrt=False, forceinline=True, fastmath={"contract"})
def _add_hinge_moments(forces: Array, element: Element, basis_size: int, moments: _HingeMoments, factor: float) -> None:
    """Add `factor` times the generalised force of `moments` to `forces`."""
    first = np.uint64(2 * basis_size * element["segment"])  # an unsigned index needs no check for wrapping
    for order in range(MAX_BASIS_SIZE):
        if order < basis_size:
            first_weight = factor * element["hinge_weights"][0, order]
            second_weight = factor * element["hinge_weights"][1, order]
            forces[first + np.uint64(order)] += first_weight * moments[0] + second_weight * moments[2]
            forces[first + np.uint64(basis_size + order)] += first_weight * moments[1] + second_weight * moments[3]


@kernel(_nrt=False, fastmath={"contract"})
def update_mass(rod: Rod, elements: Records) -> None:
    """Set the lower triangle of `rod["mass"]`."""
    basis_size = rod["basis_size"]
    mass = rod["mass"]
    jacobian = rod["jacobian"]
    stage = rod["bending_count"]
    mass.fill(0.0)
    jacobian.fill(0.0)
    mass[stage, stage] = rod["carriage_kg"]
    for element_index in range(len(elements)):
        element: Element = elements[element_index]
        first = 2 * basis_size * element["segment"]
        for hinge in range(2):
            for direction in range(2):
                axis = to_vector(element["hinge_axes"][hinge, direction])
                twist = axis + cross(to_vector(element["hinge_m"][hinge]), axis)
                for component in range(6):
                    for order in range(basis_size):
                        weight = element["hinge_weights"][hinge, order]
                        jacobian[component, first + direction * basis_size + order] += weight * twist[component]
        mass[stage, stage] += element["mass_kg"]
        for row in range(first + 2 * basis_size):
            angular = (jacobian[0, row], jacobian[1, row], jacobian[2, row])
            linear = (jacobian[3, row], jacobian[4, row], jacobian[5, row])
            linear = add(linear, cross(angular, to_vector(element["end_m"])), 1.0)
            jacobian[6, row], jacobian[7, row], jacobian[8, row] = linear
            momentum = scale(linear, element["mass_kg"])
            angular_momentum = scale(angular, element["inertia_kg_m2"])
            mass[stage, row] += momentum[2]
            for column in range(row + 1):
                mass[row, column] += dot(momentum, (jacobian[6, column], jacobian[7, column], jacobian[8, column]))
                mass[row, column] += dot(
                    angular_momentum, (jacobian[0, column], jacobian[1, column], jacobian[2, column])
                )
    for index in range(stage):
        rod["mass_position"][index] = rod["position"][index]


@kernel(_nrt=False)
def update_tendon_path(rod: Rod, elements: Records, motor: Motor, constraints: Records) -> None:
    """Compute the length of a tendon that runs straight from disk to disk, its gradient, and its guides' slip."""
    basis_size = rod["basis_size"]
    has_friction = rod["guide_friction"] > 0.0
    tendon: Constraint = constraints[motor["first_constraint"] + TENDON]
    first_guide = motor["first_constraint"] + FIRST_GUIDE
    guide_count = elements[motor["element_count"] - 1]["segment"] + 1 if has_friction else 0
    tendon["gradient"].fill(0.0)
    for segment in range(guide_count):
        constraints[first_guide + segment]["gradient"].fill(0.0)
        constraints[first_guide + segment]["wrap_rad"] = 0.0

    previous_hole_m = (motor["hole_m"][0], motor["hole_m"][1], 0.0)
    previous_direction = (0.0, 0.0, 1.0)
    length_m = 0.0
    gap_start = 0
    for disk_index in range(motor["element_count"]):
        disk: Element = elements[disk_index]
        if not disk["has_disk"]:
            continue
        hole_m = add(to_vector(disk["end_m"]), to_vector(disk["end_axes"][0]), motor["hole_m"][0])
        hole_m = add(hole_m, to_vector(disk["end_axes"][1]), motor["hole_m"][1])
        chord_m = subtract(hole_m, previous_hole_m)
        chord_length_m = max(norm(chord_m), 1e-12)
        length_m += chord_length_m
        direction = scale(chord_m, 1.0 / chord_length_m)
        moment_m = cross(hole_m, direction)
        guide: Constraint = constraints[first_guide + disk["segment"]] if has_friction else tendon
        for element_index in range(gap_start, disk_index + 1):
            element: Element = elements[element_index]
            arms_m = _project_wrench(element, direction, moment_m)
            _add_hinge_moments(tendon["gradient"], element, basis_size, arms_m, 1.0)
            if has_friction:
                _add_hinge_moments(guide["gradient"], element, basis_size, arms_m, disk["guide_fraction"])
        if has_friction:
            guide["wrap_rad"] += norm(subtract(direction, previous_direction))
        previous_hole_m = hole_m
        previous_direction = direction
        gap_start = disk_index + 1
    motor["path_change_m"] = length_m - motor["straight_length_m"]

    # A change of length in a later segment slides the tendon through all guides of this one.
    for segment in range(guide_count):
        for index in range(2 * basis_size * (segment + 1), 2 * basis_size * guide_count):
            constraints[first_guide + segment]["gradient"][index] = tendon["gradient"][index]
