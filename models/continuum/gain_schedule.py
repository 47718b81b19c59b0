"""Gain scheduling: the fraction of the designed bandwidth that the controller uses on each tick.

The full bandwidth needs a sample on every tick and an approximately correct model. The fraction is the minimum of:

- `fraction_limit`, which the design sets and each growing oscillation halves;
- a ramp after each start, so that wrong gains become unstable gradually, and are detected while the motion is small;
- a limit from the longest recent gap between samples, which tends to zero, leaving only the feed-forward terms;
- a low value at rest, because the motors hold their last command through a gap, including any quantisation spike.
"""

import cmath
import math
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import kernel
from ..record_fields import Complex128, Float64, Int64, build_dtype
from .link_algebra import Links, LinkVector, clear_vector, compute_inner_product, compute_max_magnitude, copy_vector
from .planar_algebra import dot, flush_to_zero
from .robot import MAX_LINK_COUNT
from .tuning import ControllerTuning

_RAMP_STEP_S = 0.125  # in which the fraction rises by its low value
_VERIFICATION_S = 0.7  # after the ramp
_MAX_RESONANCE_PHASE_RAD = 1.1  # of the backbone's resonance in a gap, beyond which any feedback can excite it
_GAP_PHASE_RAD = 0.3  # the bandwidth times the gap at which the fraction is one half
_ROD_GAP_RAD_S = 75.0  # replaces a lower bandwidth where the rod's higher modes limit the gain
_GAP_TIME_CONSTANT_S = 0.06
_MIN_GAP_S = 1e-5
_MAX_GAP_S = 0.1
_ISOLATED_GAP_WEIGHT = 0.25  # keeps the gain high after a single gap, to damp the transient that it causes
_REST_DELAY_S = 0.2
_REST_RAMP_S = 0.2
_NOISE_TIME_CONSTANT_S = 0.1
_MIN_AMPLITUDE_RAD = 0.001
_MIN_FREQUENCY_RATIO = 1.3  # to the bandwidth: excessive gain oscillates above this frequency
_GROWING_HALF_CYCLE_COUNT = 3
_REVERSAL_COUNT = 10
_FAST_GROWTH = 1.3  # the amplitude ratio between half-cycles above which a half-cycle counts twice
_EXCITATION_COUNTS = 0.35
_MAX_EXCITATION_RAD = 0.001


class GainSchedule(TypedDict):
    link_count: Int64
    bandwidth_rad_s: Float64
    gap_rad_s: Float64  # the frequency whose phase across a gap lowers the gain
    max_fraction: Float64
    low_fraction: Float64
    resonance_rad_s: Float64
    ramp_s: Float64
    verification_s: Float64  # gains that have not oscillated this long after a start count as stable
    count_rad: Float64
    rest_error_rad: Float64  # the error threshold to enter the rest state; twice this exits it
    min_amplitude_rad: Float64
    fraction_limit: Float64
    fraction: Float64
    age_s: Float64
    gap_s: Float64
    rest_s: Float64
    # The oscillation detector.
    last_error: LinkVector
    last_change: LinkVector
    noise_rad2: Float64  # the variance of the error's white noise
    low_pass_error: Annotated[Complex128, 2, MAX_LINK_COUNT]
    high_pass_error: LinkVector
    half_cycle_start_error: LinkVector  # the high-passed error at the start of this half-cycle
    amplitude_rad: Float64  # its peak in this half-cycle
    last_amplitude_rad: Float64
    half_cycle_s: Float64
    growing_half_cycle_count: Int64
    reversal_count: Int64  # consecutive reversals, growing or not


def pack_gain_schedule(tuning: ControllerTuning, count_rad: float, friction_nm: float) -> GainSchedule:
    """`count_rad` is the bend per encoder count; `friction_nm` is the dry friction moment."""
    schedule: GainSchedule = np.zeros(1, build_dtype(GainSchedule))[0]
    schedule["link_count"] = len(tuning.link_tunings)
    schedule["bandwidth_rad_s"] = math.tau * tuning.bandwidth_hz
    schedule["gap_rad_s"] = max(math.tau * tuning.bandwidth_hz, _ROD_GAP_RAD_S if tuning.is_rod_limited else 0.0)
    schedule["max_fraction"] = tuning.max_fraction
    schedule["low_fraction"] = tuning.low_fraction
    schedule["resonance_rad_s"] = max(tuning.resonance_rad_s, 1e-3)
    schedule["ramp_s"] = _RAMP_STEP_S * max(1.0, tuning.max_fraction / tuning.low_fraction - 1.0)
    schedule["verification_s"] = schedule["ramp_s"] + _VERIFICATION_S
    schedule["count_rad"] = count_rad
    schedule["rest_error_rad"] = 1.5 * count_rad
    # An amplitude that stick-slip friction can explain does not indicate excessive gain.
    schedule["min_amplitude_rad"] = _MIN_AMPLITUDE_RAD + friction_nm / (
        tuning.max_fraction**2 * tuning.proportional_gain_nm
    )
    return schedule


@kernel
def reset_schedule(schedule: GainSchedule) -> None:
    schedule["fraction_limit"] = schedule["max_fraction"]
    schedule["fraction"] = schedule["low_fraction"]
    schedule["age_s"] = 0.0
    schedule["gap_s"] = 0.0
    schedule["rest_s"] = 0.0
    clear_vector(schedule["last_error"])
    clear_vector(schedule["last_change"])
    clear_vector(schedule["half_cycle_start_error"])
    schedule["noise_rad2"] = 0.0
    schedule["amplitude_rad"] = 0.0
    schedule["last_amplitude_rad"] = 0.0
    clear_vector(schedule["low_pass_error"][0])
    clear_vector(schedule["low_pass_error"][1])
    schedule["half_cycle_s"] = math.inf
    schedule["growing_half_cycle_count"] = 0
    schedule["reversal_count"] = 0


@kernel
def add_gap(schedule: GainSchedule, gap_s: float) -> None:
    """Register a gap. `gap_s` is the time without a sample in excess of one period."""
    isolated = schedule["gap_s"] < _MIN_GAP_S
    schedule["gap_s"] = max(schedule["gap_s"], min(gap_s, _MAX_GAP_S) * (_ISOLATED_GAP_WEIGHT if isolated else 1.0))
    limit_gain_for_gap(schedule, schedule["gap_s"])


@kernel
def limit_gain_for_gap(schedule: GainSchedule, gap_s: float) -> None:
    """Lower the fraction to what is stable with a sample every `gap_s`."""
    schedule["fraction"] = min(schedule["fraction"], _compute_gap_fraction(schedule, gap_s))


@kernel
def has_recent_gap(schedule: GainSchedule) -> bool:
    return _compute_gap_fraction(schedule, schedule["gap_s"]) < 0.7 * schedule["fraction_limit"]


@kernel
def _compute_gap_fraction(schedule: GainSchedule, gap_s: float) -> float:
    phase_fraction = min(1.0, schedule["resonance_rad_s"] * gap_s / _MAX_RESONANCE_PHASE_RAD)
    return (
        (1.0 - phase_fraction**4) * schedule["fraction_limit"] / (1.0 + schedule["gap_rad_s"] * gap_s / _GAP_PHASE_RAD)
    )


@kernel
def update_gain_fraction(
    schedule: GainSchedule, error: Links, setpoint_at_rest: bool, low_gain: bool, dt_s: float
) -> None:
    """Call once for each new sample. `dt_s` is at most the nominal interval, so that time in a gap does not count."""
    _detect_oscillation(schedule, error, dt_s)
    schedule["age_s"] += dt_s
    schedule["gap_s"] = (
        schedule["gap_s"] * (1.0 - dt_s / _GAP_TIME_CONSTANT_S) if schedule["gap_s"] > _MIN_GAP_S else 0.0
    )
    max_error_rad = schedule["rest_error_rad"] * (2.0 if schedule["rest_s"] > _REST_DELAY_S else 1.0)
    max_error_rad += 4.0 * math.sqrt(max(0.0, schedule["noise_rad2"] - schedule["count_rad"] ** 2 / 4.0))
    at_rest = setpoint_at_rest and compute_max_magnitude(error, schedule["link_count"]) < max_error_rad
    schedule["rest_s"] = schedule["rest_s"] + dt_s if at_rest else 0.0

    level = min(1.0, schedule["age_s"] / schedule["ramp_s"])
    level = 0.0 if low_gain else min(level, max(0.0, 1.0 - _compute_resting_s(schedule) / _REST_RAMP_S))
    fraction = schedule["max_fraction"] - (1.0 - level) * (schedule["max_fraction"] - schedule["low_fraction"])
    schedule["fraction"] = min(fraction, schedule["fraction_limit"])
    limit_gain_for_gap(schedule, schedule["gap_s"])


@kernel
def is_resting(schedule: GainSchedule) -> bool:
    """Return whether the robot has been at rest long enough for the gain to be low and the command free of spikes."""
    return _compute_resting_s(schedule) >= _REST_RAMP_S


@kernel
def _compute_resting_s(schedule: GainSchedule) -> float:
    return min(schedule["rest_s"] - _REST_DELAY_S, schedule["age_s"] - schedule["verification_s"])


@kernel
def compute_excitation_rad(schedule: GainSchedule) -> complex:
    """Return a circular excitation of under one count during verification: instability needs a count change to show."""
    if schedule["age_s"] >= schedule["verification_s"]:
        return 0j
    radius_rad = min(_EXCITATION_COUNTS * schedule["count_rad"], _MAX_EXCITATION_RAD)
    envelope = math.sin(math.pi * schedule["age_s"] / schedule["verification_s"])
    return cmath.rect(envelope * radius_rad, 0.4 * schedule["bandwidth_rad_s"] * schedule["age_s"])


@kernel
def _detect_oscillation(schedule: GainSchedule, error: Links, dt_s: float) -> None:
    """Count reversals of the high-passed error that are above the bandwidth and the noise, and do not decay."""
    link_count = schedule["link_count"]
    bandwidth_rad_s = schedule["fraction"] * schedule["bandwidth_rad_s"]
    blend = min(1.0, 0.5 * bandwidth_rad_s * dt_s)
    ripple = schedule["high_pass_error"]
    squared_curvature = 0.0
    for link in range(link_count):
        change = error[link] - schedule["last_error"][link]
        curvature = change - schedule["last_change"][link]
        squared_curvature += dot(curvature, curvature)
        schedule["last_error"][link] = ripple[link] = error[link]
        schedule["last_change"][link] = change
        # Two high-pass stages, so that an error that is still settling does not mask the reversals.
        for stage in range(2):
            ripple[link] -= schedule["low_pass_error"][stage, link]
            schedule["low_pass_error"][stage, link] += blend * flush_to_zero(ripple[link])
    # The second difference of white noise has 6 times its variance. Clipping rejects the step after a gap.
    noise_rad2 = min(squared_curvature / 6.0, 9.0 * schedule["noise_rad2"] + schedule["count_rad"] ** 2)
    time_constant_s = min(_NOISE_TIME_CONSTANT_S, 0.5 * schedule["age_s"] + dt_s)
    schedule["noise_rad2"] += dt_s / time_constant_s * (noise_rad2 + 1e-20 - schedule["noise_rad2"])

    schedule["half_cycle_s"] += dt_s
    ripple_rad = math.sqrt(compute_inner_product(ripple, ripple, link_count))
    if ripple_rad < schedule["min_amplitude_rad"] + 4.0 * math.sqrt(schedule["noise_rad2"]):
        return
    amplitude_rad = schedule["amplitude_rad"]
    # At low gain, or after a gap, an oscillation is the backbone's free response.
    passive = schedule["fraction"] <= schedule["low_fraction"] * 1.01 or has_recent_gap(schedule)
    if (
        passive
        or schedule["age_s"] < _NOISE_TIME_CONSTANT_S
        or schedule["half_cycle_s"] * bandwidth_rad_s * _MIN_FREQUENCY_RATIO > math.pi
    ):
        schedule["growing_half_cycle_count"] = 0
        schedule["reversal_count"] = 0
        schedule["last_amplitude_rad"] = 0.0
    elif compute_inner_product(ripple, schedule["half_cycle_start_error"], link_count) < 0.0:
        growth = amplitude_rad / schedule["last_amplitude_rad"] if schedule["last_amplitude_rad"] else 1.0
        schedule["growing_half_cycle_count"] = (
            schedule["growing_half_cycle_count"] + (2 if growth > _FAST_GROWTH else 1) if growth > 0.95 else 0
        )
        schedule["last_amplitude_rad"] = amplitude_rad
        schedule["reversal_count"] += 1
    else:
        schedule["amplitude_rad"] = max(amplitude_rad, ripple_rad)
        return
    copy_vector(schedule["half_cycle_start_error"], ripple, link_count)
    schedule["amplitude_rad"] = ripple_rad
    schedule["half_cycle_s"] = 0.0
    if (
        schedule["growing_half_cycle_count"] >= _GROWING_HALF_CYCLE_COUNT
        or schedule["reversal_count"] >= _REVERSAL_COUNT
    ):
        schedule["fraction_limit"] = max(0.5 * schedule["fraction"], schedule["low_fraction"])
        schedule["age_s"] = max(schedule["age_s"], schedule["verification_s"])
        schedule["growing_half_cycle_count"] = 0
        schedule["reversal_count"] = 0
