"""The state estimate of every link: its bend and rate, the model's terms there, and the unmodelled moment."""

import math
from typing import TypedDict

import numpy as np

from ..kernel import kernel
from ..record_fields import Bool, Float64, Int64, build_dtype
from .chain_dynamics import ChainModel, compute_terms, pack_chain_model
from .link_algebra import (
    LinkMatrix,
    Links,
    LinkScalars,
    LinkVector,
    clear_vector,
    copy_vector,
    expand_to_planes,
    multiply_row,
    pad_matrix,
)
from .planar_algebra import dot, flush_to_zero
from .robot import Robot
from .stability import DRIFT_RATIO
from .tuning import ControllerTuning

_AVERAGING_S = 0.03  # averages encoder noise and any oscillation out of the disturbance
_MAX_BRIDGED_GAP_S = 0.1
MAX_STIFFNESS_ERROR = 0.5  # of the bending stiffness
_ADAPTATION_SPEED_RAD_S = 0.05  # above this setpoint speed, the disturbance's slope is attributed to the stiffness


class Observer(TypedDict):
    link_count: Int64
    filter_rad_s: LinkScalars
    min_filter_rad_s: LinkScalars
    observer_rad_s: LinkScalars
    has_stretch: Bool
    compliance: LinkMatrix  # the encoders' bend error from tendon stretch, in rad per N·m
    newton_step: LinkMatrix
    max_stiffness_error_nm: LinkScalars  # zero where the stiffness is not estimated
    gain_fraction: Float64  # of the designed bandwidth
    bend: LinkVector
    rate: LinkVector
    disturbance: LinkVector
    disturbance_rate: LinkVector
    stiffness_error_nm: LinkScalars  # the disturbance's change per radian that the setpoint moves
    steady_disturbance: LinkVector
    steady_moment: LinkVector  # the low-pass filtered applied moment: at rest, the holding moment
    # Inputs that the controller sets.
    friction: LinkVector
    goal_rate: LinkVector
    # The workspace.
    bend_change: LinkVector
    acceleration: LinkVector
    model: ChainModel


def pack_observer(robot: Robot, tuning: ControllerTuning) -> Observer:
    observer: Observer = np.zeros(1, build_dtype(Observer))[0]
    observer["link_count"] = robot.link_count
    observer["model"] = pack_chain_model(robot)
    observer["gain_fraction"] = tuning.max_fraction
    for link, link_tuning in enumerate(tuning.link_tunings):
        observer["filter_rad_s"][link] = link_tuning.filter_rad_s
        observer["min_filter_rad_s"][link] = link_tuning.min_filter_rad_s
        observer["observer_rad_s"][link] = link_tuning.observer_rad_s
    stiffness_nm = np.array([segment.bending_stiffness_nm for segment in robot.segments])
    observer["max_stiffness_error_nm"][: robot.segment_count] = (
        MAX_STIFFNESS_ERROR * stiffness_nm * tuning.is_rod_limited
    )
    # The stretch of each tendon, fitted as a bend, for the tensions of least norm that produce a moment.
    to_bend = np.linalg.inv(np.kron(np.tri(robot.segment_count), np.eye(2)))
    compliance = np.zeros_like(to_bend)
    for index, segment in enumerate(robot.segments):
        columns = to_bend[:, 2 * index : 2 * index + 2]
        leverage = segment.moment_arms_m @ segment.moment_arms_m.T
        compliance += columns @ np.linalg.solve(leverage, columns.T) / segment.tendon_stiffness_n_m
    mean_compliance = (compliance[::2, ::2] + compliance[1::2, 1::2]) / 2
    newton_step = np.eye(robot.link_count)
    newton_step[: robot.segment_count, : robot.segment_count] += mean_compliance * stiffness_nm
    observer["has_stretch"] = compliance.any()
    observer["compliance"] = pad_matrix(compliance)
    observer["newton_step"] = expand_to_planes(np.linalg.inv(newton_step))
    return observer


@kernel
def reset_observer(observer: Observer, encoder_bend: Links, applied_nm: Links) -> None:
    """Reset the estimate to rest at `encoder_bend`, in equilibrium with `applied_nm`."""
    copy_vector(observer["bend"], encoder_bend, observer["link_count"])
    clear_vector(observer["model"]["restoring"])
    clear_vector(observer["rate"])
    clear_vector(observer["goal_rate"])
    clear_vector(observer["disturbance_rate"])
    clear_vector(observer["friction"])
    for _ in range(8):
        _measure_bend_change(observer, encoder_bend)
        for link in range(observer["link_count"]):
            observer["bend"][link] += observer["bend_change"][link]
            observer["stiffness_error_nm"][link] = 0.0
        update_terms(observer)
    assume_equilibrium(observer, applied_nm)


@kernel
def assume_equilibrium(observer: Observer, applied_nm: Links) -> None:
    """Set the disturbance to the value with which `applied_nm` holds the estimated pose."""
    for link in range(observer["link_count"]):
        observer["steady_moment"][link] = applied_nm[link]
        set_disturbance(observer, link, observer["model"]["restoring"][link] - applied_nm[link])


@kernel
def set_disturbance(observer: Observer, link: int, moment: complex) -> None:
    observer["disturbance"][link] = moment
    observer["steady_disturbance"][link] = moment


@kernel(inline="always")
def update_terms(observer: Observer) -> None:
    """Evaluate the model at the estimate."""
    compute_terms(observer["model"], observer["bend"], observer["rate"])


@kernel
def update_observer(
    observer: Observer, encoder_bend: Links, applied_nm: Links, dt_s: float, estimate_disturbance: bool
) -> None:
    """Update the estimate. `applied_nm` is the last moment sent to the motors, after limiting, which prevents windup.

    If `estimate_disturbance` is False, the disturbance is unchanged.
    """
    link_count = observer["link_count"]
    model = observer["model"]
    rate = observer["rate"]
    _measure_bend_change(observer, encoder_bend)
    for link in range(link_count):
        filter_rad_s = max(
            observer["gain_fraction"] * observer["filter_rad_s"][link], observer["min_filter_rad_s"][link]
        )
        rate_change = -math.expm1(-filter_rad_s * dt_s) * (observer["bend_change"][link] * (1.0 / dt_s) - rate[link])
        observer["bend"][link] += observer["bend_change"][link]
        rate[link] = flush_to_zero(rate[link] + rate_change)
        observer["acceleration"][link] = rate_change * (1.0 / dt_s)
        observer["steady_moment"][link] += (
            dt_s / (dt_s + _AVERAGING_S) * (applied_nm[link] - observer["steady_moment"][link])
        )
    update_terms(observer)
    if not estimate_disturbance:
        return
    for link in range(link_count):
        model_moment = (
            multiply_row(model["mass"], observer["acceleration"], link, link_count)
            + multiply_row(model["coriolis"], rate, link, link_count)
            + model["restoring"][link]
            + observer["friction"][link]
        )
        _update_disturbance(observer, link, model_moment - applied_nm[link] - observer["disturbance"][link], dt_s)


@kernel
def _update_disturbance(observer: Observer, link: int, innovation: complex, dt_s: float) -> None:
    fraction = observer["gain_fraction"]
    design_rad_s = observer["observer_rad_s"][link]
    correction = fraction * design_rad_s * dt_s / (1.0 + fraction * design_rad_s * dt_s) * innovation
    goal_rate = observer["goal_rate"][link]
    # At low gain an error in the slope would take seconds to decay, so the slope is scaled by the gain fraction.
    slope = fraction * observer["disturbance_rate"][link] + observer["stiffness_error_nm"][link] * goal_rate
    observer["disturbance"][link] += correction + min(dt_s, 1.0 / design_rad_s) * slope
    slope_change = DRIFT_RATIO * design_rad_s * correction
    max_error_nm = observer["max_stiffness_error_nm"][link]
    if max_error_nm > 0.0:
        # The stiffness takes the part of the change that is along the motion, so the loop's gain is unchanged.
        last_error_nm = observer["stiffness_error_nm"][link]
        change_nm = fraction * dot(slope_change, goal_rate) / (dot(goal_rate, goal_rate) + _ADAPTATION_SPEED_RAD_S**2)
        observer["stiffness_error_nm"][link] = min(max(last_error_nm + change_nm, -max_error_nm), max_error_nm)
        slope_change -= (observer["stiffness_error_nm"][link] - last_error_nm) / max(fraction, 1e-9) * goal_rate
    observer["disturbance_rate"][link] += slope_change
    observer["steady_disturbance"][link] += (
        dt_s / (dt_s + _AVERAGING_S) * (observer["disturbance"][link] - observer["steady_disturbance"][link])
    )


@kernel
def update_observer_after_gap(observer: Observer, encoder_bend: Links, estimate_age_s: float, gap_s: float) -> None:
    """Replace `update_observer` for the first sample after a gap of `gap_s`, with an estimate `estimate_age_s` old.

    The prediction error is attributed to a constant acceleration. After a long gap, the rate is reset to zero.
    """
    _measure_bend_change(observer, encoder_bend)
    for link in range(observer["link_count"]):
        change = observer["bend_change"][link]
        rate = observer["rate"][link] + (change - estimate_age_s * observer["rate"][link]) * (2.0 / gap_s)
        observer["bend"][link] += change
        observer["rate"][link] = rate if gap_s < _MAX_BRIDGED_GAP_S else 0j
    update_terms(observer)


@kernel
def _measure_bend_change(observer: Observer, encoder_bend: Links) -> None:
    """Set `bend_change` to one Newton step from the last estimate. `encoder_bend` includes the tendons' stretch."""
    link_count = observer["link_count"]
    change = observer["bend_change"]
    for link in range(link_count):
        change[link] = encoder_bend[link] - observer["bend"][link]
    if observer["has_stretch"]:
        residual = observer["acceleration"]
        for link in range(link_count):
            residual[link] = change[link] - multiply_row(
                observer["compliance"], observer["model"]["restoring"], link, link_count
            )
        for link in range(link_count):
            change[link] = multiply_row(observer["newton_step"], residual, link, link_count)
