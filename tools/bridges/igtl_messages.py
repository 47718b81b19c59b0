"""The names and contents of the OpenIGTLink bridge's messages. Every pose is in the world frame."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ...configs.errors import InputError
from ...daemon.api.messages import Status
from ...hal.drivers.igtl import codec
from .commander import GOAL_COMMANDS, STATE_COMMANDS, STREAM_COMMANDS, Command, parse_follow_command
from .device import BridgedDevice

COMMAND_TYPES = ("STRING", "TRANSFORM", "POINT")
_SUFFIXES = {"measured_cp": "pose", "setpoint_cp": "setpoint", "measured_cf": "force"}
_CARTESIAN_COMMANDS = {"move": "move_cp", "servo": "interpolate_cp"}  # a dragged transform is slow and irregular
_MAX_PREFIX_LENGTH = codec.MAX_NAME_BYTES - len("_setpoint")
_SHAPE_PERIOD_NS = 33_000_000


class IgtlMessages:
    """A message's device name is `PREFIX_SUFFIX`, where the prefix is the name in the rig if that fits."""

    def __init__(self, devices: Sequence[BridgedDevice], convert_to_unix_ns: Callable[[float], int]) -> None:
        self._convert_to_unix_ns = convert_to_unix_ns
        self._prefixes = _shorten_names([device.name for device in devices])
        self._robots = {self._prefixes[device.name]: device for device in devices if device.config.is_robot}
        self._message_names = {
            device: {
                quantity: f"{self._prefixes[device.name]}_{_SUFFIXES.get(quantity, quantity)}"
                for quantity in device.quantities
                if quantity in _SUFFIXES or quantity in device.interface.marker_queries
            }
            for device in devices
        }
        self._shape_due_ns = dict.fromkeys(self._robots.values(), 0)
        for robot in self._robots.values():  # compiles any kernel before a peer waits for it
            record = np.ones(1, robot.record_dtype)[0]
            robot.display.compute_outline(record)

    def list_names(self, device: BridgedDevice) -> list[str]:
        suffixes = ("shape", "state") if device.config.is_robot else ()
        return [*self._message_names[device].values(), *(f"{self._prefixes[device.name]}_{end}" for end in suffixes)]

    def encode_records(self, device: BridgedDevice, records: NDArray[Any]) -> Iterator[bytes]:
        """Nothing is sent for an invalid sample, since header version 1 cannot mark one."""
        names = self._message_names[device]
        for quantity, reply in device.decode_samples(records, names):
            if reply is None:
                continue
            unix_ns = self._convert_to_unix_ns(reply.stamp_s)
            if quantity == "measured_cf":
                yield codec.encode_wrench(names[quantity], unix_ns, reply.force, reply.torque)
            elif world_pose := device.convert_to_world(reply):
                yield codec.encode_transform(names[quantity], unix_ns, *world_pose)

    def encode_shape(self, device: BridgedDevice, record: Any) -> bytes:
        """Return a robot's outline if one is due, and otherwise empty bytes."""
        now_ns = int(record["now_ns"])
        if now_ns < self._shape_due_ns.get(device, math.inf):
            return b""
        self._shape_due_ns[device] = now_ns + _SHAPE_PERIOD_NS
        outline = device.display.compute_outline(record)
        if not (outline and np.isfinite(outline.points_m).all()):
            return b""
        name = f"{self._prefixes[device.name]}_shape"
        return codec.encode_polyline(name, self._convert_to_unix_ns(now_ns / 1e9), outline.points_m)

    def describe_states(self, status: Status) -> dict[str, str]:
        """Return the text of each robot's state message, by the message's name."""
        return {f"{prefix}_state": status.robots[robot.name].state for prefix, robot in self._robots.items()}

    def is_command(self, type_name: str, device_name: str) -> bool:
        return type_name in COMMAND_TYPES and device_name.rpartition("_")[2] in ("command", *_CARTESIAN_COMMANDS)

    def decode_command(self, message: codec.Message) -> Command:
        """Raises `ValueError`, naming the cause, for a message that is not a valid command."""
        prefix, _, suffix = message.device_name.rpartition("_")
        if not (robot := self._robots.get(prefix)):
            raise InputError(f"no robot is called {prefix!r}; choose from {', '.join(self._robots)}")
        if (suffix == "command") != (message.type_name == "STRING"):
            raise InputError(f"expected a {'STRING' if suffix == 'command' else 'TRANSFORM or POINT'} message")
        if message.type_name == "STRING":
            return _parse_command(robot, codec.decode_string(message))
        if message.type_name == "POINT":
            values = robot.convert_from_world(codec.decode_point(message), None)
        elif transform := codec.decode_transform(message):
            values = robot.convert_from_world(transform[0], Rotation.from_matrix(transform[1]))
        else:
            raise InputError("the transform is the identity, not finite, or marked as invalid")
        return Command(robot.name, _CARTESIAN_COMMANDS[suffix], values)


def _shorten_names(names: Sequence[str]) -> dict[str, str]:
    prefixes = {name: name for name in names}
    for number, name in enumerate(sorted(name for name in names if len(name) > _MAX_PREFIX_LENGTH), start=1):
        suffix = f"~{number}"
        prefixes[name] = name[: _MAX_PREFIX_LENGTH - len(suffix)] + suffix
    return prefixes


def _parse_command(robot: BridgedDevice, text: str) -> Command:
    robot_name = robot.name
    name, *words = text.split() or [""]
    if name == "follow" and robot.can_follow:
        return parse_follow_command(robot_name, " ".join(words))
    if name in STATE_COMMANDS and not words:
        return Command(robot_name, name)
    if name in GOAL_COMMANDS or name in STREAM_COMMANDS:
        return Command(robot_name, name, [float(word) for word in words])
    raise InputError(
        f"{text[:100]!r} is not a command; send one of {', '.join(STATE_COMMANDS + ('follow',) * robot.can_follow)}, "
        f"or one of {', '.join(GOAL_COMMANDS + STREAM_COMMANDS)} followed by numbers"
    )
