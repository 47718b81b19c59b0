"""Tracks the command socket's connections, and attributes each request to one of them."""

import logging
import os
import select
import struct
from dataclasses import dataclass

import zmq

from ...api.identity import decode_routing_id
from ...api.messages import MAX_ATTACHMENT_BYTES
from ..client_connection import ClientConnection
from ..supervisor import Supervisor
from . import peers
from .client_keys import ClientKeys

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = MAX_ATTACHMENT_BYTES * 3 // 2
_FLOOD_BYTES_PER_POLL = 4096
_CURVE_FRAME_OVERHEAD_BYTES = 35
_MONITOR_EVENT = struct.Struct("=Hi")
_EVENTS = zmq.EVENTS.value  # plain integers: pyzmq's enums cost a microsecond an operation
_RCVHWM = zmq.RCVHWM.value
_POLLIN = zmq.POLLIN.value


@dataclass(eq=False)
class _SocketConnection:
    caller: ClientConnection
    pid: int
    """Of the process that connected, or 0 if unknown."""
    pidfd: int | None = None
    routing_id: bytes | None = None
    """Unknown until its first request is read."""
    public_key: bytes | None = None
    """Over TCP, from its first request on."""
    received_bytes: int = 0
    is_evicted: bool = False


class ConnectionTracker:
    """A request carries only a routing id and a descriptor, which may since have been closed and reused."""

    def __init__(self, socket: zmq.Socket[bytes], supervisor: Supervisor) -> None:
        self._socket = socket
        self._supervisor = supervisor
        self._monitor = socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._open_connections: dict[int, _SocketConnection] = {}
        self._process_exits = select.poll()
        self.client_keys: ClientKeys | None = None
        # These describe what may still be queued in ZeroMQ, and are reset whenever its queue is empty.
        self._closed_connections: dict[tuple[bytes, int], _SocketConnection] = {}
        """By routing id and pid."""
        self._unidentified_pids: dict[int, set[int]] = {}
        """For each descriptor, the pids of the connections that closed before any request of theirs was read."""
        self._unattributed_ids: set[bytes] = set()
        self._backlog_bytes = 0

    def poll(self) -> None:
        self._read_events()
        # A forked child keeps the connection open after the process that made it has exited.
        exited_pidfds = {pidfd for pidfd, _ in self._process_exits.poll(0)}
        for connection in self._open_connections.values():
            if connection.pidfd in exited_pidfds:
                self._disconnect_caller(connection)
        if self.client_keys:
            self._evict_revoked_clients(self.client_keys.valid_keys)
        if not self._socket.get(_RCVHWM):
            self._limit_backlog()
        if not int(self._socket.get(_EVENTS)) & _POLLIN:
            self._closed_connections.clear()
            self._unidentified_pids.clear()
            self._unattributed_ids.clear()
            self._backlog_bytes = 0

    def count_served_frames(self, frames: list[zmq.Frame]) -> None:
        if self._backlog_bytes > 0:
            self._backlog_bytes -= sum(len(frame) + _CURVE_FRAME_OVERHEAD_BYTES for frame in frames)

    def find_caller(self, routing_id: bytes, frame: zmq.Frame) -> ClientConnection | None:
        """Returns the sender of `frame`, marked as not alive if it may have closed. None means to discard `frame`."""
        self._read_events()
        descriptor = int(frame.get(zmq.SRCFD))
        connection = self._open_connections.get(descriptor)
        if connection and connection.routing_id == routing_id:
            return None if connection.is_evicted else connection.caller
        pid = _parse_sender_pid(frame)
        if closed := self._closed_connections.get((routing_id, pid)):
            return None if closed.is_evicted else closed.caller
        if connection is None or self._is_ambiguous(descriptor, routing_id, pid):
            caller = self._supervisor.connect_client()
            _identify_caller(caller, routing_id)
            caller.is_alive = False
            caller.closed_reason = "the request may be from a connection that has closed, so it was not carried out"
            return caller
        if connection.routing_id is not None:
            self._unregister_connection(descriptor)
            connection = self._register_connection(descriptor)
        connection.routing_id = routing_id
        if self.client_keys:
            connection.public_key = str(frame.get("User-Id")).encode()
        _identify_caller(connection.caller, routing_id)
        return connection.caller

    def _is_ambiguous(self, descriptor: int, routing_id: bytes, pid: int) -> bool:
        """Whether an unknown `routing_id` may belong to an earlier connection on `descriptor`."""
        earlier_pids = self._unidentified_pids.get(descriptor)
        if not earlier_pids or (pid == self._open_connections[descriptor].pid and earlier_pids.isdisjoint((0, pid))):
            return False
        if routing_id in self._unattributed_ids and decode_routing_id(routing_id):
            return False  # a `Client` sends no command before it has had a reply, so it was connected after this began
        self._unattributed_ids.add(routing_id)
        return True

    def _read_events(self) -> None:
        while int(self._monitor.get(_EVENTS)) & _POLLIN:
            event, descriptor = _MONITOR_EVENT.unpack(self._monitor.recv_multipart()[0])
            if descriptor in self._open_connections:
                self._unregister_connection(descriptor)
            if event == zmq.EVENT_ACCEPTED:
                self._register_connection(descriptor)

    def _register_connection(self, descriptor: int) -> _SocketConnection:
        connection = _SocketConnection(self._supervisor.connect_client(), peers.get_peer_pid(descriptor))
        if connection.pid:
            connection.pidfd = peers.open_pidfd(connection.pid)
        if connection.pidfd is not None:
            self._process_exits.register(connection.pidfd, select.POLLIN)
        self._open_connections[descriptor] = connection
        return connection

    def _unregister_connection(self, descriptor: int) -> None:
        connection = self._open_connections.pop(descriptor)
        self._disconnect_caller(connection)
        if connection.routing_id is None:
            self._unidentified_pids.setdefault(descriptor, set()).add(connection.pid)
        else:
            self._closed_connections[connection.routing_id, connection.pid] = connection

    def _disconnect_caller(self, connection: _SocketConnection) -> None:
        self._supervisor.disconnect_client(connection.caller)
        if connection.pidfd is not None:
            self._process_exits.unregister(connection.pidfd)
            os.close(connection.pidfd)
            connection.pidfd = None

    def _limit_backlog(self) -> None:
        """Over TCP the socket has no high-water mark, so evict a client that adds to a backlog over the maximum."""
        for descriptor, connection in self._open_connections.items():
            new_bytes = max(0, peers.get_received_byte_count(descriptor) - connection.received_bytes)
            connection.received_bytes += new_bytes
            self._backlog_bytes = max(0, self._backlog_bytes) + new_bytes
            if self._backlog_bytes > MAX_BACKLOG_BYTES and new_bytes > _FLOOD_BYTES_PER_POLL:
                log.warning(
                    "disconnecting %s: over %d bytes of requests are queued",
                    connection.caller.description,
                    MAX_BACKLOG_BYTES,
                )
                self._evict_connection(descriptor)

    def _evict_revoked_clients(self, valid_keys: set[bytes]) -> None:
        for descriptor, connection in self._open_connections.items():
            if connection.public_key and connection.public_key not in valid_keys and not connection.is_evicted:
                log.warning("disconnecting %s: its key has been revoked", connection.caller.description)
                self._evict_connection(descriptor)

    def _evict_connection(self, descriptor: int) -> None:
        """Close a connection, and discard the requests that it has queued."""
        connection = self._open_connections[descriptor]
        connection.is_evicted = True
        self._disconnect_caller(connection)
        peers.shut_down_connection(descriptor)


def _identify_caller(caller: ClientConnection, routing_id: bytes) -> None:
    if identity := decode_routing_id(routing_id):
        caller.name = identity.name
        caller.token = identity.token
        caller.lease_s = identity.lease_s


def _parse_sender_pid(frame: zmq.Frame) -> int:
    """Over ipc, ZeroMQ's Peer-Address is "localhost:UID:GID:PID". Returns 0 over TCP."""
    try:
        host, *credentials = str(frame.get("Peer-Address")).split(":")
    except zmq.ZMQError:  # the peer closed before ZeroMQ asked for its address
        return 0
    return int(credentials[-1]) if host == "localhost" and credentials else 0
