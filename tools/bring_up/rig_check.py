"""Runs the checks of a rig's machine and devices, concurrently."""

import contextlib
import itertools
from collections.abc import Iterator

from ...configs.camera import Camera
from ...configs.errors import InputError
from ...configs.rig import Rig
from ...daemon.supervisor.ring_registry import make_rings
from ...hal.driver import Finding
from ..emulate import run_emulators
from .check_process import CheckProcess
from .devices import prepare_device_check
from .machine import check_machine
from .rig_values import check_rig_values


def check_rig(rig: Rig) -> Iterator[tuple[str, Finding]]:
    """Yield each finding with the name of its device, or "machine"."""
    rings = make_rings(rig)
    with contextlib.ExitStack() as stack:
        emulator_error = None
        try:
            rig = stack.enter_context(run_emulators(rig, rings))
        except InputError as error:
            emulator_error = Finding("error", "emulators", str(error), "Correct that, or turn `emulate` off.")
        machine_check = stack.enter_context(contextlib.closing(CheckProcess(check_machine, rig)))
        device_checks = {
            name: stack.enter_context(contextlib.closing(CheckProcess(prepare_device_check, rig, name, rings)))
            for name in (() if emulator_error else rig.get_devices())
        }
        camera_checks = {name: device_checks.pop(name) for name in rig.find_devices(Camera) if name in device_checks}
        for process in (machine_check, *device_checks.values(), *camera_checks.values()):
            process.wait_for_message()
        for process in (machine_check, *device_checks.values()):
            process.start_measuring()
        for process in device_checks.values():
            process.wait_for_message()  # a simulated robot puts its marker in the camera's view once it is open
        for process in camera_checks.values():
            process.start_measuring()
        for finding in (*machine_check.read_findings(), *filter(None, [emulator_error])):
            yield "machine", finding
        for name, process in (device_checks | camera_checks).items():
            for finding in itertools.chain(check_rig_values(rig, name), process.read_findings()):
                yield name, finding
