"""An rclpy node that relays between ROS and its parent process, for the bridge and for the sensor driver.

It is a script for ROS's own Python, 3.10 or later, so it imports only the standard library and ROS. Its argument is
the descriptor of a socket whose packets are pickled built-in values; `process.py` describes them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

MAX_PACKET_BYTES = 2**17
_POLL_PERIOD_S = 0.05
_PUBLISHER_DEPTH = 1000
_FAST_DDS_VENDOR_ID = b"\x01\x0f"
_POSE_TYPES = ("PoseStamped", "TransformStamped", "PointStamped", "PoseWithCovarianceStamped", "Pose")
_DISCOVERABLE_TYPES = {
    "pose": (*(f"geometry_msgs/msg/{name}" for name in _POSE_TYPES), "nav_msgs/msg/Odometry"),
    "force": ("geometry_msgs/msg/WrenchStamped", "geometry_msgs/msg/Wrench"),
}


def _load_type(type_name: str) -> Any:
    module_name, _, class_name = type_name.rpartition("/")
    return getattr(importlib.import_module(module_name.replace("/", ".")), class_name)


def _set_header(header: Any, stamp_ns: int, frame_id: str) -> None:
    header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, 10**9)
    header.frame_id = frame_id


def _set_components(target: Any, values: Any) -> None:
    for axis, value in zip("xyzw", values, strict=False):
        setattr(target, axis, float(value))


def _fill_joint_state(message: Any, stamp_ns: int, frame_id: str, *vectors: list[Any]) -> None:
    _set_header(message.header, stamp_ns, frame_id)
    message.name, message.position, message.velocity, message.effort = vectors


def _fill_pose(message: Any, stamp_ns: int, frame_id: str, position: Any, quaternion: Any) -> None:
    _set_header(message.header, stamp_ns, frame_id)
    _set_components(message.pose.position, position)
    _set_components(message.pose.orientation, quaternion)


def _fill_wrench(message: Any, stamp_ns: int, frame_id: str, force: Any, torque: Any) -> None:
    _set_header(message.header, stamp_ns, frame_id)
    _set_components(message.wrench.force, force)
    _set_components(message.wrench.torque, torque)


def _fill_transforms(message: Any, *transforms: Any) -> None:
    if len(message.transforms) != len(transforms):
        message.transforms = [_load_type("geometry_msgs/msg/TransformStamped")() for _ in transforms]
    for index, (stamp_ns, frame_id, child_frame_id, position, quaternion) in enumerate(transforms):
        target = message.transforms[index]
        _set_header(target.header, stamp_ns, frame_id)
        target.child_frame_id = child_frame_id
        _set_components(target.transform.translation, position)
        _set_components(target.transform.rotation, quaternion)


def _fill_operating_state(message: Any, stamp_ns: int, state: str, is_homed: bool, is_busy: bool) -> None:
    _set_header(message.header, stamp_ns, "")
    message.state = state
    message.is_homed = is_homed
    message.is_busy = is_busy


def _fill_string(message: Any, text: str) -> None:
    message.data = text


_FILL_FUNCTIONS: dict[str, Any] = {
    "sensor_msgs/msg/JointState": _fill_joint_state,
    "geometry_msgs/msg/PoseStamped": _fill_pose,
    "geometry_msgs/msg/WrenchStamped": _fill_wrench,
    "tf2_msgs/msg/TFMessage": _fill_transforms,
    "crtk_msgs/msg/OperatingState": _fill_operating_state,
    "std_msgs/msg/String": _fill_string,
}


def _convert_to_dict(message: Any) -> dict[str, Any]:
    """Return the fields that the parent reads. `values` is a position and a quaternion, or a force and a torque."""
    fields: dict[str, Any] = {"stamp_ns": 0, "frame_id": ""}
    if header := getattr(message, "header", None):
        fields = {"stamp_ns": header.stamp.sec * 10**9 + header.stamp.nanosec, "frame_id": header.frame_id}
    for name in ("transform", "wrench", "pose", "pose"):  # a pose with covariance is nested twice
        message = getattr(message, name, message)
    if hasattr(message, "effort"):
        return fields | {name: list(getattr(message, name)) for name in ("name", "position", "effort")}
    for name in ("data", "string"):
        if hasattr(message, name):
            return fields | {"text": getattr(message, name)[:1000]}
    names = ("position", "translation", "point", "force", "orientation", "rotation", "torque")
    vectors = [getattr(message, name) for name in names if hasattr(message, name)]
    return fields | {
        "values": [getattr(vector, axis) for vector in vectors for axis in "xyzw" if hasattr(vector, axis)]
    }


def _is_process_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZXT"
    except OSError:
        return False


class _PublisherMonitor:
    """Detects the loss of any publisher that a topic had when its last command arrived.

    The graph drops a killed process only after its own lease, 20 s by default. But a Fast DDS id has two bytes for the
    host and then the low 16 bits of the process id, so such a process on this host is watched directly.
    """

    def __init__(self, node: Any) -> None:
        self._node = node
        self._own_gid = self._list_gids("/parameter_events", node.get_name())[0]  # every node publishes that topic
        self._pids_by_gid: dict[bytes, list[int]] = {}
        self.watched_gids: dict[str, set[bytes]] = {}
        """By topic."""

    def watch_topic(self, topic: str) -> bool:
        """Return whether `topic` has a live publisher."""
        self.watched_gids[topic] = self._list_live_gids(topic)
        return bool(self.watched_gids[topic])

    def is_monitored(self, topic: str) -> bool:
        """Return whether every watched publisher of `topic` has a process that is watched directly."""
        return all(map(self._find_pids, self.watched_gids.get(topic, ())))

    def pop_lost_topics(self) -> list[str]:
        topics = [topic for topic, gids in self.watched_gids.items() if not gids or gids - self._list_live_gids(topic)]
        for topic in topics:
            del self.watched_gids[topic]
        return topics

    def _list_gids(self, topic: str, node_name: str | None = None) -> list[bytes]:
        endpoints = self._node.get_publishers_info_by_topic(topic)
        return [bytes(endpoint.endpoint_gid) for endpoint in endpoints if node_name in (None, endpoint.node_name)]

    def _list_live_gids(self, topic: str) -> set[bytes]:
        gids = self._list_gids(topic)
        return {gid for gid in gids if not (pids := self._find_pids(gid)) or any(map(_is_process_running, pids))}

    def _find_pids(self, gid: bytes) -> list[int]:
        """Return the processes that could own `gid`, as of the first call for it."""
        if gid not in self._pids_by_gid:
            is_local = gid.startswith(_FAST_DDS_VENDOR_ID) and gid[:4] == self._own_gid[:4]
            pids = (int(path.name) for path in Path("/proc").glob("[0-9]*")) if is_local else ()
            self._pids_by_gid[gid] = [pid for pid in pids if pid & 0xFFFF == int.from_bytes(gid[4:6], "little")]
        return self._pids_by_gid[gid]


class _Relay:
    def __init__(self, connection: socket.socket, node: Any, config: dict[str, Any]) -> None:
        from rclpy import qos

        self._connection = connection
        self._node = node
        self._qos = qos
        self._monitor = _PublisherMonitor(node)
        self._publishers: dict[str, tuple[Any, Any, Any]] = {}
        self._undiscovered_topics: dict[str, str] = dict(config["sensor_topics"])
        self.type_names: dict[str, str] = {}
        """Of each topic that has been created."""
        for topic, type_names, is_latched in config["publishers"]:
            if message_type := self._select_type(topic, type_names):
                durability = qos.DurabilityPolicy.TRANSIENT_LOCAL if is_latched else qos.DurabilityPolicy.VOLATILE
                profile = qos.QoSProfile(depth=1 if is_latched else _PUBLISHER_DEPTH, durability=durability)
                publisher = node.create_publisher(message_type, topic, profile)
                self._publishers[topic] = publisher, message_type(), _FILL_FUNCTIONS[self.type_names[topic]]
        for topic, type_names, role in config["subscriptions"]:
            self._subscribe(topic, self._select_type(topic, type_names), role)
        node.create_timer(_POLL_PERIOD_S, self._poll_graph)

    def publish_packets(self) -> None:
        """Return when the parent has closed its socket or died."""
        while packet := self._connection.recv(MAX_PACKET_BYTES):
            for topic, fields in pickle.loads(packet):
                publisher, message, fill_message = self._publishers[topic]
                fill_message(message, *fields)
                publisher.publish(message)

    def destroy_publishers(self) -> None:
        """Otherwise they would stay in the graph until this process's lease expires."""
        publishers, self._publishers = self._publishers, {}
        for publisher, _, _ in publishers.values():
            self._node.destroy_publisher(publisher)

    def _select_type(self, topic: str, type_names: list[str]) -> Any:
        """Return the first of `type_names` that is installed, or None."""
        for type_name in type_names:
            with contextlib.suppress(ModuleNotFoundError):
                message_type = _load_type(type_name)
                self.type_names[topic] = type_name
                return message_type
        return None

    def _subscribe(self, topic: str, message_type: Any, role: str) -> None:
        """Every subscription is volatile, so that a latched command from before this node's start never arrives."""
        profile = self._qos.QoSProfile(depth=10)
        if role in ("stream", "sensor"):  # only the latest matters, and this also matches a best-effort publisher
            profile = self._qos.QoSProfile(depth=1, reliability=self._qos.ReliabilityPolicy.BEST_EFFORT)
        self._node.create_subscription(
            message_type, topic, functools.partial(self._relay_message, topic, role), profile
        )

    def _relay_message(self, topic: str, role: str, message: Any) -> None:
        fields = _convert_to_dict(message) | {"arrival_ns": time.monotonic_ns()}
        needs_watch = role == "goal" or (role == "stream" and topic not in self._monitor.watched_gids)
        if not needs_watch or self._monitor.watch_topic(topic):
            fields["is_monitored"] = self._monitor.is_monitored(topic)
            _send_event(self._connection, "message", topic, fields)

    def _poll_graph(self) -> None:
        for topic in self._monitor.pop_lost_topics():
            _send_event(self._connection, "publisher_lost", topic)
        for topic, quantity in list(self._undiscovered_topics.items()):
            if endpoints := self._node.get_publishers_info_by_topic(topic):
                del self._undiscovered_topics[topic]
                type_name = endpoints[0].topic_type
                if type_name not in _DISCOVERABLE_TYPES[quantity]:
                    raise ValueError(
                        f"{topic} has the type {type_name}, not {' or '.join(_DISCOVERABLE_TYPES[quantity])}"
                    )
                self._subscribe(topic, _load_type(type_name), "sensor")
        topics = {topic for topic, (publisher, _, _) in self._publishers.items() if publisher.get_subscription_count()}
        _send_event(self._connection, "heartbeat", topics)


def _send_event(connection: socket.socket, *event: Any) -> None:
    connection.send(pickle.dumps(event, protocol=5))


def _run_and_exit(connection: socket.socket, function: Any, *arguments: Any) -> None:
    """Report any exception to the parent, and end the process, whichever thread this is."""
    try:
        function(*arguments)
    except Exception as error:
        with contextlib.suppress(OSError):  # the parent has exited
            _send_event(connection, "error", "".join(traceback.format_exception_only(error)).strip()[:2000])
    os._exit(0)


def _run_node(connection: socket.socket) -> None:
    config = pickle.loads(connection.recv(MAX_PACKET_BYTES))
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(config["name"], start_parameter_services=False)
    relay = _Relay(connection, node, config)
    _send_event(connection, "ready", relay.type_names)
    threading.Thread(target=_run_and_exit, args=(connection, rclpy.spin, node), daemon=True).start()
    with contextlib.suppress(ConnectionResetError):  # the parent closed its socket with events unread
        relay.publish_packets()
    relay.destroy_publishers()


if __name__ == "__main__":
    parent_connection = socket.socket(fileno=int(sys.argv[1]))
    _run_and_exit(parent_connection, _run_node, parent_connection)
