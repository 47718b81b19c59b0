"""The base class of calibration files. Each kind adds its fields in a subclass."""

from pathlib import Path
from typing import ClassVar, Self

import tomlkit

from .errors import InputError
from .files import write_atomically
from .schema import validate_table
from .section import Section
from .toml_input import read_toml

FORMAT = 1


class Calibration(Section):
    KIND: ClassVar[str]

    device: str = ""
    """The identity of the calibrated device, as status shows it."""

    @classmethod
    def load(cls, path: Path) -> Self:
        table = read_toml(path, FORMAT)
        table.pop("format", None)
        if (kind := table.pop("kind", None)) != cls.KIND:
            description = f"a {kind} calibration" if kind else "not a calibration"
            raise InputError(f"{path} is {description}; a {cls.KIND} calibration is needed here")
        return validate_table(cls, table, path, path.parent)

    def save(self, path: Path) -> None:
        table = {"format": FORMAT, "kind": self.KIND, **self.model_dump(mode="json", exclude_none=True)}
        write_atomically(path, tomlkit.dumps(table).encode())
