"""Which arm carries which continuum robot, and which robot a stylus steers."""

from .arms import ArmConfig, StylusConfig
from .continuum import Continuum
from .device import DeviceConfig
from .errors import InputError
from .rig import Rig


def find_carrier(rig: Rig, config: Continuum) -> ArmConfig | None:
    """Return the arm that `config` is mounted on. Raises `InputError` if `mounted_on` names no arm."""
    if config.mounted_on is None:
        return None
    return rig.select_device(ArmConfig, config.mounted_on, f"{config.name}.mounted_on")


def find_mounted_robot(rig: Rig, arm: DeviceConfig) -> Continuum | None:
    """Return the continuum robot that is mounted on `arm`."""
    return next((robot for robot in rig.find_devices(Continuum).values() if robot.mounted_on == arm.name), None)


def check_mounting(rig: Rig, config: Continuum) -> None:
    """Raise `InputError` unless `config` has a fixed base, or is the only robot on an arm of the rig."""
    arm = find_carrier(rig, config)
    if arm is None:
        return
    if (other := find_mounted_robot(rig, arm)) and other is not config:
        raise InputError(f"{config.name}.mounted_on: {arm.name} carries {other.name} already, and can carry one robot")
    if config.is_real and not arm.is_real:
        raise InputError(
            f"{config.name}.mounted_on: the simulated {arm.name} would give the real {config.name} a false gravity and "
            "acceleration. Use a real arm, or remove mounted_on"
        )


def find_steered_robot(rig: Rig, stylus: StylusConfig) -> ArmConfig | Continuum:
    """Return the robot that publishes the `guide` of `stylus`, which for a mounted robot is its arm."""
    if stylus.arm and stylus.continuum:
        raise InputError(f"{stylus.name}.continuum: give `arm` or `continuum`, not both")
    if not stylus.continuum and (arm := rig.select_device(ArmConfig, stylus.arm, f"{stylus.name}.arm")):
        return arm
    robot = rig.select_device(Continuum, stylus.continuum, f"{stylus.name}.continuum")
    if robot is None:
        raise InputError(f"[{stylus.name}] steers a robot, so it needs an [arm] table or a [continuum] table")
    return find_carrier(rig, robot) or robot


def find_stylus(rig: Rig, robot: DeviceConfig) -> StylusConfig | None:
    """Return the stylus that steers `robot`. A mounted robot has the stylus of its arm."""
    name = (robot.mounted_on if isinstance(robot, Continuum) else None) or robot.name
    styluses = rig.find_devices(StylusConfig).values()
    return next((stylus for stylus in styluses if find_steered_robot(rig, stylus).name == name), None)
