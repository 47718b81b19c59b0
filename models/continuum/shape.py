"""The static shape of a tendon robot under gravity, from its joints: each segment's bend, and then the insertion.

Tendons fix only the mean curvature of a segment. The curvature's Legendre terms up to the third order follow from the
equilibrium of a rod that does not twist, by Gauss collocation and a fixed-point iteration from the previous solution.
Vectors are in the base frame, and a bend is q2·(cos q1, sin q1).
"""

import math
from typing import Annotated, TypedDict

import numpy as np
from numpy.polynomial import legendre

from ..geometry import (
    ZERO,
    Quaternion,
    Vector,
    add,
    compose_rotations,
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
from ..kernel import Array, kernel
from ..record_fields import Bool, Float64, Int64

MAX_SEGMENTS = 4
MAX_BENDS = 2 * MAX_SEGMENTS
MAX_JOINTS = MAX_BENDS + 1
TERM_COUNT = 4
POINTS_PER_SEGMENT = 8
DIRECTION_COUNT = 72
PLAY_RADII_RAD = (0.02, 0.06, 0.18, 0.54)
"""The thresholds of the hysteresis operators."""

_NODE_COUNT = 5
_TOLERANCE_RAD = 1e-7
_MAX_ITERATIONS = 60
_DIFFERENCE_RAD = 2e-4
_TENSION_PER_MOMENT = 1.3  # the mean sum of tensions that gives a moment, times the moment arm


def _integrate_basis(size: int, fractions: Array) -> Array:
    """Return the integrals from 0 to each of `fractions` of the first `size` Legendre polynomials on [0, 1]."""
    return legendre.legval(2 * fractions - 1, legendre.legint(np.eye(size), lbnd=-1)).T / 2


_roots, _root_weights = legendre.leggauss(_NODE_COUNT)
_NODES = (_roots + 1) / 2
_WEIGHTS = _root_weights / 2
_STATIONS = np.concatenate([[0.0], _NODES, [1.0]])
_STATION_BASIS = np.ascontiguousarray(legendre.legvander(2 * _STATIONS - 1, TERM_COUNT - 1))
_STEP_BASIS = np.ascontiguousarray(np.diff(_integrate_basis(TERM_COUNT, _STATIONS), axis=0))
_STEP_TWIST = np.diff(_STATIONS) ** 2 / 12  # the commutator's factor in a fourth-order Magnus step
_interpolation = np.linalg.inv(legendre.legvander(_roots, _NODE_COUNT - 1))
_DISTAL_WEIGHTS = _WEIGHTS - _integrate_basis(_NODE_COUNT, _NODES) @ _interpolation
_POINT_WEIGHTS = _integrate_basis(_NODE_COUNT, np.linspace(0, 1, POINTS_PER_SEGMENT + 1)[1:]) @ _interpolation


class Shape(TypedDict):
    segment_count: Int64
    joint_count: Int64
    length_m: Annotated[Float64, MAX_SEGMENTS]
    stiffness_nm: Annotated[Float64, MAX_SEGMENTS]  # EI / length
    distributed_kg: Annotated[Float64, MAX_SEGMENTS]
    end_load_kg: Annotated[Float64, MAX_SEGMENTS]  # the mass at and beyond the segment's end
    tendon_radius_m: Annotated[Float64, MAX_SEGMENTS]
    pretension_n: Annotated[Float64, MAX_SEGMENTS]  # the sum over the segment's own tendons
    softening_m: Annotated[Float64, MAX_SEGMENTS]  # stiffness lost per tension, since tendons are straight in a gap
    max_moment_nm: Annotated[Float64, MAX_SEGMENTS, DIRECTION_COUNT]  # of its own tendons, by direction from +x
    marker_offset_m: Float64
    max_bend_rad: Float64
    insertion_range_m: Annotated[Float64, 2]
    # The elastic bends are an affine function of the joints, of gravity's moments and of the squared bends.
    bend_offset: Annotated[Float64, MAX_BENDS]
    bend_per_joint: Annotated[Float64, MAX_BENDS, MAX_BENDS]
    bend_per_moment: Annotated[Float64, MAX_BENDS, MAX_BENDS]
    bend_per_square: Annotated[Float64, MAX_BENDS, MAX_SEGMENTS]
    cubic_gain: Annotated[Float64, MAX_SEGMENTS]
    hysteresis_gains: Annotated[Float64, MAX_SEGMENTS, len(PLAY_RADII_RAD)]
    gravity_factor: Float64  # on the deflection, not on `moments_nm`
    root_m: Annotated[Float64, 3]
    root_attitude: Annotated[Float64, 4]
    tip_offset_m: Annotated[Float64, 3]  # in the tip's frame
    # An input, which may change at any time.
    gravity_m_s2: Annotated[Float64, 3]
    # Outputs of `update_shape`.
    joints: Annotated[Float64, MAX_JOINTS]
    tip_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]  # x, y, z, w
    marker_m: Annotated[Float64, 3]
    moments_nm: Annotated[Float64, MAX_BENDS]  # of all tendons in each segment, at rest
    # Outputs of `update_jacobian` and `update_backbone`.
    jacobian: Annotated[Float64, 6, MAX_JOINTS]  # the tip's linear and angular velocity per joint rate
    backbone_m: Annotated[Float64, MAX_SEGMENTS * POINTS_PER_SEGMENT + 1, 3]
    # The solver's state. Row 0 of `terms` has the elastic bends; the others, curvature times length.
    terms: Annotated[Float64, TERM_COUNT, MAX_BENDS]
    terms_per_joint: Annotated[Float64, MAX_BENDS, TERM_COUNT, MAX_BENDS]
    play_centres: Annotated[Float64, len(PLAY_RADII_RAD), MAX_BENDS]
    has_history: Bool
    compliance: Annotated[Float64, MAX_SEGMENTS]
    gravity_nm: Annotated[Float64, TERM_COUNT, MAX_BENDS]
    residual: Annotated[Float64, TERM_COUNT, MAX_BENDS]
    node_attitudes: Annotated[Float64, MAX_SEGMENTS, _NODE_COUNT, 4]
    node_tangents: Annotated[Float64, MAX_SEGMENTS, _NODE_COUNT, 3]
    saved_terms: Annotated[Float64, TERM_COUNT, MAX_BENDS]
    # The inverse's workspace.
    inverse_vectors: Annotated[Float64, 5, MAX_JOINTS]
    inverse_jacobian: Annotated[Float64, 3, MAX_JOINTS]
    inverse_system: Annotated[Float64, 4, 3]
    step_gains: Annotated[Float64, 2]
    has_null_budget: Bool
    null_budget: Float64  # the travel in the null space that remains, as a fraction of the joints' ranges


@kernel(_nrt=False)
def update_shape(shape: Shape, joints: Array) -> bool:
    """Compute the tip's pose and the holding moments at `joints`, and advance the hysteresis to there.

    Return False if there is no stable equilibrium or a joint is not finite. The outputs are then not valid.
    """
    converged = evaluate_shape(shape, joints)
    if converged:
        advance_hysteresis(shape)
    return converged


@kernel(_nrt=False)
def evaluate_shape(shape: Shape, joints: Array) -> bool:
    """As `update_shape`, for a direct move to `joints` that is not made: the hysteresis keeps its state."""
    bend_count = 2 * shape["segment_count"]
    for joint in range(bend_count):
        change_rad = joints[joint] - shape["joints"][joint]
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                shape["terms"][order, index] += shape["terms_per_joint"][joint, order, index] * change_rad
    for joint in range(shape["joint_count"]):
        shape["joints"][joint] = joints[joint]

    # Estimate the tension in each segment from the elastic moments, for the stiffness that it removes.
    tension_n = 0.0
    distal_nm = 0j
    for segment in range(shape["segment_count"] - 1, -1, -1):
        bend = complex(joints[2 * segment], joints[2 * segment + 1])
        stiffness_nm = shape["stiffness_nm"][segment]
        own_n = _TENSION_PER_MOMENT * abs(stiffness_nm * bend - distal_nm) / shape["tendon_radius_m"][segment]
        tension_n += shape["pretension_n"][segment] + own_n
        distal_nm = stiffness_nm * bend
        stiffness_nm = max(stiffness_nm - shape["softening_m"][segment] * tension_n, 0.5 * stiffness_nm)
        shape["compliance"][segment] = shape["gravity_factor"] / stiffness_nm
        shape["moments_nm"][2 * segment] = stiffness_nm * bend.real
        shape["moments_nm"][2 * segment + 1] = stiffness_nm * bend.imag

    converged = solve_equilibrium(shape)
    for joint in range(bend_count):
        for index in range(bend_count):
            shape["moments_nm"][joint] -= shape["bend_per_joint"][index, joint] * shape["gravity_nm"][0, index]
    if converged and math.isfinite(shape["tip_m"][2]):
        return True
    shape["terms"].fill(0.0)
    shape["joints"].fill(0.0)
    return False


@kernel(_nrt=False)
def advance_hysteresis(shape: Shape) -> None:
    """Make the last shape that was evaluated the start of the next move."""
    for segment in range(shape["segment_count"]):
        for operator in range(len(PLAY_RADII_RAD)):
            lag = _compute_lag(shape, segment, operator)
            shape["play_centres"][operator, 2 * segment] = shape["terms"][0, 2 * segment] - lag.real
            shape["play_centres"][operator, 2 * segment + 1] = shape["terms"][0, 2 * segment + 1] - lag.imag
    shape["has_history"] = True


@kernel(_nrt=False)
def update_jacobian(shape: Shape) -> None:
    """Compute `jacobian` at the last joints evaluated, by differences that start from the previous call's slopes."""
    bend_count = 2 * shape["segment_count"]
    tip_m = to_vector(shape["tip_m"])
    attitude = to_quaternion(shape["attitude"])
    terms = shape["terms"]
    saved = shape["saved_terms"]
    for order in range(TERM_COUNT):
        for index in range(bend_count):
            saved[order, index] = terms[order, index]
    for joint in range(bend_count):
        slopes = shape["terms_per_joint"][joint]
        joint_rad = shape["joints"][joint]
        shape["joints"][joint] = joint_rad + _DIFFERENCE_RAD
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                terms[order, index] += _DIFFERENCE_RAD * slopes[order, index]
        converged = solve_equilibrium(shape)
        shape["joints"][joint] = joint_rad
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                if converged:
                    slopes[order, index] = (terms[order, index] - saved[order, index]) / _DIFFERENCE_RAD
                terms[order, index] = saved[order, index]
        twist = subtract(to_vector(shape["tip_m"]), tip_m) + compute_rotation_vector(
            attitude, to_quaternion(shape["attitude"])
        )
        for row in range(6):
            shape["jacobian"][row, joint] = twist[row] / _DIFFERENCE_RAD
    if shape["joint_count"] > bend_count:
        shape["jacobian"][2, bend_count] = 1.0
    _integrate_backbone(shape)


@kernel(_nrt=False)
def update_backbone(shape: Shape) -> int:
    """Fill `backbone_m` with evenly spaced points of each segment, from the root to the tip, and return their count."""
    start_m = _get_root_position(shape)
    store_components(shape["backbone_m"][0], start_m)
    for segment in range(shape["segment_count"]):
        point_m = start_m
        for point in range(POINTS_PER_SEGMENT):
            point_m = start_m
            for node in range(_NODE_COUNT):
                weight_m = shape["length_m"][segment] * _POINT_WEIGHTS[point, node]
                point_m = add(point_m, to_vector(shape["node_tangents"][segment, node]), weight_m)
            store_components(shape["backbone_m"][1 + segment * POINTS_PER_SEGMENT + point], point_m)
        start_m = point_m
    return 1 + shape["segment_count"] * POINTS_PER_SEGMENT


@kernel(_nrt=False)
def solve_equilibrium(shape: Shape) -> bool:
    """Iterate `terms` to equilibrium, with Aitken's relaxation, which also converges for a heavy hanging rod."""
    bend_count = 2 * shape["segment_count"]
    terms = shape["terms"]
    relaxation = 1.0
    for iteration in range(_MAX_ITERATIONS):
        _integrate_backbone(shape)
        _integrate_gravity(shape)
        square = 0.0
        correlation = 0.0
        change_square = 0.0
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                if order == 0:
                    residual = _compute_elastic_bend(shape, index) - terms[0, index]
                else:
                    compliance = (2 * order + 1) * shape["compliance"][index // 2]
                    residual = compliance * shape["gravity_nm"][order, index] - terms[order, index]
                change = residual - shape["residual"][order, index]
                square += residual * residual
                correlation += shape["residual"][order, index] * change
                change_square += change * change
                shape["residual"][order, index] = residual
        if iteration > 0 and change_square > 0.0:
            relaxation = min(abs(relaxation * correlation / change_square), 4.0)
        if not math.isfinite(square):
            return False
        for order in range(TERM_COUNT):
            for index in range(bend_count):
                terms[order, index] += relaxation * shape["residual"][order, index]
        if square < _TOLERANCE_RAD**2:
            return True
    return False


@kernel(_nrt=False, forceinline=True)
def _compute_elastic_bend(shape: Shape, index: int) -> float:
    bend_rad = shape["bend_offset"][index]
    for other in range(2 * shape["segment_count"]):
        bend_rad += (
            shape["bend_per_joint"][index, other] * shape["joints"][other]
            + shape["bend_per_moment"][index, other] * shape["gravity_nm"][0, other]
            + shape["bend_per_square"][index, other // 2] * shape["terms"][0, other] ** 2
        )
    return bend_rad


@kernel(_nrt=False, forceinline=True)
def _compute_lag(shape: Shape, segment: int, operator: int) -> complex:
    """Return the elastic bend minus the output of a two-dimensional play operator."""
    if not shape["has_history"]:
        return 0j
    x_rad = shape["terms"][0, 2 * segment] - shape["play_centres"][operator, 2 * segment]
    y_rad = shape["terms"][0, 2 * segment + 1] - shape["play_centres"][operator, 2 * segment + 1]
    fraction = min(1.0, PLAY_RADII_RAD[operator] / math.sqrt(x_rad * x_rad + y_rad * y_rad + 1e-300))
    return complex(fraction * x_rad, fraction * y_rad)


@kernel(_nrt=False, forceinline=True)
def _get_root_position(shape: Shape) -> Vector:
    has_stage = shape["joint_count"] > 2 * shape["segment_count"]
    insertion_m = shape["joints"][2 * shape["segment_count"]] if has_stage else 0.0
    return add(to_vector(shape["root_m"]), (0.0, 0.0, 1.0), insertion_m)


@kernel(_nrt=False, forceinline=True)
def _compute_tangent(attitude: Quaternion) -> Vector:
    x, y, z, w = attitude
    return 2.0 * (x * z + y * w), 2.0 * (y * z - x * w), 1.0 - 2.0 * (x * x + y * y)


@kernel(_nrt=False)
def _integrate_backbone(shape: Shape) -> None:
    """Compute the attitude at each node, and the tip's pose, from `terms`."""
    terms = shape["terms"]
    attitude = to_quaternion(shape["root_attitude"])
    point_m = _get_root_position(shape)
    for segment in range(shape["segment_count"]):
        bend = complex(terms[0, 2 * segment], terms[0, 2 * segment + 1])
        bend *= 1.0 + shape["cubic_gain"][segment] * (bend.real**2 + bend.imag**2)
        for operator in range(len(PLAY_RADII_RAD)):
            if shape["hysteresis_gains"][segment, operator] != 0.0:
                bend -= shape["hysteresis_gains"][segment, operator] * _compute_lag(shape, segment, operator)
        previous_x = 0.0
        previous_y = 0.0
        for station in range(_NODE_COUNT + 2):
            step = max(station - 1, 0)
            x_curvature = bend.real
            y_curvature = bend.imag
            x_rad = bend.real * _STEP_BASIS[step, 0]
            y_rad = bend.imag * _STEP_BASIS[step, 0]
            for order in range(1, TERM_COUNT):
                x_curvature += _STATION_BASIS[station, order] * terms[order, 2 * segment]
                y_curvature += _STATION_BASIS[station, order] * terms[order, 2 * segment + 1]
                x_rad += _STEP_BASIS[step, order] * terms[order, 2 * segment]
                y_rad += _STEP_BASIS[step, order] * terms[order, 2 * segment + 1]
            twist_rad = _STEP_TWIST[step] * (previous_x * y_curvature - previous_y * x_curvature)
            previous_x = x_curvature
            previous_y = y_curvature
            if station == 0:
                continue
            attitude = compose_rotations(attitude, _convert_small_rotation((-y_rad, x_rad, twist_rad)))
            if step < _NODE_COUNT:
                tangent = _compute_tangent(attitude)
                point_m = add(point_m, tangent, shape["length_m"][segment] * _WEIGHTS[step])
                store_components(shape["node_attitudes"][segment, step], attitude)
                store_components(shape["node_tangents"][segment, step], tangent)
    point_m = add(point_m, rotate_vector(attitude, to_vector(shape["tip_offset_m"])), 1.0)
    store_components(shape["tip_m"], point_m)
    store_components(shape["attitude"], attitude)
    store_components(shape["marker_m"], add(point_m, _compute_tangent(attitude), shape["marker_offset_m"]))


@kernel(_nrt=False, forceinline=True)
def _convert_small_rotation(rotation_rad: Vector) -> Quaternion:
    """Return the quaternion of a rotation vector, by series that are right to 1e-7 up to 1 rad."""
    square = 0.25 * (rotation_rad[0] ** 2 + rotation_rad[1] ** 2 + rotation_rad[2] ** 2)
    x, y, z = scale(rotation_rad, 0.5 - square * (1 / 12 - square * (1 / 240 - square * (1 / 10080))))
    return x, y, z, 1.0 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720)))


@kernel(_nrt=False)
def _integrate_gravity(shape: Shape) -> None:
    """Compute gravity's generalised force on each term, from the first moment of the mass beyond each node."""
    gravity = to_vector(shape["gravity_m_s2"])
    shape["gravity_nm"].fill(0.0)
    beyond_kg_m = ZERO
    for segment in range(shape["segment_count"] - 1, -1, -1):
        end_kg_m = beyond_kg_m
        for node in range(_NODE_COUNT):
            node_kg_m = end_kg_m
            for other in range(_NODE_COUNT):
                load_kg = shape["end_load_kg"][segment] + shape["distributed_kg"][segment] * (1.0 - _NODES[other])
                lever_kg_m = scale(
                    to_vector(shape["node_tangents"][segment, other]), load_kg * shape["length_m"][segment]
                )
                node_kg_m = add(node_kg_m, lever_kg_m, _DISTAL_WEIGHTS[node, other])
                if other == node:
                    beyond_kg_m = add(beyond_kg_m, lever_kg_m, _WEIGHTS[node])
            node_from_base = invert_rotation(to_quaternion(shape["node_attitudes"][segment, node]))
            moment_nm = rotate_vector(node_from_base, cross(node_kg_m, gravity))
            for order in range(TERM_COUNT):
                weight = _WEIGHTS[node] * _STATION_BASIS[node + 1, order]
                shape["gravity_nm"][order, 2 * segment] += weight * moment_nm[1]
                shape["gravity_nm"][order, 2 * segment + 1] -= weight * moment_nm[0]
