import numpy as np
import pytest
from scipy.interpolate import CubicSpline, PPoly

from steadyhand.daemon.loop.trajectory import Trajectory

TIME_S = np.arange(100_001) / 200_000
PROFILE = (1 - np.cos(np.pi * TIME_S / TIME_S[-1])) / 2


def test_tissue_plays_path_sampled_at_200_khz(make_virtual_lab):
    lab = make_virtual_lab("sim-teleop").client()
    lab.tissue.enable()
    start_m = np.array(lab.newest("truth/tissue")["marker_m"])
    goal = lab.tissue.play(np.column_stack([TIME_S, np.outer(PROFILE, [0.004, 0, -0.003])]))
    assert goal.wait() and "more than 2000 samples a second" in goal.notes[-1]
    lab.sleep(0.2)
    assert lab.newest("truth/tissue")["marker_m"] - start_m == pytest.approx([0.004, 0, -0.003], abs=1e-4)


def test_continuum_robot_plays_path_sampled_at_200_khz(make_virtual_lab):
    lab = make_virtual_lab("sim-continuum").client()
    lab.enable()
    assert lab.continuum.play(np.column_stack([TIME_S, 0 * TIME_S, 0.3 * PROFILE])).wait()
    lab.sleep(0.5)
    assert np.hypot(*lab.newest("truth/continuum")["joints"][:2]) == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("rate_hz", [25, 1000, 2000])
def test_path_within_rate_limit_is_unchanged(rate_hz):
    spline = CubicSpline(np.round(np.arange(500) / rate_hz, 6), np.random.default_rng(0).normal(size=(500, 3)))
    trajectory = Trajectory("cp", spline.x, spline.c)
    assert (
        np.array_equal(trajectory.cubics, spline.c)
        and np.array_equal(trajectory.knots_s, spline.x)
        and not trajectory.notes
    )


def test_noisy_burst_is_decimated_without_overshoot_and_sparse_part_is_unchanged():
    time_s = np.concatenate([np.arange(10) * 0.1, 1 + TIME_S[:20_000], 1.2 + np.arange(10) * 0.1])
    points = np.random.default_rng(0).uniform(-1, 1, (len(time_s), 2))
    spline = CubicSpline(time_s, points)
    trajectory = Trajectory("jp", spline.x, spline.c)
    decimated = PPoly(trajectory.cubics, trajectory.knots_s)
    assert len(trajectory.knots_s) <= 20 + 0.1 * 2000 + 2
    assert np.abs(decimated(np.linspace(1, 1.0999, 5000))).max() <= 1
    sparse_s = np.concatenate([np.linspace(0, 1, 50), np.linspace(1.1, time_s[-1], 50)])
    np.testing.assert_allclose(decimated(sparse_s), spline(sparse_s))
