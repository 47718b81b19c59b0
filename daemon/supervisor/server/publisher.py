"""The status socket, framed for PlotJuggler: a topic, a MessagePack map with a `timestamp`, and the time as text."""

import time
from typing import Any

import msgspec
import zmq

from ....hal.records import convert_to_dict
from ..states import STATE_PRECEDENCE
from ..supervisor import Supervisor

_PERIOD_NS = 20_000_000
_STATUS_DECIMATION = 5
_encode_message = msgspec.msgpack.Encoder().encode


def create_status_socket(context: zmq.Context[zmq.Socket[bytes]]) -> zmq.Socket[bytes]:
    socket = context.socket(zmq.XPUB)
    socket.linger = 0
    socket.sndhwm = 100
    socket.maxmsgsize = 256
    return socket


class StatusPublisher:
    """Publishes the status at 10 Hz and each loop's latest record at 50 Hz, only for topics with a subscriber."""

    def __init__(self, socket: zmq.Socket[bytes], supervisor: Supervisor) -> None:
        self._socket = socket
        self._supervisor = supervisor
        self._subscribed_prefixes: set[bytes] = set()
        self._due_ns = 0
        self._period_count = 0

    def poll(self, now_ns: int) -> None:
        if now_ns < self._due_ns:
            return
        self._due_ns = now_ns - now_ns % _PERIOD_NS + _PERIOD_NS
        self._period_count = self._period_count + 1
        for _ in range(16):
            if not self._socket.poll(0):
                break
            message = self._socket.recv()
            if message[:1] == b"\1" and any(name.encode().startswith(message[1:]) for name in self._list_topics()):
                self._subscribed_prefixes.add(message[1:])
            elif message[:1] == b"\0":
                self._subscribed_prefixes.discard(message[1:])
        for topic in self._list_topics() if self._subscribed_prefixes else ():
            if topic.encode().startswith(tuple(self._subscribed_prefixes)):
                self._publish_topic(topic, now_ns)

    def _list_topics(self) -> list[str]:
        return ["status", *self._supervisor.proxies]

    def _publish_topic(self, topic: str, now_ns: int) -> None:
        fields: dict[str, Any]
        if topic == "status":
            if self._period_count % _STATUS_DECIMATION:
                return
            fields = msgspec.to_builtins(self._supervisor.get_status(), enc_hook=lambda value: value.tolist())
            stamp_ns = now_ns
            for status_fields in (fields, *fields["robots"].values()):
                # PlotJuggler plots only numbers.
                status_fields["state_code"] = STATE_PRECEDENCE.index(status_fields["state"])
        elif self._supervisor.proxies[topic].ready_event and self._supervisor.rings[topic].head[0]:
            fields = convert_to_dict(self._supervisor.proxies[topic].read_latest_record())
            stamp_ns = fields["now_ns"]
        else:
            return
        unix_s = (time.time_ns() - time.monotonic_ns() + stamp_ns) / 1e9
        self._socket.send_multipart(
            [topic.encode(), _encode_message({"timestamp": unix_s, **fields}), b"%.6f" % unix_s]
        )
