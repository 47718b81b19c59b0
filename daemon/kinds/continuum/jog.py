"""Calibration mode: moves each spool independently at low speed and force, without a calibrated zero or direction."""

import math

import numpy as np

from ....configs.errors import InputError
from ....hal.driver import Fault
from ....models.continuum.robot import STAGE_M_PER_RAD, Robot
from ....models.continuum.stability import build_planar_models, build_stage_model
from ....models.continuum.tuning import ControllerTuning
from ....models.kernel import Array
from ...api.messages import MoveRequest
from .record import ContinuumRecord
from .state import ContinuumState

JOG_SPEED_M_S = 0.003
MAX_TRAVEL_M = 0.08  # in either direction from the spool's position at enable
_FILTER_RATIO = 5.0  # of the velocity filter's corner to the bandwidth
_RUNAWAY_M = 0.01  # one tendon that bends the robot may draw the others out by this much


class SpoolJogController:
    """PD position control of each spool. A spool that reaches `limit_n` stalls there and maintains that force."""

    def __init__(self, robot: Robot, tuning: ControllerTuning, position_mode: bool, limit_n: Array) -> None:
        self._motor_count = robot.motor_count
        self._spool_radius_m = robot.spool_radius_m
        self._position_mode = position_mode
        # A segment's spools turn its end, with the ends of the others held.
        decoupling = np.eye(robot.segment_count) - np.eye(robot.segment_count, k=1)
        inertia = np.mean([model.inertia for model in build_planar_models(robot, 1)], axis=0)
        motors = [
            (2 * end_inertia / (segment.tendons * segment.tendon_radius_m**2), tuning)
            for end_inertia, segment in zip(np.diag(decoupling @ inertia @ decoupling.T), robot.segments, strict=True)
            for _ in range(segment.tendons)
        ]
        if tuning.stage:
            motors.append((build_stage_model(robot).inertia[0, 0] / STAGE_M_PER_RAD**2, tuning.stage))
        effective_mass_kg = np.array([mass_kg for mass_kg, _ in motors])
        bandwidth_rad_s = np.array([math.tau * one.bandwidth_hz for _, one in motors])
        self._filter_rad_s = _FILTER_RATIO * np.maximum(bandwidth_rad_s, [one.resonance_rad_s for _, one in motors])
        self._stiffness_n_m = effective_mass_kg * bandwidth_rad_s**2
        self._damping_ns_m = 1.6 * effective_mass_kg * bandwidth_rad_s
        self.limit_n = limit_n
        self.lead_m = np.full(robot.motor_count, 0.001) if position_mode else self.limit_n / self._stiffness_n_m
        """The position error of each spool at the force limit."""

    def reset_state(self, wound_m: Array, sent_n: Array) -> None:
        wound_m = wound_m[: self._motor_count]
        force_n = np.clip(sent_n[: self._motor_count], -self.limit_n, self.limit_n)
        self._origin_m = wound_m.copy()
        self._last_m = wound_m.copy()
        self._goal_m = wound_m + (0.0 if self._position_mode else force_n / self._stiffness_n_m)
        self._speed_m_s, self._requested_m_s, self._lost_travel_m = np.zeros((3, self._motor_count))
        self._min_requested_m = self._goal_m.copy()
        self._max_requested_m = self._goal_m.copy()
        self._remaining_s = 0.0

    def halt_motion(self) -> None:
        self._remaining_s = 0.0

    def accept_goal(self, goal: object) -> None:
        if not (isinstance(goal, MoveRequest) and goal.space == "jr" and len(goal.goal) == self._motor_count):
            raise InputError(f"while calibrating, the only move is move_jr with {self._motor_count} spool angles")
        change_m = np.array(goal.goal) * self._spool_radius_m
        if np.abs(self._goal_m + change_m - self._origin_m).max() > MAX_TRAVEL_M:
            raise InputError(
                f"while calibrating, a spool stays within {MAX_TRAVEL_M * 1e3:g} mm of where it was enabled"
            )
        self._remaining_s = max(np.abs(change_m).max() / JOG_SPEED_M_S, goal.duration_s or 0.0, 1e-3)
        self._requested_m_s = change_m / self._remaining_s
        self._lost_travel_m = np.zeros(self._motor_count)

    def compute_command(self, record: ContinuumRecord, state: ContinuumState) -> None:
        motor_count = self._motor_count
        dt_s = float(state["dt_s"])
        command = record["command"]
        wound_m = state["inputs"]["wound_m"][:motor_count]
        m_per_count = state["m_per_count"][:motor_count]
        self._speed_m_s += -np.expm1(-self._filter_rad_s * dt_s) * ((wound_m - self._last_m) / dt_s - self._speed_m_s)
        self._last_m = wound_m.copy()

        step_s = min(dt_s, self._remaining_s)
        self._remaining_s -= step_s
        record["busy"] = self._remaining_s > 0.0
        desired_m = self._goal_m + self._requested_m_s * step_s
        # The requested range expands no faster than `JOG_SPEED_M_S`.
        self._min_requested_m = np.minimum(
            self._min_requested_m, np.maximum(desired_m, self._min_requested_m - JOG_SPEED_M_S * step_s)
        )
        self._max_requested_m = np.maximum(
            self._max_requested_m, np.minimum(desired_m, self._max_requested_m + JOG_SPEED_M_S * step_s)
        )
        self._goal_m = np.clip(desired_m, wound_m - self.lead_m, wound_m + self.lead_m)
        self._lost_travel_m += np.abs(desired_m - self._goal_m) * (self._requested_m_s != 0)
        out_of_range_m = np.maximum(self._min_requested_m - wound_m, wound_m - self._max_requested_m) - self.lead_m
        if out_of_range_m.max() > _RUNAWAY_M:
            cause = f"spool {out_of_range_m.argmax() + 1} moved outside its commanded range"
            raise Fault(cause, "Check its motor, its encoder and its load.")

        speed_error_m_s = self._requested_m_s * step_s / dt_s - self._speed_m_s
        force_n = self._stiffness_n_m * (self._goal_m - wound_m) + self._damping_ns_m * speed_error_m_s
        command["tension_n"][:motor_count] = self.limit_n if self._position_mode else force_n
        command["counts"][:motor_count] = state["zero_counts"][:motor_count] + np.rint(self._goal_m / m_per_count)
        command["direction"][:motor_count] = np.sign(m_per_count)
        # Pretension in an uncalibrated direction could unwind a spool, so the safe state is zero force.
        command["rest_n"] = 0.0
        command["rest_counts"] = command["counts"]

    def get_abort_reason(self) -> str | None:
        stalled = np.flatnonzero(self._lost_travel_m > 1e-4)
        if not stalled.size:
            return None
        spool_numbers = ", ".join(map(str, stalled + 1))
        return f"spool {spool_numbers} stalled at the calibration force of {self.limit_n[stalled].max():.2g} N"
