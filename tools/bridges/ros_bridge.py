"""The ROS 2 bridge: moves samples, states and commands between the daemon and the ROS node's process."""

import contextlib
import itertools
import logging
import select
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from ...daemon.api.errors import SteadyhandError
from ...daemon.api.identity import describe_process
from ...hal.drivers.ros.process import RosNodeError, RosNodeProcess
from .commander import GOAL_COMMANDS, STATE_COMMANDS, ClientFactory, Command, Commander
from .device import BridgedDevice
from .feed import DaemonFeed
from .ros_leases import LEASE_S, PublisherLeases
from .ros_topics import JOINT_STATE, OPERATING_STATE, RosMessage, build_device_topics
from .session import StallDetector, StallError

log = logging.getLogger(__name__)

_NODE_NAME = "steadyhand"
_TF_TYPES = ("tf2_msgs/msg/TFMessage",)
_MESSAGES_PER_PACKET = 64


def serve_ros(feed: DaemonFeed, python: str, uses_network: bool, connect_client: ClientFactory | None) -> None:
    """Without `connect_client`, no command topic is subscribed to."""
    try:
        with contextlib.closing(_RosBridge(feed, python, uses_network, connect_client)) as bridge:
            bridge.run()
    except RosNodeError as error:
        raise SteadyhandError(f"{error}. Source ROS's setup.bash, and name its Python with --python") from None


class _RosBridge:
    def __init__(self, feed: DaemonFeed, python: str, uses_network: bool, connect_client: ClientFactory | None) -> None:
        self._feed = feed
        self._connect_client = connect_client
        self._topics = {topics.device: topics for topics in build_device_topics(feed.devices, feed.convert_to_unix_ns)}
        self._robots = {device.name: topics for device, topics in self._topics.items() if device.config.is_robot}
        self._robots_by_namespace = {topics.namespace: topics for topics in self._robots.values()}
        self._commanders: dict[str, Commander] = {}
        """By `_get_group_name`, since an arm and the robot that it carries have one owner."""
        self._motion_topics: dict[str, set[str]] = {}
        """By group, the topics whose commands its commander has been given."""
        self._leases = PublisherLeases()
        self._results: deque[tuple[Command, str | None]] = deque(maxlen=256)
        self._published_states: dict[str, tuple[str, bool]] = {}
        self._last_warning = ""
        publishers = [
            ("/joint_states", (JOINT_STATE,), False),
            ("/tf", _TF_TYPES, False),
            ("/tf_static", _TF_TYPES, True),
        ]
        self._node = RosNodeProcess(
            python,
            _NODE_NAME,
            uses_network,
            [*publishers, *(entry for topics in self._topics.values() for entry in topics.list_publishers())],
            [entry for topics in self._robots.values() if connect_client for entry in topics.list_subscriptions()],
        )
        self._stall_detector = StallDetector("the bridge or its ROS node")

    def run(self) -> None:
        feed = self._feed
        self._announce_start()
        while True:
            is_readable = select.select([self._node], [], [], feed.compute_timeout_s())[0]
            self._stall_detector.check_activity()
            if is_readable:
                self._handle_events()
            for device, records in feed.poll_records(self._is_device_needed):
                self._publish(self._topics[device].encode_records(records))
            while self._results:
                self._publish_result(*self._results.popleft())
            if feed.poll_status():
                for name in self._robots:
                    robot = feed.status.robots[name]
                    self._publish_state(name, robot.state, is_busy=robot.activity not in (None, "stream"))
                self._release_expired_groups()

    def close(self) -> None:
        for commander in self._commanders.values():
            commander.close()
        self._node.close()

    def _is_device_needed(self, device: BridgedDevice) -> bool:
        """A goal in the world frame needs the present pose of a carried robot's base."""
        return bool(self._topics[device].subscribed_quantities or (device.carrier_name and self._connect_client))

    def _get_group_name(self, robot_name: str) -> str:
        return self._robots[robot_name].device.carrier_name or robot_name

    def _announce_start(self) -> None:
        type_names = self._node.type_names
        if "/tf" in type_names:
            unix_ns = time.time_ns()
            transforms = (entry for topics in self._topics.values() for entry in topics.list_static_transforms(unix_ns))
            self._publish([("/tf_static", tuple(transforms))])
        else:
            log.warning("tf2_msgs is not installed, so /tf is not published")
        if OPERATING_STATE not in type_names.values():
            log.warning("crtk_msgs is not installed, so operating_state and state_command are std_msgs/String")
        log.info("Namespaces: %s", ", ".join(topics.namespace for topics in self._topics.values()))
        log.info("Running as /%s, %s", _NODE_NAME, "accepting commands" if self._connect_client else "publishing only")

    def _publish(self, messages: Iterable[RosMessage]) -> None:
        try:
            for batch in itertools.batched(messages, _MESSAGES_PER_PACKET, strict=False):
                self._node.publish(batch)
        except TimeoutError:
            raise StallError("the ROS node has stopped publishing") from None

    def _handle_events(self) -> None:
        for event in self._node.receive_events():
            match event:
                case "heartbeat", subscribed_topics:
                    self._stall_detector.record_activity()
                    for topics in self._topics.values():
                        topics.set_subscribed_topics(subscribed_topics)
                case "message", topic, fields:
                    self._submit_command(topic, fields)
                case "publisher_lost", topic:
                    self._handle_lost_publisher(topic)

    def _submit_command(self, topic: str, fields: dict[str, Any]) -> None:
        assert self._connect_client
        namespace, _, name = topic.rpartition("/")
        topics = self._robots_by_namespace[namespace]
        robot_name = topics.device.name
        try:
            command = topics.decode_command(name, fields)
        except ValueError as error:
            self._publish_warning(robot_name, f"{name} refused: {error}")
            return
        group_name = self._get_group_name(robot_name)
        if group_name not in self._commanders:
            client = self._connect_client(describe_process("steadyhand ros"))
            self._commanders[group_name] = Commander(client, lambda *result: self._results.append(result))
        if command.name not in STATE_COMMANDS:
            self._motion_topics.setdefault(group_name, set()).add(topic)
            if not (fields["is_monitored"] or self._leases.renew_lease(group_name, command)):
                return
        self._commanders[group_name].submit(command)

    def _handle_lost_publisher(self, topic: str) -> None:
        """A later command on another topic may have been refused, so the loss of any earlier publisher counts."""
        robot_name = self._robots_by_namespace[topic.rpartition("/")[0]].device.name
        if topic in self._motion_topics.get(self._get_group_name(robot_name), ()):
            self._release_robot(robot_name, f"a publisher of {topic} has ended")

    def _release_expired_groups(self) -> None:
        statuses = self._feed.status.robots
        moving_group_names = {self._get_group_name(name) for name in self._robots if statuses[name].activity == "move"}
        for group_name in self._leases.find_expired_groups(moving_group_names):
            self._release_robot(group_name, f"no command for {LEASE_S:g} s from a publisher that cannot be monitored")

    def _release_robot(self, robot_name: str, reason: str) -> None:
        """Close the robot's client, which brakes what that client set moving, and nothing else."""
        group_name = self._get_group_name(robot_name)
        del self._motion_topics[group_name]
        self._leases.end_lease(group_name)
        self._commanders.pop(group_name).close()
        self._publish_warning(robot_name, f"released, and any motion stopped: {reason}")

    def _publish_result(self, command: Command, error_message: str | None) -> None:
        if error_message:
            self._publish_warning(command.robot_name, f"{command.name} refused: {error_message}")
        elif command.name in GOAL_COMMANDS:  # a CRTK client waits for this, and a short move fits between two polls
            self._publish_state(command.robot_name, "ENABLED", is_busy=True)
        elif command.name in STATE_COMMANDS:  # a CRTK client expects a state in response, even an unchanged one
            self._published_states.pop(command.robot_name, None)

    def _publish_state(self, robot_name: str, state: str, is_busy: bool) -> None:
        """Publish it if it has changed. No robot needs homing, so `is_homed` is always true."""
        if self._published_states.get(robot_name) != (state, is_busy):
            self._published_states[robot_name] = state, is_busy
            topic = f"{self._robots[robot_name].namespace}/operating_state"
            has_crtk_type = self._node.type_names[topic] == OPERATING_STATE
            self._publish([(topic, (time.time_ns(), state, True, is_busy) if has_crtk_type else (state,))])

    def _publish_warning(self, robot_name: str, text: str) -> None:
        self._publish([(f"{self._robots[robot_name].namespace}/warning", (text,))])
        if (warning := f"{robot_name}: {text}") != self._last_warning:  # a refused stream repeats at its rate
            log.warning("%s", warning)
        self._last_warning = warning
