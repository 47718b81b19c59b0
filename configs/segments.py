"""The parts of `[continuum]` that describe several segments and the insertion stage."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, create_model, model_validator

from .section import Section

MAX_SEGMENT_COUNT = 4


class Insertion(Section):
    """The last motor drives the stage through a pulley of `motors.spool_radius_m`. Positive counts advance it."""

    min_m: Annotated[float, Field(ge=-2, le=0)] = -0.03
    """The lower end of the travel, from the position of zero counts."""
    max_m: Annotated[float, Field(ge=0, le=2)] = 0.03
    """The upper end of the travel."""
    speed_m_s: Annotated[float, Field(ge=1e-4, le=2)] = 0.05
    """The maximum speed."""
    acceleration_m_s2: Annotated[float, Field(ge=1e-3, le=50)] = 0.25
    """The maximum acceleration."""
    mass_kg: Annotated[float, Field(ge=1e-3, le=100)] = 0.1
    """The carriage with the tendons' motors, without the segments."""
    damping_ns_m: Annotated[float, Field(ge=0, le=1e5)] = 20.0
    """The stage's viscous friction, in addition to its motor's."""
    friction_n: Annotated[float, Field(ge=0, le=5000)] = 2.0
    """The stage's dry friction, in addition to its motor's. It holds the carriage while the motor is unpowered."""

    @model_validator(mode="after")
    def _validate_travel(self) -> Self:
        if self.max_m - self.min_m < 1e-3:
            raise ValueError("max_m must exceed min_m by at least 0.001")
        return self


def build_override_model(table_model: type[Section]) -> Any:
    """Return a model with the keys of `table_model`, in which None, the default, means inherited."""
    table = table_model.__name__.lower()
    fields: dict[str, Any] = {
        name: (field.rebuild_annotation() | None, Field(None, description=f"Default: `continuum.{table}.{name}`."))
        for name, field in table_model.model_fields.items()
    }
    return create_model(
        f"{table_model.__name__}Overrides", __base__=Section, __module__=table_model.__module__, **fields
    )


def apply_overrides[Table: Section](table: Table, overrides: Section, key: str) -> Table:
    """Return `table` with the values that `overrides` sets. Errors name `overrides` as `key`."""
    try:
        return table.model_validate(table.model_dump() | overrides.model_dump(exclude_none=True))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join([key, *map(str, problem["loc"])])
        raise ValueError(f"{location}: {problem['msg'].removeprefix('Value error, ')}") from None
