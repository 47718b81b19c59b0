"""The plots of a stylus."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..display import AXES, SignalPlot


def _compute_force_n(records: NDArray[Any]) -> NDArray[Any]:
    return np.where(records["powered"][:, None], records["command"]["force_n"], 0.0)


PLOTS = (SignalPlot("Feedback force", "N", AXES, ("powered", "command"), _compute_force_n),)
