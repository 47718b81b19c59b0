"""The Lagrangian model M·θ̈ + C·θ̇ + G = u of a chain of constant-curvature segments on an insertion stage.

Each segment's masses are lumped at the nodes of a Gaussian quadrature. A node has a position p and a unit tangent t,
and the kinetic energy ½m·|ṗ|² + ½I·|ṫ|². With J the Jacobian of both, M = Σ JᵀWJ and C = Σ JᵀWJ̇, for W = diag(m, I).
One segment without a stage has a closed form, which `compute_terms` takes from `dynamics.py`.
"""

from math import factorial
from typing import Annotated, TypedDict

import numpy as np

from ..geometry import (
    IDENTITY,
    ZERO,
    Quaternion,
    Vector,
    add,
    apply_rotation_vector,
    compose_rotations,
    cross,
    rotate_vector,
    scale,
)
from ..kernel import Array, kernel
from ..record_fields import Complex128, Float64, Int64, build_dtype
from .dynamics import DynamicsModel, pack_model, terms
from .link_algebra import LinkMatrix, Links, LinkScalars, LinkVector, compute_joint_scaling, pad_matrix
from .planar_algebra import dot
from .robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, Robot

_NODE_COUNT = 4
_DIFFERENCE_STEP_S = 1e-7  # J̇ is a forward difference over this time
# The coefficients of wᵏ in (1 − cos q)/q², in its derivative by w, and in (q − sin q)/q³, for w = q².
_ARC_SERIES = tuple(
    tuple(
        (-1) ** k * value
        for value in (1 / factorial(2 * k + 2), -(k + 1) / factorial(2 * k + 4), 1 / factorial(2 * k + 3))
    )
    for k in reversed(range(11))
)

Jacobians = Annotated[Float64, MAX_LINK_COUNT - 1, _NODE_COUNT, 2 * MAX_LINK_COUNT, 6]
"""For each segment, node and joint: the derivatives of the node's position and of its tangent."""
NodeScalars = Annotated[Float64, MAX_LINK_COUNT - 1, _NODE_COUNT]


class ChainModel(TypedDict):
    segment_count: Int64
    link_count: Int64
    single_segment: DynamicsModel
    length_m: LinkScalars
    stiffness_nm: LinkScalars
    gravity_m_s2: Annotated[Float64, 3]
    node_fraction: NodeScalars  # of the segment's length
    node_mass_kg: NodeScalars
    node_inertia_kg_m2: NodeScalars
    constant_mass: LinkMatrix  # of the motors and the carriage
    damping: LinkMatrix
    carriage_weight_nm: Float64
    # The results of `compute_terms`.
    mass: LinkMatrix
    coriolis: LinkMatrix
    restoring: LinkVector
    # The workspace.
    jacobians: Jacobians
    later_jacobians: Jacobians
    twists: Annotated[Float64, 2 * MAX_LINK_COUNT, 6]  # of the distal segments, per unit rate of each joint
    later_bend: Annotated[Complex128, MAX_LINK_COUNT]


def pack_chain_model(robot: Robot) -> ChainModel:
    model: ChainModel = np.zeros(1, build_dtype(ChainModel))[0]
    model["segment_count"] = robot.segment_count
    model["link_count"] = robot.link_count
    model["single_segment"] = pack_model(robot.segments[0])
    model["gravity_m_s2"] = robot.gravity_m_s2
    for index, segment in enumerate(robot.segments):
        model["length_m"][index] = segment.length_m
        model["stiffness_nm"][index] = segment.bending_stiffness_nm
        nodes = _compute_quadrature(segment)
        model["node_fraction"][index], model["node_mass_kg"][index], model["node_inertia_kg_m2"][index] = nodes
    gearing = pad_matrix(robot.moment_arms_m @ robot.moment_arms_m.T) / robot.spool_radius_m**2
    model["damping"] = pad_matrix(np.diag(np.repeat([segment.damping_nms for segment in robot.segments], 2)))
    if robot.stage:
        joint = robot.joint_count - 1
        gearing[joint, joint] = (STAGE_M_PER_RAD / robot.spool_radius_m) ** 2
        model["constant_mass"][joint, joint] = robot.stage.mass_kg * STAGE_M_PER_RAD**2
        model["damping"][joint, joint] = robot.stage.damping_ns_m * STAGE_M_PER_RAD**2
        model["carriage_weight_nm"] = -robot.stage.mass_kg * robot.gravity_m_s2[2] * STAGE_M_PER_RAD
    model["constant_mass"] += robot.motor_inertia_kg_m2 * gearing
    model["damping"] += robot.motor_damping_nms * gearing
    return model


def compute_straight_inertia(robot: Robot) -> Array:
    """Return M of the straight robot, with a row for each joint, in which the stage has m and N. For plug-ins."""
    model = pack_chain_model(robot)
    compute_terms(model, *np.zeros((2, MAX_LINK_COUNT), np.complex128))
    units, _ = compute_joint_scaling(robot)
    return np.asarray(model["mass"][: robot.joint_count, : robot.joint_count] / np.outer(units, units))


def list_point_masses(segment: Robot, rod_point_count: int) -> tuple[Array, Array, Array]:
    """Return the fractions of the length, masses and rotary inertias of the disks, the rod's points and the tip."""
    points, weights = np.polynomial.legendre.leggauss(rod_point_count)
    rod_inertia_kg_m2 = segment.density_kg_m3 * segment.second_moment_m4 * segment.length_m
    disks = np.ones(segment.disks)
    return (
        np.concatenate([disks.cumsum() / max(segment.disks, 1), (points + 1) / 2, [1.0]]),
        np.concatenate([segment.disk_mass_kg * disks, segment.backbone_mass_kg * weights / 2, [segment.tip_mass_kg]]),
        np.concatenate([segment.disk_inertia_kg_m2 * disks, rod_inertia_kg_m2 * weights / 2, [0.0]]),
    )


def _compute_quadrature(segment: Robot) -> tuple[Array, Array, Array]:
    """Return the Gauss nodes of the mass distribution, and the weights that integrate mass and inertia there."""
    fractions, masses_kg, inertias_kg_m2 = list_point_masses(segment, _NODE_COUNT + 1)
    powers = np.vander(fractions, _NODE_COUNT, increasing=True)
    orthonormal = np.linalg.qr(np.sqrt(masses_kg)[:, None] * powers).Q
    nodes = np.linalg.eigvalsh(orthonormal.T @ (fractions[:, None] * orthonormal))
    to_nodes = np.linalg.solve(np.vander(nodes, increasing=True).T, powers.T)
    return nodes, to_nodes @ masses_kg, to_nodes @ inertias_kg_m2


@kernel
def compute_terms(model: ChainModel, bend: Links, rate: Links) -> None:
    """Set the model's `mass` to M, `coriolis` to C (with damping) and `restoring` to G (elasticity and gravity)."""
    if model["link_count"] > 1:
        compute_chain_terms(model, bend, rate)
        return
    mass, coriolis, model["restoring"][0] = terms(model["single_segment"], bend[0], rate[0])
    for index in range(4):
        model["mass"][index // 2, index % 2] = mass[index]
        model["coriolis"][index // 2, index % 2] = coriolis[index]


@kernel(fastmath={"contract"})
def compute_chain_terms(model: ChainModel, bend: Links, rate: Links) -> None:
    segment_count = model["segment_count"]
    joint_count = segment_count + model["link_count"]
    mass = model["mass"]
    coriolis = model["coriolis"]
    restoring = model["restoring"]
    gravity = model["gravity_m_s2"]
    jacobians = model["jacobians"]
    changes = model["later_jacobians"]
    for link in range(model["link_count"]):
        model["later_bend"][link] = bend[link] + _DIFFERENCE_STEP_S * rate[link]
        restoring[link] = (
            model["stiffness_nm"][link] * bend[link] if link < segment_count else model["carriage_weight_nm"]
        )
    _fill_jacobians(model, bend, jacobians)
    _fill_jacobians(model, model["later_bend"], changes)
    for row in range(joint_count):
        for column in range(joint_count):
            mass[row, column] = model["constant_mass"][row, column]
            coriolis[row, column] = model["damping"][row, column]

    for segment in range(segment_count):
        column_count = joint_count if joint_count % 2 else 2 * segment + 2  # distal joints do not move this node
        for node in range(_NODE_COUNT):
            node_mass = model["node_mass_kg"][segment, node]
            node_inertia = model["node_inertia_kg_m2"][segment, node]
            jacobian = jacobians[segment, node]
            change = changes[segment, node]
            for row in range(column_count):
                weight_nm = 0.0
                for axis in range(3):
                    weight_nm += node_mass * gravity[axis] * jacobian[row, axis]
                restoring[row // 2] -= weight_nm * (1j if row % 2 else 1 + 0j)
                for column in range(column_count):
                    mass_entry = 0.0
                    change_entry = 0.0
                    for axis in range(6):
                        momentum = (node_mass if axis < 3 else node_inertia) * jacobian[row, axis]
                        mass_entry += momentum * jacobian[column, axis]
                        change_entry += momentum * (change[column, axis] - jacobian[column, axis])
                    mass[row, column] += mass_entry
                    coriolis[row, column] += change_entry * (1.0 / _DIFFERENCE_STEP_S)


@kernel(fastmath={"contract"})
def _fill_jacobians(model: ChainModel, bend: Links, jacobians: Array) -> None:
    twists = model["twists"]
    origin = ZERO
    attitude = IDENTITY
    for segment in range(model["segment_count"]):
        length_m = model["length_m"][segment]
        for node in range(_NODE_COUNT + 1):  # the last is the segment's end
            fraction = model["node_fraction"][segment, node] if node < _NODE_COUNT else 1.0
            offset, local_tangent, derivatives = _evaluate_arc(length_m, bend[segment], fraction)
            position = add(origin, rotate_vector(attitude, offset), 1.0)
            tangent = rotate_vector(attitude, local_tangent)
            for axis in range(2):
                joint = 2 * segment + axis
                velocity = rotate_vector(attitude, derivatives[axis][0])
                angular_velocity = rotate_vector(attitude, derivatives[axis][1])
                if node < _NODE_COUNT:
                    _store_pair(jacobians[segment, node, joint], velocity, cross(angular_velocity, tangent))
                else:
                    _store_pair(twists[joint], add(velocity, cross(angular_velocity, position), -1.0), angular_velocity)
            if node == _NODE_COUNT:
                origin = position
                break
            for joint in range(2 * segment):
                angular_velocity = twists[joint, 3], twists[joint, 4], twists[joint, 5]
                velocity = add(
                    (twists[joint, 0], twists[joint, 1], twists[joint, 2]), cross(angular_velocity, position), 1.0
                )
                _store_pair(jacobians[segment, node, joint], velocity, cross(angular_velocity, tangent))
            jacobians[segment, node, 2 * model["segment_count"], 2] = STAGE_M_PER_RAD
        attitude = _append_bend(attitude, bend[segment])


@kernel
def _append_bend(attitude: Quaternion, bend: complex) -> Quaternion:
    return compose_rotations(attitude, apply_rotation_vector(IDENTITY, (-bend.imag, bend.real, 0.0)))


@kernel(fastmath={"contract"})
def _evaluate_arc(
    length_m: float, bend: complex, fraction: float
) -> tuple[Vector, Vector, tuple[tuple[Vector, Vector], tuple[Vector, Vector]]]:
    """Return the position and tangent at `fraction`, and the linear and angular velocity per unit rate of θx and θy."""
    x = fraction * bend.real
    y = fraction * bend.imag
    w = fraction * fraction * dot(bend, bend)
    versine = 0.0
    d_versine = 0.0
    cubic = 0.0
    for coefficients in _ARC_SERIES:
        versine = versine * w + coefficients[0]
        d_versine = d_versine * w + coefficients[1]
        cubic = cubic * w + coefficients[2]
    sinc = 1.0 - w * cubic
    arc_m = fraction * length_m
    shear = 2.0 * d_versine * x * y
    x_velocity = versine + 2.0 * d_versine * x * x, shear, (cubic - versine) * x
    y_velocity = shear, versine + 2.0 * d_versine * y * y, (cubic - versine) * y
    x_angular_velocity = -cubic * x * y, 1.0 - cubic * y * y, -versine * y
    y_angular_velocity = cubic * x * x - 1.0, cubic * x * y, versine * x
    return (
        scale((versine * x, versine * y, sinc), arc_m),
        (sinc * x, sinc * y, 1.0 - w * versine),
        (
            (scale(x_velocity, fraction * arc_m), scale(x_angular_velocity, fraction)),
            (scale(y_velocity, fraction * arc_m), scale(y_angular_velocity, fraction)),
        ),
    )


@kernel
def _store_pair(out: Array, first: Vector, second: Vector) -> None:
    out[0], out[1], out[2] = first
    out[3], out[4], out[5] = second
