"""A page's right to move robots, which lasts only while both the page and the server's event loop respond."""

import contextlib
import threading
import time

from ...daemon.api.client import Client
from ...daemon.api.errors import SteadyhandError
from .controls import RobotControls
from .transport import ManualLeaseTransport

PAGE_TIMEOUT_S = 0.6
"""The age of the page's latest timestamp at which its motion is cancelled. An action that is older is dropped."""
_WATCHDOG_INTERVAL_S = 0.02


class PageLease:
    """The event loop extends the deadline for each reply from the page, and a watchdog thread enforces it.

    Until the deadline, that thread renews the daemon's leases. So if it cannot run either, because the process is
    stopped or a call holds the GIL, the daemon halts the robots. An expired `PageLease` is never used again.
    """

    def __init__(self, endpoint: str | None, client_name: str, stamp_s: float) -> None:
        self._endpoint = endpoint
        self._client_name = client_name
        self._lock = threading.Lock()
        """Guards additions to `_transports` and `controls`."""
        self._transports: list[ManualLeaseTransport] = []
        self._clients: dict[str, Client] = {}
        self.controls: dict[str, RobotControls] = {}
        """For each robot that the page has commanded."""
        self._deadline_s = stamp_s + PAGE_TIMEOUT_S
        self._ended = threading.Event()
        threading.Thread(target=self._run_watchdog, name="page watchdog").start()

    @property
    def is_valid(self) -> bool:
        return not self._ended.is_set() and time.monotonic() <= self._deadline_s

    def extend_deadline(self, stamp_s: float) -> bool:
        """Extend the deadline to `PAGE_TIMEOUT_S` after `stamp_s`. Returns False if it has passed already."""
        if not self.is_valid:
            return False
        self._deadline_s = max(self._deadline_s, stamp_s + PAGE_TIMEOUT_S)
        return True

    def open_controls(self, robot_name: str, group_name: str) -> RobotControls | None:
        """Return the controls of that robot, which connect on first use, or None if this lease has expired.

        Robots with the same `group_name` share a connection, since they have one owner.
        """
        with self._lock:
            if not self.is_valid:
                return None
            if group_name not in self._clients:
                transport = ManualLeaseTransport(self._endpoint, self._client_name, PAGE_TIMEOUT_S)
                self._transports.append(transport)
                self._clients[group_name] = Client(transport)
            if robot_name not in self.controls:
                self.controls[robot_name] = RobotControls(self._clients[group_name], robot_name)
            return self.controls[robot_name]

    def end(self) -> None:
        self._ended.set()

    def _run_watchdog(self) -> None:
        while not self._ended.wait(_WATCHDOG_INTERVAL_S) and self.is_valid:
            for transport in self._transports:
                transport.renew_lease()
        with self._lock:
            self._ended.set()
        for controls in self.controls.values():
            controls.close(f"the page did not reply for {PAGE_TIMEOUT_S:g} s")
        for controls in self.controls.values():
            if controls.is_gripped:
                with contextlib.suppress(SteadyhandError), Client(self._endpoint) as client:
                    controls.open_clutch(client)
