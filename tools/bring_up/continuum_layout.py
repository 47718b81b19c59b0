"""What `init` writes for a continuum robot of several segments, or on an insertion stage."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...configs.continuum import Backbone, Disks, Tendons
from ..toml_output import format_toml_value

_TENDON_COUNT = len(Tendons().angles_rad)
_BEND_RAD = {2: 1.4, 3: 1.0, 4: 0.75}  # by the segment count: what `_TENSION_N` reaches, also on geared motors
_TENSION_N = 50
_MAX_FAST_MOTOR_COUNT = 7


class ContinuumLayout(NamedTuple):
    segment_count: int = 1
    has_stage: bool = False

    def list_presets(self, driver: str) -> dict[str, tuple[Any, str]]:
        """Return the value and the reason of each key that divides the built-in robot into the segments."""
        presets: dict[str, tuple[Any, str]] = {}
        if self.segment_count > 1:
            presets = {
                "backbone.length_m": (round(Backbone().length_m / self.segment_count, 2), "of each segment"),
                "disks.count": (max(5, Disks().count // self.segment_count), "of each segment"),
                "limits.bend_rad": (_BEND_RAD[self.segment_count], "of each segment"),
                "limits.tension_n": (_TENSION_N, "short segments are stiff"),
            }
        if driver == "dynamixel" and self != ContinuumLayout():
            motor_ids = list(range(1, _TENDON_COUNT * self.segment_count + self.has_stage + 1))
            presets["dynamixel.ids"] = motor_ids, "segment by segment" + ", and then the stage" * self.has_stage
            if len(motor_ids) > _MAX_FAST_MOTOR_COUNT:
                presets["rate_hz"] = 250, f"a bus cycle of {len(motor_ids)} motors can take over 2 ms"
        return presets

    def format_segments(self, device_name: str) -> Iterator[str]:
        """Yield a table for each segment, whose tendons pass through holes of their own."""
        for index in range(self.segment_count):
            offset_rad = index * math.tau / (_TENDON_COUNT * self.segment_count)
            tendons = {"angles_rad": [round(angle_rad + offset_rad, 4) for angle_rad in Tendons().angles_rad]}
            yield from ("", f"[[{device_name}.segments]]", f"tendons = {format_toml_value(tendons)}")
