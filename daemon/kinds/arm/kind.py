"""The declaration of the `arm` kind."""

from typing import TYPE_CHECKING

from ....configs.arms import ArmConfig
from ....configs.camera import Camera
from ....configs.force_sensor import find_force_sensor
from ....configs.mounting import find_mounted_robot
from ....configs.rig import Rig
from ...api.robots import ArmHandle
from ..display import DeviceDisplay
from ..manipulator.kind import ManipulatorKind

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...scoring.device_report import DeviceReport
    from ..replay import ReplayHooks


class ArmKind(ManipulatorKind):
    """An arm that carries the tool and follows the tissue."""

    TABLE = ArmConfig
    HANDLE = ArmHandle

    @staticmethod
    def make_loop_spec(rig: Rig, config: ArmConfig) -> LoopSpec:
        from . import carrier, step

        if config.contact:
            from . import contact_spec

            return contact_spec.make_loop_spec(rig, config)
        return (carrier if find_mounted_robot(rig, config) else step).make_loop_spec(rig, config)

    @staticmethod
    def load_replay_hooks() -> type[ReplayHooks[ArmConfig]]:
        from ..follower_replay import FollowerReplayHooks

        return FollowerReplayHooks

    @staticmethod
    def check_rig(rig: Rig, config: ArmConfig) -> None:
        ManipulatorKind.check_rig(rig, config)
        if config.contact:
            _check_contact_rig(rig, config)

    @staticmethod
    def make_display(rig: Rig, config: ArmConfig) -> DeviceDisplay:
        from .display import ArmDisplay
        from .display_contact import ContactDisplay

        return (ContactDisplay if config.contact else ArmDisplay)(rig, config)

    @staticmethod
    def load_report() -> type[DeviceReport]:
        from .report import ArmReport

        return ArmReport


def _check_contact_rig(rig: Rig, config: ArmConfig) -> None:
    table = f"{config.name}.contact"
    if robot := find_mounted_robot(rig, config):
        raise ValueError(f"{table}: contact needs a rigid tool, and {config.name} carries {robot.name}")
    if config.remote_centre:
        raise ValueError(f"{table}: the tool keeps its attitude in contact, which {config.name}.remote_centre forbids")
    if not find_force_sensor(rig, config):
        raise ValueError(f'{table}: needs a [sensor] with measures = ["force"] and attached_to = "{config.name}"')
    if not rig.find_devices(Camera):
        raise ValueError(f"{table}: needs a [camera], from which the limits know where the tissue is")
