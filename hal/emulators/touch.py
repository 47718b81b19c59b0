"""A Geomagic Touch: the simulator's hand, behind a stub of OpenHaptics."""

from typing import Annotated, TypedDict

import numpy as np

from ...models.record_fields import Float64, Int64, build_dtype
from ..driver import Setup
from ..drivers.touch.settings import TouchEmulation
from ..records import allocate_record
from ..sim.stylus import SimStylus
from ..stylus import COMMAND, READING, StylusCommand, StylusReading
from .base import Emulator
from .stub import StubLibrary

_PERIOD_NS = 2_000_000
_FORCE_TIMEOUT_NS = 20_000_000
_OK = 0x5000
_NEEDS_UPDATE = 0x5001
_NEEDS_DOCKING = 0x5002
_INKWELL_MM = (0.0, -65.5107, -88.1142)
_UNCALIBRATED_OFFSET_MM = (1.0, 2.0, -1.5)
_ERRORS = {"warm motors": 0x0200, "exceeded force": 0x0201, "device fault": 0x0300}


class StubPose(TypedDict):
    transform: Annotated[Float64, 16]
    buttons: Int64


class TouchStubMemory(TypedDict):
    """`struct shared` in touch.c."""

    alive_ns: Int64
    unplugged: Int64
    stalled: Int64
    error: Int64
    calibration: Int64
    docked: Int64
    poses: Int64
    pose: Annotated[StubPose, 4]
    ticked_ns: Int64
    updates: Int64
    misuse: Int64  # the number of API violations
    force_n: Annotated[Float64, 3]


class TouchEmulator(Emulator):
    FAILURES = ("unplugged", "stalled", "frozen", "uncalibrated", "docked", *_ERRORS)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options: TouchEmulation = setup.settings.emulator
        self._options = options
        self._stub = StubLibrary(
            "touch.c", build_dtype(TouchStubMemory), options.model_dump(exclude={"keeps_force", "calibrated"})
        )
        self.shared: TouchStubMemory = self._stub.shared
        self._hand = SimStylus(setup)
        self.settings = {"touch.library": self._stub.library_path, "touch.name": "default"}
        self._reading: StylusReading = allocate_record(READING)[0]
        self._command: StylusCommand = allocate_record(COMMAND)[0]
        self._transforms = self.shared["pose"]["transform"]
        self._buttons = self.shared["pose"]["buttons"]
        self._failure: str | None = None
        self._is_calibrated = options.calibrated
        self._update_count = 0
        self._pose_count = 0
        self._position_mm = _INKWELL_MM
        self.fail(None)

    def serve(self, now_ns: int) -> int:
        shared = self.shared
        reading = self._reading
        x, y, z = shared["force_n"].tolist()
        has_force_expired = not self._options.keeps_force and now_ns - shared["ticked_ns"] > _FORCE_TIMEOUT_NS
        self._command["force_n"] = 0.0 if has_force_expired or self._failure == "unplugged" else (x, -z, y)
        self._hand.write(now_ns, self._command)
        self._hand.read(now_ns, reading)

        if shared["updates"] != self._update_count:
            self._update_count = int(shared["updates"])
            self._is_calibrated = True
            shared["calibration"] = _OK
        is_docked = self._failure == "docked"
        if self._failure != "frozen":  # as on a real device, the attitude keeps updating
            x, y, z = reading["position_m"].tolist()
            self._position_mm = _INKWELL_MM if is_docked else (x * 1e3, z * 1e3, y * -1e3)
        position_mm = self._position_mm if self._is_calibrated else np.add(self._position_mm, _UNCALIBRATED_OFFSET_MM)
        (a, b, c), (d, e, f), (g, h, i) = reading["rotation"].tolist()
        self._pose_count += 1
        self._transforms[self._pose_count % 4] = a, g, -d, 0, c, i, -f, 0, -b, -h, e, 0, *position_mm, 1
        self._buttons[self._pose_count % 4] = 0 if is_docked else reading["buttons"]
        shared["poses"] = self._pose_count
        shared["alive_ns"] = now_ns
        return (now_ns // _PERIOD_NS + 1) * _PERIOD_NS

    def fail(self, kind: str | None) -> None:
        """`docked` is not a failure: it emulates the operator putting the stylus in its inkwell to calibrate it."""
        shared = self.shared
        # Clearing `uncalibrated` emulates a completed inkwell calibration.
        self._is_calibrated = kind != "uncalibrated" and (
            self._is_calibrated or (self._failure, kind) == ("uncalibrated", None)
        )
        self._failure = kind
        shared["unplugged"], shared["stalled"], shared["docked"] = (
            kind == failure for failure in ("unplugged", "stalled", "docked")
        )
        shared["error"] = _ERRORS.get(kind or "", 0)
        shared["calibration"] = _OK if self._is_calibrated else _NEEDS_UPDATE if kind == "docked" else _NEEDS_DOCKING

    def close(self) -> None:
        self._stub.close()


emulator = TouchEmulator
