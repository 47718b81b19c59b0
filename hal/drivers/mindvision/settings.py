"""The table `[camera.mindvision]`. The emulator has an option for each behaviour that the vendor does not specify."""

from typing import Annotated, Literal

from pydantic import Field

from ....configs.section import Section


class MindVisionEmulation(Section):
    unplug: Literal["timeouts", "error"] = "timeouts"
    """How a frame request fails while the camera is unplugged."""
    empty_list_is_error: bool = True
    """Enumerating no cameras returns an error status as well as a count of zero."""
    honours_newest: bool = True
    """A request for the newest frame returns it. Otherwise it returns the oldest."""
    sets_frame_rate: bool = True
    """The camera accepts a frame rate in hertz. Otherwise it rejects it, and runs at `free_rate_hz`."""
    free_rate_hz: Annotated[float, Field(ge=1, le=500)] = 123.0
    """The frame rate when none has been set."""
    optional_symbols: bool = True
    """The library has the functions that only some releases have."""
    stamp: Literal["start", "end"] = "start"
    """Which end of the exposure a frame's timestamp marks."""
    transfer_s: Annotated[float, Field(ge=0.004, le=0.5)] = 0.008
    """The true time from the end of an exposure to the frame's arrival."""
    first_tick: Annotated[int, Field(ge=0, lt=2**32)] = 2**32 - 100_000
    """Where the 32-bit frame clock starts, in 0.1 ms. By default it wraps after ten seconds."""
    clock_error: Annotated[float, Field(ge=-2e-4, le=2e-4)] = 5e-5
    """How much faster the frame clock runs than the host's, as a fraction."""


class MindVisionSettings(Section):
    """A MindVision stereo camera."""

    serial: str | None = None
    """The camera's serial number. `steadyhand check` lists those that are connected."""
    library: str = "libMVSDK.so"
    """The vendor's library: a name for the loader to find, or an absolute path."""
    exposure_s: Annotated[float, Field(ge=1e-6, le=0.5)] = 0.002
    """The exposure time. Longer ones blur a moving marker."""
    gain: Annotated[float, Field(ge=1, le=100)] = 2.0
    """The analogue gain, as a factor."""
    transfer_s: Annotated[float, Field(ge=0, le=0.5)] = 0.008
    """The minimum time from the end of an exposure to the frame's arrival."""
    emulator: MindVisionEmulation = MindVisionEmulation()
    """The emulated camera and its library."""
