"""Validates streamed setpoints and answers queries, in the supervisor. No kernel runs here."""

import math
from collections.abc import Sequence

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.tendon_rig import build_continuum_model, has_constant_curvature
from ....models.continuum.kinematics import (
    compute_bends_toward,
    compute_joint_state,
    compute_tip_positions,
    find_nearest_tip_position,
)
from ....models.geometry import to_matrix
from ...api.messages import JointStateReply, PoseReply, StreamRequest
from ...loop.spec import RecordQuery
from .cartesian_goals import REACH_TOLERANCE_M, check_point_count, format_point
from .joint_goals import JointGoals

_UNEVEN_BEND_FRACTION = 0.03  # of the length: how far a real segment's tip may be from the constant-curvature surface


class ContinuumRequests:
    def __init__(self, config: Continuum) -> None:
        self._name = config.name
        self._robot = robot = build_continuum_model(config)
        self._limits = config.limits
        self._accepts_tensions = config.motors.mode == "current"
        self._joint_goals = JointGoals(config)
        self._motor_count = robot.motor_count
        self._length_m = sum(segment.length_m for segment in robot.segments)
        self._tolerance_m = REACH_TOLERANCE_M + _UNEVEN_BEND_FRACTION * self._length_m * (
            not has_constant_curvature(config)
        )
        stiffness_nm = np.array([[segment.bending_stiffness_nm] for segment in robot.segments])
        self._bend_per_n = (robot.moment_arms_m[::2] + 1j * robot.moment_arms_m[1::2]) / stiffness_nm

    def check_stream(self, request: StreamRequest) -> None:
        if request.space == "jp":
            self._joint_goals.check_angles(request.values)
        elif request.space == "cp":
            check_point_count(self._name, request.values)
            (self._check_on_surface if self._robot.link_count == 1 else self._check_within_length)(request.values)
        else:
            self._check_tensions(request.values)

    def _check_on_surface(self, point_m: Sequence[float]) -> None:
        bend = complex(compute_bends_toward(point_m))
        distance_m = math.dist(compute_tip_positions(self._length_m, bend), point_m)
        if abs(bend) > self._limits.bend_rad or distance_m > self._tolerance_m:
            nearest_m = find_nearest_tip_position(self._length_m, np.array(point_m), self._limits.bend_rad)
            if (distance_m := math.dist(nearest_m, point_m)) > self._tolerance_m:
                raise InputError(
                    f"the tip cannot reach {format_point(point_m)}, since it moves on a surface; the nearest "
                    f"reachable goal is {format_point(nearest_m)}, {distance_m * 1e3:.3g} mm away"
                )
        self._joint_goals.check_angles([math.atan2(bend.imag, bend.real), min(abs(bend), self._limits.bend_rad)])

    def _check_within_length(self, point_m: Sequence[float]) -> None:
        """The exact test needs the shape model's inverse, so the loop heads for the nearest point that it can reach."""
        x, y, z = point_m
        stage = self._robot.stage
        distance_m = math.hypot(x, y, z - (min(max(z, stage.min_m), stage.max_m) if stage else 0.0))
        if distance_m > self._length_m + REACH_TOLERANCE_M:
            raise InputError(
                f"the tip cannot reach {format_point(point_m)}, which is {distance_m:.4g} m from the base of a robot "
                f"that is {self._length_m:.4g} m long"
            )

    def _check_tensions(self, tensions_n: Sequence[float]) -> None:
        limits = self._limits
        if not self._accepts_tensions:
            raise InputError(f"{self._name}: motors in position mode take no tensions")
        if len(tensions_n) != self._bend_per_n.shape[1]:
            raise InputError(f"{self._name} takes {self._robot.tendons} tensions, not {len(tensions_n)}")
        if min(tensions_n) < 0 or max(tensions_n) > limits.tension_n:
            raise InputError(f"tensions must be from 0 to {self._name}.limits.tension_n, {limits.tension_n:g} N")
        if (bend_rad := max(map(abs, (self._bend_per_n @ tensions_n).tolist()))) > limits.bend_rad:
            raise InputError(
                f"those tensions would bend the robot by {bend_rad:.2f} rad, beyond {self._name}.limits.bend_rad"
            )

    def build_queries(self) -> dict[str, RecordQuery]:
        measured_fields = ("reading.stamp_ns", "bend", "rate", "reading.sent_n", "reading.measured_n")
        return {
            "measured_js": RecordQuery(measured_fields, self._build_joint_state),
            "setpoint_js": RecordQuery(
                ("due_ns", "setpoint_bend", "setpoint_rate", "command.tension_n"), self._build_joint_state
            ),
            "measured_cp": RecordQuery(("reading.stamp_ns", "tip_m", "tip_attitude"), _build_pose),
            "setpoint_cp": RecordQuery(("due_ns", "setpoint_tip_m", "setpoint_tip_attitude"), _build_pose),
        }

    def _build_joint_state(
        self, stamp_ns: int, bend: list[float], rate: list[float], sent_n: list[float], measured_n: Sequence[float] = ()
    ) -> JointStateReply:
        effort = sent_n[: self._motor_count]
        for motor, tension_n in enumerate(measured_n[: self._motor_count]):
            if not math.isnan(tension_n):
                effort[motor] = tension_n
        for index in range(0, len(bend) - 1, 2):
            pair = slice(index, index + 2)
            bend[pair], rate[pair] = compute_joint_state(complex(*bend[pair]), complex(*rate[pair]))
        return JointStateReply(stamp_ns * 1e-9, bend, rate, effort)


def _build_pose(stamp_ns: int, position_m: list[float], attitude: list[float]) -> PoseReply:
    x, y, z, w = attitude
    return PoseReply(stamp_ns * 1e-9, position_m, to_matrix((x, y, z, w)))
