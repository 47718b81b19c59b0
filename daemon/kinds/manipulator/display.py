"""The plots, outline and jogging of an arm of either kind."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....configs.arms import ManipulatorConfig
from ....configs.errors import InputError
from ....configs.rig import Rig
from ....hal.arm import build_kinematic_chain
from ....models.arm.kinematics import compute_forward_kinematics
from ...api.client import Client
from ...api.robots import Goal
from ..display import AXES, DeviceDisplay, MotionButton, MotionControls, Outline, SignalPlot, build_jog_buttons

_JOG_M = 0.002


def _compute_tip_position_mm(records: NDArray[Any]) -> NDArray[Any]:
    return np.where(records["reading"]["stamp_ns"][:, None] != 0, 1e3 * records["poses"]["measured_m"], np.nan)


PLOTS = (SignalPlot("Tip position", "mm", AXES, ("reading", "poses"), _compute_tip_position_mm, has_offset=True),)


class ManipulatorDisplay(DeviceDisplay):
    def __init__(self, rig: Rig, config: ManipulatorConfig) -> None:
        super().__init__(rig, config)
        self._config = config
        self._chain = None
        with contextlib.suppress(InputError):  # its URDF file may be on another machine
            self._chain = build_kinematic_chain(config)

    def compute_outline(self, record: Any) -> Outline | None:
        reading = record["reading"]
        if self._chain is None or not reading["stamp_ns"]:
            return None
        tip_m, _ = compute_forward_kinematics(self._chain, reading["position_rad"].copy())
        return Outline(np.vstack([self._config.base_position_m, self._chain["origins_m"], tip_m]), has_links=True)

    def build_controls(self) -> MotionControls:
        config = self._config
        start = MotionButton(
            "Start pose",
            lambda client: client[config.name].move_jp(config.start_rad),
            f"Move to the rig's {config.name}.start_rad",
        )
        return MotionControls(
            jog_rows=[[*build_jog_buttons(AXES, f"Jog by {1e3 * _JOG_M:g} mm", self._start_jog), start]]
        )

    def _start_jog(self, client: Client, axis_index: int, sign: int) -> Goal:
        return client[self._config.name].move_cr(sign * _JOG_M * np.eye(3)[axis_index])
