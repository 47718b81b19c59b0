"""The base's estimated motion, against analytic motion and finite differences of SciPy's rotations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyhand.hal.records import allocate_record
from steadyhand.models.continuum.base_motion import (
    BaseMotion,
    add_pose_sample,
    compute_apparent_gravity,
    convert_motion_to_base,
    extrapolate_motion,
    pack_gravity_terms,
    set_model_gravity,
)
from steadyhand.models.continuum.chain_dynamics import compute_terms, pack_chain_model
from steadyhand.models.continuum.robot import MAX_LINK_COUNT, InsertionStage, Robot
from steadyhand.models.record_fields import build_dtype

INTERVAL_S = 0.008


def allocate_motion():
    return allocate_record(build_dtype(BaseMotion))[0]


def differentiate_twice(function, step_s=1e-4):
    earlier, present, later = map(function, (-step_s, 0.0, step_s))
    return present, (later - earlier) / (2 * step_s), (later - 2 * present + earlier) / step_s**2


@pytest.mark.parametrize("seed", range(3))
def test_relative_motion_and_apparent_gravity_match_finite_differences(seed):
    generator = np.random.default_rng(seed)
    origin, turn, point = generator.normal(size=(3, 3, 3))
    attitude = Rotation.random(rng=generator)
    base = allocate_motion()
    base["position_m"] = origin[0]
    base["attitude"] = attitude.as_quat()
    base["velocity"] = origin[1], turn[1]
    base["acceleration"] = origin[2], turn[2]

    def evaluate_parabola(rows, time_s):
        return np.array([1, time_s, time_s**2 / 2]) @ rows

    def compute_rotation(time_s):
        return Rotation.from_rotvec(evaluate_parabola(turn, time_s) - turn[0]) * attitude

    expected = differentiate_twice(
        lambda t: compute_rotation(t).inv().apply(evaluate_parabola(point, t) - evaluate_parabola(origin, t))
    )
    np.testing.assert_allclose(convert_motion_to_base(base, tuple(map(tuple, point))), expected, atol=1e-5)
    acceleration = differentiate_twice(lambda t: evaluate_parabola(origin, t) + compute_rotation(t).apply(point[0]))[2]
    expected_m_s2 = attitude.inv().apply([0, 0, -9.81] - acceleration)
    np.testing.assert_allclose(compute_apparent_gravity(base, tuple(point[0])), expected_m_s2, atol=1e-5)


def test_estimate_tracks_unevenly_sampled_motion_and_stops_without_samples():
    generator = np.random.default_rng(0)
    estimate = allocate_motion()
    present = allocate_motion()
    frequency_rad_s = 2 * np.pi
    for index in range(1, 150):
        time_s = (index + generator.uniform(-0.2, 0.2)) * INTERVAL_S
        phase = np.sin(frequency_rad_s * time_s)
        attitude = tuple(Rotation.from_rotvec([0, 0.1 * phase, 0]).as_quat())
        add_pose_sample(estimate, round(time_s * 1e9), (0.01 * phase, 0.0, 0.0), attitude, INTERVAL_S)
        extrapolate_motion(estimate, round((time_s + 0.004) * 1e9), INTERVAL_S, present)
        if index > 20:
            phase = np.sin(frequency_rad_s * (time_s + 0.004))
            assert present["position_m"][0] == pytest.approx(0.01 * phase, abs=1e-5)
            assert Rotation.from_quat(present["attitude"]).as_rotvec()[1] == pytest.approx(0.1 * phase, abs=1e-4)
            assert present["acceleration"][0, 0] / (0.01 * frequency_rad_s**2) == pytest.approx(-phase, abs=0.05)
    extrapolate_motion(estimate, round((time_s + 10) * 1e9), INTERVAL_S, present)
    assert not present["velocity"].any() and not present["acceleration"].any()
    assert abs(present["position_m"][0]) < 0.012


@pytest.mark.parametrize("has_stage", [False, True])
def test_model_with_changed_gravity_equals_one_built_for_it(has_stage):
    stage = InsertionStage(min_m=-0.01, max_m=0.01, mass_kg=0.1, damping_ns_m=1.0, friction_n=1.0)
    robot = Robot(tip_mass_kg=0.004, stage=stage if has_stage else None)
    gravity_m_s2 = (3.0, -6.0, 7.0)
    model = pack_chain_model(robot)
    expected = pack_chain_model(replace(robot, gravity_m_s2=gravity_m_s2))
    set_model_gravity(model, pack_gravity_terms(robot), gravity_m_s2)
    bend = np.zeros(MAX_LINK_COUNT, complex)
    bend[0] = 0.7 - 0.4j
    for one in (model, expected):
        compute_terms(one, bend, np.zeros_like(bend))
    np.testing.assert_allclose(model["restoring"], expected["restoring"], atol=1e-12)
