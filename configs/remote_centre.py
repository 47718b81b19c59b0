"""The `[arm.remote_centre]` table: a port that the tool's shaft passes through."""

from typing import Annotated

from pydantic import Field

from .section import Direction, Section, Vector3


class RemoteCentreConfig(Section):
    position_m: Vector3
    """The centre of the port. Measure it with this arm: put the tip there, and read `measured_cp`."""
    direction: Direction = (0.0, 0.0, -1.0)
    """Into the body. The tip crosses the plane at right angles to this only through the port."""
    tolerance_m: Annotated[float, Field(ge=1e-4, le=0.005)] = 0.0005
    """The maximum distance from the shaft's axis to the port's centre. A larger value allows faster pivoting."""
    max_tilt_rad: Annotated[float, Field(ge=0.01, le=1.4)] = 1.0
    """The maximum angle between the shaft and `direction`, while the shaft is in the port."""
