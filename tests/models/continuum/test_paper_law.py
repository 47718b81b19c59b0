"""The paper's law and experiment."""

import cmath

import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

from steadyhand.models.continuum.dynamics import pack_model, terms
from steadyhand.models.continuum.paper_law import MATCHED_BEND_RAD, PaperLaw, build_paper_inputs
from steadyhand.models.continuum.riccati import CostWeights
from steadyhand.models.continuum.robot import Robot
from steadyhand.models.continuum.tuning import design_controller
from steadyhand.tools.reproduce.continuum.circle import SectorAllocator, run_circle
from steadyhand.tools.reproduce.continuum.study import score_default_model

ROBOT = Robot()


def compute_joint_mass_matrix(q):
    radial = np.array([np.cos(q[0]), np.sin(q[0])])
    jacobian = np.column_stack([q[1] * np.array([-radial[1], radial[0]]), radial])
    return jacobian.T @ np.reshape(terms(pack_model(ROBOT), cmath.rect(q[1], q[0]), 0j)[0], (2, 2)) @ jacobian


@pytest.mark.parametrize("state", [(0.3, 0.35, 0.4, 0.0), (4.0, 1.5, -9.0, 7.0), (2.0, 0.1, 11.0, -3.0)])
def test_gains_match_scipy_on_the_papers_equations(state):
    q = np.array(state[:2])
    rate = np.array(state[2:])
    weights = CostWeights()
    mass_derivatives = (
        np.stack(
            [compute_joint_mass_matrix(q + step) - compute_joint_mass_matrix(q - step) for step in 1e-5 * np.eye(2)], 2
        )
        / 2e-5
    )
    coriolis = (
        (mass_derivatives + mass_derivatives.transpose(0, 2, 1) - mass_derivatives.transpose(2, 1, 0)) @ rate / 2
    )  # Eq 17
    inverse = np.linalg.inv(compute_joint_mass_matrix(q))
    zero = np.zeros((2, 2))
    scale = np.array([MATCHED_BEND_RAD**2, 1])
    a = np.block([[zero, np.eye(2)], [zero, -inverse @ coriolis]])
    b = np.vstack([zero, inverse])
    cost = np.diag([*weights.q_bend * scale, *weights.q_rate * scale])
    effort = np.diag(weights.r / scale)
    expected = np.linalg.solve(effort, b.T @ solve_continuous_are(a, b, cost, effort))
    np.testing.assert_allclose(PaperLaw(ROBOT, weights).compute_gains(np.array([state]))[0, :, :4], expected, atol=1e-8)


def test_plane_error_is_wrapped():
    assert build_paper_inputs(cmath.rect(0.3, -0.1), 0j, cmath.rect(0.3, 0.1), 0j)[4] == pytest.approx(-0.2)


@pytest.mark.parametrize(("plane_deg", "idle_tendon"), [(60, 2), (130, 0), (-10, 1)])
def test_two_tendons_deliver_a_moment_in_their_sector(plane_deg, idle_tendon):
    moment = cmath.rect(0.02, np.radians(plane_deg))
    tensions_n = np.zeros(3)
    SectorAllocator(ROBOT).allocate_tensions(np.radians(plane_deg), moment, tensions_n)
    assert tensions_n[idle_tendon] == 0
    assert complex(*ROBOT.moment_arms_m @ tensions_n) == pytest.approx(moment)


def test_paper_law_tracks_circle():
    run = run_circle(ROBOT, PaperLaw(ROBOT, CostWeights()).compute_moment)
    time_s = np.arange(2000, 16_000) / 1000
    np.testing.assert_allclose(run.angles_rad[2000:, 0], np.pi / 8 * time_s, atol=5e-4)
    np.testing.assert_allclose(run.angles_rad[2000:, 1], np.pi / 9, atol=5e-4)


def test_default_model_mse_is_1000_times_below_case_4():
    score = score_default_model(ROBOT, design_controller(ROBOT).weights)
    assert 0 < score.mse_q1 < 2.5e-4 / 1000
    assert 0 < score.mse_q2 < 6.525e-6 / 1000
