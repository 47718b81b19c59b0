import contextlib
import threading
import time

import numpy as np
import pytest

from steadyhand.configs.rig import load_rig
from steadyhand.hal import camera, stylus
from steadyhand.hal.driver import Setup, make_driver
from steadyhand.hal.emulators.base import load_emulator_class
from steadyhand.hal.emulators.static_truth import make_static_truth_rings
from steadyhand.hal.records import allocate_record
from steadyhand.hal.ring import Ring


class NativeDriverBench:
    """A real driver and its emulator, which runs in a thread so that a test can inspect its state."""

    def __init__(self, device, settings, overrides):
        rig = load_rig("sim-teleop").copy_with_settings(settings)
        self.rings = make_static_truth_rings(rig) | {"hand": Ring("hand", stylus.HAND, 4)}
        setup = Setup(rig, device, self.rings)
        self.emulator = load_emulator_class(setup.config)(setup)
        self.emulator.serve(time.monotonic_ns())
        emulator_settings = {f"{device}.{key}": value for key, value in self.emulator.settings.items()}
        self.setup = Setup(rig.copy_with_settings(emulator_settings | overrides), device, self.rings)
        self.driver = make_driver(self.setup)
        self.reading = allocate_record(camera.READING if device == "camera" else stylus.READING)[0]
        self.lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_emulator)
        self._thread.start()

    def _run_emulator(self):
        wake_ns = 0
        while not self._stop_event.wait((wake_ns - time.monotonic_ns()) * 1e-9):
            with self.lock:
                wake_ns = self.emulator.serve(time.monotonic_ns())

    def inject_failure(self, kind):
        with self.lock:
            self.emulator.fail(kind)

    def read_next(self):
        """Wait for a new reading, and return a copy."""
        last_ns = self.reading["stamp_ns"]
        self.wait_until(lambda: self.reading["stamp_ns"] != last_ns)
        return self.reading.copy()

    def wait_until(self, condition, force_n=None):
        deadline_s = time.monotonic() + 10
        while time.monotonic() < deadline_s:
            self.driver.read(time.monotonic_ns(), self.reading)
            if force_n is not None:
                self.driver.write(time.monotonic_ns(), np.array((force_n,), stylus.COMMAND)[()])
            if condition():
                return
            time.sleep(0.002)
        pytest.fail("condition not met within 10 s")

    def close(self):
        self.driver.close()
        self._stop_event.set()
        self._thread.join()
        self.emulator.close()


@pytest.fixture
def make_native_bench():
    with contextlib.ExitStack() as stack:

        def make_bench(device, settings, overrides=None):
            return stack.enter_context(contextlib.closing(NativeDriverBench(device, settings, overrides or {})))

        yield make_bench
