"""One device's ROS topics and frames, following CRTK, and the conversions to and from their messages."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ...daemon.api.messages import JointStateReply
from ...models.geometry import IDENTITY, from_matrix
from .commander import GOAL_COMMANDS, STATE_COMMANDS, STREAM_COMMANDS, Command, parse_follow_command
from .device import BridgedDevice

WORLD_FRAME = "world"
JOINT_STATE = "sensor_msgs/msg/JointState"
OPERATING_STATE = "crtk_msgs/msg/OperatingState"
STRING = "std_msgs/msg/String"
_POSE = "geometry_msgs/msg/PoseStamped"
_TYPES_BY_SUFFIX = {"_js": JOINT_STATE, "_cf": "geometry_msgs/msg/WrenchStamped"}
_QUATERNION_TOLERANCE = 0.01

RosMessage = tuple[str, tuple[Any, ...]]
"""A topic, and the arguments of the node's fill function for its type."""


class DeviceTopics:
    def __init__(
        self, device: BridgedDevice, joint_names: list[str], convert_to_unix_ns: Callable[[float], int]
    ) -> None:
        self.device = device
        self._name = name = device.name.replace("-", "_")
        self.namespace = f"/{name}"
        self._joint_names = joint_names
        self._convert_to_unix_ns = convert_to_unix_ns
        self._base_frame = f"{name}_base" if device.interface.locate_base else WORLD_FRAME
        own_frame = f"{name}_{'tip' if device.config.is_robot else 'sensor'}"
        markers = device.interface.marker_queries
        self._frames = {"measured_cp": own_frame, "measured_cf": own_frame, **{key: f"{name}_{key}" for key in markers}}
        self._topics = {
            quantity: f"/{name}/{quantity}/measured_cp" if quantity in markers else f"/{name}/{quantity}"
            for quantity in device.quantities
        }
        # CRTK requires vectors of one size, so efforts that do not belong to joints have a topic of their own.
        self._actuator_topics = {
            quantity: f"/{name}/actuator/{quantity}"
            for quantity in device.quantities
            if quantity.endswith("_js") and device.interface.is_force_controlled
        }
        self._subscribed_topics: Set[str] = frozenset()
        self.subscribed_quantities: list[str] = []

    def list_publishers(self) -> Iterator[tuple[str, Sequence[str], bool]]:
        for quantity, topic in (*self._topics.items(), *self._actuator_topics.items()):
            yield topic, [_TYPES_BY_SUFFIX.get(quantity[-3:], _POSE)], False
        if self.device.config.is_robot:
            yield f"{self.namespace}/operating_state", [OPERATING_STATE, STRING], True
            yield f"{self.namespace}/warning", [STRING], False

    def list_subscriptions(self) -> Iterator[tuple[str, Sequence[str], str]]:
        yield f"{self.namespace}/state_command", ["crtk_msgs/msg/StringStamped", STRING], "state"
        if self.device.can_follow:
            yield f"{self.namespace}/follow", [STRING], "goal"
        for name in GOAL_COMMANDS + STREAM_COMMANDS:
            if name != "servo_jf" or self.device.interface.is_force_controlled:
                type_name = JOINT_STATE if name[-2] == "j" else _POSE
                yield f"{self.namespace}/{name}", [type_name], "goal" if name in GOAL_COMMANDS else "stream"

    def list_static_transforms(self, unix_ns: int) -> Iterator[tuple[Any, ...]]:
        if not self.device.carrier_name:
            yield from self._list_base_transforms(unix_ns)

    def _list_base_transforms(self, unix_ns: int) -> Iterator[tuple[Any, ...]]:
        if self._base_frame != WORLD_FRAME and (base := self.device.base):
            yield unix_ns, WORLD_FRAME, self._base_frame, base.position_m.tolist(), from_matrix(base.rotation)

    def set_subscribed_topics(self, topics: Set[str]) -> None:
        """Only these are converted, since the node takes tens of microseconds for each message."""
        self._subscribed_topics = topics
        self.subscribed_quantities = [
            quantity
            for quantity, topic in self._topics.items()
            if not topics.isdisjoint((topic, self._actuator_topics.get(quantity), self._get_shared_topic(quantity)))
        ]

    def encode_records(self, records: NDArray[Any]) -> Iterator[RosMessage]:
        for quantity, reply in self.device.decode_samples(records, self.subscribed_quantities):
            for topic, fields in self._encode_sample(quantity, reply):
                if topic in self._subscribed_topics:
                    yield topic, fields

    def decode_command(self, name: str, fields: dict[str, Any]) -> Command:
        """`name` is the last part of the topic. Raises `InputError` for a message that is not a valid command."""
        robot_name = self.device.name
        if name == "state_command":
            if fields["text"] not in STATE_COMMANDS:
                raise InputError(f"{fields['text']!r} is none of {', '.join(STATE_COMMANDS)}; no robot needs homing")
            return Command(robot_name, fields["text"])
        if name == "follow":
            return parse_follow_command(robot_name, fields["text"])
        if name == "servo_jf":
            return Command(robot_name, name, _order_by_name(fields, "effort", self._name_motors(len(fields["effort"]))))
        if name[-2] == "j":
            return Command(robot_name, name, _order_by_name(fields, "position", self._joint_names))
        return Command(robot_name, name, self._decode_pose(fields, is_relative=name == "move_cr"))

    def _decode_pose(self, fields: dict[str, Any], is_relative: bool) -> list[float]:
        position_m = fields["values"][:3]
        quaternion = fields["values"][3:]
        rotation = None
        if any(quaternion):
            if not abs(math.hypot(*quaternion) - 1) < _QUATERNION_TOLERANCE:
                raise InputError(f"the orientation {quaternion} is neither a unit quaternion nor all zeros")
            rotation = Rotation.from_quat(quaternion)
        if fields["frame_id"] in ("", self._base_frame):
            return self.device.build_goal(position_m, rotation)
        if fields["frame_id"] == WORLD_FRAME and not is_relative:
            return self.device.convert_from_world(np.array(position_m), rotation)
        raise InputError(f"frame_id is {fields['frame_id']!r}; transform the pose to {self._base_frame!r}")

    def _get_shared_topic(self, quantity: str) -> str | None:
        if quantity == "measured_js":
            return "/joint_states"
        return "/tf" if quantity in self._frames and quantity != "measured_cf" else None

    def _encode_sample(self, quantity: str, reply: Any) -> Iterator[RosMessage]:
        """In CRTK, a stamp of 0 marks invalid data."""
        topic = self._topics[quantity]
        shared_topic = self._get_shared_topic(quantity)
        unix_ns = self._convert_to_unix_ns(reply.stamp_s) if reply else 0
        if quantity.endswith("_js"):
            state = reply or JointStateReply(0, [], [])
            actuator_topic = self._actuator_topics.get(quantity)
            fields = (
                unix_ns,
                "",
                self._joint_names,
                state.position,
                state.velocity,
                [] if actuator_topic else state.effort,
            )
            yield topic, fields
            if reply and shared_topic:
                yield shared_topic, fields
            if actuator_topic:
                yield actuator_topic, (unix_ns, "", self._name_motors(len(state.effort)), [], [], state.effort)
        elif quantity == "measured_cf":
            wrench = (reply.force, reply.torque) if reply else ((math.nan,) * 3,) * 2
            yield topic, (unix_ns, self._frames[quantity], *wrench)
        else:
            pose = (reply.position, from_matrix(np.array(reply.rotation))) if reply else ((math.nan,) * 3, IDENTITY)
            yield topic, (unix_ns, self._base_frame, *pose)
            if reply and shared_topic:
                base_transforms = self._list_base_transforms(unix_ns) if self.device.carrier_name else ()
                yield shared_topic, (*base_transforms, (unix_ns, self._base_frame, self._frames[quantity], *pose))

    def _name_motors(self, motor_count: int) -> list[str]:
        return [f"{self._name}_motor_{number}" for number in range(1, motor_count + 1)]


def build_device_topics(
    devices: Sequence[BridgedDevice], convert_to_unix_ns: Callable[[float], int]
) -> list[DeviceTopics]:
    """Arms that share a URDF's joint names get their own names as prefixes, since they share `/joint_states`."""
    from_matrix(np.eye(3))  # compiles the kernel
    counts = Counter(name for device in devices for name in device.joint_names)
    device_topics = []
    for device in devices:
        prefix = f"{device.name}_" if any(counts[name] > 1 for name in device.joint_names) else ""
        joint_names = [prefix + name for name in device.joint_names]
        device_topics.append(DeviceTopics(device, joint_names, convert_to_unix_ns))
    return device_topics


def _order_by_name(fields: dict[str, Any], key: str, expected_names: list[str]) -> list[float]:
    names = fields["name"]
    values = fields[key]
    if not names:
        return values
    if sorted(names) != sorted(expected_names) or len(values) != len(names):
        raise InputError(f"name must be empty, or be {', '.join(expected_names)} in any order with one {key} for each")
    return [values[names.index(name)] for name in expected_names]
