"""A client's identity. It is sent as the ZeroMQ routing id, so it needs no request and survives a reconnection."""

import os
import sys
from pathlib import Path
from typing import Annotated

import msgspec

LEASE_PREFIX = b"lease:"
"""With a client's token, the routing id of the connection that renews its lease."""
_MAX_NAME_BYTES = 160  # a routing id has at most 255 bytes


class ClientIdentity(msgspec.Struct, omit_defaults=True):
    name: str
    token: Annotated[bytes, msgspec.Meta(min_length=1)]
    """Random, and the same on every connection of one client."""
    lease_s: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    """How long the client may leave the daemon's challenges unanswered while it commands a robot. 0 is no lease."""
    nonce: bytes = b""
    """Differs between connections, because a ROUTER ignores one whose routing id is in use."""


def describe_process(program: str | None = None) -> str:
    """Returns the default name of a client, such as "sweep_gain.py (pid 4242)"."""
    if program is None:
        script = Path(sys.argv[0] if sys.argv else "")
        program = script.parent.name if script.name == "__main__.py" else script.name
    return f"{'python' if program in ('', '-', '-c') else program} (pid {os.getpid()})"


def encode_routing_id(name: str, token: bytes, lease_s: float) -> bytes:
    name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return msgspec.msgpack.encode(ClientIdentity(name, token, float(lease_s), os.urandom(4)))


def decode_routing_id(routing_id: bytes) -> ClientIdentity | None:
    """Returns None for a routing id that is not an identity, such as one that ZeroMQ generated."""
    try:
        identity = msgspec.msgpack.decode(routing_id, type=ClientIdentity)
    except ValueError, msgspec.DecodeError:
        return None
    identity.name = "".join(character if character.isprintable() else "?" for character in identity.name)
    return identity
