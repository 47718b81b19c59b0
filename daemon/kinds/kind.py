"""What a kind of device declares. The runner, supervisor, recorder and tools know a device only through this.

A kind is a directory here whose `kind.py` subclasses `Kind`, and one line in `configs/kinds.py`. Clients import that
module, so it imports the kind's other modules, which load numba, inside the methods that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ...configs.device import DeviceConfig
from ...configs.rig import Rig
from ..api.robots import DeviceHandle
from .display import DeviceDisplay, SignalPlot
from .interface import DeviceInterface

if TYPE_CHECKING:
    from ..loop.spec import LoopSpec
    from ..scoring.device_report import DeviceReport
    from ..supervisor.extension import SupervisorExtension
    from .replay import ReplayHooks


class Kind(ABC):
    """A subclass is never instantiated. Its docstring describes its table in the rig reference."""

    TABLE: ClassVar[type[DeviceConfig]]
    """Validates a device's table. Each method's `config` is an instance of it."""
    DRIVER_BASE: ClassVar[str]
    """The class that its drivers subclass, as an error message names it."""
    HANDLE: ClassVar[type[DeviceHandle]] = DeviceHandle
    """What `lab["name"]` returns."""
    IS_ROBOT: ClassVar[bool] = False
    """A robot has a state, an owner and goals. Any other device shares the state of a robot."""
    LOOP_NAME: ClassVar[str | None] = None
    """Set if a rig has at most one such device. Otherwise a loop has the name of its device."""
    PRIORITY: ClassVar[int] = 50
    """Of its loop under SCHED_FIFO, from 31 to 80. A faster loop has a higher one."""
    SPINS: ClassVar[bool] = False
    """While powered, its loop spins before each deadline, on a reserved core."""

    @staticmethod
    @abstractmethod
    def make_loop_spec(rig: Rig, config: Any) -> LoopSpec:
        """Return the loop's record, step, topics, queries and status."""

    @staticmethod  # noqa: B027
    def check_rig(rig: Rig, config: Any) -> None:
        """Raise `ValueError`, naming the key, if `config` does not fit the other devices of `rig`."""

    @staticmethod
    def load_report() -> type[DeviceReport]:
        """Return the class that computes a device's errors, alerts and figures from a recording."""
        from ..scoring.device_report import DeviceReport

        return DeviceReport

    @staticmethod
    def get_robot_name(rig: Rig, config: Any) -> str:
        """Return the robot whose state the loop shares, and which a fault of the loop puts in FAULT."""
        if config.is_robot:
            return config.name
        return next(name for name, device in rig.get_devices().items() if device.is_robot)

    @staticmethod
    def get_carrier_name(config: Any) -> str | None:
        """Return the robot that carries this one. The two then have one owner, one stop and one fault response."""
        return None

    @staticmethod
    def compute_max_relax_duration_s(config: Any) -> float:
        """Return the longest time that the robot takes to release its pose. A shutdown waits for that."""
        return 0.0

    @staticmethod
    def list_plots(rig: Rig, config: Any) -> Sequence[SignalPlot]:
        """Return the signals that the dashboard and the report plot."""
        return ()

    @staticmethod
    def make_display(rig: Rig, config: Any) -> DeviceDisplay:
        """Return the device's outline, live plots and controls, for one page of the dashboard."""
        return DeviceDisplay(rig, config)

    @staticmethod
    def describe_interface(rig: Rig, config: Any, joint_count: int) -> DeviceInterface:
        """Return the names and frames that the bridges use. `joint_count` is that of `measured_js`, or 0."""
        return DeviceInterface()

    @staticmethod
    def load_replay_hooks() -> type[ReplayHooks[Any]]:
        """Return the class that tells the recorder and replay about this kind's files, code and inputs."""
        from .replay import ReplayHooks

        return ReplayHooks

    @staticmethod
    def load_extension() -> type[SupervisorExtension] | None:
        """Return the class that handles this kind's own requests in the supervisor, if it has any."""
        return None
