"""The daemon's controller against the ideal plant of one segment, in one compiled loop: for validation and sweeps."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernel import Array, kernel
from ..network.program import Program
from .circle import SETTLING_S
from .controller import (
    ControllerState,
    FallbackReason,
    compute_moment,
    pack_controller,
    reset_controller,
    set_tracking_reference,
)
from .dynamics import terms
from .kinematics import Bends
from .observer import update_observer
from .plant import Plant, PlantState, advance_plant
from .robot import Robot
from .setpoint_filter import FeedbackSource
from .student import NO_STUDENT
from .tendons import allocate_tensions, compute_tendon_moment, fit_bend
from .tuning import ControllerTuning


@dataclass(frozen=True)
class TrialResult:
    """One entry for each tick. Bends are the plant's true ones."""

    time_s: Array
    bend: Bends
    error: Bends
    tension_n: Array
    """As commanded."""
    network_fraction: float
    fallback_reason: FallbackReason

    @property
    def rms_error_rad(self) -> float:
        return float(np.sqrt(np.mean(np.abs(self.error[self.time_s >= SETTLING_S]) ** 2)))


def run_trial(
    robot: Robot,
    tuning: ControllerTuning,
    reference: Bends,
    *,
    plant: Robot | None = None,
    student: Program | None = None,
    start: complex | None = None,
    delay_s: float = 0.001,
    noise_rad: float = 0.0,
    counts_per_turn: int = 4096,
    seed: int = 0,
) -> TrialResult:
    """Track `reference`, a bend for each tick, from rest at `start` or else at its first point.

    `robot` is the controller's model and `plant` the true robot. `student` is a `Student.buffer`; None runs the SDRE.
    """
    tick_count = len(reference)
    dt_s = 1 / tuning.rate_hz
    controller = pack_controller(robot, tuning)
    controller["requested_source"] = FeedbackSource.SDRE if student is None else FeedbackSource.NETWORK
    simulated_plant = Plant(plant or robot, reference[0] if start is None else start)
    rate = np.gradient(reference, dt_s)
    goals = np.array([reference, rate, np.gradient(rate, dt_s)], np.complex128)
    noise = np.random.default_rng(seed).normal(0.0, noise_rad, (tick_count, 2)) @ np.array([1, 1j])
    bend = np.empty(tick_count, np.complex128)
    tension_n = np.zeros((tick_count, robot.tendons))
    sources = np.empty(tick_count)
    metres_per_count = math.tau * robot.spool_radius_m / counts_per_turn
    student_buffer = NO_STUDENT if student is None else student
    timing = (dt_s, round(delay_s / dt_s), metres_per_count)
    _simulate_closed_loop(
        controller, simulated_plant.state, student_buffer, timing, goals, noise, bend, tension_n, sources
    )
    network_fraction = float(np.mean(sources == FeedbackSource.NETWORK))
    return TrialResult(
        np.arange(tick_count, dtype=float) * dt_s,
        bend,
        bend - reference,
        tension_n,
        network_fraction,
        FallbackReason(controller["fallback_reason"]),
    )


@kernel
def _simulate_closed_loop(
    controller: ControllerState,
    plant: PlantState,
    student: Program,
    timing: tuple[float, int, float],
    goals: Bends,
    noise: Bends,
    bend: Bends,
    tension_n: Array,
    sources: Array,
) -> None:
    dt_s, delay_ticks, metres_per_count = timing
    tendons = controller["routing"]["links"][0]
    wound_m = np.zeros(plant["count"])
    encoder_bend = np.full(1, plant["bend"])
    applied = np.full(1, terms(plant["model"], plant["bend"], 0j)[2])
    reset_controller(controller, encoder_bend, applied)
    for tick in range(len(bend)):
        bend[tick] = plant["bend"]
        for i in range(plant["count"]):
            wound_m[i] = np.rint(plant["wound_m"][i] / metres_per_count) * metres_per_count
        encoder_bend[0] = fit_bend(tendons, wound_m)[0] + noise[tick]
        update_observer(controller["observer"], encoder_bend, applied, dt_s, True)
        set_tracking_reference(controller, 0, goals[0, tick], goals[1, tick], goals[2, tick])
        compute_moment(controller, student, dt_s)
        allocate_tensions(tendons, controller["moment"][0], tension_n[tick])
        applied[0] = compute_tendon_moment(tendons, tension_n[tick])
        sources[tick] = controller["source"]
        for i in range(plant["count"]):
            plant["pull_n"][i] = tension_n[max(0, tick - delay_ticks), i]
        advance_plant(plant, dt_s)
