"""The declaration of the `tissue` kind."""

from typing import TYPE_CHECKING

from ....configs.arms import TissueConfig
from ....configs.rig import Rig
from ...api.robots import RobotHandle
from ..display import DeviceDisplay
from ..manipulator.kind import ManipulatorKind

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...scoring.device_report import DeviceReport


class TissueKind(ManipulatorKind):
    """An arm that plays the tissue's motion."""

    TABLE = TissueConfig
    HANDLE = RobotHandle

    @staticmethod
    def make_loop_spec(rig: Rig, config: TissueConfig) -> LoopSpec:
        from .step import make_loop_spec

        return make_loop_spec(rig, config)

    @staticmethod
    def make_display(rig: Rig, config: TissueConfig) -> DeviceDisplay:
        from .display import TissueDisplay

        return TissueDisplay(rig, config)

    @staticmethod
    def load_report() -> type[DeviceReport]:
        from .report import TissueReport

        return TissueReport
