"""Model predictive control of a continuum robot, at a lower rate than the loop's. To run it:

    steadyhand simulate sim-continuum --set continuum.plugin.file=examples/mpc.py \\
        --set continuum.plugin.rate_hz=200 --set continuum.plugin.preview_count=15

Steadyhand's feed-forward leaves the error e with the dynamics M(θ)·ë = u, where u is the feedback. Each call evaluates
M along the previewed setpoints, and minimises the predicted error with a bound on u. The quadratic program is solved
by ADMM, in NumPy. It works for any number of segments, without an insertion stage.
"""

import numpy as np

from steadyhand.models.continuum.chain_dynamics import compute_terms, pack_chain_model


class Controller:
    BANDWIDTH = 70.0  # rad/s, before the loop applies its gain fraction
    MAX_DEFLECTION = 0.1  # rad: each moment is bounded by what would bend its segment this far, at that bandwidth
    ITERATION_COUNT = 100

    def __init__(self, robot):
        self.model = pack_chain_model(robot)
        self.size = robot.joint_count
        self.max_moment = self.MAX_DEFLECTION * self.BANDWIDTH**2 * self.compute_mass(np.zeros(self.size)).diagonal()
        self.reset()

    def reset(self):
        self.held_moment = np.zeros(self.size)

    def compute_mass(self, bend):
        links = np.ascontiguousarray(bend).view(complex)
        compute_terms(self.model, links, np.zeros_like(links))
        return self.model["mass"][: self.size, : self.size].copy()

    def feedback(self, bend, rate, error, error_rate, preview):
        period_s = preview.period_s
        masses = np.array([self.compute_mass(setpoint + error) for setpoint in preview.bend[1:]])
        step_count = len(masses)

        # The last moment acts until this one is applied.
        acceleration = np.linalg.solve(self.compute_mass(bend), self.held_moment)
        error = error + preview.delay_s * (error_rate + preview.delay_s / 2 * acceleration)
        error_rate = error_rate + preview.delay_s * acceleration

        # The unknowns are each step's accelerations. They add these multiples of themselves to later rates and errors.
        steps = np.arange(step_count)
        to_rate = period_s * np.tri(step_count)
        to_error = to_rate * period_s * (steps[:, None] - steps + 0.5)
        free_error = error + period_s * (steps[:, None] + 1) * error_rate
        # The cost is the sum of ω⁴·e² + 2ω²·ė² + ë², whose unconstrained optimum is critically damped.
        error_weight = self.BANDWIDTH**4
        rate_weight = 2 * self.BANDWIDTH**2
        hessian = error_weight * to_error.T @ to_error + rate_weight * to_rate.T @ to_rate + np.eye(step_count)
        gradient = error_weight * to_error.T @ free_error + rate_weight * np.outer(to_rate.sum(axis=0), error_rate)

        # The constraint is that each moment, as a fraction of its bound, is within ±1.
        to_fraction = np.einsum("st,sij->sitj", np.eye(step_count), masses / self.max_moment[:, None])
        to_fraction = to_fraction.reshape(gradient.size, gradient.size)
        penalty = 2 * (self.MAX_DEFLECTION * self.BANDWIDTH**2) ** 2
        inverse = np.linalg.inv(np.kron(hessian, np.eye(self.size)) + penalty * to_fraction.T @ to_fraction)
        offset = -to_fraction @ inverse @ gradient.ravel()
        gain = penalty * to_fraction @ inverse @ to_fraction.T
        fraction = np.zeros(gradient.size)
        multiplier = np.zeros(gradient.size)
        for _ in range(self.ITERATION_COUNT):
            unbounded = offset + gain @ (fraction - multiplier) + multiplier
            fraction = np.clip(unbounded, -1.0, 1.0)
            multiplier = unbounded - fraction
        self.held_moment = fraction[: self.size] * self.max_moment
        return self.held_moment
