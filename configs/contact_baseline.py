"""The gains of force feedback alone, the baseline of contact mode."""

from typing import Annotated

from pydantic import Field

from .section import Section


class BaselineConfig(Section):
    proportional_gain: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """Depth per unit of force error, times the stiffness. With a long latency, the best value is negative."""
    integral_gain: Annotated[float, Field(gt=0, le=2)] = 0.05
    """The same for the error's integral over one latency."""
    derivative_gain: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The same for the error's change in one latency."""
    filter_ratio: Annotated[float, Field(ge=0.02, le=2)] = 1.0
    """The time constant of the low-pass filters on the proportional and derivative terms, in latencies."""


_TUNED_GAINS = {
    0.04: (
        (-0.198, 1.983, 0.29, 0.195),
        (-0.155, 2.0, 0.289, 0.203),
        (0.986, 1.181, 0.196, 1.945),
        (0.999, 0.654, 2.0, 1.627),
        (0.294, 1.584, 0.162, 0.192),
        (0.144, 0.398, 1.999, 1.143),
        (-0.998, 0.366, 1.994, 0.741),
    ),
    0.1: (
        (0.568, 1.292, 0.082, 0.1),
        (0.398, 1.52, 0.167, 0.146),
        (0.684, 0.571, 0.085, 0.109),
        (-0.988, 0.679, 1.998, 0.729),
        (-0.99, 0.624, 1.161, 0.512),
        (-0.95, 0.685, 0.812, 0.374),
        (-0.786, 0.735, 0.5, 0.207),
    ),
    0.2: (
        (0.572, 0.08, 1.941, 1.697),
        (0.857, 0.086, 0.018, 0.102),
        (-0.762, 1.053, 0.574, 0.203),
        (-0.62, 0.781, 0.304, 0.12),
        (-0.936, 1.368, 0.822, 0.297),
        (-0.414, 0.944, 0.024, 0.101),
        (-0.249, 1.186, 0.001, 0.101),
    ),
    0.3: (
        (0.532, 0.114, 1.987, 1.049),
        (-0.535, 0.074, 1.99, 0.733),
        (-0.326, 1.321, 0.129, 0.101),
        (-0.284, 1.069, 0.0, 0.101),
        (-0.166, 1.472, 0.003, 1.603),
        (-0.494, 1.994, 0.586, 0.538),
        (-0.525, 1.981, 0.505, 0.559),
    ),
}
"""By the arm's latency in s: the rows that examples/tune_force_baseline.py prints, in the order of the table's keys."""


def list_tuned_baselines(latency_s: float) -> list[BaselineConfig]:
    """Return the defaults, which almost hold still, then the best gains for each heart rate at the nearest latency."""
    rows = _TUNED_GAINS[min(_TUNED_GAINS, key=lambda tuned_s: abs(tuned_s - latency_s))]
    tables = [dict(zip(BaselineConfig.model_fields, row, strict=True)) for row in rows]
    return [BaselineConfig(**table) for table in ({}, *tables)]
