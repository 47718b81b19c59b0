"""The outcome of one trial."""

import msgspec

Replicate = int | str
"""What pairs trials across conditions: a seed, or a participant's ID."""


class TrialResult(msgspec.Struct, frozen=True, omit_defaults=True):
    levels: dict[str, str]
    """`Condition.levels`."""
    replicate: Replicate
    measures: dict[str, float] = {}
    """Finite values. Each name ends in its unit."""
    failure: str | None = None
    """The reason. A failed trial is in no statistic."""
    warnings: list[str] = []
    labels: dict[str, str] = {}
    """Further columns of every table, which say how the measures were obtained."""
    details: dict[str, str | int | float] = {}
    """Further columns of `trials.csv`."""
    is_timed_out: bool = False
    """A task reached its time limit. Its measures are valid."""
    is_retryable: bool = False
    """The machine may have caused the failure, so resuming runs the trial again."""

    @property
    def status(self) -> str:
        return "failed" if self.failure is not None else "timed out" if self.is_timed_out else "completed"


def encode_levels(levels: dict[str, str]) -> str:
    """Return a condition's key, which does not depend on the order of the factors."""
    return msgspec.json.encode(levels, order="sorted").decode()
