"""The registry of device kinds: for each, the name that a rig uses and the class that declares it."""

import pkgutil
from typing import Any

# On the virtual clock, loops with equal deadlines tick in this order.
KINDS: dict[str, str] = {
    "continuum": "steadyhand.daemon.kinds.continuum.kind:ContinuumKind",
    "camera": "steadyhand.daemon.kinds.camera.kind:CameraKind",
    "arm": "steadyhand.daemon.kinds.arm.kind:ArmKind",
    "stylus": "steadyhand.daemon.kinds.stylus.kind:StylusKind",
    "tissue": "steadyhand.daemon.kinds.tissue.kind:TissueKind",
    "sensor": "steadyhand.daemon.kinds.sensor.kind:SensorKind",
}


def load_kind(kind_name: str) -> Any:
    """Return the subclass of `daemon.kind.Kind`. It is loaded by name, as a plug-in is, so no layer imports a kind."""
    return pkgutil.resolve_name(KINDS[kind_name])
