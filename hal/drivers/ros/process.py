"""The parent's side of `node.py`, which runs in a child process because rclpy is built for another Python."""

import os
import pickle
import select
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import node

DEFAULT_PYTHON = "/usr/bin/python3"
START_TIMEOUT_S = 20.0
_EXIT_TIMEOUT_S = 1.0
_SEND_TIMEOUT_S = 2.0
_MAX_EVENTS_PER_CALL = 256


class RosNodeError(Exception):
    """The node did not start, or has exited."""


class RosNodeProcess:
    """The node exits when this is closed, or when this process dies."""

    def __init__(
        self,
        python: str,
        node_name: str,
        uses_network: bool,
        publishers: Sequence[tuple[str, Sequence[str], bool]] = (),
        subscriptions: Sequence[tuple[str, Sequence[str], str]] = (),
        sensor_topics: Mapping[str, str] = {},
    ) -> None:
        """Start the node, and wait until it is ready.

        A publisher is a topic, its types in order of preference, and whether it is latched. A subscription has the
        role "state", "goal" or "stream" instead. A sensor's topic, for "pose" or "force", takes its publisher's type.
        """
        self._connection, child_connection = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.fileno = self._connection.fileno
        with child_connection:
            try:
                self._process = subprocess.Popen(
                    [python, node.__file__, str(child_connection.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[child_connection.fileno()],
                    env=None if uses_network else _build_loopback_environment(),
                    start_new_session=True,
                )
            except OSError as error:
                self._connection.close()
                raise RosNodeError(f"cannot run {python}: {error.strerror}") from None
        self._python = python
        self._connection.settimeout(_SEND_TIMEOUT_S)
        try:
            self._send_packet(
                {
                    "name": node_name,
                    "publishers": publishers,
                    "subscriptions": subscriptions,
                    "sensor_topics": sensor_topics,
                }
            )
            if not (event := next(self.receive_events(START_TIMEOUT_S), None)):
                raise RosNodeError(f"the ROS node under {python} did not start within {START_TIMEOUT_S:g} s")
        except BaseException:
            self.close()
            raise
        self.type_names: dict[str, str] = event[1]
        """Of each topic that was created. A topic is omitted if none of its types is installed."""

    def publish(self, messages: Sequence[tuple[str, tuple[Any, ...]]]) -> None:
        """Each is a topic and the arguments of its type's fill function. Raises `TimeoutError` if the node hangs."""
        self._send_packet(messages)

    def receive_events(self, timeout_s: float = 0.0) -> Iterator[tuple[Any, ...]]:
        """Yield ("message", topic, fields), ("publisher_lost", topic) and ("heartbeat", topics with subscribers)."""
        for index in range(_MAX_EVENTS_PER_CALL):
            if not select.select([self._connection], [], [], 0 if index else timeout_s)[0]:
                return
            try:
                event = pickle.loads(self._connection.recv(node.MAX_PACKET_BYTES))
            except EOFError, ConnectionError:
                raise self._make_exit_error() from None
            if event[0] == "error":
                raise RosNodeError(f"the ROS node under {self._python} failed: {event[1]}")
            yield event

    def close(self) -> None:
        self._connection.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send_packet(self, value: object) -> None:
        try:
            self._connection.send(pickle.dumps(value, protocol=5))
        except ConnectionError:
            raise self._make_exit_error() from None

    def _make_exit_error(self) -> RosNodeError:
        return RosNodeError(f"the ROS node under {self._python} has exited")


def _build_loopback_environment() -> dict[str, str]:
    environment = {**os.environ, "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    environment.pop("ROS_STATIC_PEERS", None)
    if environment.get("ROS_DISTRO") == "humble":  # it predates the discovery range
        environment["ROS_LOCALHOST_ONLY"] = "1"
    return environment
