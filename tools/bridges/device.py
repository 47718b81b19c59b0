"""One device as a bridge publishes it: the replies to its kind's queries, computed from each tick's record."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ...configs.device import DeviceConfig
from ...configs.errors import InputError
from ...configs.kinds import load_kind
from ...configs.rig import Rig
from ...daemon.api.messages import PoseReply
from ...daemon.api.robots import FollowingHandle
from ...daemon.ipc.errors import REQUEST_ERRORS
from ...daemon.kinds.display import DeviceDisplay
from ...daemon.kinds.interface import BasePose, DeviceInterface
from ...daemon.loop.spec import LoopSpec
from ...hal.records import make_field_reader
from ...models.kernel import Array

_IDENTITY = np.eye(3).tolist()


class Sample(NamedTuple):
    quantity: str
    """The name of a query, such as `measured_cp`, or of a marker."""
    reply: Any
    """None while the quantity is invalid, as for a lost sensor."""


class BridgedDevice:
    def __init__(self, rig: Rig, config: DeviceConfig) -> None:
        kind = load_kind(config.kind)
        spec: LoopSpec = kind.make_loop_spec(rig, config)
        self.config = config
        self.name = config.name
        self.record_dtype = spec.record_dtype
        self.display: DeviceDisplay = kind.make_display(rig, config)
        joint_count = 0
        if query := spec.queries.get("measured_js"):
            fields = make_field_reader(spec.record_dtype, query.fields)(bytes(spec.record_dtype.itemsize))
            joint_count = len(query.make_response(*fields).position)
        self.interface: DeviceInterface = kind.describe_interface(rig, config, joint_count)
        self.joint_names = list(self.interface.joint_names) or [
            f"{self.name}_joint_{number}" for number in range(1, joint_count + 1)
        ]
        self._decoders = {
            quantity: (make_field_reader(spec.record_dtype, query.fields), query.make_response)
            for quantity, query in {**spec.queries, **self.interface.marker_queries}.items()
        }
        self.quantities = tuple(self._decoders)
        self._last_stamps_s: dict[str, float] = {}
        self.can_follow = issubclass(kind.HANDLE, FollowingHandle)
        self.carrier_name: str | None = kind.get_carrier_name(config)
        self.base: BasePose | None = BasePose(np.zeros(3), np.eye(3))
        """At the record that was decoded last. None while a carried device's is unknown."""
        if self.interface.locate_base:
            self.base = self.interface.locate_base(np.zeros(1, spec.record_dtype)[0])

    def decode_samples(self, records: NDArray[Any], quantities: Iterable[str]) -> Iterator[Sample]:
        """Yield `quantities` for each of `records`, omitting a measurement that an earlier record already had."""
        is_force_controlled = self.interface.is_force_controlled
        for record in records:
            if self.carrier_name and self.interface.locate_base:
                self.base = self.interface.locate_base(record)
            payload = record.tobytes()
            for quantity in quantities:
                reply = self._decode_reply(quantity, payload)
                if reply is None or (quantity == "setpoint_cp" and is_force_controlled and is_force_controlled(record)):
                    yield Sample(quantity, None)
                elif reply.stamp_s != self._last_stamps_s.get(quantity):
                    self._last_stamps_s[quantity] = reply.stamp_s
                    yield Sample(quantity, reply)

    def convert_to_world(self, pose: PoseReply) -> tuple[list[float], list[list[float]]] | None:
        """Return the position and rotation of one of this device's poses in the world frame, if that is known."""
        if not self.interface.locate_base:
            return pose.position, pose.rotation
        if not (base := self.base):
            return None
        return (base.rotation @ pose.position + base.position_m).tolist(), (base.rotation @ pose.rotation).tolist()

    def convert_from_world(self, position_m: Array, rotation: Rotation | None) -> list[float]:
        """Return the values of a Cartesian command for a pose in the world frame."""
        if not (base := self.base):
            raise InputError(f"the pose of {self.carrier_name}, which carries {self.name}, is unknown")
        if rotation is not None:
            rotation = Rotation.from_matrix(base.rotation.T) * rotation
        return self.build_goal((base.rotation.T @ (position_m - base.position_m)).tolist(), rotation)

    def build_goal(self, position_m: Sequence[float], rotation: Rotation | None) -> list[float]:
        """Return the values of a Cartesian command for a pose in this device's own frame."""
        has_attitude = rotation is not None and self.interface.accepts_attitude
        return [*position_m, *(rotation.as_rotvec().tolist() if rotation is not None and has_attitude else ())]

    def _decode_reply(self, quantity: str, payload: bytes) -> Any:
        read_fields, make_response = self._decoders[quantity]
        fields = read_fields(payload)
        if not fields[0]:  # as in the supervisor: a stamp of 0, or a validity flag
            return None
        try:
            reply = make_response(*fields)
        except REQUEST_ERRORS:
            return None
        if isinstance(reply, PoseReply):
            if not math.isfinite(sum(reply.position)):
                return None
            if math.isnan(reply.rotation[0][0]):  # neither protocol has a pose without a rotation
                reply.rotation = _IDENTITY
        return reply
