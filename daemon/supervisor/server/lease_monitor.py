"""The daemon's side of each owner's lease."""

from dataclasses import dataclass

import zmq

from ...api.identity import LEASE_PREFIX
from ..client_connection import ClientConnection
from ..supervisor import POLL_PERIOD_NS, Supervisor

_CHALLENGE_PERIOD_NS = 50_000_000


@dataclass
class _Lease:
    age_ns: int = 0
    """Since the last renewal, counting only time in which the supervisor ran."""
    challenge_due_ns: int = 0


class LeaseMonitor:
    """Challenges each owner that has a lease, and halts the robots of one that does not answer within its `lease_s`."""

    def __init__(self, socket: zmq.Socket[bytes], supervisor: Supervisor) -> None:
        self._socket = socket
        self._supervisor = supervisor
        self._leases: dict[ClientConnection, _Lease] = {}
        self._polled_ns = supervisor.clock.now_ns()

    def renew_lease(self, routing_id: bytes) -> None:
        for owner, lease in self._leases.items():
            if routing_id == LEASE_PREFIX + owner.token:
                lease.age_ns = 0

    def poll(self) -> None:
        now_ns = self._supervisor.clock.now_ns()
        elapsed_ns = min(now_ns - self._polled_ns, 2 * POLL_PERIOD_NS)
        self._polled_ns = now_ns
        robots = self._supervisor.robots.values()
        # A goal that is still being prepared counts too, or it would start after its client had hung.
        # A pending enable does not: it starts no motion, and a client renews only from its first motion request on.
        owners = [client for robot in robots for client in robot.find_motion_clients() if client.lease_s]
        self._leases = {owner: self._leases.get(owner) or _Lease() for owner in owners}
        for owner, lease in self._leases.items():
            lease.age_ns += elapsed_ns
            if lease.age_ns > owner.lease_s * 1e9:
                self._expire_lease(owner)
            elif now_ns >= lease.challenge_due_ns:
                lease.challenge_due_ns = now_ns + _CHALLENGE_PERIOD_NS
                self._socket.send_multipart([LEASE_PREFIX + owner.token, b"renew"])

    def _expire_lease(self, owner: ClientConnection) -> None:
        reason = f"the lease of {owner.description} expired: its process did not answer for {owner.lease_s:g} s"
        for robot in self._supervisor.robots.values():
            if robot.owner in (None, owner) and owner in robot.find_motion_clients():
                robot.halt_motion(reason, result="abandoned")
