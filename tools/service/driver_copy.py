"""Makes a lab's driver available to the service, which cannot read home directories and ignores PYTHONPATH."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...configs.device import DeviceConfig
from ...configs.driver_settings import replace_setting_paths
from ...configs.drivers import get_driver_file, is_built_in_driver
from ...configs.errors import InputError
from ...configs.rig import Rig
from ...configs.sibling_modules import find_sibling_modules

BYTECODE_DIRECTORY = "__pycache__"
_LOCATE_PACKAGE_SCRIPT = """
import sys
from steadyhand.configs.drivers import load_driver_class
try:
    package = sys.modules[load_driver_class(*sys.argv[1:]).__module__.partition(".")[0]]
except ValueError as error:
    sys.exit(str(error))
print("\\n" + next(iter(getattr(package, "__path__", None) or [package.__file__])))
"""


def list_lab_devices(rig: Rig) -> list[DeviceConfig]:
    """Return the devices whose driver is a lab's own."""
    return [config for config in rig.get_devices().values() if not is_built_in_driver(config.kind, config.driver)]


def plan_driver_copy(config: DeviceConfig) -> tuple[dict[str, Any], dict[Path, tuple[str, Path]]]:
    """Return the dotted keys to change in the rig's copy, and for each file to create, its rig key and its source."""
    changes = {}
    sources = {}

    def add_copy(key: str, path: Path, directory_name: str) -> Path:
        for file in list_files(path):
            sources[Path(directory_name, file.relative_to(path.parent))] = key, file
        return Path(directory_name, path.name)

    def copy_setting(key: str, path: Path) -> Path:
        full_key = f"{config.settings_key}.{key}"
        return path if path.is_relative_to("/dev") else add_copy(full_key, path, full_key)

    if driver_file := get_driver_file(config.driver):
        key = f"{config.name}.driver"
        for path in find_sibling_modules(driver_file):
            add_copy(key, path, key)
        changes[key] = f"{add_copy(key, driver_file, key)}:{config.driver.rpartition(':')[2]}"
    for key, value in replace_setting_paths(config.load_driver_settings(), copy_setting).items():
        changes[f"{config.settings_key}.{key}"] = value
    return changes, sources


def locate_driver_packages(rig: Rig) -> set[Path]:
    """Return where each driver that is not a file is installed. Raise `InputError` if the service would not find it."""
    paths = set()
    for config in (config for config in list_lab_devices(rig) if not get_driver_file(config.driver)):
        command = [sys.executable, "-I", "-c", _LOCATE_PACKAGE_SCRIPT, config.kind, config.driver]
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        if result.returncode:
            raise InputError(
                f"{config.name}.driver: the service ignores PYTHONPATH and the user's own packages, so it fails with: "
                f"{result.stderr.strip()}\n"
                f"Install the driver with `{sys.executable} -m pip install`, or give FILE.py:Class"
            )
        paths.add(Path(result.stdout.splitlines()[-1]))
    return paths


def list_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for file in sorted(path.rglob("*")):
        if file.is_file() and BYTECODE_DIRECTORY not in file.relative_to(path).parts:
            yield file
