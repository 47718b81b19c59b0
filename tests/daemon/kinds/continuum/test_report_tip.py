import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from steadyhand.configs.rig import load_rig
from steadyhand.daemon.kinds.continuum.report_tip import compute_tip_error_m
from steadyhand.daemon.scoring.base_poses import interpolate_base_poses

POSE = "continuum.base_position_m=[0.1, 0.2, 0.3]", "continuum.base_rpy_rad=[0.4, -1.1, 2.0]"
ONE_SEGMENT = load_rig("sim-continuum", POSE).continuum
ROTATION = Rotation.from_euler("xyz", ONE_SEGMENT.base_rpy_rad)


def integrate_tip_m(bend):
    """Sum the backbone's tangents by Gauss-Legendre quadrature, in the base frame."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    tangents = Rotation.from_rotvec(np.outer((nodes + 1) / 2, [-bend.imag, bend.real, 0])).apply([0, 0, 1])
    return ONE_SEGMENT.backbone.length_m / 2 * weights @ tangents


def compute_error_m(config, bends, desired_m, offset_m):
    true_m = ROTATION.apply(desired_m + offset_m) + config.base_position_m
    base_m, base_attitude = interpolate_base_poses(None, config, {}, np.zeros(1))
    true_tips_m = base_attitude.inv().apply([true_m - base_m])
    return compute_tip_error_m(config, np.array([bends]), np.array([desired_m]), true_tips_m)[0]


@given(st.complex_numbers(max_magnitude=2))
def test_error_of_one_segment_omits_normal_of_reachable_surface(bend):
    tip_m = integrate_tip_m(bend)
    x_step_m, y_step_m = (integrate_tip_m(bend + step) - tip_m for step in (1e-6, 1e-6j))
    tangent, normal = (
        vector / np.linalg.norm(vector) for vector in (x_step_m + y_step_m, np.cross(x_step_m, y_step_m))
    )
    assert compute_error_m(ONE_SEGMENT, [bend], tip_m, 0.001 * tangent + 0.003 * normal) == pytest.approx(
        0.001, rel=1e-3
    )


@pytest.mark.parametrize(("setting", "bends"), [("segments=[{}, {}]", [0.3, 0.2j]), ("insertion={}", [0.3j])])
def test_error_is_whole_distance_if_tip_moves_in_three_directions(setting, bends):
    config = load_rig("sim-continuum", [*POSE, f"continuum.{setting}"]).continuum
    assert compute_error_m(config, bends, np.array([0, 0.01, 0.2]), [0.001, 0.002, 0.002]) == pytest.approx(0.003)
