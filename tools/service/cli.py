"""`steadyhand service install` and `steadyhand service remove`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import click

from ...configs.errors import InputError
from ..options import PATH, set_option
from .system import CONFIG_DIRECTORY, STATE_DIRECTORY, USER, ServiceInstaller

_root_option = click.option(
    "--root", type=PATH, default="/", help="Use this directory as the file system's root, and start nothing."
)


@click.group()
def command() -> None:
    """Run the daemon as a systemd service, from boot on. Both commands need root."""


@command.command(epilog="Example: sudo steadyhand service install lab.toml")
@click.argument("rig_name", metavar="[RIG]", required=False)
@set_option
@click.option("--unset", "unset_keys", metavar="KEY", multiple=True, help="Drop an earlier --set. Repeatable.")
@click.option("--endpoint", help="tcp://ADDRESS:PORT, or ipc for the socket /run/steadyhand/command.")
@_root_option
def install(
    rig_name: str | None, settings: tuple[str, ...], unset_keys: tuple[str, ...], endpoint: str | None, root: Path
) -> None:
    """Install the unit, its user and a copy of RIG, and start it with every robot DISABLED.

    Without RIG, it keeps the installed rig, or begins with sim-lab. The endpoint is kept unless it is given again, and
    so is each earlier --set of the same RIG.
    """
    with _open_system(root) as system:
        was_running = system.is_running()
        result = system.install_service(rig_name, settings, endpoint, unset_keys)
    click.echo(f"Installed, with the rig in {system.resolve_path(CONFIG_DIRECTORY / 'rig.toml')}.")
    if result.archive_directory:
        click.echo(f"The rig before it is kept in {result.archive_directory}.")
    if result.kept_settings:
        click.echo(f"Kept from the last install, until --unset KEY: {', '.join(result.kept_settings)}")
    if result.endpoint:
        click.echo(f"It listens on {result.endpoint}, for these keys: {', '.join(result.client_key_names) or 'none'}.")
    if result.revoked_key_names:
        note = " A connection that is already open lasts until the daemon restarts." if was_running else ""
        click.echo(f"Revoked: {', '.join(result.revoked_key_names)}.{note}")
    if was_running:
        click.echo("The running daemon was left alone. When no robot is in use: sudo systemctl restart steadyhand")
    click.echo(f"To let somebody command the robots: sudo usermod -aG {USER} NAME, and have them log in again.")


@command.command(epilog="Example: sudo steadyhand service remove")
@_root_option
def remove(root: Path) -> None:
    """Stop the daemon, and remove the unit and its user. Recordings are kept, and the rig is archived beside them."""
    with _open_system(root) as system:
        archive_directory = system.remove_service()
    click.echo(
        f"Removed. The lab's data stays in {system.resolve_path(STATE_DIRECTORY)}"
        + (f", with the rig in {archive_directory}." if archive_directory else ".")
    )


@contextlib.contextmanager
def _open_system(root: Path) -> Iterator[ServiceInstaller]:
    if os.geteuid() != 0:
        raise InputError("this changes the system's users and units, so run it with sudo")
    if not root.is_dir():
        raise InputError(f"--root {root} is not a directory")
    umask = os.umask(0o022)  # the service must be able to read its rig, whatever root's umask is
    try:
        yield ServiceInstaller(root.resolve(), is_live=root.samefile("/"))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    finally:
        os.umask(umask)
