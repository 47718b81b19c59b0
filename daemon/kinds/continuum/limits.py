"""The continuum loop's limit stage: clamps every tension, and raises a `Fault` on a limit violation."""

import math
from dataclasses import replace
from typing import Annotated, TypedDict

import numpy as np

from ....configs.continuum import Continuum
from ....hal.driver import Fault
from ....hal.records import allocate_record
from ....hal.tendon_rig import (
    BREAKAWAY_FACTOR,
    build_calibrated_model,
    compute_count_rad,
    compute_link_limits,
    compute_pretensions_n,
    get_delay_s,
)
from ....models.continuum.chain_dynamics import ChainModel, compute_terms, pack_chain_model
from ....models.continuum.link_algebra import LinkVector
from ....models.continuum.planar_algebra import dot
from ....models.continuum.robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, Robot
from ....models.continuum.routing import (
    MAX_MOTOR_COUNT,
    MotorScalars,
    TendonRouting,
    allocate_moments,
    get_distal_entry,
    pack_routing,
)
from ....models.continuum.setpoint_filter import ContinuumMode
from ....models.continuum.tendons import compute_tendon_moment
from ....models.kernel import Array, compile_entry_point, kernel
from ....models.record_fields import Bool, Complex128, Float64, Int32, Int64, RecordArray, build_dtype
from .record import ContinuumRecord
from .violations import FAULT_MESSAGES, TendonViolation

_BEND_MARGIN_RAD = 0.15
_MAX_FOLLOWING_ERROR_RAD = 0.35
_SPEED_MARGIN_RAD_S = 8.0  # above encoder noise, and above the transient when a load is released
_MAX_UNDETECTED_BEND_RAD = 0.1  # a change of moment that would bend the robot this far must change an encoder count
_MAX_UNDETECTED_COUNTS = 4
_MAX_FROZEN_S = 0.05
_CALIBRATION_BEND_RAD = 0.6  # one tendon at the calibration force limit bends the robot by about this much
_MIN_STAGE_LOAD_N = 2.0  # permitted in addition to half of the weight that the stage carries
TENSIONING_TIMEOUT_S = 5.0


class _LinkLimits(TypedDict):
    bend_rad: Float64
    speed_rad_s: Float64
    load_nm: Float64
    load_nm_rad: Float64  # raises the load threshold with the bend, to tolerate a 50 % stiffness error
    # Thresholds below which all of the link's encoders may stay stationary.
    breakaway_n: Float64
    permitted_load_nm: Float64
    undetected_moment_nm: Float64
    # State since one of their counts last changed.
    is_stationary: Bool
    moment_at_change_nm: Complex128  # of its own motors
    restoring_at_change_nm: Complex128  # the model's value for that moment
    predicted_bend_rad: Float64
    predicted_rate_rad_s: Float64


class _LimiterState(TypedDict):
    slack_m: Float64
    undetected_bend_rad: Float64
    lag_s: Float64
    is_position_mode: Bool
    checks_motion: Bool
    tensioning_deadline_ns: Int64
    violation: Int64  # the last tick's `TendonViolation`
    stamp_ns: Int64
    links: Annotated[RecordArray[_LinkLimits], MAX_LINK_COUNT]
    bend: LinkVector
    zero_rate: LinkVector
    min_tension_n: MotorScalars
    max_tension_n: MotorScalars
    stretch_m_n: MotorScalars
    counts: Annotated[Int32, MAX_MOTOR_COUNT]
    holding_n: MotorScalars
    routing: TendonRouting
    model: ChainModel


def _compute_gravity_moments_nm(robot: Robot, can_tilt: bool) -> Array:
    """Return gravity's moment on each straight segment. A chain can reach out level however it is mounted."""
    gravity_m_s2 = (
        (math.hypot(*robot.gravity_m_s2), 0.0, 0.0) if robot.distal_segments or can_tilt else robot.gravity_m_s2
    )
    model = pack_chain_model(replace(robot, gravity_m_s2=gravity_m_s2))
    compute_terms(model, *np.zeros((2, MAX_LINK_COUNT), np.complex128))
    return np.abs(model["restoring"][: robot.segment_count])


def _compute_stage_weight_n(robot: Robot, has_fixed_base: bool) -> float:
    """Return the weight along the stage's axis, which on an arm may become vertical."""
    assert robot.stage
    gravity_m_s2 = abs(robot.gravity_m_s2[2]) if has_fixed_base else math.hypot(*robot.gravity_m_s2)
    return gravity_m_s2 * (robot.stage.mass_kg + robot.mass_kg)


def _pack_limiter_state(config: Continuum, robot: Robot, has_fixed_base: bool) -> _LimiterState:
    limiter_state: _LimiterState = np.zeros(1, build_dtype(_LimiterState))[0]
    limiter_state["routing"] = pack_routing(robot, compute_pretensions_n(config, robot), config.limits.tension_n)
    limiter_state["model"] = pack_chain_model(robot)
    limiter_state["is_position_mode"] = config.motors.mode == "position"
    limiter_state["slack_m"] = config.limits.slack_m
    limiter_state["stretch_m_n"][: robot.tendons] = robot.stretch_m_n
    limiter_state["undetected_bend_rad"] = _MAX_UNDETECTED_COUNTS * compute_count_rad(config, robot)
    limiter_state["lag_s"] = get_delay_s(config) + 1 / config.rate_hz
    gravity_nm = _compute_gravity_moments_nm(robot, can_tilt=not has_fixed_base)
    for index, (bend_rad, speed_rad_s, _) in enumerate(compute_link_limits(config)):
        link = limiter_state["links"][index]
        link["bend_rad"] = bend_rad + _BEND_MARGIN_RAD
        link["speed_rad_s"] = 2 * speed_rad_s + _SPEED_MARGIN_RAD_S
        if index < robot.segment_count:
            stiffness_nm = robot.segments[index].bending_stiffness_nm
            scale_nm = stiffness_nm + gravity_nm[index]
            undetected_rad = _MAX_UNDETECTED_BEND_RAD + limiter_state["undetected_bend_rad"]
            link["permitted_load_nm"] = config.limits.load_nm or 0.5 * scale_nm
            link["undetected_moment_nm"] = config.limits.load_nm or undetected_rad * scale_nm
            link["load_nm_rad"] = 0.5 * stiffness_nm
            link["breakaway_n"] = BREAKAWAY_FACTOR * robot.motor_friction_nm / robot.spool_radius_m
            friction_nm = sum(segment.friction_moment_nm for segment in robot.segments[index:])
        else:
            load_n = _MIN_STAGE_LOAD_N + 0.5 * _compute_stage_weight_n(robot, has_fixed_base)
            link["permitted_load_nm"] = link["undetected_moment_nm"] = load_n * STAGE_M_PER_RAD
            link["breakaway_n"] = BREAKAWAY_FACTOR * robot.stage_friction_n
            friction_nm = BREAKAWAY_FACTOR * robot.stage_friction_n * STAGE_M_PER_RAD
        link["load_nm"] = (
            math.inf if limiter_state["is_position_mode"] else link["permitted_load_nm"] + 1.3 * friction_nm
        )
    return limiter_state


class TendonLimits:
    def __init__(self, config: Continuum, record_dtype: np.dtype, has_fixed_base: bool) -> None:
        robot = build_calibrated_model(config)
        self._name = config.name
        self._tendon_count = robot.tendons
        self._max_tension_n = config.limits.tension_n
        limiter_state = self._limiter_state = _pack_limiter_state(config, robot, has_fixed_base)
        self.model = limiter_state["model"]
        """Its gravity must be kept current if the base moves."""
        bending_force_n = _CALIBRATION_BEND_RAD * min(one.bending_stiffness_nm for one in robot.segments)
        bending_force_n /= max(segment.tendon_radius_m for segment in robot.segments)
        self.calibration_limits_n = np.full(
            robot.motor_count, max(compute_pretensions_n(config, robot)) + bending_force_n
        )
        """Each motor's force limit while calibrating."""
        if robot.stage:
            stage_load_n = _compute_stage_weight_n(robot, has_fixed_base) + BREAKAWAY_FACTOR * robot.stage_friction_n
            self.calibration_limits_n[-1] = stage_load_n + _MIN_STAGE_LOAD_N
        self.calibration_limits_n = np.minimum(self.calibration_limits_n, self._max_tension_n)
        record = allocate_record(record_dtype)[0]
        self._apply_limits = compile_entry_point(_apply_limits, record, limiter_state)
        self._apply_safe_state_limits = compile_entry_point(_apply_safe_state_limits, record, limiter_state)
        self.violation = TendonViolation.NONE
        """The cause of the fault since the last `reset_state`."""

    def reset_state(self, due_ns: int, is_calibrating: bool) -> None:
        """If `is_calibrating`, disable the motion checks and allow either sign up to `calibration_limits_n`."""
        limiter_state = self._limiter_state
        motors = slice(len(self.calibration_limits_n))
        limiter_state["max_tension_n"][motors] = self.calibration_limits_n if is_calibrating else self._max_tension_n
        limiter_state["min_tension_n"] = -limiter_state["max_tension_n"]
        if not is_calibrating:
            limiter_state["min_tension_n"][: self._tendon_count] = 0.0
        limiter_state["checks_motion"] = not is_calibrating
        limiter_state["tensioning_deadline_ns"] = due_ns + round(TENSIONING_TIMEOUT_S * 1e9)
        limiter_state["violation"] = 0
        limiter_state["stamp_ns"] = 0
        self.violation = TendonViolation.NONE

    def apply_limits(self, record: ContinuumRecord) -> None:
        if violation := self._apply_limits(record, self._limiter_state):
            self.violation = TendonViolation(violation)
            raise Fault(*(text.format(name=self._name) for text in FAULT_MESSAGES[self.violation]))

    def apply_safe_state_limits(self, record: ContinuumRecord) -> None:
        """Clamp the tensions, and set `violation` if a tendon has broken."""
        if self._apply_safe_state_limits(record, self._limiter_state):
            self.violation = TendonViolation.RUNAWAY


@kernel(_nrt=False)
def _apply_limits(record: ContinuumRecord, limits: _LimiterState) -> int:
    _clamp_tensions(record, limits)
    return _find_violation(record, limits) if limits["checks_motion"] else TendonViolation.NONE.value


@kernel(_nrt=False)
def _apply_safe_state_limits(record: ContinuumRecord, limits: _LimiterState) -> bool:
    broken = limits["violation"] == TendonViolation.RUNAWAY or _has_runaway(record, limits, limits["slack_m"])
    if broken and not limits["is_position_mode"]:
        _remove_pretension(record, limits)
    _clamp_tensions(record, limits)
    return broken


@kernel
def _clamp_tensions(record: ContinuumRecord, limits: _LimiterState) -> None:
    tension_n = record["command"]["tension_n"]
    for motor in range(limits["routing"]["motor_count"]):
        desired_n = tension_n[motor] if math.isfinite(tension_n[motor]) else record["reading"]["sent_n"][motor]
        tension_n[motor] = min(max(desired_n, limits["min_tension_n"][motor]), limits["max_tension_n"][motor])


@kernel
def _get_link(routing: TendonRouting, field: Array, link: int, unit: float, offset: float) -> complex:
    """Return a link's entry of a record's `field`. The stage's is (its value − `offset`) / `unit`."""
    if link < routing["segment_count"]:
        return complex(field[2 * link], field[2 * link + 1])
    return complex((field[2 * link] - offset) / unit, 0.0)


@kernel(inline="always")
def _evaluate_model(limits: _LimiterState, bend_field: Array) -> None:
    """Evaluate the model at rest in the pose `bend_field`."""
    routing = limits["routing"]
    for link in range(routing["link_count"]):
        limits["bend"][link] = _get_link(routing, bend_field, link, STAGE_M_PER_RAD, routing["stage_centre_m"])
    compute_terms(limits["model"], limits["bend"], limits["zero_rate"])


@kernel(inline="always")
def _remove_pretension(record: ContinuumRecord, limits: _LimiterState) -> None:
    """Cap tensions at those that hold the setpoint: with a broken tendon, the others' pretension bends the robot."""
    routing = limits["routing"]
    command = record["command"]
    holding_n = limits["holding_n"]
    _evaluate_model(limits, record["setpoint_bend"])
    allocate_moments(routing, limits["model"]["restoring"], holding_n)
    for motor in range(routing["tendon_count"]):
        command["rest_n"][motor] = 0.0
        command["tension_n"][motor] = min(command["tension_n"][motor], holding_n[motor] - routing["rest_n"][motor])


@kernel
def _has_runaway(record: ContinuumRecord, limits: _LimiterState, slack_m: float) -> bool:
    max_stretch_m = 0.0
    for link in range(limits["routing"]["segment_count"]):
        tendons = limits["routing"]["links"][link]
        stretch_m = 0.0
        for motor in range(tendons["first_motor"], tendons["first_motor"] + tendons["count"]):
            stretch_m += record["reading"]["sent_n"][motor] * limits["stretch_m_n"][motor]
        max_stretch_m = max(max_stretch_m, stretch_m)
    return bool(record["surplus_m"] > slack_m + 1.5 * max_stretch_m)


@kernel(inline="always")
def _find_violation(record: ContinuumRecord, limits: _LimiterState) -> int:
    tensioning = record["mode"] == ContinuumMode.TENSIONING
    violation = TendonViolation.NONE.value if tensioning else _find_motion_violation(record, limits)
    # A broken or slack tendon also causes motion violations, so lower its threshold then, to report the root cause.
    slack_m = limits["slack_m"] * (0.25 if violation else 1.0)
    if _has_runaway(record, limits, slack_m):
        violation = TendonViolation.RUNAWAY.value
    elif record["due_ns"] > limits["tensioning_deadline_ns"] if tensioning else record["surplus_m"] < -slack_m:
        violation = TendonViolation.SLACK.value
    limits["violation"] = violation
    return violation


@kernel(inline="always")
def _find_motion_violation(record: ContinuumRecord, limits: _LimiterState) -> int:
    routing = limits["routing"]
    centre_m = routing["stage_centre_m"]
    for link in range(routing["link_count"]):
        link_limits = limits["links"][link]
        bend = _get_link(routing, record["bend"], link, STAGE_M_PER_RAD, centre_m)
        rate = _get_link(routing, record["rate"], link, STAGE_M_PER_RAD, 0.0)
        error = bend - _get_link(routing, record["setpoint_bend"], link, STAGE_M_PER_RAD, centre_m)
        load = _get_link(routing, record["disturbance_nm"], link, 1.0 / STAGE_M_PER_RAD, 0.0)
        bend_rad = math.sqrt(dot(bend, bend))
        if not bend_rad < link_limits["bend_rad"]:
            return TendonViolation.WORKSPACE.value if link < routing["segment_count"] else TendonViolation.TRAVEL.value
        if not dot(rate, rate) < link_limits["speed_rad_s"] ** 2:
            return TendonViolation.SPEED.value
        if dot(error, error) > _MAX_FOLLOWING_ERROR_RAD**2:
            return TendonViolation.FOLLOWING.value
        if dot(load, load) > (link_limits["load_nm"] + link_limits["load_nm_rad"] * bend_rad) ** 2:
            return TendonViolation.LOAD.value
    stuck = _is_stuck(record, limits) or record["frozen_s"] > _MAX_FROZEN_S
    return TendonViolation.STUCK.value if stuck else TendonViolation.NONE.value


@kernel(inline="always")
def _is_stuck(record: ContinuumRecord, limits: _LimiterState) -> bool:
    """Return whether any link's moment, in excess of friction and permitted loads, should have changed a count."""
    routing = limits["routing"]
    reading = record["reading"]
    dt_s = (reading["stamp_ns"] - limits["stamp_ns"]) * 1e-9
    # Position mode and streamed tensions have no feedback to wind up, and contact there may be intended.
    is_pulling = record["mode"] == ContinuumMode.PULLING
    resets_all = limits["stamp_ns"] == 0 or limits["is_position_mode"]
    resets_all |= dt_s > 4 * limits["lag_s"]  # this tick's moment was not applied during a gap
    limits["stamp_ns"] = reading["stamp_ns"]
    is_stuck = False
    has_terms = False
    for link in range(routing["link_count"]):
        tendons = routing["links"][link]
        link_limits = limits["links"][link]
        moment = compute_tendon_moment(tendons, reading["sent_n"])
        should_reset = resets_all or (is_pulling and link < routing["segment_count"])
        for motor in range(tendons["first_motor"], tendons["first_motor"] + tendons["count"]):
            should_reset |= reading["counts"][motor] != limits["counts"][motor]
            limits["counts"][motor] = reading["counts"][motor]
        if should_reset:
            link_limits["moment_at_change_nm"] = moment
            link_limits["predicted_bend_rad"] = 0.0
            link_limits["predicted_rate_rad_s"] = 0.0
            link_limits["is_stationary"] = False
            continue
        if not has_terms:
            has_terms = True
            _evaluate_model(limits, record["bend"])
        is_stuck |= _predict_motion(limits, link, moment, dt_s) > limits["undetected_bend_rad"]
    return is_stuck


@kernel
def _predict_motion(limits: _LimiterState, link: int, moment: complex, dt_s: float) -> float:
    """Return the motion that the encoders of a stationary `link` should show by now. `moment` is its own motors'."""
    model = limits["model"]
    link_limits = limits["links"][link]
    bend_rad = abs(limits["bend"][link])
    distal_bend_rad = abs(get_distal_entry(limits["routing"], limits["bend"], link))
    restoring = model["restoring"][link] - get_distal_entry(limits["routing"], model["restoring"], link)
    if not link_limits["is_stationary"]:
        link_limits["is_stationary"] = True
        link_limits["restoring_at_change_nm"] = restoring
    # The change of moment must allow for friction twice, since that may have reversed, and for other links' motion.
    # The net moment allows for friction once, and for loads and a wrong stiffness.
    restoring_change = restoring - link_limits["restoring_at_change_nm"]
    change = moment - link_limits["moment_at_change_nm"] - restoring_change
    excess_nm = max(
        2.0 * _compute_excess_moment(limits, link, 0.5 * change)
        - link_limits["undetected_moment_nm"] * (1 + bend_rad)
        - 0.5 * abs(restoring_change),
        _compute_excess_moment(limits, link, moment - restoring)
        - link_limits["permitted_load_nm"]
        - link_limits["load_nm_rad"] * (bend_rad + distal_bend_rad),
    )
    inertia = max(model["mass"][2 * link, 2 * link], model["mass"][2 * link + 1, 2 * link + 1])
    rate_rad_s = link_limits["predicted_rate_rad_s"] = max(
        0.0, link_limits["predicted_rate_rad_s"] + excess_nm / inertia * dt_s
    )
    link_limits["predicted_bend_rad"] += rate_rad_s * dt_s
    return float(link_limits["predicted_bend_rad"] - rate_rad_s * limits["lag_s"])


@kernel
def _compute_excess_moment(limits: _LimiterState, link: int, moment: complex) -> float:
    tendons = limits["routing"]["links"][link]
    magnitude_nm = math.sqrt(dot(moment, moment))
    friction = 0.0
    for i in range(tendons["count"]):
        friction += limits["links"][link]["breakaway_n"] * abs(dot(tendons["moment_arm_m"][i], moment))
    return magnitude_nm - friction / max(magnitude_nm, 1e-12)
