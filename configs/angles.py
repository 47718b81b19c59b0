"""Finding values of a rig that were probably given in degrees."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

_ROUNDING_RAD = 0.01
_MAX_TRACKING_ERROR_RAD = 1.0  # 57°, at which the check would detect no jam
POSE_KEYS = ("base_rpy_rad", "yaw_rad", "start_rad", "park_rad")
"""Keys of poses. Unlike a limit, a pose has no valid very large value."""


def find_degree_values(values: Mapping[str, Any], max_rad: float = math.tau) -> Iterator[tuple[str, str]]:
    """Yield (key, message) for each key in rad or rad/s of `values` that has a magnitude above `max_rad`."""
    for key, value in values.items():
        if value is None or not key.endswith(("_rad", "_rad_s")):
            continue
        angles = value if isinstance(value, tuple) else (value,)
        threshold_rad = min(max_rad, _MAX_TRACKING_ERROR_RAD) if key.endswith("tracking_error_rad") else max_rad
        if max(map(abs, angles)) > threshold_rad + _ROUNDING_RAD:
            given_text = ", ".join(f"{angle:g}" for angle in angles)
            converted_text = ", ".join(f"{math.radians(angle):.5g}" for angle in angles)
            if isinstance(value, tuple):
                given_text = f"[{given_text}]"
                converted_text = f"[{converted_text}]"
            yield key, f"{given_text} looks like degrees; in radians that is {converted_text}"
