"""What the `arm` and `tissue` kinds both declare."""

from collections.abc import Sequence
from typing import Any

from ....configs.arms import ManipulatorConfig
from ....configs.rig import Rig
from ..display import SignalPlot
from ..interface import DeviceInterface
from ..kind import Kind
from .peers import check_base_pose


class ManipulatorKind(Kind):
    DRIVER_BASE = "steadyhand.hal.arm.Arm"
    IS_ROBOT = True
    PRIORITY = 60

    @staticmethod
    def check_rig(rig: Rig, config: Any) -> None:
        check_base_pose(rig, config)

    @staticmethod
    def list_plots(rig: Rig, config: ManipulatorConfig) -> Sequence[SignalPlot]:
        from .display import PLOTS

        return PLOTS

    @staticmethod
    def describe_interface(rig: Rig, config: ManipulatorConfig, joint_count: int) -> DeviceInterface:
        from .interface import describe_interface

        return describe_interface(config)
