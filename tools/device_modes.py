"""Describes which of a rig's devices are simulated, emulated or real, for the label of a result."""

from collections.abc import Iterable

from ..configs.device import DeviceConfig

_EMULATOR_ADDRESS_PREFIXES = ("127.", "@", "/dev/pts/")


def describe_device_modes(devices: Iterable[DeviceConfig]) -> str:
    devices_by_mode: dict[str, list[str]] = {}
    for device in devices:
        devices_by_mode.setdefault(get_device_mode(device), []).append(device.name)
    if len(devices_by_mode) == 1:
        return next(iter(devices_by_mode)).replace("real", "real devices")
    return "; ".join(f"{mode} {', '.join(names)}" for mode, names in devices_by_mode.items())


def get_device_mode(device: DeviceConfig) -> str:
    """A separate `steadyhand emulate` shows only in the address: loopback, an abstract socket or a pty."""
    if device.is_simulated:
        return "simulated"
    settings = dict((device.model_extra or {}).get(device.driver) or device.driver_settings)
    address = str(settings.get("host") or settings.get("port"))
    return "emulated" if device.emulate or address.startswith(_EMULATOR_ADDRESS_PREFIXES) else "real"
