"""Whether a robot has come to rest, by the queries that every robot answers."""

import math
from typing import Any

from ..ipc.errors import REQUEST_ERRORS
from .loop_proxy import LoopProxy

_MAX_SPEED_RAD_S = 0.005
_MAX_ERROR_RAD = 0.001


def is_at_standstill(proxy: LoopProxy) -> bool:
    """False while the robot has yet to reach its setpoint, and if its state is unknown."""
    try:
        measured: Any = proxy.run_query("measured_js")
        setpoint: Any = proxy.run_query("setpoint_js")
    except REQUEST_ERRORS:
        return False
    speed_rad_s = math.hypot(*measured.velocity, *setpoint.velocity)
    return speed_rad_s < _MAX_SPEED_RAD_S and math.dist(measured.position, setpoint.position) < _MAX_ERROR_RAD
