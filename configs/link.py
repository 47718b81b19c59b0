"""The table `[stylus.link]`: an emulated network between the operator and the arm."""

from typing import Annotated

from pydantic import Field

from .section import Section


class LinkConfig(Section):
    delay_s: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The delay in each direction: of the operator's commands, and of the force feedback and a study's task view."""
    jitter_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Each packet is later by a random time from 0 up to this. A packet that a newer one overtakes is discarded."""
    loss_fraction: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The fraction of packets that are lost. There is one in each direction every 10 ms."""
    burst_s: Annotated[float, Field(ge=0.01, le=0.2)] = 0.01
    """Packets are lost in bursts of this length."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Selects the random jitter and losses. A study adds each trial's seed."""

    @property
    def is_ideal(self) -> bool:
        return not (self.delay_s or self.jitter_s or self.loss_fraction)
