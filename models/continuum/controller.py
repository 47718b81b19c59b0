"""The control law of every link.

Each tick calls `update_observer`, `set_tracking_reference` for each link, and `compute_moment`.

    u = G + M·θ̈d + C·θ̇d + friction − disturbance + feedback

The feedback comes from a network, a plug-in or the SDRE. The other terms are the same for all three.
"""

import cmath
import math
from enum import IntEnum
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import kernel
from ..network.program import Program
from ..record_fields import Bool, Complex128, Float64, Int64, build_dtype
from .chain_riccati import SOLVER_SIZE, ChainRiccati, apply_chain_gain, pack_chain_riccati, update_chain_gain
from .link_algebra import Links, LinkScalars, LinkVector, clear_vector, compute_max_magnitude, copy_vector, multiply_row
from .observer import Observer, pack_observer, reset_observer
from .planar_algebra import flush_to_zero, load_matrix, transform_vector
from .riccati import compute_riccati_gains
from .robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, Robot
from .routing import MotorScalars, TendonRouting, compute_link_moments, compute_winding, pack_routing
from .setpoint_filter import FeedbackSource
from .student import compute_student_feedback
from .tuning import ControllerTuning

ERROR_LIMIT_RAD = 0.05  # growth in error at which a network or plug-in falls back to the SDRE
RECOVERY_DELAY_S = 0.25  # a network resumes after its inputs have been in range for this long
_MAX_FEEDBACK_FACTOR = 20.0  # feedback above this multiple of the tendons' maximum moment is invalid
_MIN_STAGE_GAIN_FRACTION = 0.15  # of the proportional gain: at low gain, a stage has no stiffness of its own
SLIDING_M_S = 1e-4


class FallbackReason(IntEnum):
    NONE = 0
    OUT_OF_RANGE = 1  # the only reason that clears automatically
    INVALID_OUTPUT = 2
    GROWING_ERROR = 3
    RAISED = 4
    OVERRAN = 5


class ControllerState(TypedDict):
    link_count: Int64
    weights: Annotated[Float64, 3]
    transfer_decay_rad_s: Float64
    proportional_gain_nm: Float64
    max_feedback_nm: Float64
    mode_stiffness_nm: LinkScalars  # of the straight robot, with gravity
    damping_rad_s: LinkScalars  # the derivative gain over the inertia
    has_friction: Bool
    sliding_m_s: Float64  # friction is fed forward in full from about this tendon speed
    friction_error_rad_s: Float64  # that speed is the setpoint's, less this times the error
    excitation: Complex128  # a small excitation added to each segment's moment, as a bend in rad
    error: LinkVector
    error_rate: LinkVector
    goal_acceleration: LinkVector
    # Feedback source selection.
    requested_source: Int64
    source: Int64
    fallback_reason: Int64
    in_range_s: Float64
    min_error_rad: Float64
    # The interface of a network or plug-in, in which the stage has m and N: bend, rate, error and error rate.
    external_inputs: Annotated[Complex128, 4, MAX_LINK_COUNT]
    external_moment: LinkVector  # a plug-in's is set before `compute_moment`
    external_in_range: Bool
    feedback: LinkVector
    transfer_offset: LinkVector
    moment: LinkVector  # the output
    # The workspace.
    next_moment: LinkVector
    modal_moment: LinkVector
    elastic_moment: LinkVector
    observer: Observer
    routing: TendonRouting
    friction_n: MotorScalars
    sliding_n: MotorScalars
    riccati: ChainRiccati


def pack_controller(robot: Robot, tuning: ControllerTuning) -> ControllerState:
    controller: ControllerState = np.zeros(1, build_dtype(ControllerState, matrix_size=SOLVER_SIZE))[0]
    controller["link_count"] = robot.link_count
    controller["observer"] = pack_observer(robot, tuning)
    controller["routing"] = pack_routing(robot, tuning.pretensions_n, tuning.max_tension_n)
    controller["riccati"] = pack_chain_riccati(tuning)
    controller["weights"] = tuning.weights
    controller["mode_stiffness_nm"][: robot.segment_count] = tuning.mode_stiffness_nm
    if robot.stage:
        controller["mode_stiffness_nm"][robot.segment_count] = _MIN_STAGE_GAIN_FRACTION * tuning.proportional_gain_nm
    controller["proportional_gain_nm"] = tuning.proportional_gain_nm
    controller["damping_rad_s"][: robot.link_count] = [link.damping_rad_s for link in tuning.link_tunings]
    controller["transfer_decay_rad_s"] = 2 * math.tau * tuning.bandwidth_hz
    controller["friction_n"][: robot.tendons] = robot.motor_friction_nm / robot.spool_radius_m
    controller["friction_n"][robot.tendons] = robot.stage_friction_n
    controller["has_friction"] = controller["friction_n"].any()
    controller["sliding_m_s"] = SLIDING_M_S
    total_arm_m = sum(segment.tendon_radius_m for segment in robot.segments)
    controller["max_feedback_nm"] = _MAX_FEEDBACK_FACTOR * tuning.max_tension_n * total_arm_m
    return controller


@kernel(inline="always")
def reset_controller(controller: ControllerState, encoder_bend: Links, applied_nm: Links) -> None:
    """Reset the estimate to rest at `encoder_bend`, in equilibrium with `applied_nm`."""
    reset_observer(controller["observer"], encoder_bend, applied_nm)
    controller["riccati"]["has_solution"] = False
    begin_bumpless_transfer(controller, applied_nm)


@kernel
def begin_bumpless_transfer(controller: ControllerState, applied_nm: Links) -> None:
    """Make the next `compute_moment` start from `applied_nm`."""
    clear_vector(controller["transfer_offset"])
    copy_vector(controller["moment"], applied_nm, controller["link_count"])
    controller["source"] = FeedbackSource.NONE
    controller["min_error_rad"] = math.inf
    controller["in_range_s"] = 0.0


@kernel
def set_tracking_reference(
    controller: ControllerState, link: int, goal: complex, rate: complex, acceleration: complex
) -> None:
    observer = controller["observer"]
    controller["error"][link] = observer["bend"][link] - goal
    controller["error_rate"][link] = observer["rate"][link] - rate
    observer["goal_rate"][link] = rate
    controller["goal_acceleration"][link] = acceleration


@kernel
def fill_external_inputs(controller: ControllerState) -> None:
    routing = controller["routing"]
    inputs = controller["external_inputs"]
    for link in range(controller["link_count"]):
        is_stage = link == routing["segment_count"]
        unit = STAGE_M_PER_RAD if is_stage else 1.0
        inputs[0, link] = unit * controller["observer"]["bend"][link] + is_stage * routing["stage_centre_m"]
        inputs[1, link] = unit * controller["observer"]["rate"][link]
        inputs[2, link] = unit * controller["error"][link]
        inputs[3, link] = unit * controller["error_rate"][link]


@kernel
def compute_holding_moment(controller: ControllerState, error: Links, offset_nm: float, moment: Links) -> None:
    """Set `moment` to (H − `offset_nm`)·`error`. In each mode, H is the greater of the gain and the stiffness."""
    link_count = controller["link_count"]
    riccati = controller["riccati"]
    gain_nm = controller["observer"]["gain_fraction"] ** 2 * controller["proportional_gain_nm"]
    for mode in range(link_count):
        stiffness_nm = max(controller["mode_stiffness_nm"][mode], gain_nm) - offset_nm
        controller["modal_moment"][mode] = stiffness_nm * multiply_row(riccati["shapes"], error, mode, link_count)
    for link in range(link_count):
        moment[link] = multiply_row(riccati["shapes_transposed"], controller["modal_moment"], link, link_count)


@kernel
def compute_damping_moment(controller: ControllerState, error_rate: Links, link: int) -> complex:
    """Return the derivative term of `link` at the designed bandwidth."""
    mass = controller["observer"]["model"]["mass"]
    return -controller["damping_rad_s"][link] * multiply_row(mass, error_rate, link, controller["link_count"])


@kernel
def compute_moment(controller: ControllerState, network_program: Program, dt_s: float) -> None:
    """Set `moment`. A failed source falls back within this call: to the SDRE, and then to a hold."""
    link_count = controller["link_count"]
    observer = controller["observer"]
    model = observer["model"]
    moment = controller["next_moment"]
    source = _compute_feedback(controller, network_program, dt_s)
    if controller["has_friction"]:
        _compute_friction_moment(controller)
    # Cancelling a stiff backbone with a wrong model is unstable, so stiffness above the gain is not cancelled.
    fraction = observer["gain_fraction"]
    elastic_moment = controller["elastic_moment"]
    compute_holding_moment(
        controller, controller["error"], fraction**2 * controller["proportional_gain_nm"], elastic_moment
    )
    for link in range(link_count):
        moment[link] = controller["excitation"] if link < model["segment_count"] else 0j
    if controller["excitation"] != 0j:
        compute_holding_moment(controller, moment, 0.0, moment)
    is_finite = True
    for link in range(link_count):
        # At a fraction f of the bandwidth, the proportional gain is f² of the design's and the derivative gain f.
        damping = compute_damping_moment(controller, controller["error_rate"], link)
        moment[link] += (
            model["restoring"][link]
            + multiply_row(model["mass"], controller["goal_acceleration"], link, link_count)
            + multiply_row(model["coriolis"], observer["goal_rate"], link, link_count)
            + observer["friction"][link]
            - observer["disturbance"][link]
            + fraction**2 * controller["feedback"][link]
            + fraction * (1.0 - fraction) * damping
            - elastic_moment[link]
        )
        is_finite &= cmath.isfinite(moment[link])
    if not is_finite:
        _hold_moment(controller)
        return

    # Bumpless transfer: a new source starts from the last moment, and the offset decays.
    offset = controller["transfer_offset"]
    for link in range(link_count):
        offset[link] = flush_to_zero(offset[link] * (1.0 / (1.0 + controller["transfer_decay_rad_s"] * dt_s)))
        if source != controller["source"]:
            offset[link] = controller["moment"][link] - moment[link]
        controller["moment"][link] = moment[link] + offset[link]
    controller["source"] = source


@kernel
def _hold_moment(controller: ControllerState) -> None:
    observer = controller["observer"]
    for link in range(controller["link_count"]):
        holding_nm = observer["model"]["restoring"][link] - observer["steady_disturbance"][link]
        if controller["source"] != FeedbackSource.HOLD and cmath.isfinite(holding_nm):
            controller["moment"][link] = holding_nm
    controller["source"] = FeedbackSource.HOLD


@kernel(inline="always")
def _compute_feedback(controller: ControllerState, network_program: Program, dt_s: float) -> int:
    """Set `feedback`, and return its `FeedbackSource`."""
    model = controller["observer"]["model"]
    link_count = controller["link_count"]
    feedback = controller["feedback"]
    if (
        controller["requested_source"] != FeedbackSource.SDRE
        and controller["fallback_reason"] <= FallbackReason.OUT_OF_RANGE
    ):
        if controller["requested_source"] == FeedbackSource.NETWORK:
            fill_external_inputs(controller)
            controller["external_in_range"] = compute_student_feedback(
                network_program,
                controller["external_inputs"],
                model["segment_count"] + link_count,
                controller["external_moment"],
            )
        for link in range(link_count):
            feedback[link] = controller["external_moment"][link] * (
                1.0 if link < model["segment_count"] else STAGE_M_PER_RAD
            )
        _update_fallback_reason(controller, dt_s)
        if controller["fallback_reason"] == FallbackReason.NONE:
            return int(controller["requested_source"])
    compute_sdre_feedback(controller)
    return FeedbackSource.SDRE.value


@kernel(inline="always")
def compute_sdre_feedback(controller: ControllerState) -> None:
    """Set `feedback` to −K·(e, ė), or to NaN if the Riccati equation has no solution. One link has a closed form."""
    model = controller["observer"]["model"]
    error = controller["error"]
    error_rate = controller["error_rate"]
    weights = controller["weights"]
    if controller["link_count"] == 1:
        kp, kd = compute_riccati_gains(
            load_matrix(model["mass"]), load_matrix(model["coriolis"]), weights[0], weights[1], weights[2]
        )
        controller["feedback"][0] = -transform_vector(kp, error[0]) - transform_vector(kd, error_rate[0])
    elif update_chain_gain(controller["riccati"], model["mass"], model["coriolis"]):
        apply_chain_gain(controller["riccati"], error, error_rate, controller["feedback"])
    else:
        controller["feedback"][0] = np.nan


@kernel
def _update_fallback_reason(controller: ControllerState, dt_s: float) -> None:
    in_range = controller["external_in_range"]
    error_rad = compute_max_magnitude(controller["error"], controller["link_count"])
    controller["in_range_s"] = controller["in_range_s"] + dt_s if in_range else 0.0
    if not in_range:
        controller["fallback_reason"] = FallbackReason.OUT_OF_RANGE
        controller["min_error_rad"] = math.inf
    elif not compute_max_magnitude(controller["feedback"], controller["link_count"]) <= controller["max_feedback_nm"]:
        controller["fallback_reason"] = FallbackReason.INVALID_OUTPUT
    elif error_rad > 1.5 * controller["min_error_rad"] + ERROR_LIMIT_RAD:
        controller["fallback_reason"] = FallbackReason.GROWING_ERROR
    elif controller["fallback_reason"] == FallbackReason.NONE or controller["in_range_s"] >= RECOVERY_DELAY_S:
        controller["fallback_reason"] = FallbackReason.NONE
        controller["min_error_rad"] = min(controller["min_error_rad"], error_rad)


@kernel
def _compute_friction_moment(controller: ControllerState) -> None:
    """Set the friction feed-forward from the desired rate, since the measured rate would feed back noise."""
    routing = controller["routing"]
    sliding_n = controller["sliding_n"]
    observer = controller["observer"]
    rate = controller["modal_moment"]
    for link in range(controller["link_count"]):
        closing_rate = observer["gain_fraction"] ** 2 * controller["friction_error_rad_s"] * controller["error"][link]
        rate[link] = observer["goal_rate"][link] - closing_rate
    compute_winding(routing, rate, sliding_n)
    for motor in range(routing["motor_count"]):
        speed = sliding_n[motor]
        sliding_n[motor] = (
            controller["friction_n"][motor] * speed / math.sqrt(speed * speed + controller["sliding_m_s"] ** 2)
        )
    compute_link_moments(routing, sliding_n, controller["observer"]["friction"])
