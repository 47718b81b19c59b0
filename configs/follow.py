"""The `follow` table of a robot that follows the tissue."""

from typing import Annotated

from pydantic import Field

from .section import Section


class FollowConfig(Section):
    fade_s: Annotated[float, Field(ge=0.001, le=0.12)] = 0.04
    """The crossfade time from one forecast to the next. Longer is smoother and less accurate."""
    max_gap_s: Annotated[float, Field(ge=0.05, le=1)] = 0.3
    """Following continues on the forecast for this long while the tissue's marker is not detected, and then ends."""
    max_excursion_m: Annotated[float, Field(ge=0.001, le=0.5)] = 0.06
    """Following ends if the tissue moves this far from its start, as when the wrong marker is tracked."""
    track_latency: bool = True
    """Measure the robot's latency and response from its marker while running, and compensate for them."""


class ArmFollowConfig(FollowConfig):
    correct_registration: bool = True
    """Correct the camera's rotation, and slow drift, from the tool's marker."""


class ContinuumFollowConfig(FollowConfig):
    fade_s: Annotated[float, Field(ge=0.001, le=0.12)] = 0.01
    """The shortest crossfade from one forecast to the next. A large change takes up to a frame."""
