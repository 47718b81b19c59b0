"""Force feedback alone: a PID controller whose time constants are multiples of the loop's latency.

Through a long latency, gains that attenuate one heart rate amplify another. So each of several candidates runs in a
model of the loop, against the surface that the force shows, and the controller takes the gains with the least error.
"""

import math
from typing import Annotated, TypedDict

from ..kernel import kernel
from ..record_fields import Float64, Int64, RecordArray

_MAX_CANDIDATE_COUNT = 8
_MAX_DELAY_TICKS = 1024
_COST_WINDOW_S = 10.0
_MIN_EVIDENCE_S = 2.0
_SWITCH_COST_RATIO = 0.95


class BaselinePid(TypedDict):
    proportional_gain: Float64
    integral_gain: Float64
    derivative_gain: Float64
    filter_ratio: Float64
    filtered_m: Float64
    twice_filtered_m: Float64


class Baseline(TypedDict):
    pid: BaselinePid
    candidate_count: Int64
    selected_index: Int64
    applied_index: Int64
    tick_count: Int64
    origin_m: Float64  # the surface's first position
    candidates: Annotated[RecordArray[BaselinePid], _MAX_CANDIDATE_COUNT]
    integrals_m: Annotated[Float64, _MAX_CANDIDATE_COUNT]
    costs_m2: Annotated[Float64, _MAX_CANDIDATE_COUNT]
    commands_m: Annotated[Float64, _MAX_DELAY_TICKS, _MAX_CANDIDATE_COUNT]  # a ring buffer


def add_candidate(state: Baseline, **gains: float) -> None:
    """The controller starts with the gains of the first."""
    for name, gain in gains.items():
        state["candidates"][name][state["candidate_count"]] = gain
    state["candidate_count"] += 1


@kernel(_nrt=False)
def update_baseline(state: Baseline, error_m: float, latency_s: float, period_s: float) -> tuple[float, float]:
    """Return the result of `update_pid` with the selected gains."""
    pid = state["pid"]
    index = state["selected_index"]
    selected = state["candidates"][index]
    shift_m = 0.0
    if not pid["filter_ratio"] or index != state["applied_index"]:
        # Continue from the candidate's state, whose transient has passed.
        shift_m = state["integrals_m"][index] - state["integrals_m"][state["applied_index"]]
        state["applied_index"] = index
        pid["proportional_gain"] = selected["proportional_gain"]
        pid["integral_gain"] = selected["integral_gain"]
        pid["derivative_gain"] = selected["derivative_gain"]
        pid["filter_ratio"] = selected["filter_ratio"]
        pid["filtered_m"] = selected["filtered_m"]
        pid["twice_filtered_m"] = selected["twice_filtered_m"]
    increment_m, offset_m = update_pid(pid, error_m, latency_s, period_s)
    return increment_m + shift_m, offset_m


@kernel(_nrt=False)
def select_candidate(state: Baseline, surface_m: float, latency_s: float, period_s: float) -> None:
    """Advance each candidate's model by one tick."""
    tick = state["tick_count"]
    state["tick_count"] += 1
    if not tick:
        state["origin_m"] = surface_m
    delay_ticks = min(max(round(latency_s / period_s) - 1, 1), _MAX_DELAY_TICKS)
    costs_m2 = state["costs_m2"]
    for index in range(state["candidate_count"]):
        error_m = surface_m - state["origin_m"] - state["commands_m"][(tick - delay_ticks) % _MAX_DELAY_TICKS, index]
        increment_m, offset_m = update_pid(state["candidates"][index], error_m, latency_s, period_s)
        state["integrals_m"][index] += increment_m
        state["commands_m"][tick % _MAX_DELAY_TICKS, index] = state["integrals_m"][index] + offset_m
        costs_m2[index] += (error_m**2 - costs_m2[index]) * period_s / _COST_WINDOW_S
    if tick * period_s >= _MIN_EVIDENCE_S:
        for index in range(state["candidate_count"]):
            if costs_m2[index] < _SWITCH_COST_RATIO * costs_m2[state["selected_index"]]:
                state["selected_index"] = index


@kernel(_nrt=False)
def update_pid(state: BaselinePid, error_m: float, latency_s: float, period_s: float) -> tuple[float, float]:
    """`error_m` is the force error times the compliance. Return the integral's increment, and the other terms' sum."""
    fraction = -math.expm1(-period_s / (state["filter_ratio"] * latency_s))
    state["filtered_m"] += fraction * (error_m - state["filtered_m"])
    state["twice_filtered_m"] += fraction * (state["filtered_m"] - state["twice_filtered_m"])
    change_m = (state["filtered_m"] - state["twice_filtered_m"]) / state["filter_ratio"]
    return (
        state["integral_gain"] * error_m * period_s / latency_s,
        state["proportional_gain"] * state["filtered_m"] + state["derivative_gain"] * change_m,
    )
