"""The rig that a daemon reports."""

from typing import Any

from ...configs.errors import InputError
from ...configs.rig import Rig
from ...configs.schema import validate_table
from ...daemon.api.errors import Refused


def validate_daemon_rig(table: dict[str, Any]) -> Rig:
    """`table` is from `Client.rig`. Raises `Refused` if it is invalid here, as with a kind that only the daemon has."""
    try:
        return validate_table(Rig, table, "the daemon's rig")
    except InputError as error:
        raise Refused(str(error)) from None
