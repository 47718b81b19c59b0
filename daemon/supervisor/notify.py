"""Sends readiness, robot states and watchdog keep-alives to systemd."""

import contextlib
import os
import socket

from .supervisor import Supervisor

_NOTIFY_PERIOD_NS = 250_000_000


class SystemdNotifier:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._due_ns = 0
        self._tick_count = 0

    def poll(self, now_ns: int) -> None:
        if not (self._address and self._supervisor.is_ready) or now_ns < self._due_ns:
            return
        self._due_ns = now_ns + _NOTIFY_PERIOD_NS
        lines = [
            "READY=1",
            "STATUS=" + ", ".join(f"{name} {robot.state}" for name, robot in self._supervisor.robots.items()),
        ]
        # The supervisor restarts a single stalled loop. systemd acts only if the supervisor or every loop stalls.
        tick_count = sum(self._supervisor.rings[name].head[0] for name in self._supervisor.proxies)
        if tick_count != self._tick_count or any(
            proxy.is_in_blocking_call(now_ns) for proxy in self._supervisor.proxies.values()
        ):
            lines.append("WATCHDOG=1")
        self._tick_count = tick_count
        self.send_notification("\n".join(lines))

    def send_notification(self, text: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
                sender.sendto(text.encode(), socket.MSG_DONTWAIT, self._address)
