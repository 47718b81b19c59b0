"""A bridge's life cycle: one session for each period in which the daemon, and the bridge itself, keep running."""

import contextlib
import logging
import time
from collections.abc import Callable

from ...daemon.api.client import Client
from ...daemon.api.errors import NoDaemon
from .feed import DaemonFeed

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 2.0


class StallError(Exception):
    """Commands may have been waiting for too long to be executed now, so the session must end."""


class StallDetector:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._last_activity_s = time.monotonic()

    def check_activity(self) -> None:
        if (elapsed_s := time.monotonic() - self._last_activity_s) > STALL_TIMEOUT_S:
            raise StallError(f"{self._subject} did not run for {elapsed_s:.1f} s")

    def record_activity(self) -> None:
        self.check_activity()
        self._last_activity_s = time.monotonic()


def run_sessions(endpoint: str | None, max_rate_hz: float | None, serve: Callable[[DaemonFeed], None]) -> None:
    """Call `serve` again after each stall or restart of the daemon, until Ctrl-C. The daemon must run at first."""
    has_connected = False
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            feed = None
            try:
                with Client(endpoint) as client:
                    feed = DaemonFeed(client, max_rate_hz)
                    has_connected = True
                    serve(feed)
            except (NoDaemon, StallError) as error:
                if not has_connected:
                    raise
                if feed:
                    log.warning("Disconnected every peer, and reconnecting: %s", error)
