"""How `steadyhand stop` in another terminal reaches a daemon that has a private endpoint."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ..configs.errors import InputError
from ..daemon.api import endpoints
from ..daemon.supervisor.server.listener import lock_endpoint


@contextlib.contextmanager
def link_default_endpoint(endpoint: str) -> Iterator[bool]:
    """Make the default endpoint a symbolic link to the ipc `endpoint`. Yields False if the default is not available.

    The link is held under the lock that a daemon takes, so it never replaces a live daemon's socket. The caller goes on
    using `endpoint`, so its commands cannot reach another daemon.
    """
    link_path = endpoints.get_socket_path(endpoints.resolve_endpoint())
    with contextlib.ExitStack() as stack:
        is_linked = False
        # The service's path stays free even while the service is down, because systemd may restart it at any time.
        if link_path and link_path != endpoints.SERVICE_SOCKET:
            with contextlib.suppress(InputError, OSError):
                stack.enter_context(lock_endpoint(link_path))
                if link_path.is_socket() or not link_path.exists():  # left by a daemon or a demo that was killed
                    link_path.unlink(missing_ok=True)
                link_path.symlink_to(endpoint.removeprefix("ipc://"))
                stack.callback(link_path.unlink, missing_ok=True)
                is_linked = True
        if not is_linked:
            stack.close()
        yield is_linked


def format_stop_command(endpoint: str | None) -> str:
    """Return a shell command that stops the daemon at `endpoint`, even in a terminal without this one's variables."""
    endpoint = endpoints.resolve_endpoint(endpoint)
    path = endpoints.get_socket_path(endpoint)
    default_path = (
        None if os.environ.get("STEADYHAND_ENDPOINT") else endpoints.get_socket_path(endpoints.resolve_endpoint())
    )
    if path and default_path and path.resolve() == default_path.resolve():
        return "steadyhand stop"
    command = f"steadyhand stop --endpoint {shlex.quote(endpoint)}"
    if not path and (keys_directory := os.environ.get("STEADYHAND_KEYS")):
        return f"STEADYHAND_KEYS={shlex.quote(str(Path(keys_directory).absolute()))} {command}"
    return command
