"""What status shows of the continuum loop's latest record."""

import math
import operator
from typing import Any

from ....models.continuum.setpoint_filter import ContinuumMode
from ...loop.spec import RecordQuery
from ..manipulator.violations import OBSTACLES
from .step import SAFE_MODES

_MAX_TIP_AGE_NS = 1_000_000_000
_MODE_NAMES = {mode.value: mode.name.lower() for mode in ContinuumMode}


def _describe_record(
    mode: int,
    is_powered: bool,
    bend: list[float],
    setpoint_bend: list[float],
    surplus_m: float,
    tip_error_m: list[float],
    now_ns: int,
    marker_stamp_ns: int,
    sensor_stamp_ns: int,
) -> dict[str, Any]:
    errors = list(map(operator.sub, bend, setpoint_bend, strict=True))
    error_rad = max(map(math.hypot, errors[::2], errors[1::2], strict=False))
    tip_error_mm = math.hypot(*tip_error_m) * 1e3
    has_tip_error = now_ns - max(marker_stamp_ns, sensor_stamp_ns) < _MAX_TIP_AGE_NS and math.isfinite(tip_error_mm)
    return {
        "mode": _MODE_NAMES[mode] if is_powered or mode in SAFE_MODES else None,
        "error_mrad": round(error_rad * 1e3, 3),
        "slack_mm": round(max(0.0, -surplus_m) * 1e3, 3),
        "tip_error_mm": round(tip_error_mm, 3) if has_tip_error else None,
    }


def _describe_following_record(is_compensating: int, latency_s: float, *other_fields: Any) -> dict[str, Any]:
    return _describe_record(*other_fields) | {"compensating": bool(is_compensating), "latency_s": latency_s}


def _describe_mounted_record(violation: int, *other_fields: Any) -> dict[str, Any]:
    return _describe_following_record(*other_fields) | {"blocked_by": OBSTACLES.get(violation)}


STATUS_QUERY = RecordQuery(
    (
        "mode",
        "powered",
        "bend",
        "setpoint_bend",
        "surplus_m",
        "tip_error_m",
        "now_ns",
        "tip_marker.exposure_ns",
        "tip_pose.stamp_ns",
    ),
    _describe_record,
)
FOLLOWING_STATUS_QUERY = RecordQuery(("compensating", "latency_s", *STATUS_QUERY.fields), _describe_following_record)
MOUNTED_STATUS_QUERY = RecordQuery(("blocked", *FOLLOWING_STATUS_QUERY.fields), _describe_mounted_record)
