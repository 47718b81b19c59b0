"""`steadyhand emulate`."""

import contextlib
import shlex
import signal
import sys
from collections.abc import Iterator

import click

from ..configs.errors import InputError
from ..daemon.system import child_process
from .options import device_option, set_option


@click.command(epilog="Example: steadyhand emulate dynamixel")
@click.argument("target", metavar="DEVICE")
@click.option("--rig", "rig_name", default="emulated-lab", help="The rig that defines its physics and settings.")
@device_option
@set_option
def command(target: str, rig_name: str, device_name: str | None, settings: tuple[str, ...]) -> None:
    """Emulate one device until Ctrl-C, and print the rig keys that connect to it.

    DEVICE is a driver, such as dynamixel, or a table of the rig, such as arm.
    Type a failure's name to inject it, and "none" to clear it.
    """
    child_process.get_fork_context()  # first, so that the fork server's imports run in parallel with this process's
    from ..configs.rig import load_rig
    from .emulate import EmulatorProcess, make_emulator_setup

    setup = make_emulator_setup(load_rig(rig_name, settings), rig_name, target, device_name)
    name = setup.device
    with contextlib.suppress(KeyboardInterrupt), EmulatorProcess(setup) as emulator:
        connection_settings = {f"{name}.driver": setup.config.driver, f"{name}.emulate": False, **emulator.settings}
        click.echo(
            " ".join(
                f"--set {shlex.quote(f'{key}={_format_toml_value(value)}')}"
                for key, value in connection_settings.items()
            )
        )
        click.echo(f"Emulating until Ctrl-C. Failures: {', '.join(emulator.failures)}, none.", err=True)
        for kind in _read_stdin_lines():
            try:
                emulator.fail(None if kind in ("", "none") else kind)
            except InputError as error:
                click.echo(error, err=True)
        emulator.wait_for_exit()  # with no terminal, as in the background
        raise click.ClickException("the emulator has stopped")


def _read_stdin_lines() -> Iterator[str]:
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, reading then fails instead of stopping the job
    with contextlib.suppress(OSError):
        yield from map(str.strip, sys.stdin)


def _format_toml_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
