"""The interface of every driver, whether its device is real, emulated or simulated."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ..configs.drivers import load_driver_class
from ..configs.errors import InputError
from ..configs.plugins import describe_exception
from ..configs.rig import Rig
from ..configs.section import Section
from ..models.kernel import Record
from .ring import Rings


class Fault(Exception):
    """A device or step cannot continue. Its robot enters its safe state, and status shows `cause` and `remedy`."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class Finding(NamedTuple):
    """A result that `steadyhand check` reports for a device or the host."""

    level: Literal["ok", "warning", "error"]
    subject: str
    text: str
    fix: str = ""


@dataclass(frozen=True)
class Setup:
    """The argument of a driver's constructor."""

    rig: Rig
    device: str
    """The device's name, which is that of its table in the rig."""
    rings: Rings
    seed: int = 0

    @property
    def config(self) -> Any:
        """The device's table, as an instance of its kind's subclass of `DeviceConfig`."""
        return self.rig.get_devices()[self.device]

    @property
    def settings(self) -> Any:
        """The driver's own table, as an instance of its `SETTINGS`."""
        return self.config.load_driver_settings()

    def generator(self) -> np.random.Generator:
        """Return a random generator seeded by the device's name, so that adding a device changes no other's noise."""
        return np.random.default_rng([self.seed, zlib.crc32(self.device.encode())])


class Driver(ABC):
    """Any method may raise `Fault`. The next `enable` is then preceded by `close` and `open` on the same object."""

    KINDS: ClassVar[tuple[str, ...]] = ()
    """The kinds of device that it can drive. Each kind's base class sets this."""
    SIMULATED: ClassVar[bool] = False
    """It reaches no hardware and takes the time from `now_ns` alone, so it runs on the virtual clock, uncalibrated."""
    SETTINGS: ClassVar[type[Section]] = Section
    """A real driver's table in the rig. Its docstrings appear in `steadyhand init` and `reference`."""
    SETTLE_TIMEOUT_S: ClassVar[float] = 3.0
    """How long a loop that is ending waits for the safe state, unless the rig's robot needs longer to relax."""
    SAFE_STATE_IS_INTERRUPTIBLE: ClassVar[bool] = False
    """The safe state moves so slowly that `enable` may take over at any point of it."""
    has_motor_fault = False
    """Set while a motor cannot be relied on. After a fault, the robot then relaxes in place of holding its pose."""
    address: str | None = None
    """Where a real device is reached. Set by the constructor: a second daemon is refused the same address."""
    identity: str | None = None
    """Identifies the physical device, once open. A calibration must match it. None if no calibration is needed."""
    next_sample_ns: int | None = None
    """A device with a clock of its own sets, in `read`, when to read again. Otherwise the loop's rate decides."""
    slow_s: float = 5.0
    """The longest that `open`, `enable`, `service` or `close` may block."""

    @classmethod
    def get_properties(cls, config: Any) -> dict[str, Any]:
        """Return what steps and tools need to know of this driver, as plain values.

        The rig keeps them in `driver_properties`, so that replaying a recording need not import a lab's driver.
        """
        return {"simulated": cls.SIMULATED}

    def __init__(self, setup: Setup) -> None:
        """Must not access the device, and must compile every kernel that the driver uses."""
        self.setup = setup

    @property
    def wrapped_driver(self) -> Driver:
        """The driver that the rig names: this one, unless this one only processes another's readings."""
        return self

    @abstractmethod
    def open(self) -> None:
        """Connect, and power nothing."""

    @abstractmethod
    def enable(self) -> None:
        """Power the device so that it holds where it is. It may already be powered, in its safe state."""

    @abstractmethod
    def read(self, now_ns: int, reading: Record) -> None:
        """Copy the latest sample to `reading`, without blocking. With no new sample, leave `stamp_ns` unchanged."""

    @abstractmethod
    def write(self, now_ns: int, command: Record) -> None:
        """Send a command that has passed the limit stage."""

    @abstractmethod
    def safe(self, now_ns: int, command: Record, first: bool) -> bool:
        """Take one tick toward the safe state, or stay in it, and return whether it is reached.

        Called on every tick in place of `write` once the device has been enabled and its robot no longer is.
        `command` holds the last command sent, and is updated to the one sent now.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnect, leaving the device as it is. Harmless when it is not open."""

    def resume_safe_state(self, reading: Record, command: Record) -> bool:
        """After `open` or `enable`, before any `write`: whether the device is still driven, and so needs `safe`.

        If it is, set `command` to what the device now has. One that holds still by itself needs nothing.
        """
        return False

    def explain_silence(self) -> Fault | None:
        """Called when readings are stale. Return a more specific fault, such as which motor does not respond."""
        return None

    def apply_tuned_rig(self, rig: Rig) -> None:  # noqa: B027
        """Called between two ticks after a `tune` of this loop. It must not block."""

    def service(self, action: str) -> None:
        """Run a confirmed maintenance `action` on a DISABLED device, such as releasing the Gluon."""
        raise InputError(f"the {self.setup.device} driver has no action {action!r}")


class PassiveDriver(Driver):
    """The driver of a device without actuators."""

    def enable(self) -> None:
        pass

    def write(self, now_ns: int, command: Record) -> None:
        pass

    def safe(self, now_ns: int, command: Record, first: bool) -> bool:
        return True


def make_driver(setup: Setup) -> Driver:
    config = setup.config
    try:
        return load_driver_class(config.kind, config.driver)(setup)
    except InputError:
        raise
    except Exception as error:  # a lab's driver may raise anything
        raise InputError(
            f"{config.name}.driver: constructing {config.driver} raised {describe_exception(error)}"
        ) from error
