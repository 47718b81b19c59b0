"""The ptys and local sockets on which the robots' emulators listen."""

import contextlib
import os
import socket
import tty
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

LOOPBACK = "127.0.0.1"


@dataclass(eq=False)
class Peer:
    """The client at the other end of a channel."""

    channel: str
    deliver: Callable[[bytes], object]
    hang_up: Callable[[], None] = lambda: None
    connected: bool = True
    last_delivery_ns: int = 0
    """The delivery time of the last queued packet. No later packet is delivered earlier, which preserves order."""


Arrival = tuple[Peer, bytes]
"""Empty bytes mean that the peer has connected or disconnected."""


class Ports:
    def __init__(self) -> None:
        self._reader_by_fd: dict[int, Callable[[], Arrival]] = {}
        self._sockets: set[socket.socket] = set()
        self._ptys: list[int] = []

    def serial(self, channel: str) -> tuple[Peer, str]:
        """Open a pty. Return its peer, and the path that a client opens."""
        master, slave = os.openpty()
        self._ptys += master, slave  # keeping the slave open preserves the pty when clients close it
        tty.setraw(slave)
        os.set_blocking(master, False)

        def deliver(data: bytes) -> None:
            with contextlib.suppress(BlockingIOError):
                os.write(master, data)

        peer = Peer(channel, deliver)
        self._reader_by_fd[master] = lambda: (peer, os.read(master, 4096))
        return peer, os.ttyname(slave)

    def tcp(self, channel: str) -> int:
        listener = self._bind_socket(socket.socket(), (LOOPBACK, 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
        return self._start_listener(channel, listener)[1]

    def unix(self, channel: str) -> str:
        """Open a serial line on a Unix socket, which has no pty worker delay. The kernel assigns its abstract name."""
        name = self._start_listener(channel, self._bind_socket(socket.socket(socket.AF_UNIX), ""))
        return f"@{name[1:].decode()}"

    def udp(self, channel: str) -> int:
        bound_socket = self._bind_socket(socket.socket(type=socket.SOCK_DGRAM), (LOOPBACK, 0))
        peers = dict[object, Peer]()

        def receive() -> Arrival:
            data, sender = bound_socket.recvfrom(2048)
            if sender not in peers:
                peers[sender] = Peer(channel, lambda reply: bound_socket.sendto(reply, sender))
            return peers[sender], data

        self._reader_by_fd[bound_socket.fileno()] = receive
        return bound_socket.getsockname()[1]

    def readers(self) -> list[int]:
        return list(self._reader_by_fd)

    def read_arrivals(self) -> Iterator[Arrival]:
        for fd in reversed(self.readers()):  # handle a client's disconnection before its reconnection
            with contextlib.suppress(BlockingIOError):
                for _ in range(256):
                    if fd in self._reader_by_fd:
                        yield self._reader_by_fd[fd]()

    def close(self) -> None:
        self._reader_by_fd.clear()
        while self._sockets:
            self._sockets.pop().close()
        while self._ptys:
            os.close(self._ptys.pop())

    def _bind_socket(self, bound_socket: socket.socket, address: str | tuple[str, int]) -> socket.socket:
        self._sockets.add(bound_socket)
        bound_socket.setblocking(False)
        bound_socket.bind(address)
        return bound_socket

    def _start_listener(self, channel: str, listener: socket.socket) -> Any:
        """Return the listener's address."""
        listener.listen()
        self._reader_by_fd[listener.fileno()] = lambda: (self._register_connection(channel, listener.accept()[0]), b"")
        return listener.getsockname()

    def _register_connection(self, channel: str, connection: socket.socket) -> Peer:
        self._sockets.add(connection)
        connection.setblocking(False)

        def hang_up() -> None:
            peer.connected = False
            self._reader_by_fd.pop(connection.fileno(), None)
            self._sockets.discard(connection)
            connection.close()

        def deliver(data: bytes) -> None:
            with contextlib.suppress(BlockingIOError, ConnectionError):  # the next read detects a disconnection
                connection.send(data)

        def receive() -> Arrival:
            data = b""
            with contextlib.suppress(ConnectionError):
                data = connection.recv(16384)
            if not data:
                hang_up()
            return peer, data

        peer = Peer(channel, deliver, hang_up)
        self._reader_by_fd[connection.fileno()] = receive
        return peer
