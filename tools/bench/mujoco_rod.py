"""A rig's continuum robot in MuJoCo, as a chain of rigid links: the peer of `bench rod`, and the tests' oracle."""

import math

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from ...configs.continuum import Continuum
from ...models.continuum.kinematics import convert_rpy_to_matrix
from ...models.kernel import Array

_LINK_INERTIA_KG_M2 = 1e-10  # MuJoCo requires a positive value


class MujocoRod:
    """It has ideal motors, no friction and no model error. Positions are in the base frame.

    `damping_time_s` is each hinge's damping over its stiffness: twice the first mode's ratio over its frequency.
    Each link has a hinge about x and then one about y, which twists a rod that bends between those planes by an angle
    proportional to the links' length. `alternate_hinges` reverses every other pair, which cancels that at no cost.
    """

    def __init__(
        self,
        config: Continuum,
        links_per_gap: int = 3,
        step_s: float = 5e-5,
        damping_time_s: float = 0.0,
        integrator: str = "implicitfast",
        alternate_hinges: bool = False,
    ) -> None:
        gravity = " ".join(map(str, -9.81 * convert_rpy_to_matrix(config.base_rpy_rad)[2]))
        self.model = mujoco.MjModel.from_xml_string(
            f'<mujoco><option timestep="{step_s}" integrator="{integrator}" gravity="{gravity}">'
            '<flag constraint="disable" sensor="disable"/></option>'
            f"{_format_robot(config, links_per_gap, damping_time_s, alternate_hinges)}</mujoco>"
        )
        self.data = mujoco.MjData(self.model)
        mujoco.mj_forward(self.model, self.data)
        self._straight_m = self.data.ten_length.copy()
        self.pull_n = self.data.ctrl

    @property
    def tip_m(self) -> Array:
        mujoco.mj_kinematics(self.model, self.data)
        return self.data.site("tip").xpos.copy()

    @property
    def wound_m(self) -> Array:
        return self._straight_m - self.data.ten_length

    def advance_time(self, duration_s: float) -> None:
        mujoco.mj_step(self.model, self.data, round(duration_s / self.model.opt.timestep))

    def solve_equilibrium(self, tensions_n: ArrayLike) -> None:
        """Move to the static shape under `tensions_n`, by relaxation on the hinges' stiffness."""
        data = self.data
        data.ctrl[:] = tensions_n
        data.qvel[:] = 0.0
        for _ in range(5000):
            mujoco.mj_forward(self.model, data)
            change_rad = data.qfrc_smooth / self.model.jnt_stiffness
            if np.abs(change_rad).max() < 1e-9:
                return
            data.qpos += 0.4 * change_rad
        raise RuntimeError(f"MuJoCo's rod has no stable equilibrium under the tensions {data.ctrl}")

    def compute_frequencies_hz(self) -> Array:
        """Return the natural frequencies of the present shape without gravity or tension. Each occurs twice."""
        inverse_mass = np.zeros((self.model.nv, self.model.nv))
        mujoco.mj_solveM(self.model, self.data, inverse_mass, np.eye(self.model.nv))
        scales = np.sqrt(self.model.jnt_stiffness)
        return np.sqrt(np.linalg.eigvalsh(scales[:, None] * inverse_mass * scales)) / math.tau


def _format_robot(config: Continuum, links_per_gap: int, damping_time_s: float, alternate_hinges: bool) -> str:
    segments = config.resolve_segments()
    tendons = [
        (index, segment.tendons.radius_m * math.cos(angle), segment.tendons.radius_m * math.sin(angle))
        for index, segment in enumerate(segments)
        for angle in segment.tendons.angles_rad
    ]
    routes: list[list[str]] = [[] for _ in tendons]

    def add_holes(segment_index: int, z_m: float) -> str:
        sites = ""
        for tendon_index, (last_segment, x_m, y_m) in enumerate(tendons):
            if last_segment >= segment_index:
                name = f"hole{tendon_index}_{len(routes[tendon_index])}"
                routes[tendon_index].append(f'<site site="{name}"/>')
                sites += f'<site name="{name}" pos="{x_m} {y_m} {z_m}"/>'
        return sites

    bodies = add_holes(0, 0.0)
    previous_half_m = 0.0
    for segment_index, (backbone, disks, _) in enumerate(segments):
        link_count = disks.count * links_per_gap
        half_m = backbone.length_m / link_count / 2
        area_m2 = math.pi * (backbone.radius_m**2 - backbone.bore_radius_m**2)
        second_moment_m4 = math.pi / 4 * (backbone.radius_m**4 - backbone.bore_radius_m**4)
        stiffness_nm = backbone.youngs_modulus_pa * second_moment_m4 / (2 * half_m)
        hinge = f'stiffness="{stiffness_nm}" damping="{damping_time_s * stiffness_nm}"'
        for link in range(1, link_count + 1):
            mass_kg = backbone.density_kg_m3 * area_m2 * 2 * half_m
            inertia = _LINK_INERTIA_KG_M2
            sites = ""
            if link % links_per_gap == 0:
                mass_kg += disks.mass_kg
                inertia += disks.mass_kg * (disks.radius_m**2 / 4 + disks.thickness_m**2 / 12)
                sites = add_holes(segment_index, half_m)
            if link == link_count and segment_index == len(segments) - 1:
                mass_kg += config.tip_mass_kg + config.sim.tip_load_kg
                sites += f'<site name="tip" pos="0 0 {half_m}"/>'
            axes = ("0 1 0", "1 0 0") if alternate_hinges and bodies.count("<body ") % 2 else ("1 0 0", "0 1 0")
            joints = "".join(f'<joint axis="{axis}" {hinge}/>' for axis in axes)
            bodies += (
                f'<body pos="0 0 {previous_half_m + half_m}">{joints}'
                f'<inertial pos="0 0 {half_m}" mass="{mass_kg}" diaginertia="{inertia} {inertia} {inertia}"/>{sites}'
            )
            previous_half_m = half_m
    bodies += "</body>" * bodies.count("<body ")
    paths = "".join(f'<spatial name="tendon{index}">{"".join(route)}</spatial>' for index, route in enumerate(routes))
    motors = "".join(f'<motor tendon="tendon{index}" gear="-1"/>' for index in range(len(routes)))
    return f"<worldbody>{bodies}</worldbody><tendon>{paths}</tendon><actuator>{motors}</actuator>"
