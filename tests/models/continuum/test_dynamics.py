"""M, C, G and the Riccati gains, against 120-digit reference values and SciPy."""

import cmath
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_continuous_are

from steadyhand.models.continuum.control_law import sample_control_law
from steadyhand.models.continuum.dynamics import pack_model, terms
from steadyhand.models.continuum.riccati import CostWeights
from steadyhand.models.continuum.robot import Robot

REFERENCE_STATES = json.loads(Path(__file__).with_name("reference.json").read_text())["states"]


def is_close(actual, expected, tolerance=1e-11):
    expected = np.ravel(expected)
    return np.abs(np.ravel(actual) - expected).max() <= tolerance * np.abs(expected).max() + 1e-18


@pytest.mark.parametrize("state", REFERENCE_STATES)
def test_terms_and_gains_match_the_reference(state):
    expected = state["cartesian"]
    mass, coriolis, g = terms(pack_model(Robot()), complex(*expected["theta"]), complex(*expected["thetadot"]))
    assert is_close(mass, expected["M"])
    assert is_close(coriolis, expected["C"])
    assert is_close([g.real, g.imag], expected["G"])
    assert is_close(Robot().moment_arms_m, expected["D_ten"])
    gains, _ = sample_control_law(Robot(), CostWeights(), [expected["theta"] + expected["thetadot"]])
    assert is_close(gains, expected["K"], 1e-9)


@pytest.mark.parametrize("state", REFERENCE_STATES)
@pytest.mark.parametrize(("name", "gravity"), [("G_hanging", (0, 0, 9.81)), ("G_gravity_along_plus_x", (9.81, 0, 0))])
def test_any_mounting_matches_the_reference(state, name, gravity):
    plane, angle = state["q"]
    g = terms(pack_model(Robot(gravity_m_s2=gravity)), cmath.rect(angle, plane), 0j)[2] * cmath.rect(1, -plane)
    assert is_close([angle * g.imag, g.real], state[name])


@given(
    st.complex_numbers(max_magnitude=3.1),
    st.complex_numbers(max_magnitude=30),
    st.tuples(st.floats(-2, 2), st.floats(-6, -2), st.floats(-1, 3)),
    st.sampled_from([0.0, 1.8e-3]),
)
def test_gains_match_scipy(bend, rate, exponents, motor_inertia):
    robot = replace(Robot(), tendon_angles_rad=(0, 1.7, 3.9), motor_inertia_kg_m2=motor_inertia)
    weights = CostWeights(*10.0 ** np.array(exponents))
    mass, coriolis = np.reshape(terms(pack_model(robot), bend, rate)[:2], (2, 2, 2))
    a = np.block([[np.zeros((2, 2)), np.eye(2)], [np.zeros((2, 2)), -np.linalg.solve(mass, coriolis)]])
    b = np.vstack([np.zeros((2, 2)), np.linalg.inv(mass)])
    p = solve_continuous_are(a, b, np.diag(np.repeat(weights[:2], 2)), weights.r * np.eye(2))
    gains, _ = sample_control_law(robot, weights, [[bend.real, bend.imag, rate.real, rate.imag]])
    assert is_close(gains, b.T @ p / weights.r, 1e-7)
