"""The declaration of the `stylus` kind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....configs.arms import StylusConfig
from ....configs.mounting import find_steered_robot
from ....configs.rig import Rig
from ...api.robots import StylusHandle
from ..display import SignalPlot
from ..kind import Kind

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...supervisor.extension import SupervisorExtension


class StylusKind(Kind):
    """A haptic stylus, such as a Geomagic Touch, which steers an arm."""

    TABLE = StylusConfig
    DRIVER_BASE = "steadyhand.hal.stylus.Stylus"
    HANDLE = StylusHandle
    PRIORITY = 70

    @staticmethod
    def make_loop_spec(rig: Rig, config: StylusConfig) -> LoopSpec:
        from .step import make_loop_spec

        return make_loop_spec(rig, config)

    @staticmethod
    def check_rig(rig: Rig, config: StylusConfig) -> None:
        arm_name = StylusKind.get_robot_name(rig, config)
        for other in rig.find_devices(StylusConfig).values():
            if other is not config and StylusKind.get_robot_name(rig, other) == arm_name:
                raise ValueError(
                    f"{other.name}.arm: {config.name} steers {arm_name} already, and an arm has one stylus"
                )

    @staticmethod
    def get_robot_name(rig: Rig, config: StylusConfig) -> str:
        return find_steered_robot(rig, config).name

    @staticmethod
    def load_extension() -> type[SupervisorExtension]:
        from .extension import StylusExtension

        return StylusExtension

    @staticmethod
    def list_plots(rig: Rig, config: StylusConfig) -> Sequence[SignalPlot]:
        from .display import PLOTS

        return PLOTS
