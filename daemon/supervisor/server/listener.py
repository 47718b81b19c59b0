"""Binds the command socket and restricts access: to its owner and group over ipc, and by CURVE keys over TCP."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import zmq
from zmq.auth.certs import load_certificate
from zmq.auth.thread import ThreadAuthenticator

from ....configs.errors import InputError
from ...api import endpoints
from ...api.messages import MAX_ATTACHMENT_BYTES
from .client_keys import ClientKeys


def create_command_socket(context: zmq.Context[zmq.Socket[bytes]]) -> zmq.Socket[bytes]:
    socket = context.socket(zmq.ROUTER)
    socket.linger = 100
    socket.maxmsgsize = MAX_ATTACHMENT_BYTES
    socket.sndhwm = 64
    # libzmq aborts if a heartbeat is due on a connection that broke at this high-water mark (zeromq/libzmq#4364). Over
    # ipc, that requires a client that enables heartbeats and has this many unread requests.
    socket.rcvhwm = 1000
    return socket


@contextlib.contextmanager
def listen_on_endpoint(
    socket: zmq.Socket[bytes], endpoint: str, keys_directory: Path | None
) -> Iterator[ClientKeys | None]:
    """Bind `socket` to `endpoint`. Yields the authorised clients' keys for TCP, and None for ipc."""
    client_keys = None
    with contextlib.ExitStack() as stack:
        try:
            if path := endpoints.get_socket_path(endpoint):
                stack.enter_context(lock_endpoint(path))
            elif not endpoint.startswith("tcp://"):
                raise InputError(f"{endpoint}: an endpoint is ipc://PATH or tcp://ADDRESS:PORT")
            elif keys_directory is None:
                raise InputError(f"{endpoint}: TCP needs keys. Make them with `steadyhand keys`, and set daemon.keys")
            else:
                client_keys = stack.enter_context(_enable_curve_authentication(socket, keys_directory))
            bind_socket(socket, endpoint)
        except (OSError, zmq.ZMQError) as error:
            raise InputError(f"cannot listen on {endpoint}: {error}") from None
        yield client_keys


def bind_socket(socket: zmq.Socket[bytes], endpoint: str) -> None:
    path = endpoints.get_socket_path(endpoint)
    if path and path.exists() and not path.is_socket():
        raise InputError(f"{path} exists and is not a socket; ZeroMQ would delete it")
    umask = os.umask(0o117)  # set before the bind, so that only the owner and group ever have access
    try:
        socket.bind(endpoint)
    finally:
        os.umask(umask)


@contextlib.contextmanager
def lock_endpoint(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`, since a ZeroMQ bind silently replaces a running daemon's socket file."""
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another daemon is running on ipc://{path}; use it, or give --endpoint") from None
        yield


@contextlib.contextmanager
def _enable_curve_authentication(socket: zmq.Socket[bytes], keys_directory: Path) -> Iterator[ClientKeys]:
    try:
        public_key, secret_key = load_certificate(keys_directory / "server.key_secret")
    except (OSError, ValueError) as error:
        raise InputError(f"daemon.keys: {error}. Create the directory with `steadyhand keys`") from None
    if secret_key is None:
        raise InputError(f"daemon.keys: {keys_directory / 'server.key_secret'} holds no secret key")
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.start()
    try:
        client_keys = ClientKeys(keys_directory / "clients")
        authenticator.configure_curve_callback(credentials_provider=client_keys)
        socket.curve_publickey = public_key
        socket.curve_secretkey = secret_key
        socket.curve_server = True
        # An unplugged cable closes no connection, so heartbeats detect an unreachable peer.
        socket.heartbeat_ivl = 200
        socket.heartbeat_timeout = 600
        socket.rcvhwm = 0  # a limit is unsafe with heartbeats, so `ConnectionTracker` limits the backlog instead
        with client_keys.watch_directory():
            yield client_keys
    finally:
        authenticator.stop()
