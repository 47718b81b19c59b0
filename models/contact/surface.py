"""Where the surface is, from force: the tip's position minus compliance times force.

Positions are along the tool's axis, positive into the tissue, and relative to the feed-forward motion. The tip's
position is the encoders', so the arm's latency is outside the feedback loop, as in a Smith predictor.
"""

import math
from typing import Annotated, TypedDict

from ..kernel import kernel
from ..record_fields import Float64, Int64

SLOW, FAST = range(2)
_TIME_CONSTANTS_S = (0.4, 0.025)


class SurfaceFilter(TypedDict):
    has_touched: Int64
    # Position and force are filtered separately, so that a new compliance causes no transient.
    tips_m: Annotated[Float64, 2]
    forces_n: Annotated[Float64, 2]


@kernel(_nrt=False)
def update_surface(
    state: SurfaceFilter, tip_m: float, force_n: float, is_touching: bool, compliance_m_n: float, period_s: float
) -> None:
    if not is_touching:
        if not state["has_touched"]:
            return
        # Out of contact, the tip only bounds the surface's position.
        tip_m = max(tip_m, compute_surfaces(state, compliance_m_n)[SLOW] + compliance_m_n * force_n)
    for index in range(2):
        fraction = -math.expm1(-period_s / _TIME_CONSTANTS_S[index]) if state["has_touched"] else 1.0
        state["tips_m"][index] += fraction * (tip_m - state["tips_m"][index])
        state["forces_n"][index] += fraction * (force_n - state["forces_n"][index])
    state["has_touched"] = True


@kernel(_nrt=False)
def compute_surfaces(state: SurfaceFilter, compliance_m_n: float) -> tuple[float, float]:
    """Return the surface's position by the SLOW filter and by the FAST one."""
    return (
        state["tips_m"][SLOW] - compliance_m_n * state["forces_n"][SLOW],
        state["tips_m"][FAST] - compliance_m_n * state["forces_n"][FAST],
    )
