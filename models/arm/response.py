"""A model of an arm's response that assumes no form: a delay, and a finite impulse response (FIR) about that delay.

    position(t) = command(t - latency) + Σ weights[k] · command(t - latency - TAP_DELAYS_S[k])

The weights' sum and first moment are zero, so the steady-state gain is 1, and `latency` is the mean delay unless
causality limits a tap's delay. Zero weights are a pure delay. `latency.py` and `feedback.py` estimate the weights, and
`inverse.py` inverts them.
"""

import cmath
import math

import numpy as np

from ..geometry import Vector, add, subtract
from ..kernel import Array, kernel
from ..prediction.curve import KNOT_INTERVAL_S
from .history import History, interpolate_position

TAP_COUNT = 16
CENTRE_TAP = 5
TAP_DELAYS_S = (np.arange(TAP_COUNT) - CENTRE_TAP) * KNOT_INTERVAL_S
"""From -0.2 to 0.4 s: a lag's tail is longer than its onset."""
_PRIOR_DEVIATION = 0.7
_PRIOR_WIDTH_S = 0.12
_PRIOR_CORRELATION_S = 0.2


def _compute_prior_factor() -> Array:
    """The weights are the second difference of a random function that is concentrated about the mean delay."""
    delays_s = TAP_DELAYS_S[1:-1]
    deviations = _PRIOR_DEVIATION * np.exp(-np.abs(delays_s) / _PRIOR_WIDTH_S)
    correlation = np.exp(-np.abs(np.subtract.outer(delays_s, delays_s)) / _PRIOR_CORRELATION_S)
    return np.diff(np.eye(TAP_COUNT), 2) @ (deviations[:, None] * np.linalg.cholesky(correlation))


PRIOR_FACTOR = _compute_prior_factor()
"""Maps independent standard normal variables to weights with the prior distribution."""
PRIOR_COVARIANCE = PRIOR_FACTOR @ PRIOR_FACTOR.T
UNIT_IMPULSE = np.eye(TAP_COUNT)[CENTRE_TAP]
"""The impulse response is this plus the weights."""


@kernel(_nrt=False)
def get_tap_delay_s(tap: int, latency_s: float) -> float:
    """Return the tap's delay in addition to `latency_s`. The arm is causal, so no tap makes the total negative."""
    return max(TAP_DELAYS_S[tap], min(0.0, -latency_s))


def compute_centred_prior_factor(latency_s: float) -> Array:
    """Return `PRIOR_FACTOR`, adjusted so that `latency_s` is the mean delay even if causality limits a tap's delay."""
    delays_s = np.array([get_tap_delay_s(tap, latency_s) for tap in range(TAP_COUNT)])
    unit_moment = (np.roll(UNIT_IMPULSE, 1) - UNIT_IMPULSE) / KNOT_INTERVAL_S
    return PRIOR_FACTOR - np.outer(unit_moment, delays_s @ PRIOR_FACTOR)


@kernel(_nrt=False)
def compute_moments_s(weights: Array, latency_s: float) -> tuple[float, float]:
    """Return the response's mean delay, and its spread: the standard deviation in time about that mean.

    A lag's spread is its time constant, and a moving average's is 0.29 of its window. Overshoot can make it 0.
    """
    mean_s = 0.0
    mean_square_s2 = 0.0
    for tap in range(TAP_COUNT):
        mean_s += weights[tap] * get_tap_delay_s(tap, latency_s)
        mean_square_s2 += weights[tap] * get_tap_delay_s(tap, latency_s) ** 2
    return latency_s + mean_s, math.sqrt(max(0.0, mean_square_s2 - mean_s**2))


@kernel(_nrt=False)
def compute_frequency_response(weights: Array, latency_s: float, frequency_hz: float) -> complex:
    """Return the response without the phase of `latency_s`."""
    response = 1.0 + 0.0j
    for tap in range(TAP_COUNT):
        if weights[tap]:
            response += weights[tap] * cmath.rect(1.0, -2 * math.pi * frequency_hz * get_tap_delay_s(tap, latency_s))
    return response


@kernel(_nrt=False)
def sample_tap(command_history: History, stamp_ns: int, latency_s: float, tap: int) -> Vector:
    """Return the command that `tap` multiplies, for the position at `stamp_ns`."""
    return interpolate_position(command_history, stamp_ns - int((latency_s + get_tap_delay_s(tap, latency_s)) * 1e9))


@kernel(_nrt=False)
def predict_position(weights: Array, command_history: History, stamp_ns: int, latency_s: float) -> Vector:
    """Return the model's position at `stamp_ns`."""
    delayed_m = position_m = interpolate_position(command_history, stamp_ns - int(latency_s * 1e9))
    for tap in range(TAP_COUNT):
        if weights[tap]:
            difference_m = subtract(sample_tap(command_history, stamp_ns, latency_s, tap), delayed_m)
            position_m = add(position_m, difference_m, weights[tap])
    return position_m
