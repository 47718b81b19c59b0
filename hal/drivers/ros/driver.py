"""A sensor that a ROS 2 topic streams."""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ...driver import Fault, Setup
from ...sensor import SensorReading
from ..remote_sensor import RemoteSensor, RemoteSensorSettings
from ..wires import required
from .process import DEFAULT_PYTHON, START_TIMEOUT_S, RosNodeError, RosNodeProcess

_FIRST_MESSAGE_TIMEOUT_S = 5.0


class RosSettings(RemoteSensorSettings):
    """A sensor that a ROS 2 topic streams."""

    topic: Annotated[str, Field(pattern=r"^(/[A-Za-z_][A-Za-z0-9_]*)+$")] | None = None
    """The topic's full name, such as "/ndi/probe/measured_cp"."""
    python: str = DEFAULT_PYTHON
    """The Python that has rclpy, or a script that sources ROS and then runs it."""
    network: bool = False
    """Discover publishers on other machines, as ROS's environment variables allow."""


class RosSensor(RemoteSensor):
    SETTINGS = RosSettings
    slow_s = START_TIMEOUT_S + _FIRST_MESSAGE_TIMEOUT_S + 5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings: RosSettings = setup.settings
        self._node: RosNodeProcess | None = None

    def open(self) -> None:
        """Wait for the first message, since discovery takes longer than the loop's timeout."""
        settings = self._settings
        key = self.setup.config.settings_key
        topic = required(settings.topic, f"{key}.topic")
        with self._convert_errors():
            node_name = f"steadyhand_{self.setup.device.replace('-', '_')}"
            sensor_topics = {topic: self.setup.config.measures[0]}
            self._node = RosNodeProcess(settings.python, node_name, settings.network, sensor_topics=sensor_topics)
            deadline_s = time.monotonic() + _FIRST_MESSAGE_TIMEOUT_S
            while not self._receive_messages(0.1):
                if time.monotonic() > deadline_s:
                    raise Fault(
                        f"no message arrived on {topic} within {_FIRST_MESSAGE_TIMEOUT_S:g} s",
                        f"Check {key}.topic and ROS_DOMAIN_ID, and set {key}.network if the publisher is on another "
                        "machine. Then enable.",
                    )

    def read(self, now_ns: int, reading: SensorReading) -> None:
        with self._convert_errors():
            messages = self._receive_messages(0.0)
        for fields in messages:
            values = fields["values"]
            if len(values) == 3:  # a point has no attitude
                values += [0.0] * 4
            self._store_sample(reading, min(now_ns, fields["arrival_ns"]), fields["stamp_ns"], values)

    def close(self) -> None:
        if self._node:
            self._node.close()
        self._node = None

    def explain_silence(self) -> Fault:
        return Fault(
            f"{self._settings.topic} has stopped sending new samples",
            f"Check its publisher, and that {self.setup.device}.rate_hz is not far above its rate. Then enable.",
        )

    def _receive_messages(self, timeout_s: float) -> list[dict[str, Any]]:
        assert self._node
        return [event[2] for event in self._node.receive_events(timeout_s) if event[0] == "message"]

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except RosNodeError as error:
            raise Fault(
                str(error),
                f"Check [{self.setup.config.settings_key}], and start the daemon in a shell that has sourced ROS.",
            ) from None
