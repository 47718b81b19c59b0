"""The bounds on an arm's response time that its limit stage assumes, from the rig and the calibration only."""

import math

from ....configs.arms import ManipulatorConfig
from ....hal.arm import compute_lag_settling_s

_CALIBRATING_SMOOTHING_S = 0.6  # the response is not known yet
_UNMEASURED_SMOOTHING_S = 0.05  # this much of a driver's pure delay is treated as if it might be smoothing


def compute_max_delay_s(config: ManipulatorConfig, latency_s: float, spread_s: float, calibrating: bool) -> float:
    """Return the time within which the arm has responded to a setpoint. `spread_s` is the calibrated response's."""
    properties = config.driver_properties
    pure_delay_s = properties["min_latency_s"]
    latency_s = max(latency_s, pure_delay_s)
    return properties["max_jitter_s"] + max(
        # The latency beyond the known pure delay may be a moving average's, whose window is twice its mean delay.
        2 * latency_s - max(0.0, pure_delay_s - _UNMEASURED_SMOOTHING_S),
        latency_s - spread_s + compute_lag_settling_s(config, spread_s),
        pure_delay_s + max(properties["smoothing_s"], _CALIBRATING_SMOOTHING_S if calibrating else 0.0),
    )


def estimate_spread_s(config: ManipulatorConfig, latency_s: float, spread_s: float) -> float:
    """Return the standard deviation in time of the arm's response. `spread_s` is the calibrated one, or 0."""
    properties = config.driver_properties
    # A moving average's is its mean delay over the root of 3. A lag's is about a third of its settling time.
    unexplained_s = latency_s - properties["min_latency_s"]
    return max(spread_s, unexplained_s / math.sqrt(3), max(properties["smoothing_s"], _UNMEASURED_SMOOTHING_S) / 3)
