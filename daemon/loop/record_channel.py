"""A loop's record, and the rings that it is copied from and to: topics, path segments, and the loop's own."""

from ...configs.device import DeviceConfig
from ...hal.records import allocate_record, get_field_slice, get_field_view
from ...hal.ring import Rings
from ..ipc.loop_rings import LoopRings
from ..ipc.subscriptions import TopicReader, get_topic_ring_name
from .spec import LoopSpec
from .trajectory import TrajectoryReader
from .trajectory_preview import PreviewingTrajectoryReader


class RecordChannel:
    """Fields that every tick accesses have memory views, since a NumPy field access takes as long as a short kernel."""

    def __init__(self, config: DeviceConfig, spec: LoopSpec, rings: Rings) -> None:
        loop_rings = LoopRings.select(rings, config.loop_name)
        self._dtype = spec.record_dtype
        field_names = spec.record_dtype.names or ()
        self.record, self.record_bytes = allocate_record(spec.record_dtype)
        self.ring = loop_rings.records
        self.busy = get_field_view(self.record, "busy")
        self.compute_ns = get_field_view(self.record, "compute_ns")
        self.publications = [
            (rings[get_topic_ring_name(config, topic)], self._get_field_bytes(topic)) for topic in spec.published_topics
        ]
        self.topic_readers = []
        for subscription in spec.subscriptions:
            reader = TopicReader(subscription, rings, spec.record_dtype, self.record_bytes)
            if subscription.publisher:
                self.topic_readers.append(reader)
        if "setpoint" in field_names:
            self.setpoint_bytes = self._get_field_bytes("setpoint")
        if "segment" in field_names:
            arguments = loop_rings.path, self.record, self._get_field_bytes("segment")
            self.trajectory_reader = (
                PreviewingTrajectoryReader(*arguments, spec.preview_interval_s)
                if spec.preview_interval_s
                else TrajectoryReader(*arguments)
            )

    def restore_last_command(self) -> None:
        """Replace a partly computed `command` with the last that passed the limits."""
        if last_record_bytes := self.ring.read_latest():
            command_slice = get_field_slice(self._dtype, "command")
            self.record_bytes[command_slice] = last_record_bytes[command_slice]

    def _get_field_bytes(self, name: str) -> memoryview:
        return self.record_bytes[get_field_slice(self._dtype, name)]
