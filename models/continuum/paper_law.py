"""The SDRE law as the paper states it, in q = (bending plane, bend): u = K₂ − K·e, where K₂ is exactly G.

It is the baseline for comparisons. It has no feed-forward or observer, and it is singular at the straight pose.
"""

import cmath
import math

import numpy as np

from ..kernel import Array, kernel
from .dynamics import DynamicsModel, pack_model, terms
from .planar_algebra import add_scaled_matrix, multiply_matrices, transform_vector, transpose_matrix
from .riccati import CostWeights, compute_riccati_gains
from .robot import Robot

MATCHED_BEND_RAD = math.pi / 9
"""The paper states no weights. Those on q1 are scaled so that the cost equals ours at this bend, its circle's."""
_MIN_BEND_RAD = 1e-9


class PaperLaw:
    def __init__(self, robot: Robot, weights: CostWeights) -> None:
        self._model = pack_model(robot)
        self._weights = np.array(weights, dtype=float)

    def compute_gains(self, states: Array) -> Array:
        """Return [K, K₂], shaped n x 2 x 5, for n `states` (q1, q2, q̇1, q̇2)."""
        gains = np.empty((len(states), 2, 5))
        _fill_gains(self._model, self._weights, np.ascontiguousarray(states), gains)
        return gains

    def compute_torques(self, inputs: Array) -> Array:
        """Return the generalised torques (u1, u2) for rows [x, e] of `inputs`."""
        return apply_gains(self.compute_gains(inputs[:, :4]), inputs[:, 4:])

    def compute_moment(self, bend: complex, rate: complex, goal: complex, goal_rate: complex) -> complex:
        """Evaluate the law with its inputs and output in the base frame."""
        inputs = build_paper_inputs(bend, rate, goal, goal_rate)
        return convert_torques_to_moment(inputs, self.compute_torques(inputs[None])[0])


def apply_gains(gains: Array, errors: Array) -> Array:
    """Eq 26."""
    return gains[..., 4] - (gains[..., :4] @ errors[..., None])[..., 0]


def build_paper_inputs(bend: complex, rate: complex, goal: complex, goal_rate: complex) -> Array:
    """Return Eq 34's [x, e], with q1 from 0 to 2π and its error wrapped to ±π."""
    state = _convert_to_joint_state(bend, rate)
    desired_state = _convert_to_joint_state(goal, goal_rate)
    error = [actual - desired for actual, desired in zip(state, desired_state, strict=True)]
    return np.array([*state, math.remainder(error[0], math.tau), *error[1:]])


def convert_torques_to_moment(state: Array, torques: Array) -> complex:
    """Return the moment in the base frame that does the same work as `torques` on (q1, q2)."""
    return cmath.rect(1.0, state[0]) * complex(torques[1], torques[0] / state[1])


def _convert_to_joint_state(bend: complex, rate: complex) -> tuple[float, float, float, float]:
    plane = cmath.phase(bend) % math.tau
    angle = max(abs(bend), _MIN_BEND_RAD)
    in_plane_rate = rate * cmath.rect(1.0, -plane)
    return plane, angle, in_plane_rate.imag / angle, in_plane_rate.real


@kernel
def _fill_gains(model: DynamicsModel, weights: Array, states: Array, gains: Array) -> None:
    # In z = (MATCHED_BEND_RAD·q1, q2) the weights are the same on both axes, as the solver needs.
    scale = (MATCHED_BEND_RAD, 1.0)
    for sample_index in range(len(states)):
        radial = complex(math.cos(states[sample_index, 0]), math.sin(states[sample_index, 0]))
        bend = states[sample_index, 1] * radial
        rate = complex(states[sample_index, 3], states[sample_index, 1] * states[sample_index, 2]) * radial
        mass, coriolis, restoring = terms(model, bend, rate)

        # θ̇ = J·ż, so M becomes JᵀMJ, C becomes Jᵀ(M·J̇ + C·J), and G becomes JᵀG.
        tangential = 1j / scale[0] * bend
        d_tangential = 1j / scale[0] * rate
        d_radial = 1j * states[sample_index, 2] * radial
        jacobian = (tangential.real, radial.real, tangential.imag, radial.imag)
        d_jacobian = (d_tangential.real, d_radial.real, d_tangential.imag, d_radial.imag)
        jacobian_transpose = transpose_matrix(jacobian)
        coriolis = multiply_matrices(
            jacobian_transpose,
            add_scaled_matrix(multiply_matrices(mass, d_jacobian), 1.0, multiply_matrices(coriolis, jacobian)),
        )
        kp, kd = compute_riccati_gains(
            multiply_matrices(jacobian_transpose, multiply_matrices(mass, jacobian)),
            coriolis,
            weights[0],
            weights[1],
            weights[2],
        )
        for index in range(4):
            row = index // 2
            column = index % 2
            gains[sample_index, row, column] = kp[index] * scale[row] * scale[column]
            gains[sample_index, row, 2 + column] = kd[index] * scale[row] * scale[column]
        holding = transform_vector(jacobian_transpose, restoring)
        gains[sample_index, 0, 4] = holding.real * scale[0]
        gains[sample_index, 1, 4] = holding.imag
