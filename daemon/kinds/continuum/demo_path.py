"""The built-in motion that the dashboard, `demo` and `simulate` play."""

import math

import numpy as np

from ....configs.continuum import Continuum
from ....hal.tendon_rig import compute_link_limits
from ....models.continuum.circle import CIRCLE_PERIOD_S, generate_circle_path
from ....models.continuum.robot import STAGE_M_PER_RAD
from ....models.kernel import Array

_STAGE_FRACTION = 0.5  # of the stage's travel and of its speed limit


def generate_demo_path(config: Continuum, duration_s: float) -> Array:
    """Return rows of time and joint positions: the paper's circle for one segment, and a 3-D loop for several links.

    The second segment's plane turns twice as fast as the first's, the third's like the first's, and so on.
    """
    time_s, plane_rad, bend_rad = generate_circle_path(duration_s).T
    columns = [time_s]
    for index in range(len(config.resolve_segments())):
        columns += [(1 + index % 2) * plane_rad, bend_rad]
    if stage := config.insertion:
        max_position, max_speed, _ = STAGE_M_PER_RAD * compute_link_limits(config)[-1]
        amplitude_m = _STAGE_FRACTION * min(max_position, max_speed * CIRCLE_PERIOD_S / math.tau)
        columns.append((stage.min_m + stage.max_m) / 2 + amplitude_m * np.sin(plane_rad))
    return np.column_stack(columns)
