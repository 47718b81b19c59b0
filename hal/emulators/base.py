"""The emulator interface.

A module exports the class as `emulator`: for a built-in driver, the one here with its name, and for a lab's, its own.
"""

import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from ...configs.device import DeviceConfig
from ...configs.drivers import is_built_in_driver, load_driver_class
from ...configs.errors import InputError
from ..driver import Setup


class Emulator(ABC):
    """The device side of a real driver's protocol. It has no thread and never blocks: its host calls `serve`."""

    FAILURES: ClassVar[tuple[str, ...]] = ()

    settings: dict[str, Any]
    """The driver's connection settings, as dotted keys under the device's table. Set by the constructor."""

    def __init__(self, setup: Setup) -> None:
        """Open the pty or local sockets, and compile the kernels."""
        self.setup = setup

    def readers(self) -> Sequence[int]:
        """Return the file descriptors on whose input the host should call `serve`."""
        return ()

    @abstractmethod
    def serve(self, now_ns: int) -> int:
        """Process input, advance the plant, send the output that is due, and return the time of the next call."""

    @abstractmethod
    def fail(self, kind: str | None) -> None:
        """Inject `kind`, one of `FAILURES`. None removes the cause of the current failure."""

    @abstractmethod
    def close(self) -> None: ...


def load_emulator_class(config: DeviceConfig) -> type[Emulator]:
    module: object
    if not is_built_in_driver(config.kind, config.driver):
        module = sys.modules[load_driver_class(config.kind, config.driver).__module__]
    elif importlib.util.find_spec(f".{config.driver}", __package__):
        module = importlib.import_module(f".{config.driver}", __package__)
    else:
        module = None
    emulator_class = getattr(module, "emulator", None)
    if not (isinstance(emulator_class, type) and issubclass(emulator_class, Emulator)):
        raise InputError(f"{config.name}.driver: {config.driver} has no emulator")
    return emulator_class
