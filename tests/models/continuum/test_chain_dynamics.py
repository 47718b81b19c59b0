"""M, C and G of several segments, against the derivatives of an independent energy, and the closed form of one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm

from steadyhand.models.continuum.chain_dynamics import compute_chain_terms, compute_terms, pack_chain_model
from steadyhand.models.continuum.dynamics import pack_model, terms
from steadyhand.models.continuum.robot import MAX_LINK_COUNT, STAGE_M_PER_RAD, InsertionStage, Robot

STEP = 1e-4


def make_random_robot(rng, segment_count, has_stage):
    first, *distal = (
        Robot(
            length_m=rng.uniform(0.05, 0.2),
            backbone_radius_m=rng.uniform(5e-4, 1e-3),
            disks=int(rng.integers(1, 8)),
            disk_mass_kg=rng.uniform(0, 0.003),
        )
        for _ in range(segment_count)
    )
    return replace(
        first,
        distal_segments=tuple(distal),
        tip_mass_kg=rng.uniform(0, 0.01),
        gravity_m_s2=tuple(rng.normal(0, 6, 3)),
        stage=InsertionStage(-0.03, 0.03, 0.1, 0.0, 0.0) if has_stage else None,
    )


def evaluate_terms(robot, joints, rates, function=compute_terms):
    model = pack_chain_model(robot)
    count = len(joints)
    function(model, *(np.pad(values, (0, 2 * MAX_LINK_COUNT - count)).view(complex) for values in (joints, rates)))
    return model["mass"][:count, :count], model["coriolis"][:count, :count], model["restoring"].view(float)[:count]


def locate_masses(robot, joints):
    """Return each disk's and rod element's mass, rotary inertia, position and tangent, by matrix exponentials."""
    frame = np.eye(4)
    frame[2, 3] = STAGE_M_PER_RAD * joints[-1] if robot.stage else 0.0
    rows = [(robot.stage.mass_kg if robot.stage else 0.0, 0.0, *frame[:3, 3], *frame[:3, 2])]
    points, weights = np.polynomial.legendre.leggauss(6)
    for segment, x, y in zip(robot.segments, joints[::2], joints[1::2], strict=False):
        twist = np.array([[0, 0, x, 0], [0, 0, y, 0], [-x, -y, 0, segment.length_m], [0, 0, 0, 0]])
        rod_kg = segment.density_kg_m3 * np.pi * segment.backbone_radius_m**2 * segment.length_m * weights / 2
        disk_inertia = segment.disk_mass_kg * (3 * segment.disk_radius_m**2 + segment.disk_thickness_m**2) / 12
        masses = [
            *zip((points + 1) / 2, rod_kg, rod_kg * segment.backbone_radius_m**2 / 4, strict=True),
            *(((index + 1) / segment.disks, segment.disk_mass_kg, disk_inertia) for index in range(segment.disks)),
            (1.0, segment.tip_mass_kg, 0.0),
        ]
        for fraction, mass_kg, inertia in masses:
            pose = frame @ expm(fraction * twist)
            rows.append((mass_kg, inertia, *pose[:3, 3], *pose[:3, 2]))
        frame = frame @ expm(twist)
    return np.array(rows)


def differentiate(function, joints):
    return np.array([function(joints + step) - function(joints - step) for step in STEP * np.eye(len(joints))]) / (
        2 * STEP
    )


def assert_close(actual, expected, tolerance):
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("has_stage", [False, True])
@pytest.mark.parametrize("segment_count", [1, 2, 3, 4])
def test_terms_match_the_lagrangian(segment_count, has_stage):
    rng = np.random.default_rng(2 * segment_count + has_stage)
    robot = make_random_robot(rng, segment_count, has_stage)
    joints, rates = rng.uniform(-1, 1, (2, robot.joint_count))
    mass, coriolis, restoring = evaluate_terms(robot, joints, rates)

    weights = np.repeat(locate_masses(robot, joints)[:, :2], 3, axis=1)
    jacobian = differentiate(lambda values: locate_masses(robot, values)[:, 2:], joints)
    assert_close(mass, np.einsum("ipa,pa,jpa->ij", jacobian, weights, jacobian), 1e-4)
    stiffness = np.repeat([*(segment.bending_stiffness_nm for segment in robot.segments), 0], 2)[: len(joints)]
    assert_close(restoring - stiffness * joints, -jacobian[..., :3] @ robot.gravity_m_s2 @ weights[:, 0], 1e-4)
    slopes = differentiate(lambda values: evaluate_terms(robot, values, rates)[0], joints)
    christoffel = (np.einsum("kij,k->ij", slopes, rates) + (slopes @ rates).T - slopes @ rates) / 2
    assert_close(coriolis, christoffel, 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_chain_of_one_segment_matches_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    robot = replace(
        make_random_robot(rng, 1, False), motor_inertia_kg_m2=1e-6, motor_damping_nms=1e-6, damping_nms=1e-5
    )
    joints, rates = rng.uniform(-1.1, 1.1, (2, 2))
    expected = terms(pack_model(robot), complex(*joints), complex(*rates))
    mass, coriolis, restoring = evaluate_terms(robot, joints, rates, compute_chain_terms)
    assert_close(mass.ravel(), np.array(expected[0]), 1e-4)
    assert_close(coriolis.ravel(), np.array(expected[1]), 1e-3)
    assert complex(*restoring) == pytest.approx(expected[2], rel=1e-5)
