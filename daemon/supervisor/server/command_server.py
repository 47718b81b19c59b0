"""Receives requests on the command socket, and sends their replies."""

import zmq

from ...api.identity import LEASE_PREFIX
from ...api.transport import send_frame
from ..client_connection import ClientConnection
from ..request_dispatcher import RequestDispatcher
from ..supervisor import Supervisor
from . import dispatch
from .connections import ConnectionTracker
from .lease_monitor import LeaseMonitor

_MAX_FRAMES = 8
_DONTWAIT = zmq.DONTWAIT.value  # plain integers: pyzmq's enums cost a microsecond an operation
_MORE = zmq.SNDMORE.value


class CommandServer:
    def __init__(self, socket: zmq.Socket[bytes], supervisor: Supervisor, requests: RequestDispatcher) -> None:
        self.socket = socket
        self._requests = requests
        self.connections = ConnectionTracker(socket, supervisor)
        self._lease_monitor = LeaseMonitor(socket, supervisor)
        self._last_routing_id = b""
        self._last_caller = ClientConnection(0, is_alive=False)

    def poll_connections(self) -> None:
        """Halt the robots of each client that has disconnected, exited or let its lease expire."""
        self.connections.poll()
        self._lease_monitor.poll()

    def serve_request(self, wait: bool) -> None:
        """Handle one queued request, if any. With `wait`, block until one arrives or the socket times out."""
        socket = self.socket
        try:
            routing_id = socket.recv(0 if wait else _DONTWAIT)
        except zmq.Again:
            return
        frames = [socket.recv(0, False)]
        while frames[-1].more:
            del frames[_MAX_FRAMES:]
            frames.append(socket.recv(0, False))
        self.connections.count_served_frames(frames)
        # The lookup costs as much as the request itself, so cache the last sender: a streaming client usually repeats.
        if routing_id != self._last_routing_id or not self._last_caller.is_alive:
            caller = self.connections.find_caller(routing_id, frames[0])
            if routing_id.startswith(LEASE_PREFIX):
                self._lease_monitor.renew_lease(routing_id)
                return
            if caller is None:
                return
            self._last_routing_id = routing_id
            self._last_caller = caller
        envelope = [routing_id]
        while len(frames) > 1 and (len(frames) > 2 or not len(frames[0])):  # REQ sockets put frames before the request
            envelope.append(frames.pop(0).bytes)

        def send_reply(message: bytes) -> None:
            # A ROUTER never blocks: a client that does not read its replies loses them.
            for frame in envelope:
                send_frame(socket, frame, _MORE)
            send_frame(socket, message)

        dispatch.dispatch_message(
            self._requests, self._last_caller, frames[0], frames[1].buffer if len(frames) > 1 else b"", send_reply
        )
