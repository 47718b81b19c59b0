"""Closed-loop accuracy and stability on simulated plants. `pytest -s` prints each figure."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from steadyhand.configs.continuum import Continuum
from steadyhand.configs.errors import InputError
from steadyhand.hal.tendon_rig import build_continuum_model, design_gains
from steadyhand.models.continuum.circle import SETTLING_S, sample_paper_circle
from steadyhand.models.continuum.dynamics import pack_model, terms
from steadyhand.models.continuum.paper_law import PaperLaw
from steadyhand.models.continuum.plant import Plant, compute_resting_bend
from steadyhand.models.continuum.riccati import CostWeights
from steadyhand.models.continuum.robot import Robot
from steadyhand.models.continuum.student import DEFAULT_MODEL_PATH, load_student
from steadyhand.models.continuum.tendons import allocate_tensions, pack_tendons
from steadyhand.models.continuum.trial import run_trial
from steadyhand.models.continuum.tuning import design_controller

TIME_S = np.arange(16_000) / 1000
DELAY_TICKS = 2
NOISE_RAD = 0.001


def compute_paper_law_rms_rad(plant, tuning):
    """Return the RMS error of the paper's law, with our gains and velocity filter, and the same delay and noise."""
    law = PaperLaw(Robot(), tuning.weights)
    tendons = pack_tendons(Robot(), 0.5, 20.0)
    goals = sample_paper_circle(TIME_S)
    noise = np.random.default_rng(0).normal(0, NOISE_RAD, (len(TIME_S), 2)) @ [1, 1j]
    simulated_plant = Plant(plant, goals[0])
    command_queue = deque(maxlen=DELAY_TICKS + 1)
    errors = []
    bend = goals[0]
    rate = 0j
    blend = -math.expm1(-tuning.filter_rad_s / 1000)
    for goal, offset in zip(goals, noise, strict=True):
        errors.append(abs(simulated_plant.bend - goal))
        rate += blend * ((simulated_plant.bend + offset - bend) * 1000 - rate)
        bend = simulated_plant.bend + offset
        command_queue.append(np.zeros(3))
        allocate_tensions(tendons, law.compute_moment(bend, rate, goal, 1j * math.pi / 8 * goal), command_queue[-1])
        simulated_plant.pull_n[:] = command_queue[0]
        simulated_plant.advance_time(0.001)
    return np.sqrt(np.mean(np.square(errors)[TIME_S >= SETTLING_S]))


@pytest.mark.parametrize(("stiffness", "mass"), [(0.8, 1.2), (1.2, 0.8), (0.8, 0.8), (1.2, 1.2)])
@pytest.mark.slow
def test_tracking_with_model_error_load_delay_and_noise(stiffness, mass):
    plant = Robot().mismatched(stiffness, mass, 0.005)
    tuning = design_controller(Robot(), delay_s=DELAY_TICKS / 1000)
    student = load_student(DEFAULT_MODEL_PATH, Robot(), tuning.weights).buffer
    conditions = {"plant": plant, "student": student, "delay_s": DELAY_TICKS / 1000, "noise_rad": NOISE_RAD}
    trial = run_trial(Robot(), tuning, sample_paper_circle(TIME_S), **conditions)
    paper_error_rad = compute_paper_law_rms_rad(plant, tuning)
    print(f"\nours {trial.rms_error_rad * 1e3:.2f} mrad, the paper's law {paper_error_rad * 1e3:.1f} mrad")
    assert trial.network_fraction == 1
    assert trial.rms_error_rad < min(0.001, paper_error_rad / 20)


def test_straight_pose_is_not_singular():
    line = 0.35 * np.sin(math.pi / 8 * (TIME_S - 8)) * np.exp(0.7j)
    for reference in (line, 0 * line):
        trial = run_trial(Robot(), design_controller(Robot()), reference, plant=Robot().mismatched(1.2, 0.8))
        assert trial.rms_error_rad < 0.0005
        assert trial.tension_n.max() < 3.5


def make_random_config(rng):
    """Nitinol to steel, 10 to 40 cm, mounted any way, with 3 to 6 uneven tendons; half are on geared motors."""
    uniform = rng.uniform
    tendon_count = int(rng.integers(3, 7))
    geared = rng.random() < 0.5
    motors = {"inertia_kg_m2": uniform(2e-4, 3e-3), "damping_nms": uniform(1e-3, 6e-3), "friction_nm": uniform(0, 0.02)}
    table = {
        "rate_hz": rng.choice([500, 1000] if geared else [1000, 2000]),
        "base_rpy_rad": uniform(-math.pi, math.pi, 3).tolist(),
        "tip_mass_kg": uniform(0, 0.005),
        "backbone": {
            "length_m": uniform(0.1, 0.4),
            "radius_m": uniform(0.0006, 0.0011),
            "youngs_modulus_pa": uniform(40e9, 200e9),
        },
        "disks": {"count": int(rng.integers(5, 21)), "mass_kg": uniform(0.0003, 0.002)},
        "tendons": {
            "angles_rad": (
                (np.arange(tendon_count) + uniform(0, 0.3, tendon_count)) * math.tau / tendon_count
            ).tolist(),
            "radius_m": uniform(0.006, 0.015),
            "stiffness_n_m": uniform(2e4, 6e4) if geared else None,
        },
        "motors": {"spool_radius_m": uniform(0.004, 0.01), **(motors if geared else {})},
        "limits": {"tension_n": uniform(30, 80)},
    }
    table["control"] = {"delay_s": int(rng.integers(1, 4)) / table["rate_hz"]}
    return Continuum.model_validate(table)


@pytest.mark.slow
def test_200_random_robots_with_default_gains():
    errors_rad = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        config = make_random_config(rng)
        robot = build_continuum_model(config)
        tuning = design_gains(config)
        plant = robot.mismatched(*rng.uniform(0.8, 1.2, 2))
        critical_nms = 2 * math.sqrt(plant.bending_stiffness_nm * pack_model(plant)["series"][0, 0])
        plant = replace(plant, damping_nms=0.01 * critical_nms)
        # From the resting bend to a circle of the paper's radius, or the largest that the tension limit allows.
        rest = compute_resting_bend(plant)
        time_s = np.arange(round(4 * config.rate_hz)) / config.rate_hz
        stiffness = abs(terms(pack_model(robot), rest + 0.1, 0j)[2] - terms(pack_model(robot), rest, 0j)[2]) / 0.1
        amplitude_scale = min(1.0, 0.5 * tuning.max_tension_n * robot.tendon_radius_m / stiffness)
        reference = (
            rest + amplitude_scale * sample_paper_circle(time_s) * np.sin(np.minimum(time_s, 1) * math.pi / 2) ** 2
        )
        trial = run_trial(robot, tuning, reference, plant=plant, delay_s=config.control.delay_s)
        errors_rad.append(trial.rms_error_rad)
        assert np.abs(trial.error).max() < 0.2, seed
        assert trial.rms_error_rad < 0.01, seed
        assert tuning.pretension_n <= trial.tension_n.min() <= trial.tension_n.max() <= config.limits.tension_n, seed
    print(f"\nmedian {np.median(errors_rad) * 1e3:.2f} mrad, worst {max(errors_rad) * 1e3:.1f} mrad")


def test_gains_depend_on_bandwidth_and_delay():
    assert design_controller(Robot(), bandwidth_hz=5).bandwidth_hz == pytest.approx(5, rel=1e-3)
    assert design_controller(Robot(), weights=CostWeights(1, 1e-4, 100)).weights == (1, 1e-4, 100)
    slow = design_controller(Robot(), delay_s=0.008)
    assert slow.bandwidth_hz < design_controller(Robot()).bandwidth_hz / 2
    trial = run_trial(Robot(), slow, sample_paper_circle(TIME_S), plant=Robot().mismatched(1.2, 0.8), delay_s=0.008)
    assert trial.rms_error_rad < 0.005


@pytest.mark.parametrize("requested_gains", [{"bandwidth_hz": 60}, {"weights": CostWeights(1, 1, 1)}])
def test_unstable_gains_are_refused_with_a_stable_bandwidth(requested_gains):
    with pytest.raises(InputError, match="could be unstable") as exception_info:
        design_controller(Robot(), **requested_gains)
    assert design_controller(Robot(), bandwidth_hz=float(str(exception_info.value).split("= ")[1].split()[0]))
