"""The physics of a simulated robot: the backbone, tendons with stretch and slack, and motors with stiction."""

import math
from typing import Annotated, TypedDict

import numpy as np

from ..kernel import kernel
from ..record_fields import Complex128, Float64, Int64, UInt8
from .dynamics import DynamicsModel, pack_model, terms
from .planar_algebra import dot, invert_matrix, transform_vector
from .robot import Robot
from .tendons import build_tendon_dtype

_STEP_S = 1e-4
_STICTION_RATIO = 1.3  # of breakaway to sliding friction
_TENDON_DAMPING_RATIO = 0.05
_SLACK_DRAG_NS_M = 100.0  # without it, an ideal motor would take up slack infinitely fast
_MAX_BEND_RAD = 3.0  # the disks touch


class PlantState(TypedDict):
    model: DynamicsModel
    count: Int64
    moment_arm_m: Annotated[Complex128, "tendon_capacity"]
    stiffness_n_m: Float64
    damping_ns_m: Float64
    broken: Annotated[UInt8, "tendon_capacity"]
    # Motor parameters, referred to the tendon.
    motor_kg: Float64
    effective_mass_kg: Float64  # including its fraction of the backbone's inertia
    motor_ns_m: Float64
    friction_n: Float64
    top_speed_m_s: Float64
    pull_n: Annotated[Float64, "tendon_capacity"]
    goal_m: Annotated[Float64, "tendon_capacity"]
    goal_n_m: Annotated[Float64, "tendon_capacity"]
    load_nm: Complex128
    bend: Complex128
    rate: Complex128
    wound_m: Annotated[Float64, "tendon_capacity"]
    winding_m_s: Annotated[Float64, "tendon_capacity"]
    tension_n: Annotated[Float64, "tendon_capacity"]


class Plant:
    """Write to `pull_n`, call `advance_time`, and read `wound_m`. Each array has one entry for each tendon."""

    def __init__(self, robot: Robot, bend: complex = 0j, top_speed_rad_s: float = 100.0) -> None:
        self.robot = robot
        tendon_count = robot.tendons
        spool_radius_m = robot.spool_radius_m
        self.state: PlantState = np.zeros(1, build_tendon_dtype(PlantState, tendon_count))[0]
        state = self.state
        state["model"] = pack_model(robot.without_motors())
        state["count"] = tendon_count
        state["bend"] = bend
        state["moment_arm_m"][:tendon_count] = [1, 1j] @ robot.moment_arms_m
        state["motor_kg"] = robot.motor_inertia_kg_m2 / spool_radius_m**2
        state["motor_ns_m"] = robot.motor_damping_nms / spool_radius_m**2
        state["friction_n"] = robot.motor_friction_nm / spool_radius_m
        state["top_speed_m_s"] = top_speed_rad_s * spool_radius_m
        # A rigid tendon is modelled as the stiffest spring that integrates stably at `_STEP_S`.
        backbone_kg = state["model"]["series"][0, 0] / (tendon_count * robot.tendon_radius_m**2)
        state["effective_mass_kg"] = state["motor_kg"] + backbone_kg
        stiffness = min(robot.tendon_stiffness_n_m, 0.25 * backbone_kg / _STEP_S**2)
        state["stiffness_n_m"] = stiffness
        state["damping_ns_m"] = 2 * _TENDON_DAMPING_RATIO * math.sqrt(stiffness * backbone_kg)

        self.pull_n = state["pull_n"][:tendon_count]
        """Each motor's torque over its spool's radius. Positive winds in."""
        self.goal_m = state["goal_m"][:tendon_count]
        self.goal_n_m = state["goal_n_m"][:tendon_count]
        """A motor with a non-zero `goal_n_m` servos `wound_m` to `goal_m`, with `pull_n` as its force limit."""
        self.wound_m = state["wound_m"][:tendon_count]
        self.winding_m_s = state["winding_m_s"][:tendon_count]
        """Zero where the tendon is just taut on the straight robot."""
        self.tension_n = state["tension_n"][:tendon_count]
        self.wound_m[:] = [bend.real, bend.imag] @ robot.moment_arms_m

    @property
    def bend(self) -> complex:
        return complex(self.state["bend"])

    @property
    def rate(self) -> complex:
        return complex(self.state["rate"])

    def advance_time(self, duration_s: float) -> None:
        advance_plant(self.state, duration_s)

    def set_external_moment(self, moment_nm: complex) -> None:
        """Apply a constant external load."""
        self.state["load_nm"] = moment_nm

    def break_tendon(self, tendon: int) -> None:
        self.state["broken"][tendon] = True

    def repair_tendons(self) -> None:
        """Reattach each broken tendon, with no slack."""
        broken = self.state["broken"][: len(self.wound_m)] > 0
        self.wound_m[broken] = ([self.bend.real, self.bend.imag] @ self.robot.moment_arms_m)[broken]
        self.state["broken"] = 0


def compute_resting_bend(robot: Robot) -> complex:
    """Return the equilibrium bend under gravity, with zero tension."""
    model = pack_model(robot)
    bend = 0j
    weight_nm = abs(model["series"][0, 3]) * 2 * math.hypot(*robot.gravity_m_s2)
    for _ in range(300):
        bend -= terms(model, bend, 0j)[2] / (robot.bending_stiffness_nm + weight_nm)
    return bend


@kernel
def advance_plant(plant: PlantState, duration_s: float) -> None:
    """Integrate for `duration_s` by semi-implicit Euler, which causes no drift in the backbone's energy."""
    step_count = math.ceil(duration_s / _STEP_S - 1e-6)
    for _ in range(step_count):
        h = duration_s / step_count
        bend = plant["bend"]
        rate = plant["rate"]
        moment = plant["load_nm"]
        for i in range(plant["count"]):
            moment_arm = plant["moment_arm_m"][i]
            moment += _advance_spool(plant, i, dot(moment_arm, bend), dot(moment_arm, rate), h) * moment_arm
        mass, coriolis, restoring = terms(plant["model"], bend, rate)
        rate += h * transform_vector(invert_matrix(mass), moment - transform_vector(coriolis, rate) - restoring)
        if dot(bend, bend) > _MAX_BEND_RAD**2 and dot(bend, rate) > 0.0:
            rate = 0j
        plant["bend"] = bend + h * rate
        plant["rate"] = rate


@kernel
def _advance_spool(
    plant: PlantState, tendon_index: int, displacement_m: float, displacement_rate_m_s: float, h: float
) -> float:
    """Advance one motor by `h` and return its tendon's tension. The step is implicit, so the inertia may be zero."""
    wound = plant["wound_m"][tendon_index]
    speed = plant["winding_m_s"][tendon_index]
    motor_force = plant["pull_n"][tendon_index]
    inertia = plant["motor_kg"] / h
    drag = inertia + plant["motor_ns_m"] + 1e-9
    gain = plant["goal_n_m"][tendon_index]
    if gain > 0.0:
        servo = (
            gain * (plant["goal_m"][tendon_index] - wound) - 1.4 * math.sqrt(gain * plant["effective_mass_kg"]) * speed
        )
        motor_force = min(max(servo, -abs(motor_force)), abs(motor_force))
    friction = plant["friction_n"] * (_STICTION_RATIO if speed == 0.0 else 1.0)

    # At the end of the step, tension = max(0, tension_offset + slope·speed).
    slope = plant["stiffness_n_m"] * h + plant["damping_ns_m"]
    tension_offset = plant["stiffness_n_m"] * (wound - displacement_m) - slope * displacement_rate_m_s
    if plant["broken"][tendon_index]:
        slope = 0.0
        tension_offset = 0.0
    unloaded_force = inertia * speed + motor_force
    taut_speed = math.copysign(
        max(0.0, abs(unloaded_force - tension_offset) - friction), unloaded_force - tension_offset
    ) / (drag + slope)
    extra_drag = max(0.0, _SLACK_DRAG_NS_M - drag)
    slack_speed = (
        math.copysign(max(0.0, abs(unloaded_force) - friction), unloaded_force) + extra_drag * displacement_rate_m_s
    ) / (drag + extra_drag)
    if slope > 0.0:  # or an idle spool would keep its tendon stretched
        slack_speed = min(slack_speed, -tension_offset / slope)
    speed = min(taut_speed if tension_offset + slope * taut_speed > 0.0 else slack_speed, plant["top_speed_m_s"])
    if motor_force < 0.0:
        speed = max(speed, -plant["top_speed_m_s"])

    plant["wound_m"][tendon_index] = wound + h * speed
    plant["winding_m_s"][tendon_index] = speed
    plant["tension_n"][tendon_index] = max(0.0, tension_offset + slope * speed)
    return plant["tension_n"][tendon_index]
