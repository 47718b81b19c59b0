"""Checks a point-to-point move against the limit stage before it begins."""

from ....models.arm.moves import Move
from ....models.geometry import norm, subtract, to_vector
from ....models.kernel import Array, kernel
from .limits import LimiterState, find_limit_violation
from .port import compute_sustained_speed_ratio
from .port_moves import sample_routed_move
from .violations import Violation

_TRAJECTORY_SAMPLE_COUNT = 64


@kernel(_nrt=False)
def check_trajectory(limiter_state: LimiterState, move: Move, scratch_rad: Array) -> tuple[int, float]:
    """Return the first `Violation` along `move`, and the maximum ratio of its speed to the limit."""
    port = limiter_state["port"]
    chain = limiter_state["chain"]
    step_s = move["duration_s"] / _TRAJECTORY_SAMPLE_COUNT
    max_speed_ratio = 0.0
    previous_tip_m = to_vector(limiter_state["tip_m"])
    for index in range(_TRAJECTORY_SAMPLE_COUNT):
        sample_routed_move(port, chain, move, index * step_s, scratch_rad[0])
        sample_routed_move(port, chain, move, (index + 1) * step_s, scratch_rad[1])
        violation, tip_m = find_limit_violation(limiter_state, scratch_rad[0], scratch_rad[1])
        if violation:
            return violation, 0.0
        tip_speed_m_s = norm(subtract(tip_m, previous_tip_m)) / step_s
        max_speed_ratio = max(max_speed_ratio, tip_speed_m_s / limiter_state["tip_speed_m_s"])
        if move["is_through_port"]:
            for joint in range(scratch_rad.shape[1]):
                scratch_rad[1, joint] = (scratch_rad[1, joint] - scratch_rad[0, joint]) / step_s
            max_speed_ratio = max(
                max_speed_ratio, compute_sustained_speed_ratio(port, chain, scratch_rad[0], scratch_rad[1])
            )
        previous_tip_m = tip_m
    return Violation.NONE.value, max_speed_ratio
