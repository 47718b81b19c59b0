"""The OpenIGTLink bridge: a TCP server that sends every peer the same messages."""

import logging
import select
import socket
import time
from collections import deque
from collections.abc import Callable

from ...configs.errors import InputError
from ...hal.drivers.igtl import codec
from .commander import ClientFactory, Command, Commander
from .feed import DaemonFeed
from .igtl_messages import IgtlMessages
from .session import StallDetector

log = logging.getLogger(__name__)

_MAX_PEER_COUNT = 16
_MAX_BACKLOG_BYTES = 2**22
_PEER_TIMEOUT_MS = 1000  # how long a peer may leave data unacknowledged, or its receive window full


class _Peer:
    """Its methods raise `OSError` or `ProtocolError` if it must be disconnected."""

    def __init__(
        self, connection: socket.socket, name: str, messages: IgtlMessages, connect_client: ClientFactory | None
    ) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _PEER_TIMEOUT_MS)
        self.name = name
        self.fileno = connection.fileno
        self._connection = connection
        self._messages = messages
        self._parser = codec.MessageParser(messages.is_command)
        self._backlog = bytearray()
        self._sent_states: dict[str, str] = {}
        self._replies: deque[str] = deque(maxlen=256)
        self._commander = Commander(connect_client(name), self._queue_result) if connect_client else None

    def send(self, data: bytes) -> None:
        self._backlog += data
        while self._replies:
            self._backlog += codec.encode_string("steadyhand_reply", time.time_ns(), self._replies.popleft())
        if len(self._backlog) > _MAX_BACKLOG_BYTES:
            raise ConnectionError("it reads too slowly; lower --rate")
        if self._backlog:
            try:
                del self._backlog[: self._connection.send(self._backlog)]
            except BlockingIOError:
                return

    def send_states(self, states: dict[str, str]) -> None:
        """Send those that have changed."""
        changes = states.items() - self._sent_states.items()
        self._sent_states = states
        self.send(b"".join(codec.encode_string(name, time.time_ns(), state) for name, state in changes))

    def receive_commands(self) -> None:
        if not (data := self._connection.recv(2**16)):
            raise ConnectionError("it closed the connection")
        for message in self._parser.parse(data):
            try:
                if not self._commander:
                    raise InputError("this bridge only publishes; start it with --commands")
                self._commander.submit(self._messages.decode_command(message))
            except ValueError as error:
                self._replies.append(f"{message.device_name} refused: {error}")

    def close(self) -> None:
        if self._commander:
            self._commander.close()
        self._connection.close()

    def _queue_result(self, command: Command, error_message: str | None) -> None:
        result = f"refused: {error_message}" if error_message else "accepted"
        self._replies.append(f"{command.robot_name} {command.name} {result}")


class IgtlServer:
    def __init__(self, host: str, port: int, connect_client: ClientFactory | None) -> None:
        """Without `connect_client`, commands are refused."""
        self._address = host, port
        self._connect_client = connect_client
        self._peers: list[_Peer] = []

    def serve(self, feed: DaemonFeed) -> None:
        """Listen only during this call, so that no command waits in the kernel for a later session."""
        messages = IgtlMessages(feed.devices, feed.convert_to_unix_ns)
        with self._listen() as listener:
            for device in feed.devices:
                log.info("%s: %s", device.name, ", ".join(messages.list_names(device)))
            mode = "accepting commands" if self._connect_client else "publishing only"
            log.info("Listening on %s:%d, %s", *self._address, mode)
            try:
                self._run_loop(listener, feed, messages)
            finally:
                while self._peers:
                    self._peers.pop().close()

    def _listen(self) -> socket.socket:
        host, port = self._address
        try:
            listener = socket.create_server(self._address)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}. Check --host and --port") from None
        self._address = listener.getsockname()
        return listener

    def _run_loop(self, listener: socket.socket, feed: DaemonFeed, messages: IgtlMessages) -> None:
        stall_detector = StallDetector("the bridge")
        while True:
            sources: list[socket.socket | _Peer] = [listener, *self._peers]
            readable = select.select(sources, [], [], feed.compute_timeout_s())[0]
            stall_detector.record_activity()
            if listener in readable:
                self._accept_peer(listener, messages)
            self._call_peers(_Peer.receive_commands, peers=[peer for peer in self._peers if peer in readable])
            for device, records in feed.poll_records(lambda device: bool(self._peers)):
                self._call_peers(_Peer.send, b"".join(messages.encode_records(device, records)))
                if shape := messages.encode_shape(device, records[-1]):
                    self._call_peers(_Peer.send, shape)
            if feed.poll_status():
                self._call_peers(_Peer.send_states, messages.describe_states(feed.status))

    def _accept_peer(self, listener: socket.socket, messages: IgtlMessages) -> None:
        connection, (host, port) = listener.accept()
        name = f"OpenIGTLink peer {host}:{port}"
        if len(self._peers) >= _MAX_PEER_COUNT:
            connection.close()
            log.warning("%s refused: %d peers are connected", name, _MAX_PEER_COUNT)
            return
        self._peers.append(_Peer(connection, name, messages, self._connect_client))
        log.info("%s connected", name)

    def _call_peers(self, method: Callable[..., None], *arguments: object, peers: list[_Peer] | None = None) -> None:
        """Call `method` on each of `peers`, by default all, and disconnect those for which it fails."""
        for peer in tuple(self._peers) if peers is None else peers:
            try:
                method(peer, *arguments)
            except (OSError, codec.ProtocolError) as error:
                self._peers.remove(peer)
                peer.close()
                log.info("%s disconnected: %s", peer.name, error)
