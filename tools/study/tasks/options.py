"""The tables `[task]` and `[operator]` of a study file."""

import itertools
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ....configs.errors import KeyValueError
from ....configs.section import Section

PlaneCoordinate = Annotated[float, Field(ge=-0.1, le=0.1)]
PlanePoints = Annotated[tuple[tuple[PlaneCoordinate, PlaneCoordinate], ...], Field(min_length=1, max_length=200)]


class TaskOptions(Section):
    kind: Literal["touch", "trace", "hold_force"]
    """Touch targets in turn, trace a path, or hold a force."""
    contact: bool | None = None
    """Work on the tissue, and not on a plane through the start pose. By default, on if the rig allows contact."""
    arm: str | None = None
    """The arm that does the task. Required if several have a stylus."""
    warm_up_s: Annotated[float, Field(ge=0, le=120)] = 5.0
    """The tissue moves for this long before the task appears, so that the predictor can learn."""
    timeout_s: Annotated[float, Field(ge=1, le=1800)] = 40.0
    """A trial that is not complete by then has timed out."""
    radius_m: Annotated[float, Field(ge=0.0001, le=0.02)] = 0.002
    """The radius of a target, and half the width of a path."""
    layout_radius_m: Annotated[float, Field(ge=0.001, le=0.1)] = 0.008
    """The radius of the circle that the targets lie on, or that is traced."""
    target_count: Annotated[int, Field(ge=1, le=200)] = 5
    """The number of targets on that circle."""
    points_m: PlanePoints | None = None
    """The targets or the path's corners, in place of the circle: to the right of the start pose, and away."""
    dwell_s: Annotated[float, Field(ge=0, le=10)] = 0.3
    """A target is touched once the tool has stayed on it for this long."""
    force_n: Annotated[float, Field(gt=0, le=50)] = 1.0
    """The force to hold."""
    force_tolerance_n: Annotated[float, Field(gt=0, le=50)] = 0.2
    """Half the width of the force band."""
    hold_s: Annotated[float, Field(gt=0, le=600)] = 5.0
    """The total time to spend in the force band."""
    stabilised_view: bool = False
    """Draw the task as seen from the tissue, so that the targets stand still."""
    instructions: Annotated[str, Field(max_length=500)] | None = None
    """Replaces the instructions that a participant is shown."""

    @property
    def duration_s(self) -> float:
        """How long the tissue must move."""
        return self.warm_up_s + self.timeout_s

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.kind == "hold_force":
            if self.contact is False:
                raise KeyValueError("contact", 'cannot be false if kind is "hold_force"')
            if self.force_tolerance_n >= self.force_n:
                raise KeyValueError("force_tolerance_n", f"must be below force_n = {self.force_n:g}")
            if self.hold_s >= self.timeout_s:
                raise KeyValueError("hold_s", f"must be below timeout_s = {self.timeout_s:g}")
        if self.kind == "trace" and self.points_m:
            segments = list(itertools.pairwise(self.points_m))
            if not segments or any(start == end for start, end in segments):
                raise KeyValueError("points_m", "a path needs two or more points, each different from the one before")
        return self


class OperatorOptions(Section):
    """The operator model. Its tremor is the rig's `stylus.sim.tremor_m`."""

    reaction_time_s: Annotated[float, Field(ge=0.02, le=2)] = 0.19
    """The mean delay from seeing or feeling to acting."""
    variation: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    """The relative standard deviation between seeds of the reaction time, the gain and the speeds."""
    phase_margin_rad: Annotated[float, Field(ge=0.2, le=1.5)] = 1.1
    """The phase margin that the operator keeps. A smaller one is faster, and overshoots."""
    motor_noise: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The standard deviation of the hand's velocity, as a fraction of its speed."""
    max_speed_m_s: Annotated[float, Field(ge=0.001, le=0.5)] = 0.015
    """The highest speed that the operator asks of the tool."""
    trace_speed_m_s: Annotated[float, Field(ge=0.0005, le=0.1)] = 0.004
    """The speed at which the operator tries to trace."""
    press_force_n: Annotated[float, Field(gt=0, le=50)] = 0.5
    """The force that the operator aims for while touching or tracing in contact."""
