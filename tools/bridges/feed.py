"""Every tick's record of every device, each fetched just after its loop has written it."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ...daemon.api.client import Client, Watch
from ...daemon.api.errors import NoDaemon, SteadyhandError
from ..daemon_rig import fetch_rig
from .device import BridgedDevice

log = logging.getLogger(__name__)

_STATUS_PERIOD_NS = 50_000_000
_MIN_RETRY_NS = 100_000


class _ClockOffset:
    """From the daemon's clock to a local one. It changes only when a round trip contradicts it."""

    def __init__(self, read_clock_ns: Callable[[], int]) -> None:
        self.read_clock_ns = read_clock_ns
        self.offset_ns = read_clock_ns() - time.monotonic_ns()  # exact if the daemon is on this host

    def update(self, client: Client) -> None:
        before_ns = self.read_clock_ns()
        daemon_ns = round(client.now() * 1e9)
        self.offset_ns = min(max(self.offset_ns, before_ns - daemon_ns), self.read_clock_ns() - daemon_ns)


@dataclass
class _Subscription:
    watch: Watch
    due_ns: int = 0
    """When to read next, on the daemon's clock."""
    retry_ns: int = _MIN_RETRY_NS


class DaemonFeed:
    def __init__(self, client: Client, max_rate_hz: float | None = None) -> None:
        """With `max_rate_hz`, a faster loop's records are decimated to that rate."""
        self._client = client
        self._min_period_ns = round(1e9 / max_rate_hz) if max_rate_hz else 0
        while not client.status().ready:
            client.sleep(0.1)
        rig = fetch_rig(client)
        devices = (BridgedDevice(rig, config) for config in rig.get_devices().values())
        self.devices = [device for device in devices if device.quantities]
        self._subscriptions: dict[BridgedDevice, _Subscription] = {}
        self._monotonic_clock = _ClockOffset(time.monotonic_ns)
        self._unix_clock = _ClockOffset(time.time_ns)
        self._status_due_ns = 0
        self.status = client.status()
        self.poll_status()

    def convert_to_unix_ns(self, stamp_s: float) -> int:
        return round(stamp_s * 1e9) + self._unix_clock.offset_ns

    def compute_timeout_s(self) -> float:
        """Return the time until `poll_status` or `poll_records` has work."""
        due_ns = min([self._status_due_ns, *(subscription.due_ns for subscription in self._subscriptions.values())])
        return max(0.0, (due_ns - self._read_daemon_clock_ns()) / 1e9)

    def poll_status(self) -> bool:
        """Refresh `status` if that is due, and return whether it was."""
        if self._read_daemon_clock_ns() < self._status_due_ns:
            return False
        self.status = self._client.status()
        if not self.status.ready:
            raise NoDaemon("the daemon has restarted")
        self._monotonic_clock.update(self._client)
        self._unix_clock.update(self._client)
        self._status_due_ns = self._read_daemon_clock_ns() + _STATUS_PERIOD_NS
        return True

    def poll_records(self, is_needed: Callable[[BridgedDevice], bool]) -> Iterator[tuple[BridgedDevice, NDArray[Any]]]:
        """Yield the new records of each device that is due. One that is not needed costs the daemon nothing."""
        for device in self.devices:
            subscription = self._subscriptions.get(device)
            if not is_needed(device):
                self._subscriptions.pop(device, None)
            elif not subscription:
                self._subscriptions[device] = _Subscription(self._client.watch(device.config.loop_name))
            elif self._read_daemon_clock_ns() >= subscription.due_ns:
                records = self._read_records(device, subscription)
                if len(records):
                    yield device, records

    def _read_records(self, device: BridgedDevice, subscription: _Subscription) -> NDArray[Any]:
        watch = subscription.watch
        records = watch.read()
        if records.dtype.itemsize != device.record_dtype.itemsize:
            raise SteadyhandError(f"the records of {device.name} have another layout: run the daemon's own version")
        if watch.lost:
            log.warning("%s: %d records were overwritten before they were read", device.name, watch.lost)
            watch.lost = 0
        period_ns = round(1e9 / device.config.rate_hz)
        if not len(records):
            subscription.due_ns = self._read_daemon_clock_ns() + subscription.retry_ns
            subscription.retry_ns = min(2 * subscription.retry_ns, max(_MIN_RETRY_NS, period_ns // 8))
            return records
        latest = records[-1]
        interval_ns = max(period_ns, self._min_period_ns)
        subscription.due_ns = int(latest["due_ns"]) + interval_ns + min(int(latest["compute_ns"]), period_ns // 2)
        subscription.retry_ns = _MIN_RETRY_NS
        return records[-1:] if interval_ns > period_ns else records

    def _read_daemon_clock_ns(self) -> int:
        return time.monotonic_ns() - self._monotonic_clock.offset_ns
