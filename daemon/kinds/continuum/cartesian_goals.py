"""Converts positions of the tip to joints, by the shape model's inverse. It runs kernels, so not in the supervisor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....configs.continuum import Continuum
from ....configs.errors import InputError
from ....hal.tendon_rig import build_calibrated_model, build_calibrated_shape
from ....models.continuum.kinematics import compute_bends_toward
from ....models.continuum.link_algebra import compute_joint_scaling
from ....models.continuum.shape import Shape, advance_hysteresis, evaluate_shape
from ....models.continuum.shape_inverse import (
    MAX_TENSION_FRACTION,
    InverseStatus,
    compute_tension_fraction,
    solve_inverse,
)
from ....models.kernel import Array, compile_entry_point

REACH_TOLERANCE_M = 0.001
"""The maximum distance of an accepted goal from what the tip can reach."""
GOAL_ITERATION_COUNT = 60
STREAM_ITERATION_COUNT = 6
_NULL_TRAVEL = 1.0  # of the joints' ranges, while the tip travels the robot's length
_MAX_TARGET_LENGTHS = 3.0  # a farther target is moved in to this distance, where the iteration still converges


def check_point_count(name: str, values: Sequence[float]) -> None:
    if len(values) != 3:
        raise InputError(f"{name} takes x, y and z, not {len(values)} values: its position determines its attitude")


def format_point(point_m: Sequence[float] | Array) -> str:
    return f"[{', '.join(f'{round(float(value), 4) + 0.0:g}' for value in point_m)}] m"


class PointSolution(NamedTuple):
    links: list[complex]
    distance_m: float
    """From the tip to the point."""
    required_n: float
    """About the `limits.tension_n` that holds `links`. Infinite if the rod has no stable shape there."""


class CartesianGoals:
    def __init__(self, config: Continuum) -> None:
        robot = build_calibrated_model(config)
        self._name = config.name
        self._max_tension_n = config.limits.tension_n
        self._has_surface = robot.link_count == 1
        self._length_m = sum(segment.length_m for segment in robot.segments)
        self._max_target_m = _MAX_TARGET_LENGTHS * self._length_m
        self._max_target_m += max(-robot.stage.min_m, robot.stage.max_m) if robot.stage else 0.0
        self._scale, self._offset = compute_joint_scaling(robot)
        self._initial_shape = np.array([build_calibrated_shape(config)])
        self._shapes = self._initial_shape.copy()
        self._shape: Shape = self._shapes[0]
        self._links = np.zeros(robot.link_count, np.complex128)
        self._components = self._links.view(np.float64)[: robot.joint_count]
        self._joints = np.zeros(robot.joint_count)
        self._target_m = np.zeros(3)
        self._solve_inverse = compile_entry_point(solve_inverse, self._shape, self._target_m, self._joints, 0)
        self.compute_tip(self._links.tolist())
        compute_tension_fraction(self._shape)
        advance_hysteresis(self._shape)
        self.reset_state()

    def reset_state(self) -> None:
        """Discard the warm start, so that results depend only on the calls since."""
        self._shapes[:] = self._initial_shape

    def set_gravity(self, gravity_m_s2: Array) -> None:
        """`gravity_m_s2` is in the base frame, and applies until `reset_state`."""
        self._shape["gravity_m_s2"] = gravity_m_s2

    def compute_tip(self, links: Sequence[complex]) -> Array:
        self._set_joints(links)
        evaluate_shape(self._shape, self._joints)
        return np.array(self._shape["tip_m"])

    def solve_point(
        self,
        point_m: Sequence[float] | Array,
        start: Sequence[complex],
        iteration_count: int,
        limits_self_motion: bool = True,
    ) -> PointSolution:
        """Return the links from which the tip is nearest to `point_m`, searched from `start`.

        If `limits_self_motion`, the shape tends to the straightest solution only in proportion to the tip's travel,
        since that solution turns by half a turn where the tip crosses the axis.
        """
        self._target_m[:] = point_m
        self._target_m *= self._max_target_m / max(math.hypot(*point_m), self._max_target_m)
        self._set_joints([complex(compute_bends_toward(self._target_m))] if self._has_surface else start)
        if not self._has_surface:
            evaluate_shape(self._shape, self._joints)
            self._shape["has_null_budget"] = limits_self_motion
            self._shape["null_budget"] = _NULL_TRAVEL * math.dist(self._shape["tip_m"], point_m) / self._length_m
        status = self._solve_inverse(self._shape, self._target_m, self._joints, iteration_count)
        if status == InverseStatus.NO_EQUILIBRIUM:
            return PointSolution(list(start), math.inf, math.inf)
        # One segment's tension limit is checked in joint space, which gives the nearest goal that it can hold.
        fraction = 0.0 if self._has_surface else compute_tension_fraction(self._shape) / MAX_TENSION_FRACTION
        self._components[:] = (self._joints - self._offset) / self._scale
        return PointSolution(
            self._links.tolist(), math.dist(self._shape["tip_m"], point_m), fraction * self._max_tension_n
        )

    def solve_goal(self, point_m: Sequence[float] | Array, start: Sequence[complex]) -> list[complex]:
        """Return the links that reach `point_m`, or raise `InputError` with the cause."""
        # A limit may be in the way of the nearby solution only.
        for first_links, limits_self_motion in ((list(start), True), ([0j] * len(start), False)):
            links, distance_m, required_n = self.solve_point(
                point_m, first_links, GOAL_ITERATION_COUNT, limits_self_motion
            )
            if distance_m <= REACH_TOLERANCE_M and required_n <= self._max_tension_n:
                advance_hysteresis(self._shape)
                return links
        if math.isinf(required_n):
            raise InputError(
                f"{self._name} has no stable shape with its tip at {format_point(point_m)}: it would buckle"
            )
        if distance_m <= REACH_TOLERANCE_M:
            raise InputError(
                f"{self._name}.limits.tension_n = {self._max_tension_n:g} N cannot hold the tip at "
                f"{format_point(point_m)}, which needs about {required_n:.3g} N"
            )
        reason = "it moves on a surface" if self._has_surface else "that is outside its workspace"
        quality = "reachable goal" if required_n <= self._max_tension_n else "point, which needs too much tension,"
        raise InputError(
            f"the tip cannot reach {format_point(point_m)}, since {reason}; the nearest {quality} is "
            f"{format_point(self._shape['tip_m'])}, {distance_m * 1e3:.3g} mm away"
        )

    def _set_joints(self, links: Sequence[complex]) -> None:
        self._links[:] = links
        self._joints[:] = self._scale * self._components + self._offset
