"""`steadyhand keys`: CURVE keys, without which the daemon will not listen on TCP."""

import os
import re
import shutil
from pathlib import Path

import click
from zmq.auth.certs import create_certificates

from ..configs.errors import InputError
from .options import PATH


@click.command(epilog="Example: steadyhand keys lab-keys laptop")
@click.argument("directory", type=PATH)
@click.argument("client")
def command(directory: Path, client: str) -> None:
    """Make a key for one CLIENT machine, and the daemon's own if DIRECTORY has none. No key is ever replaced."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", client):
        raise InputError(f"{client!r}: a client's name is up to 64 letters, digits, dashes and underscores")
    public_key_path = directory / "clients" / f"{client}.key"
    client_directory = directory / f"for-{client}"
    if public_key_path.exists() or client_directory.exists():
        raise InputError(f"{client} already has a key. To revoke it, delete {public_key_path} and {client_directory}")
    umask = os.umask(0o077)
    try:
        public_key_path.parent.mkdir(parents=True, exist_ok=True)
        client_directory.mkdir()
        if not (directory / "server.key_secret").exists():
            create_certificates(directory, "server")
        create_certificates(client_directory, "client")
        (client_directory / "client.key").replace(public_key_path)
        shutil.copy(directory / "server.key", client_directory)
    except OSError as error:
        raise InputError(f"cannot write keys in {directory}: {error}") from None
    finally:
        os.umask(umask)
    click.echo(
        f"Daemon: set daemon.keys to {directory.absolute()}, and start it with --endpoint tcp://ADDRESS:PORT.\n"
        f"Client: move {client_directory} to that machine, and name it there in STEADYHAND_KEYS."
    )
