"""A connection to the daemon whose lease expires unless its owner renews it."""

import contextlib
import threading

import zmq

from ...daemon.api.identity import LEASE_PREFIX
from ...daemon.api.transport import SocketTransport

_TIMEOUT_S = 2.0


class ManualLeaseTransport(SocketTransport):
    """`SocketTransport` renews its lease in libzmq, which goes on while the interpreter hangs. This one does not."""

    def __init__(self, endpoint: str | None, name: str, lease_s: float) -> None:
        super().__init__(endpoint, _TIMEOUT_S, None, name, lease_s)
        self._renewer = _ManualRenewer(self.endpoint, self._token) if self._lease_s else None  # TCP has no lease
        self._lease = self._renewer  # type: ignore[assignment]

    def renew_lease(self) -> None:
        if self._renewer:
            self._renewer.answer_challenges()


class _ManualRenewer:
    def __init__(self, endpoint: str, token: bytes) -> None:
        self._lock = threading.Lock()
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket = context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.routing_id = LEASE_PREFIX + token
        self._socket.connect(endpoint)

    def answer_challenges(self) -> None:
        with self._lock, contextlib.suppress(zmq.Again):
            while not self._socket.closed:
                self._socket.send(self._socket.recv(zmq.DONTWAIT), zmq.DONTWAIT)

    def close(self) -> None:
        with self._lock:
            self._socket.close()
