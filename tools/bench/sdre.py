"""One whole SDRE step: observer, model, Riccati equation, feed-forward and tensions, against the same in NumPy."""

import cmath
import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_continuous_are

from ...models.continuum.controller import (
    ControllerState,
    compute_moment,
    pack_controller,
    reset_controller,
    set_tracking_reference,
)
from ...models.continuum.dynamics import SERIES_TERM_COUNT, pack_model
from ...models.continuum.observer import update_observer
from ...models.continuum.robot import Robot
from ...models.continuum.routing import allocate_moments
from ...models.continuum.setpoint_filter import FeedbackSource
from ...models.continuum.stability import DRIFT_RATIO
from ...models.continuum.student import NO_STUDENT
from ...models.continuum.tuning import ControllerTuning, design_controller
from ...models.kernel import Array, kernel
from ...models.network.program import Program
from . import numpy_riccati
from .measure import BenchmarkResult, compare_back_to_back, compare_periodic

DT_S = 0.001
BANDWIDTH_HZ = 12.0
"""Given explicitly, so that the gain fraction is 1, as in the peer."""
Feedback = Callable[["NumpyController", Array, Array], Array]


class NumpyController:
    """The controller of an upright robot with three even tendons on ideal motors, as it would be written in NumPy."""

    def __init__(
        self, robot: Robot, tuning: ControllerTuning, feedback: Feedback, bend: Array, applied_nm: Array
    ) -> None:
        self.tuning = tuning
        self._feedback = feedback
        self._identity = np.eye(2)
        self._powers = np.arange(SERIES_TERM_COUNT)
        series = pack_model(robot)["series"][:, :3]
        derivatives = np.roll(series[:, :2] * self._powers[:, None], -1, axis=0)
        self._series = np.hstack([series, derivatives])
        self._to_tensions = np.linalg.pinv(robot.moment_arms_m)
        self._blend = -math.expm1(-tuning.filter_rad_s * DT_S)
        self._gain = 1 / (1 + 1 / (tuning.observer_rad_s * DT_S))
        self.bend = bend
        self.rate = np.zeros(2)
        self._drift = np.zeros(2)
        self._update_terms()
        self.disturbance = self._restoring - applied_nm

    def _update_terms(self) -> None:
        bend = self.bend
        rate = self.rate
        alpha, beta, gamma, d_alpha, d_beta = ((bend @ bend) ** self._powers @ self._series).tolist()
        radial = bend[:, None] * bend
        mixed = bend[:, None] * rate
        radial_rate = float(bend @ rate)
        self.mass = alpha * self._identity + beta * radial
        self._restoring = gamma * bend
        self.coriolis = (
            d_alpha * (radial_rate * self._identity + mixed.T)
            + (beta - d_alpha) * mixed
            + d_beta * radial_rate * radial
        )

    def step(self, bend: Array, applied_nm: Array, goal: Array, rate: Array, acceleration: Array) -> Array:
        rate_change = self._blend * ((bend - self.bend) / DT_S - self.rate)
        self.rate = self.rate + rate_change
        self.bend = bend
        self._update_terms()
        model_moment = self.mass @ rate_change / DT_S + self.coriolis @ self.rate + self._restoring
        innovation = self._gain * (model_moment - applied_nm - self.disturbance)
        self.disturbance = self.disturbance + innovation + DT_S * self._drift
        self._drift += DRIFT_RATIO * self.tuning.observer_rad_s * innovation

        moment = self._restoring + self.mass @ acceleration + self.coriolis @ rate - self.disturbance
        tension_n = self._to_tensions @ (moment + self._feedback(self, bend - goal, self.rate - rate))
        tension_n -= tension_n.min()
        headroom_n = self.tuning.max_tension_n - self.tuning.pretension_n
        return self.tuning.pretension_n + tension_n * (headroom_n / max(headroom_n, tension_n.max()))


def make_riccati_feedback(tuning: ControllerTuning, solve: Callable[[Array, Array, Array, Array], Array]) -> Feedback:
    a = np.eye(4, k=2)
    b = np.zeros((4, 2))
    q = np.diag(np.repeat(tuning.weights[:2], 2))
    r = tuning.weights.r * np.eye(2)

    def compute_feedback(controller: NumpyController, error: Array, error_rate: Array) -> Array:
        b[2:] = np.linalg.inv(controller.mass)
        a[2:, 2:] = -b[2:] @ controller.coriolis
        return b.T @ (solve(a, b, q, r) @ np.concatenate([error, error_rate])) / -tuning.weights.r

    return compute_feedback


@kernel(_nrt=False)
def _step_controller(
    controller_state: ControllerState,
    student: Program,
    bend: complex,
    goal: complex,
    rate: complex,
    acceleration: complex,
    tension_n: Array,
) -> None:
    encoder_bend = controller_state["next_moment"]
    applied_nm = controller_state["elastic_moment"]
    encoder_bend[0] = bend
    applied_nm[0] = 0j
    update_observer(controller_state["observer"], encoder_bend, applied_nm, DT_S, True)
    set_tracking_reference(controller_state, 0, goal, rate, acceleration)
    compute_moment(controller_state, student, DT_S)
    allocate_moments(controller_state["routing"], controller_state["moment"], tension_n)


def _compute_block_feedback(controller: NumpyController, error: Array, error_rate: Array) -> Array:
    kp, kd = numpy_riccati.compute_gains(controller.mass, controller.coriolis, controller.tuning.weights)
    return -kp @ error - kd @ error_rate


def _make_step_pair(tuning: ControllerTuning, feedback: Feedback) -> tuple[Callable[[], Array], Callable[[], Array]]:
    """Return the kernel's step and NumPy's. Both track a 1 Hz circle with an error of a few milliradians."""
    robot = Robot()
    tension_n = np.zeros(3)
    goals = [cmath.rect(0.6, math.tau * tick * DT_S) for tick in range(1000)]
    states = np.array([(1.005 * goal + 0.002j, goal, 1j * math.tau * goal, -(math.tau**2) * goal) for goal in goals])
    scalars = itertools.cycle(states.tolist())
    vectors = itertools.cycle(map(tuple, states[..., None].view(float)))

    controller = pack_controller(robot, tuning)
    zero_moment = np.zeros(2)
    reset_controller(controller, states[0, :1], np.zeros(1, complex))
    controller["source"] = FeedbackSource.SDRE
    peer = NumpyController(robot, tuning, feedback, states[0, :1].view(float), zero_moment)

    def step_kernel() -> Array:
        bend, goal, rate, acceleration = next(scalars)
        _step_controller(controller, NO_STUDENT, bend, goal, rate, acceleration, tension_n)
        return tension_n

    def step_numpy() -> Array:
        bend, goal, rate, acceleration = next(vectors)
        return peer.step(bend, zero_moment, goal, rate, acceleration)

    for _ in range(200):
        np.testing.assert_allclose(step_kernel(), step_numpy(), atol=1e-5)
    return step_kernel, step_numpy


def run() -> list[BenchmarkResult]:
    tuning = design_controller(Robot(), bandwidth_hz=BANDWIDTH_HZ)
    scipy_pair = _make_step_pair(tuning, make_riccati_feedback(tuning, solve_continuous_are))
    numpy_pair = _make_step_pair(tuning, _compute_block_feedback)
    scipy_name = "NumPy and SciPy's solve_continuous_are"
    rows = [
        compare_back_to_back("sdre", *scipy_pair, scipy_name),
        compare_periodic("sdre-paced", *scipy_pair, scipy_name, 0.002, 100),
        compare_back_to_back("sdre-numpy", *numpy_pair, "the same algorithm in plain NumPy"),
    ]
    try:
        from slycot import sb02md
    except ModuleNotFoundError:
        return rows
    feedback = make_riccati_feedback(tuning, lambda a, b, q, r: sb02md(4, a, b @ b.T / r[0, 0], q.copy(), "C")[0])
    slycot_pair = _make_step_pair(tuning, feedback)
    slycot_name = "NumPy and slycot's sb02md"
    return [
        *rows,
        compare_back_to_back("sdre-slycot", *slycot_pair, slycot_name),
        compare_periodic("sdre-slycot-paced", *slycot_pair, slycot_name),
    ]
