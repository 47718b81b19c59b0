"""The table of a sensor that measures a pose, a force or both."""

from typing import Annotated, Literal

from pydantic import Field

from .device import DeviceConfig
from .section import Section, Vector3


class SensorSimConfig(Section):
    latency_s: Annotated[float, Field(ge=0, le=0.5)] = 0.01
    """From a measurement to its delivery."""
    position_m: Vector3 = (0.0, 0.0, 0.0)
    """Where a sensor that is attached to no robot rests, in the world frame."""
    position_noise_m: Annotated[float, Field(ge=0, le=0.01)] = 0.0001
    """RMS, on each axis."""
    attitude_noise_rad: Annotated[float, Field(ge=0, le=0.1)] = 0.001
    """RMS, about each axis."""
    force_n: Vector3 = (0.0, 0.0, 0.0)
    """A constant true force."""
    bias_n: Vector3 = (0.0, 0.0, 0.0)
    """The force that it reads with no load."""
    tool_mass_kg: Annotated[float, Field(ge=0, le=20)] | None = None
    """The tool's true mass, if it differs from the sensor's `tool_mass_kg`."""
    force_noise_n: Annotated[float, Field(ge=0, le=10)] = 0.005
    """RMS, on each axis."""
    torque_noise_nm: Annotated[float, Field(ge=0, le=1)] = 0.0001
    """RMS, about each axis."""


class SensorConfig(DeviceConfig):
    KIND = "sensor"

    rate_hz: Annotated[float, Field(ge=1, le=5000)] = 100.0
    """Samples a second."""
    measures: Annotated[tuple[Literal["pose", "force"], ...], Field(min_length=1, max_length=2)] = ("pose",)
    """What it measures. A force comes with a torque, which is zero if the sensor has three axes."""
    attached_to: str | None = None
    """The name of the robot that carries it at its marker's position. A fault of the sensor stops that robot."""
    base_position_m: Vector3 = (0.0, 0.0, 0.0)
    """The origin of the frame in which the driver returns poses, in the world frame."""
    base_rpy_rad: Vector3 = (0.0, 0.0, 0.0)
    """That frame's roll, pitch and yaw."""
    mount_rpy_rad: Vector3 = (0.0, 0.0, 0.0)
    """The roll, pitch and yaw of a force sensor's frame in the flange's frame of its arm."""
    tool_mass_kg: Annotated[float, Field(ge=0, le=20)] = 0.0
    """The mass that a force sensor on an arm carries. Its weight is subtracted at every attitude."""
    tool_centre_m: Vector3 = (0.0, 0.0, 0.0)
    """The centre of that mass, in the sensor's frame."""
    frozen_timeout_s: Annotated[float, Field(ge=0.005, le=1)] = 0.04
    """A force sensor on an arm is frozen if its force is exactly constant for this long, and for three periods."""
    max_zero_spread_n: Annotated[float, Field(gt=0, le=10)] = 0.05
    """Zeroing is refused while the force varies by more than this, RMS. It must exceed the sensor's noise."""
    max_zero_shift_n: Annotated[float, Field(gt=0, le=10)] = 0.2
    """Zeroing again needs confirmation if it would change the bias by more than this."""
    sim: SensorSimConfig = SensorSimConfig()
    """The simulated sensor."""
