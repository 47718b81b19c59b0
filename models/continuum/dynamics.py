"""The Lagrangian model M·θ̈ + C·θ̇ + G = D·F, in the bend θ.

With w = θ·θ, the arm has M = α(w)·I + β(w)·θθᵀ and the potential energy V(w) − h(w)·(g·θ), where g is the gravity in
the base plane. The closed forms of α, β, V and h lose precision near straight, so each is a power series in w.
"""

from math import factorial
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import kernel
from ..record_fields import Complex128, Float64, build_dtype
from .planar_algebra import IDENTITY, Matrix, add_scaled_matrix, dot, outer, scale_matrix
from .robot import Robot

SERIES_TERM_COUNT = 16  # enough for 1e-13 up to a bend of π


class DynamicsModel(TypedDict):
    series: Annotated[Float64, SERIES_TERM_COUNT, 4]  # the coefficients of wᵏ in α, β, γ = 2·dV/dw and h
    lateral_gravity: Complex128
    motor_inertia: Annotated[Float64, 4]
    damping: Annotated[Float64, 4]


_MODEL_DTYPE = build_dtype(DynamicsModel)


def pack_model(robot: Robot) -> DynamicsModel:
    """Return `robot` as a record for kernels."""
    robot = robot.segments[0]
    length = robot.length_m

    # Moments of mass and of rotary inertia along the backbone, with arc length running from 0 to 1.
    powers = np.arange(2 * SERIES_TERM_COUNT + 7)
    disk_moments = (np.arange(1, robot.disks + 1)[:, None] / max(robot.disks, 1)) ** powers
    rod_moments = robot.density_kg_m3 * length / (powers + 1)
    mass = robot.disk_mass_kg * disk_moments.sum(axis=0) + robot.backbone_mass_kg / (powers + 1) + robot.tip_mass_kg
    rotary = robot.disk_inertia_kg_m2 * disk_moments.sum(axis=0) + robot.second_moment_m4 * rod_moments

    def compute_alpha(k: int) -> float:
        translational = length**2 * mass[2 * k + 4] * (2 ** (2 * k + 3) - 2) / factorial(2 * k + 4)
        return (-1) ** k * (translational + rotary[2 * k + 2] * 2 ** (2 * k + 1) / factorial(2 * k + 2))

    model: DynamicsModel = np.zeros(1, _MODEL_DTYPE)[0]
    for k in range(SERIES_TERM_COUNT):
        sign = (-1) ** k
        model["series"][k] = (
            compute_alpha(k),
            -sign * length**2 * mass[2 * k + 6] * (4 * k + 10) / factorial(2 * k + 6) - compute_alpha(k + 1),
            sign * 2 * robot.gravity_m_s2[2] * length * (k + 1) * mass[2 * k + 3] / factorial(2 * k + 3),
            sign * length * mass[2 * k + 2] / factorial(2 * k + 2),
        )
    model["series"][0, 2] += robot.bending_stiffness_nm
    model["lateral_gravity"] = complex(*robot.gravity_m_s2[:2])
    gearing = robot.moment_arms_m @ robot.moment_arms_m.T / robot.spool_radius_m**2
    model["motor_inertia"] = (robot.motor_inertia_kg_m2 * gearing).ravel()
    model["damping"] = (robot.motor_damping_nms * gearing + robot.damping_nms * np.eye(2)).ravel()
    return model


@kernel
def terms(model: DynamicsModel, bend: complex, rate: complex) -> tuple[Matrix, Matrix, complex]:
    """Return M, C (Christoffel symbols, plus damping) and G (elasticity and gravity)."""
    w = dot(bend, bend)
    series = model["series"]
    alpha = 0.0
    beta = 0.0
    gamma = 0.0
    h = 0.0
    d_alpha = 0.0
    d_beta = 0.0
    d_h = 0.0
    for k in range(SERIES_TERM_COUNT - 1, -1, -1):
        d_alpha = d_alpha * w + alpha
        d_beta = d_beta * w + beta
        d_h = d_h * w + h
        alpha = alpha * w + series[k, 0]
        beta = beta * w + series[k, 1]
        gamma = gamma * w + series[k, 2]
        h = h * w + series[k, 3]

    j = model["motor_inertia"]
    d = model["damping"]
    g = model["lateral_gravity"]
    radial = outer(bend, bend)
    outward = dot(bend, rate)
    mass = add_scaled_matrix(add_scaled_matrix((j[0], j[1], j[2], j[3]), alpha, IDENTITY), beta, radial)
    coriolis = add_scaled_matrix(scale_matrix(d_alpha, outer(rate, bend)), beta - d_alpha, outer(bend, rate))
    coriolis = add_scaled_matrix(add_scaled_matrix(coriolis, d_alpha * outward, IDENTITY), d_beta * outward, radial)
    restoring = (gamma - 2.0 * d_h * dot(g, bend)) * bend - h * g
    return mass, add_scaled_matrix(coriolis, 1.0, (d[0], d[1], d[2], d[3])), restoring
