"""A warm-started solver of the continuous algebraic Riccati equation AᵀP + PA − PBBᵀP + Q = 0, of any size.

Newton–Kleinman iteration starts from the last gain K = BᵀP, which must be stabilising. Each step solves a Lyapunov
equation for the correction to P, by the squared Smith iteration on a Cayley transform. R is I: scale B by R^(-1/2).
"""

import math
from typing import Annotated, TypedDict

from ..kernel import kernel
from ..record_fields import Float64, Int64
from .dense_algebra import copy_transposed, invert_in_place, multiply_transposed

_MAX_DOUBLING_COUNT = 40
_MAX_TRUNCATION_ERROR = 1e-4  # of a Lyapunov solution, relative: a larger one could lose the stabilising gain

SquareMatrix = Annotated[Float64, "matrix_size", "matrix_size"]


class RiccatiSolver(TypedDict):
    state_count: Int64
    input_count: Int64
    shift: Float64  # of the Cayley transform: fastest near the geometric mean of the closed-loop poles' magnitudes
    a: SquareMatrix
    b: SquareMatrix
    q: SquareMatrix
    p: SquareMatrix
    gain: SquareMatrix
    residual: Float64  # the Frobenius norm of the equation's left side, over that of Q + KᵀK
    iteration_count: Int64
    # The workspace.
    b_transposed: SquareMatrix
    closed_loop: SquareMatrix
    correction: SquareMatrix
    transposed: SquareMatrix
    product: SquareMatrix
    term: SquareMatrix
    pivot_rows: Annotated[Int64, "matrix_size"]


@kernel
def solve_riccati(solver: RiccatiSolver, tolerance: float, max_iteration_count: int) -> bool:
    """Update `p` and `gain` for the current `a`, `b` and `q`. Return whether `residual` is within `tolerance`."""
    n = solver["state_count"]
    m = solver["input_count"]
    copy_transposed(solver["b_transposed"], solver["b"], n, m)
    for iteration in range(max_iteration_count + 1):
        solver["iteration_count"] = iteration
        residual = solver["residual"] = _compute_residual(solver)
        if iteration and residual <= tolerance:  # before the first step, `gain` is that of the previous `b`
            return True
        truncation_error = min(max(residual, 0.1 * tolerance / residual), _MAX_TRUNCATION_ERROR)
        if iteration == max_iteration_count or not _solve_lyapunov(solver, truncation_error):
            break
        correction = solver["correction"]
        for i in range(n):
            for j in range(n):
                solver["p"][i, j] += 0.5 * (correction[i, j] + correction[j, i])
        multiply_transposed(solver["gain"], solver["b"], solver["p"], m, n, n)
    return False


@kernel
def _compute_residual(solver: RiccatiSolver) -> float:
    """Set `closed_loop` to F = A − BK, and `correction` to FᵀP + PF + Q + KᵀK. Return the latter's relative norm."""
    n = solver["state_count"]
    m = solver["input_count"]
    closed_loop = solver["closed_loop"]
    correction = solver["correction"]
    product = solver["product"]
    multiply_transposed(closed_loop, solver["b_transposed"], solver["gain"], n, n, m)
    for i in range(n):
        for j in range(n):
            closed_loop[i, j] = solver["a"][i, j] - closed_loop[i, j]
    multiply_transposed(product, solver["p"], closed_loop, n, n, n)
    multiply_transposed(correction, solver["gain"], solver["gain"], n, n, m)
    squared_residual = 0.0
    squared_cost = 0.0
    for i in range(n):
        for j in range(n):
            cost = solver["q"][i, j] + correction[i, j]
            value = correction[i, j] = cost + product[i, j] + product[j, i]
            squared_residual += value * value
            squared_cost += cost * cost
    return math.sqrt(squared_residual / squared_cost)


@kernel
def _solve_lyapunov(solver: RiccatiSolver, truncation_error: float) -> bool:
    """Replace W in `correction` by the X of FᵀX + XF + W = 0. Return False if F, in `closed_loop`, is unstable.

    With the shift γ, V = (F − γI)⁻¹ and E = I + 2γV, X is the sum of (Eᵏ)ᵀ·2γVᵀWV·Eᵏ. Each step doubles its terms.
    """
    n = solver["state_count"]
    shift = solver["shift"]
    power = solver["closed_loop"]
    solution = solver["correction"]
    product = solver["product"]
    term = solver["term"]
    for i in range(n):
        power[i, i] -= shift
    invert_in_place(power, solver["pivot_rows"], n)
    multiply_transposed(product, solution, power, n, n, n)
    multiply_transposed(solution, power, product, n, n, n)
    for i in range(n):
        for j in range(n):
            solution[i, j] *= 2.0 * shift
            power[i, j] *= 2.0 * shift
        power[i, i] += 1.0
    for _ in range(_MAX_DOUBLING_COUNT):
        squared_norm = copy_transposed(solver["transposed"], power, n, n)
        if not squared_norm < math.inf:
            break
        multiply_transposed(product, solution, power, n, n, n)
        multiply_transposed(term, power, product, n, n, n)
        for i in range(n):
            for j in range(n):
                solution[i, j] += term[i, j]
        if squared_norm * squared_norm < truncation_error:
            return True
        multiply_transposed(product, solver["transposed"], power, n, n, n)
        for i in range(n):
            for j in range(n):
                power[i, j] = product[i, j]
    return False
