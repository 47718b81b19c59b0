"""A lab's own continuum controller: sliding mode, with a boundary layer against chatter. To run it:

    steadyhand simulate sim-continuum --set continuum.plugin.file=examples/controller.py

Steadyhand adds gravity, elasticity, feed-forward and its disturbance estimate, and limits the tensions. If this class
raises, returns nonsense, overruns or lets the error grow, the SDRE takes over.
"""

import numpy as np

from steadyhand.models.continuum.dynamics import pack_model, terms


class Controller:
    SLOPE = 40.0  # 1/s: on the sliding surface, the error decays at this rate
    REACH = 150.0  # rad/s²: the most that it accelerates toward the surface
    LAYER = 2.0  # rad/s

    def __init__(self, robot):
        mass, _, _ = terms(pack_model(robot), 0j, 0j)
        self.inertia = np.reshape(mass, (2, 2))

    def reset(self):
        """Optional, and called on each enable. This controller keeps no state."""

    def feedback(self, bend, rate, error, error_rate):
        """Each argument is an array (x, y), where bend = q2·(cos q1, sin q1). Returns a moment (x, y) in N·m."""
        surface = error_rate + self.SLOPE * error
        return -self.inertia @ (self.SLOPE * error_rate + self.REACH * np.tanh(surface / self.LAYER))
