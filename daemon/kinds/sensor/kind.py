"""The declaration of the `sensor` kind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....configs.force_sensor import find_force_sensor, find_sensed_arm
from ....configs.rig import Rig
from ....configs.sensor import SensorConfig
from ...api.robots import SensorHandle
from ..display import DeviceDisplay, SignalPlot
from ..kind import Kind
from .display import SensorDisplay, list_plots

if TYPE_CHECKING:
    from ...loop.spec import LoopSpec
    from ...supervisor.extension import SupervisorExtension


class SensorKind(Kind):
    """A tracker's sensor, a force sensor, or one that is both."""

    TABLE = SensorConfig
    DRIVER_BASE = "steadyhand.hal.sensor.Sensor"
    HANDLE = SensorHandle
    PRIORITY = 55

    @staticmethod
    def make_loop_spec(rig: Rig, config: SensorConfig) -> LoopSpec:
        from .step import make_loop_spec

        return make_loop_spec(rig, config)

    @staticmethod
    def check_rig(rig: Rig, config: SensorConfig) -> None:
        robot_names = [name for name, device in rig.get_devices().items() if device.is_robot]
        if config.attached_to not in (None, *robot_names):
            raise ValueError(
                f"{config.name}.attached_to: the rig has no robot called {config.attached_to!r}; "
                f"choose from {', '.join(robot_names)}"
            )
        arm = find_sensed_arm(rig, config)
        if arm and (first := find_force_sensor(rig, arm)) and first.name != config.name:
            raise ValueError(f"{config.name}.attached_to: {first.name} measures the force on {arm.name}'s tool already")
        if not arm and (config.tool_mass_kg or config.sim.tool_mass_kg):
            raise ValueError(f'{config.name}.tool_mass_kg: needs measures = ["force"], and an arm as attached_to')

    @staticmethod
    def load_extension() -> type[SupervisorExtension]:
        from .extension import SensorExtension

        return SensorExtension

    @staticmethod
    def get_robot_name(rig: Rig, config: SensorConfig) -> str:
        return config.attached_to or Kind.get_robot_name(rig, config)

    @staticmethod
    def list_plots(rig: Rig, config: SensorConfig) -> Sequence[SignalPlot]:
        return list_plots(config)

    @staticmethod
    def make_display(rig: Rig, config: SensorConfig) -> DeviceDisplay:
        return SensorDisplay(rig, config)
