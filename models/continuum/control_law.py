"""The SDRE law u = G − Kp·e − Kd·ė, evaluated in batches to generate the networks' training data."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..kernel import Array, kernel
from .chain_dynamics import ChainModel, compute_terms, pack_chain_model
from .chain_riccati import ChainRiccati, build_mode_shapes, pack_chain_riccati, update_chain_gain
from .dynamics import DynamicsModel, pack_model, terms
from .link_algebra import Links
from .riccati import CostWeights, compute_riccati_gains
from .robot import STAGE_M_PER_RAD, Robot
from .tuning import ControllerTuning


def sample_control_law(robot: Robot, weights: CostWeights, states: ArrayLike) -> tuple[Array, Array]:
    """Return the gains K = [Kp Kd], n x 2 x 4, and G, n x 2, for n `states` (θx, θy, θ̇x, θ̇y)."""
    rows = np.ascontiguousarray(states, dtype=np.float64)
    gains = np.empty((len(rows), 2, 4))
    restoring = np.empty((len(rows), 2))
    _fill_gains(pack_model(robot), np.array(weights, dtype=np.float64), rows, gains, restoring)
    return gains, restoring


def sample_modal_gains(robot: Robot, tuning: ControllerTuning, states: Array) -> Array:
    """Return the gains of several links in the solver's coordinates, for rows of the joints and then their rates.

    The insertion is in m. Gains are NaN where the Riccati equation has no solution.
    """
    joint_count = robot.joint_count
    padded_states = np.zeros((len(states), 2, 2 * robot.link_count))
    padded_states[..., :joint_count] = states.reshape(-1, 2, joint_count) / _list_joint_units(robot)
    gains = np.full((len(states), joint_count, 2 * joint_count), np.nan)
    _fill_modal_gains(pack_chain_model(robot), pack_chain_riccati(tuning), padded_states.view(np.complex128), gains)
    return gains


def build_modal_transforms(robot: Robot, tuning: ControllerTuning) -> tuple[Array, Array]:
    """Return the maps from the solver's input to the moment, and from (e, ė) to its state. The stage has m and N."""
    shapes = build_mode_shapes(tuning) / _list_joint_units(robot)
    state_map = np.kron(np.diag([1, 1 / (math.tau * tuning.bandwidth_hz)]), shapes).astype(float)
    return tuning.proportional_gain_nm * shapes.T, state_map


def _list_joint_units(robot: Robot) -> Array:
    return np.array([1.0] * 2 * robot.segment_count + [STAGE_M_PER_RAD] * bool(robot.stage))


@kernel
def _fill_modal_gains(model: ChainModel, riccati: ChainRiccati, states: Links, gains: Array) -> None:
    for sample in range(len(states)):
        compute_terms(model, states[sample, 0], states[sample, 1])
        riccati["has_solution"] = False  # the last sample's gain may not be stabilising here
        if update_chain_gain(riccati, model["mass"], model["coriolis"]):
            for row in range(gains.shape[1]):
                for column in range(gains.shape[2]):
                    gains[sample, row, column] = riccati["solver"]["gain"][row, column]


@kernel
def _fill_gains(model: DynamicsModel, weights: Array, states: Array, gains: Array, restoring: Array) -> None:
    for row in range(len(states)):
        mass, coriolis, g = terms(
            model, complex(states[row, 0], states[row, 1]), complex(states[row, 2], states[row, 3])
        )
        kp, kd = compute_riccati_gains(mass, coriolis, weights[0], weights[1], weights[2])
        for i in range(4):
            gains[row, i // 2, i % 2] = kp[i]
            gains[row, i // 2, 2 + i % 2] = kd[i]
        restoring[row, 0] = g.real
        restoring[row, 1] = g.imag
