"""The working state that the continuum loop's kernels share. Its layout is the same for every rig."""

import math
from typing import Annotated, TypedDict

import numpy as np

from ....configs.continuum import Continuum
from ....hal.records import allocate_record
from ....hal.tendon_rig import (
    build_tip_tracker,
    compute_count_rad,
    compute_link_limits,
    compute_metres_per_count,
    compute_relax_compliance,
    compute_relax_speeds_rad_s,
    get_delay_s,
    load_tendon_calibration,
)
from ....models.continuum.chain_riccati import SOLVER_SIZE
from ....models.continuum.controller import ControllerState, pack_controller
from ....models.continuum.gain_schedule import GainSchedule, pack_gain_schedule
from ....models.continuum.link_algebra import LinkMatrix, LinkScalars, LinkVector, expand_to_planes
from ....models.continuum.robot import MAX_LINK_COUNT, Robot
from ....models.continuum.routing import MAX_MOTOR_COUNT, MotorScalars
from ....models.continuum.setpoint_filter import SetpointFilter
from ....models.continuum.stability import build_planar_models
from ....models.continuum.tip_tracker import TipTracker
from ....models.continuum.tuning import ControllerTuning
from ....models.record_fields import Bool, Float64, Int32, Int64, RecordArray, build_dtype

_MIN_SAMPLE_TIMEOUT_S = 0.0045
_MAX_SAMPLE_TIMEOUT_S = 0.009
_SLEW_SPEED_FRACTION = 0.4  # of the speed limit: the backbone's response to a ramp can peak at twice the ramp's speed
_RELAX_SPEED_FRACTION = 0.68  # of the relax speed limit, which leaves margin for tracking error
# The fractions of the speed and acceleration limits that moves and streams use. The rest is for tracking error.
_PLANNED_FRACTION = 0.95
_ROD_PLANNED_FRACTION = 0.88  # where the rod's higher modes limit the gain
_BREAKAWAY_S = 0.05
_STAGE_PROBE_S = 0.01  # in which the probe's force rises by the stage's friction plus `_STAGE_PROBE_N`
_STAGE_PROBE_N = 2.0
_MIN_FROZEN_SPEED_RAD_S = 0.2  # below it, stiction can stop a spool just as abruptly
FROZEN_COUNTS = 2.0
"""Encoders have frozen if they miss this many counts at the speed that they last showed."""


class TickInputs(TypedDict):
    due_ns: Int64
    stamp_ns: Int64
    tip_stamp_ns: Int64
    tip_m: Annotated[Float64, 3]  # the last measurement, in the world frame
    time_past_path_s: Float64  # negative before the path's end
    path_bend: LinkVector
    path_rate: LinkVector
    wound_m: MotorScalars
    sent_n: MotorScalars


class RelaxState(TypedDict):
    speed_limits_rad_s: LinkScalars
    compliance: LinkMatrix
    direction: LinkVector  # of the segments' moments, with a norm of 1
    response: LinkVector  # the segments' motion per unit motion along `direction`
    stiffness_nm: Float64  # along `direction`
    max_speed_rad_s: Float64  # along `direction`
    moment_nm: Float64  # that remains
    min_moment_nm: Float64
    elapsed_s: Float64


class StageProbe(TypedDict):
    """The stage's state since its count last changed."""

    slew_n_s: Float64
    load_nm: Float64  # the disturbance at that change
    travel_rad: Float64  # that it would have made with low friction
    speed_rad_s: Float64
    force_n: Float64  # added to the controller's


class ContinuumState(TypedDict):
    link_count: Int64
    segment_count: Int64
    period_s: Float64
    sample_interval_s: Float64  # the maximum that the gains were designed for
    sample_timeout_s: Float64
    is_position_mode: Bool
    always_excite: Bool
    is_exciting: Bool
    slack_m: Float64
    slew_n_s: Float64
    planned_fraction: Float64
    due_ns: Int64
    dt_s: Float64
    # The last sample that the estimate used.
    stamp_ns: Int64
    sample_due_ns: Int64
    changed_ns: Int64  # the stamp at which `encoder_bend` last changed
    changed_speed_rad_s: Float64
    min_frozen_speed_rad_s: Float64  # from a lower speed, the robot itself can stop within `FROZEN_COUNTS`
    frozen_s: Float64
    gap_ns: Int64  # when the last gap ended, until the loop has recovered from it
    has_new_sample: Bool
    sample_timed_out: Bool  # there has been no usable sample for `sample_timeout_s`
    mode: Int64
    next_mode: Int64  # after tensioning
    source: Int64  # the `FeedbackSource` of this tick
    started_ns: Int64
    peak_surplus_m: Float64  # the total surplus when it last rose
    peak_surplus_ns: Int64
    # The target runs along a line, which for a path leads to its first point.
    line_start_ns: Int64
    line_duration_s: Float64
    path_origin_ns: Int64
    expires_ns: Int64
    is_goal_deferred: Bool  # on this tick, by tensioning
    is_goal_finished: Bool
    goal_error_rad: Float64
    on_goal_s: Float64  # how long that has been within the tolerance
    min_on_goal_s: Float64
    has_pending_tensions: Bool  # streamed tensions are deferred while the robot brakes
    since_braking_s: Float64  # since the setpoint last moved; infinite in a safe state whose feedback is unreliable
    stopped: Bool  # the setpoint's speed is nearly zero
    holding_s: Float64
    settled_s: Float64  # how long the speed has been below the settling threshold, in the safe state
    last_status_code: Int64
    last_fraction_limit: Float64
    # For each link.
    setpoints: Annotated[RecordArray[SetpointFilter], MAX_LINK_COUNT]
    speed_limit_rad_s: LinkScalars
    slew_nm_s: LinkScalars
    stationary_slew_nm_s: LinkScalars
    surplus_damping_ns_m: LinkScalars
    surplus_m: LinkScalars
    filtered_surplus_m: LinkScalars
    initial_load_nm: LinkScalars  # the disturbance at the start, which is not treated as an obstruction
    encoder_bend: LinkVector
    sample_bend: LinkVector  # of this tick's reading, whether or not it is usable
    extrapolated: LinkVector  # added to the estimate since the last sample
    integral_offset: LinkVector
    line_start: LinkVector
    line_end: LinkVector
    filtered_rate: LinkVector
    target: LinkVector
    target_rate: LinkVector
    work_moment: LinkVector
    work_bend: LinkVector
    # For each motor.
    m_per_count: MotorScalars  # signed
    zero_counts: Annotated[Int32, MAX_MOTOR_COUNT]
    stretch_m_n: MotorScalars
    start_tension_n: MotorScalars
    streamed_n: MotorScalars
    tension_n: MotorScalars
    force_n: MotorScalars  # the command: `tension_n`, or in position mode the force limit
    goal_displacement_m: MotorScalars  # the command in position mode
    inputs: TickInputs
    schedule: GainSchedule
    controller: ControllerState
    relax: RelaxState
    stage_probe: StageProbe
    tip: TipTracker


def pack_state(config: Continuum, robot: Robot, tuning: ControllerTuning) -> ContinuumState:
    """Return the state with its constants set. `robot` is the calibrated model."""
    limits = compute_link_limits(config)
    calibration = load_tendon_calibration(config)
    links = slice(robot.link_count)
    state: ContinuumState = allocate_record(build_dtype(ContinuumState, matrix_size=SOLVER_SIZE))[0]
    state["link_count"] = robot.link_count
    state["segment_count"] = robot.segment_count
    state["controller"] = pack_controller(robot, tuning)
    state["schedule"] = pack_gain_schedule(tuning, compute_count_rad(config, robot), robot.friction_moment_nm)
    state["tip"] = build_tip_tracker(config, robot)
    setpoints = state["setpoints"][links]
    setpoints["max_bend_rad"], setpoints["max_speed_rad_s"], setpoints["max_acceleration_rad_s2"] = limits.T
    state["speed_limit_rad_s"][links] = limits[:, 1]
    stoppable_rad_s = math.sqrt(2 * limits[:, 2].max() * FROZEN_COUNTS * state["schedule"]["count_rad"])
    state["min_frozen_speed_rad_s"] = max(_MIN_FROZEN_SPEED_RAD_S, stoppable_rad_s)
    state["period_s"] = 1 / config.rate_hz
    interval_s = state["sample_interval_s"] = max(1 / config.rate_hz, get_delay_s(config))
    state["sample_timeout_s"] = max(
        min(max(4.5 * interval_s, _MIN_SAMPLE_TIMEOUT_S), _MAX_SAMPLE_TIMEOUT_S), 1.5 * interval_s
    )
    state["is_position_mode"] = config.motors.mode == "position"
    state["always_excite"] = not tuning.has_margin
    if robot.link_count > 1:  # a long robot swings through its goal, so it must stay there for a period
        state["min_on_goal_s"] = 1 / tuning.bandwidth_hz
    state["planned_fraction"] = _ROD_PLANNED_FRACTION if tuning.is_rod_limited else _PLANNED_FRACTION
    state["slack_m"] = config.limits.slack_m
    state["relax"]["speed_limits_rad_s"][: robot.segment_count] = _RELAX_SPEED_FRACTION * compute_relax_speeds_rad_s(
        config
    )
    state["relax"]["compliance"] = expand_to_planes(compute_relax_compliance(robot))
    slew_nm_s = _SLEW_SPEED_FRACTION * limits[0, 1] * np.array([one.bending_stiffness_nm for one in robot.segments])
    state["slew_nm_s"][: robot.segment_count] = slew_nm_s
    state["slew_n_s"] = (slew_nm_s / [segment.tendon_radius_m for segment in robot.segments]).min()
    # While no count changes, a moment may change at the backbone's slew, plus what inertia and friction need.
    inertia_nm = build_planar_models(robot, 1)[0].inertia @ limits[: robot.segment_count, 2]
    breakaway_nm_s = (inertia_nm + robot.friction_moment_nm) / _BREAKAWAY_S
    state["stationary_slew_nm_s"][: robot.segment_count] = 0.5 * slew_nm_s + breakaway_nm_s
    state["stage_probe"]["slew_n_s"] = (robot.stage_friction_n + _STAGE_PROBE_N) / _STAGE_PROBE_S
    for link, segment in enumerate(robot.segments):
        if math.isfinite(segment.tendon_stiffness_n_m):  # half of the critical damping of a motor on its tendon
            impedance_ns_m = math.sqrt(segment.tendon_stiffness_n_m * robot.motor_inertia_kg_m2) / robot.spool_radius_m
            state["surplus_damping_ns_m"][link] = impedance_ns_m / segment.tendons
    state["stretch_m_n"][: robot.tendons] = robot.stretch_m_n
    state["m_per_count"][: robot.motor_count] = np.array(calibration.directions) * compute_metres_per_count(config)
    state["zero_counts"][: robot.motor_count] = calibration.zero_counts
    return state
