"""The estimates of the tissue's compliance and surface, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyhand.models.contact.compliance import (
    DEFAULT_COMPLIANCE_M_N,
    ComplianceFilter,
    compute_confidence,
    select_compliance,
    update_compliance,
)
from steadyhand.models.contact.surface import SurfaceFilter, compute_surfaces, update_surface
from steadyhand.models.record_fields import build_dtype


def fit_compliance(depths_m, forces_n):
    state = np.zeros(1, build_dtype(ComplianceFilter))[0]
    for depth_m, force_n in zip(depths_m, forces_n, strict=True):
        update_compliance(state, depth_m, force_n, 0.0, False)
    return state


@given(st.floats(100, 2000), st.floats(-0.1, 0.1), st.integers(0, 1000))
def test_compliance_equals_least_squares_slope(stiffness_n_m, surface_m, seed):
    generator = np.random.default_rng(seed)
    forces_n = generator.uniform(0.1, 2, 60)
    depths_m = surface_m + forces_n / stiffness_n_m + generator.normal(0, 3e-5, 60)
    state = fit_compliance(depths_m, forces_n)
    assert state["compliance_m_n"] == pytest.approx(np.polyfit(forces_n, depths_m, 1)[0], abs=1e-5)
    assert 0.85 < select_compliance(state) * stiffness_n_m < 1.1


def test_constant_force_gives_no_confidence_and_default_compliance():
    state = fit_compliance(np.random.default_rng(0).normal(0.005, 3e-5, 500), np.ones(500))
    assert compute_confidence(state) == 0
    assert select_compliance(state) == DEFAULT_COMPLIANCE_M_N


def test_sensor_noise_does_not_bias_compliance_while_sliding_at_steady_force():
    state = fit_compliance(np.linspace(0.001, 0.01, 30), np.linspace(0.1, 1, 30))
    for force_n in np.random.default_rng(0).normal(1, 0.005, 1000):
        update_compliance(state, 0.01, force_n, 0.0002, True)
    assert state["compliance_m_n"] == pytest.approx(0.01, rel=0.01)


def test_depth_spike_hardly_changes_compliance():
    forces_n = np.linspace(0.1, 1, 40)
    depths_m = forces_n / 200
    depths_m[-1] += 0.008
    assert fit_compliance(depths_m, forces_n)["compliance_m_n"] == pytest.approx(1 / 200, rel=0.02)


def test_surface_is_independent_of_tip_motion_in_and_out_of_contact():
    state = np.zeros(1, build_dtype(SurfaceFilter))[0]
    for tip_m in 0.03 + 0.01 * np.cos(np.arange(400) / 30):
        force_n = 200 * max(0.0, tip_m - 0.03)
        update_surface(state, tip_m, force_n, force_n > 0.1, 1 / 200, 0.008)
        assert compute_surfaces(state, 1 / 200) == pytest.approx((0.03, 0.03), abs=1e-9)
