"""Resolution of the daemon's endpoint."""

import os
from pathlib import Path

SERVICE_SOCKET = Path("/run/steadyhand/command")


def resolve_endpoint(endpoint: str | None = None) -> str:
    """Return `endpoint`, else STEADYHAND_ENDPOINT, else the service's socket, else this user's. A bare path is ipc."""
    endpoint = endpoint or os.environ.get("STEADYHAND_ENDPOINT")
    if not endpoint:
        # Not in /tmp, where another user could create the path first.
        user_socket = Path(os.environ.get("XDG_RUNTIME_DIR") or Path.home() / ".cache") / "steadyhand" / "command"
        endpoint = str(SERVICE_SOCKET if SERVICE_SOCKET.parent.is_dir() else user_socket)
    if "://" in endpoint and not endpoint.startswith("ipc://"):
        return endpoint
    return f"ipc://{Path(endpoint.removeprefix('ipc://')).expanduser().absolute()}"


def get_socket_path(endpoint: str) -> Path | None:
    return Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None
