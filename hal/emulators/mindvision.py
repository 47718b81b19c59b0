"""A MindVision camera: the simulator's scene, served through a stub of the vendor's library."""

import time
from collections.abc import Sequence
from typing import Annotated, TypedDict, cast

from ...models.record_fields import Int64, UInt8, build_dtype
from ..driver import Setup
from ..drivers.mindvision.settings import MindVisionEmulation
from ..sim.camera_scene import CameraScene
from .base import Emulator
from .stub import StubLibrary

SERIAL = "EMULATED-0001"
_SLOT_COUNT = 4
_RENDER_LEAD_NS = 2_000_000  # rendering starts this early, and the stub holds the frame until it is due
_IDLE_PERIOD_NS = 10_000_000
_MAX_BACKLOG_NS = 400_000_000  # the capacity of the camera's frame memory


class FrameSlot(TypedDict):
    ready_ns: Int64
    ticks: Int64
    corrupt: Int64
    pixels: Annotated[UInt8, "height", "width"]


class CameraStubMemory(TypedDict):
    """`struct shared` in mindvision.c."""

    alive_ns: Int64
    unplugged: Int64
    taken: Int64
    frames: Int64
    next_ready_ns: Int64
    playing: Int64
    rate_hz: Int64
    exposure_ns: Int64
    lent_slot: Int64
    slots: Annotated[FrameSlot, _SLOT_COUNT]


class MindVisionEmulator(Emulator):
    FAILURES = ("unplugged", "silent", "frozen", "clock stops", "clock resets", "corrupt", "backlog", "taken")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options: MindVisionEmulation = setup.settings.emulator
        self._options = options
        self._scene = CameraScene(setup.rig, setup.rings, setup.generator())
        height, width = self._scene.stereo.frame_shape
        self._stub = StubLibrary(
            "mindvision.c",
            build_dtype(CameraStubMemory, height=height, width=width),
            {
                "width": width,
                "height": height,
                "serial": f'"{SERIAL}"',
                "unplug_is_error": options.unplug == "error",
                **options.model_dump(
                    include={"empty_list_is_error", "honours_newest", "sets_frame_rate", "optional_symbols"}
                ),
            },
        )
        self.settings = {"mindvision.library": self._stub.library_path, "mindvision.serial": SERIAL}
        self._failure: str | None = None
        self._start_ns = self._clock_origin_ns = time.monotonic_ns()
        self._first_tick = options.first_tick
        self._ticks = 0
        self._ready_ns = 0
        self._lag_ns = 0

    def serve(self, now_ns: int) -> int:
        shared: CameraStubMemory = self._stub.shared
        shared["alive_ns"] = now_ns
        if not shared["playing"] or self._failure in ("unplugged", "silent"):
            self._lag_ns = 0
            return now_ns + _IDLE_PERIOD_NS
        rate_hz = int(shared["rate_hz"]) or self._options.free_rate_hz
        period_ns = max(round(1e9 / rate_hz), int(shared["exposure_ns"]))
        if now_ns >= self._ready_ns - _RENDER_LEAD_NS:
            self._ready_ns += max(0, now_ns - self._ready_ns) // period_ns * period_ns
            self._lag_ns = min(self._lag_ns + period_ns // 2, _MAX_BACKLOG_NS) if self._failure == "backlog" else 0
            self._publish_frame(int(shared["frames"]) + 1)
            shared["next_ready_ns"] = self._ready_ns = self._ready_ns + period_ns
        return self._ready_ns - _RENDER_LEAD_NS

    def fail(self, kind: str | None) -> None:
        self._failure = kind
        shared: CameraStubMemory = self._stub.shared
        shared["unplugged"] = kind == "unplugged"
        shared["taken"] = kind == "taken"
        if kind in ("clock resets", "unplugged"):
            self._first_tick = 0
            self._clock_origin_ns = time.monotonic_ns() - 1_000_000_000

    def close(self) -> None:
        self._stub.close()

    def _publish_frame(self, frame_number: int) -> None:
        shared: CameraStubMemory = self._stub.shared
        options = self._options
        slots = cast(Sequence[FrameSlot], shared["slots"])
        slot = slots[frame_number % _SLOT_COUNT]
        if frame_number % _SLOT_COUNT == shared["lent_slot"]:
            return
        exposure_ns = int(shared["exposure_ns"])
        end_ns = self._ready_ns - round(options.transfer_s * 1e9) - self._lag_ns
        if self._failure == "frozen":
            slot["pixels"] = slots[(frame_number - 1) % _SLOT_COUNT]["pixels"]
        else:
            slot["pixels"] = self._scene.render_frame(end_ns - exposure_ns // 2, (end_ns - self._start_ns) * 1e-9)
        if self._failure != "clock stops":
            stamp_ns = end_ns - (exposure_ns if options.stamp == "start" else 0)
            self._ticks = (
                self._first_tick + int((stamp_ns - self._clock_origin_ns) * (1 + options.clock_error)) // 100_000
            )
        slot["ready_ns"] = self._ready_ns
        slot["ticks"] = self._ticks % 2**32
        slot["corrupt"] = self._failure == "corrupt" and frame_number % 3 == 0
        shared["frames"] = frame_number


emulator = MindVisionEmulator
