"""A Kalman filter on the tissue's compliance: depth = surface + compliance * force.

The depth is the camera's, and the noisier of the two. With the force as the regressor, its noise causes no bias.
"""

import math
from typing import TypedDict

from ..kernel import kernel
from ..record_fields import Float64, Int64

DEFAULT_COMPLIANCE_M_N = 1 / 2000
"""Assumed until there is an estimate. It is that of the stiffest tissue that the controller is designed for."""
_MIN_COMPLIANCE_M_N = 1 / 50_000
_MAX_COMPLIANCE_M_N = 1 / 20
_PRIOR_DEVIATION_M_N = 1 / 100
_PRIOR_DEVIATION_M = 0.05
_DEPTH_NOISE_M = 0.0001
_SURFACE_DRIFT_M = 0.00001  # in one frame
_SURFACE_SLOPE = 0.3  # the surface's deviation for each unit of lateral travel in one frame
_CORRELATION_LENGTH_M = 0.05  # the lateral travel over which the compliance may change by its own size
_OUTLIER_DEVIATIONS = 3.0
_MAX_RELATIVE_DEVIATION = 0.2
_KNOWN_CONFIDENCE = 0.25


class ComplianceFilter(TypedDict):
    sample_count: Int64
    surface_m: Float64
    compliance_m_n: Float64
    surface_variance: Float64
    covariance: Float64
    compliance_variance: Float64


@kernel(_nrt=False)
def update_compliance(
    state: ComplianceFilter, depth_m: float, force_n: float, lateral_travel_m: float, is_steady: bool
) -> None:
    """Add one frame in contact. `depth_m` has any fixed origin, and `lateral_travel_m` is since the last sample.

    While the force `is_steady`, its variation is mostly the sensor's noise, which would bias the compliance toward
    zero. A known compliance is then left unchanged, as in a Schmidt-Kalman filter.
    """
    if not state["sample_count"]:
        state["surface_m"] = depth_m
        state["surface_variance"] = _PRIOR_DEVIATION_M**2
        state["compliance_variance"] = _PRIOR_DEVIATION_M_N**2
    state["sample_count"] += 1
    state["surface_variance"] += _SURFACE_DRIFT_M**2 + (_SURFACE_SLOPE * lateral_travel_m) ** 2
    state["compliance_variance"] += state["compliance_m_n"] ** 2 * (lateral_travel_m / _CORRELATION_LENGTH_M) ** 2
    surface_term = state["surface_variance"] + force_n * state["covariance"]
    compliance_term = state["covariance"] + force_n * state["compliance_variance"]
    innovation_m = depth_m - state["surface_m"] - state["compliance_m_n"] * force_n
    variance = max(
        surface_term + force_n * compliance_term + _DEPTH_NOISE_M**2, (innovation_m / _OUTLIER_DEVIATIONS) ** 2
    )
    state["surface_m"] += surface_term * innovation_m / variance
    state["surface_variance"] -= surface_term**2 / variance
    state["covariance"] -= surface_term * compliance_term / variance
    if not (is_steady and compute_confidence(state) > _KNOWN_CONFIDENCE):
        state["compliance_m_n"] += compliance_term * innovation_m / variance
        state["compliance_variance"] -= compliance_term**2 / variance


@kernel(_nrt=False)
def select_compliance(state: ComplianceFilter) -> float:
    """Return a cautious value in m/N. Too low a value slows the force loop, and too high a one destabilises it."""
    if not state["sample_count"]:
        return DEFAULT_COMPLIANCE_M_N
    margin_m_n = 2 * math.sqrt(state["compliance_variance"])
    # The default stands while it is within the margin of the estimate.
    default_m_n = min(DEFAULT_COMPLIANCE_M_N, state["compliance_m_n"] + margin_m_n)
    bound_m_n = max(state["compliance_m_n"] - margin_m_n, default_m_n, _MIN_COMPLIANCE_M_N)
    return float(min(bound_m_n, _MAX_COMPLIANCE_M_N))


@kernel(_nrt=False)
def compute_confidence(state: ComplianceFilter) -> float:
    """Return 0 while the estimate's relative deviation exceeds `_MAX_RELATIVE_DEVIATION`, rising to 1 as it falls."""
    if state["compliance_m_n"] <= 0:
        return 0.0
    return max(0.0, 1 - math.sqrt(state["compliance_variance"]) / state["compliance_m_n"] / _MAX_RELATIVE_DEVIATION)
