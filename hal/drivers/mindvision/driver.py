"""MindVision's USB 3 stereo cameras, through the vendor's libMVSDK."""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from ctypes import c_double, c_int, c_void_p

from ...driver import Fault, Finding, Setup
from .. import library
from ..capture import CapturingCamera
from . import sdk
from .settings import MindVisionSettings

_FRAME_TIMEOUT_MS = 100
_MAX_CAMERAS = 16
_MAX_CLOCK_DRIFT = 3e-4  # exceeds the relative frequency error of two crystal oscillators


class FrameClock:
    """Maps the camera's 32-bit ticks to the host's clock, using the frame with the minimum transfer delay."""

    def __init__(self) -> None:
        self._ticks: int | None = None
        self._earliest_arrival_ns = 0

    def estimate_earliest_arrival_ns(self, ticks: int, arrival_ns: int) -> int:
        """Return the time at which this frame would have arrived with the minimum delay."""
        elapsed_ticks = None if self._ticks is None else (ticks - self._ticks) % 2**32
        self._ticks = ticks
        if elapsed_ticks is None or elapsed_ticks >= 2**31:  # the camera's clock was reset
            self._earliest_arrival_ns = arrival_ns
        else:
            self._earliest_arrival_ns = min(
                arrival_ns, self._earliest_arrival_ns + round(elapsed_ticks * sdk.TICK_NS * (1 + _MAX_CLOCK_DRIFT))
            )
        return self._earliest_arrival_ns


class MindVision(CapturingCamera):
    SETTINGS = MindVisionSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settings: MindVisionSettings = setup.settings
        self.address = self._settings.serial and f"MindVision {self._settings.serial}"
        self._handle: int | None = None
        self._data_directory: tempfile.TemporaryDirectory[str] | None = None
        self._is_sdk_initialised = False

    def connect(self) -> tuple[int, int]:
        key = self.setup.config.settings_key
        remedy = f"Install MindVision's Linux SDK, or set {key}.library (docs/devices/mindvision.md)."
        self._sdk = library.load(self._settings.library, sdk.SIGNATURES, remedy, sdk.OPTIONAL_SYMBOLS)
        if not self._is_sdk_initialised:
            self._call_sdk("CameraSdkInit", 0)
            self._is_sdk_initialised = True
        # The library saves settings in the working directory and restores them on open, so use an empty directory.
        self._data_directory = tempfile.TemporaryDirectory(prefix="steadyhand-mindvision-")
        self._call_sdk("CameraSetDataDirectory", os.fsencode(self._data_directory.name))
        self._device_info = self._find_camera()
        handle = c_int()
        self._call_sdk("CameraInit", self._device_info, -1, -1, handle)
        self._handle = handle.value
        self.identity = self.address
        self._shape = self._configure_camera(handle.value)
        self._clock = FrameClock()
        self._frame_header = sdk.FrameHead()
        self._sdk_buffer = c_void_p()
        self._call_sdk("CameraPlay", self._handle)
        self._call_sdk("CameraClearBuffer", self._handle)
        return self._shape

    def capture(self) -> None:
        header = self._frame_header
        sdk_buffer = self._sdk_buffer
        status = self._sdk.CameraGetImageBufferPriority(
            self._handle, header, sdk_buffer, _FRAME_TIMEOUT_MS, sdk.PRIORITY_NEWEST
        )
        arrival_ns = time.monotonic_ns()
        if status:
            if self._sdk.CameraConnectTest(self._handle):
                raise Fault(f"{self.address} is disconnected", "Check its cable, then enable.")
            if status != sdk.TIME_OUT and status not in sdk.BAD_FRAME_STATUSES:
                raise self._make_fault("CameraGetImageBufferPriority", status)
            self.closing.wait(0.001)  # avoid spinning at real-time priority when errors return immediately
            return
        try:
            if (header.height, header.width) != self._shape:
                raise Fault(f"{self.address} changed its frames to {header.width} x {header.height}", "Enable again.")
            earliest_arrival_ns = self._clock.estimate_earliest_arrival_ns(header.ticks, arrival_ns)
            stamp_ns = earliest_arrival_ns - round((self._settings.transfer_s + self._exposure_s / 2) * 1e9)
            if header.bytes >= header.height * header.width and self.wanted(stamp_ns, arrival_ns - earliest_arrival_ns):
                image = self.spare()
                self._call_sdk("CameraImageProcess", self._handle, sdk_buffer, image.ctypes.data, header)
                self.offer(stamp_ns, image)
        finally:
            self._sdk.CameraReleaseImageBuffer(self._handle, sdk_buffer)

    def disconnect(self) -> None:
        if self._handle is not None:
            self._sdk.CameraUnInit(self._handle)
            self._handle = None
        if self._data_directory:
            self._data_directory.cleanup()

    def inspect(self) -> Iterator[Finding]:
        info = self._device_info
        port = _decode_text(self._device_info.port)
        yield Finding("ok", "model", f"{_decode_text(info.product)}, driver {_decode_text(info.driver)}")
        if "USB2" in port.upper().replace(" ", ""):
            yield Finding("warning", "port", f"{port} carries about 15 frames a second", "Use a USB 3 port and cable.")
        else:
            yield Finding("ok", "port", port)
        if self._exposure_s * self.rate_hz > 1:
            text = f"{self._exposure_s * 1e3:.3f} ms exceeds the frame period of {1e3 / self.rate_hz:.3f} ms"
            yield Finding("error", "exposure", text, f"Lower {self.setup.config.settings_key}.exposure_s.")
        else:
            yield Finding("ok", "exposure", f"{self._exposure_s * 1e3:.3f} ms")
        yield from super().inspect()

    def _find_camera(self) -> sdk.DeviceInfo:
        device_infos = (sdk.DeviceInfo * _MAX_CAMERAS)()
        count = c_int(_MAX_CAMERAS)
        status = self._sdk.CameraEnumerateDevice(device_infos, count)
        cameras = {} if status else {_decode_text(info.serial): info for info in device_infos[: count.value]}
        if self._settings.serial in cameras:
            return cameras[self._settings.serial]
        if not cameras:
            raise Fault("no MindVision camera is connected", "Check its cable and the udev rules (docs/bring-up.md).")
        cause = (
            f"{self.address} is not connected"
            if self._settings.serial
            else f"{self.setup.config.settings_key}.serial is not set"
        )
        raise Fault(cause, f"Set {self.setup.config.settings_key}.serial to one of: {', '.join(cameras)}.")

    def _configure_camera(self, handle: int) -> tuple[int, int]:
        """Set every parameter that affects the image, since the camera may retain another program's settings."""
        capability = sdk.Capability()
        self._call_sdk("CameraGetCapability", handle, capability)
        max_resolution = max(
            capability.resolutions[: capability.resolution_count],
            key=lambda resolution: resolution.width * resolution.height,
        )
        mono_indices = [
            media_type.index
            for media_type in capability.media_types[: capability.media_type_count]
            if media_type.code == sdk.MONO8
        ]
        if mono_indices:
            self._call_sdk("CameraSetMediaType", handle, mono_indices[0])
        self._call_sdk("CameraSetImageResolution", handle, max_resolution)
        self._call_sdk("CameraSetIspOutFormat", handle, sdk.MONO8)  # or it writes three bytes for each pixel
        self._call_sdk("CameraSetAutoConnect", handle, 0)  # a silent reconnection could lose these settings
        for direction in (0, 1):  # mirroring the combined frame also swaps the left and right images
            self._call_sdk("CameraSetMirror", handle, direction, 0)
            self._call_sdk("CameraSetHardwareMirror", handle, direction, 0)
        self._call_sdk("CameraSetRotate", handle, 0)
        self._call_sdk("CameraSetTriggerMode", handle, 0)
        self._call_sdk("CameraSetFrameSpeed", handle, capability.speed_count - 1)
        self._call_sdk("CameraSetFrameRate", handle, math.ceil(self.rate_hz))
        self._call_sdk("CameraSetAeState", handle, 0)
        self._call_sdk("CameraSetAnalogGainX", handle, self._settings.gain)
        self._call_sdk("CameraSetExposureTime", handle, self._settings.exposure_s * 1e6)
        exposure_us = c_double()  # rounded to whole lines
        self._call_sdk("CameraGetExposureTime", handle, exposure_us)
        self._exposure_s = exposure_us.value * 1e-6
        return max_resolution.height, max_resolution.width

    def _call_sdk(self, name: str, *arguments: object) -> None:
        if name in sdk.OPTIONAL_SYMBOLS:
            getattr(self._sdk, name, lambda *_: 0)(*arguments)
        elif status := getattr(self._sdk, name)(*arguments):  # some errors are positive
            raise self._make_fault(name, status)

    def _make_fault(self, name: str, status: int) -> Fault:
        meaning, remedy = sdk.STATUSES.get(status, ("see CameraStatus.h", "Plug the camera in again, then enable."))
        return Fault(f"{self.address or 'MindVision'}: {name} returned status {status} ({meaning})", remedy)


def _decode_text(raw: bytes) -> str:
    return raw.decode("gbk", "replace")
