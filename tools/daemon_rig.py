"""The rig of a running daemon, and the choice of one of its devices."""

from ..configs.device import DeviceConfig
from ..configs.errors import InputError
from ..configs.rig import Rig
from ..configs.schema import validate_table
from ..daemon.api.client import Client


def fetch_rig(client: Client) -> Rig:
    """Return the daemon's active rig. This imports no lab's driver."""
    return validate_table(Rig, client.rig(), "the daemon's rig")


def require_device[Config: DeviceConfig](
    rig: Rig, config_type: type[Config], name: str | None = None, key: str = "--device"
) -> Config:
    """Like `Rig.select_device`, but raise `InputError` if the rig has no device of `config_type`."""
    if (config := rig.select_device(config_type, name, key)) is None:
        raise InputError(f"the daemon's rig has no [{config_type.KIND}] table, and no other device of that kind")
    return config
