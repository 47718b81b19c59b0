"""The declaration of the `continuum` kind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....configs.continuum import Continuum
from ....configs.mounting import check_mounting
from ....configs.rig import Rig
from ...api.robots import FollowingHandle
from ..display import DeviceDisplay, SignalPlot
from ..interface import DeviceInterface
from ..kind import Kind

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...scoring.device_report import DeviceReport
    from ..replay import ReplayHooks


class ContinuumKind(Kind):
    """A tendon-driven continuum robot."""

    TABLE = Continuum
    DRIVER_BASE = "steadyhand.hal.tendons.TendonMotors"
    HANDLE = FollowingHandle
    IS_ROBOT = True
    PRIORITY = 80
    SPINS = True

    @staticmethod
    def make_loop_spec(rig: Rig, config: Continuum) -> LoopSpec:
        from .preview import add_path_preview
        from .spec import make_loop_spec

        return add_path_preview(make_loop_spec(rig, config), config)

    @staticmethod
    def check_rig(rig: Rig, config: Continuum) -> None:
        check_mounting(rig, config)

    @staticmethod
    def get_carrier_name(config: Continuum) -> str | None:
        return config.mounted_on

    @staticmethod
    def compute_max_relax_duration_s(config: Continuum) -> float:
        from ....hal.tendons import compute_max_relax_duration_s

        return compute_max_relax_duration_s(config)

    @staticmethod
    def list_plots(rig: Rig, config: Continuum) -> Sequence[SignalPlot]:
        from .display import list_plots

        return list_plots(config)

    @staticmethod
    def make_display(rig: Rig, config: Continuum) -> DeviceDisplay:
        from .display import ContinuumDisplay

        return ContinuumDisplay(rig, config)

    @staticmethod
    def load_replay_hooks() -> type[ReplayHooks[Continuum]]:
        from .replay import ContinuumReplayHooks

        return ContinuumReplayHooks

    @staticmethod
    def describe_interface(rig: Rig, config: Continuum, joint_count: int) -> DeviceInterface:
        from .interface import describe_interface

        return describe_interface(config, joint_count)

    @staticmethod
    def load_report() -> type[DeviceReport]:
        from .report import ContinuumReport

        return ContinuumReport
