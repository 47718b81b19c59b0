"""The algorithm of models/continuum/riccati.py in plain NumPy, which separates its gain from the compiler's."""

import math

import numpy as np

from ...models.continuum.riccati import CostWeights
from ...models.kernel import Array

_TOLERANCE = 1e-7
_MAX_ITERATIONS = 30
_IDENTITY = np.eye(2)
_SKEW_BASIS = np.array([[0.0, 1.0], [-1.0, 0.0]])
_ZERO = np.zeros((2, 2))


def compute_gains(mass: Array, coriolis: Array, weights: CostWeights) -> tuple[Array, Array]:
    """Return Kp and Kd, by Newton–Kleinman iteration in 2x2 blocks."""
    q_bend = weights.q_bend / weights.r * _IDENTITY
    q_rate = weights.q_rate / weights.r * _IDENTITY
    inverse_mass = _compute_adjugate(mass) / _compute_determinant(mass)
    kp = np.sqrt(q_bend)
    square = q_rate + 2 * kp @ mass
    root = math.sqrt(_compute_determinant(square))
    kd = (square + root * _IDENTITY) / math.sqrt(square[0, 0] + square[1, 1] + 2 * root)
    damping = kd + (coriolis + coriolis.T) / 2
    if damping[0, 0] <= 0 or _compute_determinant(damping) <= 0:
        kd = kd + np.linalg.norm(coriolis) * _IDENTITY

    for _ in range(_MAX_ITERATIONS):
        ap = inverse_mass @ kp
        ad = inverse_mass @ (coriolis + kd)
        w12 = kp.T @ kd
        p12, p22, skew = _solve_lyapunov_blocks(ap, ad, (kp.T @ kp + q_bend) / 2, kd.T @ kd + q_rate)
        d_p12, d_p22, d_skew = _solve_lyapunov_blocks(ap, ad, _SKEW_BASIS, _ZERO)
        skew_coefficient = (w12[0, 1] - w12[1, 0] - skew) / d_skew
        previous_gains = (kp, kd)
        kp = inverse_mass @ (p12 + skew_coefficient * d_p12).T
        kd = inverse_mass @ (p22 + skew_coefficient * d_p22)
        if all(map(_has_converged, (kp, kd), previous_gains, strict=True)):
            break
    return kp, kd


def _solve_lyapunov_blocks(ap: Array, ad: Array, p12_ap: Array, w22: Array) -> tuple[Array, Array, float]:
    p12 = p12_ap @ _compute_adjugate(ap) / _compute_determinant(ap)
    right_hand_side = w22 + p12 + p12.T
    adjugate = _compute_adjugate(ad)
    determinant = _compute_determinant(ad)
    p22 = adjugate.T @ right_hand_side @ adjugate + determinant * right_hand_side
    p22 /= 2 * (ad[0, 0] + ad[1, 1]) * determinant
    p11 = p12 @ ad + ap.T @ p22
    return p12, p22, p11[0, 1] - p11[1, 0]


def _compute_adjugate(matrix: Array) -> Array:
    return (matrix[0, 0] + matrix[1, 1]) * _IDENTITY - matrix


def _compute_determinant(matrix: Array) -> float:
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def _has_converged(gain: Array, previous_gain: Array) -> bool:
    change = gain - previous_gain
    return bool(np.vdot(change, change) <= _TOLERANCE**2 * np.vdot(gain, gain))
