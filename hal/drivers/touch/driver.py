"""The Geomagic Touch, through OpenHaptics.

The library calls `_run_servo_tick` at 1 kHz from its own thread, and may be used only from that thread while the
scheduler runs. The loop and the callback exchange one tuple in each direction, whose assignment is atomic.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from ctypes import c_double, c_int, pythonapi

from ...driver import Fault, Finding, Setup
from ...stylus import GRIP_BUTTON, Stylus, StylusCommand, StylusReading
from .. import library
from . import sdk
from .settings import TouchSettings

log = logging.getLogger(__name__)

_DEFAULT_NAMES = (None, b"Default Device", b"Default PHANToM")  # which of these works depends on the driver's release
_SETTLING_TICKS = 50  # the pose is unreliable just after a start or a calibration
_CALIBRATION_TICKS = 16
_MAX_FAILED_UPDATE_COUNT = 30
_FORCE_HOLD_NS = 20_000_000
_FORCE_RAMP_DOWN_NS = 20_000_000
_FORCE_COOLDOWN_NS = 1_000_000_000
_FORCE_RAMP_UP_NS = 500_000_000
_FROZEN_TIMEOUT_NS = 2_000_000_000  # a hand cannot stay within one encoder count for this long
_MAX_STEP_MM = 5.0  # a hand cannot move this far in one tick
_PAIRING_REMEDY = "Check its cable and power, pair it with Touch_Setup, and see docs/devices/touch.md."
_DOCKING_REMEDY = "Put the stylus in its inkwell for a second, then enable."


class Touch(Stylus):
    SETTINGS = TouchSettings
    slow_s = 15.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings: TouchSettings = setup.settings
        self._rig_max_force_n = setup.config.max_force_n
        self.address = self._settings.name and f"Touch {self._settings.name}"
        if self.address and self._settings.library.startswith("/proc/"):  # each emulator has a library of its own
            self.address += f" through {self._settings.library}"
        self._callback = sdk.Callback(self._run_servo_tick)  # the library keeps only its address
        self._pose = (c_double * 16)()
        self._buttons = c_int()
        self._force = (c_double * 3)()
        self._device: int | None = None
        self._scheduler_handle = 0
        self._epoch = 0
        self._has_opened = False
        self._failure: Exception | None = None

    def open(self) -> None:
        key = self.setup.config.settings_key
        if not self._settings.name:
            raise Fault(f"{key}.name is not set", 'Give the name from Touch_Setup, or "default".')
        remedy = f"Install OpenHaptics and the Touch driver, or set {key}.library (docs/devices/touch.md)."
        self._hd = hd = library.load(self._settings.library, sdk.SIGNATURES, remedy)
        self._device = self._initialise_device(self._settings.name)
        self._has_opened = True
        self._configure_device()
        self._sample: tuple[int, list[float], int, int] = (0, [], 0, 0)
        self._command = (0, 0.0, 0.0, 0.0)
        self._tick_count = 0
        self._new_thread_id = 0
        self._last_motion_ns = 0
        self._cooldown_end_ns = 0
        self._force_error = 0
        self._position_mm = [0.0] * 3
        self._settled_tick = _SETTLING_TICKS
        self._failed_update_count = 0
        self._failure = None
        self._is_calibrated = False
        self._is_output_requested = False
        self._is_output_enabled = False
        self._scheduler_handle = hd.hdScheduleAsynchronous(self._callback, None, sdk.HIGHEST_PRIORITY)
        self._check_errors("scheduling")
        hd.hdStartScheduler()  # from here on, only the callback may read the library's errors
        deadline_s = time.monotonic() + 2
        while not (self._sample[0] or self._failure) and time.monotonic() < deadline_s:
            time.sleep(0.005)
        if self._failure or not self._sample[0]:
            raise self._failure or Fault("the Touch opened, but its scheduler does not tick", _PAIRING_REMEDY)

    def enable(self) -> None:
        if not self._is_calibrated:
            raise Fault("the Touch is not calibrated", _DOCKING_REMEDY)
        self._command = (0, 0.0, 0.0, 0.0)
        self._is_output_requested = True

    def read(self, now_ns: int, reading: StylusReading) -> None:
        if self._failure:
            raise self._failure.with_traceback(None)
        if self._new_thread_id:
            library.copy_scheduling_to_thread(self._new_thread_id)
            self._new_thread_id = 0
        if self._force_error:
            log.warning("the Touch reports %s; force output is suspended", sdk.FORCE_ERRORS[self._force_error])
            self._force_error = 0
        # The device's axes are right, up and toward the operator. Its transform is column-major, in millimetres.
        reading["stamp_ns"], transform, reading["buttons"], reading["epoch"] = self._sample
        reading["position_m"] = transform[12] * 1e-3, transform[14] * -1e-3, transform[13] * 1e-3
        reading["rotation"] = (
            (transform[0], -transform[8], transform[4]),
            (-transform[2], transform[10], -transform[6]),
            (transform[1], -transform[9], transform[5]),
        )

    def write(self, now_ns: int, command: StylusCommand) -> None:
        x, y, z = command["force_n"].tolist()
        magnitude_n = math.hypot(x, y, z)
        if not math.isfinite(magnitude_n):
            x = 0.0
            y = 0.0
            z = 0.0
            magnitude_n = 0.0
        scale = self._max_force_n / magnitude_n if magnitude_n > self._max_force_n else 1.0
        self._command = (now_ns, x * scale, z * scale, -y * scale)

    def close(self) -> None:
        if self._device is None:
            return
        if self._scheduler_handle:
            self._is_output_requested = False
            time.sleep(0.02)  # let a tick zero the force, since the motors may keep the last value
            self._hd.hdStopScheduler()
            self._hd.hdUnschedule(self._scheduler_handle)
        self._hd.hdDisableDevice(self._device)
        self._drain_errors()
        self._device = None
        self._scheduler_handle = 0

    def inspect(self) -> Iterator[Finding]:
        yield Finding("ok", "model", self._description)
        yield Finding("ok", "force", f"capped at {self._max_force_n:.2f} N; `steadyhand test-force` lets you feel it")
        if self._is_calibrated:
            yield Finding("ok", "inkwell", "calibrated")
        else:
            yield Finding("error", "inkwell", "not calibrated", _DOCKING_REMEDY)

    def _initialise_device(self, name: str) -> int:
        hd = self._hd
        first_errors = None
        for candidate in _DEFAULT_NAMES if name == "default" else (name.encode(),):
            device = hd.hdInitDevice(candidate)
            errors = self._drain_errors()
            if sdk.ALREADY_OPEN in errors:  # left open by an unclean exit
                hd.hdDisableDevice(hd.hdGetCurrentDevice())
                self._drain_errors()
                device = hd.hdInitDevice(candidate)
                errors = self._drain_errors()
            if not errors and device != sdk.INVALID_HANDLE:
                return device
            first_errors = first_errors or errors
        if self._has_opened:
            # The library may be unable to recover within a process. The supervisor starts this loop again, in FAULT.
            raise SystemExit("the Touch failed to reopen, so its loop process restarts")
        hint = "" if "GTDD_HOME" in os.environ else " GTDD_HOME is not set, which drivers before 2023 need."
        raise Fault(f"the Touch {name!r} does not open: {_describe_errors(first_errors or [])}", _PAIRING_REMEDY + hint)

    def _configure_device(self) -> None:
        hd = self._hd
        styles = c_int()
        continuous_n = c_double()
        model, serial, version = (
            (hd.hdGetString(key) or b"?").decode(errors="replace")
            for key in (sdk.MODEL, sdk.SERIAL, sdk.DRIVER_VERSION)
        )
        self._description = f"{model} {serial}, driver {version}"
        hd.hdGetIntegerv(sdk.CALIBRATION_STYLE, styles)
        self._calibration_style = next((style for style in sdk.CALIBRATION_STYLES if styles.value & style), 0)
        hd.hdGetDoublev(sdk.CONTINUOUS_FORCE, continuous_n)
        self._max_force_n = (
            min(self._rig_max_force_n, continuous_n.value) if continuous_n.value > 0 else self._rig_max_force_n
        )
        hd.hdDisable(sdk.FORCE_OUTPUT)
        for protection in (sdk.FORCE_CLAMPING, sdk.FORCE_RAMPING, sdk.FORCE_LIMIT):
            hd.hdEnable(protection)
        self._check_errors("setting up")

    def _run_servo_tick(self, _: int | None) -> int:
        hd = self._hd
        force = self._force
        try:
            now_ns = time.monotonic_ns()
            if not (self._tick_count or self._new_thread_id):
                self._new_thread_id = threading.get_native_id()
                # Retain this thread's Python state, which ctypes would otherwise rebuild on each tick (35 µs).
                pythonapi.PyGILState_Ensure()
            if self._tick_count % _CALIBRATION_TICKS == 0 and not self._failure:
                self._update_calibration(now_ns)
            hd.hdBeginFrame(self._device)
            try:
                if self._is_output_enabled != self._is_output_requested:
                    self._is_output_enabled = self._is_output_requested
                    (hd.hdEnable if self._is_output_enabled else hd.hdDisable)(sdk.FORCE_OUTPUT)
                hd.hdGetDoublev(sdk.TRANSFORM, self._pose)
                hd.hdGetIntegerv(sdk.BUTTONS, self._buttons)
                if scale := self._compute_force_scale(now_ns):  # each frame starts with zero force
                    _, x, y, z = self._command
                    force[:] = [x * scale, y * scale, z * scale]
                    hd.hdSetDoublev(sdk.FORCE, force)
            finally:
                hd.hdEndFrame(self._device)
            self._process_errors(self._drain_errors(), now_ns)
            self._publish_sample(now_ns)
        except Exception as error:
            # Keep ticking with zero force: if the ticks stopped, the motors might keep the last force.
            self._failure = self._failure or error
        return sdk.CONTINUE

    def _process_errors(self, codes: list[int], now_ns: int) -> None:
        for code in codes:
            if code not in sdk.FORCE_ERRORS:
                raise Fault(
                    f"the Touch reports a {_describe_errors([code])}", "Check its cable and power, then enable."
                )
            if now_ns > self._cooldown_end_ns:
                self._force_error = code
            self._cooldown_end_ns = now_ns + _FORCE_COOLDOWN_NS

    def _update_calibration(self, now_ns: int) -> None:
        """The 2023 driver reports INVALID_OPERATION for an update that succeeds, so the next status decides."""
        status = self._hd.hdCheckCalibration()
        if status == sdk.CALIBRATED:
            self._failed_update_count = 0
        elif self._failed_update_count > _MAX_FAILED_UPDATE_COUNT:
            raise Fault(f"the Touch's calibration failed: {_describe_errors([sdk.INVALID_OPERATION])}", _DOCKING_REMEDY)
        if status == sdk.NEEDS_UPDATE:
            self._hd.hdUpdateCalibration(self._calibration_style)
            self._settled_tick = self._tick_count + _SETTLING_TICKS
            codes = self._drain_errors()
            self._failed_update_count += sdk.INVALID_OPERATION in codes
            self._process_errors([code for code in codes if code != sdk.INVALID_OPERATION], now_ns)
        elif status != sdk.CALIBRATED and self._is_calibrated and self._is_output_enabled:
            self._check_errors("checking its calibration")
            raise Fault("the Touch has lost its calibration", _DOCKING_REMEDY)
        else:
            self._is_calibrated = status == sdk.CALIBRATED

    def _compute_force_scale(self, now_ns: int) -> float:
        """A stale command ramps down. After a force error, the scale is 0 for `_FORCE_COOLDOWN_NS`, then ramps up."""
        if self._failure or not self._is_output_enabled or self._tick_count < self._settled_tick:
            return 0.0
        ramp_down_scale = 1 - (now_ns - self._command[0] - _FORCE_HOLD_NS) / _FORCE_RAMP_DOWN_NS
        return max(0.0, min(1.0, ramp_down_scale, (now_ns - self._cooldown_end_ns) / _FORCE_RAMP_UP_NS))

    def _publish_sample(self, now_ns: int) -> None:
        pose = self._pose[:]
        buttons = self._buttons.value & 3
        self._tick_count += 1
        if self._tick_count < _SETTLING_TICKS:
            return
        step_mm = math.dist(pose[12:15], self._position_mm)
        self._position_mm = pose[12:15]
        if not math.isfinite(sum(pose)):
            raise Fault("the Touch reports a pose that is not a number", _PAIRING_REMEDY)
        if step_mm > _MAX_STEP_MM or self._tick_count <= self._settled_tick:
            self._epoch += 1
        if step_mm or not buttons & GRIP_BUTTON:
            self._last_motion_ns = now_ns
        elif now_ns - self._last_motion_ns > _FROZEN_TIMEOUT_NS:
            raise Fault(
                "the Touch's position is frozen while its grey button is held",
                "Dock the stylus and enable. If it happens again, try another USB port.",
            )
        self._sample = (now_ns, pose, buttons, self._epoch)

    def _drain_errors(self) -> list[int]:
        codes: list[int] = []
        while (code := self._hd.hdGetError().code) and len(codes) < 64:
            codes.append(code)
        return codes

    def _check_errors(self, operation: str) -> None:
        if errors := [code for code in self._drain_errors() if code not in sdk.FORCE_ERRORS]:
            raise Fault(f"the Touch reports a {_describe_errors(errors)} on {operation}", _PAIRING_REMEDY)


def _describe_errors(codes: list[int]) -> str:
    return f"{sdk.ERRORS.get(codes[-1], 'library error')} (0x{codes[-1]:04x})" if codes else "no reason given"
