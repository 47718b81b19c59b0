"""The declaration of the `camera` kind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....configs.arms import ArmConfig
from ....configs.camera import Camera
from ....configs.markers import check_marker_separation
from ....configs.rig import Rig
from ..display import SignalPlot
from ..interface import DeviceInterface
from ..kind import Kind

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...scoring.device_report import DeviceReport
    from ...supervisor.extension import SupervisorExtension
    from ..replay import ReplayHooks


class CameraKind(Kind):
    """The stereo camera. A rig has at most one."""

    TABLE = Camera
    DRIVER_BASE = "steadyhand.hal.camera.StereoCamera"
    LOOP_NAME = "servo"
    PRIORITY = 40

    @staticmethod
    def make_loop_spec(rig: Rig, config: Camera) -> LoopSpec:
        from .step import make_loop_spec

        return make_loop_spec(rig, config)

    @staticmethod
    def load_replay_hooks() -> type[ReplayHooks[Camera]]:
        from .replay import CameraReplayHooks

        return CameraReplayHooks

    @staticmethod
    def describe_interface(rig: Rig, config: Camera, joint_count: int) -> DeviceInterface:
        from .interface import describe_interface

        return describe_interface(rig)

    @staticmethod
    def load_report() -> type[DeviceReport]:
        from .report import CameraReport

        return CameraReport

    @staticmethod
    def check_rig(rig: Rig, config: Camera) -> None:
        if len(cameras := rig.find_devices(Camera)) > 1:
            raise ValueError(f"{' and '.join(cameras)}: a rig has at most one camera")
        check_marker_separation(rig)

    @staticmethod
    def get_robot_name(rig: Rig, config: Camera) -> str:
        """Return the arm that carries the tool's marker, or else the first arm, or else the first robot."""
        return config.arm or next(iter(rig.find_devices(ArmConfig)), None) or Kind.get_robot_name(rig, config)

    @staticmethod
    def load_extension() -> type[SupervisorExtension]:
        from .extension import CameraExtension

        return CameraExtension

    @staticmethod
    def list_plots(rig: Rig, config: Camera) -> Sequence[SignalPlot]:
        from .display import PLOTS

        return PLOTS
