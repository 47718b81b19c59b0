"""The shapes that `limits.tension_n` can hold, if stiffness and friction are 25 % above the rig's.

No kernel runs here, so the supervisor may call it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..configs.continuum import Continuum
from ..models.continuum.dynamics import pack_model
from ..models.continuum.kinematics import Bends
from ..models.continuum.robot import Robot
from ..models.continuum.stability import build_planar_models
from ..models.kernel import Array
from .tendon_rig import build_continuum_model, compute_pretensions_n

PLANES_RAD = np.linspace(-math.pi, math.pi, 73)
_MODEL_ERROR = 1.25


class TensionModel:
    """The tensions that hold several segments, with gravity linearised at the straight pose."""

    def __init__(self, config: Continuum) -> None:
        self.robot = robot = build_continuum_model(config)
        self._max_tension_n = config.limits.tension_n
        self._pretensions_n = compute_pretensions_n(config, robot)
        model = build_planar_models(robot, 1)[0]
        self._stiffness_nm = _MODEL_ERROR * model.elastic_stiffness + model.gravity_stiffness
        self._sag_nm = -complex(*robot.gravity_m_s2[:2]) * model.deflection_kg_m

    def can_hold(self, bends: Bends) -> NDArray[np.bool_]:
        """`bends` has the segments along its last axis."""
        own_moments = -np.diff(bends @ self._stiffness_nm + self._sag_nm, append=0.0)
        directions = np.cumsum(bends, axis=-1)
        required_n = [
            _compute_max_tension_n(segment, self._pretensions_n[index], own_moments[..., index], directions[..., index])
            for index, segment in enumerate(self.robot.segments)
        ]
        return np.asarray(np.max(required_n, axis=0) <= self._max_tension_n)


def _compute_max_tension_n(segment: Robot, pretension_n: float, moments: Bends, directions: Bends) -> Array:
    """Return the largest tension for each of `moments`, against the friction of a motion along `directions`."""
    moment_arms = [1, 1j] @ segment.moment_arms_m
    moment_arms = moment_arms[np.argsort(np.angle(moment_arms))]
    neighbours = np.roll(moment_arms, -1)
    friction_n = _MODEL_ERROR * segment.motor_friction_nm / segment.spool_radius_m
    friction_nm = friction_n * np.sign((directions[..., None] * moment_arms.conj()).real) @ moment_arms
    moments = np.asarray(moments + friction_nm - pretension_n * moment_arms.sum())[..., None]
    # As in `allocate_tensions`, split each moment between the two tendons adjacent to its direction.
    determinants = (moment_arms.conj() * neighbours).imag
    tensions_n = np.stack([(moments.conj() * neighbours).imag, (moment_arms.conj() * moments).imag]) / determinants
    return np.asarray(pretension_n + np.where(tensions_n.min(axis=0) >= 0, tensions_n.max(axis=0), 0.0).max(axis=-1))


def compute_reachable_bends(config: Continuum) -> Array:
    """Return the maximum bend in each of `PLANES_RAD`, up to `limits.bend_rad`, with all segments bent alike."""
    robot = build_continuum_model(config)
    bends_rad = np.linspace(0, config.limits.bend_rad, 161)
    directions = np.exp(1j * PLANES_RAD)[:, None]
    if robot.distal_segments:
        reachable = TensionModel(config).can_hold(
            np.repeat((bends_rad * directions)[..., None], robot.segment_count, -1)
        )
    else:
        model = pack_model(robot)
        _, _, stiffness_nm, sag_kg_m = np.polynomial.polynomial.polyval(bends_rad**2, model["series"])
        elastic_nm = (stiffness_nm + (_MODEL_ERROR - 1) * robot.bending_stiffness_nm) * bends_rad * directions
        moments = elastic_nm - sag_kg_m * model["lateral_gravity"]
        required_n = _compute_max_tension_n(robot, compute_pretensions_n(config, robot)[0], moments, directions)
        reachable = required_n <= config.limits.tension_n
    return np.where(reachable, bends_rad, 0.0).max(axis=1)


def compute_reachable_bend(config: Continuum) -> float:
    """Return the least of `compute_reachable_bends`."""
    return float(compute_reachable_bends(config).min())
