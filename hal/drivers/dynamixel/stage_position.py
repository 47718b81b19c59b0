"""Locates the insertion stage from its motor's angle, which after a loss of power is known only within one turn."""

import math

from ....configs.continuum import Continuum
from ...driver import Fault
from ...tendon_rig import compute_metres_per_count, load_tendon_calibration

_TOLERANCE_M = 0.001


def locate_stage_counts(config: Continuum, motor_counts: int) -> int:
    """Return `motor_counts` plus the whole turns that put the calibrated stage at its zero, or else within its travel.

    Raises `Fault` if the stage is away from its zero and several turns are within its travel.
    """
    stage = config.insertion
    assert stage
    calibration = load_tendon_calibration(config)
    counts_per_turn = config.motors.counts_per_turn
    m_per_count = calibration.directions[-1] * compute_metres_per_count(config)
    turn_m = abs(m_per_count) * counts_per_turn
    nearest_m = math.remainder((motor_counts - calibration.zero_counts[-1]) * m_per_count, turn_m)
    first_turn = math.ceil((stage.min_m - _TOLERANCE_M - nearest_m) / turn_m)
    last_turn = math.floor((stage.max_m + _TOLERANCE_M - nearest_m) / turn_m)
    positions_m = [nearest_m + turn * turn_m for turn in range(first_turn, last_turn + 1)]
    if abs(nearest_m) <= _TOLERANCE_M or not positions_m:
        positions_m = [nearest_m]
    if len(positions_m) > 1:
        raise Fault(
            f"the insertion stage could be at {' or '.join(f'{1e3 * position_m:.1f}' for position_m in positions_m)} "
            f"mm: its motor measures only one turn, which is {1e3 * turn_m:.1f} mm",
            f"Push the stage to within {1e3 * _TOLERANCE_M:g} mm of its zero, then enable.",
        )
    return calibration.zero_counts[-1] + round(positions_m[0] / m_per_count)
