"""A rig: one TOML file that describes a bench."""

import difflib
import itertools
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from .angles import POSE_KEYS, find_degree_values
from .camera import Servo
from .device import DeviceConfig
from .device_tables import build_tables_model, find_device_kinds, validate_device_tables
from .errors import InputError
from .kinds import KINDS, load_kind
from .recording import RecordingConfig
from .schema import validate_table
from .section import Section
from .service import DaemonConfig
from .toml_input import parse_toml, read_toml

FORMAT = 1
BUILT_IN_RIGS = {path.stem: path for path in sorted((Path(__file__).parent / "rigs").glob("*.toml"))}


class Rig(Section):
    """Each table that is not declared here is a device, which is also an attribute under its name."""

    model_config = ConfigDict(extra="allow")  # `_validate_devices` refuses whatever is no device

    format: Literal[1] = 1
    """The version of this file's format."""
    name: str = "rig"
    """Shown in status and kept in recordings. By default, the file's name."""
    servo: Servo = Servo()
    """Tracking and prediction, on each of the camera's frames."""
    daemon: DaemonConfig = DaemonConfig()
    """Scheduling, watchdogs and access."""
    recording: RecordingConfig = RecordingConfig()
    """What is kept of each run."""

    @field_validator("name", "servo", "daemon", "recording", mode="before")
    @classmethod
    def _refuse_device(cls, table: Any) -> Any:
        if isinstance(table, dict) and "kind" in table:
            raise ValueError("that name is reserved; give the device another")
        return table

    @model_validator(mode="after")
    def _validate_devices(self, info: ValidationInfo) -> Self:
        assert self.model_extra is not None
        devices = validate_device_tables(self.model_extra, info.context)
        self.model_extra.clear()
        self.model_extra.update(devices)
        for kind_name in KINDS:
            self.model_extra.setdefault(kind_name, None)  # a script tests `lab.rig()["camera"]`
        if not any(device.is_robot for device in devices.values()):
            raise ValueError("there is no robot: add a [continuum], [arm] or [tissue] table")
        for device in devices.values():
            load_kind(device.kind).check_rig(self, device)
        return self

    @classmethod
    def get_all_fields(cls) -> dict[str, FieldInfo]:
        """Return the fields of a rig in which each kind has one device, named after that kind."""
        device_fields = build_tables_model({name: name for name in KINDS}).model_fields.values()
        own_fields = iter(cls.model_fields.items())
        scalar_fields = dict(itertools.islice(own_fields, 2))
        return scalar_fields | {str(field.alias): field for field in device_fields} | dict(own_fields)

    @classmethod
    def get_key_model(cls, table: Mapping[str, Any]) -> type[Section]:
        own_fields = {name: (field.annotation, None) for name, field in cls.model_fields.items()}
        return build_tables_model({name: name for name in KINDS} | find_device_kinds(table), **own_fields)

    def get_devices(self) -> dict[str, DeviceConfig]:
        """Return the devices by name, in the order of `KINDS`, and within a kind in the order of the file."""
        return {name: device for name, device in (self.model_extra or {}).items() if device}

    def get_loops(self) -> dict[str, DeviceConfig]:
        """Return the devices by the name of their loops."""
        return {device.loop_name: device for device in self.get_devices().values()}

    def find_devices[Config: DeviceConfig](self, config_type: type[Config]) -> dict[str, Config]:
        return {name: device for name, device in self.get_devices().items() if isinstance(device, config_type)}

    def select_device[Config: DeviceConfig](
        self, config_type: type[Config], name: str | None = None, key: str = "the device"
    ) -> Config | None:
        """Return the device of `config_type` that is called `name`, or without a name the only one, if there is one.

        `key` is the rig key or option that `name` came from, for error messages.
        """
        candidates = self.find_devices(config_type)
        if name in candidates:
            return candidates[name]
        kind_name = config_type.KIND
        if name is not None:
            choices = f"choose from {', '.join(candidates)}" if candidates else "it has none"
            raise InputError(f"{key}: the rig has no {kind_name} called {name!r}; {choices}")
        if len(candidates) > 1:
            raise InputError(
                f"{key} is required, since several devices are of kind {kind_name}: {', '.join(candidates)}"
            )
        return next(iter(candidates.values()), None)

    def get_files(self) -> dict[str, Path]:
        """Return each file that the rig names, by dotted key."""
        return dict(_find_paths(self, ""))

    def copy_with_settings(self, settings: Mapping[str, Any], source: object = "settings") -> Rig:
        """Return a validated copy with these dotted keys set. It imports a lab's driver only if `settings` names it."""
        table = self.model_dump(mode="json", exclude_unset=True)
        assign_settings(table, settings)
        return validate_table(Rig, table, source, may_import_driver=lambda name: f"{name}.driver" in settings)


def load_rig(name: str | Path = "sim-lab", settings: Iterable[str] = ()) -> Rig:
    """A built-in rig or a file, with `KEY=VALUE` overrides. Paths in overrides start from the working directory."""
    return load_rig_with_overrides(name, parse_settings(settings), f"{name} with --set")


def load_rig_with_overrides(
    name: str | Path, overrides: Mapping[str, Any], source: object, base_directory: Path = Path()
) -> Rig:
    """`overrides` are by dotted key. `source` names them in errors, and their paths start from `base_directory`."""
    path = BUILT_IN_RIGS.get(str(name), Path(name))
    if not path.exists():
        close_matches = difflib.get_close_matches(str(name), BUILT_IN_RIGS, 1)
        hint = f"did you mean {close_matches[0]}?" if close_matches else f"those are {', '.join(BUILT_IN_RIGS)}"
        raise InputError(f"{name} is neither a file nor a built-in rig; {hint}")
    table = {"name": path.stem, **read_toml(path, FORMAT)}
    # A driver that an override replaces may need a library that this machine lacks.
    rig = validate_table(
        Rig, table, name, path.parent, may_import_driver=lambda device_name: f"{device_name}.driver" not in overrides
    )
    if overrides:
        name = str(source)
        table = rig.model_dump(mode="json", exclude_unset=True)
        assign_settings(table, overrides)
        rig = validate_table(Rig, table, name, base_directory, may_import_driver=lambda device_name: True)
    _check_pose_angles(rig, name)
    return rig


def _check_pose_angles(rig: Rig, source: object) -> None:
    """Refuse a pose of over two turns. This is no validator of `Rig`, because a recording of such a rig must open."""
    poses = {key: value for key, value in flatten_table(rig.model_dump(exclude_unset=True)) if key.endswith(POSE_KEYS)}
    if problems := [f"{key}: {message}" for key, message in find_degree_values(poses, 2 * math.tau)]:
        raise InputError(f"{source}: " + "\n  ".join(problems))


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """A value is TOML where it can be, and otherwise a string."""
    parsed = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{setting}: expected KEY=VALUE, as in continuum.rate_hz=500")
        try:
            parsed[key.strip()] = parse_toml(f"value = {text}", key.strip())["value"]
        except tomllib.TOMLDecodeError:
            parsed[key.strip()] = text.strip()
    return parsed


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested tables, by dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign_settings(table: dict[str, Any], settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        subtable = table
        for parent in parents:
            if subtable.get(parent) is None:
                subtable[parent] = {}
            subtable = subtable[parent]
            if not isinstance(subtable, dict):
                raise InputError(f"{key}: {parent} is a value, not a table")
        subtable[leaf] = value


def _find_paths(model: BaseModel, prefix: str) -> Iterator[tuple[str, Path]]:
    for name, value in model:
        if isinstance(value, Path):
            yield prefix + name, value
        elif isinstance(value, BaseModel):
            yield from _find_paths(value, f"{prefix}{name}.")
