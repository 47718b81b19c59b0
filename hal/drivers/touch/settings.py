"""The table `[stylus.touch]`. The emulator has an option for each behaviour that the vendor does not specify."""

from typing import Annotated, Literal

from pydantic import Field

from ....configs.section import Section


class TouchEmulation(Section):
    docked_reads: Literal[0, 1] = 0
    """What the inkwell's switch reads with the stylus in it."""
    failed_handle: Annotated[int, Field(ge=0, lt=2**32)] = 0xFFFFFFFF
    """What a failed initialisation returns."""
    accepts_names: bool = True
    """The device opens by its name as well as by default."""
    keeps_force: bool = True
    """The motors keep their last force when ticks stop."""
    safety_on: bool = False
    """The library's force clamping is on until it is turned off."""
    reopens: bool = True
    """A process can open the device again after its cable was pulled."""
    update_reports_error: bool = False
    """A calibration update reports error 0x0102 even if it succeeds, as with the 2023 driver."""
    update_succeeds: bool = True
    """A calibration update in the inkwell takes effect."""
    renders_force: bool = True
    """The motors produce the force that the library accepts. For one user, the 2024 and 2025 drivers produced none."""
    calibrated: bool = True
    """It starts with its inkwell calibration done."""


class TouchSettings(Section):
    """The real Touch."""

    name: str | None = None
    """The name given in Touch_Setup, or "default" for the library's default device."""
    library: str = "libHD.so"
    """The OpenHaptics library: a name for the loader to find, or an absolute path."""
    emulator: TouchEmulation = TouchEmulation()
    """The emulated stylus and its library."""
