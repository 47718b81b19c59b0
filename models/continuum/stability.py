"""The closed-loop poles of the straight robot, linearised in one plane. Units are N·m, rad and s.

The rod is a chain of constant-curvature elements. With one for each segment, it is the controller's own model. With
more, it has the higher modes of a real rod, which the tendons excite and the encoders measure.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..kernel import Array
from .chain_dynamics import list_point_masses
from .robot import STAGE_M_PER_RAD, Robot

DRIFT_RATIO = 0.15
"""The observer also estimates the disturbance's slope, at this fraction of its own bandwidth."""
_TENDON_DAMPING_RATIO = 0.02  # of the backbone's oscillation against the tendons' stiffness
_MIN_MOTOR_INERTIA_FRACTION = 1e-6  # of the backbone's: a motor on an elastic tendon needs a state of its own
_ROD_POINT_COUNT = 32


class StateSpace(NamedTuple):
    a: Array
    b: Array
    c: Array


@dataclass(frozen=True)
class PlanarModel:
    """The rod's matrices have a row for each element. The others have one for each segment."""

    rod_inertia: Array
    rod_damping: Array
    elastic_stiffness: Array
    gravity_stiffness: Array
    deflection_kg_m: Array
    """The first moment of the mass's sideways displacement, per radian of each element."""
    selection: Array
    """Elements x segments: a segment's bend is the sum of its elements' bends."""
    motor_inertia: Array
    motor_damping: Array
    compliance: Array
    """Of the tendons between the motors and the rod. Zero if they are rigid."""

    @property
    def backbone_inertia(self) -> Array:
        return self._reduce_to_segments(self.rod_inertia)

    @property
    def inertia(self) -> Array:
        return self.backbone_inertia + self.motor_inertia

    @property
    def stiffness(self) -> Array:
        return self._reduce_to_segments(self.elastic_stiffness + self.gravity_stiffness)

    def _reduce_to_segments(self, matrix: Array) -> Array:
        even_bend = self.selection / self.selection.sum(axis=0)
        return np.asarray(even_bend.T @ matrix @ even_bend)

    def apply_errors(self, mass: float, weight: float, stiffness: float, damping: float) -> PlanarModel:
        """Return a copy with the inertias, the gravity, the elasticity and the rod's damping times these factors."""
        return replace(
            self,
            rod_inertia=mass * self.rod_inertia,
            motor_inertia=mass * self.motor_inertia,
            gravity_stiffness=weight * self.gravity_stiffness,
            elastic_stiffness=stiffness * self.elastic_stiffness,
            rod_damping=damping * self.rod_damping,
        )


class LinearLaw(NamedTuple):
    """The controller of `controller.py` at one gain fraction."""

    model: PlanarModel
    proportional_gain: Array
    """In addition to the robot's own stiffness."""
    derivative_gain: Array
    filter_rad_s: float
    observer_rad_s: float


def build_planar_models(robot: Robot, element_count: int, min_damping_s: float = 0.0) -> list[PlanarModel]:
    """Return a model for the planes of the tendons' maximum and minimum leverage, or one if those are equal.

    Each segment has `element_count` elements. Their damping is at least `min_damping_s` times their stiffness.
    """
    segments = robot.segments
    element_m = np.repeat([segment.length_m / element_count for segment in segments], element_count)
    element_start_m = np.cumsum(element_m) - element_m
    points = [list_point_masses(segment, _ROD_POINT_COUNT) for segment in segments]
    fractions, mass_kg, inertia_kg_m2 = (np.concatenate(column) for column in zip(*points, strict=True))
    owners = np.repeat(np.arange(len(segments)) * element_count, [len(point[0]) for point in points])
    past_start_m = (element_start_m[owners] + fractions * element_count * element_m[owners])[:, None] - element_start_m
    slope = np.clip(past_start_m / element_m, 0, 1)
    past_end_m = np.maximum(past_start_m - element_m, 0)
    deflection_m = slope**2 * element_m / 2 + past_end_m
    # A point's drop is half the integral of the squared slope.
    indices = np.arange(len(element_m))
    drop_kg_m = (mass_kg @ deflection_m)[np.maximum.outer(indices, indices)]
    np.fill_diagonal(drop_kg_m, mass_kg @ (slope**3 * element_m / 3 + past_end_m))
    stiffness = np.array([segment.bending_stiffness_nm for segment in segments])
    damping = np.maximum([segment.damping_nms for segment in segments], min_damping_s * stiffness)

    coupling = np.triu(np.ones((len(segments), len(segments))))
    decoupling = np.linalg.inv(coupling)
    leverages = np.array([np.linalg.svd(segment.moment_arms_m, compute_uv=False) ** 2 for segment in segments]).T
    tendon_stiffness_n_m = np.array([segment.tendon_stiffness_n_m for segment in segments])
    models = []
    for leverage in leverages[: 1 if np.allclose(leverages[0], leverages[1], rtol=1e-9, atol=0) else 2]:
        gearing = coupling * leverage @ coupling.T / robot.spool_radius_m**2
        models.append(
            PlanarModel(
                rod_inertia=deflection_m.T * mass_kg @ deflection_m + slope.T * inertia_kg_m2 @ slope,
                rod_damping=np.diag(np.repeat(damping * element_count, element_count)),
                elastic_stiffness=np.diag(np.repeat(stiffness * element_count, element_count)),
                gravity_stiffness=robot.gravity_m_s2[2] * drop_kg_m,
                deflection_kg_m=mass_kg @ deflection_m,
                selection=np.repeat(np.eye(len(segments)), element_count, axis=0),
                motor_inertia=gearing * robot.motor_inertia_kg_m2,
                motor_damping=gearing * robot.motor_damping_nms,
                compliance=decoupling.T / (leverage * tendon_stiffness_n_m) @ decoupling,
            )
        )
    return models


def build_stage_model(robot: Robot) -> PlanarModel:
    """Return the insertion stage, carrying the robot as a rigid load."""
    assert robot.stage
    mass_kg = robot.stage.mass_kg + robot.mass_kg + robot.motor_inertia_kg_m2 / robot.spool_radius_m**2
    damping_ns_m = robot.stage.damping_ns_m + robot.motor_damping_nms / robot.spool_radius_m**2
    zero = np.zeros((1, 1))
    lever_m2 = zero + STAGE_M_PER_RAD**2
    return PlanarModel(mass_kg * lever_m2, zero, zero, zero, zero[0], zero + 1, zero, damping_ns_m * lever_m2, zero)


def compute_first_mode_rad_s(model: PlanarModel) -> float:
    """Return the lowest natural frequency of the rod alone, without gravity."""
    return 1 / math.sqrt(np.linalg.eigvals(np.linalg.solve(model.elastic_stiffness, model.rod_inertia)).real.max())


def build_plant(model: PlanarModel, nominal_model: PlanarModel) -> StateSpace:
    """Return the system from the motors' moments to the encoders' bends. `nominal_model` sets the tendons' damping."""
    selection = model.selection
    stiffness = model.elastic_stiffness + model.gravity_stiffness
    if np.linalg.matrix_rank(model.compliance) < len(model.compliance):
        inputs = selection
        inertia = model.rod_inertia + selection @ model.motor_inertia @ selection.T
        damping = model.rod_damping + selection @ model.motor_damping @ selection.T
    else:
        segment_count = selection.shape[1]
        inputs = np.vstack([0 * selection, np.eye(segment_count)])
        stretch = np.vstack([-selection, np.eye(segment_count)])
        tendons = stretch @ np.linalg.solve(model.compliance, stretch.T)
        backbone_inertia = nominal_model.backbone_inertia
        period_s = math.sqrt(np.linalg.eigvals(model.compliance @ backbone_inertia).real.max())
        motor_inertia = model.motor_inertia + _MIN_MOTOR_INERTIA_FRACTION * np.diag(np.diag(backbone_inertia))
        inertia = _join_diagonal(model.rod_inertia, motor_inertia)
        damping = (
            _join_diagonal(model.rod_damping, model.motor_damping) + 2 * _TENDON_DAMPING_RATIO * period_s * tendons
        )
        stiffness = np.pad(stiffness, (0, segment_count)) + tendons
    size = len(inertia)
    accelerations = np.linalg.solve(inertia, np.hstack([-stiffness, -damping, inputs]))
    return StateSpace(
        np.vstack([np.eye(size, 2 * size, size), accelerations[:, : 2 * size]]),
        np.vstack([0 * inputs, accelerations[:, 2 * size :]]),
        np.hstack([inputs.T, 0 * inputs.T]),
    )


def _join_diagonal(first: Array, second: Array) -> Array:
    return np.pad(first, (0, len(second))) + np.pad(second, (len(first), 0))


def compute_poles(law: LinearLaw, plants: Iterable[StateSpace], lag_s: float) -> Iterable[np.ndarray]:
    """Yield the closed-loop poles with each of `plants`. The lag is a third-order Padé approximation."""
    model = law.model
    inertia = model.inertia
    stiffness = model.stiffness
    size = len(inertia)
    # Each signal is a matrix that multiplies the encoders' bends and the controller's six states.
    encoder_bend, filtered_bend, integral, slope, *delay_states = np.split(np.eye(7 * size), 7)
    bend = np.linalg.solve(np.eye(size) + model.compliance @ stiffness, encoder_bend)
    rate = law.filter_rad_s * (bend - filtered_bend)
    feedback = -law.proportional_gain @ bend - law.derivative_gain @ rate
    innovation = model.motor_damping @ rate + stiffness @ bend - feedback  # without M·θ̈, whose integral is M·θ̇
    slope_gain = DRIFT_RATIO * law.observer_rad_s**2
    moment = feedback - integral - law.observer_rad_s * inertia @ rate
    derivatives = np.vstack(
        [
            rate,
            law.observer_rad_s * innovation + slope + slope_gain * inertia @ rate,
            slope_gain * innovation,
            delay_states[1] / lag_s,
            delay_states[2] / lag_s,
            (moment - 120 * delay_states[0] - 60 * delay_states[1] - 12 * delay_states[2]) / lag_s,
        ]
    )
    delayed_moment = 240 * delay_states[0] + 24 * delay_states[2] - moment
    for a, b, c in plants:
        yield np.linalg.eigvals(
            np.block(
                [
                    [a + b @ delayed_moment[:, :size] @ c, b @ delayed_moment[:, size:]],
                    [derivatives[:, :size] @ c, derivatives[:, size:]],
                ]
            )
        )
