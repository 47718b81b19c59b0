"""`steadyhand init`: a commented rig file, generated from the schema."""

import os
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from ...configs.arms import ManipulatorConfig
from ...configs.drivers import DEFAULT_DRIVER, DRIVERS, get_driver_file, is_built_in_driver, load_checked_driver_class
from ...configs.errors import InputError
from ...configs.files import write_atomically
from ...configs.kinds import KINDS, load_kind
from ...configs.rig import FORMAT, Rig, load_rig
from ...configs.schema import format_table_header, get_table_type, validate_table
from ...configs.section import Vector3
from ...configs.segments import MAX_SEGMENT_COUNT
from ..options import PATH, json_option, print_json
from ..toml_output import format_toml_value
from .continuum_layout import ContinuumLayout
from .motors import IDENTIFIED_CONSTANTS, IDENTIFIED_MODEL

type Presets = Mapping[str, tuple[Any, str]]
"""The value and the reason of each dotted key whose default does not suit."""

_FILE_HEADER = """\
# A Steadyhand rig, in SI units. A key that is commented out shows its default, if it has one.
# After each change, run `steadyhand check` on this file.
#
# A device has the name of its table. For a second one of a kind, add a table of any name with that `kind`:
#   [second]
#   kind = "continuum"
"""
_SEGMENT_HINT = "Each may override keys of the tables `backbone`, `disks` and `tendons` above."
_BASE_SPACING_M = 2.0
_DRIVER_PRESETS: dict[str, Presets] = {
    "dynamixel": {
        "rate_hz": (500, "a bus cycle takes over 1 ms"),
        "limits.tension_n": (30, "geared motors need about 5 N of pretension"),
        **{
            f"motors.{key}": (value, f"an {IDENTIFIED_MODEL}'s; change it for another model")
            for key, value in IDENTIFIED_CONSTANTS.items()
        },
    }
}


def format_rig(
    drivers: Mapping[str, str],
    kind_names: Mapping[str, str] | None = None,
    rig_directory: Path = Path(),
    layout: ContinuumLayout | None = None,
) -> str:
    """`drivers` has the driver of each device by name, and `kind_names` its kind, which defaults to that name.

    `layout` applies to every continuum robot.
    """
    kind_names = {name: (kind_names or {}).get(name, name) for name in drivers}
    references = {name: _choose_references(name, kind_names) for name in drivers}
    positions = _choose_base_positions(kind_names)
    tables: dict[str, dict[str, Any]] = {
        name: {"kind": kind_name, **references[name]} for name, kind_name in kind_names.items()
    }
    for name, position_m in positions.items():
        tables[name]["base_position_m"] = position_m
    rig = validate_table(Rig, tables, "these devices")
    lines = [_FILE_HEADER, f"format = {FORMAT}"]
    for name in rig.get_devices():
        presets: dict[str, Any] = {key: (value, "the rig has several") for key, value in references[name].items()}
        # A real arm's position must be measured, and the rig is refused until it is given.
        if name in positions and drivers[name] == DEFAULT_DRIVER:
            presets["base_position_m"] = positions[name], "clear of the other arms"
        device_layout = layout if layout and kind_names[name] == "continuum" else ContinuumLayout()
        lines += _format_device(name, kind_names[name], drivers[name], presets, rig_directory, device_layout)
    for name, field in Rig.model_fields.items():
        if get_table_type(field.annotation) and (name != "servo" or name in rig.get_loops()):
            lines += _format_table(name, field, {})
    return "\n".join(lines) + "\n"


def _choose_base_positions(kind_names: Mapping[str, str]) -> dict[str, Vector3]:
    """Return a position for each arm whose default is that of an earlier one of its kind."""
    names = [
        name
        for index, (name, kind_name) in enumerate(kind_names.items())
        if issubclass(load_kind(kind_name).TABLE, ManipulatorConfig) and kind_name in list(kind_names.values())[:index]
    ]
    return {name: (0.0, _BASE_SPACING_M * number, 0.0) for number, name in enumerate(names, 1)}


def _choose_references(name: str, kind_names: Mapping[str, str]) -> dict[str, str]:
    """Return a value for each key that names one of several devices. The n-th stylus gets the n-th arm."""
    names_by_kind = {kind: [other for other in kind_names if kind_names[other] == kind] for kind in KINDS}
    index = names_by_kind[kind_names[name]].index(name)
    keys = set(load_kind(kind_names[name]).TABLE.model_fields)
    if kind_names[name] == "stylus" and names_by_kind["arm"]:
        keys.remove("continuum")  # a stylus steers one robot
    return {kind: names[index % len(names)] for kind, names in names_by_kind.items() if kind in keys and len(names) > 1}


def _format_device(
    name: str, kind_name: str, driver: str, presets: Presets, rig_directory: Path, layout: ContinuumLayout
) -> Iterator[str]:
    try:
        settings_model = load_checked_driver_class(kind_name, driver).SETTINGS
    except InputError as error:
        raise InputError(f"{name}.driver: {error}") from None
    device_field = Rig.get_all_fields()[kind_name]
    yield from ("", *_format_comment(device_field.description), f"[{name}]")
    if name != kind_name:
        yield f'kind = "{kind_name}"'
    yield f"## One of {', '.join(DRIVERS.get(kind_name, ()))}, or a lab's own: FILE.py:Class or module:Class."
    if (driver_file := get_driver_file(driver)) and not driver_file.expanduser().is_absolute():
        yield f"driver = {format_toml_value(os.path.relpath(driver, rig_directory))}"
    else:
        yield f"driver = {format_toml_value(driver)}"
    other_drivers = {*DRIVERS.get(kind_name, ())} - {driver}
    omitted_keys = {"kind", "driver", "driver_settings", *other_drivers}
    fields = {
        key: field for key, field in load_kind(kind_name).TABLE.get_all_fields().items() if key not in omitted_keys
    }
    if not is_built_in_driver(kind_name, driver) and settings_model.model_fields:
        fields["driver_settings"] = FieldInfo.from_annotated_attribute(
            settings_model, Field(description=settings_model.__doc__)
        )
    presets = {**_DRIVER_PRESETS.get(driver, {}), **layout.list_presets(driver), **presets}
    presets = {f"{name}.{key}": preset for key, preset in presets.items()}
    segments_field = fields.pop("segments") if layout.segment_count > 1 else None
    stage_field = fields.pop("insertion") if layout.has_stage else None
    yield from _format_keys(name, fields, None, presets, is_enabled=True)
    if stage_field:
        yield from _format_table(f"{name}.insertion", stage_field, presets)
    if segments_field:
        yield from ("", *_format_comment(f"{segments_field.description} {_SEGMENT_HINT}"))
        yield from layout.format_segments(name)


def _format_table(path: str, field: FieldInfo, presets: Presets, is_enabled: bool = True) -> Iterator[str]:
    model = get_table_type(field.annotation)
    assert model
    header = format_table_header(path, field.default)
    yield from ("", *_format_comment(field.description), header if is_enabled else f"# {header}")
    defaults = field.default if isinstance(field.default, BaseModel) else None
    yield from _format_keys(path, model.get_all_fields(), defaults, presets, is_enabled)


def _format_keys(
    path: str, fields: Mapping[str, FieldInfo], defaults: BaseModel | None, presets: Presets, is_enabled: bool
) -> Iterator[str]:
    tables = {name: field for name, field in fields.items() if get_table_type(field.annotation)}
    for name, field in fields.items():
        if name in tables:
            continue
        yield from _format_comment(field.description)
        key = field.alias or name
        if preset := presets.get(f"{path}.{name}"):
            yield f"{key} = {format_toml_value(preset[0])}  # {preset[1]}"
        elif field.is_required():
            yield f"# {key} ="
        else:
            default = getattr(defaults, name, field.get_default(call_default_factory=True, validated_data={}))
            yield f"# {key} = {format_toml_value(default)}".rstrip()
    for name, field in tables.items():
        if name != "emulator":
            # An optional table's header alone enables it.
            yield from _format_table(f"{path}.{name}", field, presets, is_enabled and field.default not in (None, ()))


def _format_comment(text: str | None) -> list[str]:
    return textwrap.wrap(" ".join((text or "").split()), 110, initial_indent="## ", subsequent_indent="## ")


def _add_device_options(function: Callable[..., None]) -> Callable[..., None]:
    for kind_name in reversed(KINDS):
        text = f"{load_kind(kind_name).__doc__} Built-in drivers: {', '.join(DRIVERS.get(kind_name, ()))}."
        function = click.option(f"--{kind_name}", metavar="[NAME=]DRIVER", multiple=True, help=text)(function)
    return function


def _parse_devices(options: Mapping[str, Sequence[str]]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the driver and the kind of each device, by name."""
    drivers = {}
    kind_names = {}
    for kind_name, values in options.items():
        for value in values:
            name, driver = value.split("=", 1) if "=" in value else (kind_name, value)
            if name in drivers:
                raise InputError(f"two devices are called {name!r}; name one, as in --{kind_name} second={driver}")
            drivers[name] = driver
            kind_names[name] = kind_name
    return drivers, kind_names


@click.command(
    epilog="\b\nExamples:\n  steadyhand init bench.toml --arm elite --camera mindvision --tissue sim\n"
    "  steadyhand init --continuum left=dynamixel --continuum right=spools.py:SpoolBoard --sensor sim\n"
    "  steadyhand init --continuum dynamixel --segments 3 --insertion"
)
@click.argument("path", metavar="[FILE]", type=PATH, default="rig.toml")
@_add_device_options
@click.option(
    "--segments",
    "segment_count",
    type=click.IntRange(1, MAX_SEGMENT_COUNT),
    default=1,
    help="The segment count of each continuum robot.",
)
@click.option("--insertion", "has_stage", is_flag=True, help="Put each continuum robot on an insertion stage.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(
    path: Path, segment_count: int, has_stage: bool, force: bool, as_json: bool, **device_options: Sequence[str]
) -> None:
    """Write a commented rig to FILE (rig.toml) for the devices named. With none named, it is the simulated lab.

    DRIVER is a built-in driver, or a lab's own: FILE.py:Class or module:Class. For several devices of one kind,
    repeat its option and give each a NAME.
    """
    drivers, kind_names = _parse_devices(device_options)
    drivers = drivers or dict.fromkeys(load_rig().get_devices(), DEFAULT_DRIVER)
    layout = ContinuumLayout(segment_count, has_stage)
    if layout != ContinuumLayout() and "continuum" not in (kind_names.values() or drivers):
        raise InputError("--segments and --insertion describe a continuum robot: add --continuum DRIVER")
    text = format_rig(drivers, kind_names, path.parent, layout)
    if path.exists() and not force:
        raise InputError(f"{path} exists; choose another name, or replace it with --force")
    write_atomically(path, text.encode())
    if as_json:
        print_json({"ok": True, "path": path, "devices": drivers})
        return
    headers = [f"[{name}.{driver}]" for name, driver in drivers.items() if driver != DEFAULT_DRIVER]
    headers += [f"[{name}.driver_settings]" for name in drivers]
    tables = ", ".join(header for header in headers if header in text.splitlines())
    next_step = f"Fill in the addresses under {tables}, then run" if tables else "Next:"
    click.echo(f"Wrote {path}. {next_step} steadyhand check {path}")
