"""The client's side of its lease on the robots that it commands."""

import signal
import threading
import weakref

import zmq

from .identity import LEASE_PREFIX


class LeaseRenewer:
    """Echoes the daemon's challenges on a second connection, for as long as this process runs.

    The echo runs in libzmq without the GIL, so the script may sleep, block or compute. A fork does not copy it.
    """

    def __init__(self, endpoint: str, token: bytes) -> None:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        socket = context.socket(zmq.DEALER)
        socket.linger = 0
        socket.reconnect_ivl = 20
        socket.routing_id = LEASE_PREFIX + token
        socket.connect(endpoint)
        threading.Thread(target=_echo_challenges, args=(socket,), name="steadyhand-lease", daemon=True).start()
        self.close = weakref.finalize(self, context.term)


def _echo_challenges(socket: zmq.Socket[bytes]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # after EINTR, pyzmq would wait for the GIL
    try:
        zmq.proxy(socket, socket)
    except zmq.ContextTerminated:
        socket.close()
