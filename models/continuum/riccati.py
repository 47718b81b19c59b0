"""Solves the Riccati equation of M·ë + C·ė = u by Newton–Kleinman iteration in 2x2 blocks, with no state or heap."""

import math
from typing import NamedTuple

from ..kernel import kernel
from .planar_algebra import (
    IDENTITY,
    Matrix,
    add_scaled_matrix,
    compute_determinant,
    compute_squared_norm,
    invert_matrix,
    multiply_matrices,
    scale_matrix,
    transpose_matrix,
)

_TOLERANCE = 1e-7  # on the last change of gain; convergence is quadratic, so the remaining error is its square
_MAX_ITERATIONS = 30
_SKEW_BASIS = (0.0, 1.0, -1.0, 0.0)


class CostWeights(NamedTuple):
    """Q = diag(q_bend, q_bend, q_rate, q_rate) and R = r·I."""

    q_bend: float = 1.0
    q_rate: float = 1e-4
    r: float = 25.0


@kernel
def compute_riccati_gains(
    mass: Matrix, coriolis: Matrix, q_bend: float, q_rate: float, r: float
) -> tuple[Matrix, Matrix]:
    """Return Kp and Kd of the optimal u = −Kp·e − Kd·ė."""
    q_bend = q_bend / r
    q_rate = q_rate / r
    inverse_mass = invert_matrix(mass)

    # Start from the exact solution for C = 0, with more damping if C would make that unstable.
    kp = scale_matrix(math.sqrt(q_bend), IDENTITY)
    kd = _compute_matrix_square_root(add_scaled_matrix(scale_matrix(q_rate, IDENTITY), 2.0 * kp[0], mass))
    damping = add_scaled_matrix(add_scaled_matrix(kd, 0.5, coriolis), 0.5, transpose_matrix(coriolis))
    if damping[0] <= 0.0 or compute_determinant(damping) <= 0.0:
        kd = add_scaled_matrix(kd, math.sqrt(compute_squared_norm(coriolis)), IDENTITY)

    for _ in range(_MAX_ITERATIONS):
        # Solve AᵀP + PA + W = 0 for A = [[0, I], [−Ap, −Ad]] and W = Q + KᵀK.
        ap = multiply_matrices(inverse_mass, kp)
        ad = multiply_matrices(inverse_mass, add_scaled_matrix(coriolis, 1.0, kd))
        w11 = add_scaled_matrix(multiply_matrices(transpose_matrix(kp), kp), q_bend, IDENTITY)
        w12 = multiply_matrices(transpose_matrix(kp), kd)
        w22 = add_scaled_matrix(multiply_matrices(transpose_matrix(kd), kd), q_rate, IDENTITY)

        # The first block fixes P12·Ap up to a skew part. P is linear in its coefficient, which P11's symmetry fixes.
        p12, p22, skew = _solve_lyapunov_blocks(ap, ad, scale_matrix(0.5, w11), w22)
        d_p12, d_p22, d_skew = _solve_lyapunov_blocks(ap, ad, _SKEW_BASIS, (0.0, 0.0, 0.0, 0.0))
        skew_coefficient = (w12[1] - w12[2] - skew) / d_skew

        previous_kp = kp
        previous_kd = kd
        kp = multiply_matrices(inverse_mass, transpose_matrix(add_scaled_matrix(p12, skew_coefficient, d_p12)))
        kd = multiply_matrices(inverse_mass, add_scaled_matrix(p22, skew_coefficient, d_p22))
        if _has_converged(kp, previous_kp) and _has_converged(kd, previous_kd):
            break
    return kp, kd


@kernel
def _solve_lyapunov_blocks(ap: Matrix, ad: Matrix, p12_ap: Matrix, w22: Matrix) -> tuple[Matrix, Matrix, float]:
    """Return P12, P22, and the asymmetry of P11 + W12."""
    p12 = multiply_matrices(p12_ap, invert_matrix(ap))
    right_hand_side = add_scaled_matrix(add_scaled_matrix(w22, 1.0, p12), 1.0, transpose_matrix(p12))
    adjugate = (ad[3], -ad[1], -ad[2], ad[0])
    det = compute_determinant(ad)
    p22 = add_scaled_matrix(
        multiply_matrices(transpose_matrix(adjugate), multiply_matrices(right_hand_side, adjugate)),
        det,
        right_hand_side,
    )
    p22 = scale_matrix(0.5 / ((ad[0] + ad[3]) * det), p22)
    p11 = add_scaled_matrix(multiply_matrices(p12, ad), 1.0, multiply_matrices(transpose_matrix(ap), p22))
    return p12, p22, p11[1] - p11[2]


@kernel
def _compute_matrix_square_root(m: Matrix) -> Matrix:
    root = math.sqrt(compute_determinant(m))
    return scale_matrix(1.0 / math.sqrt(m[0] + m[3] + 2.0 * root), add_scaled_matrix(m, root, IDENTITY))


@kernel
def _has_converged(gain: Matrix, previous_gain: Matrix) -> bool:
    return compute_squared_norm(add_scaled_matrix(gain, -1.0, previous_gain)) <= _TOLERANCE**2 * compute_squared_norm(
        gain
    )
