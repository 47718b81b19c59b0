"""The rod plant's interface, which has the motor arrays of the ideal `Plant`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ....configs.continuum import Continuum
from ....models.continuum.kinematics import convert_rpy_to_matrix
from ....models.geometry import add, compose_rotations, from_matrix, multiply_matrix, store_components, to_vector
from ....models.kernel import Array, compile_entry_point, kernel
from ...tendon_truth import ContinuumTruth
from .assembly import build_constraints, build_elements, build_motors, build_rod
from .integrator import advance_rod, update_geometry
from .mechanics import update_forces, update_mass
from .records import GRAVITY_M_S2, TENDON, Element, Rod

_STEP_RANGE_S = (5e-5, 5e-4)
_MAX_PHASE_STEP_RAD = 0.3  # of the third mode, whose frequency is then right to 1 %
_MAX_SETTLING_ITERATIONS = 2000


class RodPlant:
    """Write to `pull_n`, call `advance_time`, and read `wound_m`. Each array has one entry for each motor.

    It starts at rest under gravity, with every tendon just taut.
    """

    def __init__(self, config: Continuum) -> None:
        rod = self.state = build_rod(config)
        self._elements = build_elements(config, rod["basis_size"])
        self._last_element: Element = self._elements[-1]
        motors = self._motors = build_motors(config, self._elements)
        self._constraints = build_constraints(rod, self._elements, motors)
        self._arguments = (
            rod,
            self._elements,
            motors,
            self._constraints,
            np.zeros((len(self._constraints) + 1, len(self._constraints))),
            np.zeros(len(self._constraints), np.int64),
        )
        self._advance = compile_entry_point(advance_rod, *self._arguments, 0.0)

        self.pull_n = motors["pull_n"]
        """Each motor's torque over its spool's radius. Positive winds in, or advances the stage."""
        self.goal_m = motors["goal_m"]
        self.goal_n_m = motors["goal_n_m"]
        """A motor with a non-zero `goal_n_m` servos `wound_m` to `goal_m`, with `pull_n` as its force limit."""
        self.wound_m = motors["wound_m"]
        """Zero where the tendon is just taut on the straight robot."""
        self.winding_m_s = motors["winding_m_s"]
        self.tension_n = motors["tension_n"][: rod["tendon_count"]]
        """At the spool."""
        self.tip_force_n = rod["tip_force_n"]
        """An external force on the tip, in the base frame."""
        self.motor_kg = float(motors["mass_kg"][0])
        self.bending_stiffness_nm = float(1 / (1 / self._select_bends(rod["stiffness"]).real).sum())
        """The tip moment for each radian of the whole rod's bend."""

        self.set_base_motion(np.column_stack([convert_rpy_to_matrix(config.base_rpy_rad), config.base_position_m]))
        self._update_geometry()
        update_mass(rod, self._elements)
        self._apply_modal_properties(config.sim.damping_ratio, config.sim.damping_exponent)
        self._settle_under_gravity()
        self.wound_m[:] = -motors["path_change_m"]

    @property
    def bends(self) -> Array:
        """Each segment's curvature integrated over its length, as x + iy."""
        return self._select_bends(self.state["position"])

    @property
    def bend_rates(self) -> Array:
        return self._select_bends(self.state["velocity"])

    @property
    def insertion_m(self) -> float:
        return float(self.state["position"][self.state["bending_count"]])

    @property
    def backbone_m(self) -> Array:
        """The end of each element in the base frame, from the base outward."""
        return self._elements["end_m"] + [0.0, 0.0, self.insertion_m]

    @property
    def tip_m(self) -> Array:
        """In the base frame."""
        return self.backbone_m[-1]

    def advance_time(self, duration_s: float) -> None:
        self._advance(*self._arguments, float(duration_s))

    def fill_truth(self, truth: ContinuumTruth) -> None:
        """Write the joints, and the tip and the marker in the world frame."""
        _fill_truth(self.state, self._last_element, truth)

    def set_base_motion(self, world_from_base: Array, acceleration_m_s2: ArrayLike = (0.0, 0.0, 0.0)) -> None:
        """Set the base's 3 x 4 pose and its acceleration in the world frame."""
        self.state["world_from_base"] = world_from_base
        self.state["gravity_m_s2"] = np.subtract(GRAVITY_M_S2, acceleration_m_s2) @ world_from_base[:, :3]

    def set_external_moment(self, moment_nm: complex) -> None:
        """Apply a constant moment to the tip that bends the straight rod toward x + iy."""
        self.state["tip_moment_nm"] = -moment_nm.imag, moment_nm.real, 0.0

    def break_tendon(self, tendon: int) -> None:
        self._motors["broken"][tendon] = True

    def repair_tendons(self) -> None:
        """Reattach each broken tendon, with no slack."""
        motors = self._motors
        broken = motors["broken"]
        self.wound_m[broken] = (motors["lost_motion_m"] - motors["path_change_m"])[broken]
        motors["broken"] = False

    def _select_bends(self, coordinates: Array) -> Array:
        x, y = coordinates[: self.state["bending_count"] : self.state["basis_size"]].reshape(-1, 2).T
        return x + 1j * y

    def _update_geometry(self) -> None:
        update_geometry(self.state, self._elements, self._motors, self._constraints)

    def _apply_modal_properties(self, damping_ratio: float, damping_exponent: float) -> None:
        """Set the damping, the step and the servos' mass from the modes of the straight rod without gravity."""
        rod = self.state
        size = rod["bending_count"]
        scales = rod["stiffness"][:size, None] ** -0.5
        # The mass matrix is nearly singular, so solve for 1 / ω², with shapes of unit stiffness.
        inverse_squares, eigenvectors = np.linalg.eigh(scales * rod["mass"][:size, :size] * scales.T)
        shapes = scales * eigenvectors
        frequencies_rad_s = np.maximum(inverse_squares, 1e-14 * inverse_squares[-1]) ** -0.5
        ratios = damping_ratio * (frequencies_rad_s / frequencies_rad_s[-1]) ** damping_exponent
        modal_forces = eigenvectors / scales
        rod["damping"][:size, :size] += modal_forces * (2 * ratios / frequencies_rad_s) @ modal_forces.T
        third_mode_rad_s = frequencies_rad_s[-5]  # each mode occurs in two planes
        rod["max_step_s"] = np.clip(_MAX_PHASE_STEP_RAD / third_mode_rad_s, *_STEP_RANGE_S)

        # The mass that a motor moves in the first mode, or with the whole rod on the stage.
        motors = self._motors
        tendon_count = rod["tendon_count"]
        gradients = self._constraints["gradient"][motors["first_constraint"][:tendon_count] + TENDON, :size]
        motors["servo_mass_kg"] = motors["mass_kg"]
        motors["servo_mass_kg"][:tendon_count] += inverse_squares[-1] / ((gradients @ shapes[:, -2:]) ** 2).sum()
        motors["servo_mass_kg"][tendon_count:] += rod["mass"][size, size]

    def _settle_under_gravity(self) -> None:
        rod = self.state
        size = rod["bending_count"]
        elements = self._elements
        # The weight's moment bounds gravity's stiffness, so this under-relaxed iteration converges.
        weight_nm = np.linalg.norm(rod["gravity_m_s2"]) * elements["mass_kg"] @ np.cumsum(elements["length_m"])
        compliances = 1 / (rod["stiffness"][:size] * (1 + weight_nm / self.bending_stiffness_nm))
        for _ in range(_MAX_SETTLING_ITERATIONS):
            update_forces(rod, elements)
            change_rad = compliances * rod["force"][:size]
            rod["position"][:size] += change_rad
            self._update_geometry()
            if math.hypot(*change_rad) < 1e-10:
                break


@kernel
def _fill_truth(rod: Rod, last_element: Element, truth: ContinuumTruth) -> None:
    bend_count = rod["bending_count"] // rod["basis_size"]
    for index in range(bend_count + rod["coordinate_count"] - rod["bending_count"]):
        truth["joints"][index] = rod["position"][index * rod["basis_size"]]
    tip_m = add(to_vector(last_element["end_m"]), (0.0, 0.0, 1.0), rod["position"][rod["bending_count"]])
    marker_m = add(tip_m, to_vector(last_element["end_axes"][2]), rod["marker_offset_m"])
    pose = rod["world_from_base"]
    tip_attitude = from_matrix(last_element["end_axes"].T)
    store_components(truth["attitude"], compose_rotations(from_matrix(pose), tip_attitude))
    for axis in range(3):
        truth["tip_m"][axis] = multiply_matrix(pose, tip_m)[axis] + pose[axis, 3]
        truth["marker_m"][axis] = multiply_matrix(pose, marker_m)[axis] + pose[axis, 3]
