"""Recovers the whole turns that spools lose with their power. No I/O.

Windings are in turns from the calibrated straight pose, and positive winds a tendon in. A tendon may be slack, but
cannot be wound in further than the bend explains. An unpowered backbone springs back and unwinds its taut tendons,
while slack spools stay where they are.
"""

import itertools
import math

import numpy as np

from ....configs.continuum import Continuum
from ....models.kernel import Array

_STRETCH_TURNS = 0.05
_TRAVEL_MARGIN = 1.1
_MIN_NORM_RATIO = 1.2  # of the second candidate's windings to the first's
_PLANES_RAD = np.linspace(0, math.tau, 72, endpoint=False)
_BEND_FRACTIONS = np.linspace(0, 1, 25)


def find_windings(config: Continuum, nearest_turns: Array, is_unknown: Array) -> tuple[Array, bool]:
    """Return each motor's winding, and whether it is unambiguous.

    `nearest_turns` is exact where `is_unknown` is false, and elsewhere is the winding that is nearest to zero.
    """
    windings = nearest_turns.copy()
    is_unambiguous = True
    start = 0
    for index, (_, _, tendons) in enumerate(config.resolve_segments()):
        motors = slice(start, start + len(tendons.angles_rad))
        start = motors.stop
        # A tendon passes through every earlier segment too.
        max_turns = (index + 1) * config.limits.bend_rad * tendons.radius_m / (math.tau * config.motors.spool_radius_m)
        windings[motors], is_segment_unambiguous = _select_windings(
            np.array(tendons.angles_rad), _TRAVEL_MARGIN * max_turns, nearest_turns[motors], is_unknown[motors]
        )
        is_unambiguous &= is_segment_unambiguous
    return windings, is_unambiguous


def _select_windings(
    angles_rad: Array, max_turns: float, nearest_turns: Array, is_unknown: Array
) -> tuple[Array, bool]:
    """Of the windings that some bend within the limit explains, return the one with the least motion from straight."""
    taut_turns = np.multiply.outer(max_turns * _BEND_FRACTIONS, np.cos(np.subtract.outer(_PLANES_RAD, angles_rad)))
    taut_turns = taut_turns.reshape(-1, len(angles_rad))
    options = [
        [turns + shift for shift in (0, -1, 1) if not shift or (unknown and abs(turns + shift) <= max_turns)]
        for turns, unknown in zip(nearest_turns, is_unknown, strict=True)
    ]
    candidates = [
        windings for windings in map(np.array, itertools.product(*options)) if _is_reachable(windings, taut_turns)
    ]
    if not candidates:  # as with a calibration that is out of date
        return nearest_turns, True
    candidates.sort(key=np.linalg.norm)
    is_unambiguous = len(candidates) == 1 or np.linalg.norm(candidates[1]) > _MIN_NORM_RATIO * np.linalg.norm(
        candidates[0]
    )
    return candidates[0], bool(is_unambiguous)


def _is_reachable(windings: Array, taut_turns: Array) -> bool:
    """Return whether a bend leaves no tendon overstretched, and another, earlier bend accounts for each payout."""
    has_no_stretch = (windings <= taut_turns + _STRETCH_TURNS).all(axis=1).any()
    earlier_bounds = np.minimum(taut_turns, 0) - _STRETCH_TURNS, np.maximum(taut_turns, 0) + _STRETCH_TURNS
    has_earlier_bend = ((earlier_bounds[0] <= windings) & (windings <= earlier_bounds[1])).all(axis=1).any()
    return bool(has_no_stretch and has_earlier_bend)
