"""The table `[arm.contact]`, whose presence allows an arm to touch the tissue."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from .contact_baseline import BaselineConfig
from .errors import KeyValueError
from .section import Direction, Section, Vector3

MAX_FORCE_FRACTION = 0.75
"""The largest force that the controller aims at, as a fraction of `max_force_n`."""


class ContactConfig(Section):
    max_force_n: Annotated[float, Field(ge=0.1, le=100)] = 4.0
    """The tool withdraws if the measured force's magnitude exceeds this."""
    max_depth_m: Annotated[float, Field(ge=0.001, le=0.05)] = 0.02
    """The tool withdraws if its tip is this far below the tissue's surface."""
    max_approach_speed_m_s: Annotated[float, Field(ge=0.001, le=0.1)] = 0.02
    """The speed limit along the tool's axis, in addition to the tissue's own motion."""
    max_lateral_m: Annotated[float, Field(ge=0.002, le=0.2)] = 0.04
    """The tool's axis stays within this distance of the tracked point, whose motion is the only one that is known."""
    surface_offset_m: Annotated[float, Field(ge=-0.1, le=0.1)] = 0.0
    """How far the surface lies beyond the tracked point along the tool's axis, such as the height of the marker."""
    surface_normal: Direction = (0.0, 0.0, 1.0)
    """Out of the tissue, in the world frame. Outside contact mode, the arm's `clearance_m` applies to this surface."""
    surface_tolerance_m: Annotated[float, Field(ge=0.001, le=0.05)] = 0.005
    """The uncertainty of that. The tool withdraws if it touches earlier, or has not touched by this much later."""
    touch_force_n: Annotated[float, Field(ge=0.005, le=10)] = 0.1
    """The force that counts as a touch. It must exceed the sensor's noise and drift."""
    withdrawal_speed_m_s: Annotated[float, Field(ge=0.05, le=0.5)] = 0.1
    """The speed of a withdrawal. It should exceed the tissue's."""
    feedforward: bool = True
    """Move with the tissue's forecast. `false` leaves force feedback alone, as a baseline."""
    baseline: BaselineConfig | None = None
    """The PID gains without `feedforward`. Without this table, they are selected online to suit the heartbeat."""

    @property
    def unit_normal(self) -> Vector3:
        x, y, z = (component / math.hypot(*self.surface_normal) for component in self.surface_normal)
        return x, y, z

    @model_validator(mode="after")
    def _check_touch_force(self) -> Self:
        if self.touch_force_n > self.max_force_n / 4:
            raise KeyValueError("touch_force_n", f"must be at most a quarter of max_force_n = {self.max_force_n:g}")
        return self
