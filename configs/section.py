"""The base class of every table in a rig or calibration."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo
from pydantic.fields import FieldInfo

Vector3 = tuple[float, float, float]


def _check_direction(direction: Vector3) -> Vector3:
    if not 1e-6 < math.hypot(*direction) < 1e6:
        raise ValueError(f"must be a unit vector, not {list(direction)}")
    return direction


Direction = Annotated[Vector3, AfterValidator(_check_direction)]
"""Its user normalises it."""


class Section(BaseModel):
    """Immutable; rejects non-finite values and unknown keys. A field's docstring is its line in the rig reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    @classmethod
    def get_all_fields(cls) -> dict[str, FieldInfo]:
        """Return the field of every key that the table may have."""
        return cls.model_fields

    @classmethod
    def get_key_model(cls, table: Mapping[str, Any]) -> type[Section]:
        """Return the model whose keys an error may suggest for `table`."""
        return cls


def resolve_source_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve a relative `path` against the directory of the file that names it, not the working directory."""
    base_directory: Path = (info.context or {}).get("base_directory", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot contain a NUL character")
    try:
        return (base_directory / path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} names no user's home directory") from None


File = Annotated[Path, AfterValidator(resolve_source_path)]
