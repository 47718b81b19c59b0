"""The plots and outline of a sensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....configs.sensor import SensorConfig
from ..display import AXES, DeviceDisplay, Outline, SignalPlot


def list_plots(config: SensorConfig) -> list[SignalPlot]:
    plots = []
    if "pose" in config.measures:
        plots.append(SignalPlot("Position", "mm", AXES, ("pose",), _compute_position_mm, has_offset=True))
    if "force" in config.measures:
        plots.append(SignalPlot("Force", "N", AXES, ("wrench",), _compute_force_n, min_range=0.1))
    return plots


def _compute_position_mm(records: NDArray[Any]) -> NDArray[Any]:
    poses = records["pose"]
    return np.where(poses["valid"][:, None], poses["position_m"] * 1e3, np.nan)


def _compute_force_n(records: NDArray[Any]) -> NDArray[Any]:
    wrenches = records["wrench"]
    return np.where(wrenches["valid"][:, None], wrenches["force_n"], np.nan)


class SensorDisplay(DeviceDisplay):
    def compute_outline(self, record: Any) -> Outline | None:
        return Outline([record["pose"]["position_m"]]) if record["pose"]["valid"] else None
