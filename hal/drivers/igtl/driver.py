"""A sensor that an OpenIGTLink server, such as PlusServer, streams."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from ....configs.transport import Host, Port
from ....models.geometry import from_matrix
from ....models.kernel import Array
from ...driver import Fault, Setup
from ...sensor import SensorReading
from ..remote_sensor import RemoteSensor, RemoteSensorSettings
from ..wires import Link, Wires, required
from . import codec

_OPEN_TIMEOUT_NS = 2_000_000_000
_MAX_READS_PER_TICK = 128  # 2 MiB, since images may share the connection
_MAX_LISTED_STREAMS = 20
_LOST_POSE = (math.nan,) * 3 + (0.0,) * 4


class IgtlSettings(RemoteSensorSettings):
    """A sensor that an OpenIGTLink server streams."""

    host: Host | None = None
    """The server's IP address."""
    port: Port = 18944
    """Its port."""
    device_name: Annotated[str, Field(min_length=1)] | None = None
    """The device name of the messages to read, such as "StylusToTracker"."""


class IgtlSensor(RemoteSensor):
    SETTINGS = IgtlSettings

    def __init__(self, setup: Setup, wires: Wires | None = None) -> None:
        super().__init__(setup)
        self._settings: IgtlSettings = setup.settings
        self._wires = wires or Wires()
        self._link: Link | None = None
        # A sender truncates a long name to fit the header.
        self._device_name = (self._settings.device_name or "")[: codec.MAX_NAME_BYTES]
        self._type_names = ("TRANSFORM", "SENSOR" if self._measures_force else "POSITION")
        self._lost_after_ns = round(0.05e9 + 1.5e9 / setup.config.rate_hz)  # half of the loop's timeout
        self._stream_names: set[str] = set()
        self._parser = codec.MessageParser(self._select_message)
        self._last_message_ns = 0
        from_matrix(np.eye(3))  # compiles the kernel

    def open(self) -> None:
        """Wait for the first message, so that a misspelt name is a fault rather than a pose that is always lost."""
        key = self.setup.config.settings_key
        host = required(self._settings.host, f"{key}.host")
        required(self._settings.device_name, f"{key}.device_name")
        self._link = self._wires.tcp(host, self._settings.port)
        self._parser = codec.MessageParser(self._select_message)
        self._stream_names.clear()
        clock = self._wires.clock
        deadline_ns = clock.now_ns() + _OPEN_TIMEOUT_NS
        while not self._decode_samples(self._link.receive(0.05)):
            if clock.now_ns() > deadline_ns:
                raise Fault(
                    f"{host}:{self._settings.port} sent no {' or '.join(self._type_names)} called "
                    f"{self._device_name!r}; it sent {', '.join(sorted(self._stream_names)) or 'nothing'}",
                    f"Check {key}.device_name, and that the tracker detects the sensor, then enable.",
                )
        self._last_message_ns = clock.now_ns()

    def read(self, now_ns: int, reading: SensorReading) -> None:
        assert self._link
        is_server_active = False
        for _ in range(_MAX_READS_PER_TICK):
            if not (data := self._link.receive()):
                break
            is_server_active = True
            for source_ns, values in self._decode_samples(data):
                self._last_message_ns = now_ns
                if values is not None:
                    self._store_sample(reading, now_ns, source_ns, values)
                elif not self._measures_force:
                    self._store_sample(reading, now_ns, 0, _LOST_POSE)
        # By default, PLUS omits a tool that it has lost and continues with the others.
        if is_server_active and not self._measures_force and now_ns - self._last_message_ns > self._lost_after_ns:
            self._store_sample(reading, now_ns, 0, _LOST_POSE)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def explain_silence(self) -> Fault:
        return Fault(
            f"{self._settings.host}:{self._settings.port} has stopped sending new samples of {self._device_name!r}",
            f"Check the server, and that {self.setup.device}.rate_hz is not far above its rate. In PLUS, set "
            'SendValidTransformsOnly="false", so that a lost tool is still reported. Then enable.',
        )

    def _select_message(self, type_name: str, device_name: str) -> bool:
        if len(self._stream_names) < _MAX_LISTED_STREAMS:
            self._stream_names.add(f"{type_name} {device_name!r}")
        return device_name == self._device_name and type_name in self._type_names

    def _decode_samples(self, data: bytes) -> list[tuple[int, Sequence[float] | Array | None]]:
        """Return the sender's stamp and the values of the last message that `data` completes, if any."""
        try:
            messages = list(self._parser.parse(data))
            return [(message.stamp_ns, self._decode_values(message)) for message in messages[-1:]]
        except codec.ProtocolError as error:
            raise Fault(
                f"{self._settings.host}:{self._settings.port}: {error}",
                f"Check the server, and the keys of [{self.setup.config.settings_key}], then enable.",
            ) from None

    def _decode_values(self, message: codec.Message) -> Sequence[float] | Array | None:
        if message.type_name == "SENSOR":
            return codec.decode_wrench(message)
        if message.type_name == "POSITION":
            pose = codec.decode_position(message)
            return (*pose[0], *pose[1]) if pose else None
        if not (transform := codec.decode_transform(message)):
            return None
        translation, rotation = transform
        if self._measures_force:  # the translation's numbers, which the codec reads as mm, are newtons
            return (*(translation * 1e3), 0.0, 0.0, 0.0)
        return (*translation, *from_matrix(rotation))
