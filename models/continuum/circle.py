"""The paper's reference motion."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..kernel import Array
from .kinematics import Bends

SETTLING_S = 2.0
CIRCLE_PERIOD_S = 16.0
CIRCLE_RAD = math.pi / 9
_KNOT_RATE_HZ = 25


def sample_paper_circle(time_s: ArrayLike) -> Bends:
    """Return the bends at `time_s` for q1 = π/8·t and q2 = π/9: one turn in 16 s."""
    return CIRCLE_RAD * np.exp(1j * math.tau / CIRCLE_PERIOD_S * np.asarray(time_s))


def generate_circle_path(duration_s: float) -> Array:
    """Return rows of time, q1 and q2."""
    time_s = np.linspace(0, duration_s, 4 + round(duration_s * _KNOT_RATE_HZ))
    return np.column_stack([time_s, math.tau / CIRCLE_PERIOD_S * time_s, np.full_like(time_s, CIRCLE_RAD)])
