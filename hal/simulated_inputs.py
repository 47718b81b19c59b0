"""Finds the simulated inputs that would steer a real robot."""

from collections.abc import Iterator

from ..configs.arms import ArmConfig
from ..configs.camera import Camera
from ..configs.continuum import Continuum
from ..configs.mounting import find_stylus
from ..configs.rig import Rig
from .driver import Finding


def check_simulated_inputs(rig: Rig, robot: ArmConfig | Continuum) -> Iterator[Finding]:
    """Yield an error for each one that `allow_simulated_inputs` does not name. Its subject is that input's kind."""
    for device in (rig.select_device(Camera), find_stylus(rig, robot)):
        if robot.is_real and device and not device.is_real and device.kind not in robot.allow_simulated_inputs:
            kind = device.kind
            fix = (
                f"Use a real {kind}, remove [{device.name}] from the rig, "
                f'or add "{kind}" to {robot.name}.allow_simulated_inputs.'
            )
            yield Finding("error", kind, f"a simulated {kind} would steer the real {robot.name}", fix)
