"""The rod plant against MuJoCo, beam theory and the capstan equation."""

import math

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.signal import periodogram

from steadyhand.hal.sim.rod.plant import RodPlant
from steadyhand.tools.bench.mujoco_rod import MujocoRod
from tests.helpers.rods import ROBOTS, THREE_SEGMENTS, TWO_SEGMENTS, draw_tensions, make_config

GEARED = {"motors": {"inertia_kg_m2": 1e-4, "damping_nms": 0.002, "friction_nm": 0.005}}
STIFFNESS_NM = 54e9 * math.pi * 0.0007**4 / 4 / 0.2


def make_weightless_plant(table, **sim):
    plant = RodPlant(make_config(table, **sim))
    plant.set_base_motion(np.eye(3, 4), (0, 0, -9.81))
    return plant


def ramp_tensions(plant, tensions_n):
    for pull_n in np.linspace(plant.pull_n, tensions_n, 50):
        plant.pull_n[:] = pull_n
        plant.advance_time(0.01)
    plant.advance_time(1.0)


def sample_tip(plant, count, period_s=0.001):
    return np.array([plant.advance_time(period_s) or plant.tip_m for _ in range(count)])


@pytest.mark.parametrize("name", ROBOTS)
def test_static_tip_and_tendon_lengths_match_mujoco(name):
    config = make_config(ROBOTS[name], damping_ratio=1)
    plant = RodPlant(config)
    oracle = MujocoRod(config, max(3, 24 // config.disks.count))
    for seed in range(2):
        ramp_tensions(plant, draw_tensions(config, seed))
        oracle.solve_equilibrium(draw_tensions(config, seed))
        assert math.dist(plant.tip_m, oracle.tip_m) < 0.01 * 0.2
        assert plant.wound_m == pytest.approx(oracle.wound_m, abs=3e-4)


@pytest.mark.parametrize("table", [{}, TWO_SEGMENTS, THREE_SEGMENTS])
def test_free_vibration_has_the_first_three_frequencies_of_mujoco(table):
    expected_hz = MujocoRod(make_config(table)).compute_frequencies_hz()[:6:2]
    plant = make_weightless_plant(table, damping_ratio=0)
    plant.wound_m[:] = -0.01
    plant.tip_force_n[0] = 0.01
    plant.advance_time(0.002)
    plant.tip_force_n[0] = 0
    frequencies_hz, power = periodogram(sample_tip(plant, 2000)[:, 0], 1000, "hann", 2**17)
    for mode_hz in expected_hz:
        band = np.abs(frequencies_hz / mode_hz - 1) < 0.3
        assert frequencies_hz[band][power[band].argmax()] == pytest.approx(mode_hz, rel=0.03)


def test_fast_three_dimensional_motion_matches_mujoco():
    config = make_config(TWO_SEGMENTS, damping_ratio=0.02)
    plant = RodPlant(config)
    first_mode_rad_s = math.tau * MujocoRod(config).compute_frequencies_hz()[0]
    oracle = MujocoRod(config, 4, 2e-4, 2 * 0.02 / first_mode_rad_s, "Euler", alternate_hinges=True)
    errors_m = []
    for tick in range(300):
        plant.pull_n[:] = 3 * min(tick / 100, 1) * (1 + np.sin(0.02 * tick + 2.0 * np.arange(7)))
        plant.advance_time(0.001)
        oracle.pull_n[:] = plant.pull_n
        oracle.advance_time(0.001)
        errors_m.append(math.dist(plant.tip_m, oracle.tip_m))
    assert np.hypot(*plant.tip_m[:2]) > 0.03
    assert max(errors_m) < 0.002


@pytest.mark.parametrize("damping_ratio", [0.0, 0.01, 0.05])
def test_first_mode_has_the_configured_damping(damping_ratio):
    plant = make_weightless_plant({}, damping_ratio=damping_ratio)
    plant.wound_m[:] = -0.01
    plant.tip_force_n[0] = 0.01
    times_s = 0.002 * np.arange(1, 1001)

    def compute_response(t, offset, amplitude, rate, ratio):
        return offset - amplitude * np.exp(-ratio * rate * t) * np.cos(rate * t)

    deflections_m = sample_tip(plant, 1000, 0.002)[:, 0]
    first_mode_rad_s = math.tau * MujocoRod(make_config({})).compute_frequencies_hz()[0]
    offset_m, _, _, ratio = curve_fit(compute_response, times_s, deflections_m, (3e-3, 3e-3, first_mode_rad_s, 0))[0]
    assert ratio == pytest.approx(damping_ratio, rel=0.03, abs=1e-4)
    assert offset_m == pytest.approx(0.01 * 0.2**2 / (3 * STIFFNESS_NM), rel=0.01)


def test_tendon_stretches_by_its_stiffness():
    plant = make_weightless_plant({"tendons": {"stiffness_n_m": 2000}})
    ramp_tensions(plant, [4, 4, 4])
    assert plant.wound_m == pytest.approx([0.002] * 3, rel=1e-6)


def test_tendon_friction_follows_the_capstan_equation():
    plant = make_weightless_plant({"disks": {"count": 30, "mass_kg": 4e-4}}, tendon_friction=0.2, damping_ratio=1)
    for tensions_n, sign in ((5, -1), (8, -1), (5, 1)):
        ramp_tensions(plant, [tensions_n, 0, 0])
        bend_rad = abs(plant.bends[0])
        mean_ratio = math.expm1(sign * 0.2 * bend_rad) / (sign * 0.2 * bend_rad)
        assert bend_rad == pytest.approx(tensions_n * 0.01 * mean_ratio / STIFFNESS_NM, rel=0.02)


def test_backlash_is_lost_on_reversal():
    wound_m = []
    for backlash_rad in (0, 0.04):
        plant = make_weightless_plant({"motors": {"damping_nms": 0.001}}, backlash_rad=backlash_rad, damping_ratio=1)
        wound_m.append([ramp_tensions(plant, [pull_n, 1, 1]) or plant.wound_m[0] for pull_n in (4, 2)])
    assert np.subtract(*wound_m) == pytest.approx([-1e-4, 1e-4], abs=5e-6)


def test_geared_motor_holds_below_breakaway_and_respects_its_top_speed():
    plant = make_weightless_plant(GEARED, top_speed_rad_s=1)
    ramp_tensions(plant, [1.25, 0, 0])
    assert abs(plant.wound_m[0]) < 1e-7
    plant.pull_n[:] = 10, -2, -2
    plant.advance_time(0.2)
    assert plant.winding_m_s == pytest.approx([0.005, -0.005, -0.005], rel=1e-3)
    assert plant.wound_m[0] == pytest.approx(0.001, rel=0.02)


def test_servo_reaches_its_goal_within_its_force_limit():
    plant = make_weightless_plant({}, damping_ratio=1)
    plant.goal_n_m[0] = 2e4
    plant.goal_m[0] = 0.008
    ramp_tensions(plant, [2, 0, 0])
    assert plant.tension_n[0] == pytest.approx(2, rel=1e-4)
    ramp_tensions(plant, [20, 0, 0])
    assert plant.wound_m[0] == pytest.approx(0.008 - plant.tension_n[0] / 2e4, abs=1e-6)


def test_stage_holds_unpowered_accelerates_by_newtons_law_and_stops_at_its_end():
    plant = RodPlant(make_config({"insertion": {"damping_ns_m": 0}}))
    plant.advance_time(1.0)
    assert abs(plant.insertion_m) < 1e-6
    mass_kg = 0.1 + 0.012 + 6450 * math.pi * 0.0007**2 * 0.2
    plant.pull_n[3] = 4.0
    plant.advance_time(0.05)
    assert plant.insertion_m == pytest.approx((2.0 / mass_kg - 9.81) * 0.05**2 / 2, rel=0.03)
    plant.advance_time(1.0)
    assert plant.tip_m == pytest.approx([0, 0, 0.235], abs=1e-5)


def test_base_acceleration_acts_as_gravity():
    tilted = RodPlant(make_config({"base_rpy_rad": [0, math.pi / 2, 0]}))
    accelerated = RodPlant(make_config({}, damping_ratio=1))
    accelerated.set_base_motion(np.eye(3, 4), (-9.81, 0, -9.81))
    accelerated.advance_time(2.0)
    assert tilted.tip_m[0] > 0.01
    assert accelerated.tip_m == pytest.approx(tilted.tip_m, abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_random_pulls_and_steps_keep_the_state_finite_and_the_tendons_inextensible(seed):
    generator = np.random.default_rng(seed)
    table = [{}, TWO_SEGMENTS, {"backbone": {"length_m": 0.05}, "disks": {"count": 3}, "segments": [{}] * 4}][seed % 3]
    extras = {"tendon_friction": 0.3, "backlash_rad": 0.02, "damping_exponent": 0} if seed > 2 else {}
    plant = RodPlant(make_config(table | (GEARED if seed % 2 else {}) | {"insertion": {}}, **extras))
    for _ in range(150):
        if generator.random() < 0.2:
            plant.pull_n[:] = generator.uniform(-2, 20, len(plant.pull_n))
        plant.advance_time(generator.choice([1e-9, 3e-5, 1e-3, 7e-3]))
        assert plant.tension_n.min() >= 0
        assert np.abs(plant.bends).max() < 8
    lengths_m = np.linalg.norm(np.diff(plant.backbone_m, axis=0), axis=1)
    assert 0.15 < lengths_m.sum() < 0.2
