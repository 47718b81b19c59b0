"""A lab's own predictor: carry on at the last velocity.

steadyhand predict breathing.csv --method examples/predictor.py:ConstantVelocity

In a rig, it is `predictor = "examples/predictor.py:ConstantVelocity"` under `[servo]`.
"""

import numpy as np

from steadyhand.models.kernel import Array
from steadyhand.models.prediction.curve import LEADS_S


class ConstantVelocity:
    def __init__(self, rate_hz: float) -> None:
        self.reset()

    def reset(self) -> None:
        self.last: tuple[int, Array] | None = None

    def update(self, stamp_ns: int, position_m: Array) -> Array:
        """Give a position, in metres, for each of LEADS_S after this sample."""
        velocity_m_s = np.zeros(3)
        if self.last:
            last_ns, last_m = self.last
            velocity_m_s = (position_m - last_m) / ((stamp_ns - last_ns) / 1e9)
        self.last = stamp_ns, position_m
        return position_m + np.outer(LEADS_S, velocity_m_s)
