"""The rings between the supervisor and one loop."""

from typing import NamedTuple, Self

from ...hal.ring import Ring, Rings


class LoopRings(NamedTuple):
    """`records` has the name of its loop, and each other ring is `LOOP/FIELD`."""

    # Written by the loop.
    records: Ring
    events: Ring
    timing: Ring
    tick_start: Ring  # a slow loop's signal that it has begun a tick
    # Written by the supervisor.
    stops: Ring
    requests: Ring
    setpoint: Ring
    path: Ring

    @classmethod
    def select(cls, rings: Rings, loop_name: str) -> Self:
        return cls(rings[loop_name], *(rings[f"{loop_name}/{field}"] for field in cls._fields[1:]))
