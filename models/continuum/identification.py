"""Identification of stiffness, friction and the straight pose from slow bidirectional sweeps."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from ...configs.errors import InputError
from ..kernel import Array
from .chain_dynamics import compute_terms, pack_chain_model
from .robot import MAX_LINK_COUNT, Robot

_MIN_SAMPLE_COUNT = 30
_STIFFNESS_FACTOR_RANGE = (0.33, 3.0)  # times the rig's stiffness
_MAX_RELATIVE_UNCERTAINTY = 0.1


@dataclass(frozen=True)
class IdentifiedParameters:
    stiffness_nm: float
    """Of the first segment. The others differ from the rig's by the same factor."""
    friction_nm: float
    origin: Array
    """The bend (x, y) of each segment at zero wound length."""
    residual_nm: float


def choose_sweep_directions(robot: Robot) -> Array:
    """Return two well-separated rows of bends that turn every spool, since a stationary spool's friction is unknown.

    The bends up to each segment sum to a unit vector near the previous sum, so the distal segments bend little.
    """
    angles = np.radians(np.arange(360))
    sum_angles: list[Array] = []
    for segment in robot.segments:
        min_spool_speeds = np.abs(np.cos(angles[:, None] - segment.tendon_angles_rad)).min(axis=1)
        if sum_angles:
            preferences = np.cos(angles - np.array(sum_angles[-1])[:, None])
        else:
            first_angle = angles[min_spool_speeds[:180].argmax()]
            preferences = np.array([angles == first_angle, np.sin(angles - first_angle) ** 2 * (angles < math.pi)])
        sum_angles.append(angles[(min_spool_speeds * preferences).argmax(axis=1)])
    bends = np.diff(np.exp(1j * np.column_stack(sum_angles)), prepend=0.0)
    return np.asarray(bends.view(float))


def identify_parameters(robot: Robot, wound_m: Array, winding_m_s: Array, pull_n: Array) -> IdentifiedParameters:
    """Fit D·F = G(θ) + friction. Each row is a sample in which every spool turned steadily, with its tendon taut."""
    if len(wound_m) < _MIN_SAMPLE_COUNT:
        raise InputError("the spools did not turn steadily: check for a snag, or raise motors.friction_nm")
    moment_arms = robot.moment_arms_m
    model = pack_chain_model(replace(robot, stage=None))
    bend_count = len(moment_arms)
    spool_radius_m = robot.spool_radius_m
    to_bend = np.linalg.pinv(moment_arms)
    viscous_nm = winding_m_s @ to_bend @ model["damping"][:bend_count, :bend_count]
    moment_nm = pull_n @ moment_arms.T - viscous_nm
    sliding = np.sign(winding_m_s) @ moment_arms.T / spool_radius_m
    nominal_nm = robot.bending_stiffness_nm
    stiffnesses_nm = np.repeat([segment.bending_stiffness_nm for segment in robot.segments], 2)
    compliance = to_bend.T * robot.stretch_m_n @ to_bend
    links, zero_rates = np.zeros((2, MAX_LINK_COUNT), np.complex128)

    def compute_restoring_nm(bends: Array) -> Array:
        links.view(float)[:bend_count] = bends
        compute_terms(model, links, zero_rates)
        return np.array(model["restoring"].view(float)[:bend_count])

    def compute_residuals(unknowns: Array) -> Array:
        factor, friction_nm, *origin = unknowns
        stretch = factor * stiffnesses_nm[:, None] * compliance
        bends = (wound_m @ to_bend + origin) @ np.linalg.inv(np.eye(bend_count) + stretch)
        restoring_nm = np.array([compute_restoring_nm(row) for row in bends]) + (factor - 1) * stiffnesses_nm * bends
        return (restoring_nm + friction_nm * sliding - moment_nm).ravel() / nominal_nm

    fit = least_squares(compute_residuals, [1.0, robot.motor_friction_nm, *np.zeros(bend_count)], x_scale="jac")
    factor = float(fit.x[0])
    rms_residual = math.sqrt(np.mean(fit.fun**2))
    uncertainty = rms_residual * math.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[0, 0])
    if (
        not _STIFFNESS_FACTOR_RANGE[0] < factor < _STIFFNESS_FACTOR_RANGE[1]
        or uncertainty > _MAX_RELATIVE_UNCERTAINTY * factor
    ):
        raise InputError(
            f"the identified stiffness is {factor:.2g} ± {uncertainty:.1g} times the rig's: check the rig's "
            "dimensions and the order of its tendons, and that nothing touches the robot"
        )
    return IdentifiedParameters(factor * nominal_nm, max(0.0, float(fit.x[1])), fit.x[2:], rms_residual * nominal_nm)
