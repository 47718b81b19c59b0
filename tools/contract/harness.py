"""One device at a time, behind the daemon's own runner, so that every command passes the limit stage."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from ...configs.continuum import Continuum
from ...configs.rig import Rig
from ...daemon.ipc import loop_messages
from ...daemon.loop.environment import RunnerEnvironment
from ...daemon.loop.runner import LoopRunner
from ...daemon.supervisor.ring_registry import make_rings
from ...daemon.virtual import run_synchronously
from ...hal.clock import MonotonicClock, VirtualClock
from ...hal.driver import Setup
from ...hal.ring import Rings
from ...models.kernel import Array
from ..bring_up.joints import SpoolEncoders, compute_joint_angles_rad
from ..emulate import EmulatorProcess
from .cases import DriverCase

_WAIT_TIMEOUT_S = 30.0


class DriverHarness:
    def __init__(self, case: DriverCase, rig: Rig, rings: Rings, emulator: EmulatorProcess | None) -> None:
        self.config = case.config
        self.rings = rings
        self._emulator = emulator
        self._allow_motion = case.allow_motion
        self._loop_name = self.config.loop_name
        self.clock = VirtualClock() if self.config.is_simulated else MonotonicClock()
        environment = RunnerEnvironment(self.clock, lambda: None, run_synchronously, time.process_time_ns)
        self.runner = LoopRunner(rig, self._loop_name, rings, 0, environment)
        self.device = self.runner.device
        self.reading = self.runner.record["reading"]
        self.events: list[Any] = []
        self._event_cursor = 0
        self._disable_count = 0

    @property
    def faults(self) -> list[loop_messages.LoopFaulted]:
        return self.get_events(loop_messages.LoopFaulted)

    def open(self) -> None:
        self.runner.open(None, dict)
        self.wait_until(lambda: self.device.has_new_sample or self.faults)
        self.check_no_fault()

    def close(self) -> None:
        if not self.runner.deadline_ns:
            return
        self.runner.begin_shutdown()
        try:
            self.wait_until(lambda: self.device.is_settled, max(_WAIT_TIMEOUT_S, self.device.driver.SETTLE_TIMEOUT_S))
        finally:
            self.device.close()

    def check_no_fault(self) -> None:
        if self.faults:
            pytest.fail(f"{self.config.name} faulted: {self.faults[0].cause}. {self.faults[0].remedy}", pytrace=False)

    def run_tick(self) -> None:
        self.runner.tick(self.clock.sleep_until(self.runner.deadline_ns))
        messages, self._event_cursor, _ = self.rings[f"{self._loop_name}/events"].read_since(self._event_cursor, 100)
        self.events += map(loop_messages.decode_event, messages)

    def run_for(self, duration_s: float, should_stop: Callable[[], object] = lambda: False) -> bool:
        """Return whether `should_stop` ended the run."""
        end_ns = self.clock.now_ns() + round(duration_s * 1e9)
        while self.clock.now_ns() < end_ns:
            self.run_tick()
            if should_stop():
                return True
        return False

    def wait_until(self, condition: Callable[[], object], timeout_s: float = _WAIT_TIMEOUT_S) -> None:
        if not self.run_for(timeout_s, condition):
            pytest.fail(f"condition not met within {timeout_s:g} s; faults: {self.faults}")

    def send_request(self, action: Any) -> str | None:
        """Return the response's error message, which is empty on success."""
        request = loop_messages.LoopRequest(self.rings[f"{self._loop_name}/stops"].head[0], self._disable_count, action)
        request_ring = self.rings[f"{self._loop_name}/requests"]
        sequence_number = request_ring.write(self.clock.now_ns(), loop_messages.encode_message(request))
        self.wait_until(
            lambda: any(
                response.request_number == sequence_number for response in self.get_events(loop_messages.LoopResponse)
            )
        )
        return self.get_events(loop_messages.LoopResponse)[-1].error_message

    def enable(self) -> str | None:
        """Enable in calibration mode, where every move is slow and bounded. Return the error message."""
        if self.config.is_real and not self._allow_motion:
            pytest.skip("this powers a real device: clear the bench, and pass --allow-motion")
        self.events.clear()
        return self.send_request(loop_messages.PowerOn(calibrating=True))

    def disable(self) -> None:
        self._disable_count += 1
        self.rings[f"{self._loop_name}/stops"].write(self.clock.now_ns(), self._disable_count.to_bytes(8, "little"))
        self.wait_until(lambda: self.device.is_settled and not self.runner.is_powered)

    def inject_failure(self, failure: str | None) -> None:
        target: Any = self._emulator or self.device.driver.wrapped_driver
        target.fail(failure)

    def get_events[Event](self, event_type: type[Event]) -> list[Event]:
        return [event for event in self.events if isinstance(event, event_type)]

    def get_angles_rad(self) -> Array:
        config = self.config
        encoders = None
        if isinstance(config, Continuum):
            encoders = SpoolEncoders(config.motor_count, config.motors.counts_per_turn)
        return compute_joint_angles_rad(self.reading, encoders)


@contextlib.contextmanager
def open_harness(case: DriverCase) -> Iterator[DriverHarness]:
    """Yield a harness whose device is not yet open. On exit, the device reaches its safe state and closes."""
    gc.collect()  # earlier harnesses hold many file descriptors, and select accepts none above 1023
    rings = make_rings(case.rig)
    with contextlib.ExitStack() as stack:
        emulator = None
        if case.config.emulate and not case.config.is_simulated:
            emulator = stack.enter_context(EmulatorProcess(Setup(case.rig, case.device_name, rings)))
        harness = DriverHarness(case, emulator.rig if emulator else case.rig, rings, emulator)
        yield stack.enter_context(contextlib.closing(harness))
