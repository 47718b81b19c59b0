"""Serial ports and sockets for the robots' drivers. Tests substitute an emulator on a virtual clock."""

import array
import contextlib
import errno
import fcntl
import os
import select
import socket
import termios
from abc import ABC, abstractmethod
from pathlib import Path

import serial
from serial.tools.list_ports_linux import SysFS

from ..clock import Clock, MonotonicClock
from ..driver import Fault

_CONNECT_TIMEOUT_S = 2.0
_SERIAL_REMEDIES = {
    errno.ENOENT: "Plug the adapter in, and look for its name under /dev/serial/by-id/.",
    errno.EACCES: "Add this user to the group dialout, and log in again.",
    errno.EAGAIN: "Close the other program that has it open.",
}
NETWORK_REMEDY = "Check its power, its cable and its address in the rig, and that this machine is on its subnet."


class Link(ABC):
    """A byte transport to a device. Its methods raise `Fault` once the peer has disconnected."""

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Send `data` in one write, without blocking."""

    @abstractmethod
    def receive(self, wait_s: float = 0.0) -> bytes:
        """Return the bytes of one read, or empty bytes if none arrive within `wait_s`."""

    @abstractmethod
    def close(self) -> None: ...


class Wires:
    """Opens links on this host's ports, and provides its clock."""

    clock: Clock = MonotonicClock()

    def serial(self, path: str, baud: int) -> Link:
        """A `path` of the form `@NAME` is an abstract Unix socket, which an emulator may use as a serial line."""
        if path.startswith("@"):
            return _connect_socket(
                socket.socket(socket.AF_UNIX), f"\0{path[1:]}", path, "Start the emulator, then enable."
            )
        try:
            port = serial.Serial(path, baud, timeout=0, exclusive=True)
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None) or 0
            remedy = _SERIAL_REMEDIES.get(code, "Check that it is a serial adapter, and plug it in again.")
            raise Fault(f"cannot open {path}: {os.strerror(code) if code else error}", remedy) from None
        with contextlib.suppress(ValueError):  # sets an FTDI adapter's latency timer to 1 ms; a pty has none
            port.set_low_latency_mode(True)
        return _TerminalLink(port, path)

    def tcp(self, host: str, port: int) -> Link:
        connection = socket.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _connect_socket(connection, (host, port), f"{host}:{port}", NETWORK_REMEDY)

    def udp(self, host: str, port: int) -> Link:
        return _connect_socket(socket.socket(type=socket.SOCK_DGRAM), (host, port), f"{host}:{port}", NETWORK_REMEDY)


def _connect_socket(connection: socket.socket, address: str | tuple[str, int], name: str, remedy: str) -> Link:
    try:
        connection.settimeout(_CONNECT_TIMEOUT_S)
        connection.connect(address)
    except OSError as error:
        connection.close()
        raise Fault(f"cannot reach {name}: {error.strerror or error}", remedy) from None
    connection.setblocking(False)
    return _DescriptorLink(connection, name, remedy, has_eof=connection.type == socket.SOCK_STREAM)


class _DescriptorLink(Link):
    """pyserial's own `read` and `write` would cost as much as the rest of a bus cycle."""

    def __init__(self, owner: serial.Serial | socket.socket, name: str, remedy: str, has_eof: bool = False) -> None:
        self._owner = owner
        self._fd = owner.fileno()
        self._name = name
        self._remedy = remedy
        self._has_eof = has_eof

    def send(self, data: bytes) -> None:
        try:
            sent_bytes = os.write(self._fd, data)
        except OSError as error:
            raise self._make_disconnect_fault(error.strerror) from None
        if sent_bytes < len(data):
            raise self._make_disconnect_fault(f"only {sent_bytes} of {len(data)} bytes were written")

    def receive(self, wait_s: float = 0.0) -> bytes:
        try:
            if wait_s > 0:
                select.select([self._fd], [], [], wait_s)
            data = os.read(self._fd, 16384)
        except BlockingIOError:
            return b""
        except OSError as error:
            raise self._make_disconnect_fault(error.strerror) from None
        if self._has_eof and not data:
            raise self._make_disconnect_fault("the other end hung up")
        return data

    def close(self) -> None:
        self._owner.close()
        self._fd = -1  # the descriptor number may be reused

    def _make_disconnect_fault(self, reason: str | None) -> Fault:
        return Fault(f"lost {self._name}: {reason}", self._remedy)


class _TerminalLink(_DescriptorLink):
    """Terminal input passes through a kernel worker of normal priority, which host load can delay.

    Even a non-blocking read waits for that worker if it has pending work. The FIONREAD ioctl never does.
    """

    def __init__(self, port: serial.Serial, path: str) -> None:
        super().__init__(port, path, "Plug the adapter in again, then enable.")
        self._ready_bytes = array.array("i", [0])

    def receive(self, wait_s: float = 0.0) -> bytes:
        if wait_s > 0:
            return super().receive(wait_s)
        try:
            fcntl.ioctl(self._fd, termios.FIONREAD, self._ready_bytes)
            return os.read(self._fd, byte_count) if (byte_count := self._ready_bytes[0]) else b""
        except OSError as error:
            raise self._make_disconnect_fault(error.strerror) from None


def adapter_name(path: str) -> str:
    """Return the serial number of the USB adapter at `path`, or its device name if it has none."""
    device = Path(path).resolve()
    if path.startswith("@") or device.is_relative_to("/dev/pts"):
        return "a virtual port"
    return SysFS(str(device)).serial_number or device.name


def required(value: object, key: str) -> str:
    if value is None:
        raise Fault(f"the rig does not set {key}", "A real device has no default address: set it, and start again.")
    return str(value)
