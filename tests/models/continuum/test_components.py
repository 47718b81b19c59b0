"""Kinematics, tension allocation, the setpoint filter, the plant and the `[continuum]` rig section."""

import cmath
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from steadyhand.configs.errors import InputError
from steadyhand.configs.rig import load_rig
from steadyhand.hal.tendon_rig import build_continuum_model, design_gains
from steadyhand.models.continuum import kinematics
from steadyhand.models.continuum.dynamics import pack_model, terms
from steadyhand.models.continuum.plant import Plant
from steadyhand.models.continuum.robot import Robot
from steadyhand.models.continuum.setpoint_filter import SetpointFilter, track_target
from steadyhand.models.continuum.tendons import allocate_tensions, compute_tendon_capacity, fit_bend, pack_tendons
from steadyhand.models.record_fields import build_dtype

from .test_dynamics import REFERENCE_STATES

GEARED_ROBOT = build_continuum_model(load_rig("sim-geared").continuum)


@pytest.mark.parametrize("state", REFERENCE_STATES)
def test_the_tip_matches_the_reference(state):
    bend = cmath.rect(*state["q"][::-1])
    assert kinematics.compute_tip_positions(0.2, bend) == pytest.approx(state["tip"], abs=1e-14)
    marker = state["tip"] + 0.01 * np.array(state["tip_rotation"])[:, 2]
    assert kinematics.compute_tip_position(0.2, bend, 0.01) == pytest.approx(marker, abs=1e-14)
    assert kinematics.compute_bends_toward(state["tip"]) == pytest.approx(bend, abs=1e-12)


@given(st.lists(st.floats(0, 0.3), min_size=3, max_size=8), st.complex_numbers(max_magnitude=1))
def test_allocation_produces_moment_within_tension_limits(offsets, moment):
    tendon_count = len(offsets)
    robot = Robot(tendon_angles_rad=tuple(((np.arange(tendon_count) + offsets) * math.tau / tendon_count)[::-1]))
    tendons = pack_tendons(robot, 0.5, 20.0)
    tension_n = np.zeros(tendon_count)
    fraction = allocate_tensions(tendons, moment, tension_n)
    assert [1, 1j] @ robot.moment_arms_m @ tension_n == pytest.approx(fraction * moment, abs=1e-12)
    assert 0.5 <= tension_n.min() <= tension_n.max() <= 20
    assert fraction == 1 or tension_n.max() == pytest.approx(20)
    assert fit_bend(tendons, [moment.real, moment.imag] @ robot.moment_arms_m) == pytest.approx((moment, 0), abs=1e-12)


@given(st.lists(st.tuples(st.complex_numbers(max_magnitude=3), st.complex_numbers(max_magnitude=4)), max_size=6))
def test_setpoint_filter_respects_limits_for_any_target(targets):
    setpoint_filter = np.array([(1.0, 2.0, 10.0, 0, 0, 0)], build_dtype(SetpointFilter))[0]
    path = [0j] * 3
    for target, rate in targets:
        for _ in range(200):
            track_target(setpoint_filter, target, rate, 0.002)
            path.append(setpoint_filter["bend"])
    assert np.abs(path).max() <= 1 + 1e-5
    assert np.abs(np.diff(path)).max() / 0.002 <= 2 + 1e-9
    assert np.abs(np.diff(path, 2)).max() / 0.002**2 <= 10 + 1e-6


def test_plant_matches_independent_integrator():
    robot = Robot(gravity_m_s2=(3, 4, -8))
    pull_n = np.array([2.0, 1.0, 0.5])
    model = pack_model(robot)
    plant = Plant(robot, 0.3j)

    def compute_derivative(_, x):
        mass, coriolis, g = terms(model, complex(*x[:2]), complex(*x[2:]))
        moment = robot.moment_arms_m @ pull_n - np.reshape(coriolis, (2, 2)) @ x[2:] - [g.real, g.imag]
        return [*x[2:], *np.linalg.solve(np.reshape(mass, (2, 2)), moment)]

    plant.pull_n[:] = pull_n
    plant.advance_time(0.5)
    assert plant.bend == pytest.approx(
        complex(*solve_ivp(compute_derivative, (0, 0.5), [0, 0.3, 0, 0], rtol=1e-9).y[:2, -1]), abs=2e-3
    )


def test_plant_models_stiction_stretch_and_slack():
    plant = Plant(GEARED_ROBOT)
    plant.pull_n[:] = 3.2, 0, 0  # more than sliding friction, and less than stiction
    plant.advance_time(1)
    assert not plant.wound_m.any()
    plant.pull_n[:] = 6, -4, -4
    plant.advance_time(3)
    assert 6 - 2.56 < plant.tension_n[0] < 6
    assert not plant.tension_n[1:].any()
    assert plant.wound_m[0] - 0.01 * plant.bend.real == pytest.approx(plant.tension_n[0] / 30_000, rel=0.05)


def test_free_oscillation_does_not_grow():
    plant = Plant(Robot(), 0.3)
    plant.pull_n[:] = 3, 0.5, 0.5
    plant.advance_time(0.005)
    plant.pull_n[:] = 0
    for _ in range(100):
        plant.advance_time(0.005)
        assert abs(plant.bend) < 0.35
        assert plant.tension_n.max() < 1e-6


def test_default_rig_matches_default_robot_and_mounting_sets_gravity():
    assert build_continuum_model(load_rig("sim-continuum").continuum) == Robot()
    horizontal_robot = build_continuum_model(
        load_rig("sim-continuum", [f"continuum.base_rpy_rad=[0, {cmath.pi / 2}, 0]"]).continuum
    )
    assert horizontal_robot == replace(Robot(), gravity_m_s2=(9.81, 0, 0))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tendons.angles_rad=[0, 120, 240]", "look like degrees"),
        ("tendons.angles_rad=[0, 1, 2]", "cannot bend in every direction"),
        ("tendons.radius_m=1", "use metres"),
        ("tendons.pretension_n=1", "against 2.6 N of friction"),
        ("limits.tension_n=5", "too little above"),
        ("backbone.bore_radius_m=0.001", "less than radius_m"),
        ("sim.directions=[1, 1]", "for 3 tendons"),
        ("control.controller=plugin", "no .continuum.plugin. table"),
    ],
)
def test_invalid_robot_config_is_rejected(setting, cause):
    with pytest.raises(InputError, match=cause):
        design_gains(load_rig("sim-geared", [f"continuum.{setting}"]).continuum)


def test_tendon_capacity_is_the_next_multiple_of_8():
    assert [compute_tendon_capacity(count) for count in (3, 8, 9, 16, 17)] == [8, 8, 16, 16, 24]
