"""The SDRE of several links: the Riccati equation of M·ë + C·ė = u, warm-started from the last solution.

With S the tuning's mode shapes, the cost weights apply to S·e, S·ė and S⁻ᵀ·u. So on the straight robot every mode has
the same bandwidth ω, and the solver's state (S·e, S·ė/ω) and input S⁻ᵀ·u/kp are of order 1.
"""

import math
from typing import TypedDict

import numpy as np

from ..kernel import Array, kernel
from ..record_fields import Bool, Float64, Int64, build_dtype
from .care import RiccatiSolver, solve_riccati
from .dense_algebra import copy_transposed, invert_in_place, multiply_transposed
from .link_algebra import LinkMatrix, Links, LinkVector, multiply_row, pad_matrix
from .robot import MAX_LINK_COUNT
from .tuning import ControllerTuning

RESIDUAL_TOLERANCE = 1e-8
SOLVER_SIZE = 4 * MAX_LINK_COUNT
_MAX_ITERATION_COUNT = 20
_RESTART_DAMPING = 1.6


class ChainRiccati(TypedDict):
    link_count: Int64
    bandwidth_rad_s: Float64
    proportional_gain_nm: Float64
    shapes: LinkMatrix
    shapes_transposed: LinkMatrix
    shapes_inverse: LinkMatrix
    has_solution: Bool
    modal_error: LinkVector
    modal_error_rate: LinkVector
    modal_moment: LinkVector
    inverse: LinkMatrix
    product: LinkMatrix
    block: LinkMatrix
    solver: RiccatiSolver


def build_mode_shapes(tuning: ControllerTuning) -> Array:
    """Return S, with a row and a column for each joint."""
    shapes = np.kron(tuning.mode_shapes, np.eye(2)).astype(np.float64)
    if tuning.stage:
        shapes = np.pad(shapes, (0, 1))
        shapes[-1, -1] = math.sqrt(tuning.stage.proportional_gain_nm / tuning.proportional_gain_nm)
    return shapes


def pack_chain_riccati(tuning: ControllerTuning) -> ChainRiccati:
    riccati: ChainRiccati = np.zeros(1, build_dtype(ChainRiccati, matrix_size=SOLVER_SIZE))[0]
    shapes = build_mode_shapes(tuning)
    joint_count = len(shapes)
    bandwidth_rad_s = math.tau * tuning.bandwidth_hz
    riccati["link_count"] = (joint_count + 1) // 2
    riccati["bandwidth_rad_s"] = bandwidth_rad_s
    riccati["proportional_gain_nm"] = tuning.proportional_gain_nm
    riccati["shapes"] = pad_matrix(shapes)
    riccati["shapes_transposed"] = pad_matrix(shapes.T)
    riccati["shapes_inverse"] = pad_matrix(np.linalg.inv(shapes))
    weights = [tuning.weights] * (2 * len(tuning.mode_shapes)) + ([tuning.stage.weights] if tuning.stage else [])
    rate_weights = [bandwidth_rad_s**2 * weight.q_rate / weight.q_bend for weight in weights]
    solver = riccati["solver"]
    solver["state_count"] = 2 * joint_count
    solver["input_count"] = joint_count
    solver["shift"] = 1.0
    solver["a"][:joint_count, joint_count : 2 * joint_count] = np.eye(joint_count)
    solver["q"][: 2 * joint_count, : 2 * joint_count] = np.diag([1.0] * joint_count + rate_weights)
    return riccati


@kernel
def update_chain_gain(riccati: ChainRiccati, mass: Array, coriolis: Array) -> bool:
    """Solve the Riccati equation for `mass` and `coriolis`. Return whether the residual is within the tolerance."""
    solver = riccati["solver"]
    n = solver["input_count"]
    inverse = riccati["inverse"]
    product = riccati["product"]
    block = riccati["block"]
    copy_transposed(inverse, mass, n, n)
    invert_in_place(inverse, solver["pivot_rows"], n)
    multiply_transposed(product, inverse, riccati["shapes_transposed"], n, n, n)  # M⁻¹Sᵀ
    multiply_transposed(block, riccati["shapes_transposed"], product, n, n, n)
    inertia = riccati["proportional_gain_nm"] / riccati["bandwidth_rad_s"] ** 2
    for i in range(n):
        for j in range(n):
            solver["b"][n + i, j] = inertia * block[i, j]
    multiply_transposed(inverse, coriolis, product, n, n, n)
    multiply_transposed(block, inverse, riccati["shapes_inverse"], n, n, n)  # SM⁻¹CS⁻¹
    for i in range(n):
        for j in range(n):
            solver["a"][n + i, n + j] = block[i, j] * (-1.0 / riccati["bandwidth_rad_s"])
    for is_warm in (True, False):
        if not is_warm:
            _restart_solver(riccati)
        elif not riccati["has_solution"]:
            continue
        riccati["has_solution"] = solve_riccati(solver, RESIDUAL_TOLERANCE, _MAX_ITERATION_COUNT)
        if riccati["has_solution"]:
            break
    return bool(riccati["has_solution"])


@kernel
def _restart_solver(riccati: ChainRiccati) -> None:
    """Start from the gain of computed-torque control, which is stabilising in every state."""
    solver = riccati["solver"]
    n = solver["input_count"]
    inverse = riccati["inverse"]
    for i in range(n):
        for j in range(n):
            inverse[i, j] = solver["b"][n + i, j]
    invert_in_place(inverse, solver["pivot_rows"], n)
    for i in range(n):
        for j in range(n):
            derivative_gain = _RESTART_DAMPING * inverse[i, j]
            for k in range(n):
                derivative_gain += inverse[i, k] * solver["a"][n + k, n + j]
            solver["gain"][i, j] = inverse[i, j]
            solver["gain"][i, n + j] = derivative_gain
    for i in range(2 * n):
        for j in range(2 * n):
            solver["p"][i, j] = 0.0


@kernel
def apply_chain_gain(riccati: ChainRiccati, error: Links, error_rate: Links, feedback: Links) -> None:
    """Set `feedback` to −K·(e, ė), with the gain of the last `update_chain_gain`."""
    link_count = riccati["link_count"]
    gain = riccati["solver"]["gain"]
    n = riccati["solver"]["input_count"]
    modal_moment = riccati["modal_moment"]
    for link in range(link_count):
        riccati["modal_error"][link] = multiply_row(riccati["shapes"], error, link, link_count)
        riccati["modal_error_rate"][link] = multiply_row(riccati["shapes"], error_rate, link, link_count) * (
            1.0 / riccati["bandwidth_rad_s"]
        )
    for link in range(link_count):
        modal_moment[link] = multiply_row(gain, riccati["modal_error"], link, link_count) + multiply_row(
            gain[:, n:], riccati["modal_error_rate"], link, link_count
        )
    for link in range(link_count):
        feedback[link] = -riccati["proportional_gain_nm"] * multiply_row(
            riccati["shapes_transposed"], modal_moment, link, link_count
        )
