"""The loop of an arm that may touch the tissue. Contact is a form of following, and always ends in a withdrawal."""

import contextlib
import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from ....configs.arms import ArmConfig
from ....configs.errors import InputError
from ....configs.force_sensor import find_force_sensor
from ....configs.rig import Rig
from ....hal.driver import Fault
from ....hal.records import allocate_record
from ....models.arm.kinematics import allocate_arm_record
from ....models.geometry import rotate_vector, to_quaternion
from ....models.kernel import Array
from ...api.messages import FollowRequest, MoveRequest
from ...ipc.contact_topic import CONTACT_TOPIC, ContactPhase
from ...ipc.loop_messages import Path
from ...loop.step import SafePhase
from ..following import describe_tissue_status
from ..manipulator.modes import ModeEvent
from ..manipulator.step import JointGoal, command_tip_pose
from ..manipulator.violations import IK_VIOLATIONS, OBSTACLES, Violation
from .contact_causes import WithdrawalCause, describe_cause
from .contact_control import compute_contact_command, make_contact_control
from .contact_limits import (
    advance_withdrawal,
    begin_contact,
    bound_contact,
    make_contact_limits,
    monitor_inputs,
    plan_withdrawal,
)
from .contact_records import ContactRecord
from .contact_requests import check_contact_inputs, check_desired_force, check_start_pose, may_be_in_tissue
from .step import ArmStep

type Goal = MoveRequest | FollowRequest | Path

_ARRIVAL_TOLERANCE_M = 0.0001
_WITHDRAWAL_TIMEOUT_MARGIN_S = 0.5


class _ContactMode(Enum):
    INACTIVE = auto()
    ACTIVE = auto()
    WITHDRAWING = auto()


class ContactStep(ArmStep):
    FIELDS = ContactRecord

    def __init__(self, rig: Rig, config: ArmConfig) -> None:
        sensor = find_force_sensor(rig, config)
        assert config.contact and sensor
        self._arm_config = config
        self._contact_config = config.contact
        self._sensor = sensor
        super().__init__(rig, config)

    def _warm_up_kernels(self) -> Any:
        record: Any = super()._warm_up_kernels()
        self._locate_tissue(record)
        self._engage_contact(FollowRequest(contact=True), record)
        self._compute_contact_command(record)
        bound_contact(self._limits, self._limiter_state, self._camera_registration, record)
        self._begin_withdrawal(WithdrawalCause.REQUESTED, record)
        self._write_withdrawal_command(record)
        self._end_withdrawal(record)
        return record

    def start(self, record: Any) -> None:
        super().start(record)
        max_gap_s = float(self._follow_state["max_gap_s"])
        self._limits = make_contact_limits(self._arm_config, self._contact_config, self._sensor.rate_hz, max_gap_s)
        self._contact_mode = _ContactMode.INACTIVE
        self._deferred_goal: Goal | None = None
        """Accepted during a withdrawal, and started after it."""
        self._awaits_safe_command = False
        self._clear_contact(record)
        record["withdrawal_cause"] = WithdrawalCause.NONE

    def is_steady(self) -> bool:
        return self._contact_mode is _ContactMode.INACTIVE

    # Requests.

    def halt_motion(self, record: Any) -> None:
        super().halt_motion(record)
        self._deferred_goal = None
        self._begin_withdrawal(WithdrawalCause.REQUESTED, record)

    def accept_setpoint(self, record: Any) -> None:
        """A stream cannot be refused, so it ends contact, and takes effect once the tool has withdrawn."""
        if self._contact_mode is _ContactMode.INACTIVE:
            super().accept_setpoint(record)
        else:
            self.halt_motion(record)

    def accept_goal(self, goal: Goal, record: Any) -> None:
        if isinstance(goal, Path):
            return super().accept_goal(goal, record)  # which refuses it
        if isinstance(goal, FollowRequest) and goal.force_n is not None:
            check_desired_force(goal.force_n, self._config.name, self._contact_config)
        elif isinstance(goal, FollowRequest) and goal.contact and not self._has_stylus:
            raise InputError("follow(contact=True) needs a [stylus] in the rig that steers this arm; use hold_force")
        match self._contact_mode, goal:
            case _ContactMode.INACTIVE, FollowRequest(contact=True):
                self._check_contact_goal(record)
                self._engage_contact(goal, record)
            case _ContactMode.INACTIVE, MoveRequest() if self._may_be_in_tissue(record):
                # A failed withdrawal left it there, and the clearance would block every way out.
                begin_contact(self._limits, self._limiter_state, record)
                self._contact_mode = _ContactMode.ACTIVE
                self._defer_goal(goal, record)
            case _ContactMode.INACTIVE, _:
                super().accept_goal(goal, record)
            case _ContactMode.ACTIVE, FollowRequest(contact=True):
                self._change_contact_goal(goal, record)
            case _ContactMode.ACTIVE, MoveRequest():
                raise InputError(f"the {self._config.name} is in contact mode: cancel that goal before a move")
            case _:
                self._defer_goal(goal, record)
        return None

    def _defer_goal(self, goal: Goal, record: ContactRecord) -> None:
        cause = int(record["withdrawal_cause"])
        # A script that varies the force must see the cause, rather than approach again.
        if isinstance(goal, FollowRequest) and goal.contact and cause != WithdrawalCause.REQUESTED:
            reason = describe_cause(cause, self._config.name, self._contact_config)
            raise InputError(f"the {self._config.name} is withdrawing, because {reason}")
        if isinstance(goal, FollowRequest):
            self._check_follow_goal(goal, record)
        self._begin_withdrawal(WithdrawalCause.REQUESTED, record)
        self._deferred_goal = goal
        record["busy"] = True

    def _locate_tissue(self, record: ContactRecord) -> tuple[Array, Array, Array]:
        """Return the tip's setpoint, the tool's axis and the tracked point."""
        axis = np.array(rotate_vector(to_quaternion(self._limiter_state["attitude"]), (0.0, 0.0, 1.0)))
        return self._limiter_state["tip_m"], axis, record["servo"]["tissue_m"] - record["registration_m"]

    def _may_be_in_tissue(self, record: ContactRecord) -> bool:
        if record["calibrating"] or not (self._config.clearance_m and self._limits["envelope"]["detection_ns"]):
            return False
        return may_be_in_tissue(*self._locate_tissue(record), self._contact_config)

    def _check_contact_goal(self, record: ContactRecord) -> None:
        config = self._arm_config
        self._check_follow_goal(FollowRequest(compensate=True), record)  # the limits need the tissue's position
        if config.is_real and not self._sensor.is_real and not self.is_replaying:
            raise InputError(
                f"cannot begin contact: the simulated {self._sensor.name} would steer the real {config.name}"
            )
        input_cause = monitor_inputs(self._limits, record)
        check_contact_inputs(input_cause, record["tool_force"]["force_n"], config.name, self._contact_config)
        check_start_pose(*self._locate_tissue(record), config, self._contact_config)

    def _engage_contact(self, goal: FollowRequest, record: ContactRecord) -> None:
        """Following is engaged anew, so that the tool's present pose is home and the operator's offset is zero."""
        self._handle_event(ModeEvent.HALTED, record)
        self._engage_following(goal.compensate, record)
        begin_contact(self._limits, self._limiter_state, record)
        self._contact_mode = _ContactMode.ACTIVE
        self._reset_contact_goal(record)
        axis = self._limits["axis"]
        period_s = self._period_ns * 1e-9
        control = make_contact_control(self._contact_config, self._config.joint_count, period_s, self._latency_s)
        control["uses_forecast"] = goal.compensate and self._contact_config.feedforward
        control["uses_tool_marker"] = self._camera_registration["frame_count"] > 0
        to_tissue_m = record["servo"]["tissue_m"] - record["registration_m"] - self._limiter_state["tip_m"]
        control["lateral_centre_m"] = to_tissue_m - (to_tissue_m @ axis) * axis
        self._control = control
        contact = record["contact"]
        contact["phase"] = ContactPhase.APPROACHING
        contact["engaged_ns"] = record["due_ns"]
        contact["axis"] = axis
        contact["desired_force_n"] = goal.force_n or 0.0
        record["withdrawal_cause"] = WithdrawalCause.NONE

    def _change_contact_goal(self, goal: FollowRequest, record: ContactRecord) -> None:
        if goal.compensate != bool(self._follow_state["compensating"]):
            raise InputError("`compensate` cannot change in contact mode: cancel that goal first")
        contact = record["contact"]
        if contact["phase"] == ContactPhase.HOLDING and goal.force_n != contact["desired_force_n"]:
            contact["phase"] = ContactPhase.TOUCHING
        contact["desired_force_n"] = goal.force_n or 0.0

    # Each tick.

    def compute_command(self, record: Any) -> None:
        if self._deferred_goal and self._contact_mode is _ContactMode.INACTIVE:
            self._start_deferred_goal(self._deferred_goal, record)
        super().compute_command(record)
        if self._contact_mode is _ContactMode.ACTIVE:
            self._compute_contact_command(record)

    def limit_command(self, record: Any) -> None:
        cause = monitor_inputs(self._limits, record)
        if self._contact_mode is _ContactMode.ACTIVE and (
            cause := cause or bound_contact(self._limits, self._limiter_state, self._camera_registration, record)
        ):
            reason = describe_cause(cause, self._config.name, self._contact_config)
            if cause == WithdrawalCause.BLOCKED:
                reason += f": {OBSTACLES[int(record['poses']['blocked'])]}"
            self._begin_withdrawal(cause, record, reason)
        if self._contact_mode is not _ContactMode.WITHDRAWING:
            return super().limit_command(record)
        self._write_withdrawal_command(record)
        super().limit_command(record)
        return self._monitor_withdrawal(record)

    def _compute_contact_command(self, record: ContactRecord) -> None:
        ik_result = compute_contact_command(
            self._control, self._follow_state, self._compensation, self._chain, self._contact_goal, record
        )
        self._ik_violation = IK_VIOLATIONS[ik_result]

    def _start_deferred_goal(self, goal: Goal, record: ContactRecord) -> None:
        self._deferred_goal = None
        try:
            self.accept_goal(goal, record)
        except InputError as error:
            self._handle_event(ModeEvent.HALTED, record, str(error))

    def _end_following(self, tissue_status: int, record: Any) -> None:
        if self._contact_mode is _ContactMode.ACTIVE:
            reason = describe_tissue_status(tissue_status, self._config.name, self._follow_config)
            self._begin_withdrawal(WithdrawalCause.TISSUE_LOST, record, reason)
        else:
            super()._end_following(tissue_status, record)

    # The withdrawal.

    def _begin_withdrawal(self, cause: int, record: ContactRecord, reason: str | None = None) -> None:
        """End the goal with `reason`. It has no effect outside contact mode, or during a withdrawal."""
        if self._contact_mode is not _ContactMode.ACTIVE:
            return
        self._contact_mode = _ContactMode.WITHDRAWING
        self._handle_event(ModeEvent.HALTED, record, reason and f"the tool withdrew, because {reason}")
        plan_withdrawal(self._limits, self._limiter_state, self._camera_registration)
        self._reset_contact_goal(record)
        duration_s = self._limits["distance_m"] / self._limits["withdrawal_speed_m_s"] + _WITHDRAWAL_TIMEOUT_MARGIN_S
        max_delay_ns = self._limiter_state["tracking"]["max_delay_ns"]
        self._withdrawal_deadline_ns = record["due_ns"] + round(duration_s * 1e9) + max_delay_ns
        record["contact"]["phase"] = ContactPhase.WITHDRAWING
        record["contact"]["desired_force_n"] = 0.0
        record["contact_depth_m"] = 0.0
        record["withdrawal_cause"] = cause

    def _write_withdrawal_command(self, record: ContactRecord) -> None:
        tip_m = self._withdrawal_goal_m = advance_withdrawal(self._limits, self._period_ns * 1e-9)
        attitude = to_quaternion(self._limits["attitude"])
        ik_result = command_tip_pose(
            self._chain, self._contact_goal, tip_m, attitude, record["due_ns"], record["command"]
        )
        self._ik_violation = IK_VIOLATIONS[ik_result]

    def _monitor_withdrawal(self, record: ContactRecord) -> None:
        """End it once the encoders arrive, since the clearance would stop the tissue while the tool is still near."""
        is_sent = (
            self._limits["travel_m"] == self._limits["distance_m"]
            and math.dist(self._limiter_state["tip_m"], self._withdrawal_goal_m) < _ARRIVAL_TOLERANCE_M
        )
        has_arrived = math.dist(record["poses"]["measured_m"], self._withdrawal_goal_m) < self._config.goal_tolerance_m
        is_overdue = record["due_ns"] > self._withdrawal_deadline_ns
        if (is_sent and has_arrived) or is_overdue:
            self._end_withdrawal(record)
        if is_overdue and not is_sent:
            obstacle = OBSTACLES.get(int(record["poses"]["blocked"]), "its speed or acceleration limit")
            raise Fault(
                f"the {self._config.name} could not withdraw from the tissue, because of {obstacle}",
                "Stop the tissue or free the tool, then enable.",
            )

    def _end_withdrawal(self, record: ContactRecord) -> None:
        self._contact_mode = _ContactMode.INACTIVE
        self._ik_violation = Violation.NONE
        self._clear_contact(record)

    def _clear_contact(self, record: ContactRecord) -> None:
        bounds = self._limiter_state["contact"]
        bounds["lifts_clearance"] = record["arm_body"]["lifts_clearance"] = False
        bounds["direction"] = 0.0
        record["contact"] = allocate_record(CONTACT_TOPIC)[0]
        record["contact_depth_m"] = 0.0

    def _reset_contact_goal(self, record: ContactRecord) -> None:
        goal = self._contact_goal = allocate_arm_record(JointGoal, self._config.joint_count)
        goal["position_rad"] = goal["last_rad"] = self._limiter_state["position_rad"]
        goal["due_ns"] = record["due_ns"] - self._period_ns

    # The safe state: the withdrawal goes on after a disable, a fault or a shutdown.

    def estimate_state(self, record: Any) -> None:
        if self._awaits_safe_command:  # the last tick ran no safe command, because the driver takes none
            self._end_withdrawal(record)
        self._awaits_safe_command = self._contact_mode is not _ContactMode.INACTIVE
        if not self._awaits_safe_command:
            super().estimate_state(record)

    def compute_safe_command(self, record: Any, relax: bool) -> SafePhase:
        self._awaits_safe_command = False
        self._begin_withdrawal(WithdrawalCause.UNPOWERED, record)
        # The runner restores `command` if the driver rejects it. To go on would make a jump once it accepts one again.
        is_delivered = np.array_equal(record["command"]["position_rad"], self._limiter_state["position_rad"])
        if self._contact_mode is _ContactMode.WITHDRAWING and not is_delivered:
            self._end_withdrawal(record)
        if self._contact_mode is _ContactMode.INACTIVE:
            return SafePhase.DRIVER
        record["guide"]["engaged_ns"] = 0
        record["compensating"] = False
        last_command = record["command"].copy()
        try:
            with self._ignore_invalid_reading(record):
                self.limit_command(record)
        except Fault:  # a jammed arm would jump when the jam clears
            self._end_withdrawal(record)
            record["command"] = last_command
            return SafePhase.DRIVER
        return SafePhase.BRAKING

    @contextlib.contextmanager
    def _ignore_invalid_reading(self, record: ContactRecord) -> Iterator[None]:
        """Present angles that are not finite as a reading with no new sample, so that the tool withdraws open-loop."""
        reading = record["reading"]
        if np.isfinite(reading["position_rad"]).all():
            yield
            return
        fields: Any = record
        saved_fields = {name: fields[name].copy() for name in ("reading", "poses")}
        saved_stamp_ns = record["arm_body"]["stamp_ns"]
        reading["stamp_ns"] = 0
        reading["position_rad"] = self._limiter_state["tracking"]["last_measured_rad"]
        try:
            yield
        finally:
            record["arm_body"]["stamp_ns"] = saved_stamp_ns
            for name, value in saved_fields.items():
                fields[name] = value
