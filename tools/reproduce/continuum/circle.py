"""The paper's experiment: an ideal robot on its circle, pulled by two tendons at a time."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....models.continuum.circle import CIRCLE_PERIOD_S, CIRCLE_RAD
from ....models.continuum.dynamics import pack_model, terms
from ....models.continuum.planar_algebra import transform_vector
from ....models.continuum.plant import Plant
from ....models.continuum.riccati import CostWeights, compute_riccati_gains
from ....models.continuum.robot import Robot
from ....models.continuum.student import Student
from ....models.kernel import Array

ControlLaw = Callable[[complex, complex, complex, complex], complex]
"""Takes the bend, its rate, the goal and its rate, and returns a moment, all in the base frame."""

TICK_S = 0.001
START_BEND = cmath.rect(0.2, -0.3)  # the paper states no start, and its coordinates are singular at the straight pose
_MAX_TENSION_N = 20.0


@dataclass(frozen=True)
class CircleRun:
    angles_rad: Array
    """q1, unwrapped, and q2 at each tick."""
    tensions_n: Array

    def compute_mse(self, other: CircleRun) -> tuple[float, float]:
        """Return the mean squared error against `other` for q1 and q2, as in Table 4."""
        q1, q2 = np.mean((self.angles_rad - other.angles_rad) ** 2, axis=0)
        return float(q1), float(q2)


def run_circle(robot: Robot, law: ControlLaw, duration_s: float = CIRCLE_PERIOD_S) -> CircleRun:
    """Eq 39, from rest, with exact measurements and each tick's tensions held."""
    plant = Plant(robot, START_BEND)
    allocator = SectorAllocator(robot)
    tick_count = round(duration_s / TICK_S)
    bends = np.empty(tick_count, complex)
    tensions_n = np.zeros((tick_count, robot.tendons))
    arms_m = [1, 1j] @ robot.moment_arms_m
    speed_rad_s = math.tau / CIRCLE_PERIOD_S
    for tick in range(tick_count):
        bend = bends[tick] = plant.bend
        goal = cmath.rect(CIRCLE_RAD, speed_rad_s * tick * TICK_S)
        allocator.allocate_tensions(
            cmath.phase(bend), law(bend, plant.rate, goal, 1j * speed_rad_s * goal), tensions_n[tick]
        )
        plant.set_external_moment(arms_m @ tensions_n[tick])  # Eq 19: the paper has no spools or slack
        plant.advance_time(TICK_S)
    return CircleRun(np.column_stack([np.unwrap(np.angle(bends)), np.abs(bends)]), tensions_n)


class SectorAllocator:
    """Allocates tension only to the two tendons adjacent to the bending plane. Negative tensions are clamped to 0."""

    def __init__(self, robot: Robot) -> None:
        count = robot.tendons
        self._pairs = [[first, (first + 1) % count] for first in range(count)]
        self._inverses = [np.linalg.inv(robot.moment_arms_m[:, pair]).tolist() for pair in self._pairs]

    def allocate_tensions(self, plane_rad: float, moment_nm: complex, tensions_n: Array) -> None:
        sector = math.floor(plane_rad / math.tau * len(self._pairs)) % len(self._pairs)
        for tendon, (x, y) in zip(self._pairs[sector], self._inverses[sector], strict=True):
            tensions_n[tendon] = min(max(0.0, x * moment_nm.real + y * moment_nm.imag), _MAX_TENSION_N)


def make_bend_law(robot: Robot, weights: CostWeights, student: Student | None = None) -> ControlLaw:
    """Return the law u = G − K·e in θ, with feedback from `student` or the SDRE, and no feed-forward or observer."""
    model = pack_model(robot)

    def compute_moment(bend: complex, rate: complex, goal: complex, goal_rate: complex) -> complex:
        mass, coriolis, restoring = terms(model, bend, rate)
        error = bend - goal
        error_rate = rate - goal_rate
        if student:
            return restoring + student.compute_feedback(bend, rate, error, error_rate)[0]
        kp, kd = compute_riccati_gains(mass, coriolis, *weights)
        return restoring - transform_vector(kp, error) - transform_vector(kd, error_rate)

    return compute_moment
