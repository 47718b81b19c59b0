"""Which force sensor measures the force on an arm's tool."""

from .arms import ArmConfig
from .device import DeviceConfig
from .rig import Rig
from .sensor import SensorConfig


def find_force_sensor(rig: Rig, arm: DeviceConfig) -> SensorConfig | None:
    """Return the force sensor that is attached to `arm`. A valid rig has at most one."""
    sensors = rig.find_devices(SensorConfig).values()
    return next((sensor for sensor in sensors if sensor.attached_to == arm.name and "force" in sensor.measures), None)


def find_sensed_arm(rig: Rig, sensor: SensorConfig) -> ArmConfig | None:
    """Return the arm whose tool `sensor` carries. None for a pose sensor, or one that is not attached to an arm."""
    return rig.find_devices(ArmConfig).get(sensor.attached_to or "") if "force" in sensor.measures else None
