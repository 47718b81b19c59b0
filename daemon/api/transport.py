"""The client's connection to a daemon."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np
import zmq

from . import endpoints
from .errors import NoDaemon, Refused, SteadyhandError
from .identity import describe_process, encode_routing_id
from .lease import LeaseRenewer
from .messages import (
    HALTING_VERBS,
    CancelRequest,
    FollowRequest,
    MoveRequest,
    OperateRequest,
    PingRequest,
    PlayRequest,
    Reply,
    Request,
    StreamRequest,
)

_MOTION_REQUESTS = frozenset((MoveRequest, PlayRequest, FollowRequest, StreamRequest))


def _convert_to_builtin(value: object) -> object:
    """Convert a NumPy scalar or array, or a path, to a Python number, list or string."""
    array = np.asarray(os.fspath(value) if isinstance(value, Path) else value)
    if array.dtype.kind not in "biufU":
        raise Refused(f"expected numbers or text, not {value!r:.100}")
    return (array.astype(float) if array.dtype.kind == "f" else array).tolist()  # a long double would stay NumPy's


encode_request = msgspec.msgpack.Encoder(enc_hook=_convert_to_builtin).encode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
send_frame = zmq.backend.Socket.send  # without the Python wrapper, which adds only draft options


class Transport(Protocol):
    def call(self, request: Request, attachment: bytes = b"") -> Reply: ...

    def sleep(self, seconds: float) -> None: ...

    def close(self) -> None: ...


class SocketTransport:
    """Safe to call and to close from any thread. In a forked child it is a new client, with its own connection."""

    sleep = staticmethod(time.sleep)

    def __init__(
        self, endpoint: str | None, timeout_s: float, keys: str | Path | None, name: str | None, lease_s: float
    ) -> None:
        self.endpoint = endpoints.resolve_endpoint(endpoint)
        self._timeout_s = timeout_s
        self._keys_directory = keys or os.environ.get("STEADYHAND_KEYS")
        self._name = name
        self._lease_s = 0.0 if self.endpoint.startswith("tcp://") else lease_s  # TCP has the daemon's heartbeat
        self._request_ids = itertools.count(1)
        self._is_closed = False
        self._lease: LeaseRenewer | None = None
        self._initialize_process_state()
        _transports.add(self)

    def call(self, request: Request, attachment: bytes = b"") -> Reply:
        is_urgent = type(request) is CancelRequest or (
            type(request) is OperateRequest and request.verb in HALTING_VERBS
        )
        if (is_urgent and self._is_closed) or not self._lock.acquire(blocking=not is_urgent):
            return self._call_on_new_connection(request)
        try:
            if self._is_closed:
                raise zmq.ContextTerminated
            socket = self._socket or self._connect_socket()
            if not self._lease and self._lease_s and type(request) in _MOTION_REQUESTS:
                self._lease = LeaseRenewer(self.endpoint, self._token)
            if not self._descriptor and not is_urgent and type(request) is not PingRequest:
                self._exchange_messages(
                    socket, PingRequest(), b""
                )  # the daemon may be unable to attribute a first request
            return self._exchange_messages(socket, request, attachment)
        except zmq.Again:
            self._close_socket()  # discards the queued request, so that a restarted daemon cannot execute it
            raise NoDaemon(self._describe_timeout()) from None
        except zmq.ContextTerminated:
            raise SteadyhandError(f"this Client has been closed: make a new one to reach {self.endpoint}") from None
        finally:
            self._lock.release()
            if self._is_closed:
                self._close_if_idle()

    def close(self) -> None:
        self._is_closed = True
        if not self._finalizer.detach():  # atomic, so only the first call continues
            return
        if self._close_if_idle():
            self._context.term()
        else:
            threading.Thread(target=self._interrupt_call, name="steadyhand-close").start()

    def reset_after_fork(self) -> None:
        """Call in the child, whose copy of the descriptor would hide the parent's exit from the daemon."""
        if self._descriptor:
            descriptor, inode = self._descriptor
            with contextlib.suppress(OSError):
                if os.fstat(descriptor).st_ino == inode:  # ZeroMQ may have reconnected since
                    os.close(descriptor)
        self._lock = threading.Lock()
        was_closed = self._is_closed
        self.close()  # in a child, pyzmq leaves the parent's sockets and contexts untouched
        if not was_closed:
            self._is_closed = False
            self._initialize_process_state()

    def _initialize_process_state(self) -> None:
        self._token = os.urandom(8)
        self._lock = threading.Lock()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context_lock = threading.Lock()
        """Held while a socket is created, which must not overlap with the context's termination."""
        self._finalizer = weakref.finalize(self, self._context.destroy)
        self._finalizer.atexit = False  # a daemon thread may still be inside a call
        self._socket: zmq.Socket[bytes] | None = None
        self._descriptor: tuple[int, int] | None = None
        """The connection's file descriptor and its inode, once a reply has arrived."""
        self._lease = None

    def _call_on_new_connection(self, request: Request) -> Reply:
        """A stop from another thread or a signal handler must not wait for the call in progress."""
        urgent_transport = SocketTransport(
            self.endpoint, self._timeout_s, self._keys_directory, self._name, self._lease_s
        )
        urgent_transport._token = self._token
        try:
            return urgent_transport.call(request)
        finally:
            urgent_transport.close()

    def _interrupt_call(self) -> None:
        """Only the thread that is using a socket may close it. `term` interrupts its call, and waits for that."""
        with self._context_lock:
            context = self._context
        context.term()

    def _close_if_idle(self) -> bool:
        """Returns False if a call is in progress. That call then closes the socket when it returns."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self._close_socket()
            if self._lease:
                self._lease.close()
        finally:
            self._lock.release()
        return True

    def _close_socket(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._descriptor = None

    def _exchange_messages(self, socket: zmq.Socket[bytes], request: Request, attachment: bytes) -> Reply:
        request.id = next(self._request_ids)
        if attachment:
            self._send_with_attachment(socket, encode_request(request), attachment)
        else:
            send_frame(socket, encode_request(request))
        pinged = False
        while True:
            try:
                reply = decode_reply(socket.recv() if self._descriptor else self._receive_first_reply(socket))
            except zmq.Again:
                if pinged:
                    raise
                # Powering an arm takes seconds, so keep waiting while the daemon replies to pings.
                socket.send(encode_request(PingRequest(id=next(self._request_ids), waiting=True)), zmq.DONTWAIT)
                pinged = True
                continue
            if reply.id == request.id or (reply.id == 0 and reply.error):
                return reply
            if reply.id > request.id and reply.error:
                raise NoDaemon(f"the connection to {self.endpoint} broke, and the reply was lost with it")
            pinged = False

    def _send_with_attachment(self, socket: zmq.Socket[bytes], message: bytes, attachment: bytes) -> None:
        try:
            socket.send_multipart([message, attachment], copy=False)
        except BaseException:
            self._close_socket()  # otherwise the next request could become the second frame of this one
            raise

    def _receive_first_reply(self, socket: zmq.Socket[bytes]) -> bytes:
        frame = socket.recv(copy=False)
        descriptor = int(frame.get(zmq.SRCFD))
        with contextlib.suppress(OSError):  # the daemon may have closed the connection already
            self._descriptor = descriptor, os.fstat(descriptor).st_ino
        return frame.bytes

    def _connect_socket(self) -> zmq.Socket[bytes]:
        with self._context_lock:
            if self._is_closed:
                raise zmq.ContextTerminated
            socket = self._context.socket(zmq.DEALER)
        try:
            socket.linger = 0
            socket.immediate = True
            socket.reconnect_ivl = 20
            socket.sndtimeo = round(self._timeout_s * 1000)
            socket.rcvtimeo = max(1, round(self._timeout_s * 500))
            socket.routing_id = encode_routing_id(self._name or describe_process(), self._token, self._lease_s)
            if self.endpoint.startswith("tcp://"):
                configure_curve_client(socket, self._keys_directory)
            socket.connect(self.endpoint)
        except (zmq.ZMQError, OSError, ValueError) as error:
            socket.close()
            raise SteadyhandError(f"cannot connect to {self.endpoint}: {error}") from None
        self._socket = socket
        return socket

    def _describe_timeout(self) -> str:
        path = endpoints.get_socket_path(self.endpoint)
        advice = "Check the address and the keys."
        if path:
            advice = "Start one with `steadyhand run`, or name another with --endpoint or STEADYHAND_ENDPOINT."
            try:
                if path.stat() and not os.access(path, os.W_OK):
                    raise PermissionError
            except PermissionError:
                advice = "You may not open that socket: join its group, and log in again."
            except OSError:
                pass
        return f"no daemon answered at {self.endpoint} within {self._timeout_s:g} s. {advice}"


_transports: weakref.WeakSet[SocketTransport] = weakref.WeakSet()


def _reset_transports_after_fork() -> None:
    for transport in list(_transports):
        transport.reset_after_fork()


os.register_at_fork(after_in_child=_reset_transports_after_fork)


def configure_curve_client(socket: zmq.Socket[bytes], keys_directory: str | Path | None) -> None:
    """Configure `socket` as a CURVE client, from a client's directory as `steadyhand keys` writes it."""
    from zmq.auth.certs import load_certificate  # imported here because it loads asyncio, which is slow

    if not keys_directory:
        raise ValueError("TCP needs keys: make them with `steadyhand keys`, and set STEADYHAND_KEYS to their directory")
    public_key, secret_key = load_certificate(Path(keys_directory) / "client.key_secret")
    if secret_key is None:
        raise ValueError(f"{keys_directory}/client.key_secret holds no secret key")
    socket.curve_publickey = public_key
    socket.curve_secretkey = secret_key
    socket.curve_serverkey = load_certificate(Path(keys_directory) / "server.key")[0]
