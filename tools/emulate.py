"""Emulators, each in a process of its own."""

import contextlib
import dataclasses
import os
import select
import signal
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Self

from ..configs.camera import Camera
from ..configs.drivers import DEFAULT_DRIVER, DRIVERS
from ..configs.errors import InputError
from ..configs.kinds import KINDS, load_kind
from ..configs.plugins import describe_exception
from ..configs.rig import Rig
from ..daemon.loop.spec import make_schedule
from ..daemon.supervisor.ring_registry import make_rings
from ..daemon.system import child_process, realtime
from ..hal.driver import Setup
from ..hal.emulators.base import Emulator, load_emulator_class
from ..hal.emulators.static_truth import make_static_truth_rings
from ..hal.ring import Rings

_START_TIMEOUT_S = 180.0  # kernels may have to be compiled
_RESPONSE_TIMEOUT_S = 10.0
_KIND_BY_DRIVER = {driver: kind for kind, drivers in DRIVERS.items() for driver in drivers if driver != DEFAULT_DRIVER}


class EmulatorProcess:
    """Starts on construction, and is ready after `__enter__`. It exits on `__exit__`, or when this process dies."""

    rig: Rig
    """The rig, with this emulator's address filled in."""
    settings: dict[str, Any]
    """The dotted keys that were filled in."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.failures = load_emulator_class(setup.config).FAILURES
        hand_name = setup.config.qualify_name("hand")
        rings = {name: ring for name, ring in setup.rings.items() if name == hand_name or name.startswith("truth/")}
        self._pipe, child_pipe = child_process.get_fork_context().Pipe()
        self._child = child_process.ChildProcess(_run_emulator, dataclasses.replace(setup, rings=rings), child_pipe)
        child_pipe.close()

    def __enter__(self) -> Self:
        try:
            self.settings = {
                f"{self._setup.device}.{key}": value for key, value in self._receive_response(_START_TIMEOUT_S).items()
            }
            self.rig = self._setup.rig.copy_with_settings(self.settings)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def fail(self, kind: str | None) -> None:
        """Inject the failure `kind`, one of `failures`. None clears it."""
        if kind is not None and kind not in self.failures:
            raise InputError(f"no failure is called {kind!r}; choose from {', '.join(self.failures)}")
        with contextlib.suppress(ConnectionError):  # `_receive_response` then raises
            self._pipe.send(kind)
        self._receive_response(_RESPONSE_TIMEOUT_S)

    def wait_for_exit(self) -> None:
        """Block until the emulator's process exits."""
        self._pipe.poll(None)

    def close(self) -> None:
        self._pipe.close()
        self._child.wait_or_kill(1.0)

    def _receive_response(self, timeout_s: float) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            if self._pipe.poll(timeout_s):
                if isinstance(response := self._pipe.recv(), InputError):
                    raise response
                return response
        raise InputError(f"the emulator of {self._setup.device} has stopped, or does not answer")


@contextlib.contextmanager
def run_emulators(rig: Rig, rings: Rings, seed: int = 0) -> Iterator[Rig]:
    """Run an emulator for each device that has `emulate`, and yield the rig with their addresses."""
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(contextlib.closing(EmulatorProcess(Setup(rig, name, rings, seed))))
            for name, device in rig.get_devices().items()
            if device.emulate and not device.is_simulated
        ]
        ready_processes = map(stack.enter_context, processes)
        yield rig.copy_with_settings(
            {key: value for process in ready_processes for key, value in process.settings.items()}
        )


def _run_emulator(setup: Setup, pipe: Connection) -> None:
    # Ctrl-C signals the whole process group, and the daemon needs its devices until they are in their safe states.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    realtime.set_process_name(f"emu-{setup.device}")
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has closed its end, or died
        try:
            emulator = load_emulator_class(setup.config)(setup)
        except InputError as error:
            pipe.send(error)
            return
        except Exception as error:  # a lab's emulator may raise anything
            pipe.send(
                InputError(f"{setup.device}.emulate: constructing the emulator raised {describe_exception(error)}")
            )
            return
        with contextlib.closing(emulator):
            emulator.serve(time.monotonic_ns())
            cores = os.sched_getaffinity(0)
            schedule = make_schedule(setup.rig, setup.config.loop_name)
            realtime.configure_realtime(schedule, setup.rig.daemon.realtime)
            # The motor emulator shares its loop's core, so that a stall of that core is not mistaken for a motor
            # timeout. The others use any core: on the core of four loops, they would delay the camera's after a stall.
            if schedule.spinning_index is None:
                os.sched_setaffinity(0, cores)
            pipe.send(emulator.settings)
            _serve_requests(emulator, pipe)


def _serve_requests(emulator: Emulator, pipe: Connection) -> None:
    request_fd = pipe.fileno()
    now_ns = time.monotonic_ns
    while True:
        wake_ns = emulator.serve(now_ns())
        realtime.collect_garbage(0)
        # Unlike poll and epoll, select takes its timeout in microseconds.
        if request_fd in select.select([request_fd, *emulator.readers()], (), (), max(0, wake_ns - now_ns()) * 1e-9)[0]:
            emulator.fail(pipe.recv())
            pipe.send(None)


def make_emulator_setup(rig: Rig, rig_name: str, target: str, device_name: str | None) -> Setup:
    """Return the setup of one emulator that runs without a daemon. The arguments are those of `steadyhand emulate`."""
    name = _select_device_name(rig, target, device_name)
    driver_setting = {f"{name}.driver": target} if target in _KIND_BY_DRIVER and target != name else {}
    rig = rig.copy_with_settings({**driver_setting, f"{name}.emulate": True}, rig_name)
    config = rig.get_devices()[name]
    rings = make_static_truth_rings(rig) if isinstance(config, Camera) else make_rings(rig)
    return Setup(rig, name, rings)


def _select_device_name(rig: Rig, target: str, device_name: str | None) -> str:
    """`target` is a device's name, a built-in driver or a kind. For a kind that `rig` lacks, return a new name."""
    if target in rig.get_devices() and device_name in (None, target):
        return target
    kind_name = _KIND_BY_DRIVER.get(target, target)
    if kind_name not in KINDS:
        choices = ", ".join([*_KIND_BY_DRIVER, *rig.get_devices()])
        raise InputError(f"{target!r} is neither a built-in driver nor a device of the rig; choose from {choices}")
    config = rig.select_device(load_kind(kind_name).TABLE, device_name, "--device")
    return config.name if config else kind_name
