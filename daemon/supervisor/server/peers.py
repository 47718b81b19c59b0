"""What Linux knows about the peer of a descriptor that ZeroMQ owns."""

import contextlib
import ctypes
import os
import socket
import struct
from collections.abc import Iterator

_CREDENTIALS = struct.Struct("=iII")  # struct ucred
_TCP_BYTES_RECEIVED = struct.Struct("=128xQ")  # struct tcp_info, up to tcpi_bytes_received
_SYS_PIDFD_OPEN = 434  # os.pidfd_open is missing from Python builds that target an older kernel
_libc = ctypes.CDLL(None)


def get_peer_pid(descriptor: int) -> int:
    """Returns 0 over TCP, for a peer in another pid namespace, or if `descriptor` has been closed."""
    with contextlib.suppress(OSError), _duplicate_socket(descriptor) as peer:
        return _CREDENTIALS.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
    return 0


def open_pidfd(pid: int) -> int | None:
    """Returns a descriptor that becomes readable when process `pid` exits, or None if there is no such process."""
    pidfd = _libc.syscall(_SYS_PIDFD_OPEN, pid, 0)
    return pidfd if pidfd >= 0 else None


def get_received_byte_count(descriptor: int) -> int:
    """Returns the total for a TCP connection, or 0 if `descriptor` has been closed."""
    with contextlib.suppress(OSError), _duplicate_socket(descriptor) as peer:
        tcp_info = peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_BYTES_RECEIVED.size)
        return _TCP_BYTES_RECEIVED.unpack(tcp_info)[0]
    return 0


def shut_down_connection(descriptor: int) -> None:
    with contextlib.suppress(OSError), _duplicate_socket(descriptor) as peer:
        peer.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def _duplicate_socket(descriptor: int) -> Iterator[socket.socket]:
    with contextlib.ExitStack() as stack:
        duplicate = os.dup(descriptor)
        stack.callback(os.close, duplicate)
        peer = socket.socket(fileno=duplicate)
        stack.callback(peer.detach)
        yield peer
