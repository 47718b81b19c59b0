"""`steadyhand contract`: run the driver contract suite on a rig's devices."""

import importlib.util
import os
from pathlib import Path

import click

from ...configs.errors import InputError
from ...configs.rig import load_rig
from ..options import rig_argument, set_option

_PYTEST_OPTIONS = (
    *("-c", os.devnull, "--noconftest", "--disable-plugin-autoload", "-p", "no:cacheprovider"),
    *("-o", "addopts=", "-o", "markers=processes", "--no-header", "--verbose", "--tb=short", "-rs"),
)


@click.command(epilog="Example: steadyhand contract bench.toml --device left")
@rig_argument
@click.option("--device", "device_names", metavar="NAME", multiple=True, help="Test only this device. Repeatable.")
@click.option("--allow-motion", is_flag=True, help="Also power real devices, and move each robot a little.")
@set_option
def command(rig_name: str, device_names: tuple[str, ...], allow_motion: bool, settings: tuple[str, ...]) -> None:
    """Test that the driver of each of RIG's devices does what the daemon relies on. Exits 1 if one does not.

    A real device is only opened and read, unless --allow-motion is given. Stop the daemon first.
    """
    rig = load_rig(rig_name, settings)
    for name in device_names:
        if name not in rig.get_devices():
            raise InputError(
                f"--device: the rig has no device called {name!r}; choose from {', '.join(rig.get_devices())}"
            )
    if not importlib.util.find_spec("pytest"):
        raise InputError("the contract suite needs pytest: pip install pytest")
    import pytest

    from .cases import ContractPlugin, DriverCase

    cases = [DriverCase(rig, name, allow_motion) for name in dict.fromkeys(device_names or rig.get_devices())]
    suite_directory = str(Path(__file__).parent)
    arguments = [*_PYTEST_OPTIONS, "--rootdir", suite_directory, "--pyargs", f"{__package__}.suite"]
    raise SystemExit(int(pytest.main(arguments, [ContractPlugin(cases)])))
