"""Every built-in driver, and how a lab's own is found."""

import importlib.metadata
import inspect
from pathlib import Path
from typing import Any

from .errors import InputError
from .kinds import load_kind
from .plugins import load_class_by_spec
from .section import Section

ENTRY_POINT_GROUP = "steadyhand.drivers"
DEFAULT_DRIVER = "sim"

# For each kind, the name that a rig uses and the class under `hal/`.
DRIVERS: dict[str, dict[str, str]] = {
    "continuum": {
        "sim": "sim.tendons:SimTendons",
        "dynamixel": "drivers.dynamixel.driver:Dynamixel",
    },
    "camera": {
        "sim": "sim.camera:SimCamera",
        "mindvision": "drivers.mindvision.driver:MindVision",
        "opencv": "drivers.opencv.driver:OpenCvCamera",
    },
    "arm": {
        "sim": "sim.arm:SimArm",
        "elite": "drivers.elite.driver:Elite",
    },
    "stylus": {
        "sim": "sim.stylus:SimStylus",
        "touch": "drivers.touch.driver:Touch",
    },
    "tissue": {
        "sim": "sim.arm:SimArm",
        "gluon": "drivers.gluon.driver:Gluon",
    },
    "sensor": {
        "sim": "sim.sensor:SimSensor",
        "igtl": "drivers.igtl.driver:IgtlSensor",
        "ros": "drivers.ros.driver:RosSensor",
    },
}


def is_built_in_driver(kind_name: str, driver_name: str) -> bool:
    return driver_name in DRIVERS.get(kind_name, ())


def check_driver_spec(driver_name: str) -> None:
    if driver_name.endswith(".py"):
        raise InputError(f"name the class too, as in {driver_name}:Class")


def get_driver_file(driver_name: str) -> Path | None:
    """Return the file of `FILE.py:Class`, and None for any other driver."""
    source = driver_name.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def load_checked_driver_class(kind_name: str, driver_name: str) -> Any:
    """Like `load_driver_class`, but reload a changed file, and raise `InputError` for a class that cannot be used."""
    check_driver_spec(driver_name)
    driver_class = load_driver_class(kind_name, driver_name, reload_if_changed=True)
    if kind_name not in getattr(driver_class, "KINDS", ()):
        base_class = load_kind(kind_name).DRIVER_BASE
        raise InputError(f"{driver_name} does not drive a device of kind {kind_name}: subclass {base_class}")
    if inspect.isabstract(driver_class):
        raise InputError(f"{driver_name} does not define {', '.join(sorted(driver_class.__abstractmethods__))}")
    if not (isinstance(driver_class.SETTINGS, type) and issubclass(driver_class.SETTINGS, Section)):
        raise InputError(f"the SETTINGS of {driver_name} must be a subclass of steadyhand.configs.section.Section")
    return driver_class


def load_driver_class(kind_name: str, driver_name: str, *, reload_if_changed: bool = False) -> Any:
    """Import a built-in driver, `FILE.py:Class`, `module:Class` or an entry point.

    No layer imports a driver, and a rig loads only those that it names. This runs the driver's code, so `driver_name`
    must come from a rig file or the command line, never from a socket or a recording, unless it is built in.
    """
    if is_built_in_driver(kind_name, driver_name):
        return load_class_by_spec(f"steadyhand.hal.{DRIVERS[kind_name][driver_name]}")
    if ":" in driver_name:
        return load_class_by_spec(driver_name, reload_if_changed=reload_if_changed)
    entry_points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    specs = {f"{entry.module}:{entry.attr}" for entry in entry_points.select(name=driver_name)}
    if len(specs) > 1:
        raise InputError(
            f"several packages register the driver {driver_name!r}; name one of {', '.join(sorted(specs))}"
        )
    if not specs:
        names = ", ".join([*DRIVERS.get(kind_name, ()), *sorted(entry_points.names)])
        raise InputError(
            f"no driver is called {driver_name!r}; choose from {names}, or give FILE.py:Class or module:Class"
        )
    return load_class_by_spec(specs.pop())
