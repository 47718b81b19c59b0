"""The ground truth of a simulated continuum robot, which extends that of other plants by the tip."""

from typing import Annotated

import numpy as np

from ..configs.continuum import Continuum
from ..models.record_fields import Float64, build_dtype
from .truth import Truth

_MIN_JOINT_COUNT = 6  # as in every earlier recording


class ContinuumTruth(Truth):
    """`joints` has each segment's bend q2 (cos q1, sin q1), and then the insertion in metres."""

    tip_m: Annotated[Float64, 3]  # in the world frame


def build_continuum_truth_dtype(config: Continuum) -> np.dtype:
    joint_count = 2 * len(config.resolve_segments()) + (config.insertion is not None)
    return build_dtype(ContinuumTruth, joint_count=max(joint_count, _MIN_JOINT_COUNT))
