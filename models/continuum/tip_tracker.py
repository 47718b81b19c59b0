"""The tip's estimated and desired poses, and the correction of a Cartesian goal by the measured tip.

A Cartesian goal is planned on the shape model, as nominal bends. The setpoint is those plus a correction, which moves
the model's tip by the opposite of the estimated bias. The bias does not depend on the correction, so no loop is closed
through the measurement's latency, and losing the measurement only leaves the estimate as it is.
"""

from typing import Annotated, TypedDict

import numpy as np

from ..geometry import (
    Quaternion,
    Vector,
    add,
    cross,
    dot,
    multiply_matrix,
    rotate_vector,
    scale,
    store_components,
    subtract,
    to_vector,
)
from ..kernel import Array, kernel
from ..record_fields import Bool, Float64, Int64, RecordArray, build_dtype
from .linear_shape import Components, LinearShape, extrapolate_pose, is_outdated, reset_linear_shape, set_components
from .link_algebra import Links, LinkVector, clear_vector, compute_max_distance, compute_max_magnitude
from .robot import MAX_LINK_COUNT, Robot
from .setpoint_filter import SetpointFilter
from .shape import Shape
from .tip_bias import TipBiasFilter, predict_bias, update_bias

_HISTORY_MS = 1024  # the maximum age of a measurement
_CORRECTION_RAD_S = 40.0  # the bandwidth with which the correction follows the bias
_MAX_CORRECTION_RAD = 0.3
_MAX_CORRECTION_SPEED_RAD_S = 0.15
_SINGULAR_FRACTION = 0.015  # of the robot's length: the correction fades where the tip moves less than this per rad
_MIN_SETTLING_S = 0.4  # for the robot to come to rest, and for measurements of that to arrive
_MAX_SETTLING_S = 3.0
_SETTLED_RAD = 0.001


class TipTracker(TypedDict):
    """Poses are the tip's, in the base frame, unless their names say otherwise."""

    link_count: Int64
    uses_measurements: Bool
    is_cartesian: Bool  # the setpoint includes `correction`
    world_from_base: Annotated[Float64, 3, 4]
    position_m: Annotated[Float64, 3]
    attitude: Annotated[Float64, 4]
    desired_m: Annotated[Float64, 3]
    desired_attitude: Annotated[Float64, 4]
    marker_world_m: Annotated[Float64, 3]  # by the shape model alone
    error_world_m: Annotated[Float64, 3]  # the last measurement less that; NaN before any
    bias_m: Annotated[Float64, 3]
    measurement_ns: Int64
    history_ms: Int64
    correction: LinkVector
    correction_rate: LinkVector
    correction_goal: LinkVector
    components: Components  # a workspace, for the setpoint
    bias_filter: TipBiasFilter
    measured_shape: LinearShape
    desired_shape: LinearShape
    history: Annotated[Float64, _HISTORY_MS, 3 + 2 * MAX_LINK_COUNT]  # `marker_world_m`, and the components


def pack_tip_tracker(robot: Robot, shape: Shape, world_from_base: Array, uses_measurements: bool) -> TipTracker:
    tracker: TipTracker = np.zeros(1, build_dtype(TipTracker))[0]
    tracker["link_count"] = robot.link_count
    tracker["uses_measurements"] = uses_measurements
    tracker["world_from_base"] = world_from_base
    tracker["bias_filter"]["component_count"] = robot.joint_count
    tracker["bias_filter"]["length_m"] = sum(segment.length_m for segment in robot.segments)
    for model in (tracker["measured_shape"], tracker["desired_shape"]):
        model["shape"] = shape
        model["stage_centre_m"] = robot.stage.centre_m if robot.stage else 0.0
    return tracker


@kernel
def reset_tip_tracker(tracker: TipTracker, stamp_ns: int) -> None:
    """Discard every measurement, so that a replay which starts here has the same state."""
    reset_linear_shape(tracker["measured_shape"])
    reset_linear_shape(tracker["desired_shape"])
    tracker["is_cartesian"] = False
    tracker["bias_filter"]["has_estimate"] = False
    tracker["bias_filter"]["rejection_count"] = 0
    clear_vector(tracker["correction"])
    clear_vector(tracker["correction_rate"])
    store_components(tracker["error_world_m"], (np.nan, np.nan, np.nan))
    tracker["history_ms"] = stamp_ns // 1_000_000 - 1
    tracker["measurement_ns"] = stamp_ns


@kernel
def set_bends(tracker: TipTracker, bend: Links, setpoints: RecordArray[SetpointFilter]) -> bool:
    """Set the inputs of both shapes. Return whether either is outdated, and so needs `solve_shape`."""
    for link in range(tracker["link_count"]):
        set_components(tracker["measured_shape"], link, bend[link])
        set_components(tracker["desired_shape"], link, setpoints[link]["bend"] - tracker["correction"][link])
    return is_outdated(tracker["measured_shape"]) or is_outdated(tracker["desired_shape"])


@kernel
def update_tip_estimate(tracker: TipTracker, stamp_ns: int, measurement_ns: int, measured_m: Array) -> None:
    """Update the estimate after `set_bends`. `measured_m` is the marker's last measured position in the world frame."""
    model = tracker["measured_shape"]
    components = model["next_components"]
    world_from_base = tracker["world_from_base"]
    position_m, attitude = extrapolate_pose(model, components)
    marker_m = add(position_m, rotate_vector(attitude, (0.0, 0.0, 1.0)), model["shape"]["marker_offset_m"])
    marker_m = add(multiply_matrix(world_from_base, marker_m), to_vector(world_from_base[:, 3]), 1.0)
    store_components(tracker["marker_world_m"], marker_m)

    now_ms = stamp_ns // 1_000_000
    for time_ms in range(max(tracker["history_ms"], now_ms - _HISTORY_MS) + 1, now_ms + 1):
        row = tracker["history"][time_ms % _HISTORY_MS]
        store_components(row, marker_m)
        for index in range(2 * tracker["link_count"]):
            row[3 + index] = components[index]
    tracker["history_ms"] = now_ms
    if measurement_ns > tracker["measurement_ns"] and 0 <= now_ms - measurement_ns // 1_000_000 < _HISTORY_MS:
        _add_measurement(tracker, measurement_ns, to_vector(measured_m))
    bias_m = predict_bias(tracker["bias_filter"], components)
    store_components(tracker["bias_m"], bias_m)
    _store_pose(tracker["position_m"], tracker["attitude"], add(position_m, bias_m, 1.0), attitude)


@kernel
def _add_measurement(tracker: TipTracker, measurement_ns: int, measured_m: Vector) -> None:
    row = tracker["history"][measurement_ns // 1_000_000 % _HISTORY_MS]
    error_m = subtract(measured_m, to_vector(row))
    tracker["measurement_ns"] = measurement_ns
    store_components(tracker["error_world_m"], error_m)
    if tracker["uses_measurements"]:
        axes = tracker["world_from_base"]
        bias_m = (
            dot(to_vector(axes[:, 0]), error_m),
            dot(to_vector(axes[:, 1]), error_m),
            dot(to_vector(axes[:, 2]), error_m),
        )
        update_bias(tracker["bias_filter"], measurement_ns, row[3:], bias_m)


@kernel
def update_desired_tip(tracker: TipTracker, setpoints: RecordArray[SetpointFilter]) -> None:
    """Set the desired pose: the shape model's at the setpoint, less the correction if the goal is Cartesian."""
    position_m, attitude = _evaluate_nominal_pose(tracker, setpoints)
    if tracker["bias_filter"]["has_estimate"] and not tracker["is_cartesian"]:
        _set_setpoint_components(tracker, setpoints, 0.0)
        position_m, attitude = extrapolate_pose(tracker["measured_shape"], tracker["components"])
    _store_pose(tracker["desired_m"], tracker["desired_attitude"], position_m, attitude)


@kernel
def _evaluate_nominal_pose(tracker: TipTracker, setpoints: RecordArray[SetpointFilter]) -> tuple[Vector, Quaternion]:
    """Return the model's pose at the setpoint less the correction."""
    _set_setpoint_components(tracker, setpoints, 1.0)
    return extrapolate_pose(tracker["desired_shape"], tracker["components"])


@kernel
def update_correction(tracker: TipTracker, setpoints: RecordArray[SetpointFilter], dt_s: float) -> None:
    """Move `correction` toward the smallest with which the estimated tip at the setpoint is the nominal one.

    It is kept current during joint goals too, so that a Cartesian goal starts from where the tip is.
    """
    if not tracker["bias_filter"]["has_estimate"]:
        return
    link_count = tracker["link_count"]
    correction = tracker["correction"]
    goal = tracker["correction_goal"]
    jacobian = tracker["measured_shape"]["jacobian"]
    shift_m = subtract(_evaluate_nominal_pose(tracker, setpoints)[0], to_vector(tracker["bias_m"]))
    _set_setpoint_components(tracker, setpoints, 0.0)
    shift_m = subtract(shift_m, extrapolate_pose(tracker["measured_shape"], tracker["components"])[0])
    damping_m2 = (_SINGULAR_FRACTION * tracker["bias_filter"]["length_m"]) ** 2
    gram = ((damping_m2, 0.0, 0.0), (0.0, damping_m2, 0.0), (0.0, 0.0, damping_m2))
    for joint in range(2 * link_count):
        column = to_vector(jacobian[joint])
        shift_m = add(shift_m, column, correction[joint // 2].imag if joint % 2 else correction[joint // 2].real)
        gram = add(gram[0], column, column[0]), add(gram[1], column, column[1]), add(gram[2], column, column[2])
    # A second damped solution, of the first one's residual, removes most of the damping's error.
    weights = solve_symmetric(gram, shift_m)
    weights = add(weights, solve_symmetric(gram, weights), damping_m2)
    for link in range(link_count):
        goal[link] = complex(
            dot(to_vector(jacobian[2 * link]), weights), dot(to_vector(jacobian[2 * link + 1]), weights)
        )
    goal_scale = _MAX_CORRECTION_RAD / max(compute_max_magnitude(goal, link_count), _MAX_CORRECTION_RAD)
    for link in range(link_count):
        goal[link] *= goal_scale
    distance_rad = compute_max_distance(goal, correction, link_count)
    rate = min(
        _CORRECTION_RAD_S / (1.0 + _CORRECTION_RAD_S * dt_s), _MAX_CORRECTION_SPEED_RAD_S / (distance_rad + 1e-12)
    )
    for link in range(link_count):
        tracker["correction_rate"][link] = rate * (goal[link] - correction[link])
        correction[link] += dt_s * tracker["correction_rate"][link]


@kernel
def has_correction_settled(tracker: TipTracker, time_past_end_s: float) -> bool:
    """Return whether a goal whose trajectory ended `time_past_end_s` ago needs no more correction."""
    if not tracker["bias_filter"]["has_estimate"] or time_past_end_s > _MAX_SETTLING_S:
        return True
    distance_rad = compute_max_distance(tracker["correction_goal"], tracker["correction"], tracker["link_count"])
    return time_past_end_s > _MIN_SETTLING_S and distance_rad < _SETTLED_RAD


@kernel
def solve_symmetric(rows: tuple[Vector, Vector, Vector], vector: Vector) -> Vector:
    solution = add(scale(cross(rows[1], rows[2]), vector[0]), cross(rows[2], rows[0]), vector[1])
    return scale(add(solution, cross(rows[0], rows[1]), vector[2]), 1.0 / dot(rows[0], cross(rows[1], rows[2])))


@kernel
def _set_setpoint_components(
    tracker: TipTracker, setpoints: RecordArray[SetpointFilter], correction_factor: float
) -> None:
    for link in range(tracker["link_count"]):
        bend = setpoints[link]["bend"] - correction_factor * tracker["correction"][link]
        tracker["components"][2 * link] = bend.real
        tracker["components"][2 * link + 1] = bend.imag


@kernel
def _store_pose(position_field: Array, attitude_field: Array, position_m: Vector, attitude: Quaternion) -> None:
    store_components(position_field, position_m)
    store_components(attitude_field, attitude)
