"""The inverse of the shape model: the joints that put the tip at a point.

Of all such joints, it converges to those nearest to straight and to the middle of the insertion's travel, so a closed
path of the tip is a closed path of the joints. It iterates on unbounded coordinates, which map into the joint limits.
"""

import enum
import math

from ..cholesky import factorise_cholesky, solve_cholesky
from ..geometry import Vector, norm, store_components, subtract, to_vector
from ..kernel import Array, kernel
from .shape import DIRECTION_COUNT, Shape, evaluate_shape, update_jacobian

TOLERANCE_M = 2e-5
MAX_TENSION_FRACTION = 0.8
"""Of the tendons' moment. The rest is for model error and motion."""

_STEP_TOLERANCE = 1e-6
_MAX_STEP = 0.3
_MAX_COORDINATE = 6.0  # within 0.02 % of a joint's limit
_MIN_DAMPING = 1e-4  # times the robot's length
_ERROR_DAMPING = 0.1  # times the error and the robot's length, for the curvature that Gauss-Newton omits
_MIN_GAIN = 0.01
_NULL_STEP_ERROR_M = 0.002  # beyond this error, the null step fades, so that an unreachable target is approached
_STALLED_STEP = 1e-4
_SYMMETRY_BREAK = 0.05


class InverseStatus(enum.IntEnum):
    REACHED = 0
    UNREACHABLE = 1
    """The joints are those of the nearest point that was found."""
    TENSION_LIMIT = 2
    """The joints reach the target, but need more than `MAX_TENSION_FRACTION` of the tendons' moment."""
    NO_EQUILIBRIUM = 3


@kernel(_nrt=False)
def compute_tension_fraction(shape: Shape) -> float:
    """Return the largest fraction of a segment's available tendon moment that the last shape evaluated needs."""
    fraction = 0.0
    distal_nm = 0j
    for segment in range(shape["segment_count"] - 1, -1, -1):
        moment_nm = complex(shape["moments_nm"][2 * segment], shape["moments_nm"][2 * segment + 1])
        own_nm = moment_nm - distal_nm
        distal_nm = moment_nm
        index = math.floor(math.atan2(own_nm.imag, own_nm.real) / math.tau * DIRECTION_COUNT)
        available_nm = shape["max_moment_nm"][segment]
        fraction = max(
            fraction,
            abs(own_nm) / min(available_nm[index % DIRECTION_COUNT], available_nm[(index + 1) % DIRECTION_COUNT]),
        )
    return fraction


@kernel(_nrt=False)
def solve_inverse(shape: Shape, target_m: Array, joints: Array, max_iterations: int) -> int:
    """Move `joints` from their initial values toward the solution for `target_m`, and return an `InverseStatus`.

    `shape` is left at the result, with the state of its hysteresis unchanged. A moving target needs one or two
    iterations per call; a distant one up to 200.
    """
    coordinates = shape["inverse_vectors"][0]
    _convert_to_coordinates(shape, joints, coordinates)
    if not (math.isfinite(norm(to_vector(target_m))) and _evaluate_coordinates(shape, coordinates, joints)):
        return InverseStatus.NO_EQUILIBRIUM.value
    for _ in range(max_iterations):
        error_m = subtract(to_vector(target_m), to_vector(shape["tip_m"]))
        update_jacobian(shape)
        step_size = _step_coordinates(shape, coordinates, error_m)
        # On the straight robot's axis, no joint moves the tip toward a target that a bent robot can reach.
        is_stalled = step_size < _STALLED_STEP and error_m[2] < -TOLERANCE_M and shape["segment_count"] > 1
        if is_stalled and math.hypot(coordinates[0], coordinates[1]) + abs(coordinates[2]) < 0.2 * _SYMMETRY_BREAK:
            coordinates[0] -= 0.5 * _SYMMETRY_BREAK
            coordinates[2] += _SYMMETRY_BREAK
            step_size = _SYMMETRY_BREAK
        if not _evaluate_coordinates(shape, coordinates, joints):
            return InverseStatus.NO_EQUILIBRIUM.value
        if step_size < _STEP_TOLERANCE:
            break
    if norm(subtract(to_vector(target_m), to_vector(shape["tip_m"]))) > TOLERANCE_M:
        return InverseStatus.UNREACHABLE.value
    if compute_tension_fraction(shape) > MAX_TENSION_FRACTION:
        return InverseStatus.TENSION_LIMIT.value
    return InverseStatus.REACHED.value


@kernel(_nrt=False, forceinline=True)
def _compute_saturation(magnitude: float) -> float:
    """Return the fraction of its limit at which a joint is, over the `magnitude` of its coordinates."""
    return 1.0 / math.sqrt(math.sqrt(1.0 + magnitude**4))


@kernel(_nrt=False)
def _convert_to_coordinates(shape: Shape, joints: Array, coordinates: Array) -> None:
    bend_count = 2 * shape["segment_count"]
    low_m, high_m = shape["insertion_range_m"]
    for joint in range(shape["joint_count"]):
        if joint < bend_count:
            fraction = joints[joint] / shape["max_bend_rad"]
            magnitude = math.hypot(joints[joint], joints[joint ^ 1]) / shape["max_bend_rad"]
        else:
            fraction = (2.0 * joints[joint] - low_m - high_m) / (high_m - low_m)
            magnitude = abs(fraction)
        coordinates[joint] = fraction / max(1.0 - magnitude**4, (magnitude / _MAX_COORDINATE) ** 4) ** 0.25


@kernel(_nrt=False, forceinline=True)
def _get_partner(shape: Shape, values: Array, joint: int) -> float:
    """Return the other component of the bend that `joint` belongs to, or 0 for the insertion."""
    return values[joint ^ 1] if joint < 2 * shape["segment_count"] else 0.0


@kernel(_nrt=False, forceinline=True)
def _get_half_range(shape: Shape, joint: int) -> float:
    if joint < 2 * shape["segment_count"]:
        return shape["max_bend_rad"]
    return 0.5 * (shape["insertion_range_m"][1] - shape["insertion_range_m"][0])


@kernel(_nrt=False)
def _evaluate_coordinates(shape: Shape, coordinates: Array, joints: Array) -> bool:
    for joint in range(shape["joint_count"]):
        saturation = _compute_saturation(math.hypot(coordinates[joint], _get_partner(shape, coordinates, joint)))
        joints[joint] = _get_half_range(shape, joint) * saturation * coordinates[joint]
        if joint == 2 * shape["segment_count"]:
            joints[joint] += shape["insertion_range_m"][0] + _get_half_range(shape, joint)
    return evaluate_shape(shape, joints)


@kernel(_nrt=False)
def _step_coordinates(shape: Shape, coordinates: Array, error_m: Vector) -> float:
    """Take a damped Gauss-Newton step, and one toward zero in the Jacobian's null space. Return the step's norm."""
    joint_count = shape["joint_count"]
    jacobian = shape["inverse_jacobian"]
    for joint in range(joint_count):
        partner = _get_partner(shape, coordinates, joint)
        square = coordinates[joint] ** 2 + partner**2
        slope = _get_half_range(shape, joint) * _compute_saturation(math.sqrt(square))
        for row in range(3):
            column = shape["jacobian"][row, joint]
            radial = column * coordinates[joint] + _get_partner(shape, shape["jacobian"][row], joint) * partner
            jacobian[row, joint] = slope * (column - radial * coordinates[joint] * square / (1.0 + square**2))

    length_m = shape["length_m"].sum() * shape["max_bend_rad"]
    min_damping_m2 = (_MIN_DAMPING * length_m) ** 2
    step = shape["inverse_vectors"][1]
    null_step = shape["inverse_vectors"][2]
    previous_null_step = shape["inverse_vectors"][3]
    previous_step = shape["inverse_vectors"][4]
    error_damping_m2 = _ERROR_DAMPING * norm(error_m) * length_m * shape["max_bend_rad"] / shape["step_gains"][0]
    _apply_pseudoinverse(shape, error_m, min_damping_m2 + error_damping_m2, step)
    _adapt_gain(shape, 0, step, previous_step)
    x_m = 0.0
    y_m = 0.0
    z_m = 0.0
    for joint in range(joint_count):
        x_m += jacobian[0, joint] * coordinates[joint]
        y_m += jacobian[1, joint] * coordinates[joint]
        z_m += jacobian[2, joint] * coordinates[joint]
    _apply_pseudoinverse(shape, (x_m, y_m, z_m), min_damping_m2, null_step)

    null_square = 0.0
    for joint in range(joint_count):
        null_step[joint] = null_step[joint] - coordinates[joint] if joint_count > 3 else 0.0
        null_square += null_step[joint] ** 2
    _adapt_gain(shape, 1, null_step, previous_null_step)
    null_gain = min(shape["step_gains"][1], 0.3 * _MAX_STEP / math.sqrt(null_square + 1e-300))
    null_gain /= 1.0 + (norm(error_m) / _NULL_STEP_ERROR_M) ** 2
    if shape["has_null_budget"]:
        null_gain = min(null_gain, max(shape["null_budget"], 0.0) / math.sqrt(null_square + 1e-300))
        shape["null_budget"] -= null_gain * math.sqrt(null_square)

    step_square = 0.0
    for joint in range(joint_count):
        step[joint] += null_gain * null_step[joint]
        step_square += step[joint] ** 2
    step_size = math.sqrt(step_square)
    for joint in range(joint_count):
        coordinates[joint] += step[joint] * min(1.0, _MAX_STEP / (step_size + 1e-300))
    return step_size


@kernel(_nrt=False)
def _apply_pseudoinverse(shape: Shape, vector_m: Vector, damping_m2: float, result: Array) -> None:
    jacobian = shape["inverse_jacobian"]
    system = shape["inverse_system"]
    for row in range(3):
        for column in range(row + 1):
            system[row, column] = damping_m2 if row == column else 0.0
            for joint in range(shape["joint_count"]):
                system[row, column] += jacobian[row, joint] * jacobian[column, joint]
    multipliers = system[3]
    store_components(multipliers, vector_m)
    factorise_cholesky(system, 3)
    solve_cholesky(system, multipliers, 3)
    for joint in range(shape["joint_count"]):
        result[joint] = 0.0
        for row in range(3):
            result[joint] += jacobian[row, joint] * multipliers[row]


@kernel(_nrt=False)
def _adapt_gain(shape: Shape, index: int, step: Array, previous_step: Array) -> None:
    """Halve `step_gains[index]` if `step` reverses, as it does where curvature makes it overshoot. Else raise it."""
    correlation = 0.0
    for joint in range(shape["joint_count"]):
        correlation += step[joint] * previous_step[joint]
        previous_step[joint] = step[joint]
    gain = shape["step_gains"][index] * (0.5 if correlation < 0.0 else 1.2)
    shape["step_gains"][index] = min(max(gain, _MIN_GAIN), 1.0)
