"""The simulated arm's smoothing, against SciPy's simulation of the same filters."""

import numpy as np
import pytest
from scipy import signal

from steadyhand.configs.arms import ArmConfig, TissueConfig
from steadyhand.hal.sim.arm_plant import ArmPlant


@pytest.mark.parametrize("config_class", [ArmConfig, TissueConfig])
@pytest.mark.parametrize(("lag_s", "window_s"), [(0, 0), (0.06, 0), (0, 0.2), (0.03, 0.1)])
def test_plant_applies_moving_average_and_lag(config_class, lag_s, window_s):
    config = config_class(sim={"lag_s": lag_s, "moving_average_window_s": window_s})
    plant = ArmPlant(config, np.random.default_rng(0), None)
    waypoint_s = np.arange(1, 250) / config.rate_hz
    travel_rad = 0.05 * np.sin(4 * np.maximum(waypoint_s - 0.05, 0)) ** 2
    for time_s, angle_rad in zip(waypoint_s, travel_rad, strict=True):
        plant.add_waypoint(round(time_s * 1e9), np.add(config.start_rad, angle_rad))

    grid_s = np.arange(990) / 1000
    expected_rad = np.interp(grid_s, waypoint_s, travel_rad)
    if window_s:
        weights = np.r_[0.5, np.ones(round(window_s * 1000) - 1), 0.5]
        expected_rad = signal.lfilter(weights / weights.sum(), 1, expected_rad)
    if lag_s:
        expected_rad = signal.lsim(([1], [lag_s, 1]), expected_rad, grid_s)[1]
    for index in [*range(3, 500, 7), 900]:
        plant.advance_to(index * 1_000_000)
        assert plant.measured_rad - config.start_rad == pytest.approx(np.full(6, expected_rad[index]), abs=1.5e-5)
