"""What the drivers of sensors that another program serves have in common: one quantity, and its timestamps."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, model_validator

from ...configs.section import Section
from ...models.kernel import Array
from ..driver import Setup
from ..records import allocate_record
from ..sensor import Sensor, SensorReading
from .device_clock import DEVICE_CLOCK, DeviceClock, estimate_delay_ns


class RemoteSensorSettings(Section):
    latency_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The shortest time from a measurement to its arrival. Stamps are moved back by this much."""

    @model_validator(mode="after")
    def _check_single_quantity(self, info: ValidationInfo) -> Self:
        assert info.context
        if len(set(info.context["device"].measures)) > 1:
            raise ValueError("a pose and a force arrive with different stamps, so give each a sensor table of its own")
        return self


class RemoteSensor(Sensor):
    """The sender's clock may have any offset, so its stamps only remove the jitter of transport and polling."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._measures_force = "force" in setup.config.measures
        self._latency_ns = round(setup.settings.latency_s * 1e9)
        self._clock: DeviceClock = allocate_record(DEVICE_CLOCK)[0]
        self._source_ns = 0
        estimate_delay_ns(allocate_record(DEVICE_CLOCK)[0], 0, 0)  # compiles the kernel

    def _store_sample(
        self, reading: SensorReading, arrival_ns: int, source_ns: int, values: Sequence[float] | Array
    ) -> None:
        """`values` is a position and a quaternion, or a force and a torque. `source_ns` is the sender's stamp, or 0.

        A sample that repeats the sender's last stamp is not new, and is ignored.
        """
        delay_ns = 0
        if source_ns:
            if source_ns == self._source_ns:
                return
            delay_ns = estimate_delay_ns(self._clock, arrival_ns, source_ns // 10**6)
        self._source_ns = source_ns
        reading["stamp_ns"] = max(reading["stamp_ns"] + 1, arrival_ns - delay_ns - self._latency_ns)
        if self._measures_force:
            reading["force_n"] = values[:3]
            reading["torque_nm"] = values[3:]
        else:
            reading["position_m"] = values[:3]
            reading["attitude"] = values[3:]
