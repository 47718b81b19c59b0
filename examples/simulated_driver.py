"""A simulated continuum robot of one segment, with its own physics. docs/your-own-robot.md shows how to use it.

Each motor winds an elastic tendon, which can go slack. The backbone has constant curvature, and stiffens as it bends,
which the controller's model does not include. Gravity is neglected. The bend is the complex number q2·exp(i·q1).
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from steadyhand.configs.errors import InputError
from steadyhand.configs.section import Section
from steadyhand.hal.driver import Setup
from steadyhand.hal.tendons import TendonCommand, TendonMotors, TendonReading

STEP_NS = 250_000


class SimulatedRobotSettings(Section):
    """How the simulated robot differs from the rig's description of it."""

    stiffening: Annotated[float, Field(ge=0, le=5)] = 0.5
    """The fraction by which the backbone is stiffer at a bend of 1 rad than when straight."""
    noise_m: Annotated[float, Field(ge=0, le=1e-4)] = 1e-6
    """The standard deviation of each measured tendon displacement."""


class SimulatedRobot(TendonMotors):
    SETTINGS = SimulatedRobotSettings
    SIMULATED = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings: SimulatedRobotSettings = setup.settings
        self._generator = setup.generator()
        backbone = self.config.backbone
        tendons = self.config.tendons
        motors = self.config.motors
        if not (tendons.stiffness_n_m and motors.inertia_kg_m2):
            raise InputError(f"{self.config.name}: set tendons.stiffness_n_m and motors.inertia_kg_m2 for this driver")
        self._tendon_stiffness_n_m = tendons.stiffness_n_m
        self._motor_mass_kg = motors.inertia_kg_m2 / motors.spool_radius_m**2
        self._motor_damping_ns_m = motors.damping_nms / motors.spool_radius_m**2
        rod_mass_kg = backbone.density_kg_m3 * math.pi * backbone.radius_m**2 * backbone.length_m
        mass_kg = rod_mass_kg + self.config.disks.count * self.config.disks.mass_kg
        self._inertia_kg_m2 = (mass_kg / 20 + self.config.tip_mass_kg / 4) * backbone.length_m**2
        self._stiffness_nm = backbone.youngs_modulus_pa * math.pi * backbone.radius_m**4 / 4 / backbone.length_m
        self._damping_nms = 0.04 * math.sqrt(self._stiffness_nm * self._inertia_kg_m2)  # a damping ratio of 0.02
        self._moment_arms_m = tendons.radius_m * np.exp(1j * np.array(tendons.angles_rad))
        self._metres_per_count = math.tau * motors.spool_radius_m / motors.counts_per_turn
        self._sent_n = np.zeros(self.config.tendon_count)
        self._wound_m = np.zeros(self.config.tendon_count)
        self._winding_m_s = np.zeros(self.config.tendon_count)
        self._bend_rad = 0j
        self._rate_rad_s = 0j
        self._simulated_ns: int | None = None

    def open(self) -> None:
        """A real driver connects here."""

    def enable(self) -> None:
        """A real driver powers the motors here."""

    def read(self, now_ns: int, reading: TendonReading) -> None:
        self._integrate_until(now_ns)
        tendon_count = self.config.tendon_count
        wound_m = self._wound_m + self._generator.normal(0, self._settings.noise_m, tendon_count)
        self.counts[:tendon_count] = np.rint(wound_m / self._metres_per_count)
        reading["stamp_ns"] = now_ns
        reading["counts"] = self.counts
        reading["sent_n"][:tendon_count] = self._sent_n
        reading["measured_n"] = math.nan  # there are no tension sensors

    def write(self, now_ns: int, command: TendonCommand) -> None:
        self._sent_n = command["tension_n"][: self.config.tendon_count].copy()

    def close(self) -> None:
        """A real driver disconnects here."""

    def _integrate_until(self, now_ns: int) -> None:
        """Advance the plant to `now_ns`, with the last command held."""
        if self._simulated_ns is None:
            self._simulated_ns = now_ns
        while self._simulated_ns < now_ns:
            step_ns = min(STEP_NS, now_ns - self._simulated_ns)
            self._integrate_step(step_ns * 1e-9)
            self._simulated_ns += step_ns

    def _integrate_step(self, step_s: float) -> None:
        """Take one step of the semi-implicit Euler method."""
        stretches_m = self._wound_m - (self._moment_arms_m.conj() * self._bend_rad).real
        tensions_n = self._tendon_stiffness_n_m * np.maximum(stretches_m, 0)
        motor_forces_n = self._sent_n - tensions_n - self._motor_damping_ns_m * self._winding_m_s
        self._winding_m_s += motor_forces_n / self._motor_mass_kg * step_s
        self._wound_m += self._winding_m_s * step_s

        stiffness_nm = self._stiffness_nm * (1 + self._settings.stiffening * abs(self._bend_rad) ** 2)
        moment_nm = complex(self._moment_arms_m @ tensions_n)
        moment_nm -= stiffness_nm * self._bend_rad + self._damping_nms * self._rate_rad_s
        self._rate_rad_s += moment_nm / self._inertia_kg_m2 * step_s
        self._bend_rad += self._rate_rad_s * step_s
