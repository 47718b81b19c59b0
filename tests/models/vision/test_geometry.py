"""The lens model, triangulation and registration, against OpenCV and SciPy."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from steadyhand.models.vision.circle import fit_circle
from steadyhand.models.vision.registration import (
    compute_rotation_angle,
    fit_rigid_transform,
    make_look_at_transform,
    make_transform,
    transform_points,
)
from steadyhand.models.vision.stereo import (
    Lens,
    make_paper_stereo_model,
    project_ray,
    transform_to_camera,
    triangulate_rays,
    unproject_pixel,
)

BARREL_LENS = Lens((540.0, 535.0), (640.0, 500.0), (-0.27, 0.08, 1e-3, -2e-3, 0.02, 0.03, 0.01, 0.002))
point_strategy = st.tuples(st.floats(-0.15, 0.25), st.floats(-0.2, 0.2), st.floats(0.5, 1.5))


def project_with_opencv(stereo, point):
    return [
        cv2.projectPoints(
            transform_points(pose, [point]), np.zeros(3), np.zeros(3), lens.matrix, np.array(lens.distortion)
        )[0][0, 0]
        for lens, pose in ((stereo.left, np.eye(4)), (stereo.right, stereo.right_from_left))
    ]


@pytest.mark.parametrize(
    "stereo", [make_paper_stereo_model(), replace(make_paper_stereo_model(), left=BARREL_LENS, right=BARREL_LENS)]
)
@given(point=point_strategy)
def test_projection_matches_opencv_and_triangulation_inverts_it(stereo, point):
    expected = project_with_opencv(stereo, point)
    np.testing.assert_allclose(
        [project_ray(camera, transform_to_camera(camera, point)) for camera in stereo.cameras], expected, atol=1e-8
    )
    rays = [unproject_pixel(camera, *pixel) for camera, pixel in zip(stereo.cameras, expected, strict=True)]
    triangulated, left_range, _, gap = triangulate_rays(stereo.cameras[1], *rays)
    np.testing.assert_allclose([*triangulated, left_range, gap], [*point, np.linalg.norm(point), 0], atol=1e-6)


@given(seed=st.integers(0, 1000), flat=st.booleans())
def test_rigid_fit_matches_scipy_and_is_never_a_reflection(seed, flat):
    rng = np.random.default_rng(seed)
    source = rng.normal(size=(6, 3)) * (1, 1, not flat)
    truth = make_transform(Rotation.random(random_state=seed).as_matrix(), rng.normal(size=3))
    target = transform_points(truth, source) + rng.normal(0, 0.01, source.shape)
    fit = fit_rigid_transform(source, target)
    oracle = Rotation.align_vectors(target - target.mean(axis=0), source - source.mean(axis=0))[0]
    assert compute_rotation_angle(fit, oracle.as_matrix()) < 1e-7
    np.testing.assert_allclose(transform_points(fit, source).mean(axis=0), target.mean(axis=0), atol=1e-9)


def test_look_at_transform_is_upright_with_target_on_axis():
    camera_from_world = np.linalg.inv(make_look_at_transform((1, -2, 0), (1, 0, 0)))
    np.testing.assert_allclose(
        transform_points(camera_from_world, [(1, 0, 0), (2, 0, 1)]), [(0, 0, 2), (1, -1, 2)], atol=1e-12
    )


@given(first=st.integers(0, 63), count=st.integers(0, 28), missing=st.booleans())
def test_circle_fit_tolerates_nearly_half_outliers(first, count, missing):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    radii = np.full(64, 12.0)
    radii[(first + np.arange(count)) % 64] = np.nan if missing else 14 + 2 * np.abs(np.sin(np.arange(count)))
    circle, inlier_count = fit_circle(
        np.column_stack([0.4 + radii * np.cos(angles), radii * np.sin(angles) - 0.2]), 0.3
    )
    assert circle == pytest.approx((0.4, -0.2, 12.0), abs=1e-9)
    assert inlier_count == 64 - count
